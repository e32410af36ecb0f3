//! Builds a hover's or a report's text, as Markdown or plain. Names from source and profiles stay text in both.

use tower_lsp::lsp_types::{MarkupContent, MarkupKind, Url};

pub(crate) struct Markup {
    is_markdown: bool,
    blocks: Vec<String>,
}

impl Markup {
    pub(crate) fn new(is_markdown: bool) -> Self {
        Self {
            is_markdown,
            blocks: Vec::new(),
        }
    }

    /// `text` is taken as markup; pass any name in it through [`Self::code`].
    pub(crate) fn paragraph(&mut self, text: String) {
        self.blocks.push(text);
    }

    pub(crate) fn verbatim(&mut self, lines: &[String]) {
        let text = lines
            .iter()
            .map(|line| one_line(line))
            .collect::<Vec<_>>()
            .join("\n");
        let fence = fence(&text, 3);
        self.blocks.push(if self.is_markdown {
            format!("{fence}text\n{text}\n{fence}")
        } else {
            text
        });
    }

    pub(crate) fn code(&self, name: &str) -> String {
        let (name, fence) = (one_line(name), fence(name, 1));
        let padding = if fence.len() > 1 { " " } else { "" };
        if self.is_markdown {
            format!("{fence}{padding}{name}{padding}{fence}")
        } else {
            name
        }
    }

    /// For a message, in which backticks alone are markup. They may come from a name, so each pair is set anew.
    pub(crate) fn prose(&self, message: &str) -> String {
        let escaped = |c: char| match c {
            _ if c.is_control() => " ".to_owned(),
            '\\' | '*' | '_' | '[' | ']' | '<' | '>' | '&' | '|' | '~' | '!' | '#'
                if self.is_markdown =>
            {
                format!("\\{c}")
            }
            _ => c.to_string(),
        };
        let part = |(position, text): (usize, &str)| {
            if position % 2 == 1 && !text.is_empty() {
                self.code(text)
            } else {
                text.chars().map(escaped).collect()
            }
        };
        message.split('`').enumerate().map(part).collect()
    }

    pub(crate) fn strong(&self, text: String) -> String {
        if self.is_markdown {
            format!("**{text}**")
        } else {
            text
        }
    }

    pub(crate) fn link(&self, name: &str, file: Option<Url>, line: u32) -> String {
        match file.filter(|_| self.is_markdown) {
            Some(file) => format!("[{}](<{file}#L{line}>)", self.code(name)),
            None => self.code(name),
        }
    }

    pub(crate) fn finish(self) -> MarkupContent {
        MarkupContent {
            kind: if self.is_markdown {
                MarkupKind::Markdown
            } else {
                MarkupKind::PlainText
            },
            value: self.blocks.join("\n\n"),
        }
    }
}

/// More backticks than `text` has in a row.
fn fence(text: &str, min_length: usize) -> String {
    let longest = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    "`".repeat(min_length.max(longest + 1))
}

/// An operator over a list of tensors has thousands of arguments.
fn one_line(text: &str) -> String {
    const MAX_LENGTH: usize = 200;
    let mut characters = text.chars().map(|c| if c.is_control() { ' ' } else { c });
    let kept: String = characters.by_ref().take(MAX_LENGTH).collect();
    if characters.next().is_some() {
        kept + "…"
    } else {
        kept
    }
}
