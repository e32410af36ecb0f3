//! Finds the lines that a compile log quotes in the source files.
//!
//! torch's cache replays the line numbers of the run that filled it, so a line counts only where the
//! file has the quoted text.

use std::path::Path;

use hotfuse_profile::{LineId, TracedLine};
use hotfuse_syntax::{FunctionId, Module, TextRange};
use itertools::Itertools;

use crate::align::Origin;
use crate::contexts::{FunctionKey, PlaceKey};
use crate::files::{SourceFile, match_traced_files, spans_line};

/// The place of each traced line that lies in the source files.
pub(crate) struct TracedPlaces(Vec<Option<PlaceKey>>);

impl TracedPlaces {
    pub(crate) fn new(
        lines: &[TracedLine],
        files: &[SourceFile],
        is_file: &dyn Fn(&Path) -> bool,
    ) -> Self {
        let matches = match_traced_files(lines, files, is_file);
        let place = |line: &TracedLine| {
            let file_idx = matches.get(line.path.as_str())?.file_idx;
            let module = &files[file_idx].module;
            let (id, number) = find(module, line)?;
            Some(PlaceKey {
                function: FunctionKey { file_idx, id },
                origin: expression(module, number, line)
                    .map_or(Origin::Line(number), Origin::Expression),
            })
        };
        Self(lines.iter().map(place).collect())
    }

    pub(crate) fn get(&self, line: LineId) -> Option<PlaceKey> {
        self.0[line.index()]
    }
}

/// The function and the present number of a line. A line that has moved must be the only one with
/// its text in the functions of that name.
fn find(module: &Module, line: &TracedLine) -> Option<(FunctionId, u32)> {
    let namesakes = || {
        module
            .functions()
            .filter(|(_, function)| function.name == line.function)
    };
    let has_code = |number: u32| {
        module.text()[module.lines().range(number, module.text())].trim() == line.code
    };

    let around = namesakes().rfind(|(_, function)| spans_line(module, function, line.number));
    if let Some((id, _)) = around.filter(|_| line.code.is_empty() || has_code(line.number)) {
        return Some((id, line.number));
    }
    let lines = namesakes().flat_map(|(id, function)| {
        (module.line(function.range.start)..=module.line(function.range.end))
            .map(move |number| (id, number))
    });
    lines
        .filter(|&(_, number)| !line.code.is_empty() && has_code(number))
        .exactly_one()
        .ok()
}

/// The expression that the traceback underlines, unless it goes on over further lines.
fn expression(module: &Module, number: u32, line: &TracedLine) -> Option<TextRange> {
    let (start, end) = line.columns?;
    let whole = module.lines().range(number, module.text());
    let code_start = whole.end - module.text()[whole].trim_start().len();
    let offset = |column| {
        let mut offsets = line
            .code
            .char_indices()
            .map(|(offset, _)| offset)
            .chain([line.code.len()]);
        Some(code_start + offsets.nth(column)?)
    };
    Some(TextRange::new(offset(start)?, offset(end)?)).filter(|&range| module.is_node(range))
}
