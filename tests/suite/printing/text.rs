//! What the printed text looks like, and that the user's own text stays text in it.

use warploom::nvrtc;
use warploom_codegen::ir::DType::*;
use warploom_codegen::ir::*;
use warploom_codegen::trace::{self, Region};
use warploom_codegen::{Arch, cuda, lang};

use super::{GLOBAL, SHARED, compile, keep, loaded, loaded_node, plain, traced};

fn val<T: warploom::layout::Element>() -> lang::Val<T> {
    lang::Val::from_node(loaded_node(T::DTYPE))
}

/// The text of a kernel, which must compile.
fn text_of(body: impl FnOnce()) -> String {
    let kernel = traced(Arch::Sm90, body);
    compile(&kernel);
    cuda::print(&kernel).text().into()
}

#[track_caller]
fn assert_holds(text: &str, pieces: &[&str]) {
    for piece in pieces {
        assert!(text.contains(piece), "no {piece:?} in\n{text}");
    }
}

#[test]
fn a_loop_of_barriers_is_headed_by_what_it_does_with_them() {
    for (waits, arrives, heading) in [(true, false, "wait"), (false, true, "arrive"), (true, true, "wait and arrive")] {
        let kernel = traced(Arch::Sm90, || {
            let barrier = lang::instr::Mbarriers::new(1).at(0);
            trace::count(trace::label(), [0u32, 4, 1].map(|bound| lang::Val::from(bound).node()), |_| {
                if waits {
                    barrier.wait(0u32);
                }
                if arrives {
                    barrier.arrive();
                }
            });
        });
        assert_holds(cuda::print(&kernel).text(), &[&format!("// For each i: {heading}.")]);
    }
}

#[test]
fn any_rust_name_compiles() {
    let names = "int template threadIdx größe 数 r#type _ _x a__b NULL u32 float4 min t0 t data f32_from_bf16 x x x_1";
    let text = text_of(|| {
        for name in names.split(' ') {
            let value = val::<warploom::layout::bf16>().cast::<f32>().cast::<u32>().min(val());
            trace::name(value.node(), name);
            keep(value.node().id());
        }
    });
    assert_holds(&text, &["u32 int_ =", "u32 threadIdx_ =", "u32 type =", "u32 min_1 =", "u32 x =", "u32 x_1 ="]);
}

#[test]
fn a_kernel_may_be_named_as_a_function_of_cuda() {
    for name in ["exp", "main", "größe", "_"] {
        let kernel = Kernel { name, ..traced(Arch::Sm90, || keep(loaded(U32))) };
        compile(&kernel);
    }
}

#[test]
fn printed_text_and_inline_ptx_stay_text() {
    let text = text_of(|| {
        let mut pieces = vec![Printed::Text("100% \"größe\"??/ \\\n".into())];
        pieces.extend([Bool, I8, U64, BF16, F64].repeat(8).into_iter().map(|ty| Printed::Value(loaded(ty))));
        trace::emit(Op::Print(pieces));
        // SAFETY: the instructions only compute their results.
        let (lane, half): (lang::Val<u64>, lang::Val<u16>) = unsafe {
            lang::ptx("{ .reg .u32 l;\nmov.u32 l, %laneid; cvt.u64.u32 %0, l; } mov.b16 %1, %2;", val::<u16>() + 1)
        };
        keep(lane.node().id());
        keep(half.node().id());
    });
    assert_holds(&text, &[r#""100%% \"gr\303\266\303\237e\"?\?/ \\\n%s%d%llu"#, "%%laneid"]);
}

#[test]
fn inline_ptx_with_a_wrong_operand_is_an_error() {
    let cause = |body: fn()| trace::kernel("example", Arch::Sm90, body).unwrap_err().cause().to_string();
    // SAFETY: neither kernel is built.
    let (missing, narrow) =
        unsafe { (cause(|| lang::ptx("pmevent %1;", val::<u32>())), cause(|| lang::ptx("pmevent %0;", val::<u8>()))) };
    assert_eq!(missing, "the PTX names %1, but has 1 results and operands in all");
    assert_eq!(narrow, "inline PTX has no register of type u8");
}

#[test]
fn facts_remove_guards_and_upper_halves() {
    let text = text_of(|| {
        let (index, any) = (val::<u16>().cast::<usize>(), val::<usize>());
        keep(((index * 3 + 1) / (index + 1)).cast::<u32>().node().id());
        keep((any << (index % 32)).node().id());
        keep((index * (index + 70_000)).node().id());
    });
    let text = text.replace("data_value_2", "index").replace("data_value_1", "any");
    assert_holds(&text, &["= (index * 3 + 1) / (index + 1);", "any << (index % 32);", "(u64)index * (index + 70000);"]);
}

#[test]
fn a_read_is_kept_only_if_a_write_comes_before_its_use() {
    let text = text_of(|| {
        let sums = trace::declare(Some("sums"), F32, 8);
        (0..8).for_each(|index| sums.write(index, trace::constant(F32, 0)));
        let bounds = [trace::constant(U32, 0), loaded_node(U32), trace::constant(U32, 1)];
        trace::count(trace::label(), bounds, |_| {
            let (first, scale) = (sums.read(0), loaded_node(F32));
            (0..8).for_each(|index| sums.write(index, trace::pure(Scalar::Mul, F32, &[sums.read(index), scale])));
            keep(first.id());
        });
        (0..8).for_each(|index| keep(sums.read(index).id()));
    });
    let zeroing = "#pragma unroll\n  for (int i = 0; i < 8; ++i) sums[i] = 0.0f;";
    assert_holds(
        &text,
        &[zeroing, "#pragma unroll 1\n", "sums_value = sums[0];", "++i_1) sums[i_1 + 1] *= data_value_1;"],
    );
}

#[test]
fn only_exits_from_an_outer_loop_are_gotos() {
    let text = text_of(|| {
        let (outer, inner) = (trace::label(), trace::label());
        let mut body = Region::repeated();
        body.append(|| {
            trace::count(inner, [trace::constant(U32, 0), loaded_node(U32), trace::constant(U32, 1)], |_| {
                for exit in [Op::Break(inner), Op::Continue(inner), Op::Break(outer), Op::Continue(outer)] {
                    trace::when(loaded_node(Bool), || trace::emit(exit));
                    keep(loaded(U32));
                }
            });
            keep(loaded(U32));
        });
        trace::emit(Op::Loop { label: outer, body: body.into_block() });
    });
    assert_holds(&text, &[") break;", ") continue;", ") goto done_", ") goto next_"]);
}

#[test]
fn line_directives_are_all_that_tells_the_two_texts_apart() {
    let source = cuda::print(&traced(Arch::Sm90, || keep(loaded(U32))));
    let (directives, rest): (Vec<_>, Vec<_>) =
        source.text_with_lines().lines().partition(|line| line.starts_with("#line"));
    assert_eq!(rest, source.text().lines().collect::<Vec<_>>());
    assert!(directives[0].ends_with("printing/mod.rs\""), "{directives:?}");
}

#[test]
fn a_vector_access_is_one_instruction_with_its_displacement() {
    for (ty, count) in [(F32, 4), (U32, 2), (BF16, 4), (U8, 4), (F64, 2)] {
        let kernel = traced(Arch::Sm90, || {
            let guarded = Access { guard: Some(loaded(Bool)), ..plain(SHARED) };
            let results: Operands = (0..count).map(|_| trace::result(ty).id()).collect();
            let (values, fill) =
                (results.iter().rev().copied().collect(), vec![trace::constant(ty, 0).id(); count].into());
            trace::emit(Op::Memory(MemoryOp::Load { results, access: guarded, fill }));
            trace::emit(Op::Memory(MemoryOp::Store { values, access: plain(GLOBAL) }));
        });
        let options = nvrtc::Options::default().with_ptx();
        let compiled = nvrtc::compile_with(cuda::print(&kernel).text(), "sm_90a", options).unwrap();
        let ptx = compiled.ptx().unwrap();
        for (instruction, displacement) in [("ld.shared", "+1056]"), ("st.global", "+32]")] {
            let lines: Vec<_> = ptx.lines().filter(|line| line.contains(instruction)).collect();
            assert!(matches!(lines[..], [line] if line.contains(displacement)), "{count} of {ty}: {lines:?}");
        }
    }
}
