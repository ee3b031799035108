//! What a GEMM case's name says.

use anyhow::{Context, Result, bail, ensure};

use crate::choices::sizes;

const FORM: &str = "a GEMM is written gemm/TYPE/MxNxK, where TYPE is int4, e2m1, i8, bf16-e4m3, e4m3, e4m3-exact, e4m3-block, \
                    f32, bf16 or f16 and may be followed by -nn, -nt or -tt, -batchN, -bias-gelu, -mma-sync and -tuned";

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Format {
    #[default]
    Bf16,
    F16,
    F32,
    /// With a bf16 result.
    E4m3,
}

/// How an e4m3 product is scaled and summed.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Fp8Mode {
    /// A scale for each tensor, and fast accumulation.
    #[default]
    Fast,
    /// A scale for each tensor, and the default accumulation.
    Exact,
    /// A scale for each 128 elements of A's rows and each 128 by 128 of B.
    Block,
}

#[derive(Clone, Copy, Default)]
pub struct Product {
    pub format: Format,
    pub fp8_mode: Fp8Mode,
    pub sizes: [usize; 3],
    pub is_k_major: [bool; 2],
    pub batches: Option<usize>,
    pub experts: Option<usize>,
    pub has_bias_gelu: bool,
    pub uses_mma_sync: bool,
    pub is_tuned: bool,
}

impl Product {
    /// In bf16, with both operands K-major.
    pub fn of_sizes(sizes: [usize; 3]) -> Self {
        Product { sizes, is_k_major: [true; 2], ..Product::default() }
    }

    pub fn parse(text: &str) -> Result<Self> {
        let (variant, size) = text.split_once('/').context(FORM)?;
        let (mut product, mut words) = (Product::of_sizes(sizes(size)?), variant.split('-'));
        product.format = match words.next() {
            Some("bf16" | "bfloat16") => Format::Bf16,
            Some("f16" | "fp16" | "float16" | "half") => Format::F16,
            Some("f32" | "fp32" | "float32") => Format::F32,
            Some("e4m3") => Format::E4m3,
            _ => bail!(FORM),
        };
        while let Some(word) = words.next() {
            let (name, count) = word.split_at(word.find(|c: char| c.is_ascii_digit()).unwrap_or(word.len()));
            match (name, count) {
                // BLAS's letters: `n` is column-major.
                ("tn" | "nn" | "nt" | "tt", "") => product.is_k_major = [name.starts_with('t'), name.ends_with('n')],
                ("bias", "") if words.next() == Some("gelu") => product.has_bias_gelu = true,
                ("mma", "") if words.next() == Some("sync") => product.uses_mma_sync = true,
                ("exact", "") if product.format == Format::E4m3 => product.fp8_mode = Fp8Mode::Exact,
                ("block", "") if product.format == Format::E4m3 => product.fp8_mode = Fp8Mode::Block,
                ("tuned", "") => product.is_tuned = true,
                ("batch", _) => product.batches = Some(sizes::<1>(count).context(FORM)?[0]),
                ("experts", _) => product.experts = Some(sizes::<1>(count).context(FORM)?[0]),
                _ => bail!(FORM),
            }
        }
        ensure!(product.batches.and(product.experts).is_none(), "a grouped GEMM has no batches");
        Ok(product)
    }

    /// Whether `cublasGemmEx` can compute it.
    pub fn is_plain(&self) -> bool {
        self.format != Format::E4m3 && !self.has_bias_gelu
    }

    /// How many matrices A, B and D each hold, where that is a mode of theirs.
    pub fn counts(&self) -> [Option<usize>; 3] {
        [self.batches, self.batches.or(self.experts), self.batches]
    }
}
