//! Aligned columns for a terminal.

use std::path::Path;

use hotfuse_workspace::path_in_packages;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use crate::output::printable;

pub(crate) struct Table {
    /// The first so many columns hold figures, and are aligned to the right.
    n_figures: usize,
    rows: Vec<Vec<String>>,
}

impl Table {
    pub(crate) fn new(figures: &[&str], texts: &[&str]) -> Self {
        Self {
            n_figures: figures.len(),
            rows: vec![
                figures
                    .iter()
                    .chain(texts)
                    .map(|&heading| heading.to_owned())
                    .collect(),
            ],
        }
    }

    pub(crate) fn push(&mut self, cells: impl IntoIterator<Item = String>) {
        self.rows
            .push(cells.into_iter().map(|cell| printable(&cell)).collect());
    }

    /// Nothing, if it has no rows. A column without any entry is left out.
    pub(crate) fn render(&self, title: &str) -> String {
        let lines = self.lines();
        if lines.is_empty() {
            String::new()
        } else {
            format!("\n{title}\n{}", lines.concat())
        }
    }

    /// Likewise, without a title or headings.
    pub(crate) fn body(&self) -> String {
        self.lines().into_iter().skip(1).collect()
    }

    fn lines(&self) -> Vec<String> {
        let is_used = |column: &usize| self.rows[1..].iter().any(|row| !row[*column].is_empty());
        let width = |column: usize| {
            self.rows
                .iter()
                .map(|row| row[column].width())
                .max()
                .unwrap_or(0)
        };
        let columns: Vec<_> = (0..self.rows[0].len())
            .filter(is_used)
            .map(|column| (column, width(column)))
            .collect();
        if columns.is_empty() {
            return Vec::new();
        }
        let line = |row: &Vec<String>| {
            let cell = |&(column, width): &(usize, usize)| {
                let text = &row[column];
                let padding = " ".repeat(width - row[column].width());
                if column < self.n_figures {
                    format!("  {padding}{text}")
                } else {
                    format!("  {text}{padding}")
                }
            };
            columns
                .iter()
                .map(cell)
                .collect::<String>()
                .trim_end()
                .to_owned()
                + "\n"
        };
        self.rows.iter().map(line).collect()
    }
}

/// An installed file's path is long, and only its end tells anything.
pub(crate) fn short_path(path: &str) -> &str {
    let in_packages = Some(Path::new(path))
        .filter(|path| path.is_absolute())
        .and_then(path_in_packages);
    in_packages.and_then(Path::to_str).unwrap_or(path)
}

/// On one line, and cut to `max_width` columns.
pub(crate) fn abridged(text: &str, max_width: usize) -> String {
    let line = text
        .split_whitespace()
        .collect::<Vec<_>>()
        .join(" ")
        .replace("( ", "(");
    if line.width() <= max_width {
        return line;
    }
    let mut width = 0;
    let fits = |c: &char| {
        width += c.width().unwrap_or(0);
        width < max_width
    };
    line.chars().take_while(fits).chain(['…']).collect()
}
