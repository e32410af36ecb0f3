//! Runs the rules on one file.

use hotfuse_rules::Finding;
use hotfuse_syntax::{Module, ShownLine};
use hotfuse_workspace::FileChecker;
use serde::{Deserialize, Serialize};

/// All that checking a file yields. A report needs only this and the file's text.
#[derive(Default, Serialize, Deserialize)]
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
    OversizedFunction { line: ShownLine, name: String },
    /// A notebook's cell with a syntax error is not checked.
    BrokenCell { line: ShownLine },
}

pub(super) fn check_file(checker: &FileChecker<'_>, text: &str) -> FileResults {
    let module = checker.parse(text);
    let findings = checker.check(&module);
    FileResults {
        obstacle: obstacle(&module, &findings),
        findings,
    }
}

fn obstacle(module: &Module, findings: &[Finding]) -> Option<Obstacle> {
    // The full search for syntax errors walks the tree again, so the search is skipped for a file
    // that has no findings and is not already known to be broken.
    if (!findings.is_empty() || module.is_broken())
        && let Some(offset) = module.syntax_error()
    {
        return Some(Obstacle::SyntaxError {
            line: module.line(offset),
        });
    }
    if let Some(&offset) = module.cell_errors().first() {
        let line = module.shown_line(offset);
        return Some(Obstacle::BrokenCell { line });
    }
    let (_, function) = module
        .functions()
        .find(|(_, function)| function.is_oversized)?;
    Some(Obstacle::OversizedFunction {
        line: module.shown_line(function.header.start),
        name: function.name.to_string(),
    })
}
