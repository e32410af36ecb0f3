use hotfuse_ops::{Arg, Operator};
use hotfuse_rewrite::code::{Build, Code, args};
use hotfuse_syntax::ast::Comparison::LessEqual;

use crate::conditions::{Claim, Status};
use crate::function::FunctionModel;
use crate::guards::Test;
use crate::matches::{CandidateFix, FusedCall, Match};
use crate::operator;
use crate::patterns::activation::{ActivationKind, activations};
use crate::patterns::probe::Formula;
use crate::registry::{Tier, rule};
use crate::rules::search::given_argument;

rule! {
    /// GroupNorm followed directly by SiLU.
    ///
    /// ## Example
    ///
    /// ```python
    /// return F.silu(F.group_norm(x, 4, self.weight, self.bias))
    /// ```
    ///
    /// For Ascend it becomes:
    ///
    /// ```python
    /// return torch_npu.npu_group_norm_swish(x, 4, self.weight, self.bias, 1e-5)[0]
    /// ```
    ///
    /// ## Preconditions
    ///
    /// The weight and the bias exist and have the input's dtype, which autocast rules out. A group has at most
    /// 4000 channels. The call bypasses the hooks of an `nn.GroupNorm`.
    ///
    /// `npu_group_norm_silu` has none of those limits, and no backward. It is offered, as unsafe, only under a
    /// visible `no_grad` or `inference_mode`, or with the `inference` setting.
    GROUP_NORM_SILU {
        id: "unfused-group-norm-silu",
        aliases: &["npu-group-norm-swish", "npu-group-norm-silu"],
        is_for_ascend: true,
        tier: Tier::Block,
        check: check,
    }
}

/// The most channels that a group may have in `npu_group_norm_swish`.
const MAX_CHANNELS: i64 = 4000;

fn check(model: &FunctionModel<'_>) -> Vec<Match> {
    let silus = activations(model)
        .iter()
        .filter(|found| found.function == ActivationKind::Silu && found.gate.is_none());
    Match::best_readings(model, silus.filter_map(|silu| with_norm(model, &silu.step)))
}

/// Matches the `silu` together with its input, if the input is a GroupNorm.
fn with_norm(model: &FunctionModel<'_>, silu: &Formula) -> Option<Match> {
    let norm = silu.x;
    let x = model.input_of(norm, Operator::GroupNorm)?;
    if !model.is_own(norm) {
        return None;
    }
    let groups = model.argument(norm, Arg::NumGroups)?;
    let range = model.flow.expression_of(silu.root)?;
    let chain = [&[norm], &silu.chain[..]].concat();
    let parameters =
        [Arg::Weight, Arg::Bias].map(|parameter| given_argument(model, norm, parameter));
    let [weight, bias] = &parameters.map(|parameter| Code::value_or(parameter, Code::None));
    let eps = &Code::value_or(given_argument(model, norm, Arg::Eps), 1e-5);
    let fused = |operator, arguments| {
        let call = FusedCall::new(operator, &[x], arguments);
        CandidateFix::fused_at(model, silu.root, range, &chain, call).since_a2(model)
    };

    let tensors: Vec<_> = std::iter::once(x)
        .chain(parameters.into_iter().flatten())
        .collect();
    let measured = model.with_same_shape(x);
    let has_small_groups = measured
        .shape()
        .at(1)
        .compare(LessEqual, Code::Int(MAX_CHANNELS).times(groups));
    let trainable = fused(
        &operator::NPU_GROUP_NORM_SWISH,
        args![x, groups, weight, bias, eps],
    )
    .refuse_if(
        parameters.contains(&None),
        "`npu_group_norm_swish` needs a weight and a bias",
    )
    .needs_one_dtype(model, &tensors)
    .require_or_test(
        Status::OPEN,
        Claim::SmallGroups {
            max_channels: MAX_CHANNELS,
        },
        vec![Test::Sizes(has_small_groups, vec![measured])],
    );
    let mut matched = Match::unfused("GroupNorm and SiLU", &chain).with_fix(trainable);
    if model.is_without_gradients(range) {
        let for_inference = fused(
            &operator::NPU_GROUP_NORM_SILU,
            args![x, weight, bias, groups, eps],
        );
        matched = matched.with_fix(for_inference.assume(Claim::NoGradientsOrAutocast));
    }
    Some(matched)
}
