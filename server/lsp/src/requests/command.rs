//! `workspace/executeCommand`.

use std::path::Path;
use std::sync::Arc;

use hotfuse_workspace::rules::{DiagnosisId, Finding, PATCH_MODULE};
use hotfuse_workspace::{EntryImport, OpenCosts, Settings, Shapes, cached_page};
use serde_json::{Value, json};
use tower_lsp::jsonrpc::{Error, Result};
use tower_lsp::lsp_types::{Command, ExecuteCommandParams, MessageType, Url};

use super::experiment::{self, COMPARE, RECORD, VERIFY};
use super::views;
use crate::analysis::Analysis;
use crate::folder::Snapshot;
use crate::requests::onnx;
use crate::state::{Layer, State, blocking};
use crate::to_proto;
use crate::views::{View, uri_in};

const SELECT_PROFILE: &str = "hotfuse.selectProfile";
const RELOAD_PROFILE: &str = "hotfuse.reloadProfile";
const CANCEL_LOAD: &str = "hotfuse.cancelLoad";
const WRITE_PATCH: &str = "hotfuse.writePatch";
const SHOW_REPORT: &str = "hotfuse.showReport";
const WRITE_SHAPES: &str = "hotfuse.writeShapes";
const CANCEL: &str = "hotfuse.cancel";
pub(crate) const ALL: &[&str] = &[
    SELECT_PROFILE,
    RELOAD_PROFILE,
    CANCEL,
    CANCEL_LOAD,
    WRITE_PATCH,
    SHOW_REPORT,
    WRITE_SHAPES,
    onnx::ITEMS,
    onnx::TUNE,
    RECORD,
    VERIFY,
    COMPARE,
];

/// Under the project's root.
const SHAPES_FOLDER: &str = "hotfuse-shapes";

pub(crate) async fn execute(
    state: &Arc<State>,
    mut params: ExecuteCommandParams,
) -> Result<Option<Value>> {
    let argument = params.arguments.pop().unwrap_or_default();
    match params.command.as_str() {
        SELECT_PROFILE => {
            Settings::from_json(&argument, Path::new("")).map_err(Error::invalid_params)?;
            state.set_layer(Layer::Command, argument);
        }
        RELOAD_PROFILE => state
            .folders()
            .iter()
            .for_each(|folder| folder.request_reload()),
        CANCEL_LOAD => state
            .folders()
            .iter()
            .for_each(|folder| folder.cancel_load()),
        CANCEL => state.jobs.cancel(None),
        WRITE_PATCH => patch(state, argument).await?,
        SHOW_REPORT => return report(state, &argument).await,
        WRITE_SHAPES => return shapes(state, argument).await,
        name if views::ALL.contains(&name) => return views::execute(state, name, argument).await,
        onnx::ITEMS => return onnx::items(state, &argument).await.map(Some),
        onnx::TUNE => return onnx::tune(state, &argument).await.map(Some),
        RECORD => return experiment::record(state, &argument).await,
        VERIFY => return experiment::verify(state, &argument).await,
        COMPARE => return experiment::compare(state, &argument).await,
        unknown => {
            return Err(Error::invalid_params(format!(
                "unknown command `{unknown}`"
            )));
        }
    }
    Ok(None)
}

pub(crate) fn show_report(analysis: &Analysis) -> Command {
    Command::new(
        "Show the hotspots, and the findings without a source line".to_owned(),
        SHOW_REPORT.to_owned(),
        Some(vec![json!({ "uri": analysis.uri })]),
    )
}

pub(crate) fn write_shapes(analysis: &Analysis, diagnosis: DiagnosisId) -> Command {
    let argument = json!({ "uri": analysis.uri, "diagnosis": diagnosis });
    Command::new(
        "Write a report for the operator's owner".to_owned(),
        WRITE_SHAPES.to_owned(),
        Some(vec![argument]),
    )
}

/// `None`, after saying so, while no profile is loaded.
async fn profiled(state: &State, argument: &Value) -> Option<(Arc<Snapshot>, OpenCosts)> {
    let uri = uri_in(argument);
    let found = state
        .snapshot_for(uri.as_ref())
        .await
        .and_then(|snapshot| Some((snapshot.clone(), snapshot.costs.clone()?)));
    if found.is_none() {
        state.show(MessageType::WARNING, "no profile is loaded".to_owned());
    }
    found
}

async fn report(state: &Arc<State>, argument: &Value) -> Result<Option<Value>> {
    let Some((_, costs)) = profiled(state, argument).await else {
        return Ok(None);
    };
    let view = View::new(state, argument).await?;
    let text = blocking(move || crate::report::page(&view, &costs)).await??;
    let page = text.clone();
    let path = blocking(move || cached_page("hotfuse-report.md", &page)).await?;
    match &path {
        Some(path) => state.open(path, "the report"),
        None => state.show(
            MessageType::ERROR,
            "the report cannot be written to your cache folder".to_owned(),
        ),
    }
    Ok(Some(json!({ "path": path, "text": text })))
}

async fn shapes(state: &Arc<State>, argument: Value) -> Result<Option<Value>> {
    let Some((snapshot, costs)) = profiled(state, &argument).await else {
        return Ok(None);
    };
    let folder = snapshot.project.root.join(SHAPES_FOLDER);
    let out = folder.clone();
    let written = blocking(move || {
        let diagnosis = argument["diagnosis"]
            .as_u64()
            .and_then(|index| costs.run().diagnoses.all.get(index as usize));
        Shapes::of_run(
            costs.run(),
            diagnosis.map(|diagnosis| &diagnosis.kernels[..]),
        )?
        .write(&out)
    });
    match written.await? {
        Ok(count) => {
            state.show(
                MessageType::INFO,
                format!(
                    "wrote the report to {} (operators: {count})",
                    folder.display()
                ),
            );
            Ok(Some(json!({ "path": folder, "operators": count })))
        }
        Err(error) => {
            state.show(MessageType::ERROR, format!("{error}; {}", error.remedy));
            Ok(None)
        }
    }
}

/// The server writes the file itself: an edit would leave it in an unsaved buffer, where no import finds it.
pub(crate) fn write_patch(analysis: &Analysis, finding: &Finding) -> Command {
    Command::new(
        format!("Write to {PATCH_MODULE}.py"),
        WRITE_PATCH.to_owned(),
        Some(vec![identity(analysis, finding)]),
    )
}

fn identity(analysis: &Analysis, finding: &Finding) -> Value {
    json!({ "uri": analysis.uri, "version": analysis.version, "rule": finding.rule, "offset": finding.range.end })
}

async fn patch(state: &Arc<State>, wanted: Value) -> Result<()> {
    let uri: Url = serde_json::from_value(wanted["uri"].clone())
        .map_err(|error| Error::invalid_params(error.to_string()))?;
    let written = state.with_current_analysis(&uri, move |analysis, _| {
        let checker = analysis.checker();
        let finding = analysis
            .findings
            .iter()
            .find(|finding| identity(analysis, finding) == wanted)?;
        let patch = checker.patch(&analysis.module, &analysis.findings, finding)?;
        Some(
            checker
                .write_patch(&analysis.module, &patch)
                .map(|replaced| {
                    (
                        checker.checker.patch_module(),
                        replaced,
                        patch.library,
                        analysis.snapshot.clone(),
                    )
                }),
        )
    });
    match written.await? {
        Some(Ok((path, replaced, library, snapshot))) => {
            if let Some(warning) = replaced.and_then(|replaced| replaced.warning(&path)) {
                state.show(MessageType::WARNING, warning);
            }
            let import = import_patches(state, snapshot, library.package().to_owned()).await?;
            state.show(
                MessageType::INFO,
                format!("wrote the fixed function to {}; {import}", path.display()),
            );
            state.refresh(&uri);
        }
        Some(Err(error)) => state.show(MessageType::ERROR, format!("{error}; {}", error.remedy)),
        None => state.show(
            MessageType::WARNING,
            "the file or its patch has changed; ask for the fix again".to_owned(),
        ),
    }
    Ok(())
}

/// Makes the recorded script load the patch module. An open script is edited in its buffer.
async fn import_patches(
    state: &Arc<State>,
    snapshot: Arc<Snapshot>,
    package: String,
) -> Result<EntryImport> {
    let project = snapshot.project.clone();
    let script = snapshot
        .costs
        .as_ref()
        .and_then(|costs| project.entry_script(costs.run(), costs.placed()));
    let Some(script) = script else {
        return Ok(EntryImport::LeftToUser);
    };
    let open = state
        .documents()
        .into_iter()
        .find(|document| document.path.as_ref() == Some(&script));
    let Some(document) = open else {
        let import = blocking(move || project.import_patches(&script, &package)).await?;
        return Ok(import.unwrap_or_else(|error| {
            state.show(MessageType::ERROR, format!("{error}; {}", error.remedy));
            EntryImport::LeftToUser
        }));
    };
    let features = state.features();
    let (import, edit) = blocking(move || {
        let module = document.module();
        let (import, edits) = project.plan_import(&script, &module, &package);
        let changes = vec![(
            document.uri.clone(),
            Some(document.version),
            &*module,
            edits,
        )];
        (import, to_proto::edit_of_files(changes, features))
    })
    .await?;
    if matches!(import, EntryImport::Added(_))
        && !state
            .client
            .apply_edit(edit)
            .await
            .is_ok_and(|answer| answer.applied)
    {
        return Ok(EntryImport::LeftToUser);
    }
    Ok(import)
}
