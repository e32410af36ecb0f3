//! The user's answer to a question that a job asks.

use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

use hotfuse_workspace::profile::Monitor;

const POLL: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Consent {
    Given,
    Refused,
}

impl Consent {
    /// Cancelling the job refuses, and so does a sender that goes away without an answer.
    pub fn wait_for(answer: &Receiver<Self>, monitor: &Monitor) -> Self {
        while !monitor.is_cancelled() {
            match answer.recv_timeout(POLL) {
                Ok(consent) => return consent,
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => break,
            }
        }
        Self::Refused
    }
}
