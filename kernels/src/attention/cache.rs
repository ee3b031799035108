//! Keys and values in pages.

use warploom::prelude::*;
use warploom::{DType, Error, Result, View};

use super::score::MAX_LENGTH;

const MAX_SLOTS: usize = i32::MAX as usize;

/// The keys and values of a batch of sequences.
#[derive(Clone, Copy, Debug)]
pub struct PagedCacheArgs<'a, T: Element> {
    /// `(pages, page size, KV heads, head size)`, as [`rope_append`](crate::rope_append) fills it.
    pub keys: &'a DeviceTensor<T>,
    /// The same, with any head size.
    pub values: &'a DeviceTensor<T>,
    /// `(batch, most pages of a sequence)`: each sequence's pages, in order.
    pub page_table: &'a DeviceTensor<i32>,
    /// `(batch,)`: how many keys each sequence has.
    pub lengths: &'a DeviceTensor<i32>,
}

/// A paged cache that may have scales, or be latent. A [`PagedCacheArgs`] converts into a plain one.
#[derive(Clone, Copy, Debug)]
pub struct KvCache<'a, T: Element> {
    tensors: PagedCacheArgs<'a, T>,
    /// How many of each key's elements are its value, if the values are no tensor of their own.
    pub(super) latent_size: Option<usize>,
    scales: Option<[&'a DeviceTensor<f32>; 2]>,
}

impl<'a, T: Element> From<PagedCacheArgs<'a, T>> for KvCache<'a, T> {
    fn from(tensors: PagedCacheArgs<'a, T>) -> Self {
        KvCache { tensors, latent_size: None, scales: None }
    }
}

impl<'a, T: Element> KvCache<'a, T> {
    /// The cache of latent attention, in which the first `value_size` elements of each key are its value.
    pub fn latent(
        keys: &'a DeviceTensor<T>,
        value_size: usize,
        page_table: &'a DeviceTensor<i32>,
        lengths: &'a DeviceTensor<i32>,
    ) -> Self {
        KvCache { latent_size: Some(value_size), ..PagedCacheArgs { keys, values: keys, page_table, lengths }.into() }
    }

    /// The cache whose keys and values are what is stored times these positive scales. Each has one element, or one for each
    /// KV head.
    pub fn with_scales(self, key_scales: &'a DeviceTensor<f32>, value_scales: &'a DeviceTensor<f32>) -> Self {
        KvCache { scales: Some([key_scales, value_scales]), ..self }
    }

    /// The keys and the values as `(pages, KV heads, page size, head size)`, and what finds a sequence in them.
    pub(super) fn parts(&self) -> Result<([View<'a, T>; 2], PagesArgs<'a>)> {
        let PagedCacheArgs { keys, values, page_table, lengths } = self.tensors;
        let (&[_, size, _, _], &[_, _, _, value_size]) = (keys.shape(), values.shape()) else {
            return Err(Error::argument("the cache must be (pages, page size, KV heads, head size)"));
        };
        let values = values.narrow(3, 0, self.latent_size.unwrap_or(value_size))?;
        let pages = PagesArgs { table: page_table, lengths, size, scales: self.scales };
        Ok(([keys.permuted((0, 2, 1, 3))?, values.permuted((0, 2, 1, 3))?], pages))
    }
}

#[derive(Argument)]
pub(super) struct Pages {
    #[unaligned]
    table: In<i32>,
    #[unaligned]
    lengths: In<i32>,
    pub(super) size: usize,
    scales: Option<[In<f32>; 2]>,
}

#[device]
impl Pages {
    pub(super) fn capacity(&self) -> Val<usize> {
        self.table.dim(1) * self.size
    }

    pub(super) fn require_fit<C: Element>(&self, keys: &In<C>, sequences: Val<usize>) {
        require(
            matches!(C::DTYPE, DType::F16 | DType::BF16 | DType::E4M3 | DType::E5M2),
            "a cache is f16, bf16 or fp8",
        );
        require(
            self.table.rank() == 2 && self.lengths.rank() == 1,
            "the page table must be a matrix, the lengths a vector",
        );
        require((1..=MAX_LENGTH).contains(&self.size), "the page size must be from 1 to 2²⁹");
        let is_batch = (self.table.dim(0) == sequences) & (self.lengths.dim(0) == sequences);
        require(is_batch, "the queries, the page table and the lengths must have one batch size");
        require(self.capacity() <= MAX_LENGTH, "a sequence has room for more than 2²⁹ positions");
        for scales in self.scales.iter().flatten() {
            require(scales.rank() == 1, "the cache's scales must be vectors");
            require(
                (scales.dim(0) == 1) | (scales.dim(0) == keys.dim(1)),
                "a cache has one scale, or one for each KV head",
            );
        }
    }

    pub(super) fn length(&self, sequence: Val<usize>) -> Val<usize> {
        let length = self.lengths[sequence] as u32 as usize;
        assert!(length <= self.capacity(), "a sequence's length is negative, or more than its pages hold");
        (length <= self.capacity()).select(length, 0usize)
    }

    /// Those of one KV head's keys and values.
    pub(super) fn scales(&self, head: Val<usize>) -> [Option<Val<f32>>; 2] {
        [0, 1].map(|which: usize| {
            self.scales.as_ref().map(|scales| {
                let scale = scales[which][head.min(scales[which].dim(0).saturating_sub(1))];
                assert!((scale > 0.0) & (scale < f32::INFINITY), "the cache's scales must be positive and finite");
                scale
            })
        })
    }

    /// The rows of one head of each of `caches` from `first` on, as far as their page and the sequence go. The sequence is not empty.
    pub(super) fn rows<C, const N: usize>(
        &self,
        caches: [&In<C>; N],
        [sequence, head, first, length]: [Val<usize>; 4],
    ) -> [In<C>; N] {
        let page = self.table[(sequence, first.min(length.saturating_sub(1)) / self.size)];
        caches.map(|cache| cache.slice((page, head, .., ..)).narrow(0, first % self.size, length.saturating_sub(first)))
    }

    /// In a tile program, `count` of a sequence's rows from `first` on, counted over all pages, and "none" past its end.
    pub(super) fn slots(&self, [sequence, first, length]: [Val<usize>; 3], count: usize) -> Tile<u32> {
        let (first, size) = (first.min(MAX_LENGTH) as u32, self.size as u32);
        let key = |at: Val<usize>| first + at as u32;
        let entries = arange(count).map(|at| (key(at) < length as u32).select(key(at) / size, u32::MAX));
        // A page that is negative or huge must be out of range, and neither "none" nor wrapped around.
        gather(self.table.slice((sequence, ..)), 0, entries).map_indexed(|[at], page| {
            let slot = (page as u32).min(MAX_SLOTS as u32 / size + 1) * size + key(at) % size;
            (key(at) < length as u32).select(slot, u32::MAX)
        })
    }

    /// Those rows of one head, `width` wide.
    pub(super) fn load<C: Element>(&self, cache: &In<C>, head: Val<usize>, slots: &Tile<u32>, width: usize) -> Tile<C> {
        require(cache.dim(0) * self.size <= MAX_SLOTS, "the cache has room for more than 2³¹ − 1 tokens");
        let pages = cache.narrow(0, 0, cache.dim(0).min(MAX_SLOTS / self.size));
        let rows = pages.slice((.., head, .., ..)).tile((.., self.size, width), (0, 0, 0)).transposed().grouped(2);
        gather(rows, 0, slots)
    }
}
