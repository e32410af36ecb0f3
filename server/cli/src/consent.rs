//! Asks on the terminal before a large copy to another machine.

use std::io::{self, IsTerminal, Write};
use std::sync::mpsc::channel;

use hotfuse_engine::Monitor;
use hotfuse_engine::job::{Consent, LargeCopy};
use hotfuse_report::job::copy_listing;

use crate::output::eprint_labelled;

/// Lists the copy and agrees to it, as `--yes` asks.
pub(crate) fn agree(copy: &LargeCopy, _: &Monitor) -> Consent {
    eprint_labelled("note", copy_listing(copy));
    Consent::Given
}

/// Lists the copy and asks the user. Without a terminal, the answer is no.
pub(crate) fn ask(copy: &LargeCopy, monitor: &Monitor) -> Consent {
    eprint_labelled("note", copy_listing(copy));
    if !io::stdin().is_terminal() || !io::stderr().is_terminal() {
        return Consent::Refused;
    }
    if write!(io::stderr(), "Copy it? [y/N] ").is_err() {
        return Consent::Refused;
    }
    // Ctrl-C only cancels the monitor, and does not interrupt a read. The answer is therefore read
    // on another thread, while this thread watches the monitor.
    let (sender, answer) = channel();
    std::thread::spawn(move || sender.send(read_answer()));
    Consent::wait_for(&answer, monitor)
}

fn read_answer() -> Consent {
    let Some(Ok(line)) = io::stdin().lines().next() else {
        return Consent::Refused;
    };
    match line.trim().to_lowercase().as_str() {
        "y" | "yes" => Consent::Given,
        _ => Consent::Refused,
    }
}
