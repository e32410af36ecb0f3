//! Another machine, reached with the system's ssh and rsync and the user's own ssh configuration.

mod upload;

use std::cell::RefCell;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use hotfuse_workspace::profile::Monitor;
use hotfuse_workspace::{OWN_FOLDER, Project};
use itertools::Itertools;
use serde_json::Value;

pub use self::upload::LargeCopy;
use self::upload::{DRY_RUN_FORMAT, MAX_UNASKED_BYTES, Upload};
use crate::consent::Consent;
use crate::ending::{END_ON_HANG_UP, Mark, SHELL_FUNCTIONS};
use crate::error::Error;
use crate::process::{self, Console, Finished, KillMode, MARKER, Stream};

/// What ssh exits with when it fails itself.
const SSH_FAILED: i32 = 255;
const NOT_FOUND: i32 = 127;
/// Only a folder that has this file, or that is empty, is written to.
const MARK: &str = "remote-copy";

pub struct Remote<'a> {
    host: String,
    project: &'a Project,
    /// The project's copy: absolute, or from the home folder.
    folder: String,
}

/// A folder for one job's files inside the project's copy. Dropping it removes it.
pub(crate) struct Job<'a> {
    remote: &'a Remote<'a>,
    /// From the copy's root.
    folder: String,
    is_interactive: bool,
}

impl<'a> Remote<'a> {
    /// Connects to nothing yet.
    pub fn new(host: &str, project: &'a Project) -> Result<Self, Error> {
        let is_plain = |c: char| c.is_alphanumeric() || "@._-".contains(c);
        if host.is_empty()
            || !host.chars().all(is_plain)
            || host.split('@').any(|part| part.starts_with('-'))
        {
            return Err(Error::new(
                format!("`{host}` is not a host's name"),
                "give `name` or `user@name`; a port, a key or an IPv6 address goes in ~/.ssh/config",
            ));
        }
        let name = project
            .root
            .file_name()
            .map_or("project".into(), |name| name.to_string_lossy());
        let named = project
            .settings
            .remote_folder
            .clone()
            .unwrap_or_else(|| format!("hotfuse-remote/{name}"));
        let folder = from_home(&named);
        if folder.split('/').all(|part| matches!(part, "" | "." | "~"))
            || folder.split('/').contains(&"..")
        {
            return Err(Error::new(
                format!("`remote-folder` cannot be `{named}`"),
                "name a folder that is only for hotfuse's copy of this project",
            ));
        }
        Ok(Self {
            host: host.to_owned(),
            project,
            folder,
        })
    }

    /// Runs a command in the home folder, with the configured environment. Nothing is copied.
    pub fn run(&self, command: &[String], console: Console<'_>) -> Result<Finished, Error> {
        self.in_environment("cd;", command, console)
    }

    /// Brings the project's copy up to date, and puts the files of `tools` in a new job's folder.
    pub(crate) fn start_job(
        &'a self,
        tools: &Path,
        console: Console<'_>,
    ) -> Result<Job<'a>, Error> {
        console
            .monitor
            .describe(format!("copying the project to {}", self.host));
        let name = tools.file_name().unwrap_or_default().to_string_lossy();
        let folder = quote(&self.folder);
        let job_folder = format!("{OWN_FOLDER}/jobs/{name}");
        let script = format!(
            "mkdir -p {folder} && cd {folder} || exit 1; \
             if [ ! -f {OWN_FOLDER}/{MARK} ] && [ -n \"$(ls -A)\" ]; then exit 3; fi; \
             mkdir -p {job}/out && : >{OWN_FOLDER}/{MARK} || exit 1; chmod 700 {job}; exit 0",
            job = quote(&job_folder)
        );
        let finished = process::run(
            self.ssh("sh", &script, console),
            KillMode::Alone,
            console.silent(),
        )?;
        let host = &self.host;
        let copy = &self.folder;
        let failure = match finished.status.code() {
            Some(0) => None,
            Some(3) => Some(Error::new(
                format!("{host}:{copy} holds files that hotfuse did not put there"),
                "set `remote-folder` to a new or an empty folder",
            )),
            Some(SSH_FAILED) | None => Some(self.unreachable()),
            Some(_) => Some(Error::new(
                format!("{host}:{copy} cannot be made"),
                "set `remote-folder` to a writable folder",
            )),
        };
        if let Some(error) = failure {
            return Err(error.with_output(&finished.tail));
        }
        let job = Job {
            remote: self,
            folder: job_folder,
            is_interactive: console.is_interactive,
        };

        self.copy_project(console)?;
        let there = PathBuf::from(format!("{host}:./"));
        let ends = [&tools.join(""), there.as_path()];
        self.rsync(
            &format!("{copy}/{}", job.folder),
            &["--recursive"],
            ends,
            console.silent(),
        )?;
        Ok(job)
    }

    fn copy_project(&self, console: Console<'_>) -> Result<(), Error> {
        let upload = Upload::of(self.project)?;
        let destination = format!("{}:{}", self.host, self.folder);
        if let Some(note) = upload.note_of_credentials(&destination) {
            (console.note)(&note);
        }
        let temporary = std::env::temp_dir();
        let mut list = tempfile::NamedTempFile::new().map_err(Error::writing(&temporary))?;
        list.write_all(&upload.file_list())
            .map_err(Error::writing(&temporary))?;
        let files_from = format!("--files-from={}", list.path().display());
        let options = [
            "--links",
            "--perms",
            "--times",
            "--omit-dir-times",
            "--from0",
            &files_from,
        ];
        let here = self.project.root.join("");
        let there = PathBuf::from(format!("{}:./", self.host));

        if upload.n_bytes > MAX_UNASKED_BYTES {
            // What is there already does not count. Sizes and times tell that without reading any file.
            let output = RefCell::new(String::new());
            let collect = |stream, line: &str| {
                if stream == Stream::Output {
                    output.borrow_mut().push_str(line);
                }
            };
            let dry_run = [
                &options[..],
                &["--dry-run", "--8-bit-output", DRY_RUN_FORMAT],
            ]
            .concat();
            self.rsync(
                &self.folder,
                &dry_run,
                [&here, &there],
                Console {
                    echo: &collect,
                    ..console
                },
            )?;
            if let Some(copy) = LargeCopy::from_dry_run(&output.take(), destination)
                && (console.ask_to_copy)(&copy, console.monitor) == Consent::Refused
            {
                return Err(copy.refusal());
            }
        }
        // An edit may keep a file's size and its second, which is all that rsync looks at otherwise.
        let exact = [&options[..], &["--checksum"]].concat();
        self.rsync(&self.folder, &exact, [&here, &there], console.silent())
    }

    /// `preparation` is shell code, and runs after the set-up.
    fn in_environment(
        &self,
        preparation: &str,
        command: &[String],
        console: Console<'_>,
    ) -> Result<Finished, Error> {
        let settings = &self.project.settings;
        let setup = settings.remote_setup.iter().flatten().map(|script| {
            let script = quote(&from_home(script));
            format!("[ -r {script} ] || {{ echo cannot read {script} >&2; exit 1; }}; . {script}; ")
        });
        let variables = settings
            .remote_variables
            .iter()
            .flatten()
            .map(|(name, value)| format!("export {name}={}; ", quote(value)));
        let work = format!(
            "{}{preparation} echo '{MARKER}{{\"started\":true}}' >&2; wear_mark; exec {}",
            setup.chain(variables).collect::<String>(),
            command.iter().map(|argument| quote(argument)).join(" "),
        );
        // sshd gives each command a process group, and closes its input when the connection ends. After the work
        // this shell is in that group itself, so only the mark finds what the work has left running.
        let script = format!(
            "{}{SHELL_FUNCTIONS}exec 3<&0 </dev/null; \
             (group=0; {END_ON_HANG_UP}) <&3 >/dev/null 2>&1 & watcher=$!; \
             ({work}) 3<&-; code=$?; group=; end_job 2>/dev/null; \
             kill -s KILL $watcher; wait $watcher 2>/dev/null; exit $code",
            Mark::random().shell_definition()
        );
        // CANN's set_env.sh is written for bash.
        let shell = if settings.remote_setup.iter().flatten().next().is_some() {
            "bash"
        } else {
            "sh"
        };
        let finished = process::run(self.ssh(shell, &script, console), KillMode::Input, console)?;
        let has_started = finished
            .messages
            .iter()
            .any(|message| message["started"] == Value::Bool(true));
        let host = &self.host;
        let program = command.first().map_or("", String::as_str);
        let error = match finished.status.code() {
            Some(SSH_FAILED) if !has_started => self.unreachable(),
            _ if !has_started => Error::new(
                format!("the set-up on {host} failed"),
                "check the `remote-setup` setting",
            ),
            Some(NOT_FOUND)
                if finished.tail.contains("not found")
                    || finished.tail.contains("No such file") =>
            {
                Error::new(
                    format!("`{program}` was not found on {host}"),
                    "give its full path there, or activate its environment in the `remote-setup` setting",
                )
            }
            _ => return Ok(finished),
        };
        Err(error.with_output(&finished.tail))
    }

    fn ssh(&self, shell: &str, script: &str, console: Console<'_>) -> Command {
        let mut command = Command::new("ssh");
        // The login shell may be any; all of them agree on this much.
        command.args(ssh_options(console)).args([
            "--",
            &self.host,
            &format!("exec {shell} -c {}", quote(script)),
        ]);
        command
    }

    /// The remote side is `HOST:./`, which stands for `folder`: versions of rsync differ on how a path is quoted.
    fn rsync(
        &self,
        folder: &str,
        options: &[&str],
        ends: [&Path; 2],
        console: Console<'_>,
    ) -> Result<(), Error> {
        let mut command = Command::new("rsync");
        command
            .args(options)
            .arg("--compress")
            .arg(format!("--rsh=ssh {}", ssh_options(console).join(" ")));
        command
            .arg(format!("--rsync-path=cd {} && rsync", quote(folder)))
            .arg("--")
            .args(ends);
        let finished = process::run(command, KillMode::Alone, console)?;
        if finished.status.code() == Some(SSH_FAILED) {
            return Err(self.unreachable().with_output(&finished.tail));
        }
        let error = Error::new(
            format!("rsync could not copy files between here and {}", self.host),
            "check that rsync is installed on both machines, and that their disks have room",
        );
        if finished.status.success() {
            Ok(())
        } else {
            Err(error.with_output(&finished.tail))
        }
    }

    fn unreachable(&self) -> Error {
        Error::new(
            format!("{} cannot be reached", self.host),
            format!("check that `ssh {} true` works", self.host),
        )
    }
}

impl Job<'_> {
    /// Its absolute path there, as a word of shell code. Good inside [`Job::run`] only.
    pub(crate) const PATH: &'static str = "\"$hotfuse_job\"";

    /// `working_folder` is from the project's root. `exports` are assignments in shell code.
    pub(crate) fn run(
        &self,
        working_folder: &Path,
        exports: &[String],
        command: &[String],
        console: Console<'_>,
    ) -> Result<Finished, Error> {
        let inside = quote(&format!("./{}", working_folder.display()));
        let preparation = format!(
            "cd && cd {} && hotfuse_job=\"$PWD\"/{} && mkdir -p {inside} && cd {inside} || exit 1; {}",
            quote(&self.remote.folder),
            quote(&self.folder),
            exports
                .iter()
                .map(|assignment| format!("export {assignment}; "))
                .join(""),
        );
        self.remote.in_environment(&preparation, command, console)
    }

    /// One of the files that it was given, from the project's root.
    pub(crate) fn file(&self, name: &str) -> String {
        format!("{}/{name}", self.folder)
    }

    /// Copies what was written to its `out` folder.
    pub(crate) fn fetch(&self, into: &Path, console: Console<'_>) -> Result<(), Error> {
        let Remote { host, folder, .. } = self.remote;
        console
            .monitor
            .describe(format!("fetching the profile from {host}"));
        let out = format!("{folder}/{}/out", self.folder);
        let there = PathBuf::from(format!("{host}:./"));
        self.remote.rsync(
            &out,
            &["--recursive"],
            [&there, &into.join("")],
            console.silent(),
        )
    }
}

impl Drop for Job<'_> {
    fn drop(&mut self) {
        // A monitor of its own, since a cancelled job is cleaned up too.
        let console = Console {
            monitor: &Monitor::default(),
            echo: &|_, _| {},
            note: &|_| {},
            ask_to_copy: &|_, _| Consent::Refused,
            is_interactive: self.is_interactive,
        };
        let script = format!(
            "cd {} && rm -rf {}",
            quote(&self.remote.folder),
            quote(&self.folder)
        );
        // If the host has gone, a few files stay in our own folder there.
        let _ = process::run(
            self.remote.ssh("sh", &script, console),
            KillMode::Alone,
            console,
        );
    }
}

fn ssh_options(console: Console<'_>) -> Vec<&'static str> {
    let unattended = (!console.is_interactive).then_some("-oBatchMode=yes");
    ["-T", "-oConnectTimeout=20", "-oRemoteCommand=none"]
        .into_iter()
        .chain(unattended)
        .collect()
}

/// A session starts in the home folder. With `./`, no path is taken for an option or searched for.
fn from_home(path: &str) -> String {
    match path.strip_prefix("~/").unwrap_or(path) {
        absolute if absolute.starts_with('/') => absolute.to_owned(),
        relative => format!("./{relative}"),
    }
}

/// No argument or path can hold a NUL, which is all that cannot be quoted.
fn quote(word: &str) -> String {
    shlex::try_quote(&word.replace('\0', ""))
        .map(Into::into)
        .unwrap_or_default()
}
