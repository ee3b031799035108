//! The operations that an expression can call.

use super::Value;
use crate::{
    CoordLayout, CopyAtom, DType, IntTuple, Layout, Operand, Side, Swizzle, SwizzledLayout, TiledCopy, TiledMma, Tiler,
    algebra::*,
    error::{Error, Result, error},
};

/// The names of each operation, and its arguments.
const USAGES: &[(&str, &str)] = &[
    ("size cosize rank depth shape stride flatten left_inverse right_inverse", "LAYOUT"),
    ("eval slice slice_and_offset dice", "LAYOUT, COORD"),
    ("idx2crd", "SHAPE, INDEX"),
    ("crd2idx", "COORD, SHAPE[, STRIDE]"),
    ("coalesce filter", "LAYOUT[, PROFILE]"),
    ("group", "LAYOUT, BEGIN, END"),
    ("select", "LAYOUT, MODES"),
    ("complement", "LAYOUT[, COTARGET]"),
    ("composition logical_divide zipped_divide tiled_divide flat_divide", "LAYOUT, TILER"),
    ("logical_product zipped_product tiled_product flat_product", "LAYOUT, TILER"),
    ("blocked_product raked_product max_common_vector max_common_layout", "LAYOUT, LAYOUT"),
    ("tile_to_shape", "LAYOUT, SHAPE[, ORDER]"),
    ("upcast downcast", "LAYOUT, FACTOR"),
    ("local_tile", "LAYOUT, TILER, COORD"),
    ("local_partition", "LAYOUT, THREADS, THREAD"),
    ("partition_S partition_D", "LAYOUT, THREADS, VALUES, VALUES_PER_COPY, THREAD"),
    ("partition_A partition_B partition_C", "LAYOUT, ATOM, ARRANGEMENT[, PERMUTATION], THREAD"),
    ("row_major col_major make_identity_tensor", "SHAPE"),
    ("make_layout Layout", "SHAPE[, STRIDE] or LAYOUT, .."),
    ("make_shape make_stride make_coord make_tile Shape Stride Step Tile", "MODE, .."),
    ("Int", "INTEGER"),
    ("Swizzle Sw S make_swizzle", "BITS, BASE, SHIFT"),
    ("ComposedLayout make_composed_layout", "SWIZZLE, OFFSET, LAYOUT"),
];

/// How `name` is called, or an error that offers the names most like it.
pub(super) fn usage(name: &str) -> Result<String> {
    if let Some((_, arguments)) = USAGES.iter().find(|(names, _)| names.split(' ').any(|known| known == name)) {
        return Ok(format!("{name}({arguments})"));
    }
    let names = || USAGES.iter().flat_map(|(names, _)| names.split(' '));
    let lower = name.to_ascii_lowercase();
    let alike: Vec<_> =
        names().filter(|known| known.contains(&lower) || known.get(..4) == lower.get(..4).or(Some(""))).collect();
    let offered = if alike.is_empty() { names().collect() } else { alike };
    Err(error!(Syntax, "unknown operation `{name}`; try {}", offered.join(", ")))
}

fn get<T: TryFrom<Value, Error = Error>>(value: &Value) -> Result<T> {
    value.clone().try_into()
}

fn indices(value: &Value) -> Result<Vec<usize>> {
    get::<IntTuple>(value)?.modes().map(|index| Value::Tuple(index).integer()).collect()
}

fn int(value: impl Into<IntTuple>) -> Value {
    Value::Tuple(value.into())
}

pub(super) fn swizzle_after(swizzle: Swizzle, inner: Value) -> Result<Value> {
    let (layout, offset) = match inner {
        Value::Slice(layout, offset) => (layout, offset),
        _ => (inner.try_into()?, 0),
    };
    Ok(Value::Swizzled(SwizzledLayout::new(swizzle, offset, layout)))
}

/// Applies `$operation`, which is generic over [`Tileable`], and keeps the kind of the layout.
macro_rules! tileable {
    ($value:expr, $plain:expr, |$layout:ident| $operation:expr) => {
        match $value {
            Value::Coords($layout) => Value::Coords($operation?),
            Value::Swizzled($layout) => Value::Swizzled($operation?),
            Value::Slice(..) => {
                let $layout = &get::<SwizzledLayout>($value)?;
                let result = $operation?;
                Value::Slice(result.layout().clone(), result.offset())
            }
            _ => {
                let $layout = &get::<Layout>($value)?;
                $plain($operation?)
            }
        }
    };
}

pub(super) fn call(name: &str, arguments: &[Value]) -> Result<Value> {
    for family in [construct, measure, rearrange, partition, make_offsets] {
        if let Some(value) = family(name, arguments)? {
            return Ok(value);
        }
    }
    Err(error!(Invalid, "the arguments do not fit {}", usage(name)?))
}

fn construct(name: &str, arguments: &[Value]) -> Result<Option<Value>> {
    Ok(Some(match (name, arguments) {
        ("Int", [integer]) => int(integer.integer::<i64>()?),
        ("make_shape" | "make_stride" | "make_coord" | "make_tile" | "Shape" | "Stride" | "Step" | "Tile", _) => {
            Value::tuple(arguments.to_vec())?
        }
        ("make_layout" | "Layout" | "col_major", [shape @ Value::Tuple(_)]) => Value::Layout(get(shape)?),
        ("make_layout" | "Layout", [Value::Tuple(shape), stride]) => {
            Value::Layout(Layout::new(shape, get::<IntTuple>(stride)?)?)
        }
        ("make_layout" | "Layout", [Value::Layout(_), ..]) => {
            Value::Layout(Layout::from_modes(arguments.iter().map(get).collect::<Result<Vec<_>>>()?)?)
        }
        ("row_major", [shape]) => {
            let layout = Layout::row_major(get::<IntTuple>(shape)?);
            layout.check().map(|()| Value::Layout(layout))?
        }
        ("make_identity_tensor", [shape]) => Value::Coords(CoordLayout::identity(get::<IntTuple>(shape)?)?),
        ("Swizzle" | "Sw" | "S" | "make_swizzle", [bits, base, shift]) => {
            Value::Swizzle(Swizzle::on_elements(bits.integer()?, base.integer()?, shift.integer()?)?)
        }
        ("ComposedLayout" | "make_composed_layout", [swizzle, offset, layout]) => {
            Value::Swizzled(SwizzledLayout::new(get(swizzle)?, offset.integer()?, get(layout)?))
        }
        ("composition", [Value::Swizzle(swizzle), inner]) => swizzle_after(*swizzle, inner.clone())?,
        _ => return Ok(None),
    }))
}

fn measure(name: &str, arguments: &[Value]) -> Result<Option<Value>> {
    let shape = |value: &Value| match value {
        Value::Coords(layout) => Ok(layout.shape()),
        Value::Tuple(shape) => Ok(shape.clone()),
        _ => get::<SwizzledLayout>(value).map(|layout| layout.shape()),
    };
    Ok(Some(match (name, arguments) {
        ("size", [value]) => int(shape(value)?.size()?),
        ("rank", [value]) => int(shape(value)?.rank()),
        ("depth", [value]) => int(shape(value)?.depth()),
        ("shape", [value]) => int(shape(value)?),
        ("stride", [layout]) => int(get::<Layout>(layout)?.stride()),
        ("cosize", [layout]) => int(get::<SwizzledLayout>(layout)?.layout().cosize()),
        ("eval", [Value::Swizzle(swizzle), offset]) => int(swizzle.apply(offset.integer()?)),
        ("eval", [Value::Coords(layout), coord]) => int(layout.eval(get::<IntTuple>(coord)?)?),
        ("eval", [layout, coord])
        | ("crd2idx", [layout @ Value::Layout(_), coord] | [coord, layout @ Value::Layout(_)]) => {
            int(get::<SwizzledLayout>(layout)?.eval(get::<IntTuple>(coord)?)?)
        }
        ("crd2idx", [Value::Tuple(coord), Value::Tuple(shape)]) => int(crd2idx(coord, shape)?),
        ("crd2idx", [Value::Tuple(coord), Value::Tuple(shape), Value::Tuple(stride)]) => {
            int(Layout::new(shape, stride)?.eval(coord)?)
        }
        // CuTe has the index first. An integer shape has no tuple for a coordinate, so that order is clear too.
        ("idx2crd", [Value::Tuple(index), Value::Tuple(shape)]) if index.depth() < shape.depth() => {
            int(idx2crd(index, shape)?)
        }
        ("idx2crd", [value, index]) => int(idx2crd(get::<IntTuple>(index)?, shape(value)?)?),
        ("max_common_vector", [a, b]) => int(max_common_vector(&get(a)?, &get(b)?)?),
        _ => return Ok(None),
    }))
}

fn rearrange(name: &str, arguments: &[Value]) -> Result<Option<Value>> {
    macro_rules! keeping_kind {
        ($value:expr, $operation:ident $(, $argument:expr)*) => {
            tileable!($value, Value::Layout, |layout| $operation(layout $(, $argument)*))
        };
    }
    Ok(Some(match (name, arguments) {
        ("flatten", [Value::Tuple(tuple)]) => int(tuple.0.flatten()),
        ("flatten", [layout]) => keeping_kind!(layout, flatten),
        ("coalesce", [layout]) => keeping_kind!(layout, coalesce),
        ("coalesce", [layout, profile]) => keeping_kind!(layout, coalesce_by, get::<IntTuple>(profile)?),
        ("filter", [layout]) => keeping_kind!(layout, filter),
        ("filter", [layout, profile]) => keeping_kind!(layout, filter_by, get::<IntTuple>(profile)?),
        ("group", [layout, begin, end]) => keeping_kind!(layout, group, begin.integer()?..end.integer()?),
        ("select", [layout, modes]) => keeping_kind!(layout, select, &indices(modes)?),
        ("dice", [coord @ Value::Coord(_), layout] | [layout, coord]) => {
            keeping_kind!(layout, dice, get::<crate::Coord>(coord)?)
        }
        ("composition", [layout, tiler]) => keeping_kind!(layout, composition, get::<Tiler>(tiler)?),
        ("logical_divide", [layout, tiler]) => keeping_kind!(layout, logical_divide, get::<Tiler>(tiler)?),
        ("zipped_divide", [layout, tiler]) => keeping_kind!(layout, zipped_divide, get::<Tiler>(tiler)?),
        ("tiled_divide", [layout, tiler]) => keeping_kind!(layout, tiled_divide, get::<Tiler>(tiler)?),
        ("flat_divide", [layout, tiler]) => keeping_kind!(layout, flat_divide, get::<Tiler>(tiler)?),
        _ => return Ok(None),
    }))
}

fn partition(name: &str, arguments: &[Value]) -> Result<Option<Value>> {
    let sliced = |(layout, offset)| Value::Slice(layout, offset);
    Ok(Some(match (name, arguments) {
        ("slice" | "slice_and_offset", [coord @ Value::Coord(_), whole] | [whole, coord]) => {
            tileable!(whole, sliced, |whole| slice(whole, get::<crate::Coord>(coord)?))
        }
        ("local_tile", [whole, tiler, coord]) => {
            tileable!(whole, sliced, |whole| local_tile(whole, get::<Tiler>(tiler)?, get::<crate::Coord>(coord)?))
        }
        ("local_partition", [whole, threads, thread]) => {
            tileable!(whole, sliced, |whole| local_partition(whole, &get(threads)?, thread.integer()?))
        }
        ("partition_S" | "partition_D", [whole, threads, values, per_copy, thread]) => {
            // Both sides of a vector copy are alike, whatever the element type.
            let copy =
                TiledCopy::new(CopyAtom::vector(per_copy.integer()?)?, DType::U1, &get(threads)?, &get(values)?)?;
            tileable!(whole, sliced, |whole| copy.partition(Side::Source, whole, thread.integer()?))
        }
        ("partition_A" | "partition_B" | "partition_C", [whole, atom, arrangement, permutation @ .., thread])
            if permutation.len() < 2 =>
        {
            let Value::Mma(atom) = atom else { return Err(atom.is_not("the name of a matrix instruction")) };
            let mut mma = TiledMma::new((**atom).clone(), &get(arrangement)?)?;
            if let [permutation] = permutation {
                mma = mma.with_permutation(get::<Tiler>(permutation)?)?;
            }
            let operand = match name {
                "partition_A" => Operand::A,
                "partition_B" => Operand::B,
                _ => Operand::C,
            };
            tileable!(whole, sliced, |whole| mma.partition(operand, whole, thread.integer()?))
        }
        _ => return Ok(None),
    }))
}

fn make_offsets(name: &str, arguments: &[Value]) -> Result<Option<Value>> {
    let [first, rest @ ..] = arguments else { return Ok(None) };
    if let Value::Swizzled(swizzled) = first {
        match (name, rest) {
            ("upcast", [factor]) => return Ok(Some(Value::Swizzled(swizzled.recast(1, factor.integer()?)?))),
            ("downcast", [factor]) => return Ok(Some(Value::Swizzled(swizzled.recast(factor.integer()?, 1)?))),
            // As in CuTe, the swizzle stays outside a product.
            _ if name == "tile_to_shape" || name.ends_with("_product") => {
                let plain: Vec<_> =
                    [Value::Layout(swizzled.layout().clone())].into_iter().chain(rest.iter().cloned()).collect();
                let Some(product) = make_offsets(name, &plain)? else { return Ok(None) };
                return Ok(Some(Value::Swizzled(SwizzledLayout::new(
                    swizzled.swizzle(),
                    swizzled.offset(),
                    product.try_into()?,
                ))));
            }
            _ => {}
        }
    }
    let layout = || get::<Layout>(first);
    let result = match (name, rest) {
        ("complement", []) => complement(&layout()?, layout()?.cosize()),
        ("complement", [cotarget]) => complement(&layout()?, get::<IntTuple>(cotarget)?),
        ("left_inverse", []) => left_inverse(&layout()?),
        ("right_inverse", []) => right_inverse(&layout()?),
        ("logical_product", [tiler]) => logical_product(&layout()?, get::<Tiler>(tiler)?),
        ("zipped_product", [tiler]) => zipped_product(&layout()?, get::<Tiler>(tiler)?),
        ("tiled_product", [tiler]) => tiled_product(&layout()?, get::<Tiler>(tiler)?),
        ("flat_product", [tiler]) => flat_product(&layout()?, get::<Tiler>(tiler)?),
        ("blocked_product", [arrangement]) => blocked_product(&layout()?, &get(arrangement)?),
        ("raked_product", [arrangement]) => raked_product(&layout()?, &get(arrangement)?),
        ("max_common_layout", [other]) => max_common_layout(&layout()?, &get(other)?),
        ("tile_to_shape", [shape]) => tile_to_shape(&layout()?, get::<IntTuple>(shape)?),
        ("tile_to_shape", [shape, order]) => {
            tile_to_shape_ordered(&layout()?, get::<IntTuple>(shape)?, &indices(order)?)
        }
        ("upcast", [factor]) => upcast(&layout()?, factor.integer()?),
        ("downcast", [factor]) => downcast(&layout()?, factor.integer()?),
        _ => return Ok(None),
    };
    result.map(|layout| Some(Value::Layout(layout)))
}
