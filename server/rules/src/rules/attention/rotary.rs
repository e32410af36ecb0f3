use hotfuse_profile::Tensor;
use hotfuse_python::flow::{Op, ValueId};
use hotfuse_python::syntax::BinaryOperator::{Add, Mul, Sub};

use crate::body::Body;
use crate::dtypes::{Autocast, Verdict};
use crate::patterns::rotation::{Rotation, rotation};
use crate::platform::{Chip, NpuRelease};
use crate::registry::rule;
use crate::report::{Offer, Report};

rule! {
    /// A rotary position embedding written out.
    ///
    /// The body of a helper decides whether it turns halves or neighbours, never its name, and the factor
    /// on the turned tensor is the sine. The forms with half-width tables or complex numbers get advice and
    /// no fix. The operator keeps its input for the backward, which costs memory.
    ///
    /// ## Example
    ///
    /// ```python
    /// x1, x2 = x.chunk(2, dim=-1)
    /// return x * cos + torch.cat((-x2, x1), dim=-1) * sin
    /// ```
    ///
    /// For Ascend it becomes:
    ///
    /// ```python
    /// return torch_npu.npu_rotary_mul(x, cos, sin)
    /// ```
    ///
    /// ## Preconditions
    ///
    /// - The input and both tables have one dtype. With float32 tables and a half input, the chain returns
    ///   float32 and the operator does not.
    /// - The input has 4 dimensions, or 3 as tokens, heads and width. Its width is even and below 896, and
    ///   is 128 on the first chips.
    /// - The tables have the input's rank, and broadcast over the heads, or over the batch and the heads.
    ///   Tables of a known lower rank get leading axes. Interleaving takes one table for the whole batch.
    /// - The vendor documents tables within [-1, 1], which scaled ones such as YaRN's exceed. Nothing
    ///   checks that.
    ROTARY {
        id: "unfused-rotary",
        aliases: &["npu-rotary-mul", "npu-rotary-mul-interleave"],
        is_for_ascend: true,
        check: check,
    }
}

const MAX_WIDTH: i64 = 896;
const MAX_BROADCAST: i64 = 1000;

/// `x * cos + turned * sin`.
struct Rotary {
    root: ValueId,
    x: ValueId,
    /// Each table, with the product that it is in.
    tables: [(ValueId, ValueId); 2],
    rotation: Rotation,
    chain: Vec<ValueId>,
}

fn check(body: &Body<'_>) -> Vec<Report> {
    let report = |root| {
        match rotary(body, root) {
        Some(rotary) => Some(Report::unfused("rotary embedding", &rotary.chain).offer(offer(body, &rotary))),
        None => with_half_width_tables(body, root).map(|chain| {
            Report::unfused("rotary embedding", &chain).note("`torch_npu.npu_rotary_mul` computes it in one call, from real tables as wide as the input. Build those once, by repeating each angle.")
        }),
    }
    };
    body.own_values().filter_map(report).collect()
}

fn rotary(body: &Body<'_>, root: ValueId) -> Option<Rotary> {
    let sum = body.computed(root);
    let (terms, subtracts) = match *body.op(sum) {
        Op::Binary(Sub, left, right) => (vec![(left, right)], true),
        _ => (body.commuted(sum, Add), false),
    };
    terms.into_iter().find_map(|(straight, turned)| {
        let (sine, casts, rotation) = body.commuted(turned, Mul).into_iter().find_map(|(factor, sine)| {
            Some((
                sine,
                body.through_casts(factor),
                rotation(body, body.uncast(factor)).filter(|rotation| rotation.is_reversed == subtracts)?,
            ))
        })?;
        let is_x = |&(x, _): &(ValueId, ValueId)| body.flow.same(body.uncast(x), body.uncast(rotation.x));
        let (x, cosine) = body.commuted(straight, Mul).into_iter().find(is_x)?;
        let is_shared =
            |&cast: &ValueId| body.through_casts(x).iter().any(|&other| body.flow.same(cast, other));
        let own_casts: Vec<_> =
            body.through_casts(rotation.x).into_iter().take_while(|cast| !is_shared(cast)).collect();
        let chain = [&rotation.chain[..], &own_casts, &casts, &[straight, turned, sum, root]].concat();
        body.is_torch_chain(&chain).then_some(Rotary {
            root,
            x,
            tables: [(cosine, straight), (sine, turned)],
            rotation,
            chain,
        })
    })
}

fn offer(body: &Body<'_>, rotary: &Rotary) -> Offer {
    let Rotary { root, x, ref rotation, ref chain, .. } = *rotary;
    // A chain that works in float32 promotes its tables; the call needs that spelled out.
    let is_widened = |table: &ValueId| body.is_widened(x) && !body.is_widened(*table);
    let code = |(table, _): (ValueId, ValueId)| {
        let n_missing = body.rank(table).map_or(0, |rank| body.rank(x).unwrap_or(4).saturating_sub(rank));
        let axes =
            if n_missing > 0 { format!("[{}]", vec!["None"; n_missing].join(", ")) } else { String::new() };
        format!("{table}{axes}{}", if is_widened(&table) { ".float()" } else { "" })
    };
    let [cosine, sine] = rotary.tables.map(code);
    let mode = if rotation.is_interleaved { ", rotary_mode=\"interleave\"" } else { "" };
    let (widened, plain): (Vec<_>, Vec<_>) =
        rotary.tables.iter().map(|(table, _)| *table).partition(is_widened);
    let offer =
        Offer::new(body, root, chain, &format!("torch_npu.npu_rotary_mul({x}, {cosine}, {sine}{mode})"))
            .require(rotation.is_exact, "the turn cuts the last axis in the middle")
            .require(shapes_fit(body, rotary), shape_condition(body, rotary))
            .dtypes(&Verdict::uniform(
                body,
                root,
                chain,
                &[&[x], &plain[..]].concat(),
                &widened,
                Autocast::Widens,
            ))
            .not_for_float64(body, x);
    if rotation.is_interleaved { offer.since_a2(body).since_npu(body, NpuRelease::Cann81) } else { offer }
}

fn shape_condition(body: &Body<'_>, Rotary { x, rotation, .. }: &Rotary) -> String {
    let width = if body.platform.chip.is_first_generation() {
        "of 128".to_owned()
    } else {
        format!("below {MAX_WIDTH}")
    };
    let spread =
        if rotation.is_interleaved { "one batch and one head" } else { "one head or as many as it has" };
    format!("`{x}` has 4 dimensions and a width {width}, and the tables have 4 too, with {spread}")
}

fn shapes_fit(body: &Body<'_>, rotary: &Rotary) -> Option<bool> {
    let fits = |(table, product): (ValueId, ValueId)| {
        let is_table_first = matches!(*body.op(product), Op::Binary(_, left, _) if left == table);
        let pairs =
            body.seen_pairs(product).into_iter().map(|(a, b)| if is_table_first { (b, a) } else { (a, b) });
        pairs
            .map(|(x, table)| is_supported(&x, &table, rotary.rotation.is_interleaved, body.platform.chip))
            .min()
    };
    let has_wrong_rank = body.has_rank(rotary.x, 3..=4) == Some(false)
        || body.rank(rotary.x) == Some(3)
            && body.rank(rotary.tables[0].0) < Some(3)
            && body.seen_tensors(rotary.x).is_empty();
    let verdicts = rotary.tables.map(fits);
    if has_wrong_rank || verdicts.contains(&Some(false)) { Some(false) } else { verdicts[0].and(verdicts[1]) }
}

fn is_supported(x: &Tensor, table: &Tensor, is_interleaved: bool, chip: Chip) -> bool {
    let (Some((&width, leading)), Some(n_missing)) =
        (x.shape.split_last(), x.shape.len().checked_sub(table.shape.len()))
    else {
        return false;
    };
    let table = [&vec![1; n_missing][..], &table.shape].concat();
    // For each layout that the operator knows, the leading axes that the table has in full.
    let layouts: &[&[usize]] = match (leading.len(), is_interleaved) {
        (3, false) => &[&[0], &[1], &[2], &[0, 1], &[0, 2], &[0, 1, 2]],
        (3, true) => &[&[0], &[1], &[2]],
        (2, false) if !chip.is_first_generation() => &[&[0], &[0, 1]],
        (2, true) => &[&[0]],
        _ => &[],
    };
    let fits = |full: &&[usize]| {
        let mut broadcast = (0..leading.len()).filter(|axis| !full.contains(axis));
        full.iter().all(|&axis| table[axis] == leading[axis])
            && broadcast.clone().map(|axis| leading[axis]).product::<i64>() < MAX_BROADCAST
            && broadcast.all(|axis| table[axis] == 1)
    };
    let is_narrow =
        if chip.is_first_generation() { width == 128 } else { width % 2 == 0 && width < MAX_WIDTH };
    is_narrow && table.last() == Some(&width) && layouts.iter().any(fits)
}

/// `cat((a * cos - b * sin, b * cos + a * sin))`, or a product of complex numbers.
fn with_half_width_tables(body: &Body<'_>, root: ValueId) -> Option<Vec<ValueId>> {
    if let Some(product) = body.subject_of(root, "view_as_real") {
        let is_complex = |id| body.called_name(id) == Some("view_as_complex");
        return body
            .commuted(product, Mul)
            .into_iter()
            .find(|&(x, _)| is_complex(x))
            .map(|(x, _)| vec![x, product, root]);
    }
    let &[real, imaginary] = body.items(body.input_of(root, "cat stack")?)? else { return None };
    let (&Op::Binary(Sub, a, b), &Op::Binary(Add, c, d)) = (body.op(real), body.op(imaginary)) else {
        return None;
    };
    let factors = |products: [ValueId; 2]| {
        products
            .into_iter()
            .flat_map(|id| body.commuted(id, Mul))
            .map(|(factor, _)| factor)
            .collect::<Vec<_>>()
    };
    let (first, second) = (factors([a, b]), factors([c, d]));
    let is_shared = |&factor: &ValueId| {
        !body.kinds.of(factor).is_number() && second.iter().any(|&other| body.flow.same(factor, other))
    };
    (first.len() == 4 && first.iter().all(is_shared)).then(|| vec![a, b, c, d, real, imaginary, root])
}
