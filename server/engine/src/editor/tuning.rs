//! `tune` for an editor: what to run, and applying and undoing the result.
//!
//! The result is written to the files and not sent as an edit. No editor takes back an edit of
//! several files together with a new one, and the next run of the script reads the disk.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use hotfuse_workspace::{Project, absolute, python_files};
use serde::Deserialize;
use similar::{DiffTag, TextDiff};
use ts_rs::TS;

use super::{Location, Position, Range, View};
use crate::job::Console;
use crate::record::{NoCommand, RecordArgs, RecordPlan};
use crate::tune::{Budget, Candidate, Goal, Outcome, Progress, TuneOptions, Tuning, tune};
use crate::verify::VerdictText;
use crate::{Error, Observer, ProjectFiles};

/// The arguments of an editor's `hotfuse.runTuning`.
#[derive(Debug, Default, Deserialize, TS)]
#[ts(optional_fields)]
pub struct RunTuningArgs {
    /// A command line, with the same defaults as for `record`.
    pub command: Option<String>,
    /// An ssh host, with the same defaults as for `record`.
    pub remote: Option<String>,
    /// The interpreter that the user chose in the editor, as for `record`.
    pub python: Option<PathBuf>,
    pub goal: Option<Goal>,
    /// The most minutes to take.
    #[ts(as = "Option<f64>", optional)]
    pub budget: Option<Budget>,
}

/// What to tune, and in which project.
pub struct TuningPlan {
    project: Arc<Project>,
    pub options: TuneOptions,
    /// The command without its secrets, for display.
    pub redacted_command: String,
}

/// The result of a tuning, which the editor may apply and undo any number of times.
pub struct TunedRun {
    project: Arc<Project>,
    pub tuning: Tuning,
    pub is_applied: bool,
    /// The folder of the recording that the tuning began with.
    pub recording: Option<PathBuf>,
    /// Why the verdicts were not saved, if they were not.
    pub unsaved_verdicts: Option<hotfuse_workspace::Error>,
}

impl TuningPlan {
    /// Chooses the command as a recording does.
    pub fn new(project: Arc<Project>, args: RunTuningArgs) -> Result<Self, NoCommand> {
        let wanted = RecordArgs {
            command: args.command,
            remote: args.remote,
            python: args.python,
        };
        let recording = RecordPlan::for_editor(project, wanted)?;
        Ok(Self {
            redacted_command: recording.redacted_command(),
            project: recording.project,
            options: TuneOptions {
                script: recording.options.script,
                goal: args.goal.unwrap_or_default(),
                budget: args.budget.unwrap_or_default(),
                step_by: None,
            },
        })
    }

    /// Tunes the whole folder and the libraries that run, and saves the verdicts in the words that
    /// `describe` gives them.
    pub fn run(
        self,
        describe: impl Fn(&Tuning, &Outcome) -> Option<VerdictText>,
        observer: &impl Observer,
        show: &dyn Fn(Progress<'_>),
        console: Console<'_>,
    ) -> Result<TunedRun, Error> {
        let root = &self.project.root;
        let mut files = ProjectFiles {
            files: python_files(&self.project, std::slice::from_ref(root))?,
            project: Project::with_settings(root.clone(), self.project.settings.clone()),
            named: Vec::new(),
        };
        let tuning = tune(&mut files, &self.options, observer, show, console)?;
        let unsaved_verdicts = tuning.store_verdicts(&self.project, describe).err();
        Ok(TunedRun {
            project: self.project,
            tuning,
            is_applied: false,
            recording: files.project.settings.profile,
            unsaved_verdicts,
        })
    }
}

impl TunedRun {
    /// The root of the folder that was tuned.
    pub fn root(&self) -> &Path {
        &self.project.root
    }

    /// Writes the kept fixes, all or none. Returns the warnings about replaced files.
    pub fn apply(&mut self, view: &View) -> Result<Vec<String>, Error> {
        let rewrite = &self.tuning.rewrite;
        if self.is_applied || rewrite.changes.is_empty() {
            return Ok(Vec::new());
        }
        for change in &rewrite.changes {
            let (cause, remedy) = if !change.path.starts_with(self.root()) {
                ("lies outside the folder", "open a folder that holds it")
            } else if !change.is_unwritten() {
                ("has changed since it was tuned", "tune again")
            } else if view.has_unsaved_changes(change) {
                ("has unsaved changes", "revert them, or tune again")
            } else {
                continue;
            };
            let cause = format!("{cause}, so nothing was applied");
            return Err(hotfuse_workspace::Error::new(&change.path, cause, remedy).into());
        }
        let warnings = rewrite.apply(&self.project)?;
        self.is_applied = true;
        Ok(warnings)
    }

    /// Takes back what [`Self::apply`] wrote, all or none.
    pub fn undo(&mut self, view: &View) -> Result<(), Error> {
        if !self.is_applied {
            return Ok(());
        }
        view.undo(&self.tuning.rewrite, &self.project)?;
        self.is_applied = false;
        Ok(())
    }

    /// Where the candidate's code begins now. Applying the result moves lines.
    pub fn location(&self, candidate: &Candidate, view: &View) -> Option<Location> {
        let path = absolute(candidate.file_name.as_ref());
        let mut changes = self.tuning.rewrite.changes.iter();
        let mut line = candidate.line.saturating_sub(1);
        if self.is_applied
            && let Some(change) = changes.find(|change| change.path == path)
        {
            line = moved_line(change.old_text(), &change.new_text, line as usize) as u32;
        }
        let start = Position { line, character: 0 };
        Some(Location {
            uri: view.uri(&path)?,
            range: Range { start, end: start },
        })
    }
}

/// The line of `new` that stands for a `line` of `old`. Both count from 0.
fn moved_line(old: &str, new: &str, line: usize) -> usize {
    let diff = TextDiff::from_lines(old, new);
    let mut parts = diff.ops().iter().map(|part| part.as_tag_tuple());
    match parts.find(|(_, old_lines, _)| old_lines.contains(&line)) {
        Some((DiffTag::Equal, old_lines, new_lines)) => new_lines.start + line - old_lines.start,
        Some((_, _, new_lines)) => new_lines.start,
        None => line,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_follows_its_code_past_inserted_lines() {
        let old = "a\nb\nc\nd\n";
        let new = "import x\na\nfused\nd\n";
        let moved = [0, 1, 2, 3].map(|line| moved_line(old, new, line));
        assert_eq!(moved, [1, 2, 2, 3]);
    }
}
