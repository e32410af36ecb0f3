//! The table of rules, and the choice among them.

use hotfuse_profile::Device;
use itertools::Itertools;
use serde::de::{Deserialize, Deserializer, Error};

use crate::custom::CustomRule;
use crate::diagnosis::{Evidence, Outcome};
use crate::function::{FunctionModel, lists};
use crate::matches::Match;
use crate::platform::Target;
pub use crate::rules::RULES;

/// An alias, because serde would try to borrow a field that is spelt `&str` from its input.
pub(crate) type RuleId = &'static str;

#[derive(Debug)]
pub struct Rule {
    pub id: &'static str,
    /// Other names that select it, such as those of the operators that it brings in.
    pub aliases: &'static [&'static str],
    /// The lines of its doc comment.
    pub(crate) documentation: &'static [&'static str],
    pub(crate) is_for_ascend: bool,
    pub(crate) raised: Raised,
    /// It saves a step at most, so it is not worth a word without a fix, or beside any rule for the same code.
    pub(crate) is_minor: bool,
    /// Its fix computes another function, or alters training.
    pub(crate) changes_results: bool,
    /// What it finds in the source does not do what it says, whatever that costs.
    pub(crate) is_mistake: bool,
    /// What it finds is a fact to know, or a matter for a kernel's owner. Reports for people fold it away.
    pub is_background: bool,
    /// The rules whose fixes mend what it finds. Selecting it runs them too.
    pub(crate) remedies: &'static [&'static str],
    pub(crate) check: Option<fn(&FunctionModel<'_>) -> Vec<Match>>,
    pub(crate) diagnose: Option<fn(&Evidence<'_>) -> Outcome>,
}

/// When a match is reported. Naming a rule in `select` lifts any condition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Raised {
    Always,
    /// Whether it costs anything depends on the device, its software and the shapes.
    WhereMeasured,
    WhereHot,
    /// Where one of these rules finds something in the profile.
    WhereDiagnosed(&'static [&'static str]),
    /// Always, and with the figures of its own diagnosis where the profile has one.
    WithDiagnosis,
    OnRequest,
}

impl Rule {
    pub(crate) const PLAIN: Self = Self {
        id: "",
        aliases: &[],
        documentation: &[],
        is_for_ascend: false,
        raised: Raised::Always,
        is_minor: false,
        changes_results: false,
        is_mistake: false,
        is_background: false,
        remedies: &[],
        check: None,
        diagnose: None,
    };

    pub fn with_id(id: &str) -> Option<&'static Self> {
        RULES.iter().find(|rule| rule.is_called(id))
    }

    pub(crate) fn deserialize_id<'de, D: Deserializer<'de>>(from: D) -> Result<RuleId, D::Error> {
        let rule = Self::with_id(&String::deserialize(from)?);
        rule.map(|rule| rule.id)
            .ok_or_else(|| D::Error::custom("unknown rule"))
    }

    pub fn is_called(&self, name: &str) -> bool {
        self.id == name || self.aliases.contains(&name)
    }

    /// As against only the profile.
    pub fn reads_source(&self) -> bool {
        self.check.is_some()
    }

    /// Whether a finding of it in the source has the figures of its diagnosis, and so stands for that.
    pub fn tells_diagnosis_on_source(&self) -> bool {
        self.raised == Raised::WithDiagnosis
    }

    pub fn needs_profile(&self) -> bool {
        !self.reads_source() || !matches!(self.raised, Raised::Always | Raised::WithDiagnosis)
    }

    /// Whether a profile from this device can give it anything to find.
    pub fn suits(&self, device: Device) -> bool {
        const ON_ANY: &str = "affinity-api attention-fallback emulated-half pipeline-bubble rebuilt-table \
             slow-dataloader uncovered-communication";
        const ON_ANY_ACCELERATOR: &str =
            "fusible-sequence-host layout-conversion slow-rank step-breakdown";
        match device {
            _ if self.reads_source() || lists(ON_ANY, self.id) => true,
            Device::Ascend => self.id != "thread-overhead",
            Device::Cpu => self.id == "thread-overhead",
            Device::Cuda | Device::Rocm | Device::Xpu => lists(ON_ANY_ACCELERATOR, self.id),
        }
    }

    pub fn summary(&self) -> &'static str {
        self.documentation.first().map_or("", |line| line.trim())
    }

    /// In Markdown.
    pub fn page(&self) -> String {
        let lines = self
            .documentation
            .iter()
            .map(|line| line.strip_prefix(' ').unwrap_or(line));
        let page = lines.fold(format!("# {}\n\n", self.id), |page, line| {
            page + line + "\n"
        });
        let facts = [
            self.is_for_ascend.then(|| "It applies only to the `ascend` target.".to_owned()),
            match self.raised {
                Raised::Always | Raised::WithDiagnosis => None,
                Raised::WhereMeasured => Some(
                    "It is reported where the profile shows a cost, or when `select` names it.".to_owned(),
                ),
                Raised::WhereHot => {
                    Some("It is reported from 0.1% of a step, or when `select` names it.".to_owned())
                }
                Raised::WhereDiagnosed(ids) => Some(format!(
                    "It is reported in the source where the profile shows `{}`, or when `select` names it.",
                    ids.join("` or `")
                )),
                Raised::OnRequest => Some("It is reported only when `select` names it.".to_owned()),
            },
            page.contains("becomes:").then(|| {
                "The example shows the bare fix. A condition that nothing proves adds a guard, or makes it unsafe.".to_owned()
            }),
            (!self.reads_source()).then(|| "It needs a profile.".to_owned()),
            self.is_background.then(|| "Reports for people only count it, unless `select` names it.".to_owned()),
            (!self.remedies.is_empty())
                .then(|| format!("Selecting it also runs `{}`.", self.remedies.join("`, `"))),
            self.changes_results.then(|| {
                "Its fix changes results: `--fix` applies it only when `select` names it.".to_owned()
            }),
            (!self.aliases.is_empty()).then(|| format!("Other names: `{}`.", self.aliases.join("`, `"))),
        ];
        let facts: String = facts
            .into_iter()
            .flatten()
            .map(|fact| format!("- {fact}\n"))
            .collect();
        if facts.is_empty() {
            page
        } else {
            format!("{page}\n## Use\n\n{facts}")
        }
    }
}

/// The rules to run.
#[derive(Clone, Debug, Default, Hash)]
pub struct RuleSet {
    /// Empty for all.
    pub select: Vec<String>,
    pub ignore: Vec<String>,
    pub custom: Vec<CustomRule>,
}

impl RuleSet {
    /// Whether `select` names the rule with this id.
    pub fn names(&self, id: &str) -> bool {
        self.select.iter().any(|name| is_name_of(name, id))
    }

    /// Whether a report for people only counts this rule's findings.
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
        let custom = || {
            self.custom
                .iter()
                .find(|rule| rule.id() == name)
                .map(|rule| (rule.summary().to_owned(), rule.page()))
        };
        Rule::with_id(name)
            .map(|rule| (rule.summary().to_owned(), rule.page()))
            .or_else(custom)
    }

    /// The built-in rules in alphabetical order, then the project's own.
    pub fn ids(&self) -> impl Iterator<Item = &str> {
        RULES
            .iter()
            .map(|rule| rule.id)
            .sorted()
            .chain(self.custom.iter().map(CustomRule::id))
    }

    /// Whether it would report what it found.
    pub fn reports(&self, rule: &Rule, target: Target) -> bool {
        self.runs(rule, target) && (rule.raised != Raised::OnRequest || self.names(rule.id))
    }

    pub(crate) fn runs(&self, rule: &Rule, target: Target) -> bool {
        self.includes(rule.id) && (!rule.is_for_ascend || target == Target::Ascend)
    }

    pub(crate) fn includes(&self, id: &str) -> bool {
        let is_remedy = || {
            self.select
                .iter()
                .filter_map(|name| Rule::with_id(name))
                .any(|rule| rule.remedies.contains(&id))
        };
        (self.select.is_empty() || self.names(id) || is_remedy())
            && !self.ignore.iter().any(|name| is_name_of(name, id))
    }
}

pub(crate) fn is_name_of(name: &str, id: &str) -> bool {
    name == id || Rule::with_id(name).is_some_and(|rule| rule.id == id)
}

/// Defines a [`Rule`] whose doc comment is also its page for users. Fields left out are [`Rule::PLAIN`]'s.
macro_rules! rule {
    ($(#[doc = $line:literal])+ $name:ident { $($field:ident: $value:expr),+ $(,)? }) => {
        $(#[doc = $line])+
        pub(crate) const $name: $crate::registry::Rule = $crate::registry::Rule {
            documentation: &[$($line),+],
            $($field: $crate::registry::rule!(@value $field $value),)+
            ..$crate::registry::Rule::PLAIN
        };
    };
    (@value check $function:expr) => { Some($function) };
    (@value diagnose $function:expr) => { Some($function) };
    (@value $field:ident $value:expr) => { $value };
}
pub(crate) use rule;
