//! Recognises `x * rsqrt(mean(x * x) + eps) * weight`, however it is grouped and cast.

use hotfuse_python::flow::{Form, Kind, Op, ValueId};
use hotfuse_python::syntax::BinaryOperator::{Add, Div, Mul, Pow, Sub};

use crate::body::Body;

/// One way to read a piece of code as an RMSNorm.
#[derive(Clone, Debug)]
pub(super) struct Norm {
    pub(super) root: ValueId,
    pub(super) x: ValueId,
    pub(super) eps: Option<ValueId>,
    pub(super) weight: Option<ValueId>,
    /// Every operator from `x` to `root`.
    pub(super) chain: Vec<ValueId>,
}

/// The readings of the norm that is built on the reduction `id`, those that replace the most first.
pub(super) fn readings(body: &Body<'_>, id: ValueId) -> Vec<Norm> {
    let Some(start) = mean_square(body, id) else { return Vec::new() };
    let (mut norms, mut pending) = (Vec::new(), vec![start]);
    while let Some(partial) = pending.pop() {
        // Real chains are far shorter; the bound keeps generated code cheap.
        if partial.chain.len() < 32 && norms.len() < 64 {
            pending.extend(body.users(partial.top).iter().filter_map(|&user| partial.extended(body, user)));
        }
        norms.extend(partial.norms(body));
    }
    norms.sort_by_key(|norm| std::cmp::Reverse((norm.weight.is_some(), norm.chain.len())));
    norms
}

/// A chain from the reduction up to `top`, which is `(mean + eps) ** exponent` times the factors met so far.
#[derive(Clone)]
struct Partial {
    top: ValueId,
    chain: Vec<ValueId>,
    /// Each place where `x` enters, with whatever casts it has been through.
    entries: Vec<ValueId>,
    is_mean: bool,
    keeps_axis: bool,
    eps: Option<ValueId>,
    exponent: f64,
    has_x: bool,
    weight: Option<ValueId>,
}

fn mean_square(body: &Body<'_>, id: ValueId) -> Option<Partial> {
    let Op::Torch(name @ ("mean" | "sum"), arguments) = body.op(id) else { return None };
    let [Some(input), Some(axis), keepdim] = arguments[..] else { return None };
    let keeps_axis = match keepdim.map(|keepdim| body.op(keepdim)) {
        None => false,
        Some(Op::Bool(keeps)) => *keeps,
        Some(_) => return None,
    };
    let entries = match *body.op(body.uncast(input)) {
        Op::Binary(Pow, x, exponent) if body.is_number(exponent, 2.0) => vec![x],
        Op::Binary(Mul, a, b) if body.flow.same(body.uncast(a), body.uncast(b)) => vec![a, b],
        _ => return None,
    };
    // With its mean taken off, `x` is on its way through a LayerNorm, which has a fused operator of its own.
    let is_centred = matches!(*body.op(body.uncast(entries[0])), Op::Binary(Sub, _, mean) if matches!(body.op(mean), Op::Torch("mean", _)));
    (body.is_last_axis(axis) && !is_centred).then(|| Partial {
        top: id,
        chain: [body.through_casts(input), vec![id]].concat(),
        entries,
        is_mean: *name == "mean",
        keeps_axis,
        eps: None,
        exponent: 1.0,
        has_x: false,
        weight: None,
    })
}

impl Partial {
    fn extended(&self, body: &Body<'_>, user: ValueId) -> Option<Self> {
        let mut next = Self { top: user, ..self.clone() };
        next.chain.push(user);
        let is_bare = !self.has_x && self.weight.is_none();
        let other = |left: ValueId, right: ValueId| {
            (left != right).then_some(if left == self.top { right } else { left })
        };
        match *body.op(user) {
            Op::Cast(input, _) if input == self.top => {}
            // A cast that depends on the dtypes.
            Op::Select { then, otherwise, .. } if otherwise == self.top => {
                matches!(*body.op(then), Op::Cast(input, _) if input == self.top)
                    .then(|| next.chain.push(then))?;
            }
            _ if !self.keeps_axis && self.restores_axis(body, user) => next.keeps_axis = true,
            Op::Binary(Div, sum, count) if sum == self.top && !self.is_mean && self.is_width(body, count) => {
                next.is_mean = true;
            }
            _ if !self.is_mean => return None,
            Op::Binary(Add, left, right) if is_bare && self.exponent == 1.0 && self.eps.is_none() => {
                next.eps = Some(other(left, right)?).filter(|&eps| is_setting(body, eps));
                next.eps?;
            }
            Op::Binary(Pow, base, exponent) if is_bare && base == self.top => {
                next.exponent *= body.flow.number(exponent)?
            }
            Op::Binary(Div, one, divisor) if is_bare && divisor == self.top && body.is_number(one, 1.0) => {
                next.exponent = -self.exponent;
            }
            _ if !self.keeps_axis => return None,
            Op::Binary(Div, dividend, divisor) if is_bare && divisor == self.top && self.exponent == 0.5 => {
                next.exponent = -0.5;
                next.multiply(body, other(dividend, divisor)?)?;
            }
            Op::Binary(Mul, left, right) if self.exponent == -0.5 => {
                next.multiply(body, other(left, right)?)?
            }
            _ => return None,
        }
        Some(next)
    }

    /// Takes in `x`, the weight, or their product.
    fn multiply(&mut self, body: &Body<'_>, factor: ValueId) -> Option<()> {
        let is_x = |id| body.flow.same(body.uncast(id), body.uncast(self.entries[0]));
        let product = body.commuted(factor, Mul).into_iter().find(|&(x, _)| is_x(x));
        let (x, weight) = match product {
            _ if is_x(factor) => (Some(factor), None),
            Some((x, weight)) => (Some(x), Some(weight)),
            None => (None, Some(factor)),
        };
        if x.is_some() && self.has_x
            || weight.is_some_and(|weight| self.weight.is_some() || !may_be_weight(body, weight))
        {
            return None;
        }
        self.chain.extend(x.and(weight).map(|_| factor));
        self.entries.extend(x);
        self.has_x |= x.is_some();
        self.weight = self.weight.or(weight);
        Some(())
    }

    fn restores_axis(&self, body: &Body<'_>, user: ValueId) -> bool {
        match body.op(user) {
            Op::Torch("unsqueeze", arguments) => arguments[1].is_some_and(|axis| body.is_number(axis, -1.0)),
            Op::Index(base, indices) => {
                *base == self.top && indices.iter().map(|&index| body.op(index)).eq(&[Op::Ellipsis, Op::None])
            }
            _ => false,
        }
    }

    /// Whether `id` is `x.shape[-1]`.
    fn is_width(&self, body: &Body<'_>, id: ValueId) -> bool {
        let Op::Index(shape, indices) = body.op(id) else { return false };
        let Op::Attribute(tensor, name) = body.op(*shape) else { return false };
        name == "shape"
            && matches!(indices[..], [axis] if body.is_number(axis, -1.0))
            && body.flow.same(body.uncast(*tensor), body.uncast(self.entries[0]))
    }

    /// One for each cast of `x` that all entries share, and for `x` before any.
    fn norms(&self, body: &Body<'_>) -> Vec<Norm> {
        let is_local =
            |id: ValueId| matches!(body.flow.value(id).form, Form::Expression | Form::Statement(_));
        // A norm whose last product is inside a helper is the helper's own.
        let last_product = self.chain.iter().rfind(|&&id| matches!(body.op(id), Op::Binary(Mul | Div, ..)));
        let is_in_helper = |&id: &ValueId| matches!(body.flow.value(id).form, Form::Inlined(_));
        if !self.has_x || !is_local(self.top) || last_product.is_none_or(is_in_helper) {
            return Vec::new();
        }
        let with_input = |x: ValueId| {
            let mut chain = self.chain.clone();
            for &entry in &self.entries {
                let casts = body.through_casts(entry);
                chain.extend(&casts[..casts.iter().position(|&cast| body.flow.same(cast, x))?]);
            }
            chain.sort();
            chain.dedup();
            Some(Norm { root: self.top, x, eps: self.eps, weight: self.weight, chain })
        };
        body.through_casts(self.entries[0]).into_iter().filter_map(with_input).collect()
    }
}

/// Whether `id` is a constant, a parameter or an attribute, as against a tensor computed here.
fn is_setting(body: &Body<'_>, id: ValueId) -> bool {
    !body.kinds.of(id).is_tensor() || matches!(body.op(id), Op::Attribute(..))
}

/// The tensor behind `weight.float()` or `1 + weight`.
pub(super) fn weight_source(body: &Body<'_>, weight: ValueId) -> ValueId {
    let uncast = body.uncast(weight);
    let offset =
        body.commuted(uncast, Add).into_iter().find(|&(number, _)| body.kinds.of(number).is_number());
    offset.map_or(uncast, |(_, tensor)| body.uncast(tensor))
}

/// Whether the weight is one value for each channel of `x`; `None` if nothing tells.
pub(super) fn weight_fits(body: &Body<'_>, weight: ValueId, x: Option<ValueId>) -> Option<bool> {
    let source = weight_source(body, weight);
    let seen = [body.seen_tensors(weight), body.seen_tensors(source)].concat();
    if seen.is_empty() {
        return match body.kinds.of(source) {
            Kind::Tensor { rank } => rank.map(|rank| rank == 1),
            Kind::Unknown => None,
            _ => Some(false),
        };
    }
    let widths: Vec<_> =
        x.iter().flat_map(|&x| body.seen_tensors(x)).filter_map(|x| x.shape.last().copied()).collect();
    Some(
        seen.iter().all(|weight| matches!(weight.shape[..], [width] if width > 1 || widths.contains(&width))),
    )
}

/// A gate or a mask multiplies a norm just as a weight does. Without proof, only what looks stored will do.
fn may_be_weight(body: &Body<'_>, factor: ValueId) -> bool {
    weight_fits(body, factor, None).unwrap_or_else(|| match body.op(weight_source(body, factor)) {
        Op::Attribute(..) | Op::Outer(_) => true,
        Op::Parameter(position) => {
            let function = body.module.function(body.flow.function);
            let name = function.parameters[*position].name.to_lowercase();
            let is_activation =
                function.name == "forward" || ["gate", "mask", "cond"].iter().any(|part| name.contains(part));
            !is_activation || name.ends_with("weight") || matches!(name.as_str(), "w" | "gamma")
        }
        _ => false,
    })
}
