//! `hotfuse onnx --remote`: gives the same command to the hotfuse on another machine.

use std::cell::RefCell;
use std::io::{self, Write};
use std::path::Path;

use clap::ValueEnum;
use hotfuse_engine::job::{JobError, Stream, run_on_host};

use super::OnnxArgs;
use crate::Exit;
use crate::experiment::with_console;
use crate::output::{Failure, print_exact};

pub(super) fn run(host: &str, args: &OnnxArgs) -> Result<Exit, Failure> {
    // The output is held back, so that no partial report is printed if the remote hotfuse fails.
    let report = RefCell::new(String::new());
    let remarks = RefCell::new(String::new());
    let collect = |stream, text: &str| match stream {
        Stream::Output => report.borrow_mut().push_str(text),
        Stream::Errors => remarks.borrow_mut().push_str(text),
    };
    let finished = with_console(&collect, |console| {
        run_on_host(host, &command(args), console)
    })?;
    let exit = match finished.status.code() {
        Some(0) => Exit::Done,
        Some(1) => Exit::FindingsRemain,
        _ => {
            let error = JobError::new(
                format!("hotfuse failed on {host}"),
                "paths are of that machine's files",
            )
            .with_output(&finished.tail);
            return Err(hotfuse_engine::Error::from(error).into());
        }
    };
    // A failed write is ignored, because there is nowhere to report that standard error is closed.
    let _ = io::stderr().write_all(remarks.borrow().as_bytes());
    print_exact(&report.borrow())?;
    Ok(exit)
}

fn command(args: &OnnxArgs) -> Vec<String> {
    // Naming every field makes the compiler reject a new flag that is not passed on.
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
    let format = format.to_possible_value();
    let options = [
        ("target", target.map(|target| target.as_str().to_owned())),
        ("opt-level", Some(opt_level.to_string())),
        ("select", list(select)),
        ("ignore", list(ignore)),
        ("knowledge-base", knowledge_base.as_deref().map(from_home)),
        ("opset", opset.map(|opset| opset.to_string())),
        ("profile", profile.as_deref().map(from_home)),
        ("python", python.as_deref().map(from_home)),
        ("output", output.as_deref().map(from_home)),
        ("format", format.map(|format| format.get_name().to_owned())),
    ];
    let mut command = vec!["hotfuse".to_owned(), "onnx".to_owned()];
    for (name, value) in options {
        if let Some(value) = value {
            command.push(format!("--{name}={value}"));
        }
    }
    if *verify {
        command.push("--verify".to_owned());
    }
    command.extend(["--".to_owned(), from_home(model)]);
    command
}

/// Drops a leading `~`. No shell expands the arguments, but the command runs in the home folder.
fn from_home(path: &Path) -> String {
    path.strip_prefix("~")
        .unwrap_or(path)
        .to_string_lossy()
        .into_owned()
}
