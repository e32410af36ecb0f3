//! Logs what hotfuse does, and how long each phase takes, if `HOTFUSE_LOG` asks for that.

use tracing::Level;
use tracing_subscriber::fmt::format::FmtSpan;
use tracing_subscriber::fmt::time::Uptime;

use crate::output::eprint_labelled;

const VARIABLE: &str = "HOTFUSE_LOG";

/// Starts logging. The log goes to standard error, because standard output carries reports and the
/// protocol.
pub(crate) fn start() {
    let value = std::env::var(VARIABLE).unwrap_or_default();
    if value.is_empty() {
        return;
    }
    let Ok(level) = value.parse::<Level>() else {
        let message =
            format!("{VARIABLE} must be error, warn, info, debug or trace, not `{value}`");
        eprint_labelled("warning", message);
        return;
    };
    tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .with_max_level(level)
        .with_timer(Uptime::default())
        .with_target(false)
        .with_span_events(FmtSpan::CLOSE)
        // Reporting a failed write to standard error on standard error would panic.
        .log_internal_errors(false)
        .init();
}
