//! What bounds the most expensive kernels, by their pipe counters.

use foldhash::HashMap;
use hotfuse_profile::{Core, Counter, Nanos};
use itertools::Itertools;

use super::N_REPORTED;
use super::alignment::{
    IDEAL_MAC_RATIO, attention_padding, attentions, large_products, product_padding,
};
use crate::check::{CheckResult, check};
use crate::evidence::{Evidence, Group};
use crate::wording::percent;
use crate::{Diagnosis, Missing, Severity};

check! {
    /// What bounds the most expensive matrix products: the cube, memory, or neither.
    ///
    /// It covers the products of [cube-alignment](cube-alignment.md) that are aligned. A ratio is
    /// the share of cycles in which a pipe worked, as a plain mean over the calls. The cube is the
    /// bound from a MAC ratio of 80%, and memory from an MTE2 ratio of 95%. Below both, the kernel
    /// has headroom.
    ///
    /// The five most expensive that are bound and the five most expensive with headroom are
    /// reported, as information.
    CUBE_EFFICIENCY { id: "cube-efficiency", is_background: true, diagnose: cube }
}

check! {
    /// What bounds the most expensive flash-attention kernels.
    ///
    /// It covers those that are [aligned](flash-attention-alignment.md). Memory is the bound from
    /// an MTE2 ratio of 80%. The forward's other limit is a vec ratio of 75%, and the backward's a
    /// fixpipe ratio of 75%. Five of each verdict are reported, as information.
    ATTENTION_EFFICIENCY {
        id: "flash-attention-efficiency",
        is_background: true,
        diagnose: attention,
    }
}

check! {
    /// What bounds the most expensive vector kernels.
    ///
    /// It covers `AI_VECTOR_CORE` and `MIX_AIV` kernels whose type takes 1% of kernel time, or a
    /// second. They are bound jointly if the vec, MTE2 and MTE3 ratios add up to 90%, and else by
    /// any that reaches 70%. Five of each verdict are reported, as information.
    VECTOR_EFFICIENCY { id: "vector-efficiency", is_background: true, diagnose: vector }
}

check! {
    /// A kernel of more than 20 µs that keeps none of its pipes more than 80% busy.
    ///
    /// Its pipes wait for each other, which only the kernel's owner can mend. The five most
    /// expensive shapes are reported. Kernels that were built for any shape are not checked.
    NO_BOUND { id: "no-bound", is_background: true, diagnose: unbound }
}

const MIN_VECTOR_SHARE: f64 = 0.01;
const MIN_VECTOR_TIME: Nanos = Nanos(1_000_000_000);
const JOINT_LIMIT: f64 = 0.9;
/// A pipe that works for less than this share of the cycles is not counted among the pipes that
/// together limit a kernel.
const MIN_JOINT_RATIO: f64 = 0.2;
const VECTOR_LIMITS: [(Counter, f64); 3] = [
    (Counter::VectorMte2, 0.7),
    (Counter::Mte3, 0.7),
    (Counter::Vec, 0.7),
];
/// If every pipe's ratio is below this value, the counters did not run.
const MIN_COUNTED_RATIO: f64 = 0.005;
const PIPE_LIMIT: f64 = 0.8;
const MIN_UNBOUND_TIME: Nanos = Nanos(20_000);

/// What limits a kernel's speed.
enum Limit {
    /// Pipes work at their limit. `pipes` names them, and `includes_memory` says whether any of
    /// them moves data.
    Bound {
        pipes: String,
        includes_memory: bool,
    },
    /// No pipe works at its limit. The number is the largest gap between a pipe's ratio and its
    /// limit.
    Headroom(f64),
}

/// Compares each pipe's ratio with the threshold at which that pipe limits the kernel. Returns
/// `None` if a ratio was not recorded.
fn limit(group: &Group<'_>, thresholds: &[(Counter, f64)]) -> Option<Limit> {
    let mut bounds = Vec::new();
    let mut headroom: f64 = 0.0;
    for &(counter, threshold) in thresholds {
        let shortfall = threshold - group.counters.get(counter)?;
        if shortfall <= 0.0 {
            bounds.push(counter);
        }
        headroom = headroom.max(shortfall);
    }
    if bounds.is_empty() {
        return Some(Limit::Headroom(headroom));
    }
    Some(Limit::Bound {
        pipes: bounds.iter().copied().map(bound_name).join(" and "),
        includes_memory: bounds
            .iter()
            .any(|counter| !matches!(counter, Counter::Mac | Counter::Vec)),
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
    limits: impl Iterator<Item = (&'a Group<'a>, Limit)>,
) -> Vec<Diagnosis> {
    let diagnosis = |(group, limit): (&Group<'_>, Limit)| {
        let (finding, advice) = match limit {
            Limit::Bound {
                pipes,
                includes_memory: true,
            } => (
                format!("is bound by {pipes}"),
                "Moving less data would help: a narrower dtype, or fusing it with its neighbours.",
            ),
            Limit::Bound { pipes, .. } => (
                format!("is bound by {pipes}"),
                "Only less arithmetic would make it faster.",
            ),
            Limit::Headroom(headroom) => (
                format!("has {} of headroom", percent(headroom)),
                "Only the kernel itself can do better; `hotfuse shapes` writes a report for its \
                 owner.",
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
    let measured = limits.filter(|(group, _)| !group.counters.describe().is_empty());
    let (bound, free): (Vec<_>, Vec<_>) =
        measured.partition(|(_, limit)| matches!(limit, Limit::Bound { .. }));
    [free, bound]
        .into_iter()
        .flat_map(|list| list.into_iter().take(N_REPORTED))
        .map(diagnosis)
        .collect()
}

fn cube(evidence: &Evidence<'_>) -> CheckResult {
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
        aligned.filter_map(|group| Some((group, limit(group, &LIMITS)?))),
    ))
}

fn attention(evidence: &Evidence<'_>) -> CheckResult {
    let groups = attentions(evidence);
    let mut limits = Vec::new();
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
        limits.extend(
            limit(group, &[(Counter::CubeMte2, 0.8), (second, 0.75)]).map(|limit| (group, limit)),
        );
    }
    Ok(diagnoses(evidence, limits.into_iter()))
}

fn vector(evidence: &Evidence<'_>) -> CheckResult {
    evidence.needs_cores()?;
    evidence.needs_counters(&VECTOR_LIMITS.map(|(counter, _)| counter))?;
    let groups = evidence.groups(|kernel| kernel.ran_on(&[Core::Vector, Core::MixedVector]));
    let mut totals: HashMap<_, Nanos> = HashMap::default();
    for group in &groups {
        *totals.entry(group.first.task.family).or_default() += group.time;
    }
    let matters = |group: &&Group<'_>| {
        let total = totals[&group.first.task.family];
        total >= MIN_VECTOR_TIME
            || total.share_of(evidence.ledger.totals.whole.compute()) >= MIN_VECTOR_SHARE
    };
    let limits = groups
        .iter()
        .filter(matters)
        .filter_map(|group| Some((group, vector_limit(group)?)));
    Ok(diagnoses(evidence, limits))
}

/// What limits a vector kernel. Its pipes take turns, so together they can limit the kernel
/// although no single pipe does.
fn vector_limit(group: &Group<'_>) -> Option<Limit> {
    let alone = limit(group, &VECTOR_LIMITS)?;
    let ratio = |counter| group.counters.get(counter).unwrap_or(0.0);
    let sum: f64 = VECTOR_LIMITS
        .iter()
        .map(|&(counter, _)| ratio(counter))
        .sum();
    // Rounding keeps ratios that add up to exactly the limit from falling just short of it.
    if (sum * 1e6).round() / 1e6 < JOINT_LIMIT {
        return Some(alone);
    }
    let works = |counter| ratio(counter) >= MIN_JOINT_RATIO;
    let pipes = if works(Counter::Vec) && (works(Counter::VectorMte2) || works(Counter::Mte3)) {
        "arithmetic and memory together (vec, MTE2, MTE3)"
    } else if matches!(alone, Limit::Headroom(_)) {
        "memory reads and writes (MTE2, MTE3)"
    } else {
        return Some(alone);
    };
    Some(Limit::Bound {
        pipes: pipes.to_owned(),
        includes_memory: true,
    })
}

fn unbound(evidence: &Evidence<'_>) -> CheckResult {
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
