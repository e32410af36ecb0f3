//! Reads the source lines that a compile log quotes, in tracebacks and in the comments of graphs.

use super::{LineId, TracedLine};
use crate::frame::Frame;
use crate::symbols::FastSet;

/// The distinct lines so far.
#[derive(Default)]
pub(super) struct Lines(FastSet<TracedLine>);

impl Lines {
    pub(super) fn get(&self, id: LineId) -> &TracedLine {
        &self.0[id.index()]
    }

    pub(super) fn into_list(self) -> Vec<TracedLine> {
        self.0.into_iter().collect()
    }

    fn intern(&mut self, line: TracedLine) -> LineId {
        LineId(self.0.insert_full(line).0 as u32)
    }

    /// Adds a line whose text is unknown.
    pub(super) fn of_frame(&mut self, frame: Frame<'_>) -> LineId {
        self.intern(unquoted(frame))
    }

    /// Reads the frames of a Python traceback, up to the first line that is not indented.
    pub(super) fn of_traceback(&mut self, text: &str) -> Vec<LineId> {
        let mut rows = text
            .lines()
            .take_while(|row| row.starts_with(' '))
            .peekable();
        let mut frames = Vec::new();
        while let Some(row) = rows.next() {
            let Some(mut line) = frame_header(row).map(unquoted) else {
                continue;
            };
            if let Some(code) = rows.next_if(|row| frame_header(row).is_none()) {
                line.code = code.trim().to_owned();
                line.columns = rows.peek().and_then(|carets| underlined(code, carets));
            }
            frames.push(self.intern(line));
        }
        frames
    }

    /// Reads a comment such as `# File: /a/net.py:6 in forward, code: h = self.a(x)`.
    pub(super) fn of_comment(&mut self, comment: &str) -> Option<LineId> {
        let (_, rest) = comment.split_once("File: ")?;
        let (frame, code) = rest.split_once(", code:")?;
        let (location, function) = frame.rsplit_once(" in ")?;
        let (path, number) = location.rsplit_once(':')?;
        let frame = Frame {
            path,
            line: Some(number.parse().ok()?),
            function,
        };
        Some(self.intern(TracedLine {
            code: code.trim().to_owned(),
            ..unquoted(frame)
        }))
    }
}

fn unquoted(frame: Frame<'_>) -> TracedLine {
    TracedLine {
        path: frame.path.to_owned(),
        number: frame.line.unwrap_or(0),
        function: frame.source_name().to_owned(),
        code: String::new(),
        columns: None,
    }
}

/// Reads `File "/a/net.py", line 6, in forward`.
fn frame_header(row: &str) -> Option<Frame<'_>> {
    let (path, rest) = row
        .trim()
        .strip_prefix("File \"")?
        .rsplit_once("\", line ")?;
    let (number, function) = rest.split_once(", in ")?;
    Some(Frame {
        path,
        line: Some(number.parse().ok()?),
        function,
    })
}

/// The characters of the trimmed `code` that a row of `carets` underlines.
fn underlined(code: &str, carets: &str) -> Option<(usize, usize)> {
    let marks = carets.trim();
    if marks.is_empty() || !marks.chars().all(|mark| matches!(mark, '^' | '~')) {
        return None;
    }
    let indentation = |row: &str| row.len() - row.trim_start().len();
    let start = indentation(carets).checked_sub(indentation(code))?;
    Some((start, start + marks.len()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_traceback_gives_functions_lines_and_expressions() {
        let mut lines = Lines::default();
        let frames = lines.of_traceback(concat!(
            "  File \"/a/net.py\", line 9, in torch_dynamo_resume_in_forward_at_7\n",
            "    return self.b(h)\n",
            "  File \"/a/net.py\", line 3, in gate\n",
            "    y = f(a * b)\n",
            "          ~~^~~\n",
            "Gradient addition node due to multiple use of tensor around:\n",
            "  File \"/a/net.py\", line 4, in gate\n",
        ));
        let read: Vec<_> = frames
            .into_iter()
            .map(|id| lines.get(id))
            .map(|line| (&*line.function, line.number, line.columns))
            .collect();
        assert_eq!(read, [("forward", 9, None), ("gate", 3, Some((6, 11)))]);
    }
}
