//! Shows a load's progress in the client.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use hotfuse_workspace::profile::Monitor;
use tokio::sync::oneshot;
use tower_lsp::lsp_types::notification::Progress;
use tower_lsp::lsp_types::request::WorkDoneProgressCreate;
use tower_lsp::lsp_types::{
    NumberOrString, ProgressParams, ProgressParamsValue, WorkDoneProgress, WorkDoneProgressBegin,
    WorkDoneProgressCreateParams, WorkDoneProgressEnd, WorkDoneProgressReport,
};

use crate::state::State;

const INTERVAL: Duration = Duration::from_millis(200);

/// Reports until the returned guard is dropped. The load never waits for the client's answer.
pub(crate) fn report(state: &State, monitor: Arc<Monitor>, name: String) -> Option<oneshot::Sender<()>> {
    static N_LOADS: AtomicU64 = AtomicU64::new(0);
    let client = state.features().has_progress.then(|| state.client.clone())?;
    let token = NumberOrString::String(format!("hotfuse/load/{}", N_LOADS.fetch_add(1, Ordering::Relaxed)));
    let (guard, mut done) = oneshot::channel();
    tokio::spawn(async move {
        if client
            .send_request::<WorkDoneProgressCreate>(WorkDoneProgressCreateParams { token: token.clone() })
            .await
            .is_err()
        {
            return;
        }
        let send = |progress| {
            client.send_notification::<Progress>(ProgressParams {
                token: token.clone(),
                value: ProgressParamsValue::WorkDone(progress),
            })
        };
        let (title, cancellable) = ("Reading the profile".to_owned(), Some(true));
        send(WorkDoneProgress::Begin(WorkDoneProgressBegin {
            title,
            cancellable,
            message: Some(name),
            percentage: Some(0),
        }))
        .await;
        while tokio::time::timeout(INTERVAL, &mut done).await.is_err() {
            send(WorkDoneProgress::Report(WorkDoneProgressReport {
                cancellable,
                message: None,
                percentage: Some(monitor.percent()),
            }))
            .await;
        }
        send(WorkDoneProgress::End(WorkDoneProgressEnd {
            message: monitor.is_cancelled().then(|| "cancelled".to_owned()),
        }))
        .await;
    });
    Some(guard)
}
