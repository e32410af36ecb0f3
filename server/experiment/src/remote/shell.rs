//! Writes the shell scripts that run on the other machine. This module quotes all the text that
//! comes from the user.

use hotfuse_workspace::{OWN_FOLDER, Settings};
use itertools::Itertools;
use serde::Deserialize;

use crate::transcript::MARKER;
use crate::watchdog::{END_ON_HANG_UP, Mark, SHELL_FUNCTIONS};

/// The exit code of [`make_job_folder`] for a folder that is not hotfuse's to write to.
pub(super) const FOREIGN_FOLDER: i32 = 3;
/// The file that marks a folder as hotfuse's copy of a project.
const COPY_MARK: &str = "remote-copy";

/// The message with which [`supervised`] says that the set-up has worked.
#[derive(Deserialize)]
pub(super) struct SetUpMessage {
    pub(super) started: bool,
}

pub(super) struct Script {
    shell: &'static str,
    code: String,
}

impl Script {
    fn posix(code: String) -> Self {
        Self { shell: "sh", code }
    }

    /// The command for ssh, which passes it to the user's login shell. The login shell may be fish
    /// or csh, so the command uses only syntax that all shells agree on.
    pub(super) fn for_login_shell(&self) -> String {
        format!("exec {} -c {}", self.shell, quote(&self.code))
    }
}

/// Makes the project's `copy`, and a private `job_folder` inside it. The script refuses a folder
/// that has files but no [`COPY_MARK`].
pub(super) fn make_job_folder(copy: &str, job_folder: &str) -> Script {
    let copy = quote(copy);
    let job = quote(job_folder);
    let mark = format!("{OWN_FOLDER}/{COPY_MARK}");
    Script::posix(format!(
        "mkdir -p {copy} && cd {copy} || exit 1; \
         if [ ! -f {mark} ] && [ -n \"$(ls -A)\" ]; then exit {FOREIGN_FOLDER}; fi; \
         mkdir -p {job}/out && : >{mark} || exit 1; chmod 700 {job}; exit 0"
    ))
}

pub(super) fn remove_job_folder(copy: &str, job_folder: &str) -> Script {
    Script::posix(format!(
        "cd {} && rm -rf {}",
        quote(copy),
        quote(job_folder)
    ))
}

/// Runs the set-up from the `settings`, then the shell code `preparation`, and then `command`.
/// Every process of the command is ended when the command or the connection ends.
pub(super) fn supervised(settings: &Settings, preparation: &str, command: &[String]) -> Script {
    let setup_scripts = settings.remote_setup.as_deref().unwrap_or_default();
    let mut setup = String::new();
    for script in setup_scripts {
        let script = quote(&from_home(script));
        setup += &format!("[ -r {script} ] || {{ echo cannot read {script} >&2; exit 1; }}; ");
        setup += &format!(". {script}; ");
    }
    for (name, value) in settings.remote_variables.iter().flatten() {
        setup += &format!("export {name}={}; ", quote(value));
    }
    let command = command.iter().map(|word| quote(word)).join(" ");
    let work = format!(
        "{setup}{preparation} echo '{MARKER}{{\"started\":true}}' >&2; wear_mark; exec {command}"
    );

    // sshd gives the script a process group, and closes the script's input when the connection
    // ends. The watchdog reads that input through descriptor 3, and waits for it to close. If the
    // work ends first, the main shell does the clean-up. The main shell clears `$group` beforehand,
    // because killing the group would kill the shell too, and lose its exit code.
    let mark = Mark::random().shell_definition();
    let code = format!(
        "{mark}{SHELL_FUNCTIONS}exec 3<&0 </dev/null; \
         (group=0; {END_ON_HANG_UP}) <&3 >/dev/null 2>&1 & watcher=$!; \
         ({work}) 3<&-; code=$?; group=; end_job 2>/dev/null; \
         kill -s KILL $watcher; wait $watcher 2>/dev/null; exit $code"
    );
    // Set-up scripts, such as CANN's set_env.sh, are written for bash.
    let shell = if setup_scripts.is_empty() {
        "sh"
    } else {
        "bash"
    };
    Script { shell, code }
}

/// A path from the settings, as seen from the home folder, where an ssh session starts. The `./`
/// keeps a relative path from being read as an option, or searched for on the `PATH`.
pub(super) fn from_home(path: &str) -> String {
    let path = path.strip_prefix("~/").unwrap_or(path);
    if path.starts_with('/') {
        path.to_owned()
    } else {
        format!("./{path}")
    }
}

/// Quotes `word` as one word of shell code. NUL is dropped, because it is the only character that
/// cannot be quoted, and no argument or path can hold it.
pub(super) fn quote(word: &str) -> String {
    shlex::try_quote(&word.replace('\0', ""))
        .map(Into::into)
        .unwrap_or_default()
}
