//! Plants a bug in a shipped kernel by changing what one of its lines became, just before the emulator runs it.
//!
//! Statements are picked by what they do, so the corpus follows the kernel and the library as they change.

use std::panic::Location;
use std::sync::{Arc, Mutex};

use warploom::__private::ir::{self, Block, CopyOp, Def, Kernel, Memory, Op, SiteId, ValueId};
use warploom::emulator::FindingKind;
use warploom::prelude::{Arch, Device};

use super::corpus::finding_of;

/// Picks statements.
pub type Pick = fn(&Op, &Kernel) -> bool;

pub enum Edit {
    Delete,
    Change(fn(&mut Op, &mut Kernel)),
}

pub struct Mutation {
    pub name: &'static str,
    /// The statements to edit: those picked on the nth line that has any.
    pub at: (Pick, usize),
    pub edit: Edit,
    pub kind: FindingKind,
    /// The finding must name a line of these statements; if there are none, the edited line.
    pub blames: Option<Pick>,
}

/// A new constant of the same type as `like`.
pub fn constant(kernel: &mut Kernel, like: ValueId, bits: u64) -> ValueId {
    kernel.values.push(ir::Value { def: Def::Const(bits), ..kernel[like].clone() });
    ValueId(kernel.values.len() as u32 - 1)
}

pub fn bits_of(kernel: &Kernel, value: ValueId) -> Option<u64> {
    if let Def::Const(bits) = kernel[value].def { Some(bits) } else { None }
}

/// Whether TMA loads complete on these mbarriers.
pub fn is_full(barrier: &ir::Address, kernel: &Kernel) -> bool {
    let mut loaded: Vec<Memory> = Vec::new();
    ir::walk(&kernel.body, &mut |statement| {
        if let Op::Copy(CopyOp::BulkLoad { barrier, .. }) = &statement.op {
            loaded.push(barrier.memory);
        }
    });
    loaded.contains(&barrier.memory)
}

fn line_of(kernel: &Kernel, site: SiteId) -> (&'static str, u32) {
    let location: &Location = kernel[site].location();
    (location.file(), location.line())
}

fn lines_with(kernel: &Kernel, pick: Pick) -> Vec<(&'static str, u32)> {
    let mut lines = Vec::new();
    ir::walk(&kernel.body, &mut |statement| {
        let line = line_of(kernel, statement.site);
        if pick(&statement.op, kernel) && !lines.contains(&line) {
            lines.push(line);
        }
    });
    lines
}

impl Mutation {
    fn apply(&self, block: &mut Block, line: (&str, u32), original: &Kernel, kernel: &mut Kernel) {
        block.retain_mut(|statement| {
            statement.op.blocks_mut().for_each(|nested| self.apply(nested, line, original, kernel));
            let is_picked = line_of(original, statement.site) == line && self.at.0(&statement.op, original);
            match self.edit {
                Edit::Change(change) if is_picked => change(&mut statement.op, kernel),
                _ => return !is_picked,
            }
            true
        });
    }

    pub fn check(self, launch: impl FnOnce(&Device) -> warploom::Result<()>) {
        let (name, kind, blamed) = (self.name, self.kind, Arc::new(Mutex::new(Vec::new())));
        let expected = Arc::clone(&blamed);
        let device = Device::emulator_editing(Arch::Sm90, move |kernel| {
            let original = kernel.clone();
            let line =
                *lines_with(&original, self.at.0).get(self.at.1).unwrap_or_else(|| panic!("{name}: no such line"));
            *blamed.lock().unwrap() = self.blames.map_or(vec![line], |pick| lines_with(&original, pick));
            let mut body = std::mem::take(&mut kernel.body);
            self.apply(&mut body, line, &original, kernel);
            kernel.body = body;
        });
        let (finding, expected) = (finding_of(name, launch(&device)), expected.lock().unwrap());
        println!("{name}: {finding}\n");
        assert_eq!(finding.kind(), kind, "{name}: {finding}");
        let is_named = finding.locations().any(|at| expected.contains(&(at.file(), at.line())));
        assert!(is_named, "{name}: expected one of {expected:?} in {finding}");
    }
}

/// Makes a [`Pick`] from a pattern, with an optional guard that may name the kernel.
macro_rules! pick {
    ($pattern:pat $(, |$kernel:ident| $guard:expr)?) => {
        |op, _kernel| matches!(op, $pattern $(if { let $kernel = _kernel; $guard })?)
    };
}

/// Makes an [`Edit`] of the statements that match a pattern.
macro_rules! change {
    ($pattern:pat, |$kernel:pat_param| $body:expr) => {
        Edit::Change(|op, $kernel| {
            if let $pattern = op {
                $body
            }
        })
    };
}

pub(super) use {change, pick};
