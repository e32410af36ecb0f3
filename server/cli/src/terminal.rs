//! Shows a running job's notices and progress on the terminal, and lets Ctrl-C cancel the job.

use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use hotfuse_engine::{Monitor, Notice, Observer};
use hotfuse_report::notice;
use indicatif::{ProgressBar, ProgressStyle};

use crate::output::eprint_labelled;

const PROGRESS_INTERVAL: Duration = Duration::from_millis(300);

pub(crate) struct Terminal;

impl Observer for Terminal {
    fn notice(&self, notice: Notice) {
        eprint_labelled(notice::label(&notice), notice::message(&notice));
    }

    fn while_reading<T>(&self, read: impl FnOnce(&Monitor) -> T) -> T {
        let monitor = Monitor::default();
        with_progress("reading the profile", &monitor, || read(&monitor))
    }
}

/// Runs `work` with a progress bar. The bar shows only on a terminal, and only once the work has
/// taken a moment.
pub(crate) fn with_progress<T>(label: &str, monitor: &Monitor, work: impl FnOnce() -> T) -> T {
    let (sender, receiver) = mpsc::channel::<()>();
    std::thread::scope(|scope| {
        scope.spawn(move || {
            let style = ProgressStyle::with_template("{msg} {wide_bar} {pos}%")
                .expect("the template is valid");
            let bar = ProgressBar::new(100)
                .with_style(style)
                .with_message(label.to_owned());
            while receiver.recv_timeout(PROGRESS_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                bar.set_position(monitor.percent().into());
            }
            bar.finish_and_clear();
        });
        // Dropping the sender ends the bar's thread, also if the work panics.
        let _sender = sender;
        work()
    })
}

/// Makes Ctrl-C cancel the returned monitor instead of ending the process, so that a job can
/// remove its temporary files.
pub(crate) fn interruptible() -> Arc<Monitor> {
    let monitor = Arc::new(Monitor::default());
    let handlers_monitor = monitor.clone();
    // If the handler cannot be set, Ctrl-C still ends the job's processes, and only a hidden
    // folder is left behind.
    let _ = ctrlc::set_handler(move || handlers_monitor.cancel());
    monitor
}
