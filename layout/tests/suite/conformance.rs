//! Every row of the tables that NVIDIA's implementations computed.

use std::{fmt::Display, str::FromStr};

use warploom_layout::{generic, *};

use crate::{answer, laws, parse};

macro_rules! table {
    ($name:literal) => {
        include_str!(concat!("../conformance/", $name, ".tsv"))
    };
}

/// Checks `count` rows, each of which gives what was found and what was expected.
#[track_caller]
fn check<const N: usize>(table: &str, count: usize, row: impl Fn([&str; N]) -> (String, String)) {
    let lines: Vec<_> = table.lines().skip(1).collect();
    let wrong = lines.iter().filter_map(|line| {
        let (found, expected) = row(line.split('\t').collect::<Vec<_>>().try_into().unwrap());
        let agrees = found == expected
            || (expected == "error" && found.starts_with("error: ") && !found.starts_with("error: column"));
        (!agrees).then(|| format!("{line:.300}\n    found {found:.300}"))
    });
    let wrong: Vec<_> = wrong.collect();
    assert!(wrong.is_empty(), "{} rows differ:\n{}", wrong.len(), wrong.join("\n"));
    assert_eq!(lines.len(), count);
}

fn call(operation: &str, arguments: &[&str]) -> String {
    answer(&format!(
        "{operation}({})",
        arguments.iter().copied().filter(|&argument| argument != "-").collect::<Vec<_>>().join(",")
    ))
}

fn numbers<T: FromStr<Err: std::fmt::Debug>>(list: &str) -> Vec<T> {
    list.trim_matches(['(', ')']).split(',').map(|number| number.parse().unwrap()).collect()
}

fn joined(values: impl IntoIterator<Item: Display>) -> String {
    values.into_iter().map(|value| value.to_string()).collect::<Vec<_>>().join(",")
}

fn hex(text: &str) -> u32 {
    u32::from_str_radix(text.trim_start_matches("0x"), 16).unwrap()
}

fn dtype(bits: &str) -> DType {
    format!("u{bits}").parse().unwrap()
}

#[test]
fn algebra() {
    check(table!("algebra"), 4092, |[operation, a, b, expected]| (call(operation, &[a, b]), expected.into()));
}

#[test]
fn partitions() {
    check(table!("partition"), 104, |[operation, arguments @ .., expected]: [&str; 7]| {
        (call(operation, &arguments), expected.into())
    });
}

#[test]
fn swizzles() {
    check(table!("swizzle"), 216, |[name, bits, swizzle, layout, inputs, expected]| {
        let [b, m, s] = numbers::<i32>(swizzle)[..] else { panic!("{swizzle}") };
        let swizzle = Swizzle::on_elements(b as u32, m as u32, s).unwrap();
        let Some((major, mode)) = name.split_once('_') else {
            return (joined(numbers(inputs).into_iter().map(|offset| swizzle.apply(offset))), expected.into());
        };
        let mode = SwizzleMode::ALL[["INTER", "SW32", "SW64", "SW128"].iter().position(|&name| name == mode).unwrap()];
        let atom = gmma_smem_atom(if major == "K" { Major::K } else { Major::Mn }, mode, dtype(bits)).unwrap();
        (format!("{atom} {}", joined(atom.offsets().unwrap())), format!("{swizzle} o 0 o {layout} {expected}"))
    });
}

#[test]
fn atoms() {
    check(table!("atoms"), 171, |[name, part, mnk, _bits, expected]| {
        let found = if let Some(operand) = ["A", "B", "C"].iter().position(|&operand| operand == part) {
            let atom: MmaAtom = name.parse().unwrap();
            assert_eq!(IntTuple::from(atom.shape()).to_string(), mnk);
            atom.layout([Operand::A, Operand::B, Operand::C][operand]).to_string()
        } else {
            let atom: CopyAtom = name.parse().unwrap();
            match part {
                "src" => atom.source().to_string(),
                "dst" => atom.destination().to_string(),
                _ => atom.tmem_addresses().unwrap().to_string(),
            }
        };
        (found, expected.into())
    });
}

#[test]
fn packed_arrays() {
    fn bytes<T: SubByte>(values: &[i64]) -> String {
        let array: PackedArray<T> = values.iter().map(|&value| T::from_raw(value as u64)).collect();
        assert!(array.iter().map(|value| T::DTYPE.decode(value.to_raw()) as i64).eq(values.iter().copied()));
        array.as_bytes().iter().map(|byte| format!("{byte:02x}")).collect()
    }
    check(table!("subbyte"), 136, |[bits, signed, values, expected]| {
        let packers = [
            [bytes::<u1>, bytes::<i1>],
            [bytes::<u2>, bytes::<i2>],
            [bytes::<u4>, bytes::<i4>],
            [bytes::<u6>, bytes::<i6>],
        ];
        let pack: fn(&[i64]) -> String = packers[numbers::<usize>(bits)[0] / 2][usize::from(signed == "1")];
        if (bits, signed) == ("1", "0") {
            assert_eq!(bytes::<bool>(&numbers(values)), expected);
        }
        (pack(&numbers(values)), expected.into())
    });
}

/// The address, lane and column after each of `offsets` in turn.
fn tmem_after(bits: &str, base: &str, offsets: &[i64]) -> (u32, u32, u32) {
    fn after<T: Element>(base: u32, offsets: &[i64]) -> (u32, u32, u32) {
        let pointer =
            offsets.iter().fold(TmemPtr::<T>::new(base).unwrap(), |pointer, &count| pointer.offset(count).unwrap());
        (pointer.address(), pointer.lane(), pointer.column())
    }
    let by_width = [after::<u1>, after::<u2>, after::<u4>, after::<u8>, after::<u16>, after::<u32>, after::<u64>];
    by_width[dtype(bits).bits().ilog2() as usize](hex(base), offsets)
}

#[test]
fn tensor_memory() {
    check(table!("tmem"), 168, |[bits, base, offset, expected @ ..]: [&str; 6]| {
        let (address, lane, column) = tmem_after(bits, base, &numbers(offset));
        (format!("{address:#010x} {lane} {column}"), expected.join(" "))
    });
}

fn predicates_after(packing: &str, steps: &str) -> PredicateVector {
    let [count, per_byte, first_bit] = numbers::<u32>(packing)[..] else { panic!("{packing}") };
    let packing = PredicatePacking::new(count as usize, per_byte, first_bit).unwrap();
    let mask = |digits: &str| {
        let mut mask = PredicateVector::new(packing, false);
        mask.iter_mut().zip(digits.chars()).for_each(|(predicate, digit)| predicate.set(digit == '1').unwrap());
        mask
    };
    let mut vector = PredicateVector::new(packing, false);
    for step in steps.split(',') {
        match step.split_at(1) {
            ("f", "ill0") => vector.clear(),
            ("f", "ill1") => vector.enable(),
            ("&", digits) => vector &= &mask(digits),
            ("|", digits) => vector |= &mask(digits),
            (verb, index) => vector.set(index.parse().unwrap(), verb == "s").unwrap(),
        }
    }
    vector
}

#[test]
fn predicates() {
    check(table!("predicates"), 224, |[count, per_byte, first_bit, steps, words, bits, is_zero]| {
        let vector = predicates_after(&format!("{count},{per_byte},{first_bit}"), steps);
        let is_zero = if is_zero == "-" { !bits.contains('1') } else { is_zero == "1" };
        let found = joined(vector.words().iter().map(|word| format!("{word:#010x}")));
        (format!("{found} {vector} {}", vector.is_zero()), format!("{words} {bits} {is_zero}"))
    });
}

#[test]
fn floats() {
    check(table!("floats"), 4228, |[format, operation, input, expected]| {
        let (dtype, value): (DType, _) = (format.parse().unwrap(), f32::from_bits(hex(input)));
        let code = match (operation, dtype) {
            ("decode", _) => {
                let value = dtype.decode(hex(input).into()) as f32;
                return (
                    if value.is_nan() { "nan".into() } else { format!("{:#010x}", value.to_bits()) },
                    expected.into(),
                );
            }
            ("encode_nosat", DType::E4M3) => e4m3::from_f32_unsaturated(value).to_raw(),
            ("encode_nosat", _) => e5m2::from_f32_unsaturated(value).to_raw(),
            ("encode_rz", _) => e8m0::from_f32_toward_zero(value).to_raw(),
            _ => dtype.encode(value.into()),
        };
        (format!("{code:#04x}"), expected.into())
    });
}

/// Whether `layout` against `tiler` obeys `law`, mode by mode.
fn lawful_by_mode(
    layout: &Layout,
    tiler: &generic::Tiler<i64>,
    result: &Layout,
    law: fn(&Layout, &Layout, &Layout) -> bool,
) -> bool {
    match tiler {
        generic::Tiler::Layout(tile) => law(layout, &tile.clone().try_into().unwrap(), result),
        generic::Tiler::Modes(tilers) => layout
            .modes()
            .zip(tilers)
            .zip(result.modes())
            .all(|((mode, tiler), result)| lawful_by_mode(&mode, tiler, &result, law)),
        _ => panic!("no table has the tiler {tiler}"),
    }
}

/// For rows with no recorded answer. The rearranged forms hold the leaves of the logical ones.
fn is_lawful(operation: &str, a: &str, b: &str, result: &Layout) -> bool {
    let layout = parse(a);
    let by_mode = |logical: &str, law| {
        let logical = parse(&call(logical, &[a, b]));
        let sorted = |layout: &Layout| {
            let mut leaves: Vec<_> =
                layout.shape().leaves().into_iter().zip(layout.stride().leaves()).filter(|leaf| leaf.0 > 1).collect();
            leaves.sort_unstable();
            leaves
        };
        sorted(&logical) == sorted(result)
            && lawful_by_mode(&layout, b.parse::<Tiler>().unwrap().as_generic().unwrap(), &logical, law)
    };
    match operation {
        "complement" => laws::complement_of(&layout, b.parse().unwrap(), result),
        "left_inverse" => laws::left_inverse(&layout, result),
        "upcast" => laws::upcast(&layout, b.parse().unwrap(), result),
        "downcast" => laws::downcast(&layout, b.parse().unwrap(), result),
        "composition" => by_mode("composition", laws::composition),
        _ if operation.ends_with("_divide") => by_mode("logical_divide", laws::divide),
        _ => by_mode("logical_product", |block, arrangement, result| {
            result.mode(0).unwrap() == *block && laws::product(block, arrangement, &result.mode(1).unwrap())
        }),
    }
}

/// The position that a step returns, and the position of the cursor afterwards.
fn cursor_step<A: Access>(mut cursor: PredicateCursor<'_, A>, step: &str) -> String {
    let returned = match step {
        "it++" => cursor.advance(),
        "it--" => cursor.retreat(),
        _ => cursor - step.strip_prefix("it-").unwrap().parse().unwrap(),
    };
    format!("({},{})", returned.position(), cursor.position())
}

#[test]
fn disputed() {
    check(table!("disputed"), 400, |[_topic, operation, a, b, _pycute, cpp, right, _reason]| {
        let mut vector = predicates_after("8,4,0", "fill0");
        let found = match operation {
            "is_zero" => u8::from(predicates_after(a, b).is_zero()).to_string(),
            "Iterator" => cursor_step(vector.cursor_mut(b.parse().unwrap()), a),
            "ConstIterator" => cursor_step(vector.cursor(b.parse().unwrap()), a),
            "add_twice" => {
                let (bits, base) = a.trim_matches(['(', ')']).split_once(',').unwrap();
                format!("{:#010x}", tmem_after(bits, base, &numbers(b)).0)
            }
            _ => call(operation, &[a, b]),
        };
        let expected = match right {
            "either" => cpp,
            "?" if found.parse().is_ok_and(|result| is_lawful(operation, a, b, &result)) => &found,
            "?" => "error",
            _ => right,
        };
        (found.clone(), expected.into())
    });
}
