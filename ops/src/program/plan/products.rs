//! How many warps a program has, and how they share each product.

use rustc_hash::{FxHashMap, FxHashSet};
use warploom_codegen::lang::{require, target};
use warploom_codegen::{Feature, Hints};
use warploom_layout::{DType, Operand};

use super::{SharedSavings, Staging, TvLayouts, can_use};
use crate::RegisterBudget;
use crate::group::{WARP, WARPGROUP};
use crate::program::outline::{Event, Outline, Position, Variable};
use crate::record::Kind;
use crate::register_tile::{K_BITS, Multiplier, Product, widest_wgmma};

const WARPGROUP_ROWS: usize = 64;
const WARPGROUP_COLUMNS: usize = 256;
const WARP_ROWS: usize = 16;
/// The accumulators that a thread can hold beside its operands: of a lone product, and of products that feed each other.
const MAX_SUMS: (usize, usize) = (128, 192);
/// The elements of its largest tile that a thread has at least, if there are enough, and at most without products.
const ELEMENTS: (usize, usize) = (8, 32);

/// `[m, n, k]`, and the operands' type.
fn sizes(outline: &Outline, dot: Position) -> ([usize; 3], DType) {
    let (a, b) = (&outline.tiles[outline.inputs(dot)[0]], outline.shape(outline.inputs(dot)[1]));
    ([a.shape[0], b[1], b[0]], a.ty)
}

/// Whether a product's result is reduced along its rows, or becomes another's A. Both are free if warps stack along M.
fn is_chained(outline: &Outline) -> bool {
    let mut pending: Vec<_> = outline.dots().map(|dot| outline.results(dot)[0]).collect();
    let mut seen = FxHashSet::default();
    while let Some(tile) = pending.pop() {
        for &user in outline.uses[tile].iter().filter(|&&user| seen.insert((user, tile))) {
            match (outline.kind(user), outline.places[user].event) {
                (Kind::Reduce { mode: 1, .. } | Kind::Scan { mode: 1, .. }, _) => return true,
                (Kind::Dot, _) if outline.inputs(user)[0] == tile => return true,
                (Kind::Map { .. } | Kind::Window { .. }, _) => pending.extend(outline.results(user)),
                (_, Event::Write(variable, _)) => {
                    let reads = outline.touches(variable, outline.positions());
                    pending.extend(reads.flat_map(|at| outline.results(at)));
                }
                _ => {}
            }
        }
    }
    false
}

/// Why wgmma cannot take the product, on a target that has it.
fn wgmma_obstacle(outline: &Outline, staging: &Staging, dot: Position, savings: SharedSavings) -> Option<&'static str> {
    let ([m, n, k], ty) = sizes(outline, dot);
    let b = staging.layout_of(outline.inputs(dot)[1]);
    let obstacles = [
        (2 * m <= WARPGROUP_ROWS, "M is 32 or less; with the operands swapped and transposed, N may be as small as 8"),
        (
            !n.is_multiple_of(if ty.is_integer() && n > 32 { 16 } else { 8 }),
            "N is no multiple of 8, or of 16 for integers",
        ),
        (!(k * ty.bits() as usize).is_multiple_of(K_BITS), "K is no multiple of 32 bytes"),
        (
            b.is_some_and(|(mode, _)| mode != Some(0) && ty.bits() != 16),
            "B is not contiguous along K, as only 16-bit types may be",
        ),
        (b.is_some_and(|(_, is_readable)| !is_readable), "B is not made of blocks of 8 lines of 16 bytes"),
        (b.is_none() && savings.spares_wgmma, "B does not fit in shared memory"),
    ];
    obstacles.into_iter().find_map(|(blocks, why)| blocks.then_some(why))
}

fn tmem_obstacle(outline: &Outline, staging: &Staging, dot: Position, warps: usize) -> Option<&'static str> {
    let ([m, n, k], ty) = sizes(outline, dot);
    // A's K is its second mode, and B's its first.
    let is_unreadable = |operand: usize| {
        let layout = staging.layout_of(outline.inputs(dot)[operand]);
        layout.is_some_and(|(mode, is_readable)| !is_readable || (mode != Some(1 - operand) && ty.bits() != 16))
    };
    let obstacles = [
        (!target().has(Feature::TensorMemory), "this target has none"),
        (
            ty == DType::F32 || (ty.is_integer() && !target().has(Feature::TensorMemoryInt8)),
            "it does not multiply this type",
        ),
        (![4, 8].contains(&warps), "there are not 4 or 8 warps"),
        (m != WARPGROUP, "M is not 128"),
        (
            !n.is_multiple_of(if warps > 4 || ty.is_integer() { 16 } else { 8 }) || n > WARPGROUP_COLUMNS,
            "N is no multiple of 8 up to 256, or of 16 for integers or 8 warps",
        ),
        (!(k * ty.bits() as usize).is_multiple_of(K_BITS), "K is no multiple of 32 bytes"),
        (is_unreadable(0) || is_unreadable(1), "an operand is not made of blocks of 8 lines of 16 bytes along K"),
    ];
    obstacles.into_iter().find_map(|(blocks, why)| blocks.then_some(why))
}

/// Whether wgmma can read A from its stage.
pub(crate) fn reads_a_in_place(outline: &Outline, staging: &Staging, dot: Position, product: &Product) -> bool {
    let is_readable = |(mode, is_readable)| is_readable && (mode == Some(1) || product.operands.bits() == 16);
    product.shape[0].is_multiple_of(product.rows_at_once())
        && staging.layout_of(outline.inputs(dot)[0]).is_some_and(is_readable)
}

/// The elements of the other variables that products add to, in the loop of a product that adds to one.
fn acc_beside(outline: &Outline, main: Position) -> usize {
    let sum_of = |dot: Position| {
        let &sum = outline.inputs(dot).get(2)?;
        Some((outline.variable(outline.definitions[sum])?, outline.shape(sum).iter().product::<usize>()))
    };
    let (Some(iterations), Some((own, _))) = (outline.sequential_loop_round(main), sum_of(main)) else { return 0 };
    let sizes: FxHashMap<_, _> =
        outline.dots().filter(|dot| outline.span(iterations).contains(dot)).filter_map(sum_of).collect();
    sizes.into_iter().filter(|&(variable, _)| variable != own).map(|(_, size)| size).sum()
}

/// The warps that hold tiles, and about how many accumulators each thread then has.
pub(super) fn warps(outline: &Outline, staging: &Staging, hints: Hints, savings: SharedSavings) -> (usize, usize) {
    let size = |tile: usize| outline.shape(tile).iter().product::<usize>();
    let largest = outline.positions().flat_map(|at| outline.results(at)).map(|&tile| size(tile)).max().unwrap_or(1);
    let mut dots: Vec<_> = outline.dots().collect();
    dots.sort_by_key(|&dot| std::cmp::Reverse(size(outline.results(dot)[0])));
    let Some(&main) = dots.first() else {
        let for_each = |elements: usize| largest.div_ceil(WARP * elements).next_power_of_two();
        let warps = for_each(ELEMENTS.0).min(4).max(for_each(ELEMENTS.1).min(16)).max(for_each(2 * ELEMENTS.1).min(32));
        return (hints.warps.unwrap_or(warps), 0);
    };
    let (([m, n, _], ty), is_chained) = (sizes(outline, main), is_chained(outline));
    let is_added_apart = outline.inputs(main).len() == 2 && outline.sequential_loop_round(main).is_some();
    let other = if is_chained {
        dots.get(1).map_or(0, |&dot| size(outline.results(dot)[0]))
    } else {
        acc_beside(outline, main)
    };
    let acc = m * n + if other == 0 && is_added_apart && !is_chained { m * n } else { other };
    let most = match ty {
        DType::F32 => MAX_SUMS.0 / 2,
        _ if acc > m * n => MAX_SUMS.1,
        _ => MAX_SUMS.0,
    };
    let fits = |warps: usize| acc <= most * warps * WARP;
    let warps = if can_use(hints, Feature::Wgmma)
        && ty != DType::F32
        && wgmma_obstacle(outline, staging, main, savings).is_none()
    {
        4 * match m.div_ceil(WARPGROUP_ROWS) {
            1 if n.is_multiple_of(2 * WARPGROUP_ROWS) && (!fits(4) || (n >= WARPGROUP_COLUMNS && !is_chained)) => 2,
            down @ (1 | 3) => down,
            down if down.is_multiple_of(4) && acc > MAX_SUMS.1 * 2 * WARPGROUP => 4,
            _ => 2,
        }
    } else if hints.tensor_memory {
        if fits(4) { 4 } else { 8 }
    } else {
        [4, 8].into_iter().find(|&warps| fits(warps)).unwrap_or(16).min((largest / (WARP * 4)).next_power_of_two())
    };
    let warps = hints.warps.unwrap_or(warps);
    (warps, acc / (warps * WARP))
}

pub(super) fn choose(
    outline: &Outline,
    staging: &Staging,
    warps: usize,
    hints: Hints,
    savings: SharedSavings,
    obstacles: &mut FxHashMap<Position, String>,
) -> FxHashMap<Position, Product> {
    let has_fp8 = outline.dots().any(|dot| matches!(sizes(outline, dot).1, DType::E4M3 | DType::E5M2));
    require(has_fp8 || !hints.fast_accumulation, "fast accumulation is hinted, and the program multiplies no fp8");
    let is_chained = is_chained(outline);
    let choose_one = |dot: Position| {
        let (shape @ [m, n, _], operands) = sizes(outline, dot);
        let mut product = Product::synchronous(shape, operands, warps);
        let is_k_major =
            |operand: usize| staging.layout_of(outline.inputs(dot)[operand]).map(|(mode, _)| mode == Some(1 - operand));
        product.is_k_major = [0, 1].map(|operand| is_k_major(operand).unwrap_or(product.is_k_major[operand]));
        if is_chained && m >= warps * WARP_ROWS {
            product.warps = [warps, 1];
        }
        if hints.tensor_memory {
            match tmem_obstacle(outline, staging, dot, warps) {
                Some(why) => _ = obstacles.insert(dot, format!("tensor memory cannot take it: {why}")),
                None => product.multiplier = Multiplier::TensorMemory,
            }
        }
        if operands == DType::F32 || !can_use(hints, Feature::Wgmma) {
            return (dot, product);
        }
        product.widest = widest_wgmma(RegisterBudget::new(warps * WARP + WARPGROUP, 1, 0));
        let (warpgroups, down) = (warps / 4, m.div_ceil(WARPGROUP_ROWS));
        // A B that is contiguous along N can be cut only between rows of its swizzle.
        let grain = if is_k_major(1) == Some(true) { WARP_ROWS } else { WARPGROUP_ROWS };
        let splits = |across: &usize| warpgroups.is_multiple_of(*across) && n.is_multiple_of(across * grain);
        let across = (1..=warpgroups / down).rfind(splits).unwrap_or(1);
        let obstacle = wgmma_obstacle(outline, staging, dot, savings)
            .or((!warps.is_multiple_of(4)).then_some("the warps are not whole warpgroups"))
            .or((n / across > WARPGROUP_COLUMNS).then_some("a warpgroup would have more than 256 columns"));
        match obstacle {
            Some(why) => _ = obstacles.insert(dot, format!("wgmma cannot take it: {why}")),
            None => (product.multiplier, product.warps) = (Multiplier::Wgmma, [warps / across, across]),
        }
        (dot, product)
    };
    let products: FxHashMap<_, _> = outline.dots().map(choose_one).collect();
    if hints.tensor_memory && products.values().all(|product| product.multiplier != Multiplier::TensorMemory) {
        let why =
            outline.dots().find_map(|dot| obstacles.get(&dot)).map_or("the program has no product", String::as_str);
        require(false, format_args!("tensor memory is hinted, and {why}"));
    }
    products
}

/// For each product whose result goes straight to a variable, or into a sum that does, that variable.
pub(super) fn acc_variables(
    outline: &Outline,
    products: &FxHashMap<Position, Product>,
    tv_layouts: &TvLayouts,
) -> FxHashMap<Position, Variable> {
    let mut acc_variables = FxHashMap::default();
    for dot in outline.dots().collect::<Vec<_>>().into_iter().rev() {
        let result = outline.results(dot)[0];
        let Some(&user) = outline.uses[result].first() else { continue };
        let variable = match outline.places[user].event {
            Event::Write(variable, _) => Some(variable),
            _ => acc_variables
                .get(&user)
                .copied()
                .filter(|_| outline.uses[result] == [user] && outline.inputs(user).get(2) == Some(&result)),
        };
        let is_undisturbed = |variable: &Variable| {
            let is_apart =
                |at: Position| outline.variable(at) != Some(*variable) && acc_variables.get(&at) != Some(variable);
            let is_straight =
                outline.places[user].block == outline.places[dot].block && !outline.can_leave_between(dot, user);
            is_straight
                && !outline.declares(*variable, dot..user)
                && (dot..user).all(is_apart)
                && *tv_layouts.of_variable(*variable) == products[&dot].tv_layout(Operand::C)
        };
        if let Some(variable) = variable.filter(is_undisturbed) {
            acc_variables.insert(dot, variable);
        }
    }
    acc_variables
}

/// The products that only add to a variable which their loop does not otherwise touch. Their accumulators may lag behind, or stay
/// in tensor memory, until the loop has ended.
pub(super) fn lone_accumulators(
    outline: &Outline,
    acc_variables: &FxHashMap<Position, Variable>,
) -> FxHashMap<Position, Position> {
    let with_loop = |dot: Position| {
        let outer = outline.sequential_loop_round(dot).filter(|&outer| outline.places[dot].parent == Some(outer))?;
        let (variable, &addend, result) =
            (acc_variables.get(&dot)?, outline.inputs(dot).get(2)?, outline.results(dot)[0]);
        let (&[write], read) = (&outline.uses[result][..], outline.definitions[addend]) else { return None };
        let touches = outline.touches(*variable, outline.span(outer));
        let is_own = outline.declares(*variable, outline.span(outer));
        (touches.eq([read, write]) && outline.uses[addend] == [dot] && !is_own && !outline.can_skip_end_of(outer))
            .then_some((dot, outer))
    };
    outline.dots().filter_map(with_loop).collect()
}
