//! The user's choice among the rules.

use std::collections::BTreeMap;

use hotfuse_diagnosis::{Diagnoses, Missing};
use itertools::Itertools;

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
