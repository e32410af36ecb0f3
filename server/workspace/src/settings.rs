//! Settings, from a file, the command line or an editor. All take the same keys.

use std::fs;
use std::path::{Path, PathBuf};

use hotfuse_rules::{
    Chip, CustomRule, CustomRuleSpec, NpuRelease, Precisions, RuleSet, Target, Version,
};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::error::Error;

const OWN_FILE: &str = "hotfuse.toml";
const SHARED_FILE: &str = "pyproject.toml";

/// `None` leaves a setting to the next source, and in the end to its default.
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
    /// In percent of a step.
    pub hint_threshold: Option<f64>,
    /// What an editor records, split into its arguments.
    pub command: Option<Vec<String>>,
    /// The host on which an editor records and verifies.
    pub remote: Option<String>,
    /// These four are about the machine that `--remote` names, and their paths are paths there.
    pub remote_folder: Option<String>,
    pub remote_setup: Option<Vec<String>>,
    pub remote_variables: Option<Vec<(String, String)>>,
    pub remote_python: Option<String>,
    /// What was passed over: keys that this version does not know.
    pub warnings: Vec<String>,
}

impl Settings {
    /// The nearest settings file at or above `folder`, and what it says.
    pub fn find(folder: &Path) -> Result<Option<(PathBuf, Self)>, Error> {
        for folder in folder.ancestors() {
            for path in [OWN_FILE, SHARED_FILE]
                .map(|name| folder.join(name))
                .into_iter()
                .filter(|path| path.is_file())
            {
                if let Some(settings) = Self::read(&path, folder)? {
                    return Ok(Some((path, settings)));
                }
            }
        }
        Ok(None)
    }

    /// Relative paths start at `base`. An error is a phrase that names the key.
    pub fn from_json(value: &Value, base: &Path) -> Result<Self, String> {
        let mut settings = Self::default();
        let table = match value {
            Value::Object(table) => table,
            // Lua has one kind of empty table, which becomes an empty list.
            Value::Array(items) if items.is_empty() => return Ok(settings),
            Value::Null => return Ok(settings),
            _ => return Err("the settings must be a table of keys and values".to_owned()),
        };
        // Editors write an unset value as null or as an empty string.
        for (key, value) in table
            .iter()
            .filter(|(_, value)| !value.is_null() && *value != "")
        {
            settings
                .set(key, value, base)
                .map_err(|error| format!("`{key}`: {error}"))?;
        }
        Ok(settings)
    }

    /// These settings, with `fallback`'s where these are silent.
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
            hint_threshold: self.hint_threshold.or(fallback.hint_threshold),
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
        }
    }

    /// Its [`warnings`](Self::warnings), and the names that no rule has. Only merged settings know all rules.
    pub fn complaints(&self) -> Vec<String> {
        let rules = self.rules();
        let unknown = rules
            .unknown_names()
            .map(|name| format!("unknown rule `{name}`; `hotfuse rules` lists them"));
        self.warnings.iter().cloned().chain(unknown).collect()
    }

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
        // Another tool's mistake is not ours to report.
        if is_shared && !text.contains("hotfuse") {
            return Ok(None);
        }
        let document: Value = toml::from_str(&text).map_err(|error| invalid(error.to_string()))?;
        let Some(table) = document
            .pointer("/tool/hotfuse")
            .or((!is_shared).then_some(&document))
        else {
            return Ok(None);
        };
        let mut settings = Self::from_json(table, folder).map_err(invalid)?;
        settings
            .warnings
            .iter_mut()
            .for_each(|warning| *warning = format!("{}: {warning}", path.display()));
        Ok(Some(settings))
    }

    fn set(&mut self, key: &str, value: &Value, base: &Path) -> serde_json::Result<()> {
        fn parse<T: DeserializeOwned>(value: &Value) -> serde_json::Result<Option<T>> {
            T::deserialize(value).map(Some)
        }
        fn precisions(value: &Value) -> serde_json::Result<Option<Precisions>> {
            if value.is_string() {
                parse(&Value::from(vec![value.clone()]))
            } else {
                parse(value)
            }
        }
        let path = || Ok(parse(value)?.map(|path: PathBuf| base.join(expand_home(path))));
        // TOML users write `unsafe-fixes`, Lua users `unsafe_fixes`, VS Code users `unsafeFixes`.
        match key.replace(['-', '_'], "").to_lowercase().as_str() {
            "profile" => self.profile = path()?,
            "rank" => self.rank = parse(value)?,
            "step" => self.step = parse(value)?,
            "target" => self.target = parse(value)?,
            "torchversion" => self.torch_version = parse(value)?,
            "torchnpuversion" => self.torch_npu_version = parse(value)?,
            "inference" => self.inference = parse(value)?,
            // An editor sends an unset list as an empty one, and no model runs in no dtype.
            "dtypes" => self.dtypes = precisions(value)?.filter(|dtypes| !dtypes.is_empty()),
            "autocast" if *value == false => self.autocast = Some(Precisions::default()),
            "autocast" => self.autocast = precisions(value)?,
            "customrules" => {
                let rules = Vec::deserialize(value)?
                    .into_iter()
                    .map(|spec| custom_rule(spec, base).map_err(serde::de::Error::custom));
                self.custom_rules = Some(rules.collect::<serde_json::Result<_>>()?);
            }
            "chip" => self.chip = parse(value)?,
            "environment" => self.environment = path()?,
            "select" => self.select = parse(value)?,
            "ignore" => self.ignore = parse(value)?,
            "exclude" => self.exclude = parse(value)?,
            "unsafefixes" => self.unsafe_fixes = parse(value)?,
            "hintthreshold" => self.hint_threshold = parse(value)?,
            "command" => {
                self.command = match value.as_str() {
                    Some(line) => Some(split_command(line).map_err(serde::de::Error::custom)?),
                    None => parse(value)?,
                }
            }
            "remote" => self.remote = parse(value)?,
            "remotefolder" => self.remote_folder = parse(value)?,
            "remotesetup" if value.is_string() => {
                self.remote_setup = parse(value)?.map(|only| vec![only])
            }
            "remotesetup" => self.remote_setup = parse(value)?,
            "remotevariables" => {
                let assignments = Vec::<String>::deserialize(value)?
                    .into_iter()
                    .map(|text| variable(&text));
                self.remote_variables = Some(
                    assignments
                        .collect::<Result<_, _>>()
                        .map_err(serde::de::Error::custom)?,
                );
            }
            "remotepython" => self.remote_python = parse(value)?,
            _ => self.warnings.push(format!("unknown setting `{key}`")),
        }
        Ok(())
    }
}

/// At spaces, minding quotes as a shell does. Nothing is expanded.
pub fn split_command(line: &str) -> Result<Vec<String>, String> {
    shlex::split(line).ok_or_else(|| "the command has an unclosed quote".to_owned())
}

/// The line that [`split_command`] makes these words of.
pub fn join_command(words: &[String]) -> String {
    shlex::try_join(words.iter().map(String::as_str)).unwrap_or_default()
}

fn variable(assignment: &str) -> Result<(String, String), String> {
    let is_name = |name: &str| {
        name.starts_with(|c: char| !c.is_ascii_digit())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
    };
    let parts = assignment.split_once('=').filter(|(name, _)| is_name(name));
    parts
        .map(|(name, value)| (name.to_owned(), value.to_owned()))
        .ok_or_else(|| format!("`{assignment}` is not NAME=value"))
}

fn expand_home(path: PathBuf) -> PathBuf {
    path.strip_prefix("~")
        .ok()
        .zip(std::env::home_dir())
        .map_or(path.clone(), |(rest, home)| home.join(rest))
}

/// Its query is written in place, or in a `.scm` file.
fn custom_rule(mut spec: CustomRuleSpec, base: &Path) -> Result<CustomRule, String> {
    if spec.query.ends_with(".scm") {
        let path = base.join(&spec.query);
        spec.query = fs::read_to_string(&path)
            .map_err(|error| format!("rule `{}`: {}: {error}", spec.id, path.display()))?;
    }
    CustomRule::new(spec)
}
