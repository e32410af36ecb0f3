//! The definition of a rule, and the table of all built-in rules.

use std::path::Path;
use std::sync::LazyLock;

use hotfuse_diagnosis::{Check, checks};
use hotfuse_profile::Device;
use hotfuse_semantic::flow::ValueId;

use crate::function::FunctionModel;
use crate::matches::Match;

inventory::collect!(Rule);

/// The rules of the source in their order of precedence, followed by the checks of the profile.
pub static RULES: LazyLock<Vec<Rule>> = LazyLock::new(|| {
    let mut rules: Vec<Rule> = inventory::iter::<Rule>().cloned().collect();
    // The linker decides the order in which rules are registered.
    rules.sort_by_key(|rule| (rule.tier, Path::new(rule.file), rule.line));
    for check in checks::ALL {
        let mut claimed = rules.iter().filter_map(|rule| rule.profile_check);
        if !claimed.any(|claimed| claimed.id == check.id) {
            rules.push(Rule::of_check(check));
        }
    }
    rules
});

/// Everything that is known of a rule. Define one with `rule!`.
#[derive(Clone, Debug)]
pub struct Rule {
    pub id: &'static str,
    /// Other names that select the rule, such as those of the operators that its fix calls.
    pub aliases: &'static [&'static str],
    /// The lines of the rule's doc comment, which is its page in the manual.
    pub(crate) documentation: &'static [&'static str],
    /// The file and the line of the rule's `rule!` block, which order the rules of one tier.
    pub(crate) file: &'static str,
    pub(crate) line: u32,
    pub(crate) tier: Tier,
    /// The rule runs only where the target is Ascend.
    pub is_for_ascend: bool,
    pub(crate) raised: Raised,
    /// The fix saves one operator at most. The rule is therefore reported only if it has a fix, and
    /// no other rule matches the same code.
    pub(crate) is_minor: bool,
    /// The fix suits any chain. The rule is therefore reported unless another rule's fused operator
    /// gains more.
    pub(crate) is_last_resort: bool,
    /// The fix computes another function, or alters training.
    pub(crate) changes_results: bool,
    /// The fix costs start-up time or can lose, so `--fix` applies it only with `--unsafe-fixes`
    /// and the rule's name in `--select`.
    pub is_opt_in: bool,
    /// The fix buys memory with time, so `tune` tries it only for the goal of memory.
    pub trades_time: bool,
    /// The rule is about the compiler itself, so it is the only kind to run on compiled functions.
    pub(crate) reads_compiled_code: bool,
    /// The matched code does not do what its author meant, so the finding is a warning whatever the
    /// code costs.
    pub(crate) is_mistake: bool,
    /// The user has nothing to change, so human-readable reports show only the number of the rule's
    /// findings.
    pub is_background: bool,
    /// The checks of the profile whose findings this rule's fix mends. Selecting one of them runs
    /// this rule too.
    pub(crate) remedy_for: &'static [&'static Check],
    pub trial: TrialKind,
    /// Finds the rule's matches in one function.
    pub(crate) check: Option<fn(&FunctionModel<'_>) -> Vec<Match>>,
    /// Tells the operator that every chain of the rule has, such as the softmax of an attention.
    /// Where the rule has no fix for such a value, it is tried on single paths through the
    /// branches around that value.
    pub(crate) anchor: Option<fn(&FunctionModel<'_>, ValueId) -> bool>,
    /// The check that looks for the same problem in the profile, under the same id.
    pub(crate) profile_check: Option<&'static Check>,
}

/// A rule's precedence. A chain hides the matches of later rules on the same operators, unless they
/// have a better fix. Where two fixes overlap, the fix of the earlier rule is applied.
///
/// The tier of a chain therefore comes before the tiers of its parts. Within a tier, rules are in
/// the order of their files' paths, and then of their lines.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Tier {
    /// A large part of a model, such as attention, or a norm together with the operator beside it.
    Block,
    /// A norm with its weight and its bias.
    Norm,
    /// A formula together with what surrounds it, such as a gated activation or a loss.
    Compound,
    /// One function that is written out, such as an activation or a softmax.
    Formula,
    /// A matrix product and a sum.
    Product,
    /// Two or three elementwise operators.
    Arithmetic,
    /// The default, which suits a rule that yields to all of the chains above.
    Other,
    /// A cheaper spelling of an operator that stays, such as an indexing or a copy.
    Respelling,
}

/// When a match is reported. A rule that `select` names reports every match.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Raised {
    Always,
    /// A match is reported where the profile shows a cost. This suits code that is slow only on
    /// some devices or shapes.
    WhereMeasured,
    /// A match is reported where the profile shows a cost of at least 0.1% of a step.
    WhereHot,
    /// A match is reported where the profile shows a cost of at least 10% of a step.
    WhereDominant,
    /// A match is reported where one of the rule's [causes](Rule::causes) found something in the
    /// profile.
    WhereDiagnosed,
    /// A match is always reported. If the rule's own check of the profile found something, the
    /// finding carries the figures of that check.
    WithDiagnosis,
    OnRequest,
}

/// How `verify` tries a rule's fix.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TrialKind {
    /// The old and the new code must compute the same tensors.
    Computation,
    /// The new code's result need only broadcast to the old one.
    Broadcast,
    /// The old and the new code each make an optimizer, and both must update parameters alike.
    Optimizer,
    /// The old and the new code each update a list of tensors from another.
    Average,
    /// The fix changes how a whole module runs, which only the user's script can build.
    WholeModule,
    /// The old and the new projection must give the same cross entropy.
    LossHead,
    /// The fix changes how the run is set up and computes nothing, so it cannot be tried alone.
    Setup,
}

impl Rule {
    /// The default values for the fields that a `rule!` block leaves out.
    pub(crate) const DEFAULTS: Self = Self {
        id: "",
        aliases: &[],
        documentation: &[],
        file: "",
        line: 0,
        tier: Tier::Other,
        is_for_ascend: false,
        raised: Raised::Always,
        is_minor: false,
        is_last_resort: false,
        changes_results: false,
        is_opt_in: false,
        trades_time: false,
        reads_compiled_code: false,
        is_mistake: false,
        is_background: false,
        remedy_for: &[],
        trial: TrialKind::Computation,
        check: None,
        anchor: None,
        profile_check: None,
    };

    fn of_check(check: &'static Check) -> Self {
        Self {
            id: check.id,
            aliases: check.aliases,
            documentation: check.documentation,
            is_for_ascend: check.is_for_ascend,
            is_background: check.is_background,
            profile_check: Some(check),
            ..Self::DEFAULTS
        }
    }

    /// The built-in rule with this id or alias.
    pub fn with_id(id: &str) -> Option<&'static Self> {
        RULES.iter().find(|rule| rule.is_called(id))
    }

    pub fn is_called(&self, name: &str) -> bool {
        self.id == name || self.aliases.contains(&name)
    }

    /// Whether the rule looks for matches in the source. This is false for a rule that reads only
    /// the profile.
    pub fn reads_source(&self) -> bool {
        self.check.is_some()
    }

    /// Whether the rule's findings in the source carry the figures of its diagnosis. The diagnosis
    /// is then not reported again.
    pub fn tells_diagnosis_on_source(&self) -> bool {
        self.raised == Raised::WithDiagnosis
    }

    pub fn needs_profile(&self) -> bool {
        !self.reads_source() || !matches!(self.raised, Raised::Always | Raised::WithDiagnosis)
    }

    /// Whether a profile from `device` can give the rule something to find.
    pub fn suits(&self, device: Device) -> bool {
        self.reads_source() || self.profile_check.is_some_and(|check| check.suits(device))
    }

    /// The checks of the profile that show this rule's matches to be worth fixing.
    pub(crate) fn causes(&self) -> impl Iterator<Item = &'static Check> {
        self.remedy_for.iter().copied().chain(self.profile_check)
    }

    pub(crate) fn is_remedy_for(&self, check_id: &str) -> bool {
        self.remedy_for.iter().any(|check| check.id == check_id)
    }
}

/// Defines a [`Rule`] and adds it to [`RULES`]. The doc comment is also its page in the manual.
macro_rules! rule {
    ($(#[doc = $line:literal])+ $name:ident { $($field:ident: $value:expr),+ $(,)? }) => {
        $(#[doc = $line])+
        pub(crate) const $name: $crate::registry::Rule = $crate::registry::Rule {
            documentation: &[$($line),+],
            file: file!(),
            line: line!(),
            $($field: $crate::registry::rule!(@value $field $value),)+
            ..$crate::registry::Rule::DEFAULTS
        };
        inventory::submit!($name);
    };
    (@value check $function:expr) => { Some($function) };
    (@value anchor $function:expr) => { Some($function) };
    (@value profile_check $check:expr) => { Some($check) };
    (@value $field:ident $value:expr) => { $value };
}
pub(crate) use rule;

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::RULES;

    #[test]
    fn no_two_rules_share_a_name() {
        let ids = RULES.iter().map(|rule| &rule.id);
        let aliases = RULES.iter().flat_map(|rule| rule.aliases);
        assert_eq!(ids.chain(aliases).duplicates().next(), None);
    }

    #[test]
    fn a_chain_comes_before_its_parts() {
        let position = |id| RULES.iter().position(|rule| rule.id == id).expect(id);
        for (chain, part) in [
            ("unfused-attention", "unfused-softmax"),
            ("unfused-add-rms-norm", "unfused-rms-norm"),
            ("unfused-layer-norm", "unfused-rms-norm"),
            ("unfused-geglu", "unfused-gelu"),
            ("unfused-cross-entropy", "unfused-log-softmax"),
            ("unfused-addmm", "unfused-add-alpha"),
            ("unfused-lerp", "unfused-addcmul"),
        ] {
            assert!(position(chain) < position(part), "{chain}, {part}");
        }
    }
}
