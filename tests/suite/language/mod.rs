//! The language means what Rust means: each body runs both as plain Rust and as a kernel.

use warploom::prelude::*;

const OUTPUTS: usize = 32;

/// Each prefix of each of these is an input.
const INPUTS: [[i32; 12]; 3] = [
    [3, -1, 4, 1, -5, 9, 2, 6, 0, 7, -3, 5],
    [-7, 7, 1, 4, 4, -2, 7, 1, 2, -9, 8, 0],
    [0, 1, 2, -3, 6, 6, -8, 3, 7, 7, 1, 4],
];

/// What a body calls, as plain Rust.
mod plain {
    pub type Val<T> = T;

    #[derive(Clone, Copy)]
    pub struct Span {
        pub low: i32,
        pub high: i32,
        pub scale: i32,
    }

    pub fn rolled<R>(range: R) -> R {
        range
    }
}

#[derive(Clone, Copy, DeviceValue)]
struct Span {
    low: Val<i32>,
    high: Val<i32>,
    #[constant]
    scale: i32,
}

fn y_len() -> usize {
    OUTPUTS
}

fn compare(plain: fn(&[i32], &mut [i32], usize), kernel: impl Fn(&Device, &Buffer<i32>, &mut Buffer<i32>, usize)) {
    let gpu = Device::from_env().unwrap();
    for input in INPUTS.iter().flat_map(|all| (0..=all.len()).map(|len| &all[..len])) {
        let mut expected = [0; OUTPUTS];
        plain(input, &mut expected, input.len());
        let (x, mut y) = (gpu.upload(input, input.len()).unwrap(), gpu.zeros(OUTPUTS).unwrap());
        kernel(&gpu, &x, &mut y, input.len());
        assert_eq!(gpu.download(&y).unwrap(), expected, "on {input:?}");
    }
}

macro_rules! same_meaning {
    ($(fn $name:ident($x:ident, $y:ident, $n:ident) $body:tt $(where { $($item:item)* })?)*) => {$(
        mod $name {
            // Plain Rust is the reference, and the bodies are written to be awkward.
            #[allow(unused_imports, clippy::all)]
            mod plain {
                use warploom::prelude::host;

                use crate::language::{plain::*, y_len};

                pub fn body($x: &[i32], $y: &mut [i32], $n: usize) $body

                $($($item)*)?
            }

            #[allow(unused_imports, clippy::all)]
            mod staged {
                use warploom::prelude::*;

                use crate::language::{Span, y_len};

                #[kernel]
                pub fn body($x: In<i32>, $y: InOut<i32>, $n: Val<usize>) $body

                $($(#[device] $item)*)?
            }

            #[test]
            fn is_the_same() {
                crate::language::compare(plain::body, |gpu, x, y, n| staged::body(x, y, n).launch(gpu).unwrap());
            }
        }
    )*};
}

/// Tests that each kernel, named `wrong`, is an `Err` with this cause on a line of `$file` marked `// here`.
macro_rules! mistakes {
    ($file:literal; $($name:ident: $cause:expr, $kernel:item)*) => {$(
        #[test]
        fn $name() {
            $kernel
            let mut y = Buffer::<i32>::stand_in(8).unwrap();
            super::expect_mistake(wrong(&mut y, 0).source(Arch::Sm90), $cause, $file, include_str!($file));
        }
    )*};
}

fn expect_mistake(outcome: warploom::Result<String>, cause: &str, file: &str, source: &str) {
    let Err(warploom::Error::Specialize(error)) = outcome else { panic!("no mistake was found: {outcome:?}") };
    assert!(error.cause().contains(cause), "{error}");
    let location = error.location().unwrap();
    assert!(location.file().ends_with(file), "{error}");
    assert!(source.lines().nth(location.line() as usize - 1).unwrap().ends_with("// here"), "{error}");
}

mod awkward;
mod branches;
mod convergence;
mod derivatives;
mod device_only;
mod effects;
mod failed_checks;
mod functions;
mod inference;
mod lints;
mod loops;
mod mistakes;
mod rejected;
mod variables;
