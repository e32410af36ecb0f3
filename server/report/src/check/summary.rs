//! The last line of `check`: how many findings there are, and what it takes to fix them.

use hotfuse_engine::check::{CheckResults, FixTally, Mode};

use crate::counted;

pub fn summary(results: &CheckResults) -> String {
    let tally = results.tally();
    let mut sentences = Vec::new();
    if matches!(results.mode, Mode::Fix | Mode::Patch) {
        sentences.push(format!(
            "Fixed {}. Left:",
            counted(tally.n_fixed, "finding", "findings")
        ));
    }
    sentences.push(format!(
        "{} in {} (target: {}).",
        counted(tally.n_findings, "finding", "findings"),
        counted(results.n_files, "file", "files"),
        results.settings.platform.target.as_str(),
    ));
    let n_run_findings = results.run_findings().len();
    if n_run_findings > 0 {
        sentences.push(format!("{n_run_findings} more in the profile alone."));
    }
    if tally.n_fixable > 0 {
        sentences.push(format!("{} can be fixed with --fix.", tally.n_fixable));
    }
    if tally.n_patchable > 0 && results.mode != Mode::Patch {
        sentences.push(format!(
            "{} in installed packages can be fixed with --patch.",
            tally.n_patchable
        ));
    }
    sentences.extend(fixes_left_out(&tally));
    sentences.join(" ")
}

/// A sentence for each reason why `--fix` does not apply some fixes.
fn fixes_left_out(tally: &FixTally) -> Vec<String> {
    let unsafe_fixes_need = |count| counted(count, "unsafe fix needs", "unsafe fixes need");
    let mut sentences = Vec::new();
    if tally.n_unsafe > 0 {
        sentences.push(format!(
            "{} --unsafe-fixes.",
            unsafe_fixes_need(tally.n_unsafe)
        ));
    }
    if tally.n_unsafe_and_outdated > 0 {
        let subject = unsafe_fixes_need(tally.n_unsafe_and_outdated);
        sentences.push(format!(
            "{subject} a profile of the code as it is now, or none."
        ));
    }
    if tally.n_changing_results > 0 {
        let subject = counted(
            tally.n_changing_results,
            "fix that changes results needs",
            "fixes that change results need",
        );
        sentences.push(format!("{subject} --select with the rule's name."));
    }
    if tally.n_opt_in > 0 {
        let subject = counted(
            tally.n_opt_in,
            "fix that must be measured needs",
            "fixes that must be measured need",
        );
        sentences.push(format!(
            "{subject} `hotfuse tune`, or --unsafe-fixes and --select with the rule's name."
        ));
    }
    if tally.n_never_ran > 0 {
        let fixes = counted(tally.n_never_ran, "fix", "fixes");
        sentences.push(format!(
            "--fix leaves out {fixes}: the profile shows that the code never ran."
        ));
    }
    if tally.n_slower > 0 {
        let fixes = counted(tally.n_slower, "fix", "fixes");
        sentences.push(format!(
            "--fix leaves out {fixes}: `verify` found it slower."
        ));
    }
    sentences
}
