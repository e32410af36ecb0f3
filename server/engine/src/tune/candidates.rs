//! Gathers the fixes that are worth trying on a recorded run.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;

use hotfuse_profile::Nanos;
use hotfuse_rules::{Applicability, Finding, Fix, FixId, Note, Rule, Withheld, compatible_changes};
use hotfuse_syntax::Module;
use hotfuse_workspace::{FixableFile, Project, Rewrite, Source, Unwritable, absolute};
use itertools::Itertools;

use super::effect::Goal;
use super::outcome::{Outcome, Rejection};
use super::search::{Prospect, Role, Set};
use crate::check::{CheckResults, CheckedFile};
use crate::error::Error;

/// One fix of one finding.
#[derive(Clone, Debug)]
pub struct Candidate {
    pub rule: String,
    /// The file's path, as the user spelled it.
    pub file_name: String,
    pub line: u32,
    pub title: String,
    /// What the fix needs, but neither the source nor a guard makes sure of. The run showed these
    /// conditions to hold only for the steps that it took.
    pub open_conditions: Vec<String>,
    pub changes_results: bool,
    /// `None` for a fix that an earlier verdict has withdrawn.
    pub(super) fix: Option<FixId>,
}

/// A candidate that can be tried.
pub(super) struct Triable {
    pub(super) candidate: Candidate,
    file_idx: usize,
    /// The finding, with this candidate's fix as its only one.
    finding: Finding,
    role: Role,
}

pub(super) struct Candidates<'a> {
    project: &'a Project,
    entry_script: Option<PathBuf>,
    files: Vec<FixableFile>,
    /// The best prospect comes first.
    pub(super) triable: Vec<Triable>,
    pub(super) set_aside: Vec<(Candidate, Outcome)>,
}

impl<'a> Candidates<'a> {
    /// `imported` holds the absolute paths of the files that the script imported.
    pub(super) fn gather(
        project: &'a Project,
        checked: &CheckResults,
        imported: &HashSet<PathBuf>,
        goal: Goal,
    ) -> Result<Self, Error> {
        let profile = checked.profile.as_ref();
        let mut candidates = Self {
            project,
            entry_script: profile
                .and_then(|profile| project.entry_script(&profile.run, &profile.placed)),
            files: Vec::new(),
            triable: Vec::new(),
            set_aside: Vec::new(),
        };
        for file in &checked.files {
            let path = absolute(file.name.as_ref());
            // Code that sets a run up has no cost, because it ran before the recorded steps.
            let may_have_run = |finding: &&Finding| {
                finding.cost.is_some()
                    || finding.freed_bytes > 0
                    || imported.contains(&path) && finding.withheld != Some(Withheld::NeverRan)
            };
            let suits_goal = |finding: &&Finding| {
                let trades_time = Rule::with_id(&finding.rule).is_some_and(|rule| rule.trades_time);
                goal == Goal::Memory || !trades_time || checked.settings.rules.names(&finding.rule)
            };
            let findings = file
                .findings
                .iter()
                .filter(may_have_run)
                .filter(suits_goal)
                .collect_vec();
            if findings.is_empty() {
                continue;
            }
            let source = Source::read(&path)?;
            if source.text != file.text.text() {
                return Err(Error::ChangedWhileTuning(file.name.clone()));
            }
            candidates.files.push(FixableFile {
                module: Module::parse(source.text.clone()),
                source: Arc::new(source),
                is_patched_instead: file.is_followed,
            });
            for finding in findings {
                let is_named = checked.settings.rules.names(&finding.rule);
                candidates.add_fixes(file, finding, is_named);
            }
        }
        let stake = |Triable { finding, .. }: &Triable| match goal {
            Goal::Time => Reverse((0, finding.stake)),
            Goal::Memory => Reverse((finding.freed_bytes, finding.stake)),
        };
        candidates.triable.sort_by_key(stake);
        Ok(candidates)
    }

    /// Adds the fixes of a finding in the file that was added last.
    fn add_fixes(&mut self, file: &CheckedFile, finding: &Finding, is_named: bool) {
        let file_idx = self.files.len() - 1;
        let line = self.files[file_idx].module.line(finding.range.start);
        let without_fix = Candidate {
            rule: finding.rule.clone(),
            file_name: file.name.clone(),
            line,
            title: finding.message.subject.name.clone(),
            open_conditions: Vec::new(),
            changes_results: false,
            fix: None,
        };
        if let (None, Some(verdict)) = (finding.fix(), &finding.verdict) {
            let outcome = Outcome::Withdrawn(verdict.clone());
            self.set_aside.push((without_fix, outcome));
            return;
        }

        for (position, (fix, open_conditions)) in distinct_fixes(finding).into_iter().enumerate() {
            let changes_results = fix.applicability == Applicability::ChangesResults;
            let triable = Triable {
                candidate: Candidate {
                    title: fix.title.clone(),
                    open_conditions,
                    changes_results,
                    fix: Some(fix.id.clone()),
                    ..without_fix.clone()
                },
                file_idx,
                finding: with_only(finding, fix),
                role: match position {
                    _ if changes_results => Role::ChangesResults,
                    0 => Role::FirstChoice,
                    _ => Role::Rival,
                },
            };
            let obstacle = if changes_results && !is_named {
                Some(Outcome::NotAskedFor)
            } else if file.is_linked_out {
                let cause = "its file is a link that leads out of the tuned folder".to_owned();
                Some(unwritable(Unwritable::File(cause)))
            } else {
                self.rewrite_of([&triable]).err().map(unwritable)
            };
            match obstacle {
                Some(outcome) => self.set_aside.push((triable.candidate, outcome)),
                None => self.triable.push(triable),
            }
        }
    }

    /// `recorded_time` is the length of all the recorded steps.
    pub(super) fn prospects(&self, recorded_time: Nanos) -> Vec<Prospect> {
        let prospect = |triable: &Triable| Prospect {
            rule: triable.finding.rule.clone(),
            stake: triable
                .finding
                .cost
                .map(|_| triable.finding.stake.share_of(recorded_time)),
            role: triable.role,
        };
        self.triable.iter().map(prospect).collect()
    }

    pub(super) fn members(&self, set: &Set) -> Vec<&Candidate> {
        set.iter()
            .map(|&member| &self.triable[member].candidate)
            .collect()
    }

    pub(super) fn conflict(&self, first: usize, second: usize) -> bool {
        let [first, second] = [first, second].map(|member| &self.triable[member]);
        let findings = [&first.finding, &second.finding];
        let is_one_finding =
            findings[0].range == findings[1].range && findings[0].rule == findings[1].rule;
        first.file_idx == second.file_idx
            && (is_one_finding || compatible_changes(findings).n_changes() < 2)
    }

    pub(super) fn rewrite(&self, set: &Set) -> Result<Rewrite, Unwritable> {
        self.rewrite_of(set.iter().map(|&member| &self.triable[member]))
    }

    fn rewrite_of<'t>(
        &self,
        members: impl IntoIterator<Item = &'t Triable>,
    ) -> Result<Rewrite, Unwritable> {
        let by_file = members
            .into_iter()
            .sorted_by_key(|member| (member.file_idx, member.finding.range))
            .chunk_by(|member| member.file_idx);
        let mut fixes = Vec::new();
        for (file_idx, members) in &by_file {
            let findings = members.map(|member| &member.finding).collect();
            fixes.push((&self.files[file_idx], findings));
        }
        self.project.rewrite(&fixes, self.entry_script.as_deref())
    }
}

fn unwritable(cause: Unwritable) -> Outcome {
    Outcome::Rejected(Rejection::Unwritable(cause))
}

fn with_only(finding: &Finding, fix: &Fix) -> Finding {
    let mut finding = finding.clone();
    finding.fixes = vec![fix.clone()];
    finding
}

/// Each fix in its best form, which is the guarded one if there is one, with its open conditions.
fn distinct_fixes(finding: &Finding) -> Vec<(&Fix, Vec<String>)> {
    // The notes list the risks in the order of the fixes that have one.
    let mut risks = finding.message.notes.iter().filter_map(|note| match note {
        Note::Risk {
            open_conditions, ..
        } => Some(open_conditions.clone()),
        _ => None,
    });
    let fixes = finding.fixes.iter().unique_by(|fix| &fix.id);
    fixes
        .map(|fix| match fix.applicability {
            Applicability::Safe => (fix, Vec::new()),
            _ => (fix, risks.next().unwrap_or_default()),
        })
        .collect()
}
