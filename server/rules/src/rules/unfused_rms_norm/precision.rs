//! Decides whether the fused call returns the chain's dtype, and rounds no more than it.

use hotfuse_profile::DType;
use hotfuse_python::flow::ValueId;
use itertools::Itertools;

use super::pattern::{Norm, weight_source};
use crate::body::Body;
use crate::dtypes::{Scenario, USUAL, holds, is_half};
use crate::platform::{Chip, Target, Version};

/// Before this, `F.rms_norm` squared half tensors without widening them, and overflowed in float16.
const WIDENS_SINCE: Version = Version(2, 6);

/// From this on, CUDA's autocast makes `F.rms_norm` return float32.
const AUTOCAST_SINCE: Version = Version(2, 12);

/// The casts that are written around the call.
#[derive(Clone, Copy, Default)]
pub(super) struct Casts {
    /// `weight.float()`.
    pub(super) widens_weight: bool,
    /// `.type_as(x)`.
    pub(super) restores_dtype: bool,
}

/// For which dtypes the call is right, from the fewest to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Coverage {
    Nothing,
    Float32,
    /// Any one dtype for the whole model, without autocast.
    Uniform,
    Everything,
}

pub(super) struct Precision {
    pub(super) coverage: Coverage,
    /// Whether it is right for the dtypes that the profile saw; `None` if it saw too little.
    pub(super) fits_profile: Option<bool>,
}

impl Precision {
    /// `None` if that depends on dtypes that nothing shows.
    pub(super) fn is_right(&self) -> Option<bool> {
        self.fits_profile.or(match self.coverage {
            Coverage::Nothing => Some(false),
            Coverage::Float32 | Coverage::Uniform => None,
            Coverage::Everything => Some(true),
        })
    }
}

pub(super) fn judge(body: &Body<'_>, norm: &Norm, casts: Casts) -> Precision {
    let sources: Vec<_> = [Some(body.uncast(norm.x)), norm.weight.map(|weight| weight_source(body, weight))]
        .into_iter()
        .flatten()
        .collect();
    let is_right = |scenario: &Scenario| is_right(body, norm, casts, scenario) == Some(true);
    let usual = scenarios(body, &sources, |_| USUAL.to_vec());
    let holds_for =
        |applies: fn(&Scenario) -> bool| usual.iter().filter(|scenario| applies(scenario)).all(is_right);
    let coverage = if holds_for(|_| true) {
        Coverage::Everything
    } else if holds_for(|scenario| {
        !scenario.has_autocast && scenario.inputs.iter().map(|(_, dtype)| dtype).all_equal()
    }) {
        Coverage::Uniform
    } else if holds_for(|scenario| scenario.inputs.iter().all(|(_, dtype)| *dtype == DType::Float32)) {
        Coverage::Float32
    } else {
        Coverage::Nothing
    };

    let seen = |source| body.seen_tensors(source).into_iter().map(|tensor| tensor.dtype).dedup().collect();
    let mut recorded = scenarios(body, &sources, seen);
    recorded.retain(|scenario| scenario.fits_profile(body, &norm.chain));
    // A chain that casts for itself looks the same with and without autocast.
    let wrong: Vec<_> = recorded.iter().filter(|scenario| !is_right(scenario)).collect();
    let is_open = recorded.is_empty()
        || !wrong.is_empty()
            && wrong.len() < recorded.len()
            && wrong.iter().all(|scenario| scenario.has_autocast);
    Precision { coverage, fits_profile: (!is_open).then_some(wrong.is_empty()) }
}

fn scenarios(body: &Body<'_>, sources: &[ValueId], dtypes: impl Fn(ValueId) -> Vec<DType>) -> Vec<Scenario> {
    let choices = sources.iter().map(|&source| dtypes(source).into_iter().map(move |dtype| (source, dtype)));
    let autocast: &[bool] = if body.platform.target == Target::Cpu { &[false] } else { &[false, true] };
    let combinations = choices.multi_cartesian_product().cartesian_product(autocast);
    combinations.map(|(inputs, &has_autocast)| Scenario { inputs, has_autocast }).collect()
}

fn is_right(body: &Body<'_>, norm: &Norm, casts: Casts, scenario: &Scenario) -> Option<bool> {
    let dtype = |id| scenario.dtype(body, id);
    let x = dtype(norm.x)?;
    let written = norm.weight.map_or(Some(x.clone()), dtype)?;
    let weight = if casts.widens_weight { DType::Float32 } else { written.clone() };
    let steps: Vec<_> = norm.chain.iter().map(|&id| dtype(id)).collect::<Option<_>>()?;
    let is_supported = match body.platform.target {
        Target::Ascend => {
            x != DType::Float64
                && (x == weight
                    || is_half(&x) && weight == DType::Float32 && body.platform.chip != Chip::First)
        }
        _ => x == weight && !(is_half(&x) && body.platform.has_torch_before(WIDENS_SINCE)),
    };
    let may_return_float32 = scenario.has_autocast
        && body.platform.target == Target::Cuda
        && !body.platform.has_torch_before(AUTOCAST_SINCE);
    let keeps_dtype = !may_return_float32 || !is_half(&x) || casts.restores_dtype;
    // A step that rounds more coarsely than the result does so on purpose, or at least visibly.
    let is_fine_enough = |step: &DType| holds(step, &x) || x == DType::Float64 && *step == DType::Float32;
    Some(
        is_supported
            && keeps_dtype
            && dtype(norm.root)? == x
            && holds(&weight, &written)
            && steps.iter().all(is_fine_enough),
    )
}
