//! Runs a process to its end, or until it is cancelled. It never outlives hotfuse.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, Read};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::time::{Duration, Instant};

use hotfuse_workspace::profile::Monitor;
use serde_json::Value;

use crate::consent::Consent;
use crate::ending::{self, Mark};
use crate::error::Error;
use crate::remote::LargeCopy;

/// Our Python and our remote shell begin a line of JSON for us with this.
pub(crate) const MARKER: &str = "@hotfuse ";
const N_TAIL_LINES: usize = 30;
const MAX_LINE_BYTES: usize = 1 << 16;
const POLL: Duration = Duration::from_millis(30);
/// For a process to end once it has been told to. Longer than the watchdog takes.
const GRACE: Duration = Duration::from_secs(8);
/// For the pipes to close after that. A shared ssh connection may hold them for good.
const PIPE_DRAIN_TIMEOUT: Duration = Duration::from_millis(500);

/// Who watches a job.
#[derive(Clone, Copy)]
pub struct Console<'a> {
    pub monitor: &'a Monitor,
    /// Takes each line that the user's command prints, with its ending.
    pub echo: &'a dyn Fn(Stream, &str),
    /// Takes what hotfuse itself has to tell while the job runs.
    pub note: &'a dyn Fn(&str),
    /// Shows what would be copied, and waits for the user's answer or for the job to be cancelled.
    pub ask_to_copy: &'a dyn Fn(&LargeCopy, &Monitor) -> Consent,
    /// Whether ssh may ask for a password on the terminal.
    pub is_interactive: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stream {
    Output,
    Errors,
}

#[derive(Debug)]
pub struct Finished {
    pub status: ExitStatus,
    /// The last lines of both streams.
    pub tail: String,
    pub(crate) messages: Vec<Value>,
}

/// How a process is stopped.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum KillMode {
    /// With all that it has started.
    Group,
    /// It ends by itself when its standard input closes.
    Input,
    /// Alone. It stays in the terminal's group, where it can ask for a password.
    Alone,
}

impl Console<'_> {
    pub(crate) fn silent(self) -> Self {
        Self {
            echo: &|_, _| {},
            ..self
        }
    }
}

pub(crate) fn run(
    mut command: Command,
    leash: KillMode,
    console: Console<'_>,
) -> Result<Finished, Error> {
    let program = command.get_program().to_string_lossy().into_owned();
    let failed = |error: io::Error| match error.kind() {
        io::ErrorKind::NotFound => Error::new(
            format!("`{program}` was not found"),
            "install it, or give its full path",
        ),
        _ => Error::new(
            format!("`{program}` cannot be run: {error}"),
            "check that it is an executable program",
        ),
    };
    command.stdin(if leash == KillMode::Input {
        Stdio::piped()
    } else {
        Stdio::null()
    });
    command.stdout(Stdio::piped()).stderr(Stdio::piped());
    #[cfg(unix)]
    if leash == KillMode::Group {
        std::os::unix::process::CommandExt::process_group(&mut command, 0);
    }
    let (mut child, mut watchdog) = if leash == KillMode::Group {
        let (child, mark) = ending::spawn_marked(&mut command).map_err(failed)?;
        let watchdog = watchdog(&child, mark);
        (child, watchdog)
    } else {
        (ending::spawn_unmarked(&mut command).map_err(failed)?, None)
    };
    let mut lifeline = child
        .stdin
        .take()
        .or_else(|| watchdog.as_mut()?.stdin.take());
    let mut transcript = Transcript::new(&mut child, console);
    let mut deadline = None;
    let status = loop {
        transcript.listen(POLL);
        if console.monitor.is_cancelled() && deadline.is_none() {
            deadline = Some(
                Instant::now()
                    + if lifeline.take().is_some() {
                        GRACE
                    } else {
                        Duration::ZERO
                    },
            );
        }
        if deadline.is_some_and(|deadline| Instant::now() >= deadline) {
            // It may have ended just now.
            let _ = child.kill();
        }
        if let Some(status) = child.try_wait().map_err(failed)? {
            break status;
        }
    };
    // What the command left running, such as a data loader's workers, goes with it.
    drop(lifeline);
    if let Some(mut watchdog) = watchdog {
        watchdog.wait().map_err(failed)?;
    }
    transcript.listen(PIPE_DRAIN_TIMEOUT);
    match console.monitor.is_cancelled() {
        true => Err(Error::cancelled()),
        false => Ok(Finished {
            status,
            tail: transcript.tail.into_iter().collect(),
            messages: transcript.messages,
        }),
    }
}

/// A shell that ends the job of `child` when its standard input closes.
#[cfg(unix)]
fn watchdog(child: &Child, mark: Option<Mark>) -> Option<Child> {
    use std::os::unix::process::CommandExt;

    let mark = mark.map(|mark| mark.to_string()).unwrap_or_default();
    let script = format!(
        "mark={mark}; group=-{}; {}{}",
        child.id(),
        ending::SHELL_FUNCTIONS,
        ending::END_ON_HANG_UP
    );
    let mut command = Command::new("/bin/sh");
    command.args(["-c", &script]).process_group(0);
    command
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    ending::spawn_unmarked(&mut command).ok()
}

#[cfg(not(unix))]
fn watchdog(_: &Child, _: Option<Mark>) -> Option<Child> {
    None
}

struct Transcript<'a> {
    lines: Receiver<(Stream, String)>,
    console: Console<'a>,
    tail: VecDeque<String>,
    messages: Vec<Value>,
}

impl<'a> Transcript<'a> {
    fn new(child: &mut Child, console: Console<'a>) -> Self {
        let (sender, lines) = channel();
        child
            .stdout
            .take()
            .into_iter()
            .for_each(|pipe| forward(pipe, Stream::Output, sender.clone()));
        child
            .stderr
            .take()
            .into_iter()
            .for_each(|pipe| forward(pipe, Stream::Errors, sender.clone()));
        Self {
            lines,
            console,
            tail: VecDeque::new(),
            messages: Vec::new(),
        }
    }

    /// For this long, or for a moment once the pipes have closed.
    fn listen(&mut self, duration: Duration) {
        let end = Instant::now() + duration;
        while Instant::now() < end {
            match self.lines.recv_timeout(end - Instant::now().min(end)) {
                Ok((stream, line)) => self.take(stream, &line),
                Err(RecvTimeoutError::Timeout) => return,
                Err(RecvTimeoutError::Disconnected) => {
                    return std::thread::sleep(Duration::from_millis(2));
                }
            }
        }
        // A slow terminal must not cost the lines that have arrived.
        for (stream, line) in self
            .lines
            .try_iter()
            .take(MAX_LINE_BYTES)
            .collect::<Vec<_>>()
        {
            self.take(stream, &line);
        }
    }

    fn take(&mut self, stream: Stream, line: &str) {
        let parsed = line
            .split_once(MARKER)
            .and_then(|(text, rest)| Some((text, serde_json::from_str::<Value>(rest).ok()?)));
        let text = parsed.as_ref().map_or(line, |(text, _)| text);
        if !text.is_empty() {
            (self.console.echo)(stream, text);
            // A progress bar draws over its last state.
            if self.tail.back().is_some_and(|last| last.ends_with('\r')) && text != "\n" {
                self.tail.pop_back();
            }
            self.tail.push_back(text.to_owned());
            self.tail
                .drain(..self.tail.len().saturating_sub(N_TAIL_LINES));
        }
        if let Some((_, message)) = parsed {
            message["activity"]
                .as_str()
                .into_iter()
                .for_each(|activity| self.console.monitor.describe(activity));
            self.console
                .monitor
                .advance(usize::from(message.get("case").is_some()));
            self.messages.push(message);
        }
    }
}

fn forward(pipe: impl Read + Send + 'static, stream: Stream, sender: Sender<(Stream, String)>) {
    std::thread::spawn(move || {
        let mut reader = BufReader::new(pipe);
        let mut line = Vec::new();
        loop {
            let available = reader.fill_buf().unwrap_or_default();
            let end = available.iter().position(|byte| b"\r\n".contains(byte));
            let n_taken = end.map_or(available.len(), |end| end + 1);
            line.extend_from_slice(&available[..n_taken]);
            reader.consume(n_taken);
            if end.is_some() || n_taken == 0 || line.len() >= MAX_LINE_BYTES {
                // A long line is passed on in parts, and no character is split between two.
                let cut_short = str::from_utf8(&line)
                    .err()
                    .filter(|error| error.error_len().is_none());
                let n_whole = cut_short
                    .filter(|_| n_taken > 0)
                    .map_or(line.len(), |error| error.valid_up_to());
                let text = String::from_utf8_lossy(line.drain(..n_whole).as_slice()).into_owned();
                if sender.send((stream, text)).is_err() || n_taken == 0 {
                    return;
                }
            }
        }
    });
}
