//! Reads a notebook as one text, because its cells use the project's code as a script does.

use std::fs::File;
use std::io::BufReader;
use std::path::Path;

use serde::Deserialize;

#[derive(Deserialize)]
struct Notebook {
    cells: Vec<Cell>,
}

#[derive(Deserialize)]
struct Cell {
    cell_type: String,
    #[serde(default)]
    source: CellSource,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum CellSource {
    Whole(String),
    Lines(Vec<String>),
}

impl Default for CellSource {
    fn default() -> Self {
        Self::Lines(Vec::new())
    }
}

pub(super) fn is_notebook(path: &Path) -> bool {
    path.extension()
        .is_some_and(|extension| extension == "ipynb")
}

/// The notebook's code cells, without magics and shell lines. `None` if the file is no notebook.
pub(super) fn code(path: &Path) -> Option<String> {
    let notebook: Notebook =
        serde_json::from_reader(BufReader::new(File::open(path).ok()?)).ok()?;
    let mut code = String::new();
    for cell in notebook
        .cells
        .into_iter()
        .filter(|cell| cell.cell_type == "code")
    {
        let text = match cell.source {
            CellSource::Whole(text) => text,
            CellSource::Lines(lines) => lines.concat(),
        };
        for line in text.lines() {
            let statement = line.trim_start();
            if statement.starts_with(['%', '!']) {
                code += &line[..line.len() - statement.len()];
                code += "pass";
            } else {
                code += line;
            }
            code.push('\n');
        }
    }
    Some(code)
}
