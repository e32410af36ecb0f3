use foldhash::HashSet;
use hotfuse_ops::{Arg, Operator};
use hotfuse_rewrite::code::{Argument, Build, Code, args};
use hotfuse_rewrite::{Change, Replacement, edits};
use hotfuse_semantic::Truth;
use hotfuse_semantic::flow::{Op, ValueId};
use hotfuse_syntax::TextRange;
use hotfuse_syntax::ast::BinaryOperator::Add;
use hotfuse_syntax::ast::{ExprKind, StmtKind};

use super::{may_assign_underscore, residual};
use crate::conditions::Claim;
use crate::function::FunctionModel;
use crate::lineage::descendants;
use crate::matches::{CandidateFix, Match};
use crate::operator::{self, FusedOperator};
use crate::patterns::norm::{self, Norm};
use crate::registry::{Tier, rule};
use crate::rules::search::{each_value, given_argument, has_name_with};

rule! {
    /// A residual sum followed by an RMSNorm, in code that is never trained.
    ///
    /// `torch_npu.npu_add_rms_norm(x, y, weight, eps)` gives the norm and the sum in one kernel.
    ///
    /// ## Preconditions
    ///
    /// The operator has no backward, and torch_npu then drops gradients without an error. So it is reported only
    /// under a visible `no_grad` or `inference_mode`, or with the `inference` setting.
    /// The two terms must have one shape, and share the weight's dtype.
    ///
    /// Where a norm adds the residual itself and also gives the sum, as vLLM's does, a guard tests all of that.
    /// Such a norm is also reported if the profile shows no backward pass for it. The fix then tests
    /// `torch.is_grad_enabled()`. Every other fix of this rule is unsafe.
    ADD_RMS_NORM {
        id: "unfused-add-rms-norm",
        aliases: &["npu-add-rms-norm"],
        is_for_ascend: true,
        tier: Tier::Block,
        check: rms_norms,
        anchor: residual::is_anchor,
    }
}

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
    ADD_LAYER_NORM {
        id: "unfused-add-layer-norm",
        aliases: &["npu-add-layer-norm"],
        is_for_ascend: true,
        tier: Tier::Block,
        check: layer_norms,
    }
}

/// A norm whose input may be a sum.
struct CalledNorm {
    kind: NormKind,
    root: ValueId,
    x: ValueId,
    chain: Vec<ValueId>,
    weight: ValueId,
    /// The fused operator's arguments after the two terms.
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

impl CalledNorm {
    fn rms(root: ValueId, x: ValueId, chain: Vec<ValueId>, weight: ValueId, eps: Code) -> Self {
        Self {
            kind: NormKind::Rms,
            root,
            x,
            chain,
            weight,
            arguments: args![weight, eps],
        }
    }
}

fn layer_norms(model: &FunctionModel<'_>) -> Vec<Match> {
    each_value(model, |model, root| {
        with_sum(model, &layer_norm(model, root)?)
    })
}

fn layer_norm(model: &FunctionModel<'_>, root: ValueId) -> Option<CalledNorm> {
    let x = model.input_of(root, Operator::LayerNorm)?;
    let given = |parameter| {
        given_argument(model, root, parameter).filter(|&value| !model.kinds.may_be_none(value))
    };
    let weight = given(Arg::Weight)?;
    let arguments = args![
        weight,
        given(Arg::Bias)?,
        Code::value_or(given(Arg::Eps), 1e-5)
    ];
    Some(CalledNorm {
        kind: NormKind::Layer,
        root,
        x,
        chain: vec![root],
        weight,
        arguments,
    })
}

fn rms_norms(model: &FunctionModel<'_>) -> Vec<Match> {
    let readings = rms_norms_of_sums(model).into_iter();
    Match::best_readings(model, readings.chain(residual::readings(model)))
}

fn rms_norms_of_sums(model: &FunctionModel<'_>) -> Vec<Match> {
    let is_inference = |id| {
        model
            .flow
            .expression_of(id)
            .is_some_and(|range| model.is_without_gradients(range))
    };
    // Looking for written norms takes time, and most functions have no sum without gradients.
    let is_untrained_sum = |id| matches!(model.op(id), Op::Binary(Add, ..)) && is_inference(id);
    if !model.own_values().any(is_untrained_sum) {
        return Vec::new();
    }
    let called = model
        .own_values()
        .filter_map(|root| torch_rms_norm(model, root).or_else(|| npu_rms_norm(model, root)));
    let written = norm::readings_with_helpers(model, false)
        .into_iter()
        .filter_map(|norm| written_rms_norm(model, norm));
    let norms = called.chain(written).filter(|norm| is_inference(norm.root));
    norms.filter_map(|norm| with_sum(model, &norm)).collect()
}

fn torch_rms_norm(model: &FunctionModel<'_>, root: ValueId) -> Option<CalledNorm> {
    let x = model.input_of(root, Operator::RmsNorm)?;
    let weight = model.argument(root, Arg::Weight)?;
    let eps = model.argument(root, Arg::Eps)?;
    Some(CalledNorm::rms(root, x, vec![root], weight, eps.into()))
}

/// Matches `torch_npu.npu_rms_norm(..)[0]`, which an earlier fix may have written.
fn npu_rms_norm(model: &FunctionModel<'_>, root: ValueId) -> Option<CalledNorm> {
    let flow = model.flow;
    let Op::Index(call, ref indices) = *model.op(root) else {
        return None;
    };
    if !operator::NPU_RMS_NORM.callee.is_at(flow.callee_path(call)?)
        || !model.is_number(*indices.first()?, 0.0)
    {
        return None;
    }
    let x = flow.passed(call, "self", Some(0))?;
    let weight = flow.passed(call, "gamma", Some(1))?;
    let eps = Code::value_or(flow.passed(call, "epsilon", Some(2)), 1e-6);
    Some(CalledNorm::rms(root, x, vec![call, root], weight, eps))
}

/// Accepts a written-out norm only if it always applies its weight, and uses the weight as stored.
fn written_rms_norm(model: &FunctionModel<'_>, norm: Norm) -> Option<CalledNorm> {
    let weight = norm.weight?;
    if norm.has_optional || norm::weight_source(model, weight) != weight {
        return None;
    }
    let eps = norm.eps_code();
    Some(CalledNorm::rms(norm.root, norm.x, norm.chain, weight, eps))
}

/// Matches `norm` together with its input, if the input is a residual sum.
fn with_sum(model: &FunctionModel<'_>, norm: &CalledNorm) -> Option<Match> {
    let CalledNorm {
        kind,
        root,
        x: sum,
        weight,
        ..
    } = *norm;
    let Op::Binary(Add, a, b) = *model.op(sum) else {
        return None;
    };
    let seen_terms = model.seen_pairs(sum);
    let were_alike = Truth::of(&seen_terms, |(a, b)| a == b);
    if !model.is_own(sum) || !were_alike.or_guess(|| looks_residual(model, a, b)) {
        return None;
    }
    if kind == NormKind::Rms && norm::weight_fits(model, weight, None).is_no() {
        return None;
    }
    let chain = [&[sum], &norm.chain[..]].concat();
    let arguments = [args![a, b], norm.arguments.clone()].concat();
    let had_their_dtype = seen_terms
        .iter()
        .map(|(a, _)| model.seen_to(weight, |weight| weight.dtype == a.dtype))
        .filter(|&had_it| had_it != Truth::Unknown)
        .min()
        .unwrap_or(Truth::Unknown);
    let candidate = replace(model, norm, &chain, arguments)?
        .calling(model, root, &chain, kind.operator(), &[a, b])
        .require(model.by_profile(were_alike), Claim::SameShapeAndDtype(a, b))
        .require(had_their_dtype, Claim::HasTheirDtype(weight))
        .assume(Claim::UnhookedNorm)
        .since_a2(model);
    Some(Match::unfused(kind.chain_name(), &chain).with_fix(candidate))
}

/// Replaces the whole chain with the fused call. If that fails, writes a fused call whose result
/// also provides the sum. Returns `None` if neither is possible, because the norm is then too
/// separate from the sum to form a chain with it.
fn replace(
    model: &FunctionModel<'_>,
    norm: &CalledNorm,
    chain: &[ValueId],
    arguments: Vec<Argument>,
) -> Option<CandidateFix> {
    let operator = norm.kind.operator();
    let range = model.flow.expression_of(norm.root)?;
    let normed = operator.callee.call(arguments.clone()).at(0);
    let replacement = Replacement::at(norm.root, range, chain, normed);
    if let Ok(change) = replacement.change(model) {
        return Some(CandidateFix::with_replacement(
            model,
            &operator.title(),
            replacement,
            Ok(change),
        ));
    }
    let is_in_call =
        |&step: &ValueId| range.contains(model.range(step)) || model.is_from_helper(step);
    if !norm.chain.iter().all(is_in_call) {
        return None;
    }
    let change = keeping_the_sum(model, norm, range, arguments)?;
    Some(CandidateFix::of(operator.title(), Ok(change)).dropping(model, &replacement))
}

/// Turns `h = a + b` into `normed_h, _, h = fused(a, b, ..)`, and the norm at `range` into
/// `normed_h`.
fn keeping_the_sum(
    model: &FunctionModel<'_>,
    norm: &CalledNorm,
    range: TextRange,
    mut arguments: Vec<Argument>,
) -> Option<Change> {
    let flow = model.flow;
    let sum = flow.value(norm.x);
    let target = assigned_variable(model, sum.range)?;
    // The norm moves up to the sum, so nothing that could affect the norm may lie between them.
    if flow.value(norm.root).block != sum.block
        || !flow.effects_between(norm.x, norm.root).is_empty()
    {
        return None;
    }
    let name = format!("normed_{}", model.text(target));
    if model.module.is_mentioned(&name, model.function().range) || !may_assign_underscore(model) {
        return None;
    }
    let statistics = match norm.kind {
        NormKind::Rms => "_",
        NormKind::Layer => {
            arguments.extend(args![additional_output = true]);
            "_, _"
        }
    };
    let call = norm.kind.operator().callee.call(arguments);
    let changes = [
        Ok(edits::insert(
            target.start,
            &format!("{name}, {statistics}, "),
        )),
        edits::overwrite(model, norm.x, sum.range, call),
        edits::overwrite_text(model, range, &name),
    ];
    edits::together(changes).ok()
}

/// The name in `name = expression`, if `expression` is the whole value of such a statement.
fn assigned_variable(model: &FunctionModel<'_>, expression: TextRange) -> Option<TextRange> {
    let StmtKind::Assign { targets, value } = &model.statements_around(expression).pop()?.kind
    else {
        return None;
    };
    match &targets[..] {
        [only] if value.range == expression && matches!(only.kind, ExprKind::Name(_)) => {
            Some(only.range)
        }
        _ => None,
    }
}

/// Whether both terms seem to be activations, and neither a table or a bias that broadcasts.
fn looks_residual(model: &FunctionModel<'_>, a: ValueId, b: ValueId) -> bool {
    let ranks = model.rank(a).zip(model.rank(b));
    is_activation(model, a) && is_activation(model, b) && ranks.is_none_or(|(a, b)| a == b)
}

fn is_activation(model: &FunctionModel<'_>, id: ValueId) -> bool {
    /// Words in the names of position embeddings, biases and conditioning vectors.
    const TABLE_WORDS: [&str; 4] = ["pos", "emb", "bias", "cond"];
    /// Operators whose results tend to broadcast.
    const RESHAPING: [Operator; 6] = [
        Operator::Amax,
        Operator::Expand,
        Operator::Mean,
        Operator::Sum,
        Operator::Unsqueeze,
        Operator::View,
    ];
    struct FromInputs(HashSet<ValueId>);

    let source = model
        .flow
        .expression_of(id)
        .map_or("", |range| model.text(range));
    let is_table = TABLE_WORDS
        .iter()
        .any(|word| source.contains(word) || has_name_with(model, id, word));
    let is_input = |id| matches!(model.op(id), Op::Parameter(_)) && !model.is_self(id);
    let FromInputs(from_inputs) = model.memoised(|| FromInputs(descendants(model.flow, is_input)));
    !is_table
        && !model.kinds.of(id).is_number()
        && !matches!(model.op(id), Op::Attribute(..) | Op::Index(..))
        && model.input_of(id, RESHAPING).is_none()
        && from_inputs.contains(&id)
}
