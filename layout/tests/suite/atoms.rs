//! Tiled instructions cover their tiles, and copies feed the fragments of matrix instructions.

use warploom_layout::*;

use crate::offsets;

fn is_permutation(layout: &Layout) -> bool {
    let mut all = offsets(layout);
    all.sort_unstable();
    all.into_iter().eq(0..layout.size() as i64)
}

#[test]
fn wgmma_accumulators_follow_the_isa_for_every_n() {
    for n in (8..=256).step_by(8) {
        let atom = MmaAtom::wgmma(n, DType::BF16).unwrap();
        for (number, index) in offsets(atom.layout(Operand::C)).into_iter().enumerate() {
            let (thread, value) = (number % 128, number / 128);
            let (row, column) =
                (thread / 32 * 16 + thread % 32 / 4 + value / 2 % 2 * 8, value / 4 * 8 + thread % 4 * 2 + value % 2);
            assert_eq!(index as usize, row + 64 * column);
        }
    }
    assert!(is_permutation(MmaAtom::wgmma_from_registers(24, DType::TF32).unwrap().layout(Operand::A)));
    assert!(
        MmaAtom::wgmma(12, DType::F16).is_err()
            && MmaAtom::wgmma(8, DType::I4).is_err()
            && MmaAtom::mma_sync(32, DType::F16).is_err()
    );
}

#[test]
fn each_element_of_every_mma_sync_has_one_owner() {
    for (dtype, least_k) in
        [(DType::U1, 128), (DType::U4, 32), (DType::I8, 16), (DType::BF16, 8), (DType::TF32, 4), (DType::F64, 4)]
    {
        for atom in [least_k, 2 * least_k].map(|k| MmaAtom::mma_sync(k, dtype).unwrap()) {
            assert!(
                [Operand::A, Operand::B, Operand::C].into_iter().all(|operand| is_permutation(atom.layout(operand))),
                "{atom:?}"
            );
        }
    }
}

#[test]
fn the_whole_thread_value_layout_holds_each_partition() {
    let mma = TiledMma::new(MmaAtom::mma_sync(16, DType::F16).unwrap(), &Layout::row_major((2, 3))).unwrap();
    assert_eq!((mma.threads(), mma.tile_shape()), (192, [32, 24, 16]));
    let tile = Layout::col_major((96, 48));
    for operand in [Operand::A, Operand::B, Operand::C] {
        let all = mma.thread_values(operand, &tile).unwrap();
        for thread in 0..mma.threads() {
            assert_eq!(
                mma.partition(operand, &tile, thread),
                Ok((all.mode(1).unwrap(), all.eval((thread, 0)).unwrap()))
            );
        }
        assert!(is_permutation(&filter(&all).unwrap()));
    }
    assert_eq!(mma.partition(Operand::C, &tile, 192).unwrap_err().kind(), ErrorKind::OutOfRange);
}

#[test]
fn ldmatrix_rows_arrive_in_the_fragments_of_mma() {
    let mma = TiledMma::new(MmaAtom::mma_sync(16, DType::F16).unwrap(), &Layout::col_major((2, 2))).unwrap();
    for (operand, transposed) in [(Operand::A, false), (Operand::A, true), (Operand::B, false), (Operand::B, true)] {
        let tile = if transposed { Layout::col_major((32, 32)) } else { Layout::row_major((32, 32)) };
        let copy =
            TiledCopy::for_operand(CopyAtom::ldmatrix(4, transposed).unwrap(), DType::F16, &mma, operand, [32, 32])
                .unwrap();
        let (rows, fragments) =
            (copy.thread_values(Side::Source, &tile).unwrap(), mma.thread_values(operand, &tile).unwrap());
        assert_eq!(offsets(&copy.thread_values(Side::Destination, &tile).unwrap()), offsets(&fragments));
        for (number, wanted) in offsets(&fragments).into_iter().enumerate() {
            let (warp, lane, value) = (number % 128 / 32, number % 32, number / 128);
            let (row, column) = (lane / 4, lane % 4 * 2 + value % 2);
            let (row, column) = if transposed { (column, row) } else { (row, column) };
            let address = rows.eval((warp * 32 + value % 8 / 2 * 8 + row, value / 8 * 8)).unwrap();
            assert_eq!(address + column as i64, wanted);
        }
    }
}

#[test]
fn arrangements_that_skip_threads_or_split_instructions_are_refused() {
    let (vector, threads) = (CopyAtom::vector(128).unwrap(), Layout::col_major((4, 8)));
    assert!(
        TiledCopy::new(vector, DType::F16, &threads, &Layout::col_major((4, 1)))
            .unwrap_err()
            .to_string()
            .contains("do not divide")
    );
    assert!(TiledMma::new(MmaAtom::scalar(), &layout!((2, 2):(1, 4))).is_err());
    assert!(TiledMma::new(MmaAtom::scalar(), &threads).unwrap().with_permutation((6, .., ..)).is_err());
    assert!(local_partition(&Layout::col_major((8, 8)), &layout!((2, 2):(1, 4)), 0).is_err());
}
