//! The last line of `check`: how many findings there are, and what it takes to fix them.

use hotfuse_workspace::rules::{Applicability, Finding, Withheld};

use super::{Checked, CheckedFile, Mode};
use crate::output::counted;

pub(super) fn summary(checked: &Checked<'_>, n_files: usize, mode: Mode) -> String {
    let Checked { files, checker, .. } = checked;
    let run_findings = checked.run_findings();
    let findings: Vec<_> = files.iter().flat_map(|file| &file.findings).collect();
    let n_fixed = counted(
        files.iter().map(|file| file.n_fixes).sum(),
        "finding",
        "findings",
    );
    let n_fixable_in = |is_wanted: fn(&CheckedFile) -> bool| {
        let findings = files
            .iter()
            .filter(|file| is_wanted(file))
            .flat_map(|file| &file.findings);
        findings
            .filter(|finding| checker.would_fix(finding))
            .count()
    };
    let n_fixable = n_fixable_in(|file| !file.is_linked_out && !file.is_followed);
    let n_patchable = n_fixable_in(|file| file.is_followed && file.patched_package.is_none());
    let count = |applicability, is_outdated| {
        let has_it = |finding: &&&Finding| {
            finding
                .fix()
                .is_some_and(|fix| fix.applicability == applicability)
                && finding.is_outdated == is_outdated
                && finding.withheld.is_none()
        };
        findings
            .iter()
            .filter(has_it)
            .filter(|finding| !checker.would_fix(finding))
            .count()
    };
    let mut summary = format!(
        "{}{} in {} (target: {}).",
        if matches!(mode, Mode::Fix | Mode::Patch) {
            format!("Fixed {n_fixed}. Left: ")
        } else {
            String::new()
        },
        counted(findings.len(), "finding", "findings"),
        counted(n_files, "file", "files"),
        checker.platform.target.as_str(),
    );
    if !run_findings.is_empty() {
        summary += &format!(" {} more in the profile alone.", run_findings.len());
    }
    if n_fixable > 0 {
        summary += &format!(" {n_fixable} can be fixed with --fix.");
    }
    if n_patchable > 0 && mode != Mode::Patch {
        summary += &format!(" {n_patchable} in installed packages can be fixed with --patch.");
    }
    let withheld = [
        (
            count(Applicability::Unsafe, false),
            "unsafe fix needs",
            "unsafe fixes need",
            "--unsafe-fixes",
        ),
        (
            count(Applicability::Unsafe, true),
            "unsafe fix needs",
            "unsafe fixes need",
            "a profile of the code as it is now, or none",
        ),
        (
            count(Applicability::ChangesResults, false),
            "fix that changes results needs",
            "fixes that change results need",
            "--select with the rule's name",
        ),
    ];
    for (n_fixes, one, many, remedy) in withheld.into_iter().filter(|(n_fixes, ..)| *n_fixes > 0) {
        summary += &format!(" {} {remedy}.", counted(n_fixes, one, many));
    }
    let reasons = [
        (
            Withheld::NeverRan,
            "the profile shows that the code never ran",
        ),
        (Withheld::Slower, "`verify` found it slower"),
    ];
    for (withheld, reason) in reasons {
        let n_fixes = findings
            .iter()
            .filter(|finding| finding.withheld == Some(withheld) && finding.fix().is_some())
            .count();
        if n_fixes > 0 {
            summary += &format!(
                " --fix leaves out {}: {reason}.",
                counted(n_fixes, "fix", "fixes")
            );
        }
    }
    summary
}
