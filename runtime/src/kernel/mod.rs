//! What `#[kernel]` hands to the runtime: a body to trace, and the arguments of one call.

mod arguments;
mod explain;
mod specialized;
mod table;

use std::any::TypeId;

pub(crate) use arguments::Key;
pub use arguments::{Access, Argument, Arguments, Constant, Passes, facts_of, no_captures};
pub use specialized::Specialized;
pub(crate) use table::{Entry, Table};
use warploom_codegen::{Arch, Hints, ir, trace};

use crate::Result;

pub(crate) mod sealed {
    pub trait Sealed {}
}

/// A kernel together with its arguments. Only `#[kernel]` makes these; they are used through [`Call`](crate::Call).
pub trait Kernel: sealed::Sealed {
    #[doc(hidden)]
    fn name(&self) -> &'static str;

    #[doc(hidden)]
    fn bind<'a>(&'a self, arguments: &mut Arguments<'a>);

    #[doc(hidden)]
    fn trace(&self, arch: Arch) -> Result<ir::Kernel>;
}

/// `bind` lists the values and `body` declares them to the tracer, in one order. The type of `body` is unique to the
/// kernel's instantiation.
pub(crate) struct Function<Values, Bind, Body> {
    pub name: &'static str,
    pub values: Values,
    pub bind: Bind,
    pub body: Body,
}

impl<Values, Bind, Body> sealed::Sealed for Function<Values, Bind, Body> {}

impl<Values, Bind, Body> Kernel for Function<Values, Bind, Body>
where
    Bind: for<'a> Fn(&'a Values, &mut Arguments<'a>),
    Body: Fn(&Values) + 'static,
{
    fn name(&self) -> &'static str {
        self.name
    }

    fn bind<'a>(&'a self, arguments: &mut Arguments<'a>) {
        arguments.instantiation(TypeId::of::<Body>());
        (self.bind)(&self.values, arguments);
    }

    fn trace(&self, arch: Arch) -> Result<ir::Kernel> {
        run_tracer(self.name, arch, &|| (self.body)(&self.values))
    }
}

/// Not generic, so that a user's crate does not compile it again for each kernel.
fn run_tracer(name: &'static str, arch: Arch, body: &dyn Fn()) -> Result<ir::Kernel> {
    let _span = tracing::debug_span!("specialize", kernel = name, %arch).entered();
    Ok(trace::kernel(name, arch, body)?)
}

/// A kernel with scratch memory of the caller's.
pub(crate) struct WithScratch<'s, K>(pub K, pub &'s mut crate::DeviceTensor<u8>);

impl<K> sealed::Sealed for WithScratch<'_, K> {}

impl<K: Kernel> Kernel for WithScratch<'_, K> {
    fn name(&self) -> &'static str {
        self.0.name()
    }

    fn bind<'a>(&'a self, arguments: &mut Arguments<'a>) {
        self.0.bind(arguments);
        arguments.scratch = Some(&self.1.raw);
    }

    fn trace(&self, arch: Arch) -> Result<ir::Kernel> {
        self.0.trace(arch)
    }
}

/// A tile program with hints for its plan.
pub(crate) struct WithHints<K>(pub K, pub Hints);

impl<K> sealed::Sealed for WithHints<K> {}

impl<K: Kernel> Kernel for WithHints<K> {
    fn name(&self) -> &'static str {
        self.0.name()
    }

    fn bind<'a>(&'a self, arguments: &mut Arguments<'a>) {
        self.0.bind(arguments);
        arguments.constant(&self.1);
    }

    fn trace(&self, arch: Arch) -> Result<ir::Kernel> {
        trace::with_hints(self.1, || self.0.trace(arch))
    }
}
