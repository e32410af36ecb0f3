//! Tells the file that ran from another of its name. torch cuts a script's folder off the paths that it records,
//! so `baseline/model.py` and `tuned/model.py` both appear as `model.py`.

use std::path::{Path, PathBuf};

use hotfuse_attribution::path_components;
use itertools::Itertools;

use crate::environment::installed_package;
use crate::run::RunSummary;
use crate::walk::absolute;

/// How far above a profile the folder of its script may be.
const MAX_LEVELS_UP: usize = 5;

impl RunSummary {
    /// Whether the profile's one file of this name is known to be another than that at `path`.
    pub(crate) fn ran_namesake_of(&self, path: &Path) -> bool {
        let Some(name) = path.file_name().and_then(|name| name.to_str()) else {
            return false;
        };
        let has_name = |recorded: &&String| path_components(recorded).last() == Some(&name);
        let Ok(recorded) = self.functions_by_file.keys().filter(has_name).exactly_one() else {
            return false;
        };
        let path = absolute(path);
        if self.saved_texts.contains_key(&path) || installed_package(&path).is_some() {
            return false;
        }
        let mut saved = self.saved_texts.keys();
        saved.any(|saved| saved.ends_with(name) && saved.is_file())
            || self.lies_with_sibling_of(&path, recorded)
    }

    /// Whether the profile lies in a folder that has the `recorded` file, and `path` in a folder beside that.
    fn lies_with_sibling_of(&self, path: &Path, recorded: &str) -> bool {
        let relative: PathBuf = path_components(recorded).into_iter().collect();
        if Path::new(recorded).is_absolute() || !path.ends_with(&relative) {
            return false;
        }
        let profile = absolute(&self.path);
        let home = profile
            .ancestors()
            .take(MAX_LEVELS_UP)
            .find(|folder| folder.join(&relative).is_file());
        let own = path.ancestors().nth(relative.iter().count());
        home.zip(own).is_some_and(|(home, own)| {
            home.parent() == own.parent() && absolute(&home.join(&relative)) != path
        })
    }
}
