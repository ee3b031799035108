//! The shapes and the masks that are compared.

#[derive(Clone, Copy, PartialEq)]
pub enum Batch {
    Dense,
    Ragged,
    /// It has no backward pass.
    Decode,
}

#[derive(Clone)]
pub struct Case {
    pub name: &'static str,
    pub batch: Batch,
    /// Each sequence's queries and keys.
    pub lengths: Vec<[usize; 2]>,
    /// Of the queries, and of the keys.
    pub heads: [usize; 2],
    /// Of the keys, and of the values.
    pub sizes: [usize; 2],
    pub is_causal: bool,
    pub window: Option<usize>,
    pub is_deterministic: bool,
}

/// With the lengths and the window divided by `divisor`.
pub fn all(divisor: usize) -> Vec<Case> {
    let shortened = |length: usize| length.div_ceil(divisor);
    let plain = |name| Case {
        name,
        batch: Batch::Dense,
        lengths: vec![[shortened(1000); 2]; 2],
        heads: [4, 4],
        sizes: [128, 128],
        is_causal: false,
        window: None,
        is_deterministic: false,
    };
    let causal = |name| Case { is_causal: true, ..plain(name) };
    let ragged = [700, 1, 1290, 33, 256].map(|length| [shortened(length); 2]).to_vec();
    let cached = [4000, 17, 1024, 300].map(|length| [1, shortened(length)]).to_vec();
    vec![
        plain("full"),
        causal("causal"),
        Case { heads: [8, 2], ..causal("grouped") },
        Case { window: Some(shortened(200)), ..causal("window") },
        Case { lengths: vec![[shortened(4096); 2]], sizes: [64, 64], ..plain("size 64") },
        Case { sizes: [256, 256], ..causal("size 256") },
        Case { sizes: [192, 128], ..causal("sizes 192, 128") },
        Case { batch: Batch::Ragged, lengths: ragged, heads: [4, 2], ..causal("ragged") },
        Case { is_deterministic: true, ..causal("deterministic") },
        Case { batch: Batch::Decode, lengths: cached, heads: [32, 8], ..plain("decode") },
    ]
}

impl Case {
    /// What the shapes of its tensors do not tell.
    pub fn to_json(&self) -> String {
        let window = self.window.map_or("null".to_owned(), |window| window.to_string());
        format!(r#"{{"lengths": {:?}, "is_causal": {}, "window": {window}}}"#, self.lengths, self.is_causal)
    }

    /// Where each sequence's queries start, or with `side` 1 its keys, and where the last end.
    pub fn offsets(&self, side: usize) -> Vec<i32> {
        let sum = |count: usize| self.lengths[..count].iter().map(|lengths| lengths[side] as i32).sum();
        (0..=self.lengths.len()).map(sum).collect()
    }

    /// That of a tensor with a row of `size` for each query, or for each key.
    pub fn shape(&self, side: usize, size: usize) -> [usize; 3] {
        [self.lengths.iter().map(|lengths| lengths[side]).sum(), self.heads[side], size]
    }
}
