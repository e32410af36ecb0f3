use hotfuse_ops::{Arg, Operator};
use hotfuse_semantic::flow::Op;

use crate::conditions::{Claim, Test};
use crate::dtypes::Verdict;
use crate::function::FunctionModel;
use crate::matches::{CandidateFix, FusedCall, Match};
use crate::operator;
use crate::patterns::activation::{Activation, Function, activations};
use crate::registry::rule;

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
        check: check,
    }
}

const MAX_GROUP: i64 = 4000;

fn check(body: &FunctionModel<'_>) -> Vec<Match> {
    let silus = activations(body)
        .iter()
        .filter(|found| found.function == Function::Silu && found.gate.is_none());
    Match::best_readings(body, silus.filter_map(|silu| report(body, silu)).collect())
}

fn report(body: &FunctionModel<'_>, Activation { step, .. }: &Activation) -> Option<Match> {
    let norm = step.x;
    let root = step.root;
    let x = body
        .input_of(norm, Operator::GroupNorm)
        .filter(|_| body.is_own(norm))?;
    let groups = body.argument(norm, Arg::NumGroups)?;
    let given = |name| {
        body.argument(norm, name)
            .filter(|&value| *body.op(value) != Op::None)
    };
    let [weight, bias, eps] = [
        (Arg::Weight, "None"),
        (Arg::Bias, "None"),
        (Arg::Eps, "1e-5"),
    ]
    .map(|(name, default)| given(name).map_or(default.to_owned(), |value| value.to_string()));
    let chain = [&[norm], &step.chain[..]].concat();
    let range = body.flow.expression_of(root)?;
    let inputs: Vec<_> = [Some(x), given(Arg::Weight), given(Arg::Bias)]
        .into_iter()
        .flatten()
        .collect();
    let measured = body.with_same_shape(x);
    let is_small = Test::Sizes(
        format!("{measured}.shape[1] <= {MAX_GROUP} * {groups}"),
        vec![measured],
    );
    let offer = |operator, rest| {
        CandidateFix::fused_at(
            body,
            root,
            range,
            &chain,
            FusedCall {
                operator,
                inputs: &[x],
                rest,
            },
        )
        .since_a2(body)
    };
    let swish = &operator::NPU_GROUP_NORM_SWISH;
    let trained = offer(
        swish,
        format!("({x}, {groups}, {weight}, {bias}, {eps})[0]"),
    )
    .refuse_if(
        inputs.len() < 3,
        "`npu_group_norm_swish` needs a weight and a bias",
    )
    .dtypes(
        body,
        Verdict::uniform(body, swish, root, &chain, &inputs, &[]),
    )
    .require_or_test(
        None,
        Claim::SmallGroups {
            max_channels: MAX_GROUP,
        },
        vec![is_small],
    );
    let untrained = body.is_without_gradients(range).then(|| {
        offer(
            &operator::NPU_GROUP_NORM_SILU,
            format!("({x}, {weight}, {bias}, {groups}, {eps})[0]"),
        )
        .assume(Claim::NoGradientsOrAutocast)
    });
    Some(
        Match::unfused("GroupNorm and SiLU", &chain)
            .offer(trained)
            .offer(untrained),
    )
}
