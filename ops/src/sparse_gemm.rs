//! A group's products with a 2:4 sparse A, on Hopper's sparse tensor cores.

use warploom_codegen::lang::{Fragment, IntoVal, Shared, SparseTensor, instr, require};
use warploom_layout::{Element, Smem, Sparse};

use crate::group::{WARP, WARPGROUP};
use crate::register_tile::wgmma_columns;
use crate::{Group, Tile};

const INSTRUCTION_ROWS: usize = 64;
const INSTRUCTION_K: usize = 32;
/// The columns of one word of metadata.
const WORD_K: usize = 64;
/// The first two of each four.
const FIRST_PLACES: u16 = 0x4444;

impl Group {
    /// [`Group::start_gemm`] for an A of 16-bit elements that keeps two of each four along K.
    ///
    /// `a` holds the kept elements. `metadata` is column-major, and each four bits of it, from the lowest, give the
    /// places of two of them, the lower place in the lower bits. Zero words, which masked copies leave, are allowed.
    ///
    /// The metadata stays in registers while the product runs, so a loop must wait for one product before the next.
    #[track_caller]
    pub fn start_sparse_gemm<T: Element>(
        &self,
        accumulator: &Tile<f32>,
        a: &SparseTensor<Sparse<T, 2>, Smem>,
        metadata: &SparseTensor<Sparse<u64, 64>, Smem>,
        b: &Shared<T>,
        accumulate: impl IntoVal<Element = bool>,
    ) {
        let _call = self.enter();
        require(self.size().is_multiple_of(WARPGROUP), "wgmma needs whole warpgroups");
        require(T::DTYPE.bits() == 16, format_args!("a sparse product takes f16 or bf16, not {}", T::DTYPE));
        let ([m, n], [_, k]) = (accumulator.shape(), b.shape());
        let shapes = [a.shape(), metadata.shape(), b.shape()];
        require(
            shapes == [[m, k], [m, k], [n, k]],
            format_args!("A, its metadata and B are {shapes:?}, which gives no tile of {:?}", [m, n]),
        );
        let product = self.product(T::DTYPE, [m, n, k]);
        let (rows, columns) = (product.rows_at_once(), wgmma_columns(n, product.widest));
        let acc = product.parts(self.as_accumulator(accumulator), columns);
        let words = |i| (0..k / WORD_K).map(|word| self.metadata_register(metadata, i * rows, word)).collect();
        let registers: Vec<Vec<_>> = (0..m / rows).map(words).collect();
        let (warpgroups, warpgroup) = (self.size() / WARPGROUP, self.warpgroup().index());
        instr::wgmma_fence();
        for step in 0..k / INSTRUCTION_K {
            for ([i, j], sum) in &acc {
                let a = a.tile((INSTRUCTION_ROWS, INSTRUCTION_K), (warpgroup + i * warpgroups, step));
                let (b, places) =
                    (b.tile((columns, INSTRUCTION_K), (*j, step)), (&registers[*i][step / 2], step as u32 % 2));
                instr::wgmma_sparse(
                    &sum.values.retyped::<f32, _, _>(),
                    &a,
                    places,
                    &b,
                    accumulate.into_val() | (step > 0),
                );
            }
        }
        instr::wgmma_commit();
    }

    /// What this thread gives to the two instructions that a word covers: 16 columns of two rows.
    #[track_caller]
    fn metadata_register(
        &self,
        metadata: &SparseTensor<Sparse<u64, 64>, Smem>,
        top: usize,
        word: usize,
    ) -> Fragment<u32> {
        let quarters = metadata.stored().slice((.., word)).recast::<u16>();
        let [low, high] = [0, 8].map(|below| {
            let places = quarters.get((self.thread() / WARP * 16 + top + below) * 4 + self.lane());
            places.eq(0).select(FIRST_PLACES, places).cast::<u32>()
        });
        Fragment::from_values([low | high << 16u32])
    }
}
