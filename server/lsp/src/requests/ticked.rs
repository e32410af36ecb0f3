//! The commands that write the ticked items of the checklist, and take them back.

use std::sync::Arc;

use hotfuse_engine::editor::{AppliedFixes, AppliedView, TuneEditArgs, View};
use tower_lsp::jsonrpc::Result;
use tower_lsp::lsp_types::Url;

use super::tuning::claim;
use super::views::with_survey;
use crate::protocol::NoArgs;
use crate::state::{State, blocking, lock};
use crate::to_proto::{error_message, failure};

pub(crate) async fn apply(
    state: &Arc<State>,
    uri: Option<Url>,
    arguments: TuneEditArgs,
) -> Result<AppliedView> {
    let no_tuning = claim(state)?;
    let shared = state.clone();
    // The thread stores the result itself, so that a cancelled request can still be undone.
    with_survey(state, uri, move |survey| {
        let _no_tuning = no_tuning;
        let applied = survey.apply_ticked(&arguments.ids);
        let applied = applied.map_err(|error| failure(error.to_string()))?;
        let answer = applied.as_written(survey.view);
        *lock(&shared.last_applied) = Some(applied);
        shared.reanalyse_all();
        Ok(answer)
    })
    .await?
}

pub(crate) async fn undo(state: &Arc<State>, _: Option<Url>, _: NoArgs) -> Result<AppliedView> {
    let _no_tuning = claim(state)?;
    let answer = with_last(state, |applied, view| {
        let undone = applied.undo(view);
        undone.map_err(|error| failure(error_message(&error)))?;
        Ok(applied.as_written(view))
    })
    .await?;
    state.reanalyse_all();
    Ok(answer)
}

pub(crate) async fn status(state: &Arc<State>, _: Option<Url>, _: NoArgs) -> Result<AppliedView> {
    with_last(state, |applied, view| Ok(applied.as_shown(view))).await
}

/// Runs `answer` on a blocking thread, with the items that were applied last and their folder.
async fn with_last(
    state: &Arc<State>,
    answer: fn(&mut AppliedFixes, &View) -> Result<AppliedView>,
) -> Result<AppliedView> {
    let root = lock(&state.last_applied)
        .as_ref()
        .and_then(|applied| Url::from_file_path(applied.root()).ok());
    let view = state.view(root.as_ref()).await?;
    let state = state.clone();
    blocking(move || match lock(&state.last_applied).as_mut() {
        Some(applied) => answer(applied, &view),
        None => Err(failure("nothing has been applied since the server started")),
    })
    .await?
}
