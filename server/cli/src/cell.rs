//! The command that `hotfuse.record()` calls when a notebook's cell has been profiled.

use std::io;

use hotfuse_engine::kernel::keep_recording;
use hotfuse_report as report;

use crate::Exit;
use crate::output::{Failure, eprint_labelled, print_exact};
use crate::terminal::Terminal;

pub(crate) fn keep() -> Result<Exit, Failure> {
    let recorded = keep_recording(io::stdin().lock(), &Terminal)?;
    for warning in &recorded.warnings {
        eprint_labelled("warning", report::record::warning(warning));
    }
    print_exact(&report::record::of_cell(&recorded))?;
    Ok(Exit::Done)
}
