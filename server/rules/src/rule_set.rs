//! The user's choice among the rules.

use std::collections::BTreeMap;
use std::str::FromStr;

use hotfuse_diagnosis::{Diagnoses, Missing};
use itertools::Itertools;
use serde::Deserialize;

use crate::custom::CustomRule;
use crate::platform::Target;
use crate::registry::{RULES, Raised, Rule};

/// The rules to run.
#[derive(Clone, Debug, Default, Hash)]
pub struct RuleSet {
    /// The ids and aliases of the selected rules. An empty list selects every rule.
    pub select: Vec<String>,
    pub ignore: Vec<String>,
    pub custom: Vec<CustomRule>,
    /// `None` leaves the choice to the target.
    pub kernels: Option<Kernels>,
    /// Whether a run will judge the fixes, so that every rival is worth offering.
    pub is_for_race: bool,
}

/// What fuses a chain that no fused API computes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(try_from = "String")]
pub enum Kernels {
    Compile,
    Triton,
}

impl FromStr for Kernels {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        match name.to_lowercase().as_str() {
            "compile" => Ok(Self::Compile),
            "triton" => Ok(Self::Triton),
            _ => Err(format!("unknown kernels `{name}`; use compile or triton")),
        }
    }
}

impl TryFrom<String> for Kernels {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        name.parse()
    }
}

impl RuleSet {
    /// Whether `select` names the rule with this id.
    pub fn names(&self, id: &str) -> bool {
        self.select.iter().any(|name| is_name_of(name, id))
    }

    /// Whether a human-readable report shows only the number of this rule's findings, and does not
    /// list them.
    pub fn folds(&self, id: &str) -> bool {
        Rule::with_id(id).is_some_and(|rule| rule.is_background) && !self.names(id)
    }

    /// The names in `select` and `ignore` that no rule has.
    pub fn unknown_names(&self) -> impl Iterator<Item = &String> {
        let is_known = |name: &str| {
            Rule::with_id(name).is_some() || self.custom.iter().any(|rule| rule.id() == name)
        };
        self.select
            .iter()
            .chain(&self.ignore)
            .filter(move |name| !is_known(name))
    }

    /// The summary and the Markdown page of the rule with this name.
    pub fn documentation(&self, name: &str) -> Option<(String, String)> {
        if let Some(rule) = Rule::with_id(name) {
            return Some((rule.summary().to_owned(), rule.page()));
        }
        let rule = self.custom.iter().find(|rule| rule.id() == name)?;
        Some((rule.summary().to_owned(), rule.page()))
    }

    /// The ids of the chosen checks that could not be made, grouped by what the profile lacks.
    pub fn skipped_checks(&self, diagnoses: &Diagnoses) -> Vec<(Missing, Vec<&'static str>)> {
        let mut by_reason = BTreeMap::<_, Vec<_>>::new();
        for (id, missing) in diagnoses.skipped_checks() {
            if self.includes(id) {
                by_reason.entry(missing).or_default().push(id);
            }
        }
        by_reason.into_iter().collect()
    }

    /// The ids of the built-in rules in alphabetical order, followed by the ids of the project's
    /// custom rules.
    pub fn ids(&self) -> impl Iterator<Item = &str> {
        RULES
            .iter()
            .map(|rule| rule.id)
            .sorted()
            .chain(self.custom.iter().map(CustomRule::id))
    }

    /// Whether `rule` runs, and would report what it finds.
    pub fn reports(&self, rule: &Rule, target: Target) -> bool {
        self.runs(rule, target) && (rule.raised != Raised::OnRequest || self.names(rule.id))
    }

    /// The ways to fuse a chain that are offered, the preferred one first.
    pub(crate) fn ways_to_fuse(&self, target: Target) -> &'static [Kernels] {
        match (self.kernels, target) {
            (Some(Kernels::Triton), _) | (None, Target::Ascend) => {
                &[Kernels::Triton, Kernels::Compile]
            }
            (None, Target::Cuda) if self.is_for_race => &[Kernels::Compile, Kernels::Triton],
            _ => &[Kernels::Compile],
        }
    }

    /// Whether a chain is offered even where a fused API computes it, for a kernel to race that API.
    pub(crate) fn races_fused_apis(&self, target: Target) -> bool {
        self.is_for_race && self.ways_to_fuse(target).contains(&Kernels::Triton)
    }

    pub(crate) fn runs(&self, rule: &Rule, target: Target) -> bool {
        self.includes(rule.id) && (!rule.is_for_ascend || target == Target::Ascend)
    }

    /// Whether the rule with this id is selected, or remedies a selected check, and is not ignored.
    pub(crate) fn includes(&self, id: &str) -> bool {
        let is_selected = self.select.is_empty() || self.names(id) || self.selects_a_cause_of(id);
        is_selected && !self.ignore.iter().any(|name| is_name_of(name, id))
    }

    fn selects_a_cause_of(&self, id: &str) -> bool {
        Rule::with_id(id)
            .is_some_and(|rule| rule.remedy_for.iter().any(|check| self.names(check.id)))
    }
}

/// Whether `name` is the id `id`, or an alias of the rule with that id.
pub(crate) fn is_name_of(name: &str, id: &str) -> bool {
    name == id || Rule::with_id(name).is_some_and(|rule| rule.id == id)
}
