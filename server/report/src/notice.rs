//! The warnings and notes of a running job, in words.

use hotfuse_engine::Notice;
use hotfuse_engine::check::Obstacle;
use hotfuse_patch::PATCH_MODULE;
use hotfuse_syntax::{MAX_DEPTH, MAX_FUNCTION_SIZE};
use itertools::Itertools;

use crate::short_path;

/// A notice's label, which is `note` if the job went as planned, and otherwise `warning`.
pub fn label(notice: &Notice) -> &'static str {
    match notice {
        Notice::ChoseProfile { .. }
        | Notice::WrotePatches { .. }
        | Notice::PatchImport(_)
        | Notice::ShapesLackAttributes => "note",
        Notice::InputProblem(_)
        | Notice::UnusableRecording(_)
        | Notice::StaleFunctions { .. }
        | Notice::Obstacle { .. }
        | Notice::LinkNotFixed { .. }
        | Notice::ReplacementProblem(_)
        | Notice::FixedInstalledFile { .. } => "warning",
    }
}

pub fn message(notice: &Notice) -> String {
    match notice {
        Notice::InputProblem(problem) | Notice::ReplacementProblem(problem) => problem.clone(),
        Notice::ChoseProfile { path, description } => {
            format!("reading {} ({description})", path.display())
        }
        Notice::UnusableRecording(error) => format!("{error}; checking without it"),
        Notice::StaleFunctions { file, names } => format!(
            "{file}: the profile is stale for {}: \
             the code has changed, so only the whole function has a figure",
            names.iter().map(|name| format!("`{name}`")).join(", ")
        ),
        Notice::Obstacle { file, obstacle } => match obstacle {
            Obstacle::SyntaxError { line } => {
                format!("{file}:{line}: syntax error, so this file gets no fixes")
            }
            Obstacle::BrokenCell { line } => {
                format!("{file}:{line}: syntax error, so this cell is not checked")
            }
            Obstacle::OversizedFunction { line, name } => format!(
                "{file}:{line}: `{name}` nests more than {MAX_DEPTH} deep \
                 or has more than {MAX_FUNCTION_SIZE} expressions, so it is not checked"
            ),
        },
        Notice::LinkNotFixed { file, target } => format!(
            "{file}: not fixed: it is a link to {}, which is not among the checked files",
            target.display()
        ),
        Notice::FixedInstalledFile { file } => {
            format!("{file}: an upgrade will undo these fixes; --patch keeps them in your project")
        }
        Notice::WrotePatches { file } => {
            format!("{}: wrote its fixes to {PATCH_MODULE}.py", short_path(file))
        }
        Notice::PatchImport(import) => import.to_string(),
        Notice::ShapesLackAttributes => "a profile has no attributes, which ATC may need; \
             record with `record_op_args=True` to get them"
            .to_owned(),
    }
}
