//! How a running job talks to the user: progress, the command's output, notes and questions.

use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use hotfuse_profile::Monitor;

use crate::remote::{LargeCopy, SkippedCredentials};

const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// The callbacks through which a front end follows a job.
#[derive(Clone, Copy)]
pub struct Console<'a> {
    /// Carries the job's progress to the front end, and a cancellation back to the job.
    pub monitor: &'a Monitor,
    /// Receives each line that the user's command prints, with its line ending.
    pub echo: &'a dyn Fn(Stream, &str),
    /// Receives the key files that were left out of a copy to another machine.
    pub note_credentials: &'a dyn Fn(&SkippedCredentials),
    /// Shows what would be copied, and waits until the user answers or the job is cancelled.
    pub ask_to_copy: &'a dyn Fn(&LargeCopy, &Monitor) -> Consent,
    /// Whether ssh may ask for a password on the terminal.
    pub is_interactive: bool,
    /// When to end a process that is still running.
    pub deadline: Option<Instant>,
}

impl<'a> Console<'a> {
    /// A console that shows nothing, and refuses whatever it is asked.
    pub fn unattended(monitor: &'a Monitor) -> Self {
        Self {
            monitor,
            echo: &|_, _| {},
            note_credentials: &|_| {},
            ask_to_copy: &|_, _| Consent::Refused,
            is_interactive: false,
            deadline: None,
        }
    }

    /// A copy of this console that does not show a process's output. Use it for a helper such as
    /// rsync, whose output only matters if the helper fails.
    pub(crate) fn without_echo(self) -> Self {
        Self {
            echo: &|_, _| {},
            ..self
        }
    }

    /// A copy of this console for work that must not be cut short, such as fetching results.
    pub(crate) fn without_deadline(self) -> Self {
        Self {
            deadline: None,
            ..self
        }
    }
}

/// A process's standard output, or its standard error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stream {
    Output,
    Errors,
}

/// The user's answer to a job's question.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Consent {
    Given,
    Refused,
}

impl Consent {
    /// Waits for the answer. A cancelled job counts as a refusal, and so does a dropped sender.
    pub fn wait_for(answer: &Receiver<Self>, monitor: &Monitor) -> Self {
        while !monitor.is_cancelled() {
            match answer.recv_timeout(POLL_INTERVAL) {
                Ok(consent) => return consent,
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => break,
            }
        }
        Self::Refused
    }
}
