//! The arguments of one call, listed on the stack with their types erased.

use std::any::{Any, TypeId};
use std::hash::{Hash, Hasher};

use rustc_hash::FxHasher;
use smallvec::SmallVec;
use warploom_codegen::ir::TensorFacts;
use warploom_layout::Element;

use crate::error::ensure;
use crate::plan::Plan;
use crate::settled::Time;
use crate::tensor::RawTensor;
use crate::{DeviceTensor, Result};

/// A value that a kernel is specialised on.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be a constant of a kernel",
    note = "a constant is `Clone + Eq + Hash + Send + Sync + 'static`; declare a run-time number as `Val<T>`"
)]
pub trait Constant: Clone + Eq + Hash + Send + Sync + 'static {}

#[diagnostic::do_not_recommend]
impl<C: Clone + Eq + Hash + Send + Sync + 'static> Constant for C {}

/// A type that a kernel can take besides tensors, `Val`s and functions: a constant, or a struct with
/// `#[derive(Argument)]`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be a parameter of a kernel",
    label = "not a tensor, a `Val`, a constant or a struct of those",
    note = "a constant is `Clone + Eq + Hash + Send + Sync + 'static`; declare a run-time number as `Val<T>`",
    note = "a struct of tensors and `Val`s needs `#[derive(Argument)]`",
    note = "`In`, `Out`, `InOut` and `Val` are recognised by name, not through an alias"
)]
pub trait Argument: Sized + 'static {
    /// What the caller passes.
    type Host<'a>;

    #[doc(hidden)]
    fn bind<'a>(host: &'a Self::Host<'_>, arguments: &mut Arguments<'a>);

    #[doc(hidden)]
    fn declare(host: &Self::Host<'_>) -> Self;
}

#[diagnostic::do_not_recommend]
impl<C: Constant> Argument for C {
    type Host<'a> = C;

    fn bind<'a>(host: &'a C, arguments: &mut Arguments<'a>) {
        arguments.constant(host);
    }

    fn declare(host: &C) -> C {
        host.clone()
    }
}

/// What the caller passes for a parameter of a generic type `A: Argument`. It lets `A` be inferred.
pub trait Passes<'a, A: Argument> {
    #[doc(hidden)]
    fn into_host(self) -> A::Host<'a>;
}

impl<C: Constant> Passes<'_, C> for C {
    fn into_host(self) -> C {
        self
    }
}

/// Lets constants of any type be compared and kept.
pub(crate) trait ErasedConstant: Any + Send + Sync {
    fn equals(&self, other: &dyn Any) -> bool;
    fn boxed(&self) -> Box<dyn ErasedConstant>;
}

impl<C: Constant> ErasedConstant for C {
    fn equals(&self, other: &dyn Any) -> bool {
        other.downcast_ref() == Some(self)
    }

    fn boxed(&self) -> Box<dyn ErasedConstant> {
        Box::new(self.clone())
    }
}

/// What a kernel may do with a tensor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "macro plumbing")]
pub enum Access {
    Read,
    Write,
    ReadWrite,
}

/// The arguments of one call, each kind in the order of declaration.
pub struct Arguments<'a> {
    pub(crate) instantiation: TypeId,
    pub(crate) tensors: SmallVec<[&'a RawTensor; 16]>,
    pub(crate) accesses: SmallVec<[Access; 16]>,
    /// Each tensor's, packed into a word that is quick to hash and to compare.
    pub(super) facts: SmallVec<[u64; 16]>,
    pub(crate) scalars: SmallVec<[u64; 32]>,
    pub(crate) constants: SmallVec<[&'a dyn ErasedConstant; 32]>,
    pub(crate) scratch: Option<&'a RawTensor>,
    /// Of all that the kernel is specialised on.
    hasher: FxHasher,
}

/// All that a call's kernel is specialised on. It borrows nothing.
pub(crate) struct Key {
    pub(super) instantiation: TypeId,
    pub(super) constants: Vec<Box<dyn ErasedConstant>>,
    pub(super) facts: Vec<u64>,
    hasher: FxHasher,
}

impl Key {
    pub fn of(arguments: &Arguments<'_>) -> Self {
        Key {
            instantiation: arguments.instantiation,
            constants: arguments.constants.iter().map(|&constant| constant.boxed()).collect(),
            facts: arguments.facts.to_vec(),
            hasher: arguments.hasher.clone(),
        }
    }

    /// Arguments with this key, and with no tensors or scalars.
    pub fn arguments(&self) -> Arguments<'_> {
        Arguments {
            instantiation: self.instantiation,
            constants: self.constants.iter().map(|constant| &**constant).collect(),
            facts: self.facts[..].into(),
            hasher: self.hasher.clone(),
            ..Arguments::new()
        }
    }
}

#[allow(missing_docs, reason = "macro plumbing")]
impl<'a> Arguments<'a> {
    #[inline]
    pub(crate) fn new() -> Self {
        Arguments {
            instantiation: TypeId::of::<()>(),
            tensors: SmallVec::new(),
            accesses: SmallVec::new(),
            facts: SmallVec::new(),
            scalars: SmallVec::new(),
            constants: SmallVec::new(),
            scratch: None,
            hasher: FxHasher::default(),
        }
    }

    #[inline]
    pub(super) fn instantiation(&mut self, id: TypeId) {
        self.instantiation = id;
        id.hash(&mut self.hasher);
    }

    #[inline]
    pub fn tensor<T>(&mut self, tensor: &'a DeviceTensor<T>, access: Access, is_aligned: bool) {
        let TensorFacts { rank, unit_mode, align_bytes, extent_align_bytes, wide } = facts_of(tensor, is_aligned);
        let facts = u64::from_le_bytes([
            rank,
            unit_mode.unwrap_or(u8::MAX),
            align_bytes,
            extent_align_bytes,
            wide.into(),
            0,
            0,
            0,
        ]);
        self.hasher.write_u64(facts);
        self.facts.push(facts);
        self.accesses.push(access);
        self.tensors.push(&tensor.raw);
    }

    #[inline]
    pub fn scalar<T: Element>(&mut self, value: &T) {
        self.scalars.push(value.to_raw());
    }

    #[inline]
    pub fn constant<C: Constant>(&mut self, value: &'a C) {
        value.hash(&mut self.hasher);
        self.constants.push(value);
    }

    /// Whether an option is present is a constant.
    #[inline]
    pub fn optional<T>(&mut self, option: &'a Option<T>) -> Option<&'a T> {
        self.constant(if option.is_some() { &true } else { &false });
        option.as_ref()
    }

    /// The same call on other tensors, which must have the same facts.
    pub(crate) fn with_tensors<'b>(&'b self, tensors: &'b [RawTensor]) -> Arguments<'b> {
        Arguments {
            instantiation: self.instantiation,
            tensors: tensors.iter().collect(),
            accesses: self.accesses.clone(),
            facts: self.facts.clone(),
            scalars: self.scalars.clone(),
            constants: self.constants.iter().copied().collect(),
            scratch: self.scratch,
            hasher: self.hasher.clone(),
        }
    }

    pub(crate) fn hash(&self) -> u64 {
        self.hasher.finish()
    }

    /// When a kernel last wrote each of the tensors that this call may write.
    #[inline]
    pub(crate) fn last_writes(&self) -> impl Iterator<Item = &'a Time> {
        let written = self.tensors.iter().zip(&self.accesses).filter(|(_, access)| **access != Access::Read);
        written
            .map(|(&tensor, _)| tensor)
            .chain(self.scratch)
            .filter_map(|tensor| Some(&tensor.memory()?.revisions().last_write))
    }

    /// The caller's scratch, if there is any, once it is known to suffice.
    pub(crate) fn scratch_for(&self, plan: &Plan, values: &[u64]) -> Result<Option<&'a RawTensor>> {
        let Some(scratch) = self.scratch else { return Ok(None) };
        let (needed, given) = (plan.scratch_bytes(values), scratch.geometry.len());
        ensure!(needed <= given, "kernel `{}` needs {needed} bytes of scratch, and was given {given}", plan.name);
        ensure!(
            scratch.geometry.is_contiguous() && scratch.address.is_multiple_of(256),
            "the scratch of kernel `{}` must be contiguous and aligned to 256 bytes",
            plan.name
        );
        Ok(Some(scratch))
    }
}

/// What a kernel is told of a tensor while it is specialised. Unless it `is_aligned`, that is what holds for any of its type.
#[inline]
pub fn facts_of<T>(tensor: &DeviceTensor<T>, is_aligned: bool) -> TensorFacts {
    let RawTensor { facts, dtype, .. } = &tensor.raw;
    if is_aligned {
        return *facts;
    }
    let element_bytes = (dtype.bits() / 8) as u8;
    TensorFacts { align_bytes: element_bytes, extent_align_bytes: element_bytes, ..*facts }
}

/// A function is known by its type alone, so captured values would be baked into the first specialisation.
pub fn no_captures<F>(function: F) -> F {
    const {
        assert!(size_of::<F>() == 0, "a function passed to a kernel must capture nothing; pass values as arguments");
    }
    function
}
