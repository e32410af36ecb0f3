//! The commands that let a run judge the fixes, and that apply and undo the result.

use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use hotfuse_engine::editor::{RunTuningArgs, TunedRun, TuningPlan, View};
use hotfuse_engine::tune::Progress;
use hotfuse_engine::{Monitor, Notice, Observer};
use hotfuse_report as report;
use hotfuse_report::editor::TuningView;
use tokio::sync::OwnedMutexGuard;
use tokio::time::timeout;
use tower_lsp::jsonrpc::Result;
use tower_lsp::lsp_types::{MessageType, Url};

use super::experiment::{load_recording, no_command, run_monitored};
use crate::progress::{CancelOnDrop, INTERVAL, Job};
use crate::protocol::{NoArgs, TuningProgress};
use crate::state::{State, blocking, lock};
use crate::to_proto::{error_message, failure};

pub(crate) async fn run(
    state: &Arc<State>,
    uri: Option<Url>,
    arguments: RunTuningArgs,
) -> Result<TuningView> {
    let mut last = claim(state)?;
    let project = state.view(uri.as_ref()).await?.snapshot.project.clone();
    let plan = blocking(move || TuningPlan::new(project, arguments))
        .await?
        .map_err(no_command)?;

    let mut display = Display::start(state, &plan).await;
    let log = display.log.clone();
    let monitor = display.script.0.clone();
    // The thread holds the claim, because it outlives a cancelled request.
    let work = run_monitored(state, monitor, move |console| {
        let show = |progress: Progress<'_>| {
            // What the last start of the script was doing no longer holds.
            console.monitor.describe("");
            log.add(report::tune::progress(progress));
        };
        *last = Some(plan.run(report::tune::verdict, &*log, &show, console)?);
        Ok(last)
    });
    let mut work = pin!(work);
    let last = loop {
        match timeout(INTERVAL, &mut work).await {
            Ok(done) => break done?,
            Err(_still_running) => display.update().await,
        }
    };

    let view = view_of(state, last.as_ref()).await?;
    if let Some(recording) = last.as_ref().and_then(|run| run.recording.as_ref()) {
        load_recording(state, &view.snapshot, recording);
    }
    change_last(state, last, |_, _| Ok(Vec::new())).await
}

pub(crate) async fn apply(state: &Arc<State>, _: Option<Url>, _: NoArgs) -> Result<TuningView> {
    change_last(state, claim(state)?, TunedRun::apply).await
}

pub(crate) async fn undo(state: &Arc<State>, _: Option<Url>, _: NoArgs) -> Result<TuningView> {
    change_last(state, claim(state)?, |run, view| {
        run.undo(view).map(|()| Vec::new())
    })
    .await
}

pub(super) type Claim = OwnedMutexGuard<Option<TunedRun>>;

/// Fails while a tuning is under way. A second one, or a change of the files, would spoil its runs.
pub(super) fn claim(state: &State) -> Result<Claim> {
    let claim = state.last_tuning.clone().try_lock_owned();
    claim.map_err(|_| failure("a tuning is under way; wait for it, or stop it"))
}

/// The folder that `run` tuned, as it is now.
async fn view_of(state: &State, run: Option<&TunedRun>) -> Result<View> {
    let root = run.and_then(|run| Url::from_file_path(run.root()).ok());
    state.view(root.as_ref()).await
}

/// Runs `change` on the last result, shows the warnings that it returns, and describes the result.
async fn change_last(
    state: &Arc<State>,
    mut last: Claim,
    change: fn(&mut TunedRun, &View) -> std::result::Result<Vec<String>, hotfuse_engine::Error>,
) -> Result<TuningView> {
    let view = view_of(state, last.as_ref()).await?;
    let changed = blocking(move || -> Result<_> {
        let Some(run) = last.as_mut() else {
            return Err(failure("nothing has been tuned since the server started"));
        };
        let warnings = change(run, &view).map_err(|error| failure(error_message(&error)))?;
        Ok((TuningView::new(run, &view), warnings))
    });
    let (result, warnings) = changed.await??;
    for warning in warnings {
        state.show(MessageType::WARNING, warning);
    }
    // The folders notice new verdicts, and publish their findings again.
    state.wake_folders();
    Ok(result)
}

/// What a tuning has said so far.
#[derive(Default)]
struct Log(Mutex<Vec<String>>);

impl Log {
    fn add(&self, line: String) {
        lock(&self.0).push(line);
    }
}

impl Observer for Log {
    fn notice(&self, notice: Notice) {
        if report::notice::label(&notice) == "warning" {
            self.add(format!("  warning: {}", report::notice::message(&notice)));
        }
    }

    fn while_reading<T>(&self, read: impl FnOnce(&Monitor) -> T) -> T {
        read(&Monitor::default())
    }
}

/// Shows a running tuning in the client.
struct Display<'a> {
    state: &'a State,
    job: Job,
    /// The monitor of the script's runs. They get their own, because the job's shows the whole.
    script: CancelOnDrop,
    log: Arc<Log>,
    started: Instant,
    budget: Duration,
    shown: TuningProgress,
}

impl<'a> Display<'a> {
    /// Starts the job, and announces what it will do.
    async fn start(state: &'a Arc<State>, plan: &TuningPlan) -> Self {
        let display = Self {
            state,
            job: Job::start(state, "Tuning the run", plan.redacted_command.clone()),
            script: CancelOnDrop::default(),
            log: Arc::default(),
            started: Instant::now(),
            budget: plan.options.budget.0,
            shown: TuningProgress {
                command: plan.redacted_command.clone(),
                announcement: report::tune::announcement(&plan.options),
                lines: Vec::new(),
                percent: 0,
            },
        };
        display.job.monitor.expect(100);
        if !state.features().extensions.tuning_progress {
            state.show(MessageType::INFO, display.shown.announcement.clone());
        }
        display.notify().await;
        display
    }

    /// Passes a cancellation on to the script, and the progress on to the client.
    async fn update(&mut self) {
        let (whole, script) = (&self.job.monitor, &self.script.0);
        if whole.is_cancelled() {
            script.cancel();
        }
        let lines = lock(&self.log.0).clone();
        if let Some(line) = lines.last() {
            let activity = script.activity().filter(|activity| !activity.is_empty());
            whole.describe(match activity {
                Some(activity) => format!("{} ({activity})", line.trim()),
                None => line.trim().to_owned(),
            });
        }
        let share = self.started.elapsed().div_duration_f64(self.budget);
        let percent = (share * 100.0).min(100.0) as u32;
        whole.advance(percent.saturating_sub(self.shown.percent) as usize);
        if percent != self.shown.percent || lines != self.shown.lines {
            self.shown.percent = percent;
            self.shown.lines = lines;
            self.notify().await;
        }
    }

    async fn notify(&self) {
        if self.state.features().extensions.tuning_progress {
            let progress = self.shown.clone();
            let client = &self.state.client;
            client.send_notification::<TuningProgress>(progress).await;
        }
    }
}
