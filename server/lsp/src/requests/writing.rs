//! The commands that write a file, and tell the user where it is.

use std::sync::Arc;

use hotfuse_engine::editor::{
    ImportPlan, Purpose, View, WritePatchArgs, WriteShapesArgs, WrittenPatch, WrittenShapes,
    cache_page,
};
use hotfuse_report::editor::report_page;
use tower_lsp::jsonrpc::{Error, Result};
use tower_lsp::lsp_types::{MessageType, Url};

use super::views::with_survey;
use crate::protocol::{NoArgs, ShowRuleArgs, ShownReport};
use crate::state::{State, blocking};
use crate::to_proto;

pub(crate) async fn show_report(
    state: &Arc<State>,
    uri: Option<Url>,
    _: NoArgs,
) -> Result<Option<ShownReport>> {
    if profiled_view(state, uri.clone()).await.is_none() {
        return Ok(None);
    }
    let report = with_survey(state, uri, |survey| {
        let text = report_page(survey);
        let path = cache_page("hotfuse-report.md", &text);
        ShownReport { path, text }
    })
    .await?;
    if let Some(uri) = report
        .path
        .as_ref()
        .and_then(|path| Url::from_file_path(path).ok())
    {
        state.reveal(uri, None, "the report");
    } else {
        let message = "the report cannot be written to your cache folder";
        state.show(MessageType::ERROR, message.to_owned());
    }
    Ok(Some(report))
}

pub(crate) async fn show_rule(
    state: &Arc<State>,
    uri: Option<Url>,
    ShowRuleArgs { rule }: ShowRuleArgs,
) -> Result<()> {
    let snapshot = state.view(uri.as_ref()).await?.snapshot;
    let message = format!("`{rule}` has no page, or it cannot be written to your cache folder");
    let page = blocking(move || snapshot.rule_page(&rule)).await?;
    let page = page.ok_or_else(|| to_proto::failure(message))?;
    state.reveal(page, None, "the rule's page");
    Ok(())
}

pub(crate) async fn write_shapes(
    state: &Arc<State>,
    uri: Option<Url>,
    arguments: WriteShapesArgs,
) -> Result<Option<WrittenShapes>> {
    let Some(view) = profiled_view(state, uri).await else {
        return Ok(None);
    };
    let written = blocking(move || view.snapshot.write_shapes(&arguments)).await?;
    let written =
        written.and_then(|result| result.inspect_err(|error| state.show_error(error)).ok());
    if let Some(WrittenShapes { path, operators }) = &written {
        let message = format!(
            "wrote the report to {} (operators: {operators})",
            path.display()
        );
        state.show(MessageType::INFO, message);
    }
    Ok(written)
}

/// The view of the folder for `uri`. Without a profile, this tells the user and gives `None`.
async fn profiled_view(state: &State, uri: Option<Url>) -> Option<View> {
    match state.view(uri.as_ref()).await {
        Ok(view) if view.snapshot.has_profile() => Some(view),
        _ => {
            state.show(MessageType::WARNING, "no profile is loaded".to_owned());
            None
        }
    }
}

pub(crate) async fn write_patch(
    state: &Arc<State>,
    uri: Option<Url>,
    arguments: WritePatchArgs,
) -> Result<()> {
    let uri = uri.ok_or_else(|| Error::invalid_params("the command needs a `uri`"))?;
    let written = state.with_analysis(&uri, Purpose::Editing, move |analysis, _| {
        Some((analysis.write_patch(&arguments)?, analysis.snapshot.clone()))
    });
    match written.await? {
        Some((Ok(patch), snapshot)) => {
            if let Some(warning) = &patch.warning {
                state.show(MessageType::WARNING, warning.clone());
            }
            let news = format!("wrote the fixed function to {}", patch.path.display());
            let view = View {
                snapshot,
                documents: state.documents(),
                encoding: state.features().encoding,
            };
            let import = import_patch(state, view, patch).await?;
            state.show(MessageType::INFO, format!("{news}; {import}"));
            state.reanalyse(&uri);
        }
        Some((Err(error), _)) => state.show_error(&error),
        None => {
            let message = "the file or its patch has changed; ask for the fix again";
            state.show(MessageType::WARNING, message.to_owned());
        }
    }
    Ok(())
}

/// Makes the recorded script import the patch module, and gives the outcome as a phrase.
async fn import_patch(state: &State, view: View, patch: WrittenPatch) -> Result<String> {
    let plan = blocking(move || view.import_patch(&patch)).await?;
    let plan = plan.unwrap_or_else(|error| {
        state.show_error(&error);
        ImportPlan::left_to_user()
    });
    if let Some(edit) = plan.edit {
        let edit = to_proto::workspace_edit([edit], state.features());
        let answer = state.client.apply_edit(edit).await;
        if !answer.is_ok_and(|answer| answer.applied) {
            return Ok(ImportPlan::left_to_user().outcome);
        }
    }
    Ok(plan.outcome)
}
