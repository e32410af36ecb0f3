//! The settings that come from the editor. They take precedence over the settings file.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use hotfuse_workspace::Settings;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use ts_rs::TS;

/// The settings as the editor sent them. Each workspace folder resolves the paths in them against
/// its own root.
#[derive(Clone, Default)]
pub struct EditorSettings {
    /// The choice for the folders that have none of their own.
    choice: ProfileChoice,
    choices_by_root: HashMap<PathBuf, ProfileChoice>,
    configuration: Value,
    initialization: Value,
}

/// The ways in which an editor sends settings.
#[derive(Clone, Copy)]
pub enum Layer {
    /// Settings that the editor may send at any time. They override the `Initialization` settings.
    Configuration,
    /// Settings that the editor sends once, at the start.
    Initialization,
}

/// The profile that the user picked, which overrides every setting unless the choice is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, TS)]
#[ts(optional_fields)]
pub struct ProfileChoice {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub profile: Option<PathBuf>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rank: Option<u32>,
    /// Without a `profile`, the step holds until a newer profile appears.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub step: Option<u64>,
}

impl EditorSettings {
    /// Replaces the settings of one layer. `settings` is a table with the keys of the settings
    /// file.
    pub fn set(&mut self, layer: Layer, settings: Value) {
        match layer {
            Layer::Configuration => self.configuration = settings,
            Layer::Initialization => self.initialization = settings,
        }
    }

    /// Chooses for every folder.
    pub fn choose(&mut self, choice: ProfileChoice) {
        self.choice = choice;
        self.choices_by_root.clear();
    }

    /// Chooses for the folder at `root` alone.
    pub fn choose_in(&mut self, root: &Path, choice: ProfileChoice) {
        self.choices_by_root.insert(root.to_owned(), choice);
    }

    pub fn choice(&self, root: &Path) -> &ProfileChoice {
        self.choices_by_root.get(root).unwrap_or(&self.choice)
    }

    /// Merges all the layers. A layer that has a mistake contributes only a warning.
    pub fn merged(&self, root: &Path) -> Settings {
        // The choice is read like any other layer, so that its path is resolved in the same way.
        let choice = serde_json::to_value(self.choice(root)).unwrap_or_default();
        let mut merged = Settings::default();
        for layer in [&choice, &self.configuration, &self.initialization] {
            let settings = Settings::from_json(layer, root).unwrap_or_else(|error| {
                only_warning(format!("the editor's settings were ignored: {error}"))
            });
            merged = merged.or(settings);
        }
        merged
    }

    /// The editor's settings, with the folder's settings file supplying whatever the editor did not
    /// set.
    pub(super) fn with_file(&self, root: &Path) -> Settings {
        let from_file = match Settings::find(root) {
            Ok(Some((_, settings))) => settings,
            Ok(None) => Settings::default(),
            Err(error) => only_warning(format!("{error}; the file was ignored")),
        };
        self.merged(root).or(from_file)
    }
}

fn only_warning(warning: String) -> Settings {
    Settings {
        warnings: vec![warning],
        ..Settings::default()
    }
}
