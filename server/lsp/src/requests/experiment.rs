//! The commands that record, verify and compare. Only these ever run the project's code.

use std::path::Path;
use std::sync::{Arc, mpsc};

use hotfuse_engine::editor::{Analysis, ProfileChoice, Snapshot};
use hotfuse_experiment::{
    Candidate, Consent, Console, LargeCopy, Outcome, RecordOptions, Redacted, Status, VerifyOptions,
};
use hotfuse_workspace::profile::Monitor;
use hotfuse_workspace::rules::Finding;
use hotfuse_workspace::{
    FileDiagnostics, Manifest, Project, Selection, absolute, join_command, split_command,
};
use serde_json::{Value, json};
use tower_lsp::jsonrpc::{Error, Result};
use tower_lsp::lsp_types::{Command, MessageActionItem, MessageType};

use crate::progress::Job;
use crate::state::{State, blocking};
use crate::to_proto::failure;

pub(crate) const RECORD: &str = "hotfuse.record";
pub(crate) const VERIFY: &str = "hotfuse.verify";

type Failure = hotfuse_experiment::Error;

pub(crate) async fn record(state: &Arc<State>, argument: &Value) -> Result<Option<Value>> {
    let snapshot = state.view(uri_in(argument).as_ref()).await?.snapshot;
    let project = snapshot.project.clone();
    let loaded = snapshot
        .costs
        .as_ref()
        .map(|costs| costs.run().path.clone());
    let given = text(argument, "command")
        .map(|line| split_command(&line))
        .transpose()
        .map_err(|error| Error::invalid_params(error.to_string()))?;
    let command = given
        .or_else(|| project.settings.command.clone())
        .filter(|command| !command.is_empty());
    let last = {
        let project = project.clone();
        blocking(move || newest_manifest(&project)).await?
    };
    let options = choose_command(&project, command, last)?;
    let remote = text(argument, "remote")
        .or(project.settings.remote.clone())
        .or(options.remote.clone());
    let options = RecordOptions {
        remote,
        activates_environment: true,
        ..options
    };
    let subject = Redacted::new(&options.command).words.join(" ");
    let recorded = run_job(state, "Recording", subject, move |console| {
        hotfuse_experiment::record(&project, &options, console)
    })
    .await?;
    recorded
        .warnings
        .iter()
        .for_each(|warning| state.show(MessageType::WARNING, warning.clone()));
    let folder = recorded.manifest.folder;
    // A profile that was chosen by name would stay loaded.
    if !folder.starts_with(absolute(snapshot.project.profile_path())) {
        state.select_profile(ProfileChoice {
            profile: Some(snapshot.project.recordings_folder()),
            ..ProfileChoice::default()
        });
    }
    state
        .folders()
        .iter()
        .filter(|open| folder.starts_with(&open.root))
        .for_each(|open| open.request_reload());
    Ok(Some(json!({ "path": folder, "previous": loaded })))
}

fn newest_manifest(project: &Project) -> Option<Manifest> {
    let selections = Selection::all_at(&project.root, project).ok()?;
    selections
        .iter()
        .find_map(|selection| Manifest::around(selection.path())?.ok())
}

/// Without a `command`, that of the `last` recording. One whose secrets were taken out has to be given again.
fn choose_command(
    project: &Project,
    command: Option<Vec<String>>,
    last: Option<Manifest>,
) -> Result<RecordOptions> {
    match (command, last) {
        (Some(command), Some(last))
            if last.is_command_redacted && Redacted::new(&command).words == last.command =>
        {
            Ok(in_same_place(project, command, &last))
        }
        (Some(command), _) => Ok(RecordOptions::new(command, project.root.clone())),
        (None, Some(last)) if last.is_command_redacted => Err(Error {
            data: Some(
                json!({ "needsCommand": true, "redactedCommand": join_command(&last.command) }),
            ),
            ..failed(Failure::new(
                "the last command held a secret, which its recording does not keep",
                "give the command again",
            ))
        }),
        (None, Some(last)) => Ok(in_same_place(project, last.command.clone(), &last)),
        (None, None) => Err(Error {
            data: Some(json!({ "needsCommand": true })),
            ..failed(Failure::new(
                "there is no command to record",
                "give one, such as `python train.py`, or set `command`",
            ))
        }),
    }
}

/// In the folder and on the host of the `last` recording.
fn in_same_place(project: &Project, command: Vec<String>, last: &Manifest) -> RecordOptions {
    let folder = [
        last.root.join(&last.working_folder),
        project.root.join(&last.working_folder),
    ]
    .into_iter()
    .find(|folder| folder.starts_with(&project.root) && folder.is_dir());
    RecordOptions {
        remote: last.remote.clone(),
        ..RecordOptions::new(command, folder.unwrap_or(project.root.clone()))
    }
}

/// What the code action beside a fix runs.
pub(crate) fn verify_command(analysis: &Analysis, finding: &Finding) -> Option<Command> {
    finding
        .fix()
        .filter(|_| analysis.snapshot.costs.is_some())?;
    let argument = json!({ "uri": analysis.uri, "rule": finding.rule, "line": analysis.module.line(finding.range.start) });
    Some(Command::new(
        format!("Verify the fix for {}", finding.rule),
        VERIFY.to_owned(),
        Some(vec![argument]),
    ))
}

/// One file's fixes, or with `all` those that the `tune` command lists.
pub(crate) async fn verify(state: &Arc<State>, argument: &Value) -> Result<Option<Value>> {
    let view = state.view(uri_in(argument).as_ref()).await?;
    let path = uri_in(argument)
        .and_then(|uri| uri.to_file_path().ok())
        .map(|path| absolute(&path));
    let path = match argument["all"].as_bool() {
        Some(true) => None,
        _ => {
            Some(path.ok_or_else(|| Error::invalid_params("open the file whose fixes to verify"))?)
        }
    };
    let costs = view.snapshot.costs.clone().ok_or_else(|| {
        failed(Failure::new(
            "no profile is loaded, so the shapes are unknown",
            "record one first",
        ))
    })?;
    let rule = text(argument, "rule");
    let line = argument["line"].as_u64();
    let remote = text(argument, "remote");
    let subject = path
        .as_deref()
        .and_then(Path::file_name)
        .map(|name| name.to_string_lossy().into_owned());
    let job = move |console: Console<'_>| {
        let Snapshot {
            project, checker, ..
        } = &*view.snapshot;
        let open = view.open_modules();
        let files = match path {
            Some(path) => Vec::from_iter(FileDiagnostics::new(&path, checker, Some(&costs), &open)),
            None => project.survey(checker, Some(&costs), &open, &Monitor::default())?,
        };
        let candidates = files.iter().flat_map(
            |FileDiagnostics {
                 path,
                 module,
                 findings,
                 ..
             }| {
                let is_wanted = |finding: &Finding| {
                    let lines = u64::from(module.line(finding.range.start))
                        ..=module.line(finding.range.end).into();
                    rule.as_ref().is_none_or(|rule| *rule == finding.rule)
                        && match line {
                            Some(line) => lines.contains(&line),
                            None => findings.iter().any(|listed| listed.range == finding.range),
                        }
                };
                let measured = costs.measured_anywhere(path, module);
                Candidate::all_in(
                    path,
                    &checker.file(Some(path), measured.as_ref()),
                    module,
                    is_wanted,
                )
            },
        );
        let candidates = candidates.collect();
        // The device is where the profile was recorded.
        let remote = remote
            .or(project.settings.remote.clone())
            .or_else(|| costs.run().manifest.as_ref()?.remote.clone());
        let options = VerifyOptions {
            target: checker.platform.target,
            python: None,
            remote,
            script: None,
        };
        hotfuse_experiment::verify(project, costs.run(), candidates, &options, console)
    };
    let (outcomes, warning) = run_job(
        state,
        "Verifying",
        subject.unwrap_or("all fixes".to_owned()),
        job,
    )
    .await?;
    warning
        .iter()
        .for_each(|error| state.show(MessageType::WARNING, format!("{error}; {}", error.remedy)));
    state
        .folders()
        .iter()
        .for_each(|folder| folder.wake.notify_one());

    let message = match &outcomes[..] {
        [] => "there is no fix to verify here".to_owned(),
        [only] => only.verdict(),
        all => format!(
            "{} fixes: {}. Each finding has its verdict.",
            all.len(),
            Outcome::tally(all)
        ),
    };
    let is_bad_news = outcomes.iter().any(|outcome| {
        matches!(
            outcome.status,
            Status::Failed | Status::Slower | Status::Unchecked
        )
    });
    state.show(
        if is_bad_news {
            MessageType::WARNING
        } else {
            MessageType::INFO
        },
        message,
    );
    Ok(Some(
        json!({ "results": outcomes.iter().map(|outcome| outcome.json()).collect::<Value>() }),
    ))
}

fn uri_in(argument: &Value) -> Option<tower_lsp::lsp_types::Url> {
    argument["uri"].as_str()?.parse().ok()
}

/// Cancelling the progress or the request ends the job's processes.
async fn run_job<T: Send + 'static>(
    state: &Arc<State>,
    title: &str,
    subject: String,
    work: impl FnOnce(Console<'_>) -> std::result::Result<T, Failure> + Send + 'static,
) -> Result<T> {
    let job = Job::start(state, title, subject);
    let monitor: Arc<Monitor> = job.monitor.clone();
    let state = state.clone();
    let result = blocking(move || {
        work(Console {
            monitor: &monitor,
            echo: &|_, _| {},
            note: &|note| state.show(MessageType::INFO, without_links(note)),
            ask_to_copy: &|copy, monitor| ask_to_copy(&state, copy, monitor),
            is_interactive: false,
        })
    })
    .await?;
    result.map_err(|error| {
        if job.monitor.is_cancelled() {
            Error::request_cancelled()
        } else {
            failed(error)
        }
    })
}

/// A client that dismisses the question, or cannot show it, refuses.
fn ask_to_copy(state: &State, copy: &LargeCopy, monitor: &Monitor) -> Consent {
    const AGREE: &str = "Copy";
    let question = format!(
        "hotfuse: copy {} to {}? {}",
        copy.size(),
        copy.destination,
        copy.listing().join("; ")
    );
    let actions = [AGREE, "Cancel"].map(|title| MessageActionItem {
        title: title.to_owned(),
        properties: Default::default(),
    });
    let client = state.client.clone();
    let (sender, answer) = mpsc::channel();
    tokio::spawn(async move {
        let chosen = client
            .show_message_request(
                MessageType::WARNING,
                without_links(&question),
                Some(actions.into()),
            )
            .await;
        match chosen {
            Ok(Some(action)) if action.title == AGREE => sender.send(Consent::Given),
            _ => sender.send(Consent::Refused),
        }
    });
    Consent::wait_for(&answer, monitor)
}

/// VS Code would make a link of `[text](command:..)` in a file's name.
fn without_links(message: &str) -> String {
    message.replace("](", "] (")
}

/// Editors send an empty string for what was left blank.
fn text(argument: &Value, key: &str) -> Option<String> {
    argument[key]
        .as_str()
        .map(str::trim)
        .filter(|text| !text.is_empty())
        .map(str::to_owned)
}

fn failed(error: Failure) -> Error {
    failure(format!("{error}; {}\n\n{}", error.remedy, error.output).trim_end())
}
