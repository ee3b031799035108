//! What a derivative cannot follow, and what to write instead.

use crate::{Error, trace};

pub(super) enum Refusal {
    Tiles,
    OtherThreads,
    Memory,
    InlinePtx,
    OuterVariable,
    FloatOfBits,
    BitsInVariable,
    BitsToMemory,
}

impl Refusal {
    pub(super) fn fail(self) -> ! {
        const USE_FLOATS: &str = "compute it with the operators and methods of floats, or write the derivative by hand";
        let (cause, help) = match self {
            Refusal::Tiles => ("it works on tiles", "take the derivative of each element, inside `map`"),
            Refusal::OtherThreads => (
                "it works with other threads",
                "do that before the call and capture the result, or write the derivative by hand",
            ),
            Refusal::Memory => {
                ("its argument goes through memory", "keep it in a variable of the function, and store after the call")
            }
            Refusal::InlinePtx => ("its argument goes through inline PTX", USE_FLOATS),
            Refusal::OuterVariable => {
                ("its argument goes into a variable outside it", "declare the variable inside the function")
            }
            Refusal::FloatOfBits => ("it makes a float of the bits of its argument", USE_FLOATS),
            Refusal::BitsInVariable => (
                "the bits of its argument go into a variable",
                "keep it as a float; a fragment packs floats of under 32 bits, so use an array for those",
            ),
            Refusal::BitsToMemory => ("the bits of its argument go to memory, as an index or a value", USE_FLOATS),
        };
        trace::fail(Error::new(format!("this function has no derivative: {cause}")).with_help(help))
    }
}
