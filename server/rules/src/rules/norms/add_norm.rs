use hotfuse_ops::{Arg, Operator};
use hotfuse_semantic::flow::{Op, ValueId};
use hotfuse_syntax::ast::BinaryOperator::Add;
use hotfuse_syntax::ast::{ExprKind, StmtKind};

use crate::conditions::Claim;
use crate::function::FunctionModel;
use crate::matches::{CandidateFix, Match};
use crate::operator;
use crate::patterns::norm;
use crate::registry::rule;
use crate::rewrite::{Change, Refusal, Replacement, small};

rule! {
    /// A residual sum followed by a LayerNorm.
    ///
    /// ## Example
    ///
    /// ```python
    /// return self.norm(x + y)
    /// ```
    ///
    /// For Ascend it becomes:
    ///
    /// ```python
    /// return torch_npu.npu_add_layer_norm(x, y, self.norm.weight, self.norm.bias, self.norm.eps)[0]
    /// ```
    ///
    /// Where the sum is used again, the call gives it too.
    ///
    /// ## Preconditions
    ///
    /// The fix is always unsafe: it bypasses the norm module's hooks, and the operator has no page in the
    /// vendor's manual. Both terms get the same gradient, so they must have one shape; a sum with a position
    /// embedding is not reported. The norm needs a weight and a bias.
    ADD_LAYER_NORM { id: "unfused-add-layer-norm", aliases: &["npu-add-layer-norm"], is_for_ascend: true, check: layer_norms }
}

rule! {
    /// A residual sum followed by an RMSNorm, in code that is never trained.
    ///
    /// `torch_npu.npu_add_rms_norm(x, y, weight, eps)` gives the norm and the sum in one kernel.
    ///
    /// ## Preconditions
    ///
    /// The operator has no backward, and torch_npu then drops gradients without an error. So it is reported only
    /// under a visible `no_grad` or `inference_mode`, or with the `inference` setting. The fix is always unsafe.
    /// The two terms must have one shape, and share the weight's dtype.
    ADD_RMS_NORM { id: "unfused-add-rms-norm", aliases: &["npu-add-rms-norm"], is_for_ascend: true, check: rms_norms }
}

/// A norm, and the operator that can take the sum before it in too.
struct Fusion {
    name: &'static str,
    root: ValueId,
    x: ValueId,
    chain: Vec<ValueId>,
    weight: ValueId,
    /// The arguments after the two terms.
    arguments: String,
}

fn layer_norms(body: &FunctionModel<'_>) -> Vec<Match> {
    let fusion = |root| {
        let given = |name| {
            body.argument(root, name)
                .filter(|&value| *body.op(value) != Op::None && !body.kinds.may_be_none(value))
        };
        let x = body.input_of(root, Operator::LayerNorm)?;
        let weight = given(Arg::Weight)?;
        let bias = given(Arg::Bias)?;
        let eps = given(Arg::Eps).map_or("1e-5".to_owned(), |eps| eps.to_string());
        Some(Fusion {
            name: "layer_norm",
            root,
            x,
            chain: vec![root],
            weight,
            arguments: format!("{weight}, {bias}, {eps}"),
        })
    };
    body.own_values()
        .filter_map(fusion)
        .filter_map(|fusion| report(body, &fusion))
        .collect()
}

fn rms_norms(body: &FunctionModel<'_>) -> Vec<Match> {
    let is_inference = |id| {
        body.flow
            .expression_of(id)
            .is_some_and(|range| body.is_without_gradients(range))
    };
    if !body
        .own_values()
        .any(|id| matches!(body.op(id), Op::Binary(Add, ..)) && is_inference(id))
    {
        return Vec::new();
    }
    let fusion = |root, x, chain, weight, eps: String| Fusion {
        name: "rms_norm",
        root,
        x,
        chain,
        weight,
        arguments: format!("{weight}, {eps}"),
    };
    let called = |root| {
        Some(fusion(
            root,
            body.input_of(root, Operator::RmsNorm)?,
            vec![root],
            body.argument(root, Arg::Weight)?,
            body.argument(root, Arg::Eps)?.to_string(),
        ))
    };
    // What an earlier fix made of a norm that was written out.
    let fused = |root| {
        let Op::Index(call, first) = body.op(root) else {
            return None;
        };
        let x = body.flow.passed(*call, "self", Some(0)).filter(|_| {
            body.flow.callee_path(*call) == Some(operator::NPU_RMS_NORM.path)
                && body.is_number(first[0], 0.0)
        })?;
        let eps = body
            .flow
            .passed(*call, "epsilon", Some(2))
            .map_or("1e-6".to_owned(), |eps| eps.to_string());
        Some(fusion(
            root,
            x,
            vec![*call, root],
            body.flow.passed(*call, "gamma", Some(1))?,
            eps,
        ))
    };
    let written = norm::readings_with_helpers(body, false)
        .into_iter()
        .filter(|norm| {
            !norm.has_optional
                && norm
                    .weight
                    .is_some_and(|weight| norm::weight_source(body, weight) == weight)
        });
    let written = written.filter_map(|norm| {
        Some(fusion(
            norm.root,
            norm.x,
            norm.chain.clone(),
            norm.weight?,
            norm.eps_code(),
        ))
    });
    let fusions = body
        .own_values()
        .filter_map(|root| called(root).or_else(|| fused(root)))
        .chain(written)
        .filter(|fusion| is_inference(fusion.root));
    Match::best_readings(
        body,
        fusions.filter_map(|fusion| report(body, &fusion)).collect(),
    )
}

fn report(body: &FunctionModel<'_>, fusion: &Fusion) -> Option<Match> {
    let Fusion {
        name,
        root,
        x: sum,
        weight,
        ..
    } = *fusion;
    let Op::Binary(Add, a, b) = *body.op(sum) else {
        return None;
    };
    let pairs = body.seen_pairs(sum);
    let are_alike = pairs.iter().map(|(a, b)| a == b).min();
    if !body.is_own(sum) || !are_alike.unwrap_or_else(|| looks_residual(body, a, b)) {
        return None;
    }
    if norm::weight_fits(body, weight, None) == Some(false) && name == "rms_norm" {
        return None;
    }
    let chain = [&[sum], &fusion.chain[..]].concat();
    let operator = if name == "rms_norm" {
        &operator::NPU_ADD_RMS_NORM
    } else {
        &operator::NPU_ADD_LAYER_NORM
    };
    let call = format!("{}({a}, {b}, {}", operator.path, fusion.arguments);
    let range = body.flow.expression_of(root)?;
    let replacement = Replacement::at(root, range, &chain, &format!("{call})[0]"));
    let title = format!("Replace with {}", operator.path);
    let offer = if replacement.change(body).is_ok() {
        CandidateFix::replacing(body, &title, replacement)
    } else if fusion
        .chain
        .iter()
        .all(|&id| range.contains(body.range(id)) || body.is_from_helper(id))
    {
        CandidateFix::of(title, Ok(with_the_sum(body, fusion, &call).ok()?))
            .dropping(body, &replacement)
    } else {
        // A norm that is apart from the sum is no chain with it.
        return None;
    };
    let same_dtype = pairs
        .iter()
        .filter_map(|(a, _)| body.seen_to(weight, |weight| weight.dtype == a.dtype))
        .min();
    let offer = offer
        .calling(body, root, &chain, operator, &[a, b])
        .require(body.by_profile(are_alike), Claim::SameShapeAndDtype(a, b))
        .require(same_dtype, Claim::HasTheirDtype(weight))
        .assume(Claim::UnhookedNorm)
        .since_a2(body);
    Some(
        Match::unfused(
            if name == "rms_norm" {
                "sum and RMSNorm"
            } else {
                "sum and LayerNorm"
            },
            &chain,
        )
        .offer(offer),
    )
}

/// Whether both terms are activations, as against a table or a bias that broadcasts.
fn looks_residual(body: &FunctionModel<'_>, a: ValueId, b: ValueId) -> bool {
    let is_activation = |id: ValueId| {
        let text = body
            .flow
            .expression_of(id)
            .map_or("", |range| body.text(range));
        let names = body
            .flow
            .bindings
            .iter()
            .filter(|binding| binding.value == id)
            .map(|binding| binding.name.as_str());
        let is_table = names.chain([text]).any(|name| {
            ["pos", "emb", "bias", "cond"]
                .iter()
                .any(|word| name.contains(word))
        });
        let is_input = |&source: &ValueId| matches!(body.op(source), Op::Parameter(position) if *position > 0 || !body.function().has_self());
        !is_table
            && !body.kinds.of(id).is_number()
            && !matches!(body.op(id), Op::Attribute(..) | Op::Index(..))
            && body
                .input_of(
                    id,
                    [
                        Operator::Amax,
                        Operator::Expand,
                        Operator::Mean,
                        Operator::Sum,
                        Operator::Unsqueeze,
                        Operator::View,
                    ],
                )
                .is_none()
            && body.ancestry(id).iter().any(is_input)
    };
    is_activation(a)
        && is_activation(b)
        && body.rank(a).zip(body.rank(b)).is_none_or(|(a, b)| a == b)
}

/// Turns `h = a + b` into an assignment of the norm and the sum, and the norm's call into that name.
fn with_the_sum(body: &FunctionModel<'_>, fusion: &Fusion, call: &str) -> Result<Change, Refusal> {
    let flow = body.flow;
    let sum = body.flow.value(fusion.x);
    let target = body
        .statements_around(sum.range)
        .last()
        .and_then(|statement| match &statement.kind {
            StmtKind::Assign { targets, value } if value.range == sum.range => match &targets[..] {
                [only] if matches!(only.kind, ExprKind::Name(_)) => Some(only.range),
                _ => None,
            },
            _ => None,
        });
    let is_quiet = flow
        .effects
        .iter()
        .all(|effect| effect.before <= fusion.x || effect.before > fusion.root);
    let (Some(target), Some(norm)) = (
        target.filter(|_| is_quiet && flow.value(fusion.root).block == sum.block),
        flow.expression_of(fusion.root),
    ) else {
        return Err("the sum is used again, and the norm does not follow it directly".to_owned());
    };
    let used: Vec<_> = body.module.names(body.function().range).collect();
    let name = format!("normed_{}", body.text(target));
    if used.contains(&name.as_str())
        || flow.reads.iter().any(|read| body.text(read.range) == "_")
        || body.module.is_global(flow.function, "_")
    {
        return Err(format!(
            "it needs the names `{name}` and `_`, and one is in use"
        ));
    }
    let (unused, flag) = if fusion.name == "rms_norm" {
        ("_", "")
    } else {
        ("_, _", ", additional_output=True")
    };
    small::together([
        small::insert(target.start, format!("{name}, {unused}, ")),
        small::overwrite(body, fusion.x, sum.range, &format!("{call}{flag})")),
        small::overwrite(body, fusion.root, norm, &name),
    ])
}
