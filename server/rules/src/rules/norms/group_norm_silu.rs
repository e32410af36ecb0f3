use hotfuse_ops::{Arg, Operator};
use hotfuse_semantic::flow::Op;
use hotfuse_syntax::ast::Comparison::LessEqual;

use crate::conditions::{Claim, Test};
use crate::dtypes::Verdict;
use crate::function::FunctionModel;
use crate::matches::{CandidateFix, FusedCall, Match};
use crate::operator;
use crate::patterns::activation::{Activation, Function, activations};
use crate::registry::rule;
use crate::rewrite::code::{Build, Code, args};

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

fn check(model: &FunctionModel<'_>) -> Vec<Match> {
    let silus = activations(model)
        .iter()
        .filter(|found| found.function == Function::Silu && found.gate.is_none());
    Match::best_readings(
        model,
        silus.filter_map(|silu| to_match(model, silu)).collect(),
    )
}

fn to_match(model: &FunctionModel<'_>, Activation { step, .. }: &Activation) -> Option<Match> {
    let norm = step.x;
    let root = step.root;
    let x = model
        .input_of(norm, Operator::GroupNorm)
        .filter(|_| model.is_own(norm))?;
    let groups = model.argument(norm, Arg::NumGroups)?;
    let given = |name| {
        model
            .argument(norm, name)
            .filter(|&value| *model.op(value) != Op::None)
    };
    let weight = &Code::value_or(given(Arg::Weight), Code::None);
    let bias = &Code::value_or(given(Arg::Bias), Code::None);
    let eps = &Code::value_or(given(Arg::Eps), 1e-5);
    let chain = [&[norm], &step.chain[..]].concat();
    let range = model.flow.expression_of(root)?;
    let inputs: Vec<_> = [Some(x), given(Arg::Weight), given(Arg::Bias)]
        .into_iter()
        .flatten()
        .collect();
    let measured = model.with_same_shape(x);
    let is_small = Test::Sizes(
        measured
            .shape()
            .at(1)
            .compare(LessEqual, Code::Int(MAX_GROUP).times(groups)),
        vec![measured],
    );
    let candidate = |operator, arguments| {
        CandidateFix::fused_at(
            model,
            root,
            range,
            &chain,
            FusedCall::new(operator, &[x], arguments),
        )
        .since_a2(model)
    };
    let swish = &operator::NPU_GROUP_NORM_SWISH;
    let trained = candidate(swish, args![x, groups, weight, bias, eps])
        .refuse_if(
            inputs.len() < 3,
            "`npu_group_norm_swish` needs a weight and a bias",
        )
        .dtypes(
            model,
            Verdict::uniform(model, swish, root, &chain, &inputs, &[]),
        )
        .require_or_test(
            None,
            Claim::SmallGroups {
                max_channels: MAX_GROUP,
            },
            vec![is_small],
        );
    let untrained = model.is_without_gradients(range).then(|| {
        candidate(
            &operator::NPU_GROUP_NORM_SILU,
            args![x, weight, bias, groups, eps],
        )
        .assume(Claim::NoGradientsOrAutocast)
    });
    Some(
        Match::unfused("GroupNorm and SiLU", &chain)
            .with_fix(trained)
            .with_fix(untrained),
    )
}
