//! The commands that list what can be tuned in an ONNX model, and tune it.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use hotfuse_workspace::Project;
use hotfuse_workspace::onnx::graph::{Change, Choice};
use hotfuse_workspace::onnx::{Item, Request, SourceLine, Tuning, Verification};
use hotfuse_workspace::profile::Monitor;
use itertools::Itertools;
use serde_json::{Value, json};
use tower_lsp::jsonrpc::{Error, ErrorCode, Result};
use tower_lsp::lsp_types::Url;

use crate::progress::Job;
use crate::state::{State, blocking};

pub(crate) const ITEMS: &str = "hotfuse.onnxItems";
pub(crate) const TUNE: &str = "hotfuse.tuneOnnx";

/// LSP's code for a valid request that could not be served.
const REQUEST_FAILED: i64 = -32803;

type Outcome<T> = std::result::Result<T, hotfuse_workspace::Error>;

pub(crate) async fn items(state: &Arc<State>, argument: &Value) -> Result<Value> {
    let named = argument["profile"].as_str().map(PathBuf::from);
    let notes = state.model_notes.clone();
    let listed = serve(
        state,
        argument,
        "Checking the ONNX model",
        move |project, model, monitor| {
            let profile = named.map(|profile| project.root.join(profile));
            let request = Request {
                model,
                level: Choice::DEFAULT_LEVEL,
                profile,
                ..Request::default()
            };
            let mut tuning = Tuning::run(project, &request, monitor)?;
            tuning.survey(project, monitor)?;
            notes.set(&tuning);
            let profile = tuning.costs.as_ref().map(|costs| {
            json!({ "path": costs.path.to_string_lossy(), "totalUs": costs.total_us, "unplacedUs": costs.unplaced_us })
        });
            Ok(json!({
                "nodes": tuning.before.n_nodes(),
                "opset": tuning.before.opset(),
                "target": format!("{:?}", tuning.target).to_lowercase(),
                "profile": profile,
                "warnings": tuning.warnings,
                "items": tuning.ranked().map(|found| item(found, tuning.before.opset())).collect_vec(),
            }))
        },
    );
    listed.await.inspect(|_| state.mark_all_outdated())
}

/// `select`, `ignore` and `opset` mean what they do on the command line, at the default level.
pub(crate) async fn tune(state: &Arc<State>, argument: &Value) -> Result<Value> {
    let select = ids(argument, "select")?;
    let ignore = ids(argument, "ignore")?;
    let opset = argument["opset"].as_i64();
    serve(
        state,
        argument,
        "Tuning the ONNX model",
        move |project, model, monitor| {
            let request = Request {
                model,
                level: Choice::DEFAULT_LEVEL,
                select,
                ignore,
                opset,
                ..Request::default()
            };
            let tuning = Tuning::run(project, &request, monitor)?;
            let out = tuning.default_output();
            let verification = verify_and_write(&tuning, request, project, &out, monitor)?;
            let pass =
                |item: &Item| json!({ "name": item.pass.name, "matches": item.changes.len() });
            Ok(json!({
                "path": out.to_string_lossy(),
                "nodesBefore": tuning.before.n_nodes(),
                "nodesAfter": tuning.after.n_nodes(),
                "verification": verification,
                "passes": tuning.items.iter().filter(|item| item.ran).map(pass).collect_vec(),
            }))
        },
    )
    .await
}

/// A tick is consent to what a lossy pass does, so only the other passes have to keep the results.
fn verify_and_write(
    tuning: &Tuning,
    mut request: Request,
    project: &Project,
    out: &Path,
    monitor: &Monitor,
) -> Outcome<String> {
    let mut verification = tuning.verify(project, Some(out), monitor)?;
    let mut sentence = verification.sentence();
    let lossy = tuning.lossy_passes();
    if verification.differs() && !lossy.is_empty() {
        request
            .ignore
            .extend(lossy.iter().map(|&name| name.to_owned()));
        verification = Tuning::run(project, &request, monitor)?.verify(project, None, monitor)?;
        sentence += &format!(
            " That is expected of {}. Without: {}",
            lossy.join(", "),
            verification.sentence()
        );
        if !verification.differs() {
            tuning.write(out, monitor)?;
        }
    }
    let Verification::Different { reason } = verification else {
        return Ok(sentence);
    };
    let cause = format!("the tuned model differs, so nothing was written: {reason}");
    Err(hotfuse_workspace::Error::new(
        &tuning.path,
        cause,
        "untick passes to find the one at fault, and report it",
    ))
}

fn ids(argument: &Value, key: &str) -> Result<Vec<String>> {
    match &argument[key] {
        Value::Null => Ok(Vec::new()),
        // Lua has one kind of empty table.
        Value::Object(table) if table.is_empty() => Ok(Vec::new()),
        listed => serde_json::from_value(listed.clone())
            .map_err(|_| Error::invalid_params(format!("`{key}` must be a list of pass ids"))),
    }
}

fn item(item: &Item, opset: i64) -> Value {
    let source =
        |source: &SourceLine| json!({ "path": source.path.to_string_lossy(), "line": source.line });
    let kinds = item.kinds();
    json!({
        "id": item.pass.name,
        "summary": item.pass.summary,
        "level": item.pass.level,
        "matches": item.changes.len(),
        "changes": kinds.iter().map(|alike| Change::caption(alike)).collect_vec(),
        "isLossy": item.pass.is_lossy,
        "isDefault": item.ran,
        "needsOpset": Some(item.pass.min_opset).filter(|&needed| needed > opset),
        "whyUnchecked": item.why_unchecked,
        "costUs": item.cost_us,
        "drawing": kinds.iter().flatten().find_map(|change| change.svg()),
        "sources": item.sources.iter().map(source).collect_vec(),
    })
}

async fn serve(
    state: &Arc<State>,
    argument: &Value,
    title: &str,
    work: impl FnOnce(&Project, PathBuf, &Monitor) -> Outcome<Value> + Send + 'static,
) -> Result<Value> {
    let uri = argument["uri"]
        .as_str()
        .and_then(|uri| Url::parse(uri).ok());
    let model = (uri.as_ref().and_then(|uri| uri.to_file_path().ok()))
        .ok_or_else(|| Error::invalid_params("`uri` must be the file: address of an .onnx file"))?;
    let project = state
        .snapshot_for(uri.as_ref())
        .await
        .map(|snapshot| snapshot.project.clone());
    let settings = state.settings().merged(model.parent().unwrap_or(&model));
    let job = Job::start(
        state,
        title,
        model.file_name().unwrap_or_default().display().to_string(),
    );
    let monitor = job.monitor.clone();
    let outcome = blocking(move || {
        let project = project.map_or_else(
            || Project::around(std::slice::from_ref(&model), settings).map(Arc::new),
            Ok,
        )?;
        work(&project, model, &monitor)
    });
    outcome.await?.map_err(|error| Error {
        code: if job.monitor.is_cancelled() {
            ErrorCode::RequestCancelled
        } else {
            ErrorCode::ServerError(REQUEST_FAILED)
        },
        message: format!("{error}; {}", error.remedy).into(),
        data: None,
    })
}
