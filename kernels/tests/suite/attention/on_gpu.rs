//! What the emulator cannot run, or not quickly: graphs, and sizes of several tiles.

use warploom::cudarc::driver::sys::{CUgraphInstantiate_flags, CUstreamCaptureMode};
use warploom::prelude::*;

use super::device;
use super::model::Scores;
use super::problem::{Kind, Problem, Shape};

/// The first batch has the most tokens. All have one longest sequence, and so page tables of one shape.
const BATCHES: [[[usize; 2]; 4]; 4] = [
    [[150, 300], [140, 140], [20, 200], [1, 90]],
    [[1, 1], [0, 0], [300, 300], [5, 129]],
    [[0, 300], [3, 0], [0, 0], [130, 131]],
    [[40, 41], [41, 42], [42, 43], [43, 300]],
];

fn check_replays(kind: Kind) {
    let device = device().new_stream().unwrap();
    let scores = Scores { is_causal: true, ..Scores::default() };
    let shape = Shape { heads: [2, 1], sizes: [64, 64], scores, ..Shape::small(kind, &BATCHES[0]) };
    let mut problem = Problem::<bf16, bf16>::new(&device, shape);
    let (mut captured, stream) = (problem.paging(), device.stream().unwrap());
    stream.begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL).unwrap();
    problem.forward(captured.as_ref()).unwrap();
    let graph = stream.end_capture(CUgraphInstantiate_flags(0)).unwrap().unwrap();
    for lengths in BATCHES.iter().rev() {
        problem.set_lengths(lengths);
        if let (Some(old), Some(new)) = (&mut captured, problem.paging()) {
            for (old, new) in [(&mut old.page_table, &new.page_table), (&mut old.lengths, &new.lengths)] {
                device.write(old, &device.download(new).unwrap()).unwrap();
            }
            for (old, new) in old.caches.iter_mut().zip(&new.caches) {
                device.write(old, &device.download(new).unwrap()).unwrap();
            }
        }
        graph.launch().unwrap();
        problem.assert_forward();
    }
}

#[test]
#[ignore = "needs a GPU"]
fn one_graph_serves_ragged_batches_of_other_lengths() {
    check_replays(Kind::Ragged);
}

#[test]
#[ignore = "needs a GPU"]
fn one_graph_serves_prefills_of_other_lengths_and_pages() {
    check_replays(Kind::Paged(16));
}

#[test]
#[ignore = "needs a GPU"]
fn dense_forward_and_backward_over_several_tiles() {
    for (lengths, heads, size, is_causal) in [([270, 270], [1, 1], 128, true), ([140, 270], [2, 1], 64, false)] {
        let scores = Scores { is_causal, ..Scores::default() };
        let shape = Shape { heads, sizes: [size; 2], scores, ..Shape::small(Kind::Dense, &[lengths]) };
        Problem::<bf16, bf16>::new(&device(), shape).check_both();
    }
}
