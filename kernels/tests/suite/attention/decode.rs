use warploom::cudarc::driver::sys::{CUgraphInstantiate_flags, CUstreamCaptureMode};
use warploom::prelude::*;
use warploom::{Float, Result};
use warploom_kernels::{DecodeConfig, PagedAttention, PagedCacheArgs, ScoreArgs, scores};

use super::problem::{Kind, Problem, Shape};
use super::{assert_close, assert_compiles_cleanly, attend, noise, widened};

fn device() -> Device {
    Device::from_env().unwrap()
}

/// The buffers of a server, whose contents change from step to step.
struct Server<T: Float> {
    device: Device,
    attention: PagedAttention,
    q: Buffer<T>,
    caches: [Buffer<T>; 2],
    page_table: Buffer<i32>,
    lengths: Buffer<i32>,
    out: Buffer<T>,
}

impl<T: Float> Server<T> {
    /// Each sequence has room for `pages` pages of `page_size`.
    fn new(device: Device, sizes: [usize; 4], pages: usize, page_size: usize) -> Self {
        let [batch, heads, kv_heads, size] = sizes;
        Server {
            attention: PagedAttention::new(&device, sizes).unwrap(),
            q: device.zeros((batch, heads, size)).unwrap(),
            caches: [(); 2].map(|()| device.zeros((batch * pages, page_size, kv_heads, size)).unwrap()),
            page_table: device.zeros((batch, pages)).unwrap(),
            lengths: device.zeros(batch).unwrap(),
            out: device.zeros((batch, heads, size)).unwrap(),
            device,
        }
    }

    fn launch<const N: usize>(&mut self, score: ScoreArgs<'_, N>) -> Result<()> {
        let Server { device, attention, q, caches: [keys, values], page_table, lengths, out } = self;
        attention.launch(device, q, PagedCacheArgs { keys, values, page_table, lengths }, out, score)
    }

    /// Scatters new sequences of `lengths` over caches that are NaN everywhere else, lets `run` attend, and checks the
    /// result. `score` takes a scaled product, its head, and how far the key lies before the last.
    #[track_caller]
    fn check(
        &mut self,
        lengths: &[i32],
        run: impl FnOnce(&mut Self) -> Result<()>,
        score: impl Fn(f64, usize, i64) -> f64,
    ) {
        let (device, seed) = (self.device.clone(), lengths[0] as usize);
        let &[pages, page_size, kv_heads, size] = self.caches[0].shape() else { panic!("not 4 modes") };
        let (heads, row, columns) = (self.q.shape()[1], kv_heads * size, pages / lengths.len());
        let is_used = |entry: usize| entry % columns * page_size < lengths[entry / columns] as usize;
        let page = |entry: usize| (entry * 101 + seed) % pages;
        let table: Vec<_> = (0..pages).map(|entry| if is_used(entry) { page(entry) as i32 } else { -1 }).collect();
        let queries = noise::<T>(self.q.len(), seed);
        let (mut caches, mut expected) =
            ([(); 2].map(|()| vec![T::from_f32(f32::NAN); pages * page_size * row]), vec![]);
        for (sequence, &length) in lengths.iter().enumerate() {
            let tokens = [1, 2].map(|which| noise::<T>(length as usize * row, seed + 2 * sequence + which));
            for (cache, tokens) in caches.iter_mut().zip(&tokens) {
                for (number, rows) in tokens.chunks(page_size * row).enumerate() {
                    cache[page(sequence * columns + number) * page_size * row..][..rows.len()].copy_from_slice(rows);
                }
            }
            for head in 0..heads {
                let of_head = |tokens: &[T], first, step| -> Vec<f64> {
                    tokens.chunks(size).skip(first).step_by(step).flatten().map(|x| x.to_f64()).collect()
                };
                let [keys, values] = tokens.each_ref().map(|all| of_head(all, head / (heads / kv_heads), kv_heads));
                let score = |product: f64, distance| score(product / (size as f64).sqrt(), head, distance);
                expected.extend(attend(&of_head(&queries, sequence * heads + head, usize::MAX), &keys, &values, score));
            }
        }
        device.write(&mut self.q, &queries).unwrap();
        device.write(&mut self.page_table, &table).unwrap();
        device.write(&mut self.lengths, lengths).unwrap();
        self.caches.iter_mut().zip(&caches).for_each(|(cache, values)| device.write(cache, values).unwrap());
        run(self).unwrap_or_else(|error| panic!("{error}"));
        assert_close::<T>(&widened(&device, &self.out), &expected);
        let advice = device.take_advice();
        assert_eq!(advice.bank_conflicts(), 0, "{advice}");
    }

    #[track_caller]
    fn check_plain(&mut self, lengths: &[i32]) {
        self.check(lengths, |server| server.launch(ScoreArgs::causal()), |score, _, _| score);
    }
}

#[test]
fn attends_over_scattered_pages_and_reads_no_stale_nan() {
    let mut server = Server::<bf16>::new(device(), [4, 8, 2, 128], 20, 16);
    server.check_plain(&[317, 0, 1, 48]);
    server.check_plain(&[0, 0, 0, 0]);
    server.check_plain(&[16, 17, 15, 320]);
}

#[test]
fn takes_many_short_sequences_and_one_of_many_parts() {
    let lengths: Vec<_> = (0..70).map(|sequence| sequence * 7 % 33).collect();
    Server::<bf16>::new(device(), [70, 2, 2, 64], 2, 16).check_plain(&lengths);
    Server::<bf16>::new(device(), [1, 1, 1, 64], 160, 16).check_plain(&[2500]);
    Server::<bf16>::new(device(), [3, 1, 1, 72], 80, 16).check_plain(&[2, 1270, 0]);
}

#[test]
fn takes_large_groups_other_pages_and_other_head_sizes() {
    Server::<f16>::new(device(), [2, 40, 2, 24], 3, 48).check_plain(&[140, 49]);
    let mut server = Server::<bf16>::new(device(), [2, 3, 3, 5], 6, 16);
    let config = DecodeConfig::default().with_warps(5).with_stages(2);
    server.attention = PagedAttention::with_config(&server.device, [9, 3, 3, 5], 2, config).unwrap();
    server.check_plain(&[90, 3]);
}

#[test]
fn takes_a_window_and_a_function_on_ampere_too() {
    let device = crate::device_as(Arch::Sm80);
    let slopes = [0.5, 0.25, 0.1, 0.0];
    let tensor = device.upload(&slopes, 4).unwrap();
    let args = ScoreArgs::causal().window(100).function(scores::alibi, [&tensor]);
    let score = |score, head: usize, distance| match distance {
        ..100 => score - slopes[head] as f64 * distance as f64,
        _ => f64::NEG_INFINITY,
    };
    Server::<bf16>::new(device, [2, 4, 2, 64], 20, 16).check(&[300, 40], |server| server.launch(args), score);
}

#[test]
fn a_window_of_nothing_gives_zeros_and_stays_in_the_table() {
    let mut server = Server::<bf16>::new(device(), [1, 1, 1, 64], 2, 16);
    server.check(&[32], |server| server.launch(ScoreArgs::causal().window(0)), |_, _, _| f64::NEG_INFINITY);
}

#[test]
fn a_length_or_a_page_out_of_range_is_an_error() {
    let mut server = Server::<bf16>::new(device(), [1, 1, 1, 64], 2, 16);
    let device = server.device.clone();
    for (length, page, cause) in
        [(33, 0, "length"), (-1, 0, "length"), (17, 2, "out of range"), (1, -1, "out of range")]
    {
        device.write(&mut server.lengths, &[length]).unwrap();
        device.write(&mut server.page_table, &[page; 2]).unwrap();
        let error = server.launch(ScoreArgs::causal()).and_then(|()| device.synchronize()).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn refuses_sizes_that_do_not_fit() {
    let error = PagedAttention::new(&device(), [1, 4, 0, 64]).err().unwrap().to_string();
    assert!(error.contains("4 heads are no positive multiple of 0"), "{error}");
    let error = Server::<bf16>::new(device(), [1, 1, 1, 64], 2, 0).launch(ScoreArgs::causal()).unwrap_err().to_string();
    assert!(error.contains("the page size must be from 1"), "{error}");
    let mut server = Server::<bf16>::new(device(), [2, 1, 1, 64], 2, 16);
    server.attention = PagedAttention::new(&server.device, [1, 1, 1, 64]).unwrap();
    let error = server.launch(ScoreArgs::causal()).unwrap_err().to_string();
    assert!(error.contains("made for a smaller batch"), "{error}");
}

#[test]
#[ignore = "needs a GPU"]
fn one_graph_serves_changed_tables_and_lengths() {
    let mut server = Server::<bf16>::new(Device::from_env().unwrap().new_stream().unwrap(), [4, 8, 2, 128], 200, 16);
    let stream = server.device.stream().unwrap().clone();
    stream.begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL).unwrap();
    server.launch(ScoreArgs::causal()).unwrap();
    let graph = stream.end_capture(CUgraphInstantiate_flags(0)).unwrap().unwrap();
    for lengths in [[3200, 5, 0, 777], [1, 2049, 3199, 16], [40, 41, 42, 43]] {
        server.check(&lengths, |_| graph.launch().map_err(warploom::Error::argument), |score, _, _| score);
    }
}

#[test]
fn compiles_with_no_spills() {
    for &arch in Arch::ALL {
        kernels(arch, 128).iter().for_each(assert_compiles_cleanly);
    }
    kernels(Arch::Sm75, 256).iter().for_each(assert_compiles_cleanly);
    kernels(Arch::Sm90, 256).iter().for_each(assert_compiles_cleanly);
}

fn kernels(arch: Arch, head_size: usize) -> Vec<warploom::Specialized> {
    let mut server = Server::<bf16>::new(Device::emulator(arch), [4, 8, 2, head_size], 4, 16);
    let Server { attention, q, caches: [keys, values], page_table, lengths, out, .. } = &mut server;
    attention
        .specialize(arch, q, PagedCacheArgs { keys, values, page_table, lengths }, (out, None), ScoreArgs::causal())
        .unwrap()
}

#[test]
fn source_snapshot() {
    let [attend, merge] = &kernels(Arch::Sm90, 64)[..] else { panic!("decoding has two kernels") };
    insta::assert_snapshot!("attend_pages", attend.source());
    insta::assert_snapshot!("merge_parts", merge.source());
}

#[test]
fn takes_wide_and_latent_heads() {
    for (sizes, is_latent) in [([256, 256], false), ([576, 512], true)] {
        let (kind, lengths) = (Kind::Decode(16), vec![[1, 150], [1, 7], [1, 40]]);
        let shape = Shape { kind, lengths, heads: [4, 1], sizes, is_latent, ..Shape::default() };
        Problem::<bf16, bf16>::new(&Device::from_env().unwrap(), shape).check_forward();
    }
}

#[test]
fn one_pair_of_kernels_serves_every_batch_and_width_of_table() {
    let mut device = Device::emulator(Arch::Sm90);
    let mut attention = Some(PagedAttention::new(&device, [4, 2, 1, 64]).unwrap());
    for (batch, pages) in [(4, 4), (1, 1), (3, 2), (2, 3)] {
        let mut server = Server::<bf16>::new(device.clone(), [batch, 2, 1, 64], pages, 16);
        server.attention = attention.take().unwrap();
        server.check_plain(&vec![16 * pages as i32 - 3; batch]);
        (attention, device) = (Some(server.attention), device.frozen());
    }
}
