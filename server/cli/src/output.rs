//! Prints results to standard output, and everything else to standard error.

use std::fmt::Display;
use std::io::{self, Write};

use hotfuse_report::printable;
use itertools::Itertools;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    #[error(transparent)]
    Engine(#[from] hotfuse_engine::Error),
    #[error("cannot write the output: {0}")]
    Io(#[from] io::Error),
}

/// Prints a report for people. Its colours are removed unless a terminal shows them.
pub(crate) fn print_styled(text: &str) -> io::Result<()> {
    write(anstream::stdout().lock(), text)
}

/// Prints a report byte for byte.
pub(crate) fn print_exact(text: &str) -> io::Result<()> {
    write(io::stdout().lock(), text)
}

/// Writes and flushes `text`. A broken pipe is not a failure, because a reader such as `head`
/// closes the pipe once it has seen enough.
fn write(mut out: impl Write, text: &str) -> io::Result<()> {
    match out.write_all(text.as_bytes()).and_then(|()| out.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written,
    }
}

pub(crate) fn eprint_failure(failure: &Failure) {
    match failure {
        Failure::Engine(error) => eprint_error(error),
        Failure::Io(_) => eprint_labelled("error", failure),
    }
}

pub(crate) fn eprint_error(error: &hotfuse_engine::Error) {
    eprint_labelled("error", error);
    if let Some(remedy) = error.remedy() {
        eprint_labelled("  help", remedy);
    }
    for line in error.process_output().lines() {
        eprint_labelled("output", line);
    }
}

pub(crate) fn eprint_labelled(label: &str, message: impl Display) {
    let message = message.to_string().lines().map(printable).join("\n");
    // A failed write is ignored, because there is nowhere to report that standard error is
    // unwritable.
    let _ = writeln!(io::stderr(), "{label}: {message}");
}
