//! Runs the rules over a file, and settles which of their reports become findings.

use hotfuse_semantic::ProjectView;
use hotfuse_semantic::flow::{Flow, Form, Sources, ValueId};
use hotfuse_syntax::{Module, TextRange};
use itertools::Itertools;

use crate::conditions::Claim;
use crate::diagnosis::placed_findings;
use crate::exemptions;
use crate::finding::Finding;
use crate::function::FunctionModel;
use crate::matches::{CandidateFix, Match};
use crate::measure::{Diagnosed, Measurements};
use crate::platform::Platform;
use crate::registry::{RULES, Rule, RuleSet};
use crate::suppression::is_suppressed;

pub struct Context<'a> {
    pub module: &'a Module,
    pub sources: &'a dyn Sources,
    pub project: &'a ProjectView<'a>,
    pub platform: Platform,
    pub rules: &'a RuleSet,
    pub measurements: Option<Measurements<'a>>,
    pub diagnosed: Option<Diagnosed<'a>>,
}

/// A finding, with what it covers in helpers.
type Found = (Finding, Vec<TextRange>);

/// Every built-in rule of the source needs proof that the code is torch's, or CANN's.
pub fn is_relevant(text: &str) -> bool {
    let imports_acl = |line: &str| {
        line.contains("import")
            && line
                .split(|c: char| !c.is_alphanumeric() && c != '_')
                .any(|word| word == "acl")
    };
    text.contains("torch") || text.contains("acl") && text.lines().any(imports_acl)
}

/// In source order.
pub fn check(context: &Context<'_>) -> Vec<Finding> {
    let module = context.module;
    let is_relevant = is_relevant(module.text());
    let runs = |rule: &Rule| context.rules.runs(rule, context.platform.target);
    let rules = RULES
        .iter()
        .enumerate()
        .filter(|(_, rule)| is_relevant && runs(rule))
        .collect_vec();
    let costs = context.measurements.and_then(Measurements::costs);
    let mut found = Vec::new();
    let compiled_names = exemptions::compiled_names(module);
    for (id, function) in module.functions().filter(|_| !rules.is_empty()) {
        if !function.is_broken && !exemptions::is_compiled(module, id, &compiled_names) {
            let flow = Flow::resolved(module, id, context.sources, context.project);
            let body = || {
                FunctionModel::new(module, context.project, &flow, context.platform, costs)
                    .in_context(context)
            };
            let wary = body();
            let trusting = wary.freshness().map(|_| body().trusting_the_profile());
            found.extend(check_body(context, &wary, trusting.as_ref(), &rules));
        }
    }
    let custom = context
        .rules
        .custom
        .iter()
        .filter(|rule| context.rules.includes(rule.id()))
        .flat_map(|rule| rule.check(context));
    let mut findings = without_repeats(&found).cloned().chain(custom).collect_vec();
    findings.retain(|finding| !is_suppressed(module, finding));
    let placed = costs
        .zip(context.diagnosed)
        .map(|(costs, diagnosed)| placed_findings(module, costs, diagnosed.diagnoses, &findings));
    let is_wanted = |finding: &Finding| {
        Rule::with_id(&finding.rule).is_some_and(runs) && !is_suppressed(module, finding)
    };
    findings.extend(placed.into_iter().flatten().filter(is_wanted));
    findings.sort_by_key(|finding| finding.range);
    findings
}

/// `trusting` is the same function, where the profile's ranks and dtypes count as facts.
fn check_body(
    context: &Context<'_>,
    body: &FunctionModel<'_>,
    trusting: Option<&FunctionModel<'_>>,
    rules: &[(usize, &Rule)],
) -> Vec<Found> {
    let mut found = Vec::new();
    // Each report so far, and whether it is the fallback of a fused call.
    let mut earlier = Vec::<(Match, bool)>::new();
    for &(precedence, rule) in rules {
        let n_earlier = earlier.len();
        for report in reports(rule, body, trusting) {
            let may_be_guarded =
                report.is_chain || report.offers.iter().any(CandidateFix::is_worth_a_guard);
            let is_fallback = may_be_guarded && exemptions::is_fallback(body, &report);
            let gives_way = |(other, is_quiet): &(Match, bool)| {
                other.is_chain
                    && other.overlaps(body, &report)
                    && (*is_quiet
                        || rule.is_minor
                        || strength(body, other) >= strength(body, &report))
            };
            let is_idle = rule.is_minor
                && !report.offers.is_empty()
                && strength(body, &report) == Strength::NoFix;
            if is_idle || earlier[..n_earlier].iter().any(gives_way) {
                continue;
            }
            let finding = if is_fallback {
                None
            } else {
                Finding::of_match(context, body, rule, &report, precedence)
            };
            if finding.is_some() || is_fallback {
                found
                    .extend(finding.map(|finding| (finding, inlined_ranges(body, &report.values))));
                earlier.push((report, is_fallback));
            }
        }
    }
    found
}

/// What the source shows, and then what only the profile suggests. The fixes of the latter are all unsafe.
fn reports(
    rule: &Rule,
    body: &FunctionModel<'_>,
    trusting: Option<&FunctionModel<'_>>,
) -> Vec<Match> {
    let Some(check) = rule.check else {
        return Vec::new();
    };
    let mut reports = check(body);
    for mut suggested in trusting.map(check).unwrap_or_default() {
        let is_same = |report: &Match| {
            report.overlaps(body, &suggested)
                || report.values == suggested.values && report.range == suggested.range
        };
        let best_rival = reports
            .iter()
            .filter(|report| is_same(report))
            .map(|report| strength(body, report))
            .max();
        let is_better = best_rival
            .is_none_or(|rival| rival == Strength::NoFix && strength(body, &suggested) > rival);
        if is_better {
            reports.retain(|report| !is_same(report));
            suggested.offers = suggested
                .offers
                .into_iter()
                .map(|offer| offer.assume(Claim::AsProfiled))
                .collect();
            reports.push(suggested);
        }
    }
    reports
}

/// A part of a chain is reported beside the whole if it is stronger.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Strength {
    NoFix,
    Unsafe,
    Safe,
}

fn strength(body: &FunctionModel<'_>, report: &Match) -> Strength {
    match report.offers.iter().find(|offer| offer.change.is_ok()) {
        None => Strength::NoFix,
        Some(offer) if offer.may_be_safe(body) => Strength::Safe,
        Some(_) => Strength::Unsafe,
    }
}

/// A chain that runs through a helper is reported once: where it ends, unless only the helper can be fixed.
fn without_repeats(found: &[Found]) -> impl Iterator<Item = &Finding> {
    let covers = |(outer, inlined): &Found, inner: &Finding| {
        outer.rule == inner.rule && inlined.iter().any(|range| range.end == inner.range.end)
    };
    let inner_wins =
        |outer: &Finding, inner: &Finding| outer.fixes.is_empty() && !inner.fixes.is_empty();
    let loses = move |this: &Found| {
        found.iter().any(|other| {
            covers(other, &this.0) && !inner_wins(&other.0, &this.0)
                || covers(this, &other.0) && inner_wins(&this.0, &other.0)
        })
    };
    found
        .iter()
        .filter(move |this| !loses(this))
        .map(|(finding, _)| finding)
}

fn inlined_ranges(body: &FunctionModel<'_>, values: &[ValueId]) -> Vec<TextRange> {
    let values = values.iter().map(|&id| body.flow.value(id));
    values
        .filter(|value| matches!(value.form, Form::Inlined(_)))
        .map(|value| value.range)
        .collect()
}
