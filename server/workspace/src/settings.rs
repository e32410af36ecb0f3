//! Reads settings from a file, the command line or an editor. All three use the same keys, which
//! docs/settings.md describes.

use std::fs;
use std::path::{Path, PathBuf};

use hotfuse_attribution::Gauge;
use hotfuse_rules::{
    Chip, CustomRule, CustomRuleSpec, Kernels, NpuRelease, Precisions, RuleSet, Target, Version,
};
use serde::Deserialize;
use serde::de::{DeserializeOwned, Error as _};
use serde_json::Value;

use crate::error::Error;

const OWN_FILE: &str = "hotfuse.toml";
const SHARED_FILE: &str = "pyproject.toml";

/// The settings of one source. `None` leaves a key to the next source, and finally to its default.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Settings {
    pub profile: Option<PathBuf>,
    pub rank: Option<u32>,
    pub step: Option<u64>,
    pub target: Option<Target>,
    pub torch_version: Option<Version>,
    pub torch_npu_version: Option<NpuRelease>,
    pub chip: Option<Chip>,
    pub inference: Option<bool>,
    pub dtypes: Option<Precisions>,
    pub autocast: Option<Precisions>,
    pub environment: Option<PathBuf>,
    pub select: Option<Vec<String>>,
    pub ignore: Option<Vec<String>>,
    pub custom_rules: Option<Vec<CustomRule>>,
    pub exclude: Option<Vec<String>>,
    pub unsafe_fixes: Option<bool>,
    pub kernels: Option<Kernels>,
    /// Whether `tune` will judge the fixes. No file sets this.
    pub is_for_race: bool,
    /// The percentage of a step from which code gets an inlay hint.
    pub hint_threshold: Option<f64>,
    /// Whether hotspots, hints and shading show time or memory.
    pub hotspots_by: Option<Gauge>,
    /// The command that an editor records, split into its arguments.
    pub command: Option<Vec<String>>,
    /// The host on which an editor records and verifies.
    pub remote: Option<String>,
    /// The folder of the project's copy on the remote host.
    pub remote_folder: Option<String>,
    /// The scripts to source on the remote host, by their paths there.
    pub remote_setup: Option<Vec<String>>,
    /// The names and values of environment variables to set on the remote host.
    pub remote_variables: Option<Vec<(String, String)>>,
    /// The interpreter that `verify` runs on the remote host.
    pub remote_python: Option<String>,
    /// A message for each key that was ignored because this version does not know it.
    pub warnings: Vec<String>,
}

impl Settings {
    /// The path and the content of the nearest settings file at or above `folder`.
    pub fn find(folder: &Path) -> Result<Option<(PathBuf, Self)>, Error> {
        for folder in folder.ancestors() {
            for name in [OWN_FILE, SHARED_FILE] {
                let path = folder.join(name);
                if path.is_file()
                    && let Some(settings) = Self::read(&path, folder)?
                {
                    return Ok(Some((path, settings)));
                }
            }
        }
        Ok(None)
    }

    /// Reads a table of settings, whose relative paths start at `base`. An error names the key.
    pub fn from_json(value: &Value, base: &Path) -> Result<Self, String> {
        let mut settings = Self::default();
        let table = match value {
            Value::Object(table) => table,
            // Lua cannot tell an empty table from an empty list, so Neovim sends `[]`.
            Value::Array(items) if items.is_empty() => return Ok(settings),
            Value::Null => return Ok(settings),
            _ => return Err("the settings must be a table of keys and values".to_owned()),
        };
        for (key, value) in table {
            // Editors write an unset value as null or as an empty string.
            if value.is_null() || value == "" {
                continue;
            }
            settings
                .set(key, value, base)
                .map_err(|error| format!("`{key}`: {error}"))?;
        }
        Ok(settings)
    }

    /// Fills the keys that are unset in `self` from `fallback`.
    pub fn or(self, fallback: Self) -> Self {
        Self {
            profile: self.profile.or(fallback.profile),
            rank: self.rank.or(fallback.rank),
            step: self.step.or(fallback.step),
            target: self.target.or(fallback.target),
            torch_version: self.torch_version.or(fallback.torch_version),
            torch_npu_version: self.torch_npu_version.or(fallback.torch_npu_version),
            chip: self.chip.or(fallback.chip),
            inference: self.inference.or(fallback.inference),
            dtypes: self.dtypes.or(fallback.dtypes),
            autocast: self.autocast.or(fallback.autocast),
            custom_rules: self.custom_rules.or(fallback.custom_rules),
            environment: self.environment.or(fallback.environment),
            select: self.select.or(fallback.select),
            ignore: self.ignore.or(fallback.ignore),
            exclude: self.exclude.or(fallback.exclude),
            unsafe_fixes: self.unsafe_fixes.or(fallback.unsafe_fixes),
            kernels: self.kernels.or(fallback.kernels),
            is_for_race: self.is_for_race || fallback.is_for_race,
            hint_threshold: self.hint_threshold.or(fallback.hint_threshold),
            hotspots_by: self.hotspots_by.or(fallback.hotspots_by),
            command: self.command.or(fallback.command),
            remote: self.remote.or(fallback.remote),
            remote_folder: self.remote_folder.or(fallback.remote_folder),
            remote_setup: self.remote_setup.or(fallback.remote_setup),
            remote_variables: self.remote_variables.or(fallback.remote_variables),
            remote_python: self.remote_python.or(fallback.remote_python),
            warnings: [self.warnings, fallback.warnings].concat(),
        }
    }

    pub fn rules(&self) -> RuleSet {
        RuleSet {
            select: self.select.clone().unwrap_or_default(),
            ignore: self.ignore.clone().unwrap_or_default(),
            custom: self.custom_rules.clone().unwrap_or_default(),
            kernels: self.kernels,
            is_for_race: self.is_for_race,
        }
    }

    /// The [`warnings`](Self::warnings), plus a warning for each unknown rule name. Call this on
    /// the merged settings, because one source may name a custom rule that another defines.
    pub fn complaints(&self) -> Vec<String> {
        let rules = self.rules();
        let unknown = rules
            .unknown_names()
            .map(|name| format!("unknown rule `{name}`; `hotfuse rules` lists them"));
        self.warnings.iter().cloned().chain(unknown).collect()
    }

    /// Reads the settings file at `path`. Returns `None` for a `pyproject.toml` without a table for
    /// hotfuse.
    fn read(path: &Path, folder: &Path) -> Result<Option<Self>, Error> {
        let invalid = |cause: String| {
            Error::new(
                path,
                cause.trim_end(),
                "correct the file; docs/settings.md lists the keys",
            )
        };
        let bytes = fs::read(path).map_err(|error| Error::reading(path, &error))?;
        let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
        let is_shared = path.ends_with(SHARED_FILE);
        // A syntax error in a file that only configures other tools must not stop hotfuse.
        if is_shared && !text.contains("hotfuse") {
            return Ok(None);
        }
        let document: Value = toml::from_str(&text).map_err(|error| invalid(error.to_string()))?;
        let table = match document.pointer("/tool/hotfuse") {
            Some(table) => table,
            None if is_shared => return Ok(None),
            None => &document,
        };
        let mut settings = Self::from_json(table, folder).map_err(invalid)?;
        for warning in &mut settings.warnings {
            *warning = format!("{}: {warning}", path.display());
        }
        Ok(Some(settings))
    }

    fn set(&mut self, key: &str, value: &Value, base: &Path) -> serde_json::Result<()> {
        // TOML users write `unsafe-fixes`, Lua users `unsafe_fixes`, VS Code users `unsafeFixes`.
        match key.replace(['-', '_'], "").to_lowercase().as_str() {
            "profile" => self.profile = path(value, base)?,
            "rank" => self.rank = parse(value)?,
            "step" => self.step = parse(value)?,
            "target" => self.target = parse(value)?,
            "torchversion" => self.torch_version = parse(value)?,
            "torchnpuversion" => self.torch_npu_version = parse(value)?,
            "inference" => self.inference = parse(value)?,
            // An editor sends an unset list as an empty list. A model has at least one dtype, so an
            // empty list counts as unset.
            "dtypes" => {
                self.dtypes = one_or_many::<Precisions>(value)?.filter(|dtypes| !dtypes.is_empty())
            }
            "autocast" if *value == false => self.autocast = Some(Precisions::default()),
            "autocast" => self.autocast = one_or_many(value)?,
            "customrules" => self.custom_rules = Some(custom_rules(value, base)?),
            "chip" => self.chip = parse(value)?,
            "environment" => self.environment = path(value, base)?,
            "select" => self.select = parse(value)?,
            "ignore" => self.ignore = parse(value)?,
            "exclude" => self.exclude = parse(value)?,
            "unsafefixes" => self.unsafe_fixes = parse(value)?,
            "kernels" => self.kernels = parse(value)?,
            "hintthreshold" => self.hint_threshold = parse(value)?,
            "hotspotsby" => self.hotspots_by = parse(value)?,
            "command" => self.command = Some(command(value)?),
            "remote" => self.remote = parse(value)?,
            "remotefolder" => self.remote_folder = parse(value)?,
            "remotesetup" => self.remote_setup = one_or_many(value)?,
            "remotevariables" => self.remote_variables = Some(variables(value)?),
            "remotepython" => self.remote_python = parse(value)?,
            _ => self.warnings.push(format!("unknown setting `{key}`")),
        }
        Ok(())
    }
}

#[derive(Debug, thiserror::Error)]
#[error("the command has an unclosed quote")]
pub struct UnclosedQuote;

/// Splits a command line into words as a shell does, but expands nothing.
pub fn split_command(line: &str) -> Result<Vec<String>, UnclosedQuote> {
    shlex::split(line).ok_or(UnclosedQuote)
}

/// The inverse of [`split_command`].
pub fn join_command(words: &[String]) -> String {
    shlex::try_join(words.iter().map(String::as_str)).unwrap_or_default()
}

fn parse<T: DeserializeOwned>(value: &Value) -> serde_json::Result<Option<T>> {
    T::deserialize(value).map(Some)
}

/// Parses a list. A single string counts as a list with one item.
fn one_or_many<T: DeserializeOwned>(value: &Value) -> serde_json::Result<Option<T>> {
    if value.is_string() {
        parse(&Value::Array(vec![value.clone()]))
    } else {
        parse(value)
    }
}

/// Parses a path that is absolute, starts with `~`, or is relative to `base`.
fn path(value: &Value, base: &Path) -> serde_json::Result<Option<PathBuf>> {
    let mut path = PathBuf::deserialize(value)?;
    if let Ok(rest) = path.strip_prefix("~")
        && let Some(home) = std::env::home_dir()
    {
        path = home.join(rest);
    }
    Ok(Some(base.join(path)))
}

/// Parses a command line, or a list of its words.
fn command(value: &Value) -> serde_json::Result<Vec<String>> {
    match value.as_str() {
        Some(line) => split_command(line).map_err(serde_json::Error::custom),
        None => Vec::deserialize(value),
    }
}

/// Parses a list of `NAME=value`.
fn variables(value: &Value) -> serde_json::Result<Vec<(String, String)>> {
    let mut variables = Vec::new();
    for assignment in Vec::<String>::deserialize(value)? {
        match assignment.split_once('=') {
            Some((name, value)) if is_variable_name(name) => {
                variables.push((name.to_owned(), value.to_owned()));
            }
            _ => {
                let message = format!("`{assignment}` is not NAME=value");
                return Err(serde_json::Error::custom(message));
            }
        }
    }
    Ok(variables)
}

/// Whether `name` is a valid name for a shell variable. The name goes into shell code without
/// quotes, so no other text may be accepted.
fn is_variable_name(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

fn custom_rules(value: &Value, base: &Path) -> serde_json::Result<Vec<CustomRule>> {
    Vec::deserialize(value)?
        .into_iter()
        .map(|spec| custom_rule(spec, base).map_err(serde_json::Error::custom))
        .collect()
}

/// Builds a custom rule. Its `query` is either the query itself, or the path of a `.scm` file.
fn custom_rule(mut spec: CustomRuleSpec, base: &Path) -> Result<CustomRule, String> {
    if spec.query.ends_with(".scm") {
        let path = base.join(&spec.query);
        spec.query = fs::read_to_string(&path)
            .map_err(|error| format!("rule `{}`: {}: {error}", spec.id, path.display()))?;
    }
    CustomRule::new(spec)
}
