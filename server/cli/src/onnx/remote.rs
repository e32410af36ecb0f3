//! `hotfuse onnx --remote`: the same command, given to the hotfuse on another machine.

use std::cell::RefCell;
use std::io::{self, Write};
use std::path::Path;

use clap::ValueEnum;
use hotfuse_experiment::{Error, Remote, Stream};
use hotfuse_workspace::{Project, Settings};

use super::{OnnxArgs, target_name};
use crate::Exit;
use crate::experiment::with_console;
use crate::output::{Failure, print_exact};

pub(super) fn run(host: &str, args: &OnnxArgs) -> Result<Exit, Failure> {
    let project = Project::around(&[], Settings::default())?;
    let remote = Remote::new(host, &project)?;
    let report = RefCell::new(String::new());
    let remarks = RefCell::new(String::new());
    let collect = |stream, text: &str| {
        if stream == Stream::Output {
            &report
        } else {
            &remarks
        }
        .borrow_mut()
        .push_str(text);
    };
    let finished = with_console(&collect, |console| remote.run(&command(args), console))?;
    let outcome = match finished.status.code() {
        Some(0) => Exit::Done,
        Some(1) => Exit::FindingsRemain,
        _ => {
            let error = Error::new(
                format!("hotfuse failed on {host}"),
                "paths are of that machine's files",
            );
            return Err(Error {
                output: finished.tail.trim_end().to_owned(),
                ..error
            }
            .into());
        }
    };
    // Nothing can be said of a closed standard error.
    let _ = io::stderr().write_all(remarks.borrow().as_bytes());
    print_exact(&report.borrow())?;
    Ok(outcome)
}

fn command(args: &OnnxArgs) -> Vec<String> {
    let OnnxArgs {
        model,
        target,
        opt_level,
        select,
        ignore,
        knowledge_base,
        opset,
        profile,
        verify,
        python,
        remote: _,
        output,
        format,
    } = args;
    let list = |names: &[String]| Some(names.join(",")).filter(|list| !list.is_empty());
    let flags = [
        ("target", target.map(target_name)),
        ("opt-level", Some(opt_level.to_string())),
        ("select", list(select)),
        ("ignore", list(ignore)),
        ("knowledge-base", knowledge_base.as_deref().map(from_home)),
        ("opset", opset.map(|opset| opset.to_string())),
        ("profile", profile.as_deref().map(from_home)),
        ("python", python.as_deref().map(from_home)),
        ("output", output.as_deref().map(from_home)),
        (
            "format",
            format
                .to_possible_value()
                .map(|value| value.get_name().to_owned()),
        ),
    ];
    let flags = flags
        .into_iter()
        .filter_map(|(name, value)| Some(format!("--{name}={}", value?)));
    let mut command = vec!["hotfuse".to_owned(), "onnx".to_owned()];
    command.extend(flags.chain(verify.then(|| "--verify".to_owned())));
    command.extend(["--".to_owned(), from_home(model)]);
    command
}

/// The command runs in the home folder, and no shell expands its arguments.
fn from_home(path: &Path) -> String {
    path.strip_prefix("~")
        .unwrap_or(path)
        .to_string_lossy()
        .into_owned()
}
