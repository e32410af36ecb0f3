//! The commands that give the [views](crate::views), and the one that moves among hotspots.

use std::sync::Arc;

use serde_json::{Value, json};
use tower_lsp::jsonrpc::{Error, Result};
use tower_lsp::lsp_types::{Command, Location, MessageType, Url};

use crate::progress::Job;
use crate::state::{State, blocking, lock};
use crate::views::hotspots::Hotspots;
use crate::views::{View, heat, status, tune, uri_in};

const STATUS: &str = "hotfuse.status";
const PROFILES: &str = "hotfuse.profiles";
const HEAT: &str = "hotfuse.heat";
const HOTSPOTS: &str = "hotfuse.hotspots";
const GO_TO_HOTSPOT: &str = "hotfuse.goToHotspot";
const TUNE: &str = "hotfuse.tune";
const TUNE_EDIT: &str = "hotfuse.tuneEdit";
pub(crate) const ALL: &[&str] = &[
    STATUS,
    PROFILES,
    HEAT,
    HOTSPOTS,
    GO_TO_HOTSPOT,
    TUNE,
    TUNE_EDIT,
];

/// To the hottest expression of all, or to the one at `location`.
pub(crate) fn go_to_hotspot(title: String, uri: &Url, location: Option<Location>) -> Command {
    let argument =
        json!({ "uri": uri, "range": location.map(|location| location.range), "step": 0 });
    Command::new(title, GO_TO_HOTSPOT.to_owned(), Some(vec![argument]))
}

/// `name` must be one of [`ALL`].
pub(crate) async fn execute(
    state: &Arc<State>,
    name: &str,
    argument: Value,
) -> Result<Option<Value>> {
    if name == HEAT {
        let uri = uri_in(&argument).ok_or_else(|| Error::invalid_params("it needs a `uri`"))?;
        return state
            .with_analysis(&uri, |analysis, features| {
                Some(heat::shades(analysis, features))
            })
            .await;
    }
    let view = View::new(state, &argument).await?;
    Ok(Some(match name {
        STATUS => {
            let folder = state
                .folders()
                .into_iter()
                .find(|folder| folder.root == view.snapshot.project.root);
            status::status(
                &view,
                &folder
                    .map(|folder| lock(&folder.loading).clone())
                    .unwrap_or_default(),
            )
        }
        PROFILES => blocking(move || status::profiles(&view)).await?,
        HOTSPOTS => {
            json!(blocking(move || Hotspots::new(&view).map(|hotspots| hotspots.to_json())).await?)
        }
        GO_TO_HOTSPOT => {
            let from = uri_in(&argument)
                .zip(serde_json::from_value(argument["range"].clone()).ok())
                .map(|(uri, range)| Location::new(uri, range));
            let step = argument["step"].as_i64().unwrap_or(1);
            let found = blocking(move || match from {
                Some(from) if step == 0 => Some(from),
                _ => Hotspots::new(&view)?.neighbour(from.as_ref(), step),
            });
            let found = found.await?;
            match &found {
                Some(location) => {
                    state.reveal(location.uri.clone(), Some(location.range), "the hotspot")
                }
                None => state.show(
                    MessageType::INFO,
                    "no expression in this project has a measured cost".to_owned(),
                ),
            }
            json!(found)
        }
        TUNE => {
            let job = Job::start(state, "Checking the project", String::new());
            let monitor = job.monitor.clone();
            blocking(move || tune::checks(&view, &monitor)).await??
        }
        _ => {
            let ids: Vec<String> = serde_json::from_value(argument["ids"].clone())
                .map_err(|error| Error::invalid_params(format!("`ids`: {error}")))?;
            blocking(move || tune::edit(&view, &ids)).await??
        }
    }))
}
