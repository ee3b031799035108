//! The IR as text, for people. Nothing parses it.
//!
//! ```text
//! %7: u64 = add %3, 16                        a value; a constant stands in its uses
//! %9: f32 = load global0[%7 * 4] if %8 else 0.0
//! r2[1] = %9                                  a register
//! ```

use std::fmt::{self, Display, Write};

use super::*;

macro_rules! prefixed {
    ($($id:ident $prefix:literal),*) => {$(
        impl Display for $id {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, concat!($prefix, "{}"), self.0)
            }
        }
    )*};
}

prefixed!(ValueId "%", RegistersId "r", BufferId "global", SharedId "shared", TensorMapId "map", Label "L");

impl Display for Register {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}[{}]", self.array, self.index)
    }
}

impl Display for Memory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Memory::Global(buffer) => buffer.fmt(f),
            Memory::Shared(piece) => piece.fmt(f),
        }
    }
}

fn list<T: Display>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

/// `CastPair(F16)` as `cast_pair(f16)`.
fn word(variant: impl fmt::Debug) -> String {
    let mut text = String::new();
    let mut previous = ' ';
    for letter in format!("{variant:?}").chars() {
        text.extend((letter.is_uppercase() && previous.is_lowercase()).then_some('_'));
        text.push(letter.to_ascii_lowercase());
        previous = letter;
    }
    text
}

fn flag(is_set: bool, name: &str) -> String {
    if is_set { format!(" {name}") } else { String::new() }
}

fn hint(cache: CacheHint) -> String {
    flag(cache != CacheHint::Normal, &word(cache))
}

fn remark(name: Option<&str>) -> String {
    name.map_or(String::new(), |name| format!("  // {name}"))
}

/// Consecutive registers of one array are a range.
fn registers(all: &[Register]) -> String {
    list(all.chunk_by(|a, b| *b == Register { index: a.index + 1, ..*a }).map(|run| match run {
        [first, .., last] => format!("{}[{}..{}]", first.array, first.index, last.index + 1),
        _ => run[0].to_string(),
    }))
}

struct Text<'a>(&'a Kernel);

impl Text<'_> {
    fn value(&self, id: &ValueId) -> String {
        match self.0.values.get(id.index()) {
            Some(&Value { def: Def::Const(raw), ty, .. }) => match ty {
                DType::Bool => (raw != 0).to_string(),
                _ if ty.is_float() => format!("{:?}", ty.decode(raw)),
                _ => integer_of(ty, raw).to_string(),
            },
            _ => id.to_string(),
        }
    }

    fn values<'v>(&self, ids: impl IntoIterator<Item = &'v ValueId>) -> String {
        list(ids.into_iter().map(|id| self.value(id)))
    }

    fn option(&self, name: &str, value: &Option<ValueId>) -> String {
        value.map_or(String::new(), |value| format!(" {name} {}", self.value(&value)))
    }

    fn definition(&self, id: ValueId) -> String {
        match &self.0[id].def {
            Def::Pure(op, operands) => format!("{} {}", word(op), self.values(operands)),
            Def::Input(Input::Dim(buffer, mode)) => format!("dim {mode} of {buffer}"),
            Def::Input(Input::Stride(buffer, mode)) => format!("stride {mode} of {buffer}"),
            Def::Input(Input::AddressBits(buffer)) => format!("address_bits of {buffer}"),
            Def::Input(input) => word(input),
            Def::Const(_) | Def::Statement => self.value(&id),
        }
    }

    fn address(&self, address: &Address) -> String {
        let Address { memory, offset, unit_bytes, displacement_bytes, block_rank } = address;
        let displacement = flag(*displacement_bytes != 0, &format!("+ {displacement_bytes}"));
        format!("{memory}[{} * {unit_bytes}{displacement}]{}", self.value(offset), self.option("of block", block_rank))
    }

    fn access(&self, Access { address, guard, atomicity, cache }: &Access) -> String {
        let order = atomicity.map_or(String::new(), |it| format!(" {} {}", word(it.ordering), word(it.scope)));
        format!("{}{order}{}{}", self.address(address), hint(*cache), self.option("if", guard))
    }

    fn op(&self, op: &Op) -> String {
        let text = match op {
            Op::Let(value) => self.definition(*value),
            Op::Declare(array) => match self.0.registers.get(array.index()) {
                Some(Registers { name, ty, len, .. }) => format!("declare {array}: [{ty}; {len}]{}", remark(*name)),
                None => format!("declare {array}"),
            },
            Op::Read { register, to_merge, .. } => format!("{register}{}", flag(*to_merge, "to merge")),
            Op::Write { register, value } => format!("{register} = {}", self.value(value)),
            Op::If { condition, .. } => format!("if {}", self.value(condition)),
            Op::Loop { label, .. } => format!("loop {label}"),
            Op::For { label, start, end, step, .. } => {
                format!("for {label} in {}..{} by {}", self.value(start), self.value(end), self.value(step))
            }
            Op::Scope { label, .. } => format!("scope {label}"),
            Op::Break(label) => format!("break {label}"),
            Op::Continue(label) => format!("continue {label}"),
            Op::Return => "return".into(),
            Op::Check { ok, failure } => {
                format!(
                    "check {}, {:?}",
                    self.value(ok),
                    self.0.failures.get(failure.index()).map_or("", |it| &it.message)
                )
            }
            Op::HasFailed { .. } => "has_failed".into(),
            Op::Assume { value, .. } => format!("assume {}", self.value(value)),
            Op::Print(pieces) => {
                let piece = |piece: &Printed| match piece {
                    Printed::Text(text) => format!("{text:?}"),
                    Printed::Value(value) => self.value(value),
                };
                format!("print {}", list(pieces.iter().map(piece)))
            }
            Op::InlinePtx(ptx) => format!("ptx {:?} ({})", ptx.template, self.values(&ptx.operands)),
            Op::Memory(op) => self.memory(op),
            Op::Warp(op) => self.warp(op),
            Op::Sync(op) => self.sync(op),
            Op::Copy(op) => self.copy(op),
            Op::Matrix(op) => self.matrix(op),
            Op::Tmem(op) => self.tmem(op),
            Op::Tentative(op) => format!("tentative {}", word(op)),
        };
        let mut results = Vec::new();
        op.mentions(&mut |mention| {
            if let Mention::Result(value) = mention {
                results.push(value);
            }
        });
        let typed = list(results.iter().map(|&result| format!("{result}: {}", self.0[result].ty)));
        if results.is_empty() { text } else { format!("{typed} = {text}") }
    }

    fn memory(&self, op: &MemoryOp) -> String {
        match op {
            MemoryOp::Load { access, fill, .. } => {
                format!(
                    "load {}{}",
                    self.access(access),
                    flag(!fill.is_empty(), &format!("else {}", self.values(fill)))
                )
            }
            MemoryOp::Store { values, access } => format!("store {} to {}", self.values(values), self.access(access)),
            MemoryOp::Atomic { op: Atomic::CompareAndSwap(expected), operand, access, .. } => {
                format!("atomic compare_and_swap {} at {}", self.values([expected, operand]), self.access(access))
            }
            MemoryOp::Atomic { op, operand, access, .. } => {
                format!("atomic {} {} at {}", word(op), self.value(operand), self.access(access))
            }
            MemoryOp::AddVector { ty, values, access } => {
                format!("add_vector {ty} {} at {}", self.values(values), self.access(access))
            }
            MemoryOp::Fence(Atomicity { ordering, scope }) => format!("fence {} {}", word(ordering), word(scope)),
            MemoryOp::ProxyFence(_) => word(op),
        }
    }

    fn warp(&self, op: &WarpOp) -> String {
        match op {
            WarpOp::Shuffle { mode, value, lane, .. } => {
                format!("shuffle {} {}", word(mode), self.values([value, lane]))
            }
            WarpOp::Ballot { predicate, .. } => format!("ballot {}", self.value(predicate)),
            WarpOp::Elect { .. } => "elect".into(),
            WarpOp::Sync => "sync_warp".into(),
        }
    }

    fn sync(&self, op: &SyncOp) -> String {
        let named = |id, threads: &u32| format!("barrier {} of {threads}", self.value(id));
        match op {
            SyncOp::Block => "sync_block".into(),
            SyncOp::Named { id, threads, wait } => {
                format!("{} {}", if *wait { "sync" } else { "arrive" }, named(id, threads))
            }
            SyncOp::Vote { named: barrier, predicate, .. } => {
                let voters = barrier.as_ref().map_or("the block".into(), |(id, threads)| named(id, threads));
                format!("vote {} in {voters}", self.value(predicate))
            }
            SyncOp::MbarrierInit { barrier, arrivals } => {
                format!("mbarrier_init {}, {arrivals}", self.address(barrier))
            }
            SyncOp::MbarrierArrive { barrier, expect_bytes, scope } => {
                format!(
                    "mbarrier_arrive {} {}{}",
                    self.address(barrier),
                    word(scope),
                    self.option("expecting", expect_bytes)
                )
            }
            SyncOp::MbarrierExpect { barrier, bytes } => {
                format!("mbarrier_expect {}, {}", self.address(barrier), self.value(bytes))
            }
            SyncOp::MbarrierWait { barrier, parity, scope } => {
                format!("mbarrier_wait {} {}, {}", self.address(barrier), word(scope), self.value(parity))
            }
            SyncOp::ClusterArrive { .. }
            | SyncOp::ClusterWait
            | SyncOp::MbarrierInitFence
            | SyncOp::SetRegisters { .. }
            | SyncOp::WaitForPreviousKernel
            | SyncOp::ReleaseNextKernel
            | SyncOp::Sleep { .. } => word(op),
        }
    }

    fn copy(&self, op: &CopyOp) -> String {
        let bulk = |global: &BulkGlobal| match global {
            BulkGlobal::Tensor { map, coordinates } => format!("{map}[{}]", self.values(coordinates)),
            BulkGlobal::Bytes { address, bytes } => format!("{} bytes at {}", self.value(bytes), self.address(address)),
        };
        match op {
            CopyOp::Async { shared, global, bytes, source_bytes, cache } => {
                let (from, to, read) =
                    (self.address(global), self.address(shared), self.option("reading", source_bytes));
                format!("async_copy {bytes} bytes at {from} to {to}{read}{}", hint(*cache))
            }
            CopyOp::AsyncArrive { barrier, counts } => {
                format!("async_arrive {}{}", self.address(barrier), flag(*counts, "counting"))
            }
            CopyOp::StoreAsync { values, shared, barrier } => {
                format!("async_store {} to {} on {}", self.values(values), self.address(shared), self.address(barrier))
            }
            CopyOp::BulkLoad { shared, global, barrier, multicast, cache } => {
                let (to, on, blocks) =
                    (self.address(shared), self.address(barrier), self.option("multicast", multicast));
                format!("bulk_load {} to {to} on {on}{blocks}{}", bulk(global), hint(*cache))
            }
            CopyOp::BulkStore { global, shared, add, cache } => {
                format!(
                    "bulk_store {} to {}{}{}",
                    self.address(shared),
                    bulk(global),
                    flag(*add, "adding"),
                    hint(*cache)
                )
            }
            CopyOp::BulkPrefetch(global) => format!("bulk_prefetch {}", bulk(global)),
            CopyOp::PrefetchTensorMap(map) => format!("prefetch {map}"),
            CopyOp::AsyncCommit | CopyOp::AsyncWait { .. } | CopyOp::BulkCommit | CopyOp::BulkWait { .. } => word(op),
        }
    }

    fn matrix(&self, op: &MatrixOp) -> String {
        let sparse = |metadata: String, selector| format!(" sparse {metadata}, {selector}");
        match op {
            MatrixOp::Load { row, transpose, .. } => {
                format!("ldmatrix {}{}", self.address(row), flag(*transpose, "transposed"))
            }
            MatrixOp::Store { values, row, transpose } => {
                format!("stmatrix {} to {}{}", self.values(values), self.address(row), flag(*transpose, "transposed"))
            }
            MatrixOp::Mma(mma) => {
                let [a, b, c] = [&mma.a, &mma.b, &mma.c].map(|values| self.values(values));
                let sparsity = mma.sparsity.map(|(metadata, selector)| sparse(self.value(&metadata), selector));
                format!(
                    "mma k{} {}({a}) * {}({b}) + ({c}){}",
                    mma.k,
                    mma.a_type,
                    mma.b_type,
                    sparsity.unwrap_or_default()
                )
            }
            MatrixOp::Wgmma(wgmma) => {
                let a = match &wgmma.a {
                    WgmmaA::Descriptor(a) => self.value(a),
                    WgmmaA::Registers(a) => registers(a),
                };
                let a = format!("{}({a}{})", wgmma.a_type, flag(wgmma.transpose_a, "transposed"));
                let b = format!("{}({}{})", wgmma.b_type, self.value(&wgmma.b), flag(wgmma.transpose_b, "transposed"));
                let sparsity = wgmma.sparsity.map(|(metadata, selector)| sparse(metadata.to_string(), selector));
                let (acc, adds) = (registers(&wgmma.accumulator), self.value(&wgmma.accumulate));
                format!("wgmma n{} {a} * {b} to {acc} adding if {adds}{}", wgmma.n, sparsity.unwrap_or_default())
            }
            MatrixOp::WgmmaCover(values) => format!("wgmma cover {}", self.values(values)),
            MatrixOp::WgmmaFence | MatrixOp::WgmmaCommit | MatrixOp::WgmmaWait { .. } => word(op),
        }
    }

    fn tmem(&self, op: &TmemOp) -> String {
        let place =
            |TmemShape { lanes, bits }: &TmemShape, address| format!("{lanes}x{bits}b at {}", self.value(address));
        let text = match op {
            TmemOp::Allocate { slot, columns } => format!("allocate {columns} to {}", self.address(slot)),
            TmemOp::Release { address, columns } => format!("release {columns} at {}", self.value(address)),
            TmemOp::Mma(mma) => {
                let [a, b, acc, adds] = [mma.a, mma.b, mma.accumulator, mma.accumulate].map(|it| self.value(&it));
                format!("mma {} {:#x} {a} * {b} to {acc} adding if {adds}", word(mma.kind), mma.instruction)
            }
            TmemOp::Commit { barrier, multicast } => {
                format!("commit {}{}", self.address(barrier), self.option("multicast", multicast))
            }
            TmemOp::Load { registers: all, shape, address } => {
                format!("load {} to {}", place(shape, address), registers(all))
            }
            TmemOp::Store { values, shape, address } => {
                format!("store {} to {}", self.values(values), place(shape, address))
            }
            TmemOp::StopAllocating
            | TmemOp::WaitForLoads
            | TmemOp::WaitForStores
            | TmemOp::FenceBeforeSync
            | TmemOp::FenceAfterSync => word(op),
        };
        format!("tmem_{text}")
    }

    fn block(&self, f: &mut impl Write, block: &[Statement], depth: usize) -> fmt::Result {
        let indent = "  ".repeat(depth);
        for Statement { op, .. } in block {
            let name = if let Op::Let(value) = op { self.0[*value].name } else { None };
            write!(f, "{indent}{}{}", self.op(op), remark(name))?;
            for (arm, nested) in op.blocks().enumerate().filter(|(arm, nested)| *arm == 0 || !nested.is_empty()) {
                f.write_str(if arm == 0 { " {\n" } else { " else {\n" })?;
                self.block(f, nested, depth + 1)?;
                write!(f, "{indent}}}")?;
            }
            writeln!(f)?;
        }
        Ok(())
    }

    /// The inputs that the body uses, and all that the host computes for the launch.
    fn values_outside_body(&self) -> Vec<ValueId> {
        let Kernel { launch, tensor_maps, buffers, body, .. } = self.0;
        let mut pending: Vec<_> = launch.requirements.iter().map(|it| it.0).chain([launch.blocks]).collect();
        for map in tensor_maps {
            pending.extend(map.extents.iter().chain(&map.stride_bytes).chain([&map.offset_bytes]));
        }
        pending.extend(buffers.iter().filter_map(|buffer| match buffer.source {
            BufferSource::Scratch { elements, .. } => Some(elements),
            BufferSource::Argument(_) => None,
        }));
        let mut note_input = |id: ValueId| pending.extend(matches!(self.0[id].def, Def::Input(_)).then_some(id));
        walk(body, &mut |statement| {
            statement.op.mentions(&mut |mention| match mention {
                Mention::Operand(id) => note_input(id),
                Mention::Result(id) => self.0[id].def.operands().iter().copied().for_each(&mut note_input),
                _ => {}
            })
        });
        let mut found = std::collections::BTreeSet::new();
        while let Some(id) = pending.pop() {
            if !matches!(self.0[id].def, Def::Const(_)) && found.insert(id) {
                pending.extend(self.0[id].def.operands());
            }
        }
        found.into_iter().collect()
    }
}

impl Op {
    /// The statement's own line, without its nested blocks.
    pub fn text(&self, kernel: &Kernel) -> String {
        Text(kernel).op(self)
    }
}

impl Display for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (text, launch) = (Text(self), &self.launch);
        writeln!(f, "kernel {} for {}", self.name, self.arch)?;
        for (Buffer { name, ty, writable, source }, id) in self.buffers.iter().zip((0..).map(BufferId)) {
            let source = match source {
                BufferSource::Argument(facts) => word(facts),
                BufferSource::Scratch { elements, contents } => {
                    format!("scratch of {} {}", text.value(elements), word(contents))
                }
            };
            writeln!(f, "{id}: {ty}{}, {source}{}", flag(*writable, "writable"), remark(Some(name)))?;
        }
        for (piece, id) in self.shared.iter().zip((0..).map(SharedId)) {
            let Shared { name, ty, layout, offset_bytes, bytes, holds_barriers, .. } = piece;
            let barriers = flag(*holds_barriers, "mbarriers");
            writeln!(f, "{id}: {ty}{barriers} {layout}, {bytes} bytes at {offset_bytes}{}", remark(*name))?;
        }
        for id in text.values_outside_body() {
            text.block(f, &[Statement { op: Op::Let(id), site: SiteId(0) }], 0)?;
        }
        for (map, id) in self.tensor_maps.iter().zip((0..).map(TensorMapId)) {
            let (start, extents, strides) =
                (text.value(&map.offset_bytes), text.values(&map.extents), text.values(&map.stride_bytes));
            write!(f, "{id}: {} at {}[{start}], extents ({extents}), stride bytes ({strides}), ", map.ty, map.buffer)?;
            writeln!(f, "box ({}), swizzle {}", list(&map.box_extents), map.swizzle_bytes)?;
        }
        for &(holds, failure) in &launch.requirements {
            writeln!(f, "require {}, {:?}", text.value(&holds), self[failure].message)?;
        }
        let Launch { blocks, threads, cluster, shared_bytes, min_blocks_per_sm, starts_early, .. } = launch;
        let per_sm = min_blocks_per_sm.map_or(String::new(), |blocks| format!(", {blocks} on an SM"));
        write!(f, "launch {} blocks of {threads} threads in clusters of {cluster}, ", text.value(blocks))?;
        writeln!(f, "{shared_bytes} shared bytes{per_sm}{} {{", flag(*starts_early, "early"))?;
        text.block(f, &self.body, 1)?;
        writeln!(f, "}}")
    }
}
