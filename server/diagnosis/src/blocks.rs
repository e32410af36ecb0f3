//! Finds the blocks that a model repeats, and what their small operators cost.

use foldhash::{HashMap, HashSet};
use hotfuse_attribution::{
    Cost, Ledger, is_product_operator, is_torch, module_class, path_components,
};
use hotfuse_profile::{Nanos, Profile, SpanId, SpanKind};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

/// A class of modules with several instances, which no other such class encloses.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RepeatedBlock {
    pub class: String,
    /// The name of the file that has the class's `forward`.
    pub file_name: String,
    pub n_instances: usize,
    /// What a compiler can work on: the small operators, and the device's wait for any launch.
    pub overhead: Cost,
    /// Whether a part of the block ran as compiled code.
    pub is_compiled: bool,
    /// Whether the instances work on different shapes, while each keeps its own.
    pub has_fixed_shapes_by_instance: bool,
    /// Whether the block wrote to a cache, as the layers of a decoder do.
    pub updates_cache: bool,
}

/// A class whose `forward` is not torch's own.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
struct Class<'a> {
    name: &'a str,
    file_name: &'a str,
}

/// One call of an instance of a [`Class`].
struct Call<'a> {
    span: SpanId,
    class: Class<'a>,
    /// The index of the nearest call around this one.
    caller_idx: Option<usize>,
}

pub(super) fn find(profile: &Profile, ledger: &Ledger) -> Vec<RepeatedBlock> {
    let calls = calls(profile);
    let outermost = outermost_blocks(profile, &calls);
    let mut blocks: HashMap<_, _> = outermost
        .iter()
        .into_group_map_by(|call| call.class)
        .into_iter()
        .map(|(class, calls)| {
            let spans = calls.iter().map(|call| call.span).collect_vec();
            (class, describe(profile, class, &spans))
        })
        .collect();
    for (_, charge) in ledger.spans() {
        let Some(operator) = ledger.owner_of(charge) else {
            continue;
        };
        let n_started = outermost.partition_point(|call| call.span <= operator);
        let around = outermost[..n_started].last();
        let around = around.filter(|call| profile.encloses(call.span, operator));
        let Some(block) = around.and_then(|call| blocks.get_mut(&call.class)) else {
            continue;
        };
        let cost = ledger.cost_of(charge);
        if ledger.is_compiled(charge) {
            block.is_compiled = true;
        } else if is_product_operator(profile.name(operator)) {
            block.overhead.idle += cost.idle;
        } else if cost.communication == Nanos::ZERO {
            block.overhead += cost;
        }
    }
    blocks
        .into_iter()
        .sorted_by_key(|(class, _)| *class)
        .map(|(_, block)| block)
        .filter(|block| block.n_instances > 1)
        .collect()
}

/// Every call of a module that is not torch's own, in span order.
fn calls(profile: &Profile) -> Vec<Call<'_>> {
    let mut calls: Vec<Call<'_>> = Vec::new();
    let mut open: Vec<usize> = Vec::new();
    for (span, _) in profile.spans() {
        let Some(class) = class_of(profile, span) else {
            continue;
        };
        open.retain(|&idx| profile.encloses(calls[idx].span, span));
        let caller_idx = open.last().copied();
        open.push(calls.len());
        calls.push(Call {
            span,
            class,
            caller_idx,
        });
    }
    calls
}

fn class_of(profile: &Profile, span: SpanId) -> Option<Class<'_>> {
    if !is_module(profile, span) {
        return None;
    }
    let forward = profile
        .subtree(span)
        .take_while(|&inner| inner == span || !is_module(profile, inner))
        .filter_map(|inner| profile.frame(profile.span(inner).name))
        .find(|frame| frame.function == "forward")?;
    if is_torch(forward.path) {
        return None;
    }
    Some(Class {
        name: module_class(profile.name(span)),
        file_name: path_components(forward.path).pop()?,
    })
}

fn is_module(profile: &Profile, span: SpanId) -> bool {
    profile.span(span).kind == SpanKind::Module
}

/// The calls of classes that have several instances, without those inside another such call. A
/// class that only runs a row of blocks, such as the stage of a ConvNeXt, yields to those blocks.
fn outermost_blocks<'c, 'a>(profile: &Profile, calls: &'c [Call<'a>]) -> Vec<&'c Call<'a>> {
    let instances = calls.iter().unique_by(|call| profile.name(call.span));
    let n_instances = instances.counts_by(|call| call.class);
    let count_of = |call: &Call<'_>| n_instances.get(&call.class).copied().unwrap_or(0);
    let by_caller = calls
        .iter()
        .filter_map(|call| Some((call.caller_idx?, call)))
        .into_group_map();
    let stacks: HashSet<_> = by_caller
        .iter()
        .map(|(&idx, callees)| (&calls[idx], callees))
        .filter(|(caller, callees)| is_stack(profile, caller, count_of(caller), callees))
        .map(|(caller, _)| caller.class)
        .collect();
    let mut blocks: Vec<&Call<'_>> = Vec::new();
    for call in calls {
        let is_inner = |outer: &&Call<'_>| profile.encloses(outer.span, call.span);
        if count_of(call) > 1
            && !stacks.contains(&call.class)
            && !blocks.last().is_some_and(is_inner)
        {
            blocks.push(call);
        }
    }
    blocks
}

/// Whether most of a call went to a row of blocks of one class.
///
/// A row of two needs another sign, because a residual block often has two equal halves: either an
/// `nn.Sequential` runs the row, or the caller has as few instances as a whole model has.
fn is_stack(
    profile: &Profile,
    caller: &Call<'_>,
    n_instances: usize,
    callees: &[&Call<'_>],
) -> bool {
    let has_layers = |call: &Call<'_>| {
        let mut inside = profile.subtree(call.span);
        inside.any(|inner| inner != call.span && is_module(profile, inner))
    };
    let is_in_container = |call: &Call<'_>| {
        let mut around = profile.ancestors(call.span);
        around.find(|&outer| is_module(profile, outer)) != Some(caller.span)
    };
    callees.chunk_by(|a, b| a.class == b.class).any(|row| {
        let length = row.iter().unique_by(|call| profile.name(call.span)).count();
        let is_long = length > 2 || length == 2 && (n_instances <= 2 || is_in_container(row[0]));
        let time: Nanos = row
            .iter()
            .map(|call| profile.span(call.span).duration)
            .sum();
        is_long && has_layers(row[0]) && time.share_of(profile.span(caller.span).duration) >= 0.5
    })
}

/// What the `calls` of one class show, apart from their cost.
fn describe(profile: &Profile, class: Class<'_>, calls: &[SpanId]) -> RepeatedBlock {
    let first_inputs = |&call: &SpanId| {
        let mut inside = profile.subtree(call).map(|inner| profile.span(inner));
        let operator = inside.find(|span| span.kind == SpanKind::Operator)?;
        Some((profile.name(call), profile.arguments(operator.inputs)))
    };
    let inputs = calls.iter().filter_map(first_inputs).unique().collect_vec();
    let is_cache_update = |inner| {
        let frame = profile.frame(profile.span(inner).name);
        frame.is_some_and(|frame| frame.function == "update" && frame.path.contains("cache"))
    };
    RepeatedBlock {
        class: class.name.to_owned(),
        file_name: class.file_name.to_owned(),
        n_instances: calls.iter().unique_by(|&&call| profile.name(call)).count(),
        overhead: Cost::default(),
        is_compiled: false,
        has_fixed_shapes_by_instance: inputs.iter().map(|(instance, _)| instance).all_unique()
            && !inputs.iter().map(|(_, arguments)| arguments).all_equal(),
        updates_cache: calls
            .first()
            .is_some_and(|&call| profile.subtree(call).any(is_cache_update)),
    }
}
