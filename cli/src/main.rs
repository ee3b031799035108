//! The `warploom` command. Each subcommand is a module with its `Args`, whose doc comment is its help, and a `run`.

use std::io::{self, ErrorKind};
use std::process::ExitCode;

use clap::Parser;

/// `eprintln!` that does not panic where standard error is closed or full.
macro_rules! remark {
    ($($text:tt)*) => {
        _ = std::io::Write::write_fmt(&mut std::io::stderr(), format_args!("{}\n", format_args!($($text)*)))
    };
}

mod bench;
mod cache;
mod check;
mod choices;
mod demo;
mod doctor;
mod ell;
mod emit;
mod export;
mod files;
mod fit;
mod gemm;
mod interrupt;
mod layout;
mod operand;
mod profile;
mod prune;
mod search;
mod setup;
mod shipped;
mod tile_programs;
mod tune;

const PYTHON: &str = if cfg!(windows) { "python" } else { "python3" };

macro_rules! commands {
    ($($variant:ident => $module:ident,)*) => {
        /// A GPU kernel compiler for stable Rust
        #[derive(Parser)]
        #[command(name = "warploom", version)]
        enum Command {
            $($variant($module::Args),)*
        }

        impl Command {
            fn run(self) -> anyhow::Result<()> {
                match self {
                    $(Self::$variant(args) => $module::run(args),)*
                }
            }
        }
    };
}

commands! {
    Gemm => gemm,
    Prune => prune,
    Emit => emit,
    Check => check,
    Export => export,
    Bench => bench,
    Tune => tune,
    Fit => fit,
    Profile => profile,
    Demo => demo,
    Doctor => doctor,
    Setup => setup,
    Cache => cache,
    Layout => layout,
}

fn main() -> ExitCode {
    match Command::parse().run() {
        Ok(()) => ExitCode::SUCCESS,
        // The reader, such as `head`, has all that it wants.
        Err(error) if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == ErrorKind::BrokenPipe) => {
            ExitCode::SUCCESS
        }
        Err(error) => {
            let message = format!("{error:#}");
            remark!("error: {}", message.strip_prefix("error: ").unwrap_or(&message));
            ExitCode::FAILURE
        }
    }
}
