//! Long work: its progress in the client, and the ways to cancel it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use dashmap::DashMap;
use hotfuse_profile::Monitor;
use tokio::sync::oneshot;
use tower_lsp::Client;
use tower_lsp::lsp_types::notification::Progress;
use tower_lsp::lsp_types::request::WorkDoneProgressCreate;
use tower_lsp::lsp_types::{
    NumberOrString, ProgressParams, ProgressParamsValue, WorkDoneProgress, WorkDoneProgressBegin,
    WorkDoneProgressCreateParams, WorkDoneProgressEnd, WorkDoneProgressReport,
};

use crate::state::State;

/// How often progress is reported.
pub(crate) const INTERVAL: Duration = Duration::from_millis(200);

/// The work under way, by its progress token.
#[derive(Default)]
pub(crate) struct Jobs {
    running: DashMap<NumberOrString, Arc<Monitor>>,
    n_started: AtomicU64,
}

impl Jobs {
    pub(crate) fn cancel(&self, token: &NumberOrString) {
        if let Some(job) = self.running.get(token) {
            job.cancel();
        }
    }

    pub(crate) fn cancel_all(&self) {
        for job in &self.running {
            job.cancel();
        }
    }
}

/// Stops the work of a request that shows no progress. When the client cancels a request, the
/// request's future is dropped, and this value with it.
#[derive(Default)]
pub(crate) struct CancelOnDrop(pub(crate) Arc<Monitor>);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.cancel();
    }
}

/// Long work, which the client shows as progress until the job is dropped. A cancelled request
/// drops its job early, and that stops the work.
pub(crate) struct Job {
    pub(crate) monitor: Arc<Monitor>,
    state: Arc<State>,
    token: NumberOrString,
    /// Tells the task that shows the progress that the job has ended, and whether it was cancelled.
    ending: Option<oneshot::Sender<bool>>,
}

impl Job {
    /// Starts a job and returns at once. The work never waits for the client to set up its progress
    /// display.
    pub(crate) fn start(state: &Arc<State>, title: &str, subject: String) -> Self {
        let token = NumberOrString::String(format!(
            "hotfuse/job/{}",
            state.jobs.n_started.fetch_add(1, Ordering::Relaxed)
        ));
        let monitor = Arc::new(Monitor::default());
        let (ending, done) = oneshot::channel();
        state.jobs.running.insert(token.clone(), monitor.clone());
        if state.features().has_progress {
            let begin = WorkDoneProgressBegin {
                title: title.to_owned(),
                cancellable: Some(true),
                message: Some(subject),
                percentage: Some(0),
            };
            tokio::spawn(show(
                state.client.clone(),
                token.clone(),
                begin,
                monitor.clone(),
                done,
            ));
        }
        Self {
            monitor,
            state: state.clone(),
            token,
            ending: Some(ending),
        }
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        self.state.jobs.running.remove(&self.token);
        if let Some(ending) = self.ending.take() {
            // Sending fails if the client shows no progress, because then no task listens.
            let _ = ending.send(self.monitor.is_cancelled());
        }
        self.monitor.cancel();
    }
}

/// Reports a job's progress to the client until `done` says that the job has ended.
async fn show(
    client: Client,
    token: NumberOrString,
    begin: WorkDoneProgressBegin,
    monitor: Arc<Monitor>,
    mut done: oneshot::Receiver<bool>,
) {
    if client
        .send_request::<WorkDoneProgressCreate>(WorkDoneProgressCreateParams {
            token: token.clone(),
        })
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
    send(WorkDoneProgress::Begin(begin)).await;
    let was_cancelled = loop {
        if let Ok(ending) = tokio::time::timeout(INTERVAL, &mut done).await {
            break ending.unwrap_or(true);
        }
        let report = WorkDoneProgressReport {
            cancellable: Some(true),
            message: monitor.activity(),
            percentage: Some(monitor.percent()),
        };
        send(WorkDoneProgress::Report(report)).await;
    };
    send(WorkDoneProgress::End(WorkDoneProgressEnd {
        message: was_cancelled.then(|| "cancelled".to_owned()),
    }))
    .await;
}
