use warploom::prelude::*;
use warploom_kernels::{PADDING_POSITION, RopeConfig, rope_append};

use super::{assert_close, device, wavy};

const TOKENS: usize = 3;
const Q_HEADS: usize = 18;
const KV_HEADS: usize = 2;
const HEADS: usize = Q_HEADS + 2 * KV_HEADS;
const SIZE: usize = 32;
const CACHE: [usize; 4] = [6, 16, KV_HEADS, SIZE];

fn angle(position: usize, pair: usize) -> f64 {
    position as f64 * 1e4f64.powf(-2.0 * pair as f64 / SIZE as f64)
}

struct Step {
    device: Device,
    qkv: Buffer<bf16>,
    angles: Buffer<f32>,
    positions: Buffer<i32>,
    page_table: Buffer<i32>,
    caches: [Buffer<bf16>; 2],
}

impl Step {
    fn new(device: Device) -> Self {
        let entry = |at: usize| [f64::cos, f64::sin][at % SIZE / (SIZE / 2)](angle(at / SIZE, at % (SIZE / 2))) as f32;
        Step {
            qkv: device.zeros((TOKENS, HEADS, SIZE)).unwrap(),
            angles: device.upload(&(0..32 * SIZE).map(entry).collect::<Vec<_>>(), (32, 2, SIZE / 2)).unwrap(),
            positions: device.zeros(TOKENS).unwrap(),
            page_table: device.zeros((TOKENS, 2)).unwrap(),
            caches: [(); 2].map(|()| device.zeros(CACHE).unwrap()),
            device,
        }
    }

    fn launch(&mut self) -> warploom::Result<()> {
        let (q, kv) = self.qkv.view_mut().split_at(1, Q_HEADS)?;
        let ((mut k, v), mut q, [k_cache, v_cache]) = (kv.split_at(1, KV_HEADS)?, q, &mut self.caches);
        rope_append(&mut q, &mut k, &v, &self.angles, &self.positions, &self.page_table, k_cache, v_cache, SIZE)
            .launch(&self.device)
    }

    /// Sets the inputs, lets `run` do the step, and checks everything that it may write.
    fn check(&mut self, positions: [i32; TOKENS], pages: [i32; 2 * TOKENS], run: impl FnOnce(&mut Self)) {
        let (device, values) = (self.device.clone(), wavy::<bf16>(TOKENS * HEADS * SIZE, positions[0] as usize));
        device.write(&mut self.qkv, &values).unwrap();
        device.write(&mut self.positions, &positions).unwrap();
        device.write(&mut self.page_table, &pages).unwrap();
        let widened = |buffer| device.download(buffer).unwrap().into_iter().map(bf16::to_f64).collect::<Vec<_>>();
        let mut caches = self.caches.each_ref().map(|cache| widened(cache));
        run(self);

        let mut rotated: Vec<_> = values.iter().map(|x| x.to_f64()).collect();
        for (number, head) in rotated.chunks_mut(SIZE).enumerate() {
            let (token, which) = (number / HEADS, number % HEADS);
            let position = positions[token] as usize;
            for pair in (0..SIZE / 2).filter(|_| which < Q_HEADS + KV_HEADS) {
                let ((sin, cos), a, b) = (angle(position, pair).sin_cos(), head[pair], head[pair + SIZE / 2]);
                (head[pair], head[pair + SIZE / 2]) = (a * cos - b * sin, b * cos + a * sin);
            }
            if let Some(kv) = which.checked_sub(Q_HEADS) {
                let slot = pages[2 * token + position / 16] as usize * 16 + position % 16;
                caches[kv / KV_HEADS][(slot * KV_HEADS + kv % KV_HEADS) * SIZE..][..SIZE].copy_from_slice(head);
            }
        }
        assert_close(&device.download(&self.qkv).unwrap(), &rotated, 1.0, 1.1);
        for (cache, expected) in self.caches.iter().zip(caches) {
            assert_close(&device.download(cache).unwrap(), &expected, 1.0, 1.1);
        }
    }
}

#[test]
fn rotates_a_fused_buffer_in_place_and_appends() {
    let mut step = Step::new(device());
    step.check([0, 17, 31], [4, 1, 0, 5, 3, 2], |step| step.launch().unwrap_or_else(|error| panic!("{error}")));
}

#[test]
fn a_position_or_a_page_out_of_range_is_an_error_and_writes_nothing() {
    // With angles for 32 positions, and room for 16 in each page of the table.
    for (position, page, pages) in [(32, 0, 3), (20, 0, 1), (-2, 0, 2), (i32::MAX, 0, 2), (0, 6, 2), (0, -1, 2)] {
        let mut step = Step::new(device());
        let (device, values) = (step.device.clone(), wavy::<bf16>(TOKENS * HEADS * SIZE, 0));
        device.write(&mut step.qkv, &values).unwrap();
        device.write(&mut step.positions, &[position; TOKENS]).unwrap();
        step.page_table = device.upload(&vec![page; TOKENS * pages], (TOKENS, pages)).unwrap();
        let old = vec![bf16::PI; step.caches[0].len()];
        step.caches.iter_mut().for_each(|cache| device.write(cache, &old).unwrap());
        let error = step.launch().and_then(|()| device.synchronize()).unwrap_err().to_string();
        assert!(error.contains("out of range"), "{error}");
        assert!(device.download(&step.qkv).unwrap() == values, "{position} on page {page}");
        assert!(step.caches.iter().all(|cache| device.download(cache).unwrap() == old), "{position} on page {page}");
    }
}

#[test]
fn every_shape_is_checked() {
    let refusal = |change: &dyn Fn(&mut Step, &Device)| {
        let mut step = Step::new(device());
        let device = step.device.clone();
        change(&mut step, &device);
        step.launch().unwrap_err().to_string()
    };
    for shape in [&[32, 1, SIZE / 2][..], &[32, 3, SIZE / 2], &[32, SIZE], &[32, 2, SIZE / 2, 1], &[32, 2, SIZE]] {
        assert!(refusal(&|step, device| step.angles = device.zeros(shape).unwrap()).contains("`angles`"), "{shape:?}");
    }
    assert!(refusal(&|step, device| step.positions = device.zeros((TOKENS, 2)).unwrap()).contains("a vector"));
    assert!(refusal(&|step, device| step.page_table = device.zeros(TOKENS).unwrap()).contains("a matrix"));
    let fewer_pages =
        |step: &mut Step, device: &Device| step.caches[1] = device.zeros((5, 16, KV_HEADS, SIZE)).unwrap();
    assert!(refusal(&fewer_pages).contains("one number of pages"));
}

#[test]
fn f64_is_rotated_in_f64() -> warploom::Result<()> {
    let (device, head) = (device(), [1e9 + 1.0, 1e100]);
    let [mut q, mut k, v] = [(); 3].map(|()| device.upload(&head, (1, 1, 2)).unwrap());
    let [mut keys, mut values] = [(); 2].map(|()| device.zeros::<f64>((1, 1, 1, 2)).unwrap());
    let (quarter_turn, at, table) = (device.upload(&[0.0, 1.0], (1, 2, 1))?, device.zeros(1)?, device.zeros((1, 1))?);
    rope_append(&mut q, &mut k, &v, &quarter_turn, &at, &table, &mut keys, &mut values, 2).launch(&device)?;
    assert_eq!([device.download(&q)?, device.download(&keys)?], [[-head[1], head[0]]; 2]);
    Ok(())
}

#[test]
fn one_graph_serves_changed_positions_and_tables() {
    let mut step = Step::new(device());
    let graph = step.device.clone().capture(|| step.launch()).unwrap();
    step.check([1, 2, 3], [0, 1, 2, 3, 4, 5], |_| graph.replay().unwrap());
    step.check([30, 16, 9], [5, 4, 3, 2, 1, 0], |_| graph.replay().unwrap());
}

#[test]
fn a_part_of_a_head_turns_in_either_kind_of_pairs_and_padding_is_skipped() -> warploom::Result<()> {
    let (device, head, config) =
        (device(), [1.0f32, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0], RopeConfig::new(7).with_rotary_size(4));
    // The first pair makes a quarter turn, and the second a half.
    let (angles, positions) =
        (device.upload(&[0.0, -1.0, 1.0, 0.0], (1, 2, 2))?, device.upload(&[PADDING_POSITION, 0], 2)?);
    for (config, turned) in [(config, [-3.0, -2.0, 1.0, -4.0]), (config.interleaved(), [-2.0, 1.0, -3.0, -4.0])] {
        let [mut q, mut k, v] = [9, 1, 1].map(|heads| device.upload(&head.repeat(2 * heads), (2, heads, 7)).unwrap());
        let ([mut keys, mut values], table) =
            ([(); 2].map(|()| device.zeros((2, 1, 1, 7)).unwrap()), device.upload(&[0, 1], (2, 1))?);
        rope_append(&mut q, &mut k, &v, &angles, &positions, &table, &mut keys, &mut values, config).launch(&device)?;
        let turned = [&turned, &head[4..]].concat();
        assert_eq!(device.download(&q)?, [head.repeat(9), turned.repeat(9)].concat());
        assert_eq!(device.download(&k)?, [&head[..], &turned].concat());
        assert_eq!(
            [device.download(&keys)?, device.download(&values)?],
            [&turned[..], &head].map(|row| [&[0.0; 7], row].concat())
        );
    }
    Ok(())
}
