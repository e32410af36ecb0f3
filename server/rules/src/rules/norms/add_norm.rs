use hotfuse_ops::{Arg, Operator};
use hotfuse_semantic::flow::{Op, ValueId};
use hotfuse_syntax::ast::BinaryOperator::Add;
use hotfuse_syntax::ast::{ExprKind, StmtKind};

use crate::conditions::Claim;
use crate::function::FunctionModel;
use crate::matches::{CandidateFix, Match};
use crate::operator::{self, FusedOperator};
use crate::patterns::norm;
use crate::registry::rule;
use crate::rewrite::code::{Argument, Build, Code, args};
use crate::rewrite::{Change, Refusal, Replacement, edits};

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
    kind: NormKind,
    root: ValueId,
    x: ValueId,
    chain: Vec<ValueId>,
    weight: ValueId,
    /// The arguments after the two terms.
    arguments: Vec<Argument>,
}

#[derive(Clone, Copy, PartialEq)]
enum NormKind {
    Layer,
    Rms,
}

impl NormKind {
    fn operator(self) -> &'static FusedOperator {
        match self {
            Self::Layer => &operator::NPU_ADD_LAYER_NORM,
            Self::Rms => &operator::NPU_ADD_RMS_NORM,
        }
    }

    /// What the finding calls the chain.
    fn chain_name(self) -> &'static str {
        match self {
            Self::Layer => "sum and LayerNorm",
            Self::Rms => "sum and RMSNorm",
        }
    }
}

fn layer_norms(model: &FunctionModel<'_>) -> Vec<Match> {
    let fusion = |root| {
        let given = |name| {
            model
                .argument(root, name)
                .filter(|&value| *model.op(value) != Op::None && !model.kinds.may_be_none(value))
        };
        let x = model.input_of(root, Operator::LayerNorm)?;
        let weight = given(Arg::Weight)?;
        let bias = given(Arg::Bias)?;
        let eps = Code::value_or(given(Arg::Eps), 1e-5);
        Some(Fusion {
            kind: NormKind::Layer,
            root,
            x,
            chain: vec![root],
            weight,
            arguments: args![weight, bias, eps],
        })
    };
    model
        .own_values()
        .filter_map(fusion)
        .filter_map(|fusion| to_match(model, &fusion))
        .collect()
}

fn rms_norms(model: &FunctionModel<'_>) -> Vec<Match> {
    let is_inference = |id| {
        model
            .flow
            .expression_of(id)
            .is_some_and(|range| model.is_without_gradients(range))
    };
    if !model
        .own_values()
        .any(|id| matches!(model.op(id), Op::Binary(Add, ..)) && is_inference(id))
    {
        return Vec::new();
    }
    let fusion = |root, x, chain, weight, eps: Code| Fusion {
        kind: NormKind::Rms,
        root,
        x,
        chain,
        weight,
        arguments: args![weight, eps],
    };
    let called = |root| {
        Some(fusion(
            root,
            model.input_of(root, Operator::RmsNorm)?,
            vec![root],
            model.argument(root, Arg::Weight)?,
            model.argument(root, Arg::Eps)?.into(),
        ))
    };
    // What an earlier fix made of a norm that was written out.
    let fused = |root| {
        let Op::Index(call, first) = model.op(root) else {
            return None;
        };
        let x = model.flow.passed(*call, "self", Some(0)).filter(|_| {
            model
                .flow
                .callee_path(*call)
                .is_some_and(|path| operator::NPU_RMS_NORM.callee.is_at(path))
                && model.is_number(first[0], 0.0)
        })?;
        let eps = Code::value_or(model.flow.passed(*call, "epsilon", Some(2)), 1e-6);
        Some(fusion(
            root,
            x,
            vec![*call, root],
            model.flow.passed(*call, "gamma", Some(1))?,
            eps,
        ))
    };
    let written = norm::readings_with_helpers(model, false)
        .into_iter()
        .filter(|norm| {
            !norm.has_optional
                && norm
                    .weight
                    .is_some_and(|weight| norm::weight_source(model, weight) == weight)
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
    let fusions = model
        .own_values()
        .filter_map(|root| called(root).or_else(|| fused(root)))
        .chain(written)
        .filter(|fusion| is_inference(fusion.root));
    Match::best_readings(
        model,
        fusions
            .filter_map(|fusion| to_match(model, &fusion))
            .collect(),
    )
}

fn to_match(model: &FunctionModel<'_>, fusion: &Fusion) -> Option<Match> {
    let Fusion {
        kind,
        root,
        x: sum,
        weight,
        ..
    } = *fusion;
    let Op::Binary(Add, a, b) = *model.op(sum) else {
        return None;
    };
    let pairs = model.seen_pairs(sum);
    let are_alike = pairs.iter().map(|(a, b)| a == b).min();
    if !model.is_own(sum) || !are_alike.unwrap_or_else(|| looks_residual(model, a, b)) {
        return None;
    }
    if norm::weight_fits(model, weight, None) == Some(false) && kind == NormKind::Rms {
        return None;
    }
    let chain = [&[sum], &fusion.chain[..]].concat();
    let operator = kind.operator();
    let arguments = [args![a, b], fusion.arguments.clone()].concat();
    let range = model.flow.expression_of(root)?;
    let normed = operator.callee.call(arguments.clone()).at(0);
    let replacement = Replacement::at(root, range, &chain, normed);
    let title = operator.title();
    let candidate = if let Ok(change) = replacement.change(model) {
        CandidateFix::with_replacement(model, &title, replacement, Ok(change))
    } else if fusion
        .chain
        .iter()
        .all(|&id| range.contains(model.range(id)) || model.is_from_helper(id))
    {
        CandidateFix::of(title, Ok(with_the_sum(model, fusion, arguments).ok()?))
            .dropping(model, &replacement)
    } else {
        // A norm that is apart from the sum is no chain with it.
        return None;
    };
    let same_dtype = pairs
        .iter()
        .filter_map(|(a, _)| model.seen_to(weight, |weight| weight.dtype == a.dtype))
        .min();
    let candidate = candidate
        .calling(model, root, &chain, operator, &[a, b])
        .require(model.by_profile(are_alike), Claim::SameShapeAndDtype(a, b))
        .require(same_dtype, Claim::HasTheirDtype(weight))
        .assume(Claim::UnhookedNorm)
        .since_a2(model);
    Some(Match::unfused(kind.chain_name(), &chain).with_fix(candidate))
}

/// Whether both terms are activations, as against a table or a bias that broadcasts.
fn looks_residual(model: &FunctionModel<'_>, a: ValueId, b: ValueId) -> bool {
    let is_activation = |id: ValueId| {
        let text = model
            .flow
            .expression_of(id)
            .map_or("", |range| model.text(range));
        let names = model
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
        let is_input = |&source: &ValueId| matches!(model.op(source), Op::Parameter(position) if *position > 0 || !model.function().has_self());
        !is_table
            && !model.kinds.of(id).is_number()
            && !matches!(model.op(id), Op::Attribute(..) | Op::Index(..))
            && model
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
            && model.ancestry(id).iter().any(is_input)
    };
    is_activation(a)
        && is_activation(b)
        && model.rank(a).zip(model.rank(b)).is_none_or(|(a, b)| a == b)
}

/// Turns `h = a + b` into an assignment of the norm and the sum, and the norm's call into that name.
fn with_the_sum(
    model: &FunctionModel<'_>,
    fusion: &Fusion,
    mut arguments: Vec<Argument>,
) -> Result<Change, Refusal> {
    let flow = model.flow;
    let sum = model.flow.value(fusion.x);
    let target = model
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
    let used: Vec<_> = model.module.names(model.function().range).collect();
    let name = format!("normed_{}", model.text(target));
    if used.contains(&name.as_str())
        || flow.reads.iter().any(|read| model.text(read.range) == "_")
        || model.module.is_global(flow.function, "_")
    {
        return Err(format!(
            "it needs the names `{name}` and `_`, and one is in use"
        ));
    }
    let unused = match fusion.kind {
        NormKind::Rms => "_",
        NormKind::Layer => {
            arguments.extend(args![additional_output = true]);
            "_, _"
        }
    };
    let call = fusion.kind.operator().callee.call(arguments);
    edits::together([
        Ok(edits::insert(target.start, &format!("{name}, {unused}, "))),
        edits::overwrite(model, fusion.x, sum.range, call),
        edits::overwrite_text(model, norm, &name),
    ])
}
