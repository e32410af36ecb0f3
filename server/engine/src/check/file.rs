//! Runs the rules on one file.

use std::path::Path;

use hotfuse_rules::Finding;
use hotfuse_syntax::Module;
use hotfuse_workspace::{CheckSettings, FileProfile};
use serde::{Deserialize, Serialize};

/// All that checking a file yields. A report needs only this and the file's text.
pub(super) struct FileResults {
    pub(super) findings: Vec<Finding>,
    pub(super) obstacle: Option<Obstacle>,
}

/// The first thing that keeps a file from being fully checked or fixed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Obstacle {
    /// A file with a syntax error gets no fixes.
    SyntaxError { line: u32 },
    /// A function that is too deep or too long is not checked.
    OversizedFunction { line: u32, name: String },
}

/// `path` must be absolute.
pub(super) fn check_file(
    path: &Path,
    text: &str,
    settings: &CheckSettings,
    profile: Option<&FileProfile>,
) -> FileResults {
    let module = Module::parse(text.to_owned());
    let findings = settings.file(Some(path), profile).check(&module);
    FileResults {
        obstacle: obstacle(&module, &findings),
        findings,
    }
}

fn obstacle(module: &Module, findings: &[Finding]) -> Option<Obstacle> {
    // The full search for syntax errors walks the tree again, so a file without findings is spared.
    if (!findings.is_empty() || module.is_broken())
        && let Some(offset) = module.syntax_error()
    {
        return Some(Obstacle::SyntaxError {
            line: module.line(offset),
        });
    }
    let (_, function) = module
        .functions()
        .find(|(_, function)| function.is_oversized)?;
    Some(Obstacle::OversizedFunction {
        line: module.line(function.header.start),
        name: function.name.to_string(),
    })
}
