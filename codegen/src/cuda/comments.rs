//! The comments of a kernel's body: what each role, loop and phase does, and what a descriptor encodes.

use super::names::identifier;
use super::purposes::{name_of, name_of_bulk};
use crate::ir::{
    self, Approximate, CopyOp, Def, Kernel, Math, MatrixOp, Memory, MemoryOp, Op, Role, Scalar, Shuffle, Statement,
    SyncOp, TensorMap, TmemKind, TmemMma, TmemOp, ValueId, WarpOp, role_of,
};

/// A comment names so many tensors for one verb.
const MAX_NAMES: usize = 4;
/// A phase with fewer statements shares its heading with the next.
const MIN_PHASE: usize = 32;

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
        Op::Warp(WarpOp::Shuffle { mode: Shuffle::Xor, .. }) => Some(("reduce across lanes", None)),
        Op::Warp(WarpOp::Shuffle { mode: Shuffle::Up | Shuffle::Down, .. }) => Some(("scan across lanes", None)),
        Op::Let(value) => match kernel[*value].def {
            Def::Pure(Scalar::Math(Math::Exp | Math::Exp2) | Scalar::Approximate(Approximate::Exp2), _) => {
                Some(("exponentiate", None))
            }
            _ => None,
        },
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

pub fn repetition(kernel: &Kernel, index: Option<ValueId>, body: &[Statement]) -> String {
    let name = |index: ValueId| identifier(kernel[index].name.unwrap_or("i"));
    let head = index.map_or("until done".to_owned(), |index| format!("for each {}", name(index)));
    sentence(&format!("{head}: {}", deeds(kernel, body).unwrap_or_else(|| barrier_deeds(body).into())))
}

/// For a block with no other deed.
fn barrier_deeds(block: &[Statement]) -> &'static str {
    let (mut waits, mut arrives) = (false, false);
    ir::walk(block, &mut |statement| {
        waits |= matches!(statement.op, Op::Sync(SyncOp::MbarrierWait { .. }));
        arrives |= matches!(statement.op, Op::Sync(SyncOp::MbarrierArrive { .. }));
    });
    match (waits, arrives) {
        (true, true) => "wait and arrive",
        (true, false) => "wait",
        (false, true) => "arrive",
        (false, false) => "compute",
    }
}

/// Cuts statements where their verb changes. The arithmetic between two deeds goes with the later.
fn by_verb<'a>(kernel: &Kernel, piece: &'a [Statement]) -> Vec<&'a [Statement]> {
    let (mut parts, mut start, mut latest) = (Vec::new(), 0, None);
    for (at, statement) in piece.iter().enumerate() {
        ir::walk(std::slice::from_ref(statement), &mut |inner| {
            let Some((verb, _)) = deed(kernel, &inner.op) else { return };
            if let Some((before, end)) = latest.replace((verb, at + 1))
                && before != verb
                && (start + MIN_PHASE..=at).contains(&end)
            {
                parts.push(&piece[start..end]);
                start = end;
            }
        });
    }
    parts.push(&piece[start..]);
    parts
}

/// Where each phase of a block starts, and its heading. Loops and roles divide phases, and have headings of their own.
pub fn phases(kernel: &Kernel, block: &[Statement], is_whole_kernel: bool) -> Vec<(usize, String)> {
    let divides = |Statement { op, site }: &Statement| {
        let is_role = |arm: &Vec<Statement>| role_of(kernel, arm).is_some_and(|role| Some(role) != kernel[*site].role);
        op.is_loop() || op.blocks().any(|nested| is_role(nested) || nested.iter().any(|inner| inner.op.is_loop()))
    };
    let (mut all, mut start) = (Vec::new(), 0);
    for piece in block.split(divides) {
        for part in by_verb(kernel, piece) {
            all.push((start, part));
            start += part.len();
        }
        start += 1;
    }
    let needs_headings = is_whole_kernel || all.len() > 1;
    all.iter()
        .filter(|_| needs_headings)
        .filter_map(|(at, part)| Some((*at, sentence(&deeds(kernel, part)?))))
        .collect()
}

/// What a TMA descriptor moves.
pub fn tensor_map(map: &TensorMap) -> String {
    let extents = Vec::from_iter(map.box_extents.iter().map(u32::to_string)).join(" by ");
    let swizzle = if map.swizzle_bytes == 0 { "no".into() } else { format!("{}-byte", map.swizzle_bytes) };
    format!("// Boxes of {extents} {}, innermost first; {swizzle} swizzle.", map.ty)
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
pub fn instruction_descriptor(&TmemMma { kind, instruction: bits, .. }: &TmemMma) -> String {
    let field = |first: u32, width: u32| bits >> first & ((1 << width) - 1);
    let [a, b] = [(15, "M"), (16, "N")].map(|(bit, mode)| if field(bit, 1) == 1 { mode } else { "K" });
    let (m, n, acc) = (field(24, 5) * 16, field(17, 6) * 8, if field(4, 2) == 1 { "f32" } else { "i32" });
    let [of_a, of_b] = [7, 10].map(|first| match (kind, field(first, 3)) {
        (TmemKind::Tf32, _) => "tf32",
        (TmemKind::F16, format) => ["f16", "bf16"][format as usize % 2],
        (TmemKind::F8, format) => ["e4m3", "e5m2"][format as usize % 2],
        (TmemKind::I8, format) => ["u8", "i8"][format as usize % 2],
    });
    format!("// Instruction descriptor {bits:#010x}: {m} by {n} into {acc}; A {of_a}, {a}-major; B {of_b}, {b}-major.")
}
