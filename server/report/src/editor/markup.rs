//! Builds a text as Markdown or as plain text. In both formats, names from source code and profiles
//! are never read as markup.

use url::Url;

/// The longest line of code to show. An operator over a list of tensors has thousands of arguments.
const MAX_LINE_LENGTH: usize = 200;
/// The characters that mean something in a Markdown paragraph, apart from the backtick.
const SPECIAL: [char; 12] = ['\\', '*', '_', '[', ']', '<', '>', '&', '|', '~', '!', '#'];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Format {
    #[default]
    Markdown,
    Plain,
}

pub(super) struct Markup {
    format: Format,
    blocks: Vec<String>,
}

impl Markup {
    pub(super) fn new(format: Format) -> Self {
        Self {
            format,
            blocks: Vec::new(),
        }
    }

    /// Adds `text` as it is. The user's words must go through [`Self::code`] or [`Self::prose`].
    pub(super) fn paragraph(&mut self, text: impl Into<String>) {
        self.blocks.push(text.into());
    }

    /// Adds lines as a block of code.
    pub(super) fn verbatim(&mut self, lines: &[String]) {
        let lines: Vec<_> = lines.iter().map(|line| one_line(line)).collect();
        let text = lines.join("\n");
        let fence = fence(&text, 3);
        self.blocks.push(match self.format {
            Format::Markdown => format!("{fence}text\n{text}\n{fence}"),
            Format::Plain => text,
        });
    }

    pub(super) fn code(&self, name: &str) -> String {
        let name = one_line(name);
        let fence = fence(&name, 1);
        match self.format {
            Format::Plain => name,
            // Spaces keep a backtick at either end of the name apart from the fence.
            Format::Markdown if fence.len() > 1 => format!("{fence} {name} {fence}"),
            Format::Markdown => format!("{fence}{name}{fence}"),
        }
    }

    /// Escapes a message, in which only backticks are markup. A backtick may come from a user's
    /// name and be unpaired, so each stretch of code gets new fences.
    pub(super) fn prose(&self, message: &str) -> String {
        let mut escaped = String::new();
        for (position, part) in message.split('`').enumerate() {
            let is_code = position % 2 == 1 && !part.is_empty();
            if is_code {
                escaped += &self.code(part);
                continue;
            }
            for character in part.chars() {
                if self.format == Format::Markdown && SPECIAL.contains(&character) {
                    escaped.push('\\');
                }
                escaped.push(without_control(character));
            }
        }
        escaped
    }

    pub(super) fn strong(&self, text: String) -> String {
        match self.format {
            Format::Markdown => format!("**{text}**"),
            Format::Plain => text,
        }
    }

    /// `name` as code, with a link to a line of `file` where links are possible.
    pub(super) fn link(&self, name: &str, file: Option<&Url>, line: u32) -> String {
        match (self.format, file) {
            (Format::Markdown, Some(file)) => format!("[{}](<{file}#L{line}>)", self.code(name)),
            _ => self.code(name),
        }
    }

    pub(super) fn finish(self) -> String {
        self.blocks.join("\n\n")
    }
}

/// A run of backticks that is longer than any in `text`.
fn fence(text: &str, min_length: usize) -> String {
    let longest = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    "`".repeat(min_length.max(longest + 1))
}

/// The text without line breaks, and cut short if it is long.
fn one_line(text: &str) -> String {
    let mut characters = text.chars().map(without_control);
    let mut line: String = characters.by_ref().take(MAX_LINE_LENGTH).collect();
    if characters.next().is_some() {
        line.push('…');
    }
    line
}

fn without_control(character: char) -> char {
    if character.is_control() {
        ' '
    } else {
        character
    }
}
