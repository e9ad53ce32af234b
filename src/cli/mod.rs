//! The command line: a file for each command, on the library's public API alone.

mod bench;
mod check;
mod inputs;
pub mod optimize;
mod options;
mod paths;
mod rules;
mod run;
mod shapes;
mod table;
mod value;

use std::ffi::OsString;
use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

use clap::Parser;

/// Optimizes tensor graphs with dynamic shapes, and runs them on the CPU.
#[derive(Parser)]
#[command(name = "eggshape", version)]
#[command(
    after_help = "Exit status: 0 on success, 1 for a bad model, rule or input, 2 for bad usage."
)]
enum Command {
    Optimize(optimize::Optimize),
    Run(run::Run),
    Bench(bench::Bench),
    Shapes(shapes::Shapes),
    Check(check::Check),
    Rules(rules::ListRules),
}

/// A failure is a message for the user, and exit status 1.
type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;

/// Runs the command in `arguments`, of which the first is the name of the program.
pub fn main(arguments: impl IntoIterator<Item = OsString>) -> ExitCode {
    let out = &mut io::BufWriter::new(Stdout);
    let outcome = match Command::parse_from(arguments) {
        Command::Optimize(command) => command.execute(out),
        Command::Check(command) => command.execute(out),
        Command::Rules(command) => command.execute(out),
        Command::Run(command) => command.execute(out),
        Command::Bench(command) => command.execute(out),
        Command::Shapes(command) => command.execute(out),
    };
    let flushed = out.flush().map_err(Into::into);
    match outcome.and(flushed) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tell("error", error);
            ExitCode::FAILURE
        }
    }
}

/// Writes a line to standard error. If that is closed, there is no one left to tell.
fn tell(label: &str, message: impl Display) {
    let _ = writeln!(io::stderr(), "{label}: {message}");
}

fn note(message: impl Display) {
    tell("note", message);
}

/// Standard output, where a reader that has left (`| head`) changes neither the work nor its status.
struct Stdout;

impl Write for Stdout {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        unless_closed(io::stdout().write(bytes), bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        unless_closed(io::stdout().flush(), ())
    }
}

fn unless_closed<T>(result: io::Result<T>, otherwise: T) -> io::Result<T> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(otherwise),
        result => result,
    }
}
