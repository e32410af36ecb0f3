//! Aligned columns for a terminal.

use unicode_width::UnicodeWidthStr;

use crate::printable;

/// Columns of figures, aligned to the right, followed by columns of text, aligned to the left.
/// A column in which every cell is empty is left out.
pub struct Table {
    n_figures: usize,
    headings: Vec<String>,
    rows: Vec<Vec<String>>,
}

struct Column {
    index: usize,
    width: usize,
}

impl Table {
    /// Takes the headings of the figures' columns and of the texts' columns.
    pub fn new(figures: &[&str], texts: &[&str]) -> Self {
        Self {
            n_figures: figures.len(),
            headings: figures
                .iter()
                .chain(texts)
                .map(ToString::to_string)
                .collect(),
            rows: Vec::new(),
        }
    }

    /// Adds a row, which must have a cell for each heading.
    pub fn push(&mut self, cells: impl IntoIterator<Item = String>) {
        self.rows
            .push(cells.into_iter().map(|cell| printable(&cell)).collect());
    }

    /// An empty line, the title, the headings and the rows. A table without rows yields nothing.
    pub fn render(&self, title: &str) -> String {
        let columns = self.columns();
        if columns.is_empty() {
            return String::new();
        }
        format!(
            "\n{title}\n{}{}",
            self.line(&self.headings, &columns),
            self.body()
        )
    }

    /// Renders only the rows, without a title or headings.
    pub fn body(&self) -> String {
        let columns = self.columns();
        self.rows
            .iter()
            .map(|row| self.line(row, &columns))
            .collect()
    }

    fn columns(&self) -> Vec<Column> {
        let mut columns = Vec::new();
        for (index, heading) in self.headings.iter().enumerate() {
            let widest = self
                .rows
                .iter()
                .map(|row| row[index].width())
                .max()
                .unwrap_or(0);
            if widest > 0 {
                columns.push(Column {
                    index,
                    width: widest.max(heading.width()),
                });
            }
        }
        columns
    }

    fn line(&self, cells: &[String], columns: &[Column]) -> String {
        let mut line = String::new();
        for column in columns {
            let cell = &cells[column.index];
            // `format!` pads by characters, but a Chinese character takes two columns.
            let padding = " ".repeat(column.width - cell.width());
            if column.index < self.n_figures {
                line += &format!("  {padding}{cell}");
            } else {
                line += &format!("  {cell}{padding}");
            }
        }
        format!("{}\n", line.trim_end())
    }
}
