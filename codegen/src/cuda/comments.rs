//! The comments of a kernel's body: what each role, loop and phase does, and what a descriptor encodes.

use super::names::identifier;
use super::purposes::{name_of, name_of_bulk};
use crate::ir::{
    self, CopyOp, Def, Kernel, MatrixOp, Memory, MemoryOp, Op, Role, Scalar, Statement, SyncOp, TmemOp, ValueId,
    role_of,
};

/// A comment names so many tensors for one verb.
const MAX_NAMES: usize = 4;

/// A verb, and the tensor that it acts on.
fn deed(kernel: &Kernel, op: &Op) -> Option<(&'static str, Option<&'static str>)> {
    let global = |verb, memory| matches!(memory, Memory::Global(_)).then(|| (verb, Some(name_of(kernel, memory))));
    match op {
        Op::Sync(SyncOp::MbarrierInit { .. }) => Some(("set up barriers", None)),
        Op::Copy(CopyOp::BulkPrefetch(from)) => Some(("prefetch", Some(name_of_bulk(kernel, from)))),
        Op::Copy(CopyOp::BulkLoad { global, .. }) => Some(("load", Some(name_of_bulk(kernel, global)))),
        Op::Copy(CopyOp::BulkStore { global, add, .. }) => {
            Some((if *add { "add to" } else { "store" }, Some(name_of_bulk(kernel, global))))
        }
        Op::Copy(CopyOp::Async { global: from, .. }) => global("load", from.memory),
        Op::Memory(MemoryOp::Load { access, .. }) => global("load", access.address.memory),
        Op::Memory(MemoryOp::Store { access, .. }) => global("store", access.address.memory),
        Op::Memory(MemoryOp::Atomic { access, .. } | MemoryOp::AddVector { access, .. }) => {
            global("update", access.address.memory)
        }
        Op::Matrix(MatrixOp::Mma(_) | MatrixOp::Wgmma(_)) | Op::Tmem(TmemOp::Mma(_)) => Some(("multiply", None)),
        _ => None,
    }
}

/// Such as `load a, b; multiply`.
fn deeds(kernel: &Kernel, block: &[Statement]) -> Option<String> {
    let mut verbs: Vec<(&str, Vec<String>)> = Vec::new();
    ir::walk(block, &mut |statement| {
        let Some((verb, name)) = deed(kernel, &statement.op) else { return };
        let at = verbs.iter().position(|known| known.0 == verb).unwrap_or(verbs.len());
        verbs.resize_with(verbs.len().max(at + 1), || (verb, Vec::new()));
        let (names, name) = (&mut verbs[at].1, name.map(identifier));
        names.extend(name.filter(|name| !names.contains(name)));
    });
    let phrase = |(verb, names): &(&str, Vec<String>)| match names.len() {
        0 => verb.to_string(),
        1..=MAX_NAMES => format!("{verb} {}", names.join(", ")),
        _ => format!("{verb} {} and more", names[..MAX_NAMES].join(", ")),
    };
    (!verbs.is_empty()).then(|| Vec::from_iter(verbs.iter().map(phrase)).join("; "))
}

fn sentence(text: &str) -> String {
    format!("// {}{}.", text[..1].to_uppercase(), &text[1..])
}

/// For an arm of a branch in the role `outer`, if the arm is another role's.
pub fn role(kernel: &Kernel, outer: Option<Role>, arm: &[Statement]) -> Option<String> {
    let role = role_of(kernel, arm).filter(|&role| Some(role) != outer)?;
    Some(sentence(&deeds(kernel, arm).map_or(role.to_string(), |deeds| format!("{role}: {deeds}"))))
}

pub fn repetition(kernel: &Kernel, index: Option<&str>, body: &[Statement]) -> String {
    let head = index.map_or("until done".to_owned(), |index| format!("for each {index}"));
    let ends_in_wait = matches!(body.last(), Some(Statement { op: Op::Sync(SyncOp::MbarrierWait { .. }), .. }));
    let otherwise = if ends_in_wait { "wait" } else { "compute" };
    sentence(&format!("{head}: {}", deeds(kernel, body).as_deref().unwrap_or(otherwise)))
}

/// The statements of a block that loops or roles leave between them, with where each such phase starts.
pub fn phases(kernel: &Kernel, block: &[Statement]) -> Vec<(usize, String)> {
    let divides = |Statement { op, site }: &Statement| {
        let is_role = |arm: &Vec<Statement>| role_of(kernel, arm).is_some_and(|role| Some(role) != kernel[*site].role);
        op.is_loop() || op.blocks().any(|nested| is_role(nested) || nested.iter().any(|inner| inner.op.is_loop()))
    };
    let (pieces, mut start) = (Vec::from_iter(block.split(divides)), 0);
    let headed = pieces.iter().filter_map(|piece| {
        let at = start;
        start += piece.len() + 1;
        Some((at, sentence(&deeds(kernel, piece)?)))
    });
    if pieces.len() > 1 { headed.collect() } else { Vec::new() }
}

/// What the constant fields of a matrix descriptor say.
pub fn descriptor(kernel: &Kernel, operand: &str, value: ValueId) -> Option<String> {
    let Def::Pure(Scalar::Pack, words) = &kernel[value].def else { return None };
    let Def::Const(high) = kernel[*words.last()?].def else { return None };
    let swizzle = ["no", "128-byte", "64-byte", "32-byte"][(high >> 30) as usize % 4];
    let stride_bytes = (high & 0x3fff) * 16;
    Some(format!(
        "// {operand}'s descriptor: address / 16 | leading bytes / 16 << 16; {swizzle} swizzle; stride {stride_bytes} bytes."
    ))
}

/// What the instruction descriptor of a `tcgen05.mma` says.
pub fn instruction_descriptor(bits: u32) -> String {
    let field = |first: u32, width: u32| bits >> first & ((1 << width) - 1);
    let [a, b] = [(15, "M"), (16, "N")].map(|(bit, mode)| if field(bit, 1) == 1 { mode } else { "K" });
    let (m, n, acc) = (field(24, 5) * 16, field(17, 6) * 8, if field(4, 2) == 1 { "f32" } else { "i32" });
    format!(
        "// Instruction descriptor {bits:#010x}: {m} by {n} into {acc}; A of format {}, {a}-major; B of format {}, {b}-major.",
        field(7, 3),
        field(10, 3)
    )
}
