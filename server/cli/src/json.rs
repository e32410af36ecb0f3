//! The JSON reports. Scripts are written against these keys: add to them, but never rename or remove one.

use std::cmp::Reverse;

use hotfuse_workspace::attribution::{Cost, Freshness, Label, Place, Site, Submodule};
use hotfuse_workspace::profile::{Argument, Nanos};
use hotfuse_workspace::rules::{Finding, Fix, RunFinding};
use hotfuse_workspace::syntax::{Text, TextRange};
use itertools::Itertools;
use serde_json::{Value, json};

use crate::check::Checked;
use crate::hotspots::Hotspots;
use crate::load::Profiled;
use crate::overview::Opening;

pub(crate) fn document(value: &Value) -> String {
    format!("{value:#}\n")
}

pub(crate) fn check(checked: &Checked<'_>) -> String {
    let placed = checked
        .findings()
        .into_iter()
        .map(|(file, found)| finding(&file.path, &file.text, found, &file.findings));
    let skipped = checked.skipped().into_iter().flat_map(|(missing, ids)| {
        ids.into_iter()
            .map(move |id| json!({ "rule": id, "reason": missing.explanation() }))
    });
    document(&json!({
        "summary": checked.profiled.zip(checked.opening.as_ref()).map(|(profiled, opening)| summary(profiled, opening)),
        "target": checked.checker.platform.target.as_str(),
        "findings": placed.chain(checked.run_findings().iter().map(|found| run_finding(found))).collect::<Value>(),
        "skipped_checks": skipped.collect::<Value>(),
    }))
}

pub(crate) fn hotspots(hotspots: &Hotspots<'_>) -> String {
    let mut sites = Vec::new();
    let mut calls = Vec::new();
    let mut functions = Vec::new();
    let mut findings = Vec::new();
    let mut layers = Vec::new();
    for file in &hotspots.files {
        let located = |range, rest: Value| {
            merge([
                json!({ "path": file.path }),
                extent(file.module, range),
                rest,
            ])
        };
        for place in &file.costs.places {
            let function = file.costs.function_of(place);
            let context = json!({
                "precision": place.precision.as_str(),
                "function": function.name,
                "stale": function.freshness == Freshness::Stale,
            });
            let entry = |rest| located(place.range, merge([rest, context.clone()]));
            sites.extend(
                place
                    .sites
                    .iter()
                    .map(|found| (found.cost.weight(), entry(site(found)))),
            );
            calls.extend(
                (!place.callees.is_empty())
                    .then(|| (place.inclusive.weight(), entry(call(hotspots, place)))),
            );
        }
        for place in &file.costs.places {
            let layer = |layer: &Submodule| json!({ "layer": layer.path, "inclusive_us": layer.cost.total().as_micros() });
            layers.extend(
                place
                    .submodules
                    .iter()
                    .map(|found| (found.cost.weight(), located(place.range, layer(found)))),
            );
        }
        for function in &file.costs.functions {
            let figures = json!({
                "function": function.name,
                "self_us": function.own.total().as_micros(),
                "inclusive_us": function.inclusive.total().as_micros(),
                "stale": function.freshness == Freshness::Stale,
            });
            functions.push((function.own.weight(), located(function.header, figures)));
        }
        findings.extend(
            file.findings
                .iter()
                .map(|found| finding(file.path, file.module, found, &file.findings)),
        );
    }
    let attribution = &hotspots.profiled.placed.attribution;
    let unplaced = attribution.unplaced.iter().map(|operator| {
        operation(
            &operator.op,
            operator.n_calls,
            operator.label,
            &operator.cost,
        )
    });
    let backlog = Some(hotspots.scale.backlog).filter(|cost| cost.n_kernels > 0);
    let unplaced = unplaced
        .chain(backlog.map(|cost| operation("(launched before the first step)", 0, None, &cost)));
    let libraries = hotspots.libraries.iter().map(|library| {
        json!({ "path": library.recorded, "installed": library.installed, "cost_us": library.cost.total().as_micros() })
    });
    document(&json!({
        "summary": summary(hotspots.profiled, &hotspots.opening),
        "sites": dearest_first(sites),
        "calls": dearest_first(calls),
        "functions": dearest_first(functions),
        "layers": dearest_first(layers),
        "unplaced": unplaced.collect::<Value>(),
        "unchecked_files": libraries.collect::<Value>(),
        "findings": findings,
    }))
}

fn summary(Profiled { run, placed, .. }: &Profiled, opening: &Opening<'_>) -> Value {
    let whole = run.scale.recorded();
    let totals = json!({
        "kernels": whole.n_kernels,
        "kernel_time_us": run.scale.kernel_time().as_micros(),
        "ai_cpu_kernels": whole.n_ai_cpu_kernels,
        "unplaced_us": (placed.attribution.unplaced_cost().total() + run.scale.backlog.total()).as_micros(),
        "total_us": whole.total().as_micros(),
        "communication_us": whole.communication.as_micros(),
        "breakdown": run.diagnoses.breakdown.map(|parts| json!({
            "compute_us": parts.compute.as_micros(),
            "communication_us": parts.communication.as_micros(),
            "free_us": parts.free.as_micros(),
        })),
        "profile": run.path.display().to_string(),
        "rank": run.rank,
        "ranks": run.n_ranks,
        "step": run.step,
        "steps": run.steps.iter().map(|step| step.number).collect::<Value>(),
    });
    merge([totals, opening.json()])
}

fn site(site: &Site) -> Value {
    let argument = |argument: &Argument| match argument {
        Argument::Tensor(tensor) => {
            json!({ "shape": tensor.shape, "dtype": tensor.dtype.to_string() })
        }
        Argument::Scalar(value) => json!({ "value": value }),
        Argument::Tensors(_) | Argument::Other => Value::Null,
    };
    let inputs = site
        .inputs
        .iter()
        .filter(|(arguments, _)| !arguments.is_empty());
    let inputs = inputs.map(|(arguments, n_calls)| json!({ "calls": n_calls, "arguments": arguments.iter().map(argument).collect::<Value>() }));
    merge([
        operation(&site.op, site.n_calls, site.label, &site.cost),
        json!({ "inputs": inputs.collect::<Value>() }),
    ])
}

fn operation(op: &str, n_calls: u64, label: Option<Label>, cost: &Cost) -> Value {
    json!({
        "op": op,
        "calls": n_calls,
        "forward_us": cost.forward.as_micros(),
        "backward_us": cost.backward.as_micros(),
        "host_us": cost.host.as_micros(),
        "copy_us": cost.copy.as_micros(),
        "idle_us": cost.idle.as_micros(),
        "kernels": cost.n_kernels,
        "label": label.map(Label::as_str),
    })
}

fn call(hotspots: &Hotspots<'_>, place: &Place) -> Value {
    let callees = place.callees.iter().map(|callee| {
        let path = hotspots.files[callee.file_idx].path;
        json!({ "path": path, "line": callee.line, "function": callee.name, "inclusive_us": callee.cost.total().as_micros() })
    });
    json!({
        "self_us": place.own().total().as_micros(),
        "inclusive_us": place.inclusive.total().as_micros(),
        "callees": callees.collect::<Value>(),
    })
}

fn finding(path: &str, text: &Text, finding: &Finding, in_file: &[Finding]) -> Value {
    let fixed_by = finding.fixed_by(in_file);
    let fix = |fix: &Fix| {
        let edits = fix
            .edits
            .iter()
            .map(|edit| merge([extent(text, edit.range), json!({ "text": edit.text })]));
        json!({ "title": fix.title, "applicability": fix.applicability.as_str(), "edits": edits.collect::<Value>() })
    };
    merge([
        json!({ "rule": finding.rule, "severity": finding.severity.as_str(), "message": finding.full_message(in_file).to_string(), "path": path }),
        extent(text, finding.range),
        json!({ "cost_us": finding.cost.map(|cost| cost.total().as_micros()), "fix": fixed_by.fix().map(fix), "other_fixes": fixed_by.fixes.iter().skip(1).map(fix).collect::<Value>() }),
    ])
}

fn run_finding(finding: &RunFinding) -> Value {
    json!({
        "rule": finding.rule,
        "severity": finding.severity.as_str(),
        "message": finding.message.to_string(),
        "path": null,
        "line": null,
        "column": null,
        "end_line": null,
        "end_column": null,
        "cost_us": finding.cost.map(|cost| cost.total().as_micros()),
        "fix": null,
        "other_fixes": [],
    })
}

fn extent(text: &Text, range: TextRange) -> Value {
    let start = text.position(range.start);
    let end = text.position(range.end);
    json!({ "line": start.line, "column": start.column, "end_line": end.line, "end_column": end.column })
}

fn merge(objects: impl IntoIterator<Item = Value>) -> Value {
    let members = |object| {
        if let Value::Object(members) = object {
            members
        } else {
            serde_json::Map::new()
        }
    };
    Value::Object(objects.into_iter().flat_map(members).collect())
}

fn dearest_first(entries: Vec<(Nanos, Value)>) -> Value {
    entries
        .into_iter()
        .sorted_by_key(|(weight, _)| Reverse(*weight))
        .map(|(_, entry)| entry)
        .collect()
}
