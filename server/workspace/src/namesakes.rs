//! Tells the file that ran from another file with the same name. torch cuts a script's folder off
//! the paths that it records, so `baseline/model.py` and `tuned/model.py` both appear as
//! `model.py`.

use std::path::{Path, PathBuf};

use hotfuse_attribution::path_components;
use itertools::Itertools;

use crate::environment::installed_package;
use crate::run::RunSummary;
use crate::walk::absolute;

/// How many folders above a profile are searched for the script that made the profile.
const MAX_LEVELS_UP: usize = 5;

impl RunSummary {
    /// Whether the profile has exactly one file with the same name as `path`, and the recorded file
    /// is known to be a different file.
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
        let saved_another = self
            .saved_texts
            .keys()
            .any(|saved| saved.ends_with(name) && saved.is_file());
        saved_another || self.lies_with_sibling_of(&path, recorded)
    }

    /// Whether the profile lies in one folder that has the `recorded` file, such as `baseline`, and
    /// `path` is that file in a sibling folder, such as `tuned`.
    fn lies_with_sibling_of(&self, path: &Path, recorded: &str) -> bool {
        let relative: PathBuf = path_components(recorded).into_iter().collect();
        if Path::new(recorded).is_absolute() || !path.ends_with(&relative) {
            return false;
        }
        let profile = absolute(&self.path);
        let mut above_profile = profile.ancestors().take(MAX_LEVELS_UP);
        let Some(profile_folder) = above_profile.find(|folder| folder.join(&relative).is_file())
        else {
            return false;
        };
        let Some(own_folder) = path.ancestors().nth(relative.iter().count()) else {
            return false;
        };
        profile_folder.parent() == own_folder.parent()
            && absolute(&profile_folder.join(&relative)) != path
    }
}
