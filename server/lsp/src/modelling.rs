//! Keeps the model of a folder's project current, in the background.

use std::sync::Arc;
use std::time::Instant;

use hotfuse_workspace::OpenModules;
use tokio::task::spawn_blocking;

use crate::document::Document;
use crate::folder::Folder;
use crate::state::State;
use crate::watch::{IDLE_FACTOR, MIN_INTERVAL};

/// Runs until the folder is closed. It polls, for the same reasons as the search for profiles.
pub(crate) async fn follow(state: Arc<State>, folder: Arc<Folder>) {
    let mut is_first = true;
    while let Some(snapshot) = folder.ready().await {
        let documents = state.documents_in(&folder);
        let started = Instant::now();
        let has_changed = spawn_blocking(move || snapshot.refresh_model(&open_modules(&documents)))
            .await
            .unwrap_or(false);
        if has_changed {
            state.reconsider(&folder);
            state.refresh_views();
        }
        // The first reading parses every file. Later ones only look for changes.
        let pause = if is_first {
            MIN_INTERVAL
        } else {
            MIN_INTERVAL.max(started.elapsed() * IDLE_FACTOR)
        };
        is_first = false;
        tokio::time::sleep(pause).await;
        if !state
            .folders()
            .iter()
            .any(|open| Arc::ptr_eq(open, &folder))
        {
            return;
        }
    }
}

/// Parses those that are not parsed yet, so call it from a blocking thread.
pub(crate) fn open_modules(documents: &[Arc<Document>]) -> OpenModules {
    documents
        .iter()
        .filter_map(|document| Some((document.path.clone()?, document.module())))
        .collect()
}
