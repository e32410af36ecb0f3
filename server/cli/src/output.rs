//! Results go to standard output; everything else goes to standard error.

use std::fmt::Display;
use std::io::{self, Write};

use hotfuse_workspace::Error;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    #[error(transparent)]
    Input(#[from] Error),
    #[error(transparent)]
    Experiment(#[from] hotfuse_experiment::Error),
    #[error("there is no rule `{0}`; `hotfuse rules` lists them")]
    UnknownRule(String),
    #[error("cannot write the output: {0}")]
    Io(#[from] io::Error),
}

/// For reports that people read: colours are dropped unless a terminal shows them.
pub(crate) fn print_styled(text: &str) -> io::Result<()> {
    write(anstream::stdout().lock(), text)
}

/// For what programs read.
pub(crate) fn print_exact(text: &str) -> io::Result<()> {
    write(io::stdout().lock(), text)
}

/// A reader that has seen enough, such as `head`, is no failure.
fn write(mut out: impl Write, text: &str) -> io::Result<()> {
    match out.write_all(text.as_bytes()).and_then(|()| out.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written,
    }
}

pub(crate) fn report(failure: &Failure) {
    tell("error", failure);
    if let Failure::Input(error) = failure {
        tell("  help", &error.remedy);
    }
    if let Failure::Experiment(error) = failure {
        tell("  help", &error.remedy);
        error.output.lines().for_each(|line| tell("output", line));
    }
}

pub(crate) fn tell(label: &str, message: impl Display) {
    let message = message
        .to_string()
        .lines()
        .map(printable)
        .collect::<Vec<_>>()
        .join("\n");
    // There is nowhere left to report a failure to report.
    let _ = writeln!(io::stderr(), "{label}: {message}");
}

/// Names from profiles and files must not steer the terminal.
pub(crate) fn printable(text: &str) -> String {
    text.chars()
        .map(|c| if c.is_control() { '\u{FFFD}' } else { c })
        .collect()
}

/// `1 finding`, `2 findings`.
pub(crate) fn counted(count: usize, one: &str, many: &str) -> String {
    format!("{count} {}", if count == 1 { one } else { many })
}
