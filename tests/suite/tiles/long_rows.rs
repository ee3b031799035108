//! Rows that the blocks of a cluster hold together.

use warploom::Result;
use warploom::prelude::*;

use super::devices;

/// Takes each row's greatest element from it `rounds` times, and notes where that first was. A row that starts with 0 is skipped.
#[kernel(tiles)]
fn lower<T: Integer>(x: In<T>, y: InOut<T>, places: Out<u32>, rounds: Val<usize>, width: usize) {
    let row = grid(x.dim(0));
    let mut values = load(x.slice((row, ..)).tile(width, 0));
    if x[(row, 0)] == T::default() {
        return;
    }
    places[row] = values.argmax_along(0).item() as u32;
    for _ in 0..rounds {
        values = &values - values.max_all() / T::from_raw(2);
    }
    let place = y.slice((row, ..)).tile(width, 0);
    store(&place, values);
    // Another block has stored it.
    y[(row, 0)] = y[(row, y.dim(1) - 1)];
}

fn check<T: Integer>(device: &Device, [len, width]: [usize; 2], hints: Hints, narrow: fn(i64) -> T) -> Result<()> {
    let element =
        |row: usize, at: usize| if (row, at) == (1, 0) { 0 } else { 1 + ((at + 5 * row) * 7919 % 10007) as i64 };
    let rows = Vec::from_iter((0..3).map(|row| Vec::from_iter((0..len).map(|at| element(row, at)))));
    let x = device.upload(&Vec::from_iter(rows.concat().into_iter().map(narrow)), (3, len))?;
    let (mut y, mut places) = (device.zeros((3, len))?, device.zeros(3)?);
    lower(&x, &mut y, &mut places, 2, width).hints(hints).launch(device)?;
    let (y, places) = (device.download(&y)?, device.download(&places)?);
    for (number, row) in rows.iter().enumerate() {
        let most = *row.iter().max().unwrap();
        let (taken, place) = (most / 2 + (most - most / 2) / 2, row.iter().position(|&x| x == most).unwrap());
        let kept = |at: usize| if number == 1 { 0 } else { row[if at == 0 { len - 1 } else { at }] - taken };
        assert!(
            (0..len).all(|at| y[number * len + at].to_raw() == narrow(kept(at)).to_raw()),
            "row {number} of {len} on {device}"
        );
        assert_eq!(places[number] as usize, if number == 1 { 0 } else { place });
    }
    Ok(())
}

#[test]
fn a_cluster_reduces_converts_and_orders_as_one_block_does() -> Result<()> {
    for device in devices().iter().filter(|device| device.arch().has(Feature::Clusters)) {
        check(device, [20_001, 24_576], Hints::new(), |x| x as i32)?;
        check(device, [1000, 1000], Hints::new().cluster(3).warps(2), |x| x)?;
        check(device, [4000, 4096], Hints::new().cluster(8).warps(5), |x| x as i16)?;
        check(device, [5, 7], Hints::new().cluster(2), |x| x as i32)?;
    }
    Ok(())
}

#[test]
fn only_a_long_row_gets_a_cluster_and_it_does_not_spill() -> Result<()> {
    #[kernel(tiles)]
    fn centred(x: In<bf16>, y: Out<bf16>, width: usize) {
        let row = (grid(x.dim(0)), ..);
        let values = load(x.slice(row).tile(width, 0)).cast::<f32>();
        store(y.slice(row).tile(width, 0), &values - values.sum_all() / width as f32);
    }
    for (width, is_spread) in [(16_384, false), (32_000, true), (128_256, true)] {
        let (x, mut y) = (Buffer::stand_in((4, width))?, Buffer::stand_in((4, width))?);
        let plan = centred(&x, &mut y, width).explain(Arch::Sm90)?;
        let source = centred(&x, &mut y, width).source(Arch::Sm90)?;
        assert_eq!(plan.contains("hold the tiles together"), is_spread, "{plan}");
        assert_eq!([source.contains("st.async"), source.contains("prefetch")], [is_spread; 2]);
        let report = centred(&x, &mut y, width).report(Arch::Sm90)?;
        assert!(!report.spills(), "{report}");
    }
    Ok(())
}
