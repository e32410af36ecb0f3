//! Python frames as profilers write them.

/// A frame, which profilers write as `path(line): function`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frame<'a> {
    pub path: &'a str,
    /// The line on which the function was entered, usually that of its `def` or its first
    /// decorator. `None` for a frame that was rebuilt from call stacks.
    pub line: Option<u32>,
    pub function: &'a str,
}

impl<'a> Frame<'a> {
    /// Parses from the right, because paths can hold parentheses and spaces.
    pub(crate) fn parse(text: &'a str) -> Option<Self> {
        let (location, function) = text.rsplit_once("): ")?;
        let (path, line) = location.rsplit_once('(')?;
        let line = u32::try_from(line.parse::<i64>().ok()?)
            .ok()
            .filter(|&line| line > 0);
        Some(Self {
            path,
            line,
            function: function.trim(),
        })
    }

    /// For the code that `torch.compile` runs after a graph break, the name of the function that it
    /// resumes and the line of the break.
    pub fn resumption(&self) -> Option<(&'a str, u32)> {
        let resumed = self.function.strip_prefix("torch_dynamo_resume_in_");
        let (function, line) = resumed
            .or(self.function.strip_prefix("resume_in_"))?
            .rsplit_once("_at_")?;
        Some((function, line.parse().ok()?))
    }

    /// The name that the function has in the source.
    pub fn source_name(&self) -> &'a str {
        self.resumption()
            .map_or(self.function, |(function, _)| function)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_may_hold_parentheses() {
        let frame = Frame::parse("C:\\Files (x86)\\net(2).py(48): <lambda>").unwrap();
        assert_eq!(
            frame,
            Frame {
                path: "C:\\Files (x86)\\net(2).py",
                line: Some(48),
                function: "<lambda>"
            }
        );
    }

    #[test]
    fn line_zero_is_unknown() {
        assert_eq!(Frame::parse("main.py(0): <module>").unwrap().line, None);
        assert_eq!(Frame::parse("<built-in function linear>"), None);
    }
}
