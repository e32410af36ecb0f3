//! Works out what a notebook looked like to the kernel that was profiled.

use std::path::Path;

use hotfuse_attribution::{RecordedCells, pair_cells};
use hotfuse_syntax::{Text, notebook_text};
use itertools::Itertools;

use crate::run::RunSummary;

impl RunSummary {
    /// Whether cells ran, which may be those of the notebook at `path`.
    pub(crate) fn may_have_run_notebook(&self, path: &Path) -> bool {
        !self.recorded_cells().is_empty() && self.names_notebook(path) != Some(false)
    }

    /// How many of the notebook's cells ran exactly as they are.
    pub(crate) fn n_cells_that_ran(&self, notebook: &Text) -> usize {
        let recorded = self.recorded_cells();
        let sources = notebook.cell_sources().into_iter();
        sources.filter(|source| recorded.has(source)).count()
    }

    /// The text of the notebook at `path`, with each cell that the recording saved as it ran.
    ///
    /// A saved cell that the notebook lacks is added, because an editor may have it unsaved.
    pub(crate) fn notebook_as_recorded(&self, path: &Path, notebook: &Text) -> Option<String> {
        let saved = self.saved_cells().iter().map(String::as_str).collect_vec();
        let mut sources = notebook.cell_sources();
        let partners = pair_cells(&saved, &sources);
        let is_mostly_there = partners.iter().flatten().count() * 2 > saved.len();
        if !self.names_notebook(path).unwrap_or(is_mostly_there) {
            return None;
        }
        for (saved, partner) in saved.into_iter().zip(partners) {
            match partner {
                Some(cell_idx) if sources[cell_idx].trim_end() == saved.trim_end() => {}
                Some(cell_idx) => sources[cell_idx] = saved,
                None => sources.push(saved),
            }
        }
        let numbers = notebook.cells().iter().map(|cell| cell.number);
        let n_cells = notebook.cells().last().map_or(0, |cell| cell.number);
        Some(notebook_text(numbers.chain(n_cells + 1..).zip(sources)))
    }

    pub(crate) fn saved_cells(&self) -> &[String] {
        self.manifest.as_ref().map_or(&[], |it| &it.cells)
    }

    fn recorded_cells(&self) -> RecordedCells {
        RecordedCells::among(self.functions_by_file.keys().map(String::as_str))
    }

    /// Whether `path` is the notebook that the recording names. `None` if it names none, or one
    /// that has since been renamed.
    fn names_notebook(&self, path: &Path) -> Option<bool> {
        let manifest = self.manifest.as_ref()?;
        let named = manifest.root.join(manifest.notebook.as_ref()?);
        named.is_file().then(|| crate::absolute(path) == named)
    }
}
