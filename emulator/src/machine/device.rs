//! What all the blocks of a launch share: global memory, the arguments, and the report.

use warploom_codegen::ir::{self, BufferSource, ScratchContents, ValueId};

use crate::advice::Traffic;
use crate::memory::{Elements, Shadow, Space};
use crate::program::Program;
use crate::{Finding, Launch, LineAdvice, Options, Report, TensorMapValues};

pub struct Device<'a> {
    pub options: &'a Options,
    pub blocks: u64,
    pub inputs: Vec<(ValueId, u64)>,
    pub buffers: Vec<Elements>,
    pub tensor_maps: Vec<TensorMapValues>,
    pub allocations: Vec<Space<&'a mut [u8]>>,
    pub report: Report,
    /// For each step, its traffic in shared memory and in global memory.
    pub traffic: Vec<[Option<LineAdvice>; 2]>,
    /// The first read of unwritten memory. The run goes on, because a write that races with it says more.
    pub unwritten_read: Option<Finding>,
    /// Counts the changes that a spinning thread could be waiting behind.
    pub changes: u64,
}

impl<'a> Device<'a> {
    pub fn new(program: &Program, launch: Launch<'a>, options: &'a Options) -> Self {
        let Launch { blocks, inputs, buffers, tensor_maps, allocations } = launch;
        let mut allocations: Vec<_> = allocations.into_iter().map(|bytes| Space::new(bytes, None)).collect();
        let views = buffers.into_iter().zip(&program.kernel.buffers).map(|(view, buffer)| {
            let space = &mut allocations[view.allocation];
            let unwritten = matches!(buffer.source, BufferSource::Scratch { contents: ScratchContents::Unwritten, .. });
            if buffer.writable {
                space.shadow = Some(Shadow::new(space.bytes.len(), !unwritten));
            }
            Elements::new(view, buffer.ty)
        });
        let buffers = views.collect();
        let traffic = vec![[None, None]; program.steps.len()];
        let report = Report::default();
        Device {
            options,
            blocks,
            inputs,
            buffers,
            tensor_maps,
            allocations,
            report,
            traffic,
            unwritten_read: None,
            changes: 0,
        }
    }

    pub fn into_report(mut self) -> Report {
        let used = |line: &LineAdvice| line.traffic != Traffic::default();
        self.traffic.into_iter().flatten().flatten().filter(used).for_each(|line| self.report.advice.add(line));
        self.report
    }

    /// The bits of a constant or of an input that is the same in every thread.
    pub fn uniform(&self, kernel: &ir::Kernel, value: ValueId) -> u64 {
        match kernel[value].def {
            ir::Def::Const(bits) => bits,
            ir::Def::Input(ir::Input::Blocks) => self.blocks,
            ir::Def::Input(ir::Input::SharedBase) => super::SHARED_BASE,
            ir::Def::Input(ir::Input::AddressBits(buffer)) => self.buffers[buffer.index()].view.offset_bytes % 16,
            _ => self.inputs.iter().find(|(input, _)| *input == value).map_or(0, |(_, bits)| *bits),
        }
    }
}
