//! Every check of a project as fine or worth tuning, and the edit for the items that the user ticks.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};

use hotfuse_workspace::attribution::Cost;
use hotfuse_workspace::profile::Monitor;
use hotfuse_workspace::rules::{Finding, Fix, Message, Rule, Severity, compatible_edits};
use hotfuse_workspace::syntax::apply_edits;
use hotfuse_workspace::{FileDiagnostics, Project, folded_line, python_files, unchecked_target};
use itertools::Itertools;
use serde_json::{Value, json};
use similar::TextDiff;
use tower_lsp::jsonrpc::Result;

use super::survey::Survey;
use super::{View, failure, figures};
use crate::to_proto;

/// What to rank by.
type Weight = (Option<i64>, Severity);

pub(crate) fn checks(view: &View, monitor: &Monitor) -> Result<Value> {
    let snapshot = &view.snapshot;
    let costs = view.snapshot.costs.as_ref();
    let checker = &snapshot.checker;
    let rules = &snapshot.checker.rules;
    let survey = Survey::new(view, monitor)?;
    let files = &survey.files;
    let weight = |cost: Option<Cost>, severity| (cost.map(|cost| cost.weight().0), severity);
    let placed = files.iter().flat_map(|file| {
        file.findings
            .iter()
            .filter(|found| !checker.folds(found, file.is_installed))
            .map(move |found| {
                (
                    weight(found.cost, found.severity),
                    placed_item(view, file, found),
                )
            })
    });
    let unplaced = survey
        .run_findings()
        .into_iter()
        .filter(|found| !rules.folds(found.rule));
    let unplaced = unplaced.map(|found| {
        (
            weight(found.cost, found.severity),
            item(view, found.rule, found.severity, &found.message, found.cost),
        )
    });
    let items: Vec<(Weight, Value)> = placed.chain(unplaced).collect();
    // A warning without kernel time, such as a slow loader, is no small matter.
    let rank = |&((time, severity), _): &(Weight, Value)| {
        Reverse((severity == Severity::Warning, time, severity))
    };
    let items = items
        .into_iter()
        .sorted_by_key(rank)
        .map(|(_, item)| item)
        .collect_vec();

    let skipped = costs
        .map(|costs| costs.run().diagnoses.skipped(rules))
        .unwrap_or_default();
    let folded = survey.folded_rules();
    let busy: HashSet<_> = items
        .iter()
        .filter_map(|item| item["rule"].as_str())
        .chain(folded.iter().copied())
        .collect();
    let others = rules.ids().filter(|id| !busy.contains(id)).filter_map(|id| {
        let rule = Rule::with_id(id);
        let reason = match (costs, rule) {
            (_, Some(rule)) if !rules.reports(rule, checker.platform.target) => return None,
            (Some(costs), Some(rule)) if !rule.suits(costs.run().device) => return None,
            (None, Some(rule)) if rule.needs_profile() => Some("there is no profile"),
            _ => skipped.iter().find(|(_, ids)| ids.contains(&id)).map(|(missing, _)| missing.explanation()),
        };
        Some(json!({ "rule": id, "summary": rules.documentation(id)?.0, "whyUnchecked": reason }))
    });
    Ok(json!({
        "others": others.collect::<Value>(),
        "items": items,
        "overview": survey.overview_json(),
        "folded": folded_line(folded.iter().copied()),
    }))
}

fn item(
    view: &View,
    rule: &str,
    severity: Severity,
    message: &Message,
    cost: Option<Cost>,
) -> Value {
    let scale = view.snapshot.costs.as_ref().map(|costs| costs.run().scale);
    json!({
        "rule": rule,
        "severity": severity.as_str(),
        "title": message.title(),
        "evidence": message.evidence(),
        "notes": message.sentences(),
        "cost": scale.zip(cost).map(|(scale, cost)| figures(scale, &cost)),
        "place": null,
        "location": null,
        "isInstalled": false,
        "fix": null,
        "verdict": null,
    })
}

fn placed_item(view: &View, file: &FileDiagnostics, finding: &Finding) -> Value {
    let mut item = item(
        view,
        &finding.rule,
        finding.severity,
        &finding.full_message(&file.findings),
        finding.cost,
    );
    let fixed_by = finding.fixed_by(&file.findings);
    let fix = |fix: &Fix| {
        let old = file.module.text();
        let new = apply_edits(file.module.text(), &fix.edits);
        let diff = TextDiff::from_lines(old, &new)
            .unified_diff()
            .context_radius(1)
            .to_string();
        json!({ "id": fix_id(file, finding), "title": fix.title, "applicability": fix.applicability.as_str(), "diff": diff })
    };
    item["place"] = json!(format!(
        "{}:{}",
        view.short_path(&file.path),
        file.module.line(finding.range.start)
    ));
    item["location"] = json!(view.location(&file.path, &file.module, finding.range));
    item["isInstalled"] = json!(file.is_installed);
    item["verdict"] = json!(fixed_by.verdict);
    item["fix"] = json!(fixed_by.fix().map(fix));
    item
}

/// It names the text and the edits too, so that only the change which the user saw is ever made.
fn fix_id(file: &FileDiagnostics, finding: &Finding) -> String {
    let mut hasher = DefaultHasher::new();
    (file.module.text(), &finding.rule, finding.range.start).hash(&mut hasher);
    finding
        .fixed_by(&file.findings)
        .fix()
        .iter()
        .flat_map(|fix| &fix.edits)
        .for_each(|edit| (edit.range.start, edit.range.end, &edit.text).hash(&mut hasher));
    format!("{:016x}{}", hasher.finish(), file.path.display())
}

fn path_of(id: &str) -> Option<PathBuf> {
    id.get(16..).map(Path::new).map(Path::to_owned)
}

/// One edit for all files, which the client applies. A fix that overlaps an earlier one is left out.
pub(crate) fn edit(view: &View, ids: &[String]) -> Result<Value> {
    let snapshot = &view.snapshot;
    let open = view.open_modules();
    snapshot.refresh_model(&open);
    let survey = |path: PathBuf| {
        FileDiagnostics::new(&path, &snapshot.checker, snapshot.costs.as_ref(), &open)
            .filter(|file| !file.is_installed)
    };
    let files = ids
        .iter()
        .filter_map(|id| path_of(id))
        .unique()
        .filter_map(survey)
        .collect_vec();
    refuse_linked_files(&snapshot.project, &files)?;
    let mut changes = Vec::new();
    let mut made = Vec::new();
    let mut overlapping = Vec::new();
    for file in &files {
        let mut chosen = Vec::new();
        for id in ids.iter().unique() {
            let Some(finding) = file
                .findings
                .iter()
                .find(|finding| fix_id(file, finding) == *id)
            else {
                continue;
            };
            let finding = finding.fixed_by(&file.findings);
            let fits = compatible_edits(chosen.iter().copied().chain([finding])).1 > chosen.len();
            chosen.extend(fits.then_some(finding));
            if fits { &mut made } else { &mut overlapping }.push(id);
        }
        let version = view.document(&file.path).map(|document| document.version);
        changes.extend(
            view.uri(&file.path)
                .map(|uri| (uri, version, &*file.module, compatible_edits(chosen).0)),
        );
    }
    if made.len() + overlapping.len() < ids.iter().unique().count() {
        return Err(failure(
            "the code or the profile has changed since the list was made, so nothing was applied; check again",
        ));
    }
    Ok(
        json!({ "edit": to_proto::edit_of_files(changes, view.features), "made": made, "overlapping": overlapping }),
    )
}

/// The editor would save an edit to a link's target, which may be shared, as the files of a model cache are.
fn refuse_linked_files(project: &Project, files: &[FileDiagnostics]) -> Result<()> {
    let listed = python_files(project, std::slice::from_ref(&project.root))
        .map_err(|error| failure(format!("{error}; {}", error.remedy)))?;
    for link in listed {
        let Some(target) = unchecked_target(&link, &[]) else {
            continue;
        };
        if files.iter().any(|file| file.path == target) {
            return Err(failure(format!(
                "{} is a link to {}, which is not among the project's files, so nothing was applied; leave its items out",
                link.display(),
                target.display()
            )));
        }
    }
    Ok(())
}
