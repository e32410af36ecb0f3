//! The opening of a report on a profile, as text and as JSON.

use hotfuse_workspace::attribution::Part;
use hotfuse_workspace::rules::{Finding, RunFinding};
use hotfuse_workspace::syntax::Text;
use hotfuse_workspace::{
    Action, CheckSettings, Located, Overview, RunSummary, part_key, phase_name,
};
use itertools::Itertools;
use serde_json::{Map, Value, json};

use crate::load::Profiled;
use crate::output::printable;
use crate::table::{Table, short_path};

/// A file's path, text and findings.
pub(crate) type FileFindings<'a> = (&'a str, &'a Text, &'a [Finding]);

pub(crate) struct Opening<'a> {
    pub(crate) overview: Overview,
    /// Those without a place in the files.
    pub(crate) run_findings: Vec<&'a RunFinding>,
    run: &'a RunSummary,
    /// The path and the line of each of the things to do first.
    places: Vec<Option<(String, u32)>>,
}

impl<'a> Opening<'a> {
    pub(crate) fn new(
        profiled: &'a Profiled,
        checker: &CheckSettings,
        files: &[FileFindings<'_>],
    ) -> Self {
        let mut located = Vec::new();
        for (file_idx, (.., findings)) in files.iter().enumerate() {
            located.extend(findings.iter().map(|finding| Located { file_idx, finding }));
        }
        let run_findings = profiled.placed.run_findings(checker, &located);
        let overview = Overview::new(&profiled.run, &located, &run_findings);
        let place = |action: &Action| {
            let (file_idx, range) = action.place?;
            let (path, text, _) = files[file_idx];
            Some((path.to_owned(), text.line(range.start)))
        };
        Self {
            places: overview.first.iter().map(place).collect(),
            overview,
            run_findings,
            run: &profiled.run,
        }
    }

    /// Each thing to do first, with its path and line.
    pub(crate) fn first(&self) -> impl Iterator<Item = (&Action, Option<&(String, u32)>)> {
        self.overview
            .first
            .iter()
            .zip(self.places.iter().map(Option::as_ref))
    }

    pub(crate) fn text(&self) -> String {
        let Overview {
            headline,
            account,
            phases,
            first,
        } = &self.overview;
        let mut text = format!(
            "Profile: {} ({})\n\n{headline}\n",
            printable(&self.run.path.display().to_string()),
            self.run.description()
        );
        let mut table = Table::new(&["", ""], &[""]);
        for row in account {
            table.push([row.time.to_string(), row.percent(), row.name.to_owned()]);
        }
        text += &table.body();
        if !phases.is_empty() {
            text += &format!("\n{}\n", phases.join("\n  "));
        }
        text += &format!(
            "\n{}\n",
            if first.is_empty() {
                Overview::NOTHING_TO_DO
            } else {
                "Do first"
            }
        );
        for (number, (action, place)) in (1..).zip(self.first()) {
            text += &format!(
                "  {number}. {}.\n     {}\n",
                printable(&action.problem),
                printable(&action.remedy)
            );
            let place = place.map(|(path, line)| format!("{}:{line}", short_path(path)));
            let origin = place.iter().chain(&action.rule).join(", ");
            if !origin.is_empty() {
                text += &format!("     ({})\n", printable(&origin));
            }
        }
        text
    }

    /// Keys for the summary.
    pub(crate) fn json(&self) -> Value {
        let scale = self.run.scale;
        let timeline = &self.run.diagnoses.timeline;
        let n_steps = timeline.steps.len() as f64;
        let account = timeline.account.filter(|_| n_steps > 0.0).map(|account| {
            let part = |part: Part| {
                (
                    part_key(part).to_owned(),
                    json!(account[part].as_micros() / n_steps),
                )
            };
            Part::ALL.into_iter().map(part).collect::<Map<_, _>>()
        });
        let phases = timeline.phases.iter().map(|phase| {
            let is_timed = phase.steps.iter().all(|step| step.wall.is_some());
            json!({
                "kind": phase_name(phase.kind),
                "steps": phase.steps.iter().map(|step| step.number).collect::<Value>(),
                "step_us": is_timed.then(|| phase.mean_time().as_micros()),
            })
        });
        let first = self.first().map(|(action, place)| {
            json!({
                "rule": action.rule,
                "message": action.message(),
                "cost_us": action.stake.as_micros(),
                "path": place.map(|(path, _)| path),
                "line": place.map(|(_, line)| line),
            })
        });
        json!({
            "step_us": timeline.step_micros(),
            "step_compute_us": timeline.compute_micros(),
            "backlog_us": scale.backlog_micros(),
            "peak_memory_bytes": self.run.peak_memory,
            "account": account,
            "phases": phases.collect::<Value>(),
            "first": first.collect::<Value>(),
        })
    }
}
