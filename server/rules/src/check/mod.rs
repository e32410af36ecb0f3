//! Runs the rules over a file, and settles which of their matches become findings.

mod cells;
mod paths;
mod repeats;
mod rivals;

use hotfuse_kernels::{KernelHomes, is_kernel_module};
use hotfuse_profile::Monitor;
use hotfuse_semantic::ProjectView;
use hotfuse_semantic::flow::{Flow, Sources};
use hotfuse_syntax::{FunctionId, Module};

use self::paths::Search;
use self::repeats::{Candidate, without_repeats};
use self::rivals::{Earlier, Standing, Strength, matches_of};

use crate::exemptions;
use crate::finding::{Finding, may_be_raised};
use crate::function::FunctionModel;
use crate::matches::{CandidateFix, Match};
use crate::measure::{Diagnosed, Measurements};
use crate::platform::Platform;
use crate::registry::{RULES, Rule};
use crate::rule_set::RuleSet;
use crate::suppression::is_suppressed;

/// All that a check of one file may read.
pub struct Context<'a> {
    pub module: &'a Module,
    pub sources: &'a dyn Sources,
    pub kernel_homes: &'a dyn KernelHomes,
    pub project: &'a ProjectView<'a>,
    pub platform: Platform,
    pub rules: &'a RuleSet,
    pub measurements: Option<Measurements<'a>>,
    pub diagnosed: Option<Diagnosed<'a>>,
    /// Once this monitor is cancelled, the check stops and returns the findings that it has so far.
    pub monitor: Option<&'a Monitor>,
}

impl Context<'_> {
    fn is_cancelled(&self) -> bool {
        self.monitor.is_some_and(Monitor::is_cancelled)
    }

    fn runs(&self, rule: &Rule) -> bool {
        self.rules.runs(rule, self.platform.target)
    }
}

/// Whether a built-in rule of the source can match in this text. Each of those rules needs proof
/// that the code uses torch, or CANN's `acl` package.
pub fn is_relevant(text: &str) -> bool {
    let imports_acl = |line: &str| {
        let mut words = line.split(|c: char| !c.is_alphanumeric() && c != '_');
        line.contains("import") && words.any(|word| word == "acl")
    };
    text.contains("torch") || text.contains("acl") && text.lines().any(imports_acl)
}

/// The findings of one file, in source order.
pub fn check(context: &Context<'_>) -> Vec<Finding> {
    let module = context.module;
    let mut findings = without_repeats(check_functions(context));
    for rule in &context.rules.custom {
        if context.rules.includes(rule.id()) {
            findings.extend(rule.check(context));
        }
    }
    findings.retain(|finding| !is_suppressed(module, finding));
    if module.is_notebook() {
        for finding in &mut findings {
            cells::withdraw_unfit_fixes(module, finding);
        }
    }

    if context.measurements.and_then(Measurements::costs).is_some()
        && let Some(diagnosed) = context.diagnosed
    {
        let from_profile: Vec<_> = diagnosed
            .in_file
            .iter()
            .filter_map(|placed| {
                Finding::of_diagnosis(module, diagnosed.diagnoses, placed, &findings)
            })
            .collect();
        for finding in from_profile {
            let is_selected = Rule::with_id(&finding.rule).is_some_and(|rule| context.runs(rule));
            if is_selected && !is_suppressed(module, &finding) {
                findings.push(finding);
            }
        }
    }
    findings.sort_by_key(|finding| finding.range);
    findings
}

/// A rule, with its position in [`RULES`]. When two fixes overlap, the fix of the earlier rule is
/// applied.
#[derive(Clone, Copy)]
struct RankedRule {
    rule: &'static Rule,
    precedence: usize,
}

fn check_functions(context: &Context<'_>) -> Vec<Candidate> {
    let module = context.module;
    let mut rules = Vec::new();
    for (precedence, rule) in RULES.iter().enumerate() {
        if rule.reads_source() && context.runs(rule) {
            rules.push(RankedRule { rule, precedence });
        }
    }
    if rules.is_empty() || !is_relevant(module.text()) || is_kernel_module(module.text()) {
        return Vec::new();
    }
    let compiled_names = exemptions::compiled_names(module);
    let compiled = context
        .measurements
        .and_then(Measurements::costs)
        .map(|costs| &costs.compiled);
    let has_compiler_notes = compiled
        .is_some_and(|code| !code.graph_breaks.is_empty() || !code.recompilations.is_empty());
    let rules_for_compiled: Vec<_> = rules
        .iter()
        .copied()
        .filter(|ranked| has_compiler_notes && ranked.rule.reads_compiled_code)
        .collect();
    let mut candidates = Vec::new();
    for (id, function) in module.functions() {
        if context.is_cancelled() {
            break;
        }
        let is_compiled = exemptions::is_compiled(module, id, &compiled_names)
            || compiled.is_some_and(|code| code.functions.contains(&module.qualified_name(id)));
        let rules = if is_compiled {
            &rules_for_compiled
        } else {
            &rules
        };
        if !function.is_broken && !rules.is_empty() {
            candidates.extend(check_function(context, id, rules));
        }
    }
    candidates
}

fn check_function(context: &Context<'_>, id: FunctionId, rules: &[RankedRule]) -> Vec<Candidate> {
    let flow = Flow::resolved(context.module, id, context.sources, context.project);
    let function = function_model(context, &flow);
    let as_profiled = profiled_model(context, &function);

    let mut candidates = Vec::new();
    let mut earlier = Earlier::default();
    for ranked @ &RankedRule { rule, precedence } in rules {
        if context.is_cancelled() {
            break;
        }
        if !may_be_raised(context, &function, rule) {
            continue;
        }
        // The matches of one rule do not compete with each other.
        let mut accepted = Vec::new();
        for found in matches_of(rule, &function, as_profiled.as_ref()) {
            let strength = Strength::of(&function, &found);
            let is_idle =
                rule.is_minor && !found.candidates.is_empty() && strength == Strength::NoFix;
            if is_idle || earlier.outranks(&function, rule, &found, strength) {
                continue;
            }
            if is_fallback(&function, &found) {
                accepted.push((found, Standing::Fallback, None));
            } else if let Some(finding) =
                Finding::of_match(context, &function, rule, &found, precedence)
            {
                let candidate = Candidate::new(finding, &flow, &found.values);
                accepted.push((found, Standing::Reported(strength), Some(candidate)));
            }
        }
        add_paths(context, &function, ranked, &earlier, &mut accepted);
        for (found, standing, candidate) in accepted {
            earlier.add(&function, rule, &found, standing);
            candidates.extend(candidate);
        }
    }
    candidates
}

/// A match that stands, with its finding unless it is a fallback.
type Accepted = (Match, Standing, Option<Candidate>);

/// Adds the chains that have a fix on only some paths. Each takes the place of the match that saw
/// all paths at once, and so had no fix.
fn add_paths(
    context: &Context<'_>,
    whole: &FunctionModel<'_>,
    &RankedRule { rule, precedence }: &RankedRule,
    earlier: &Earlier,
    accepted: &mut Vec<Accepted>,
) {
    let Some(is_anchor) = rule.anchor else {
        return;
    };
    let no_fix = Standing::Reported(Strength::NoFix);
    for anchor in whole.flow.ids().filter(|&id| is_anchor(whole, id)) {
        let is_settled =
            |(found, standing, _): &Accepted| *standing > no_fix && found.values.contains(&anchor);
        if earlier.has_fused(anchor) || accepted.iter().any(is_settled) {
            continue;
        }
        let search = Search {
            context,
            whole,
            rule,
            precedence,
            anchor,
        };
        let Some(on_path) = search.run() else {
            continue;
        };
        let found = on_path.found;
        let is_repeat =
            |(other, standing, _): &Accepted| *standing > no_fix && other.overlaps(whole, &found);
        if accepted.iter().any(is_repeat) || earlier.outranks(whole, rule, &found, on_path.strength)
        {
            continue;
        }
        accepted.retain(|(other, ..)| !other.overlaps(whole, &found));
        accepted.push(if exemptions::has_fused_sibling(whole, &found, anchor) {
            (found, Standing::Fallback, None)
        } else {
            let standing = Standing::Reported(on_path.strength);
            (found, standing, Some(on_path.candidate))
        });
    }
}

/// A second model, which takes the profile's ranks and dtypes as facts. That model finds more
/// matches, but their fixes are all unsafe.
fn profiled_model<'a>(
    context: &'a Context<'a>,
    function: &FunctionModel<'a>,
) -> Option<FunctionModel<'a>> {
    let model = || function_model(context, function.flow).trusting_the_profile();
    function.freshness().map(|_| model())
}

fn function_model<'a>(context: &'a Context<'a>, flow: &'a Flow) -> FunctionModel<'a> {
    let costs = context.measurements.and_then(Measurements::costs);
    FunctionModel::new(
        context.module,
        context.project,
        flow,
        context.platform,
        costs,
    )
    .with_settings(context.rules, context.diagnosed)
    .with_kernel_homes(context.kernel_homes)
}

/// Whether the match is the old code that a guard keeps beside a fused call.
fn is_fallback(function: &FunctionModel<'_>, found: &Match) -> bool {
    let may_be_guarded =
        found.is_chain || found.candidates.iter().any(CandidateFix::is_worth_a_guard);
    may_be_guarded && exemptions::is_fallback(function, found)
}
