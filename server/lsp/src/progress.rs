//! Long work: its progress in the client, and the ways to cancel it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use dashmap::DashMap;
use hotfuse_workspace::profile::Monitor;
use tokio::sync::oneshot;
use tower_lsp::Client;
use tower_lsp::lsp_types::notification::Progress;
use tower_lsp::lsp_types::request::WorkDoneProgressCreate;
use tower_lsp::lsp_types::{
    NumberOrString, ProgressParams, ProgressParamsValue, WorkDoneProgress, WorkDoneProgressBegin,
    WorkDoneProgressCreateParams, WorkDoneProgressEnd, WorkDoneProgressReport,
};

use crate::state::State;

const INTERVAL: Duration = Duration::from_millis(200);

/// The work under way, by its progress token.
#[derive(Default)]
pub(crate) struct Jobs {
    running: DashMap<NumberOrString, Arc<Monitor>>,
    n_started: AtomicU64,
}

impl Jobs {
    /// `None` stands for all.
    pub(crate) fn cancel(&self, token: Option<&NumberOrString>) {
        self.running
            .iter()
            .filter(|job| token.is_none_or(|token| token == job.key()))
            .for_each(|job| job.cancel());
    }
}

/// Shows as progress until it is dropped. A request that is cancelled drops it early, which stops the work.
pub(crate) struct Job {
    pub(crate) monitor: Arc<Monitor>,
    state: Arc<State>,
    token: NumberOrString,
    /// Takes whether it was cancelled.
    ending: Option<oneshot::Sender<bool>>,
}

impl Job {
    /// The work never waits for the client's answer.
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
        // Nobody listens where the client shows no progress.
        let _ = self
            .ending
            .take()
            .map(|ending| ending.send(self.monitor.is_cancelled()));
        self.monitor.cancel();
    }
}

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
