//! Runs jobs on another machine, through the system's ssh and rsync and the user's ssh settings.

mod job;
mod shell;
mod upload;

use std::path::{Path, PathBuf};
use std::process::Command;

use hotfuse_workspace::Project;

pub(crate) use self::job::RemoteJob;
use self::shell::{Script, SetUpMessage};
pub use self::upload::{CopyPart, LargeCopy, SkippedCredentials};
use crate::console::Console;
use crate::error::Error;
use crate::process::{self, Finished, KillMode};

/// The exit code of ssh when the connection itself fails. Other codes come from the remote command.
const SSH_FAILED: i32 = 255;
/// The exit code of a shell that cannot find a program.
const NOT_FOUND: i32 = 127;

pub struct Remote<'a> {
    host: String,
    project: &'a Project,
    /// The folder of the project's copy on the host: absolute, or from the home folder.
    folder: String,
}

/// Which way rsync copies, and the local folder whose contents it reads or writes.
#[derive(Clone, Copy)]
enum Transfer<'a> {
    Send(&'a Path),
    Fetch(&'a Path),
}

impl<'a> Remote<'a> {
    /// Checks the host's name and the `remote-folder` setting, without connecting to the host.
    pub fn new(host: &str, project: &'a Project) -> Result<Self, Error> {
        if !is_host_name(host) {
            return Err(Error::new(
                format!("`{host}` is not a host's name"),
                "give `name` or `user@name`; a port, a key or an IPv6 address goes in ~/.ssh/config",
            ));
        }
        Ok(Self {
            host: host.to_owned(),
            project,
            folder: folder_of_copy(project)?,
        })
    }

    pub(crate) fn if_named(
        host: Option<&str>,
        project: &'a Project,
    ) -> Result<Option<Self>, Error> {
        host.map(|host| Self::new(host, project)).transpose()
    }

    /// Runs `command` in the home folder, after the set-up from the settings. Nothing is copied.
    pub fn run(&self, command: &[String], console: Console<'_>) -> Result<Finished, Error> {
        self.run_prepared("cd;", command, console)
    }

    /// Runs the set-up from the settings, then the shell code `preparation`, and then `command`.
    fn run_prepared(
        &self,
        preparation: &str,
        command: &[String],
        console: Console<'_>,
    ) -> Result<Finished, Error> {
        let script = shell::supervised(&self.project.settings, preparation, command);
        let finished = self.ssh(&script, KillMode::Input, console)?;
        let has_started = finished
            .messages()
            .any(|message: SetUpMessage| message.started);
        // The user's program may exit with 127 too, so the shell's complaint has to confirm it.
        let has_complaint =
            finished.tail.contains("not found") || finished.tail.contains("No such file");

        let host = &self.host;
        let program = command.first().map_or("", String::as_str);
        let error = match finished.status.code() {
            Some(SSH_FAILED) if !has_started => self.unreachable(),
            _ if !has_started => Error::new(
                format!("the set-up on {host} failed"),
                "check the `remote-setup` setting",
            ),
            Some(NOT_FOUND) if has_complaint => Error::new(
                format!("`{program}` was not found on {host}"),
                "give its full path there, or activate its environment in the `remote-setup` setting",
            ),
            _ => return Ok(finished),
        };
        Err(error.with_output(&finished.tail))
    }

    fn ssh(
        &self,
        script: &Script,
        kill_mode: KillMode,
        console: Console<'_>,
    ) -> Result<Finished, Error> {
        let mut command = Command::new("ssh");
        command
            .args(ssh_options(console))
            .args(["--", &self.host, &script.for_login_shell()]);
        process::run(command, kill_mode, console)
    }

    /// Copies between a local folder and `remote_folder`.
    fn rsync(
        &self,
        transfer: Transfer<'_>,
        remote_folder: &str,
        options: &[&str],
        console: Console<'_>,
    ) -> Result<(), Error> {
        // Versions of rsync differ in how they quote a remote path. The remote shell therefore
        // changes to the folder, and rsync only ever sees `./`.
        let change_folder = format!("--rsync-path=cd {} && rsync", shell::quote(remote_folder));
        let there = PathBuf::from(format!("{}:./", self.host));
        // With a trailing slash, rsync copies a folder's contents instead of the folder.
        let ends = match transfer {
            Transfer::Send(here) => [here.join(""), there],
            Transfer::Fetch(here) => [there, here.join("")],
        };
        let mut command = Command::new("rsync");
        command
            .args(options)
            .arg("--compress")
            .arg(format!("--rsh=ssh {}", ssh_options(console).join(" ")))
            .arg(change_folder)
            .arg("--")
            .args(ends);

        let finished = process::run(command, KillMode::Alone, console)?;
        let error = match finished.status.code() {
            Some(0) => return Ok(()),
            Some(SSH_FAILED) => self.unreachable(),
            _ => Error::new(
                format!("rsync could not copy files between here and {}", self.host),
                "check that rsync is installed on both machines, and that their disks have room",
            ),
        };
        Err(error.with_output(&finished.tail))
    }

    fn unreachable(&self) -> Error {
        Error::new(
            format!("{} cannot be reached", self.host),
            format!("check that `ssh {} true` works", self.host),
        )
    }
}

/// Accepts `name` and `user@name`. ssh would read a leading dash as an option.
fn is_host_name(host: &str) -> bool {
    !host.is_empty()
        && host
            .chars()
            .all(|c| c.is_alphanumeric() || matches!(c, '@' | '.' | '_' | '-'))
        && !host.split('@').any(|part| part.starts_with('-'))
}

fn folder_of_copy(project: &Project) -> Result<String, Error> {
    let project_name = project.root.file_name().unwrap_or("project".as_ref());
    let default = format!("hotfuse-remote/{}", project_name.display());
    let named = project.settings.remote_folder.as_ref().unwrap_or(&default);
    let folder = shell::from_home(named);
    let is_home_or_root = folder.split('/').all(|part| matches!(part, "" | "." | "~"));
    let leads_upwards = folder.split('/').any(|part| part == "..");
    if is_home_or_root || leads_upwards {
        return Err(Error::new(
            format!("`remote-folder` cannot be `{named}`"),
            "name a folder that is only for hotfuse's copy of this project",
        ));
    }
    Ok(folder)
}

fn ssh_options(console: Console<'_>) -> Vec<&'static str> {
    let mut options = vec!["-T", "-oConnectTimeout=20", "-oRemoteCommand=none"];
    if !console.is_interactive {
        // Without a terminal, ssh must fail instead of waiting for a password.
        options.push("-oBatchMode=yes");
    }
    options
}
