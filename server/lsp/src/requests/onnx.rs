//! The commands that list what can be tuned in an ONNX model, and tune it.

use std::mem::take;
use std::path::PathBuf;
use std::sync::Arc;

use hotfuse_engine::Monitor;
use hotfuse_engine::onnx::{ModelFile, OnnxItemsArgs, OnnxModel, OnnxResult, TuneOnnxArgs};
use hotfuse_report::onnx::editor_result;
use tower_lsp::jsonrpc::{Error, ErrorCode, Result};
use tower_lsp::lsp_types::Url;

use crate::progress::Job;
use crate::state::{State, blocking};
use crate::to_proto::{error_message, failure};

pub(crate) async fn items(
    state: &Arc<State>,
    uri: Option<Url>,
    arguments: OnnxItemsArgs,
) -> Result<OnnxModel> {
    let list = |model: &ModelFile, monitor: &Monitor| model.list_items(arguments, monitor);
    let mut listed = run_job(state, uri.as_ref(), "Checking the ONNX model", list).await?;
    state
        .model_notes
        .set(model_path(uri.as_ref())?, take(&mut listed.notes));
    state.mark_all_outdated();
    Ok(listed)
}

pub(crate) async fn tune(
    state: &Arc<State>,
    uri: Option<Url>,
    arguments: TuneOnnxArgs,
) -> Result<OnnxResult> {
    let tune = |model: &ModelFile, monitor: &Monitor| {
        Ok(editor_result(&model.tune_beside(arguments, monitor)?))
    };
    run_job(state, uri.as_ref(), "Tuning the ONNX model", tune).await
}

/// Runs `work` on the model at `uri`, with progress that the user can cancel.
async fn run_job<T: Send + 'static>(
    state: &Arc<State>,
    uri: Option<&Url>,
    title: &str,
    work: impl FnOnce(&ModelFile, &Monitor) -> std::result::Result<T, hotfuse_engine::Error>
    + Send
    + 'static,
) -> Result<T> {
    let path = model_path(uri)?;
    let snapshot = state.snapshot_for(uri).await;
    let settings = state.settings().merged(path.parent().unwrap_or(&path));
    let name = path.file_name().unwrap_or_default().display().to_string();
    let job = Job::start(state, title, name);
    let monitor = job.monitor.clone();
    let outcome = blocking(move || {
        let model = match snapshot {
            Some(snapshot) => ModelFile::in_project(path, snapshot.project.clone()),
            None => ModelFile::open(path, settings)?,
        };
        work(&model, &monitor)
    });
    outcome.await?.map_err(|error| {
        let mut failure = failure(error_message(&error));
        if job.monitor.is_cancelled() {
            failure.code = ErrorCode::RequestCancelled;
        }
        failure
    })
}

fn model_path(uri: Option<&Url>) -> Result<PathBuf> {
    uri.and_then(|uri| uri.to_file_path().ok())
        .ok_or_else(|| Error::invalid_params("`uri` must be the file: address of an .onnx file"))
}
