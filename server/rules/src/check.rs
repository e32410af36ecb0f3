//! Runs the rules over a file, and gives their reports a cost and a severity.

use hotfuse_attribution::{FileCosts, Scale};
use hotfuse_python::flow::{Form, ValueId};
use hotfuse_python::syntax::{Expr, ExprKind};
use hotfuse_python::{Edit, FunctionId, Module, TextRange};
use itertools::Itertools;

use crate::body::Body;
use crate::finding::{Applicability, Finding, Fix, Severity};
use crate::platform::Platform;
use crate::proof::Proof;
use crate::registry::Rule;
use crate::suppression::is_suppressed;

pub struct Context<'a> {
    pub module: &'a Module,
    pub platform: Platform,
    pub rules: &'a [&'static Rule],
    /// `None` without a profile that has stacks.
    pub measurements: Option<Measurements<'a>>,
}

#[derive(Clone, Copy)]
pub struct Measurements<'a> {
    pub costs: &'a FileCosts,
    pub scale: Scale,
}

/// A chain of operators that one call could replace.
pub(crate) struct Report {
    /// What the chain computes: `RMSNorm`.
    pub(crate) subject: &'static str,
    pub(crate) chain: Vec<ValueId>,
    /// The call to use, as people know it.
    pub(crate) replacement: &'static str,
    pub(crate) proof: Proof,
    /// Ignored if the proof is refuted.
    pub(crate) edits: Vec<Edit>,
    /// A sentence that says why little is to be gained.
    pub(crate) low_gain: Option<String>,
    /// A sentence that says what the fixed code needs in order to run.
    pub(crate) needs: Option<String>,
}

/// In source order.
pub fn check(context: &Context<'_>) -> Vec<Finding> {
    let module = context.module;
    let may_match =
        |rule: &&&'static Rule| rule.keywords.iter().any(|keyword| module.text().contains(keyword));
    let rules: Vec<_> = context.rules.iter().filter(may_match).collect();
    let mut found = Vec::new();
    for (id, function) in module.functions().filter(|_| !rules.is_empty()) {
        if function.is_broken || is_compiled(module, id) {
            continue;
        }
        let body = Body::new(context, id);
        for &rule in &rules {
            for report in (rule.check)(&body) {
                let inlined: Vec<_> = inlined_ranges(&body, &report.chain).collect();
                found.extend(finding(context, &body, rule, report).map(|finding| (finding, inlined)));
            }
        }
    }
    let findings = without_repeats(&found).filter(|finding| !is_suppressed(module, finding));
    findings.cloned().sorted_by_key(|finding| finding.range).collect()
}

/// A chain that runs through a helper is reported once: where it ends, unless only the helper can be fixed.
/// Each finding comes with the ranges that it covers in helpers.
fn without_repeats(found: &[(Finding, Vec<TextRange>)]) -> impl Iterator<Item = &Finding> {
    let covers = |(outer, inlined): &(Finding, Vec<TextRange>), inner: &Finding| {
        outer.rule.id == inner.rule.id && inlined.iter().any(|range| range.end == inner.range.end)
    };
    let inner_wins = |outer: &Finding, inner: &Finding| outer.fix.is_none() && inner.fix.is_some();
    let loses = move |this: &(Finding, Vec<TextRange>)| {
        found.iter().any(|other| {
            covers(other, &this.0) && !inner_wins(&other.0, &this.0)
                || covers(this, &other.0) && inner_wins(&this.0, &other.0)
        })
    };
    found.iter().filter(move |this| !loses(this)).map(|(finding, _)| finding)
}

/// The edits of as many of these findings' fixes as can be made at once, and how many those are.
pub fn compatible_edits<'a>(findings: impl IntoIterator<Item = &'a Finding>) -> (Vec<Edit>, usize) {
    let (mut edits, mut n_fixes) = (Vec::<Edit>::new(), 0);
    // Each fix has reasoned about its function as it stands, so a second must wait for the next round.
    for fix in
        findings.into_iter().unique_by(|finding| finding.function).filter_map(|finding| finding.fix.as_ref())
    {
        let new: Vec<_> = fix.edits.iter().filter(|edit| !edits.contains(edit)).cloned().collect();
        if !new.iter().any(|edit| edits.iter().any(|made| made.range.touches(edit.range))) {
            edits.extend(new);
            n_fixes += 1;
        }
    }
    edits.sort();
    (edits, n_fixes)
}

fn finding(
    context: &Context<'_>,
    body: &Body<'_>,
    rule: &'static Rule,
    mut report: Report,
) -> Option<Finding> {
    let range = source_range(body, &report.chain)?;
    let (measured, severity) = measure(context, body, &report.chain);
    if let Some(offset) = context.module.syntax_error() {
        report.proof.refutation = Some(format!("line {} has a syntax error", context.module.line(offset)));
    }
    let Proof { conditions, refutation } = report.proof;
    let mut notes = vec![format!("`{}` computes it in one call.", report.replacement)];
    let severity = if report.low_gain.is_some() { severity.lowered() } else { severity };
    notes.extend(report.low_gain);
    match &refutation {
        Some(reason) => notes.push(format!("No fix: {reason}.")),
        None if conditions.is_empty() => notes.extend(report.needs),
        None => {
            notes.push(format!("The fix is unsafe: check that {}.", conditions.join("; that ")));
            notes.extend(report.needs);
        }
    }
    let fix = refutation.is_none().then(|| Fix {
        title: format!("Replace with {}", report.replacement),
        applicability: if conditions.is_empty() { Applicability::Safe } else { Applicability::Unsafe },
        edits: report.edits,
    });
    Some(Finding {
        rule,
        range,
        function: body.flow.function,
        severity,
        headline: format!("Unfused {}: {measured}", report.subject),
        notes,
        cost: body.cost_of(&report.chain).map(|(cost, _)| cost),
        fix,
    })
}

/// The chain's cost in words, and the severity that it earns.
fn measure(context: &Context<'_>, body: &Body<'_>, chain: &[ValueId]) -> (String, Severity) {
    let Some(Measurements { scale, .. }) = context.measurements else {
        return ("cost not measured".to_owned(), Severity::Information);
    };
    match (body.cost_of(chain), body.function_cost(body.flow.function)) {
        (Some((cost, is_partial)), _) => {
            let bound = if is_partial { "at least " } else { "" };
            let launches = match cost.n_kernels {
                0 => String::new(),
                n_kernels => format!(", in {} kernels", scale.count_per_step(n_kernels)),
            };
            (format!("{bound}{}{launches}", scale.describe(&cost)), Severity::of_heat(scale.heat(&cost)))
        }
        (None, Some(function)) => (
            format!(
                "cost not measured (all of `{}` took {})",
                function.name,
                scale.describe(&function.inclusive)
            ),
            Severity::of_heat(scale.heat(&function.inclusive)).min(Severity::Information),
        ),
        (None, None) => ("cost not measured (not seen in the profile)".to_owned(), Severity::Hint),
    }
}

/// What the chain covers of its own function.
fn source_range(body: &Body<'_>, chain: &[ValueId]) -> Option<TextRange> {
    let range = |&id: &ValueId| match body.flow.value(id).form {
        Form::Expression | Form::Statement(_) => Some(body.flow.value(id).range),
        Form::Inlined(_) => body.flow.expression_of(id),
        Form::Implied => None,
    };
    chain.iter().filter_map(range).reduce(TextRange::cover)
}

fn inlined_ranges(body: &Body<'_>, chain: &[ValueId]) -> impl Iterator<Item = TextRange> {
    let values = chain.iter().map(|&id| body.flow.value(id));
    values.filter(|value| matches!(value.form, Form::Inlined(_))).map(|value| value.range)
}

/// A compiler fuses such code by itself.
fn is_compiled(module: &Module, id: FunctionId) -> bool {
    let compiles = |decorator: &Expr| {
        let callee = if let ExprKind::Call { callee, .. } = &decorator.kind { callee } else { decorator };
        let path = module.imported_path(FunctionId::MODULE, callee);
        matches!(path.as_deref(), Some("torch.compile" | "torch.jit.script" | "torch.jit.script_method"))
    };
    std::iter::successors(Some(module.function(id)), |function| Some(module.function(function.parent?))).any(
        |function| {
            function
                .decorators
                .iter()
                .chain(function.class.iter().flat_map(|&class| &module.class(class).decorators))
                .any(compiles)
        },
    )
}
