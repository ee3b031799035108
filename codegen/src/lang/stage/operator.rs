//! The operators of compound assignments, as types.

use std::ops;

use crate::lang::Val;

/// A binary operator that applies to these operands.
#[diagnostic::on_unimplemented(message = "this operator does not apply to `{L}` and `{R}`")]
pub trait Operator<L, R>: Copy {
    /// The result's type.
    type Output;

    /// The result of `left op right`.
    #[track_caller]
    fn apply(self, left: L, right: R) -> Self::Output;
}

#[doc(hidden)]
pub trait InPlace<L: ?Sized, R>: Copy {
    #[track_caller]
    fn assign(self, left: &mut L, right: R);
}

macro_rules! operators {
    ($($name:ident $symbol:tt $assign:ident $method:ident;)*) => {$(
        #[doc = concat!("`", stringify!($symbol), "`")]
        #[derive(Clone, Copy, Debug)]
        pub struct $name;

        impl<L: ops::$name<R>, R> Operator<L, R> for $name {
            type Output = L::Output;

            fn apply(self, left: L, right: R) -> L::Output {
                left $symbol right
            }
        }

        impl<L: ops::$assign<R> + ?Sized, R> InPlace<L, R> for $name {
            fn assign(self, left: &mut L, right: R) {
                left.$method(right);
            }
        }

        impl<T: Copy, R> ops::$assign<R> for Val<T>
        where
            Val<T>: ops::$name<R, Output = Val<T>>,
        {
            #[track_caller]
            fn $method(&mut self, right: R) {
                *self = $name.apply(*self, right);
            }
        }
    )*};
}

operators! {
    Add + AddAssign add_assign;
    Sub - SubAssign sub_assign;
    Mul * MulAssign mul_assign;
    Div / DivAssign div_assign;
    Rem % RemAssign rem_assign;
    BitAnd & BitAndAssign bitand_assign;
    BitOr | BitOrAssign bitor_assign;
    BitXor ^ BitXorAssign bitxor_assign;
    Shl << ShlAssign shl_assign;
    Shr >> ShrAssign shr_assign;
}
