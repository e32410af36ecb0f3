//! Asks on the terminal before a large copy.

use std::io::{self, IsTerminal, Write};
use std::sync::mpsc::channel;

use hotfuse_experiment::{Consent, LargeCopy};
use hotfuse_workspace::profile::Monitor;

use crate::output::eprint_labelled;

/// For `--yes`.
pub(crate) fn agree(copy: &LargeCopy, _: &Monitor) -> Consent {
    list(copy);
    Consent::Given
}

/// Without a terminal, nobody can agree.
pub(crate) fn ask(copy: &LargeCopy, monitor: &Monitor) -> Consent {
    list(copy);
    if !io::stdin().is_terminal() || !io::stderr().is_terminal() {
        return Consent::Refused;
    }
    if write!(io::stderr(), "Copy it? [y/N] ").is_err() {
        return Consent::Refused;
    }
    // Ctrl-C only cancels the monitor, and would not end a read on this thread.
    let (sender, answer) = channel();
    std::thread::spawn(move || {
        let line = io::stdin()
            .lines()
            .next()
            .and_then(Result::ok)
            .unwrap_or_default();
        let is_yes = matches!(line.trim().to_lowercase().as_str(), "y" | "yes");
        sender.send(if is_yes {
            Consent::Given
        } else {
            Consent::Refused
        })
    });
    Consent::wait_for(&answer, monitor)
}

fn list(copy: &LargeCopy) {
    let lines = copy.listing().join("\n  ");
    eprint_labelled(
        "note",
        format!(
            "{} is to be copied to {}:\n  {lines}",
            copy.size(),
            copy.destination
        ),
    );
}
