use foldhash::HashMap;
use hotfuse_profile::{Core, Counter, Nanos};
use itertools::Itertools;

use super::N_REPORTED;
use super::alignment::{
    IDEAL_MAC_RATIO, attention_padding, attentions, large_products, product_padding,
};
use crate::diagnosis::evidence::{Group, percent};
use crate::diagnosis::{Diagnosis, Evidence, Missing, Outcome};
use crate::finding::Severity;
use crate::registry::rule;

rule! {
    /// What bounds the dearest matrix products: the cube, memory, or neither.
    ///
    /// It covers the products of [cube-alignment](cube-alignment.md) that are aligned. A ratio is the share
    /// of cycles in which a pipe worked, as a plain mean over the calls. The cube is the bound from a MAC
    /// ratio of 80%, and memory from an MTE2 ratio of 95%. Below both, the kernel has headroom.
    ///
    /// The five dearest that are bound and the five dearest with headroom are reported, as information.
    CUBE_EFFICIENCY { id: "cube-efficiency", is_background: true, diagnose: cube }
}

rule! {
    /// What bounds the dearest flash-attention kernels.
    ///
    /// It covers those that are [aligned](flash-attention-alignment.md). Memory is the bound from an MTE2
    /// ratio of 80%. The forward's other limit is a vec ratio of 75%, and the backward's a fixpipe ratio of
    /// 75%. Five of each verdict are reported, as information.
    ATTENTION_EFFICIENCY { id: "flash-attention-efficiency", is_background: true, diagnose: attention }
}

rule! {
    /// What bounds the dearest vector kernels.
    ///
    /// It covers `AI_VECTOR_CORE` and `MIX_AIV` kernels whose type takes 1% of kernel time, or a second. They
    /// are bound jointly if the vec, MTE2 and MTE3 ratios add up to 90%, and else by any that reaches 70%.
    /// Five of each verdict are reported, as information.
    VECTOR_EFFICIENCY { id: "vector-efficiency", is_background: true, diagnose: vector }
}

rule! {
    /// A kernel of more than 20 µs that keeps none of its pipes more than 80% busy.
    ///
    /// Its pipes wait for each other, which only the kernel's owner can mend. The five dearest shapes are
    /// reported. Kernels that were built for any shape are not checked.
    NO_BOUND { id: "no-bound", is_background: true, diagnose: unbound }
}

const MIN_VECTOR_SHARE: f64 = 0.01;
const MIN_VECTOR_TIME: Nanos = Nanos(1_000_000_000);
const JOINT_LIMIT: f64 = 0.9;
/// A pipe that works less has no part in a joint bound.
const MIN_JOINT_RATIO: f64 = 0.2;
const VECTOR_LIMITS: [(Counter, f64); 3] = [
    (Counter::VectorMte2, 0.7),
    (Counter::Mte3, 0.7),
    (Counter::Vec, 0.7),
];
/// Less on every pipe means that the counters did not run.
const MIN_COUNTED_RATIO: f64 = 0.005;
const PIPE_LIMIT: f64 = 0.8;
const MIN_UNBOUND_TIME: Nanos = Nanos(20_000);

enum Verdict {
    /// By what.
    Bound(String),
    /// By how much the pipe that is furthest from its limit falls short.
    Headroom(f64),
}

/// `None` if a ratio was not recorded.
fn verdict(group: &Group<'_>, limits: &[(Counter, f64)]) -> Option<Verdict> {
    let shortfalls: Vec<_> = limits
        .iter()
        .map(|&(counter, limit)| Some((counter, limit - group.counters.get(counter)?)))
        .collect::<Option<_>>()?;
    let bounds = shortfalls
        .iter()
        .filter(|(_, shortfall)| *shortfall <= 0.0)
        .map(|&(counter, _)| bound_name(counter))
        .join(" and ");
    let headroom = shortfalls
        .iter()
        .map(|(_, shortfall)| *shortfall)
        .fold(0.0, f64::max);
    Some(if bounds.is_empty() {
        Verdict::Headroom(headroom)
    } else {
        Verdict::Bound(bounds)
    })
}

fn bound_name(counter: Counter) -> &'static str {
    match counter {
        Counter::Mac => "the cube (MAC)",
        Counter::Vec => "vector arithmetic (vec)",
        Counter::Mte3 => "memory writes (MTE3)",
        Counter::Fixpipe => "memory writes (fixpipe)",
        _ => "memory reads (MTE2)",
    }
}

fn diagnoses<'a>(
    evidence: &Evidence<'_>,
    verdicts: impl Iterator<Item = (&'a Group<'a>, Verdict)>,
) -> Vec<Diagnosis> {
    let diagnosis = |(group, verdict): (&Group<'_>, Verdict)| {
        let (finding, advice) = match verdict {
            Verdict::Bound(bounds) if bounds.contains("memory") => (
                format!("is bound by {bounds}"),
                "Moving less data would help: a narrower dtype, or fusing it with its neighbours.",
            ),
            Verdict::Bound(bounds) => (
                format!("is bound by {bounds}"),
                "Only less arithmetic would make it faster.",
            ),
            Verdict::Headroom(headroom) => (
                format!("has {} of headroom", percent(headroom)),
                "Only the kernel itself can do better; `hotfuse shapes` writes a report for its owner.",
            ),
        };
        let ideal = if group
            .counters
            .get(Counter::Mac)
            .is_some_and(|ratio| ratio > 0.0)
        {
            "; the ideal for MAC is 80%"
        } else {
            ""
        };
        evidence
            .diagnosis(
                group,
                Severity::Information,
                format!("{} {finding}", evidence.title(&group.first)),
            )
            .note(format!("Its ratios: {}{ideal}.", group.counters.describe()))
            .advise(advice)
    };
    // All zeros mean that the counters did not run.
    let measured = verdicts.filter(|(group, _)| !group.counters.describe().is_empty());
    let (bound, free): (Vec<_>, Vec<_>) =
        measured.partition(|(_, verdict)| matches!(verdict, Verdict::Bound(_)));
    [free, bound]
        .into_iter()
        .flat_map(|list| list.into_iter().take(N_REPORTED))
        .map(diagnosis)
        .collect()
}

fn cube(evidence: &Evidence<'_>) -> Outcome {
    const LIMITS: [(Counter, f64); 2] =
        [(Counter::Mac, IDEAL_MAC_RATIO), (Counter::CubeMte2, 0.95)];
    evidence.needs_cores()?;
    evidence.needs_shapes()?;
    let groups = large_products(evidence);
    evidence.needs_counters(&LIMITS.map(|(counter, _)| counter))?;
    let aligned = groups
        .iter()
        .filter(|group| product_padding(evidence, group).is_empty());
    Ok(diagnoses(
        evidence,
        aligned.filter_map(|group| Some((group, verdict(group, &LIMITS)?))),
    ))
}

fn attention(evidence: &Evidence<'_>) -> Outcome {
    let groups = attentions(evidence);
    let mut verdicts = Vec::new();
    for group in groups
        .iter()
        .filter(|group| attention_padding(evidence, group).is_empty())
    {
        let second = if evidence.family(&group.first).ends_with("Grad") {
            Counter::Fixpipe
        } else {
            Counter::Vec
        };
        evidence.needs_counters(&[Counter::CubeMte2, second])?;
        verdicts.extend(
            verdict(group, &[(Counter::CubeMte2, 0.8), (second, 0.75)])
                .map(|verdict| (group, verdict)),
        );
    }
    Ok(diagnoses(evidence, verdicts.into_iter()))
}

fn vector(evidence: &Evidence<'_>) -> Outcome {
    evidence.needs_cores()?;
    evidence.needs_counters(&VECTOR_LIMITS.map(|(counter, _)| counter))?;
    let groups = evidence.groups(|kernel| kernel.ran_on(&[Core::Vector, Core::MixedVector]));
    let mut totals: HashMap<_, Nanos> = HashMap::default();
    groups
        .iter()
        .for_each(|group| *totals.entry(group.first.task.family).or_default() += group.time);
    let matters = |group: &&Group<'_>| {
        let total = totals[&group.first.task.family];
        total >= MIN_VECTOR_TIME
            || total.share_of(evidence.ledger.scale.whole.compute()) >= MIN_VECTOR_SHARE
    };
    let judged = |group| {
        let alone = verdict(group, &VECTOR_LIMITS)?;
        let sum: f64 = VECTOR_LIMITS
            .iter()
            .filter_map(|&(counter, _)| group.counters.get(counter))
            .sum();
        let works = |counter| {
            group
                .counters
                .get(counter)
                .is_some_and(|ratio| ratio >= MIN_JOINT_RATIO)
        };
        let is_joint = (sum * 1e6).round() / 1e6 >= JOINT_LIMIT;
        Some((
            group,
            match alone {
                _ if is_joint
                    && works(Counter::Vec)
                    && (works(Counter::VectorMte2) || works(Counter::Mte3)) =>
                {
                    Verdict::Bound("arithmetic and memory together (vec, MTE2, MTE3)".to_owned())
                }
                Verdict::Headroom(_) if is_joint => {
                    Verdict::Bound("memory reads and writes (MTE2, MTE3)".to_owned())
                }
                alone => alone,
            },
        ))
    };
    Ok(diagnoses(
        evidence,
        groups.iter().filter(matters).filter_map(judged),
    ))
}

fn unbound(evidence: &Evidence<'_>) -> Outcome {
    evidence.needs_counters(&[Counter::Mac, Counter::Vec, Counter::CubeMte2, Counter::Mte3])?;
    Missing::StaticShapes.unless(!evidence.is_dynamic())?;
    let groups = evidence.groups(|kernel| {
        let busiest = Counter::RATIOS
            .into_iter()
            .filter_map(|counter| kernel.details.counters.get(counter))
            .fold(0.0, f64::max);
        (MIN_COUNTED_RATIO..=PIPE_LIMIT).contains(&busiest)
    });
    let is_long = |group: &&Group<'_>| {
        group
            .kernels
            .iter()
            .any(|kernel| kernel.task.duration > MIN_UNBOUND_TIME)
    };
    let diagnosis = |group: &Group<'_>| {
        evidence
            .diagnosis(
                group,
                Severity::Information,
                format!("{} keeps no pipe busy", evidence.title(&group.first)),
            )
            .note(format!("Its ratios: {}.", group.counters.describe()))
            .advise("`hotfuse shapes` writes a report for the operator's owner.")
    };
    Ok(groups
        .iter()
        .filter(is_long)
        .take(N_REPORTED)
        .map(diagnosis)
        .collect())
}
