//! Small pieces of wording that several reports use.

use std::path::Path;

use hotfuse_workspace::path_in_packages;
use itertools::Itertools;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

/// Replaces control characters, so that a name from a profile or a file cannot send commands to the
/// terminal.
pub fn printable(text: &str) -> String {
    text.replace(char::is_control, "\u{FFFD}")
}

/// A count with its noun, such as `1 finding` or `2 findings`.
pub fn counted(count: usize, one: &str, many: &str) -> String {
    format!("{count} {}", if count == 1 { one } else { many })
}

/// An installed file's path from its package onwards. Any other path stays as it is.
pub fn short_path(name: &str) -> &str {
    let path = Path::new(name);
    if !path.is_absolute() {
        return name;
    }
    path_in_packages(path)
        .and_then(Path::to_str)
        .unwrap_or(name)
}

/// Puts `text` on one line, and cuts it to `max_width` terminal columns.
pub fn abridged(text: &str, max_width: usize) -> String {
    let line = text.split_whitespace().join(" ").replace("( ", "(");
    if line.width() <= max_width {
        return line;
    }
    let mut kept = String::new();
    let mut width = 0;
    for letter in line.chars() {
        width += letter.width().unwrap_or(0);
        if width >= max_width {
            break;
        }
        kept.push(letter);
    }
    kept + "…"
}

/// One sentence that counts the findings which a report for people leaves out. `rules` yields the
/// rule of each such finding.
pub fn folded_line<'a>(rules: impl Iterator<Item = &'a str>) -> Option<String> {
    let counts = rules.sorted().dedup_with_count();
    let counts = counts
        .map(|(count, rule)| format!("{count} {rule}"))
        .join(", ");
    (!counts.is_empty()).then(|| format!("With little that you can do about them: {counts}."))
}
