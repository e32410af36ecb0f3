//! Recognises the spellings of a rotary embedding.

use hotfuse_ops::{Arg, Operator};
use hotfuse_semantic::Truth;
use hotfuse_semantic::flow::{Op, ValueId};
use hotfuse_syntax::ast::BinaryOperator::{Add, Mul, Sub};
use itertools::iproduct;

use crate::function::FunctionModel;
use crate::patterns::rotation::{Join, Rotation, merged_pairs, rotation};

pub(super) struct Rotary {
    pub(super) root: ValueId,
    pub(super) spelling: Spelling,
    pub(super) x: ValueId,
    pub(super) cosine: Table,
    pub(super) sine: Table,
    pub(super) rotation: Rotation,
    /// The only rank of `x` for which the code computes a rotary embedding, if there is one.
    pub(super) rank: Option<usize>,
    pub(super) chain: Vec<ValueId>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Spelling {
    /// `x * cos + turned * sin`, with tables as wide as `x`.
    Turned,
    /// `cat((a * cos - b * sin, b * cos + a * sin))`, with tables half as wide as `x`.
    Parts,
    /// `view_as_real(x * table).flatten(-2)`. `x` is complex, and one complex table holds both the
    /// cosines and the sines.
    Complex,
}

/// The cosines or the sines.
#[derive(Clone, Copy)]
pub(super) struct Table {
    pub(super) id: ValueId,
    /// The product that the table is a factor of.
    pub(super) product: ValueId,
    /// A third factor of the table's term, as in `x * cos * scale`.
    pub(super) scale: Option<ValueId>,
}

/// One way to read a product as a tensor times a table.
struct Term {
    tensor: ValueId,
    table: Table,
    products: Vec<ValueId>,
}

pub(super) fn rotary(model: &FunctionModel<'_>, root: ValueId) -> Option<Rotary> {
    turned(model, root)
        .or_else(|| by_parts(model, root))
        .or_else(|| complex(model, root))
        .filter(|rotary| model.is_torch_chain(&rotary.chain))
}

/// The chain of code that turns pairs as a rotary embedding does, but takes them from or returns
/// them in a layout that the operator lacks.
pub(super) fn in_another_layout(model: &FunctionModel<'_>, root: ValueId) -> Option<Vec<ValueId>> {
    let is_finished = |&user: &ValueId| rotary(model, user).is_some();
    let chain = match complex_product(model, root) {
        Some((x, table)) => vec![x, table.product, root],
        None => [joined_pair(model, root)?.chain, vec![root]].concat(),
    };
    (!model.users(root).iter().any(is_finished)).then_some(chain)
}

/// Whether `id` is part of a rotary embedding on some path: it is the first of two turned parts, or it
/// adds a product whose factor a flag or a helper may have turned.
pub(super) fn is_anchor(model: &FunctionModel<'_>, id: ValueId) -> bool {
    let may_be_turned = |(factor, _): (ValueId, ValueId)| {
        let factor = model.uncast(factor);
        match model.op(factor) {
            Op::Call { .. } => model
                .called_name(factor)
                .is_some_and(|name| name.contains("rotat")),
            op @ (Op::Merge(_) | Op::Select { .. }) => op
                .operands()
                .into_iter()
                .any(|arm| Join::of(model, arm).is_some()),
            _ => Join::of(model, factor).is_some(),
        }
    };
    if let Op::Binary(Sub, ..) = model.op(id) {
        let mut joins = model.users(id).iter().flat_map(|&parts| model.users(parts));
        return joins.any(|&join| joined_pair(model, join).is_some());
    }
    let mut terms = model.commuted(id, Add).into_iter();
    terms.any(|(term, _)| model.commuted(term, Mul).into_iter().any(may_be_turned))
}

/// The turned pair that the `cat` or the `stack` at `id` joins.
fn joined_pair(model: &FunctionModel<'_>, id: ValueId) -> Option<TurnedPair> {
    let parts = model.items(model.input_of(id, [Operator::Cat, Operator::Stack])?)?;
    turned_pairs(model, parts.try_into().ok()?)
        .into_iter()
        .next()
}

fn terms(model: &FunctionModel<'_>, product: ValueId) -> Vec<Term> {
    let table = |id, product, scale| Table { id, product, scale };
    let mut terms = Vec::new();
    for (tensor, factor) in model.commuted(product, Mul) {
        terms.push(Term {
            tensor,
            table: table(factor, product, None),
            products: vec![product],
        });
    }
    for (inner, outer_factor) in model.commuted(product, Mul) {
        for (tensor, inner_factor) in model.commuted(inner, Mul) {
            let table = if model.is_python_number(inner_factor).is_yes() {
                table(outer_factor, product, Some(inner_factor))
            } else {
                table(inner_factor, inner, Some(outer_factor))
            };
            terms.push(Term {
                tensor,
                table,
                products: vec![inner, product],
            });
        }
    }
    terms
}

fn turned(model: &FunctionModel<'_>, root: ValueId) -> Option<Rotary> {
    let sum = model.computed(root);
    let orders = match *model.op(sum) {
        Op::Binary(Sub, left, right) => vec![(left, right)],
        _ => model.commuted(sum, Add),
    };
    orders
        .into_iter()
        .find_map(|(straight, turned)| with_terms(model, root, straight, turned))
}

/// Reads `straight` as `x * cos`, and `turned` as the rotation of `x` times `sin`.
fn with_terms(
    model: &FunctionModel<'_>,
    root: ValueId,
    straight: ValueId,
    turned: ValueId,
) -> Option<Rotary> {
    let sum = model.computed(root);
    // Subtracting the opposite rotation computes the same as adding the usual one.
    let subtracts = matches!(model.op(sum), Op::Binary(Sub, ..));
    let (turned, rotation) = terms(model, turned).into_iter().find_map(|term| {
        let rotation = rotation(model, model.uncast(term.tensor))?;
        (rotation.is_reversed == subtracts).then_some((term, rotation))
    })?;
    let is_input = |id| model.flow.same(model.uncast(id), model.uncast(rotation.x));
    let straight = terms(model, straight)
        .into_iter()
        .find(|term| is_input(term.tensor))?;
    let x = straight.tensor;

    // If both terms use the same cast of the input, that cast stays and becomes the call's
    // argument.
    let is_shared = |cast| {
        model
            .through_casts(x)
            .any(|other| model.flow.same(cast, other))
    };
    let mut chain = rotation.chain.clone();
    chain.extend(
        model
            .through_casts(rotation.x)
            .take_while(|&cast| !is_shared(cast)),
    );
    chain.extend(model.through_casts(turned.tensor));
    chain.extend(straight.products.iter().chain(&turned.products));
    chain.extend([sum, root]);
    Some(Rotary {
        root,
        spelling: Spelling::Turned,
        x,
        cosine: straight.table,
        sine: turned.table,
        rotation,
        rank: None,
        chain,
    })
}

/// A reading of two values as `first * cos - second * sin` and `second * cos + first * sin`.
struct TurnedPair {
    first: ValueId,
    second: ValueId,
    cosine: Table,
    sine: Table,
    chain: Vec<ValueId>,
}

fn turned_pairs(model: &FunctionModel<'_>, [real, imaginary]: [ValueId; 2]) -> Vec<TurnedPair> {
    let Op::Binary(Sub, straight, crossed) = *model.op(real) else {
        return Vec::new();
    };
    let is_product = |id, tensor, table| {
        let is_both = |&(a, b): &_| model.flow.same(a, tensor) && model.flow.same(b, table);
        !model.kinds.of(table).is_number() && model.commuted(id, Mul).iter().any(is_both)
    };
    let table = |id, product| Table {
        id,
        product,
        scale: None,
    };
    let readings = iproduct!(
        model.commuted(straight, Mul),
        model.commuted(crossed, Mul),
        model.commuted(imaginary, Add)
    );
    readings
        .filter(|&((first, cosine), (second, sine), (one, other))| {
            is_product(one, second, cosine) && is_product(other, first, sine)
        })
        .map(
            |((first, cosine), (second, sine), (one, other))| TurnedPair {
                first,
                second,
                cosine: table(cosine, straight),
                sine: table(sine, crossed),
                chain: vec![straight, crossed, real, one, other, imaginary],
            },
        )
        .collect()
}

fn by_parts(model: &FunctionModel<'_>, root: ValueId) -> Option<Rotary> {
    let join = Join::of(model, root)?;
    turned_pairs(model, join.parts)
        .into_iter()
        .find_map(|pair| {
            let rotation = join.undoing(model, pair.first, pair.second)?;
            Some(Rotary {
                root,
                spelling: Spelling::Parts,
                x: rotation.x,
                cosine: pair.cosine,
                sine: pair.sine,
                rank: rank_by_flattening(model, root),
                chain: [&rotation.chain[..], &pair.chain].concat(),
                rotation,
            })
        })
}

/// The complex view stays, and the fix views it as real again. Both views are free, and callers
/// often read the complex one to shape the table.
fn complex(model: &FunctionModel<'_>, root: ValueId) -> Option<Rotary> {
    let pairs = merged_pairs(model, root)?;
    let (x, table) = complex_product(model, pairs)?;
    // The sizes of a `reshape` could merge other axes than the last two.
    let is_reshape =
        model.argument(root, Arg::Shape).is_some() || model.argument(root, Arg::Other).is_some();
    (!is_reshape).then(|| Rotary {
        root,
        spelling: Spelling::Complex,
        x,
        cosine: table,
        sine: table,
        rotation: Rotation {
            x,
            is_interleaved: true,
            is_reversed: false,
            is_exact: Truth::Yes,
            tests: Vec::new(),
            chain: Vec::new(),
        },
        rank: rank_by_flattening(model, root),
        chain: vec![table.product, pairs, root],
    })
}

/// The two factors of `view_as_real(view_as_complex(..) * table)`.
fn complex_product(model: &FunctionModel<'_>, id: ValueId) -> Option<(ValueId, Table)> {
    let product = model.subject_of(id, Operator::ViewAsReal)?;
    let (x, table) = model
        .commuted(product, Mul)
        .into_iter()
        .find(|&(x, _)| model.subject_of(x, Operator::ViewAsComplex).is_some())?;
    let table = Table {
        id: table,
        product,
        scale: None,
    };
    Some((x, table))
}

/// `.flatten(3)` merges the last two axes only if its result has four.
fn rank_by_flattening(model: &FunctionModel<'_>, id: ValueId) -> Option<usize> {
    let start = model.axis_number(model.argument(id, Arg::StartDim)?)?;
    usize::try_from(start).ok().map(|start| start + 1)
}
