//! What `#[operator]` records of a function.

use smallvec::SmallVec;
use warploom::{DType, Device};

use crate::error::{Error, Result};
use crate::scalar::{Number, ScalarType};
use crate::shape::Shape;
use crate::slot::Slot;

/// What each type parameter is in one call.
pub type Types = SmallVec<[DType; 4]>;

pub struct Operator {
    pub name: &'static str,
    pub doc: &'static str,
    /// What each type parameter may be.
    pub types: &'static [&'static [DType]],
    /// What the caller passes.
    pub arguments: &'static [Parameter],
    /// What the framework allocates and returns.
    pub results: &'static [Output],
    pub autocast: Autocast,
    pub backward: Option<&'static Operator>,
    /// The slots are those of the arguments, and then of the results.
    pub run: fn(&Device, &[DType], &mut [Slot<'_>]) -> warploom::Result<()>,
}

pub struct Parameter {
    pub name: &'static str,
    pub kind: Kind,
    pub is_optional: bool,
}

#[derive(Clone, Copy)]
pub enum Kind {
    Tensor { element: ElementType, is_mutated: bool },
    Scalar { ty: ScalarType, default: Option<fn() -> Number> },
}

pub struct Output {
    pub name: &'static str,
    pub element: ElementType,
    pub shape: Shape,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ElementType {
    Fixed(DType),
    /// The position of a type parameter.
    Generic(usize),
}

#[derive(Clone, Copy, Debug)]
pub enum Autocast {
    Widest,
    Lower,
    F32,
}

impl Parameter {
    pub fn is_mutated(&self) -> bool {
        matches!(self.kind, Kind::Tensor { is_mutated: true, .. })
    }
}

impl ElementType {
    pub fn given(self, types: &[DType]) -> DType {
        match self {
            ElementType::Fixed(dtype) => dtype,
            ElementType::Generic(position) => types[position],
        }
    }
}

impl Operator {
    /// What an element type may be.
    pub fn choices<'a>(&self, element: &'a ElementType) -> &'a [DType] {
        match element {
            ElementType::Fixed(dtype) => std::slice::from_ref(dtype),
            ElementType::Generic(position) => self.types[*position],
        }
    }

    /// Infers the type parameters from the element type of each argument that is a tensor.
    pub fn infer(&self, dtypes: impl IntoIterator<Item = Option<DType>>) -> Result<Types> {
        let mut bound = SmallVec::<[Option<(DType, &str)>; 4]>::from_elem(None, self.types.len());
        for (Parameter { name, kind, .. }, dtype) in self.arguments.iter().zip(dtypes) {
            let (Kind::Tensor { element, .. }, Some(dtype)) = (kind, dtype) else { continue };
            if !self.choices(element).contains(&dtype) {
                let choices: Vec<_> = self.choices(element).iter().map(|choice| choice.name()).collect();
                return Err(Error::Type(format!("`{name}` holds {dtype}, but must hold {}", choices.join(" or "))));
            }
            if let ElementType::Generic(position) = *element
                && let (earlier, other) = *bound[position].get_or_insert((dtype, name))
                && earlier != dtype
            {
                return Err(Error::Type(format!("`{name}` holds {dtype}, but must hold {earlier} as `{other}` does")));
            }
        }
        let types = bound.into_iter().map(|bound| bound.map(|(dtype, _)| dtype));
        types.collect::<Option<_>>().ok_or_else(|| Error::Type("a tensor is missing".into()))
    }

    /// Whether a result can be absent, as the argument that it is like can.
    pub fn is_optional(&self, result: &Output) -> bool {
        matches!(result.shape, Shape::Like(model) if self.arguments[model].is_optional)
    }
}
