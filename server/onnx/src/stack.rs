//! Parses the Python call stack that an exporter recorded for a node.

use itertools::Itertools;

use crate::origin::Origin;

pub struct StackFrame<'a> {
    /// The file's path on the machine that exported the model.
    pub path: &'a str,
    pub line: usize,
    /// The text of the line at the time of the export, if the exporter recorded it.
    pub text: Option<&'a str>,
}

impl Origin {
    /// The frames of the node's stack, the innermost first.
    pub fn frames(&self) -> Vec<StackFrame<'_>> {
        let lines = self.stack.lines().map(str::trim).collect_vec();
        // A traceback lists the innermost frame last, and a doc string lists it first.
        let of_traceback = (0..lines.len())
            .rev()
            .filter_map(|index| traceback_frame(lines[index], lines.get(index + 1).copied()));
        let of_doc_string = lines.iter().filter_map(|line| doc_string_frame(line));
        of_traceback.chain(of_doc_string).collect()
    }
}

/// Parses `File "net.py", line 12, in forward`. The next line may be the source text.
fn traceback_frame<'a>(line: &'a str, next: Option<&'a str>) -> Option<StackFrame<'a>> {
    const OPENING: &str = "File \"";
    let (path, rest) = line.strip_prefix(OPENING)?.rsplit_once("\", line ")?;
    Some(StackFrame {
        path,
        line: rest.split(',').next()?.parse().ok()?,
        text: next.filter(|text| !text.is_empty() && !text.starts_with(OPENING)),
    })
}

/// Parses `net.py(12): forward`.
fn doc_string_frame(line: &str) -> Option<StackFrame<'_>> {
    let (location, _function) = line.rsplit_once("): ")?;
    let (path, number) = location.rsplit_once('(')?;
    if !path.ends_with(".py") {
        return None;
    }
    Some(StackFrame {
        path,
        line: number.parse().ok()?,
        text: None,
    })
}
