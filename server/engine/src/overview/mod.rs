//! What every report on a profile opens with: where a step's time goes, and what to do first.

mod actions;

use std::cmp::Reverse;

use hotfuse_attribution::Part;
use hotfuse_profile::Nanos;
use hotfuse_rules::{Finding, RunFinding};
use hotfuse_syntax::Text;
use hotfuse_workspace::{CheckSettings, Placed, RunSummary};
use itertools::Itertools;

pub use self::actions::{Action, ActionPlace, Problem, Remedy};

pub struct Overview<'a> {
    pub run: &'a RunSummary,
    /// The parts of a step that took any time, the largest first. They add up to the step.
    pub account: Vec<AccountRow>,
    /// At most three things to do, the one with the most time at stake first.
    pub actions: Vec<Action<'a>>,
    /// The findings of the profile that have no place in the files, the most severe first.
    pub run_findings: Vec<&'a RunFinding>,
}

pub struct AccountRow {
    pub part: Part,
    /// The time in one step.
    pub time: Nanos,
    /// The share of a step, from 0 to 1.
    pub share: f64,
}

/// The findings in one file.
#[derive(Clone, Copy)]
pub struct FileFindings<'a> {
    /// What the report calls the file.
    pub name: &'a str,
    pub text: &'a Text,
    pub findings: &'a [Finding],
}

impl<'a> Overview<'a> {
    pub fn new(
        run: &'a RunSummary,
        placed: &'a Placed,
        settings: &CheckSettings,
        files: &[FileFindings<'a>],
    ) -> Self {
        let in_files = files.iter().flat_map(|file| file.findings).collect_vec();
        let run_findings = placed.findings_without_a_place(settings, &in_files);
        Self {
            run,
            account: account(run),
            actions: actions::first_actions(run, files, &run_findings),
            run_findings,
        }
    }
}

fn account(run: &RunSummary) -> Vec<AccountRow> {
    let Some(account) = run.diagnoses.timeline.account else {
        return Vec::new();
    };
    Part::ALL
        .into_iter()
        .map(|part| AccountRow {
            part,
            time: run.scale.per_step(account[part]),
            share: account.share_of(part),
        })
        .filter(|row| row.time > Nanos::ZERO)
        .sorted_by_key(|row| Reverse(row.time))
        .collect()
}
