//! Adds a decorator to a function.

use hotfuse_rewrite::blocks::Lines;
use hotfuse_rewrite::{Change, Refusal};
use hotfuse_syntax::{FunctionId, TextRange};

use crate::function::FunctionModel;

/// Adds the innermost decorator, so that the function's other decorators run as they did.
pub(super) fn decorated(model: &FunctionModel<'_>, decorator: &str) -> Result<Change, Refusal> {
    let function = model.function();
    let definition = TextRange::new(function.header.start, function.range.end);
    let line_start = model.module.lines().line_start(definition.start);
    let lines = Lines::before(model.module, FunctionId::MODULE, definition)?;
    Ok(lines
        .source(0, &format!("@{decorator}"))
        .replacing(TextRange::empty(line_start)))
}
