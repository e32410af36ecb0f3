//! The commands that record a run and verify fixes, and what they share with [`super::tuning`].

use std::path::Path;
use std::pin::pin;
use std::sync::{Arc, Mutex, mpsc};

use hotfuse_engine::Monitor;
use hotfuse_engine::editor::{ProfileChoice, Snapshot, resolve_uri};
use hotfuse_engine::job::{Consent, Console, LargeCopy, Tail};
use hotfuse_engine::record::{
    NoCommand, RecordAnswer, RecordArgs, RecordPlan, Recorded, folder_to_select,
};
use hotfuse_engine::verify::{FixStatus, Verification, VerifyArgs, VerifyPlan};
use hotfuse_report as report;
use tokio::time::timeout;
use tower_lsp::jsonrpc::{Error, Result};
use tower_lsp::lsp_types::{MessageActionItem, MessageType, Url};

use crate::progress::{INTERVAL, Job};
use crate::protocol::RecordingProgress;
use crate::state::{State, blocking, lock};
use crate::to_proto::{error_message, failure};

pub(crate) async fn record(
    state: &Arc<State>,
    uri: Option<Url>,
    arguments: RecordArgs,
) -> Result<RecordAnswer> {
    let snapshot = state.view(uri.as_ref()).await?.snapshot;
    let project = snapshot.project.clone();
    let plan = blocking(move || RecordPlan::for_editor(project, arguments))
        .await?
        .map_err(no_command)?;
    let recorded = run_recording(state, plan).await?;
    for warning in &recorded.warnings {
        state.show(MessageType::WARNING, report::record::warning(warning));
    }

    load_recording(state, &snapshot, &recorded.manifest.folder);
    Ok(RecordAnswer::new(&recorded, &snapshot))
}

/// Runs the recording, and keeps the client up to date on its step and its output.
async fn run_recording(state: &Arc<State>, plan: RecordPlan) -> Result<Recorded> {
    let command = plan.redacted_command();
    let job = Job::start(state, "Recording", command.clone());
    let tail = Arc::new(Mutex::new(Tail::default()));
    let written = tail.clone();
    let mut work = pin!(run_monitored(state, job.monitor.clone(), move |console| {
        let echo = &|_, text: &str| lock(&written).add(text);
        plan.run(Console { echo, ..console })
    }));
    let mut shown = RecordingProgress::default();
    loop {
        let progress = RecordingProgress {
            command: command.clone(),
            activity: job.monitor.activity().unwrap_or_default(),
            output: lock(&tail).text(),
        };
        if progress != shown && state.features().extensions.recording_progress {
            shown = progress.clone();
            let client = &state.client;
            client
                .send_notification::<RecordingProgress>(progress)
                .await;
        }
        if let Ok(done) = timeout(INTERVAL, &mut work).await {
            return done;
        }
    }
}

/// Makes the folder of `snapshot` show the new recording in the folder `recording`.
pub(super) fn load_recording(state: &State, snapshot: &Snapshot, recording: &Path) {
    if let Some(folder) = folder_to_select(&snapshot.project, recording) {
        let choice = ProfileChoice {
            profile: Some(folder),
            ..ProfileChoice::default()
        };
        state.select_profile(Some(snapshot.root()), choice);
    }
    for folder in state.folders() {
        if recording.starts_with(&folder.root) {
            folder.request_reload();
        }
    }
}

/// The error for a request without a usable command. If no command is known, the error's data tells
/// the editor to ask the user for a command.
pub(super) fn no_command(reason: NoCommand) -> Error {
    match reason {
        NoCommand::Malformed(error) => Error::invalid_params(error.to_string()),
        NoCommand::Unknown(request) => Error {
            data: serde_json::to_value(&request).ok(),
            ..failure(report::record::command_request(&request))
        },
    }
}

pub(crate) async fn verify(
    state: &Arc<State>,
    uri: Option<Url>,
    arguments: VerifyArgs,
) -> Result<Verification> {
    let view = state.view(uri.as_ref()).await?;
    let mut file = None;
    let mut subject = "all fixes".to_owned();
    if arguments.all != Some(true) {
        let Some(path) = uri.as_ref().and_then(resolve_uri) else {
            return Err(Error::invalid_params("open the file whose fixes to verify"));
        };
        subject = path.file_name().unwrap_or_default().display().to_string();
        file = Some(path);
    }
    let job = Job::start(state, "Verifying", subject);
    let verification = run_monitored(state, job.monitor.clone(), move |console| {
        VerifyPlan::for_editor(&view, file.as_deref(), arguments)?
            .run(report::verify::verdict, console)
    })
    .await?;

    if let Some(warning) = report::verify::storing_warning(&verification) {
        state.show(MessageType::WARNING, warning);
    }
    // The folders notice the new verdicts, and publish their findings again.
    state.wake_folders();
    let is_bad_news = [FixStatus::Failed, FixStatus::Slower, FixStatus::Unchecked]
        .into_iter()
        .any(|status| verification.has(status));
    let kind = if is_bad_news {
        MessageType::WARNING
    } else {
        MessageType::INFO
    };
    state.show(kind, report::verify::message(&verification));
    Ok(verification)
}

/// Runs `work` on a blocking thread, with a console that reports to `monitor` and to the client.
pub(super) async fn run_monitored<T: Send + 'static>(
    state: &Arc<State>,
    monitor: Arc<Monitor>,
    work: impl FnOnce(Console<'_>) -> std::result::Result<T, hotfuse_engine::Error> + Send + 'static,
) -> Result<T> {
    let lent = monitor.clone();
    let state = state.clone();
    let result = blocking(move || {
        work(Console {
            note_credentials: &|skipped| {
                let note = report::job::skipped_credentials(skipped);
                state.show(MessageType::INFO, without_links(&note));
            },
            ask_to_copy: &|copy, monitor| ask_to_copy(&state, copy, monitor),
            ..Console::unattended(&lent)
        })
    })
    .await?;
    match result {
        Ok(value) => Ok(value),
        Err(_) if monitor.is_cancelled() => Err(Error::request_cancelled()),
        Err(error) => {
            let message = format!("{}\n\n{}", error_message(&error), error.process_output());
            Err(failure(message.trim_end()))
        }
    }
}

/// Asks in a dialog whether to make a large copy. If the user dismisses the dialog, or the client
/// cannot show it, the answer is no.
fn ask_to_copy(state: &State, copy: &LargeCopy, monitor: &Monitor) -> Consent {
    const AGREE: &str = "Copy";
    let question = without_links(&format!("hotfuse: {}", report::job::copy_question(copy)));
    let actions = [AGREE, "Cancel"].map(|title| MessageActionItem {
        title: title.to_owned(),
        properties: Default::default(),
    });
    let client = state.client.clone();
    let (sender, answer) = mpsc::channel();
    tokio::spawn(async move {
        let chosen = client
            .show_message_request(MessageType::WARNING, question, Some(actions.into()))
            .await;
        match chosen {
            Ok(Some(action)) if action.title == AGREE => sender.send(Consent::Given),
            _ => sender.send(Consent::Refused),
        }
    });
    Consent::wait_for(&answer, monitor)
}

/// Breaks up Markdown links in `message`. VS Code turns `[text](command:..)` in a message into a
/// link, even inside a file's name.
fn without_links(message: &str) -> String {
    message.replace("](", "] (")
}
