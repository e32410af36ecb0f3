//! Ends every process of a job, also one that has left the job's process group.
//!
//! On Linux a job is marked by a random soft limit on file locks. The kernel has not enforced that limit since 2.4,
//! every descendant inherits it, and `/proc/PID/limits` shows it. So the mark outlasts `setsid`, a double fork, a
//! cleared environment and a changed process title, and a shell can find it on a host that has no hotfuse. Other
//! systems have only the process group.

use std::fmt;
use std::io;
use std::process::{Child, Command};
use std::sync::{Mutex, PoisonError};

/// Shell functions that read `$mark` and `$group`, either of which may be empty. `end_job` gives a launcher such as
/// torchrun five seconds to end its workers. All is on one line, since some login shells cannot quote a line break.
pub(crate) const SHELL_FUNCTIONS: &str = concat!(
    "survivors() { ",
    r#"if [ -n "$mark" ] && [ -r /proc/self/limits ]; then "#,
    r#"for limits in $(command -p grep -ls "Max file locks  *$mark " /proc/[0-9]*/limits); do "#,
    r#"process=${limits%/limits}; "#,
    r#"command -p grep -qs "State:.Z" "$process/status" || echo "${process#/proc/}"; "#,
    "done; ",
    r#"elif [ -n "$group" ] && kill -s 0 -- "$group"; then echo "$group"; fi; "#,
    "}; ",
    r#"signal_survivors() { left=$(survivors); [ -n "$left" ] || return 1; kill -s "$1" -- $left; return 0; }; "#,
    "end_job() { ",
    "signal_survivors TERM || return; ",
    r#"n=0; while [ $n -lt 50 ] && [ -n "$(survivors)" ]; do n=$((n + 1)); command -p sleep 0.1; done; "#,
    // A process may fork between the search and the signal.
    "n=0; while [ $n -lt 10 ] && signal_survivors KILL; do n=$((n + 1)); command -p sleep 0.1; done; ",
    "}; ",
);

/// Shell code that ends the job once standard input closes, which happens however hotfuse ends. The last signal is
/// for a process that has reset its limits, and so lost the mark.
pub(crate) const END_ON_HANG_UP: &str =
    r#"trap '' TERM INT HUP; while read -r _; do :; done; end_job; kill -s KILL -- "$group""#;

/// Limits belong to the whole process, so no other child may start while hotfuse wears a job's mark.
static SPAWNING: Mutex<()> = Mutex::new(());

#[derive(Clone, Copy)]
pub(crate) struct Mark(u64);

impl Mark {
    pub(crate) fn random() -> Self {
        Self(fastrand::u64(1 << 40..1 << 62))
    }

    /// Shell code that defines `wear_mark`, and sets `$mark` if that works there.
    pub(crate) fn shell_definition(self) -> String {
        // The option is -x in bash and -w in dash.
        format!(
            "wear_mark() {{ ulimit -S -x {self} || ulimit -S -w {self}; }} 2>/dev/null; \
             mark=; (wear_mark) && mark={self}; "
        )
    }
}

impl fmt::Display for Mark {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

pub(crate) fn spawn_unmarked(command: &mut Command) -> io::Result<Child> {
    let _spawning = SPAWNING.lock().unwrap_or_else(PoisonError::into_inner);
    command.spawn()
}

/// The child inherits the mark from hotfuse: a limit set on it afterwards could come after its first fork.
#[cfg(target_os = "linux")]
pub(crate) fn spawn_marked(command: &mut Command) -> io::Result<(Child, Option<Mark>)> {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

    let _spawning = SPAWNING.lock().unwrap_or_else(PoisonError::into_inner);
    let mark = Mark::random();
    let original = getrlimit(Resource::Locks);
    if setrlimit(
        Resource::Locks,
        Rlimit {
            current: Some(mark.0),
            ..original
        },
    )
    .is_err()
    {
        // The hard limit is lower than any mark.
        return Ok((command.spawn()?, None));
    }
    let spawned = command.spawn();
    setrlimit(Resource::Locks, original)?;
    Ok((spawned?, Some(mark)))
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn spawn_marked(command: &mut Command) -> io::Result<(Child, Option<Mark>)> {
    Ok((spawn_unmarked(command)?, None))
}
