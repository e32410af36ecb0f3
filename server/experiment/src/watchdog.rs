//! Ends every process of a job, even if hotfuse is killed or a process has detached itself.
//!
//! Each job has a watchdog: a shell that waits for its standard input to close, and then kills the
//! job. hotfuse holds the other end of that pipe, so the pipe closes however hotfuse ends. On
//! another machine, the pipe is the ssh connection.
//!
//! On Linux, the watchdog recognises the job's processes by a [`Mark`], a random soft limit on file
//! locks. The kernel has not enforced that limit since version 2.4, every descendant inherits it,
//! and `/proc/PID/limits` shows it. The mark therefore survives `setsid`, a double fork, a cleared
//! environment and a changed process title, and a plain shell can find it on a host without
//! hotfuse. On other systems, the watchdog can only kill the job's process group.

use std::fmt;
use std::io;
use std::process::{Child, Command};
use std::sync::{Mutex, PoisonError};

/// Defines the shell function `end_job`, which reads `$mark` and `$group`. Either may be empty.
///
/// `end_job` sends SIGTERM, gives a launcher such as torchrun five seconds to end its workers, and
/// then sends SIGKILL. The code is one line, because some login shells cannot quote a line break.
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
    // SIGKILL is repeated, because a process may fork between the search and the signal.
    "n=0; while [ $n -lt 10 ] && signal_survivors KILL; do n=$((n + 1)); command -p sleep 0.1; done; ",
    "}; ",
);

/// The watchdog's main program. Its last signal goes to the whole process group, to catch a process
/// that has reset its limits and so lost the mark.
pub(crate) const END_ON_HANG_UP: &str =
    r#"trap '' TERM INT HUP; while read -r _; do :; done; end_job; kill -s KILL -- "$group""#;

/// hotfuse marks a child by setting the mark on its own process while it spawns the child. Limits
/// belong to the whole process, so this lock keeps other threads from spawning at that moment.
static SPAWNING: Mutex<()> = Mutex::new(());

/// The soft limit on file locks that identifies one job's processes.
#[derive(Clone, Copy)]
pub(crate) struct Mark(u64);

impl Mark {
    pub(crate) fn random() -> Self {
        Self(fastrand::u64(1 << 40..1 << 62))
    }

    /// Shell code that defines the function `wear_mark`, and sets `$mark` if that function works.
    pub(crate) fn shell_definition(self) -> String {
        // The limit's option is -x in bash and -w in dash.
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

/// Starts `command` in a process group of its own. Returns the child, and its watchdog if a shell
/// could be started.
#[cfg(unix)]
pub(crate) fn spawn_watched(command: &mut Command) -> io::Result<(Child, Option<Child>)> {
    use std::os::unix::process::CommandExt;
    use std::process::Stdio;

    let (child, mark) = spawn_marked(command.process_group(0))?;
    let mark = mark.map(|mark| mark.to_string()).unwrap_or_default();
    let group = child.id();
    let script = format!("mark={mark}; group=-{group}; {SHELL_FUNCTIONS}{END_ON_HANG_UP}");
    let mut shell = Command::new("/bin/sh");
    shell
        .args(["-c", &script])
        .process_group(0)
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    Ok((child, spawn_unwatched(&mut shell).ok()))
}

/// Windows has neither process groups nor `/bin/sh`, so the child gets no watchdog.
#[cfg(not(unix))]
pub(crate) fn spawn_watched(command: &mut Command) -> io::Result<(Child, Option<Child>)> {
    Ok((spawn_unwatched(command)?, None))
}

/// Starts `command` without a mark or a watchdog.
pub(crate) fn spawn_unwatched(command: &mut Command) -> io::Result<Child> {
    let _spawning = SPAWNING.lock().unwrap_or_else(PoisonError::into_inner);
    command.spawn()
}

/// Starts `command` with a new mark, which the child inherits from hotfuse. Marking the child after
/// it has started would miss any process that it forks before then.
#[cfg(target_os = "linux")]
fn spawn_marked(command: &mut Command) -> io::Result<(Child, Option<Mark>)> {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

    let _spawning = SPAWNING.lock().unwrap_or_else(PoisonError::into_inner);
    let mark = Mark::random();
    let original = getrlimit(Resource::Locks);
    let marked = Rlimit {
        current: Some(mark.0),
        ..original
    };
    if setrlimit(Resource::Locks, marked).is_err() {
        // The hard limit is lower than the mark, so the child starts without a mark.
        return Ok((command.spawn()?, None));
    }
    let spawned = command.spawn();
    setrlimit(Resource::Locks, original)?;
    Ok((spawned?, Some(mark)))
}

#[cfg(all(unix, not(target_os = "linux")))]
fn spawn_marked(command: &mut Command) -> io::Result<(Child, Option<Mark>)> {
    Ok((spawn_unwatched(command)?, None))
}
