//! The command that compares two profiles.

use std::path::PathBuf;
use std::sync::Arc;

use hotfuse_engine::compare::compare_in_project;
use hotfuse_engine::editor::cache_page;
use hotfuse_report::compare::{ComparisonDocument, html};
use serde::{Deserialize, Serialize};
use tower_lsp::jsonrpc::{Error, Result};
use tower_lsp::lsp_types::Url;
use ts_rs::TS;

use crate::progress::Job;
use crate::state::{State, blocking};
use crate::to_proto::{error_message, failure};

/// The paths of two profiles, from the folder's root. By default, the two newest are compared.
#[derive(Deserialize, TS)]
#[ts(optional_fields)]
pub(crate) struct CompareArgs {
    before: Option<String>,
    after: Option<String>,
}

#[derive(Serialize, TS)]
#[serde(rename_all = "camelCase")]
pub(crate) struct CompareAnswer {
    #[serde(flatten)]
    document: ComparisonDocument,
    /// The full report as a page, if the cache folder could take it.
    html_path: Option<PathBuf>,
}

pub(crate) async fn compare(
    state: &Arc<State>,
    uri: Option<Url>,
    arguments: CompareArgs,
) -> Result<CompareAnswer> {
    let snapshot = state.view(uri.as_ref()).await?.snapshot;
    let named = [arguments.before, arguments.after].map(|path| {
        // Editors send an empty string for what was left blank.
        let path = path.filter(|path| !path.trim().is_empty())?;
        Some(snapshot.root().join(path.trim()))
    });
    let job = Job::start(state, "Comparing", "two profiles".to_owned());
    let monitor = job.monitor.clone();
    blocking(
        move || match compare_in_project(&snapshot.project, named, &monitor) {
            Ok(comparison) => Ok(CompareAnswer {
                document: ComparisonDocument::new(&comparison),
                html_path: cache_page("hotfuse-comparison.html", &html(&comparison)),
            }),
            Err(_) if monitor.is_cancelled() => Err(Error::request_cancelled()),
            Err(error) => Err(failure(error_message(&error))),
        },
    )
    .await?
}
