//! The commands that return the data which the editors' plugins display.

use std::sync::Arc;

use hotfuse_engine::editor::{
    FoundProfile, GoToHotspotArgs, Heat, Location, Purpose, Status, Survey, TuneEditArgs,
};
use hotfuse_report::editor::{TuneView, hotspot_trees};
use hotfuse_report::hotspots::HotspotTrees;
use tower_lsp::jsonrpc::{Error, ErrorCode, Result};
use tower_lsp::lsp_types::{MessageType, Url};

use crate::progress::Job;
use crate::protocol::{NoArgs, TuneEdit};
use crate::state::{State, blocking, lock};
use crate::to_proto::{self, error_message, failure};

pub(crate) async fn status(state: &Arc<State>, uri: Option<Url>, _: NoArgs) -> Result<Status> {
    // The watcher publishes a snapshot before it says that loading is done. The loading state is
    // therefore read before the snapshot, so that "done" never comes with the snapshot from before
    // the load.
    let folder = state.folder_for(uri.as_ref());
    // The plugins ask for the status of each file that the user turns to.
    uri.iter().for_each(|uri| state.note_use(uri));
    let loading = folder.map(|folder| lock(&folder.loading).clone());
    let view = state.view(uri.as_ref()).await?;
    let choice = state.settings().choice(view.snapshot.root()).clone();
    Ok(view.status(loading.unwrap_or_default(), choice))
}

pub(crate) async fn profiles(
    state: &Arc<State>,
    uri: Option<Url>,
    _: NoArgs,
) -> Result<Vec<FoundProfile>> {
    let view = state.view(uri.as_ref()).await?;
    blocking(move || view.profiles()).await
}

pub(crate) async fn heat(state: &Arc<State>, uri: Option<Url>, _: NoArgs) -> Result<Option<Heat>> {
    let uri = uri.ok_or_else(|| Error::invalid_params("the command needs a `uri`"))?;
    loop {
        let heat = state.with_analysis(&uri, Purpose::Display, |analysis, _| Some(analysis.heat()));
        match heat.await {
            // The document has changed, so the loop tries again with the newer version. That is
            // harmless, because the result says which version it fits.
            Err(error) if error.code == ErrorCode::ContentModified => {}
            result => return result,
        }
    }
}

pub(crate) async fn hotspots(
    state: &Arc<State>,
    uri: Option<Url>,
    _: NoArgs,
) -> Result<Option<HotspotTrees<Location>>> {
    let view = state.view(uri.as_ref()).await?;
    blocking(move || hotspot_trees(&view)).await
}

pub(crate) async fn go_to_hotspot(
    state: &Arc<State>,
    uri: Option<Url>,
    arguments: GoToHotspotArgs,
) -> Result<Option<Location>> {
    let view = state.view(uri.as_ref()).await?;
    let found = blocking(move || view.go_to_hotspot(uri, &arguments)).await?;
    if let Some(Location { uri, range }) = &found {
        state.reveal(uri.clone(), Some(to_proto::range(*range)), "the hotspot");
    } else {
        let message = "no expression in this project has a measured cost";
        state.show(MessageType::INFO, message.to_owned());
    }
    Ok(found)
}

pub(crate) async fn tune(state: &Arc<State>, uri: Option<Url>, _: NoArgs) -> Result<TuneView> {
    with_survey(state, uri, TuneView::new).await
}

pub(crate) async fn tune_edit(
    state: &Arc<State>,
    uri: Option<Url>,
    arguments: TuneEditArgs,
) -> Result<TuneEdit> {
    let ticked = with_survey(state, uri, move |survey| survey.ticked_edit(&arguments.ids)).await?;
    let ticked = ticked.map_err(|error| failure(error.to_string()))?;
    Ok(TuneEdit {
        edit: to_proto::workspace_edit(ticked.files, state.features()),
        made: ticked.made,
        overlapping: ticked.overlapping,
    })
}

/// Checks the whole folder, with progress and a way to cancel, and gives the findings to `answer`.
pub(super) async fn with_survey<T: Send + 'static>(
    state: &Arc<State>,
    uri: Option<Url>,
    answer: impl FnOnce(&Survey<'_>) -> T + Send + 'static,
) -> Result<T> {
    let view = state.view(uri.as_ref()).await?;
    let job = Job::start(state, "Checking the project", String::new());
    let monitor = job.monitor.clone();
    blocking(move || {
        let survey =
            Survey::new(&view, &monitor).map_err(|error| failure(error_message(&error)))?;
        if monitor.is_cancelled() {
            return Err(Error::request_cancelled());
        }
        Ok(answer(&survey))
    })
    .await?
}
