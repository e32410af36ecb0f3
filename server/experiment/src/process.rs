//! The one place where hotfuse starts a process.
//!
//! [`run`] waits until the process ends or the job is cancelled. The process never outlives
//! hotfuse: see [`watchdog`](crate::watchdog).

use std::io;
use std::process::{Child, ChildStdin, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::console::Console;
use crate::error::Error;
use crate::transcript::Transcript;
use crate::watchdog;

const POLL_INTERVAL: Duration = Duration::from_millis(30);
/// How long a cancelled process may take to end before it is killed. The watchdog finishes its own
/// shutdown in less time than this.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(8);
/// How long to keep reading after the process has ended. Waiting for the pipes to close is not an
/// option, because a shared ssh connection can hold them open forever.
const PIPE_DRAIN_TIMEOUT: Duration = Duration::from_millis(500);

/// How a process is stopped when its job is cancelled.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum KillMode {
    /// A watchdog ends the process and all its descendants. This mode is for the user's code.
    Group,
    /// The process ends by itself when its standard input closes, as a job behind ssh does.
    Input,
    /// Only the process is killed. It stays in the terminal's process group, where ssh can ask for
    /// a password.
    Alone,
}

/// A process that has ended.
#[derive(Debug)]
pub struct Finished {
    pub status: ExitStatus,
    /// The last lines of standard output and standard error, interleaved.
    pub tail: String,
    /// Whether the process was ended because the console's deadline had passed.
    pub(crate) has_timed_out: bool,
    messages: Vec<Value>,
}

impl Finished {
    /// The process's [messages to hotfuse](crate::transcript::MARKER) that have the form of `T`.
    pub(crate) fn messages<T: DeserializeOwned>(&self) -> impl Iterator<Item = T> {
        self.messages
            .iter()
            .filter_map(|message| T::deserialize(message).ok())
    }
}

/// Runs `command` to its end. A non-zero exit status is not an error, but a cancellation is.
pub(crate) fn run(
    mut command: Command,
    kill_mode: KillMode,
    console: Console<'_>,
) -> Result<Finished, Error> {
    let program = command.get_program().to_string_lossy().into_owned();
    let failed = |error| cannot_run(&program, &error);

    let mut process = Running::start(&mut command, kill_mode).map_err(failed)?;
    let mut transcript = Transcript::new(&mut process.child, console);
    let mut has_timed_out = false;
    let status = loop {
        transcript.listen(POLL_INTERVAL);
        has_timed_out |= console.deadline.is_some_and(|end| Instant::now() >= end);
        if has_timed_out || console.monitor.is_cancelled() {
            process.stop();
        }
        if let Some(status) = process.child.try_wait().map_err(failed)? {
            break status;
        }
    };
    process.end_descendants().map_err(failed)?;
    transcript.listen(PIPE_DRAIN_TIMEOUT);

    if console.monitor.is_cancelled() {
        return Err(Error::cancelled());
    }
    Ok(Finished {
        status,
        tail: transcript.tail.text(),
        has_timed_out,
        messages: transcript.messages,
    })
}

struct Running {
    child: Child,
    watchdog: Option<Child>,
    /// The pipe whose closing ends the job: the watchdog's standard input, or the child's own.
    /// The operating system also closes it if hotfuse is killed.
    lifeline: Option<ChildStdin>,
    /// When to kill a child that was told to stop and has not.
    kill_at: Option<Instant>,
}

impl Running {
    fn start(command: &mut Command, kill_mode: KillMode) -> io::Result<Self> {
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        command.stdin(match kill_mode {
            KillMode::Input => Stdio::piped(),
            KillMode::Group | KillMode::Alone => Stdio::null(),
        });
        let (mut child, mut watchdog) = match kill_mode {
            KillMode::Group => watchdog::spawn_watched(command)?,
            KillMode::Input | KillMode::Alone => (watchdog::spawn_unwatched(command)?, None),
        };
        let lifeline = watchdog.as_mut().unwrap_or(&mut child).stdin.take();
        Ok(Self {
            child,
            watchdog,
            lifeline,
            kill_at: None,
        })
    }

    /// Stops the child in stages. The first call closes the `lifeline` pipe, and a call after the
    /// shutdown timeout kills the child. If there is no such pipe, the first call kills the child.
    fn stop(&mut self) {
        if let Some(lifeline) = self.lifeline.take() {
            drop(lifeline);
            self.kill_at = Some(Instant::now() + SHUTDOWN_TIMEOUT);
        }
        if self.kill_at.is_none_or(|kill_at| Instant::now() >= kill_at) {
            // Killing fails if the child has just ended by itself, which is fine.
            let _ = self.child.kill();
        }
    }

    /// Ends whatever the child left running, such as a data loader's workers.
    fn end_descendants(self) -> io::Result<()> {
        drop(self.lifeline);
        if let Some(mut watchdog) = self.watchdog {
            watchdog.wait()?;
        }
        Ok(())
    }
}

fn cannot_run(program: &str, error: &io::Error) -> Error {
    match error.kind() {
        io::ErrorKind::NotFound => Error::new(
            format!("`{program}` was not found"),
            "install it, or give its full path",
        ),
        _ => Error::new(
            format!("`{program}` cannot be run: {error}"),
            "check that it is an executable program",
        ),
    }
}
