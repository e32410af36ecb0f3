//! `workspace/executeCommand`.

use std::path::Path;
use std::sync::Arc;

use hotfuse_workspace::Settings;
use hotfuse_workspace::rules::{Finding, PATCH_MODULE};
use serde_json::{Value, json};
use tower_lsp::jsonrpc::{Error, Result};
use tower_lsp::lsp_types::{Command, ExecuteCommandParams, MessageType, Url};

use crate::analysis::Analysis;
use crate::state::{Layer, State};

const SELECT_PROFILE: &str = "hotfuse.selectProfile";
const RELOAD_PROFILE: &str = "hotfuse.reloadProfile";
const CANCEL_LOAD: &str = "hotfuse.cancelLoad";
const WRITE_PATCH: &str = "hotfuse.writePatch";
pub(crate) const ALL: [&str; 4] = [SELECT_PROFILE, RELOAD_PROFILE, CANCEL_LOAD, WRITE_PATCH];

pub(crate) async fn execute(state: &Arc<State>, mut params: ExecuteCommandParams) -> Result<()> {
    let argument = params.arguments.pop().unwrap_or_default();
    match params.command.as_str() {
        SELECT_PROFILE => {
            Settings::from_json(&argument, Path::new("")).map_err(Error::invalid_params)?;
            state.set_layer(Layer::Command, argument);
        }
        RELOAD_PROFILE => state.folders().iter().for_each(|folder| folder.request_reload()),
        CANCEL_LOAD => state.folders().iter().for_each(|folder| folder.cancel_load()),
        WRITE_PATCH => patch(state, argument).await?,
        unknown => return Err(Error::invalid_params(format!("unknown command `{unknown}`"))),
    }
    Ok(())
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
    let written = state.with_analysis(&uri, move |analysis, _| {
        let (checker, finding) = (
            analysis.checker(),
            analysis.findings.iter().find(|finding| identity(analysis, finding) == wanted)?,
        );
        let patch = checker.patch(&analysis.module, &analysis.findings, finding)?;
        Some(checker.write_patch(&analysis.module, &patch).map(|()| checker.checker.patch_module()))
    });
    match written.await? {
        Some(Ok(path)) => {
            state.show(
                MessageType::INFO,
                format!(
                    "wrote the fixed function to {}; `import {PATCH_MODULE}` in your script applies it",
                    path.display()
                ),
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
