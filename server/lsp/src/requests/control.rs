//! The commands that choose a profile, and that stop work.

use std::sync::Arc;

use hotfuse_engine::editor::ProfileChoice;
use tower_lsp::jsonrpc::Result;
use tower_lsp::lsp_types::Url;

use crate::protocol::NoArgs;
use crate::state::State;

pub(crate) async fn select_profile(
    state: &Arc<State>,
    uri: Option<Url>,
    choice: ProfileChoice,
) -> Result<()> {
    let folder = uri.and_then(|uri| state.folder_for(Some(&uri)));
    state.select_profile(folder.as_ref().map(|folder| &*folder.root), choice);
    Ok(())
}

pub(crate) async fn reload_profile(state: &Arc<State>, _: Option<Url>, _: NoArgs) -> Result<()> {
    for folder in state.folders() {
        folder.request_reload();
    }
    Ok(())
}

pub(crate) async fn cancel(state: &Arc<State>, _: Option<Url>, _: NoArgs) -> Result<()> {
    state.jobs.cancel_all();
    Ok(())
}

pub(crate) async fn cancel_load(state: &Arc<State>, _: Option<Url>, _: NoArgs) -> Result<()> {
    for folder in state.folders() {
        folder.cancel_load();
    }
    Ok(())
}
