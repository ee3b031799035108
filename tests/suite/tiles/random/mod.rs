//! Random tile programs against plain Rust: loops, branches, products, reductions, ragged and strided views, and loads
//! after stores. `./dev programs` runs many more of them.

mod evaluate;
mod kernel;
mod syntax;

use std::io::Write;

use anyhow::{Context, Result, ensure};
use evaluate::{Machine, Matrix};
use fastrand::Rng;
use kernel::{TensorsArgs, as_explicit_kernel, as_tile_program};
use syntax::{BLOCKS, Program, TABLE, WORK};
use warploom::prelude::*;
use warploom::{View, tf32};

/// A matrix in a wider one, so that its rows have any alignment.
struct Input<T: Element>(Buffer<T>, usize);

impl<T: Element> Input<T> {
    fn new(device: &Device, matrix: &Matrix, pitch: usize, convert: fn(f64) -> T) -> Result<Self> {
        let [rows, columns] = matrix.shape;
        let element =
            |at: usize| convert(if at % pitch < columns { matrix.at(at / pitch, at % pitch).into() } else { 99.0 });
        Ok(Input(device.upload(&(0..rows * pitch).map(element).collect::<Vec<_>>(), (rows, pitch))?, columns))
    }

    fn view(&self) -> View<'_, T> {
        self.0.narrow(1, 0, self.1).unwrap()
    }
}

fn compare(name: &str, got: &[f32], expected: &Matrix) -> Result<()> {
    let want = |at: usize| {
        if at / WORK[1] < expected.shape[0] && at % WORK[1] < expected.shape[1] {
            expected.at(at / WORK[1], at % WORK[1])
        } else {
            0
        }
    };
    let wrong = (0..WORK[0] * WORK[1]).find(|&at| got[at] != want(at) as f32);
    ensure!(wrong.is_none(), "{name} differs: {:?}", wrong.map(|at| (at / WORK[1], at % WORK[1], got[at], want(at))));
    Ok(())
}

fn check(device: &Device, seed: u64) -> Result<()> {
    use warploom::{Float, e4m3};
    let (program, mut random) = (Program::new(seed), Rng::with_seed(!seed));
    let shape =
        [random.usize(20..200), if random.u8(..4) == 0 { random.usize(20..200) } else { 16 * random.usize(2..12) }];
    let input = Matrix::new(shape, |_, _| random.i32(-3..=3));
    let pitch = if random.u8(..5) == 0 { shape[1] + random.usize(..4) } else { shape[1].next_multiple_of(16) };
    let table: Vec<_> = (0..TABLE).map(|_| random.i32(0..shape[0].min(shape[1]) as i32)).collect();
    let work = Matrix::new(WORK, |_, _| random.i32(-3..=3));

    let (f16, bf16) =
        (Input::new(device, &input, pitch, f16::from_f64)?, Input::new(device, &input, pitch, bf16::from_f64)?);
    let (tf32, f32) =
        (Input::new(device, &input, pitch, tf32::from_f64)?, Input::new(device, &input, pitch, |x| x as f32)?);
    let (e4m3, i8) =
        (Input::new(device, &input, pitch, e4m3::from_f64)?, Input::new(device, &input, pitch, |x| x as i8)?);
    let ([down, across], [rows, columns]) = (BLOCKS, WORK);
    let works: Vec<_> = work.elements.repeat(down * across).into_iter().map(|value| value as f32).collect();
    let (on_table, mut works) = (device.upload(&table, TABLE)?, device.upload(&works, (down, across, rows, columns))?);
    let (mut first, mut all) =
        (device.zeros::<bf16>((down, across, rows, columns))?, device.zeros::<f32>([down, across, 2, rows, columns])?);
    let views = (f16.view(), bf16.view(), tf32.view(), f32.view(), e4m3.view(), i8.view());
    let (f16, bf16, tf32, f32, e4m3, i8) = (&views.0, &views.1, &views.2, &views.3, &views.4, &views.5);
    let mut launch = |how: Result<Hints, usize>| {
        let (work, first, all) = (&mut *works, &mut *first, &mut *all);
        let tensors = TensorsArgs { f16, bf16, tf32, f32, e4m3, i8, table: &on_table, work, first, all };
        match how {
            Ok(hints) => as_tile_program(tensors, seed).hints(hints).launch(device),
            Err(threads) => as_explicit_kernel(tensors, seed, threads).launch(device),
        }
    };
    let none = Hints::new();
    let how = match random.usize(..14) {
        0 => Err([64, 96, 128, 256][random.usize(..4)]),
        1 => Ok(none.warps(4)),
        2 => Ok(none.warps(8)),
        3 => Ok(none.warps(random.usize(2..14))),
        4 => Ok(none.stages(random.usize(1..4))),
        5..9 if device.arch().has(Feature::TensorMemory) => Ok(none.tensor_memory()),
        5..8 => Ok(none.cluster(2)),
        9 => Ok(none.portable()),
        10 => Ok(none.splits(random.usize(2..5))),
        _ => Ok(none),
    };
    match launch(how) {
        // Not every program has stages, loads to share or products of 128 rows.
        Err(warploom::Error::Specialize(error)) if error.to_string().contains("hint") => launch(Ok(none)),
        outcome => outcome,
    }?;

    let first: Vec<_> = device.download(&first)?.iter().map(|value| value.to_f32()).collect();
    let (works, all, size) = (device.download(&works)?, device.download(&all)?, rows * columns);
    for block in 0..down * across {
        let variables = program.variables.iter().map(|&shape| Matrix::new(shape, |_, _| 0)).collect();
        let indices = vec![block / across, block % across];
        let mut machine =
            Machine { input: &input, table: &table, work: work.clone(), variables, bound: Vec::new(), indices };
        machine.run(&program.body);
        compare("`work`", &works[block * size..], &machine.work)?;
        let [own, others @ ..] = &machine.variables[..] else { unreachable!("there is a variable") };
        compare("`first`", &first[block * size..], &Matrix::new(own.shape, |i, j| own.at(i, j) % 4))?;
        others.iter().enumerate().try_for_each(|(n, other)| compare("`all`", &all[(2 * block + n) * size..], other))?;
    }
    Ok(())
}

/// The devices take the programs in turn, on every core. `WARPLOOM_SEEDS=A..B` replaces the seeds.
fn check_all(devices: &[Device], usual: impl Iterator<Item = u64>) {
    let given = std::env::var("WARPLOOM_SEEDS").ok();
    let given = given.as_deref().map(|text| text.split_once("..").expect("seeds are written A..B"));
    let given = given.map(|(start, end)| Vec::from_iter(start.parse().unwrap()..end.parse().unwrap()));
    let seeds = given.unwrap_or_else(|| usual.collect()).into_iter();
    let (seeds, failures) = (std::sync::Mutex::new(seeds), std::sync::Mutex::new(Vec::new()));
    let work = || {
        for seed in std::iter::from_fn(|| seeds.lock().unwrap().next()) {
            let device = &devices[seed as usize % devices.len()];
            let outcome = device.new_stream().map_err(Into::into).and_then(|device| check(&device, seed));
            if let Err(error) = outcome.with_context(|| format!("seed {seed} on {device}")) {
                // Unlike `eprintln!`, this shows even if the run is stopped.
                _ = writeln!(std::io::stderr(), "{error:#}");
                failures.lock().unwrap().push(seed);
            }
        }
    };
    std::thread::scope(|scope| {
        (0..std::thread::available_parallelism().map_or(1, usize::from)).for_each(|_| _ = scope.spawn(work))
    });
    let failures = failures.into_inner().unwrap();
    assert!(failures.is_empty(), "the seeds {failures:?} fail; the first is {:?}", Program::new(failures[0]));
}

#[test]
fn host_only_random_programs_mean_what_plain_rust_does() {
    // Hopper's paths are the most, so it has extra turns.
    let targets = Arch::ALL.iter().chain(&[Arch::Sm90; 5]);
    // The last two cut an exact product into slabs along a K that is no power of two.
    check_all(&targets.map(|&arch| Device::emulator(arch)).collect::<Vec<_>>(), (0..51).chain([6398, 8272]));
}

#[test]
#[ignore = "needs a GPU"]
fn random_programs_mean_the_same_on_the_gpu() {
    let gpu = Device::cuda(0).unwrap();
    let lesser =
        [Arch::Sm75, Arch::Sm80, Arch::Sm89, Arch::Sm120].into_iter().filter_map(|arch| gpu.held_to(arch).ok());
    // In these an operand of an fp8 `mma.sync` is a constant, which ptxas converts wrongly if it is left to.
    let seeds = (0..70).chain([164, 293, 310, 402, 586]);
    check_all(&lesser.chain([gpu.clone(), gpu.clone(), gpu.clone()]).collect::<Vec<_>>(), seeds);
}
