//! One job on another machine: an up-to-date copy of the project, and a folder for the job's files.

use std::path::Path;

use hotfuse_profile::Monitor;
use hotfuse_workspace::OWN_FOLDER;

use super::shell::{self, FOREIGN_FOLDER, quote};
use super::{Remote, SSH_FAILED, Transfer};
use crate::console::Console;
use crate::error::Error;
use crate::process::{Finished, KillMode};

/// Dropping the job removes its folder from the host. The project's copy stays for the next job.
pub(crate) struct RemoteJob<'a> {
    remote: &'a Remote<'a>,
    /// The job's folder, as a path from the root of the project's copy.
    folder: String,
    is_interactive: bool,
}

impl<'a> Remote<'a> {
    /// Updates the project's copy, and sends the files in the local folder `tools` to a new job.
    pub(crate) fn start_job(
        &'a self,
        tools: &Path,
        console: Console<'_>,
    ) -> Result<RemoteJob<'a>, Error> {
        let console = console.without_echo();
        let activity = format!("copying the project to {}", self.host);
        console.monitor.describe(activity);
        // `tools` is a temporary folder with a random name, so two jobs never share a folder.
        let name = tools.file_name().unwrap_or_default();
        let folder = format!("{OWN_FOLDER}/jobs/{}", name.display());
        self.make_job_folder(&folder, console)?;
        let job = RemoteJob {
            remote: self,
            folder,
            is_interactive: console.is_interactive,
        };

        self.copy_project(console)?;
        let destination = format!("{}/{}", self.folder, job.folder);
        self.rsync(
            Transfer::Send(tools),
            &destination,
            &["--recursive"],
            console,
        )?;
        Ok(job)
    }

    fn make_job_folder(&self, job_folder: &str, console: Console<'_>) -> Result<(), Error> {
        let Self { host, folder, .. } = self;
        let script = shell::make_job_folder(folder, job_folder);
        let finished = self.ssh(&script, KillMode::Alone, console)?;
        let error = match finished.status.code() {
            Some(0) => return Ok(()),
            Some(FOREIGN_FOLDER) => Error::new(
                format!("{host}:{folder} holds files that hotfuse did not put there"),
                "set `remote-folder` to a new or an empty folder",
            ),
            Some(SSH_FAILED) | None => self.unreachable(),
            Some(_) => Error::new(
                format!("{host}:{folder} cannot be made"),
                "set `remote-folder` to a writable folder",
            ),
        };
        Err(error.with_output(&finished.tail))
    }
}

impl RemoteJob<'_> {
    /// The absolute path of the job's folder as shell code, for the `exports` of [`Self::run`].
    pub(crate) const FOLDER_IN_SHELL: &'static str = "\"$hotfuse_job\"";
    /// The absolute path of the project's copy, in the same form.
    pub(crate) const ROOT_IN_SHELL: &'static str = "\"$hotfuse_root\"";

    /// Runs `command` in `working_folder`, which is a path from the project's root. Each of the
    /// `exports` is an assignment in shell code, such as `NAME="$OTHER"`.
    pub(crate) fn run(
        &self,
        working_folder: &Path,
        exports: &[String],
        command: &[String],
        console: Console<'_>,
    ) -> Result<Finished, Error> {
        let copy = quote(&self.remote.folder);
        let job = quote(&self.folder);
        let inside = quote(&format!("./{}", working_folder.display()));
        // The first `cd` returns to the home folder, which a set-up script may have left.
        let mut preparation = format!(
            "cd && cd {copy} && hotfuse_root=\"$PWD\" && hotfuse_job=\"$PWD\"/{job} && \
             mkdir -p {inside} && cd {inside} || exit 1; "
        );
        for assignment in exports {
            preparation += &format!("export {assignment}; ");
        }
        self.remote.run_prepared(&preparation, command, console)
    }

    /// The path of one of the job's files, from the project's root.
    pub(crate) fn file(&self, name: &str) -> String {
        format!("{}/{name}", self.folder)
    }

    /// Copies the contents of the job's `out` folder to the local folder `into`.
    pub(crate) fn fetch(&self, into: &Path, console: Console<'_>) -> Result<(), Error> {
        let remote = self.remote;
        let activity = format!("fetching the measurements from {}", remote.host);
        console.monitor.describe(activity);
        let out = format!("{}/{}/out", remote.folder, self.folder);
        let console = console.without_echo();
        remote.rsync(Transfer::Fetch(into), &out, &["--recursive"], console)
    }
}

impl Drop for RemoteJob<'_> {
    fn drop(&mut self) {
        // The clean-up has a new monitor, because it must also run after the job was cancelled.
        let monitor = Monitor::default();
        let console = Console {
            is_interactive: self.is_interactive,
            ..Console::unattended(&monitor)
        };
        let script = shell::remove_job_folder(&self.remote.folder, &self.folder);
        // If the host is gone, a few files stay in hotfuse's own folder there, which does no harm.
        let _ = self.remote.ssh(&script, KillMode::Alone, console);
    }
}
