//! Reads the views by which `bmm` attention gives its scores an axis of heads, in order to mask
//! them. The fused call then gets that axis on its operands instead.

use hotfuse_rewrite::code::{Build, Code, tuple};
use hotfuse_semantic::flow::{Op, ValueId};
use itertools::Itertools;

use super::pattern::Attention;
use crate::conditions::Claim;
use crate::function::FunctionModel;
use crate::patterns::scores::{Adjustment, regrouping};

/// How the first axis of the operands is split into batch and heads.
#[derive(Clone)]
pub(super) struct Split {
    pub(super) sizes: Code,
    pub(super) claims: Vec<Claim>,
}

/// The readings of `attention` that account for its views. There are none unless each view with
/// four dimensions is undone, and every mask is applied between two such views.
pub(super) fn readings(model: &FunctionModel<'_>, attention: Attention) -> Vec<Attention> {
    let chain = attention.chain.iter().copied().sorted().dedup();
    let views = chain.filter_map(|id| Some((id, regrouping(model, id)?.1)));
    let views = views.collect_vec();
    let Some(&(_, sizes)) = views.first() else {
        return vec![attention];
    };
    let pairs = views.iter().tuples().collect_vec();
    let is_between_views = |step: ValueId| {
        let mut pairs = pairs.iter();
        pairs.any(|((split, _), (joined, _))| *split < step && step < *joined)
    };
    let applies_a_mask = |&&step: &&ValueId| {
        let operands = model.op(step).operands();
        let mut masks = attention.masks().into_iter().filter_map(mask_of);
        !matches!(model.op(step), Op::Select { .. }) && masks.any(|mask| operands.contains(&mask))
    };
    let is_regular = attention.is_batched
        && views.len() == 2 * pairs.len()
        && pairs
            .iter()
            .all(|((_, split), (_, joined))| split.len() == 4 && joined.len() == 3)
        && attention
            .chain
            .iter()
            .filter(applies_a_mask)
            .all(|&step| is_between_views(step));
    if !is_regular {
        return Vec::new();
    }

    let mut splits = vec![Split {
        sizes: tuple![sizes[0], sizes[1]],
        claims: vec![Claim::ViewsSplitHeads],
    }];
    // The view's own sizes may have no name where the result is computed.
    if let [step @ (_, None)] = attention.masks()[..]
        && let Some(mask) = mask_of(step)
    {
        splits.push(Split {
            sizes: tuple![mask.shape().at(0), -1],
            claims: vec![Claim::ViewsSplitHeads, Claim::OneMaskForAllHeads(mask)],
        });
    }
    let with_split = |split: Split| {
        let mut reading = attention.clone();
        for operand in [&mut reading.query, &mut reading.key, &mut reading.value] {
            operand.split = Some(split.sizes.clone());
        }
        reading.split = Some(split);
        reading
    };
    splits.into_iter().map(with_split).collect()
}

fn mask_of<T>((step, _): (Adjustment, T)) -> Option<ValueId> {
    match step {
        Adjustment::Bias(bias) => Some(bias),
        Adjustment::Hide(mask) => Some(mask.value),
        Adjustment::Scale(_) => None,
    }
}
