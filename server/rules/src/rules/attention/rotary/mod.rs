mod layout;
mod pattern;

use hotfuse_ops::DType;
use hotfuse_rewrite::code::{Build, Code, args, torch, tuple};
use hotfuse_semantic::Mode;
use hotfuse_semantic::flow::{Op, ValueId};

use self::layout::{seen_products, shape_tests, table_layout};
use self::pattern::{Rotary, Spelling, Table, in_another_layout, rotary};
use crate::conditions::{Claim, Condition, Status};
use crate::dtypes::DtypeFit;
use crate::function::FunctionModel;
use crate::guards::Test;
use crate::matches::{CandidateFix, FusedCall, Match};
use crate::operator::{self, FusedOperator};
use crate::registry::{Tier, rule};
use crate::release::NpuRelease;
use crate::rules::search::each_value;

rule! {
    /// A rotary position embedding written out.
    ///
    /// The body of a helper decides whether it turns halves or neighbours, never its name, and the factor
    /// on the turned tensor is the sine. The operator keeps its input for the backward, which costs memory.
    ///
    /// | Spelling | The operator gets |
    /// |---|---|
    /// | `x * cos + turned * sin` | the tables as they are |
    /// | `x * cos * scale + turned * sin * scale` | the scaled tables |
    /// | `cat((a * cos - b * sin, b * cos + a * sin))`, or the same with `stack` | tables with each angle twice |
    /// | `view_as_real(view_as_complex(..) * table).flatten(-2)` | the table's two parts, with each angle twice |
    ///
    /// The last two widen their tables at each call. Build the wide tables once to gain more.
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
    /// - The input and both tables have one dtype, or are complex64. Under autocast the tables are often float32
    ///   and the input is not, so that the chain returns float32. Where the profile or the project shows that,
    ///   the fix casts the input up. Another fix casts the tables down, which is faster but changes the result's
    ///   dtype.
    /// - The input has 4 dimensions, or from CANN 8.5 also 3, as tokens, heads and width. Its width is even
    ///   and below 896, and is 128 on the first chips.
    /// - The tables have one shape, and broadcast over the heads, or over the batch and the heads. Tables of a
    ///   lower rank get leading axes. Interleaving takes one table for the whole batch. The guard tests for the
    ///   layout that the profile saw, or else for batch, heads, positions and width.
    /// - Before CANN 8.0.0 the tables need no gradient.
    ///
    /// The tables may be scaled, as YaRN's are. The operator's manual gives them the range [-1, 1], but the
    /// vendor's own MindSpeed passes scaled ones to this kernel.
    ROTARY {
        id: "unfused-rotary",
        aliases: &["npu-rotary-mul", "npu-rotary-mul-interleave"],
        is_for_ascend: true,
        tier: Tier::Block,
        check: check,
        anchor: pattern::is_anchor,
    }
}

/// How a fix gives the input and the tables one dtype.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Casting {
    /// They have one already, apart from the casts that the chain makes itself.
    AsWritten,
    /// The input is promoted to the dtype of the tables, as the chain's products promote it.
    InputUp,
    /// The tables are promoted to the dtype of the input, as the chain's products promote them.
    TablesUp,
    /// The tables are rounded to the dtype of the input.
    TablesDown,
}

fn check(model: &FunctionModel<'_>) -> Vec<Match> {
    each_value(model, |model, root| {
        if let Some(rotary) = rotary(model, root) {
            let mut found = Match::unfused("rotary embedding", &rotary.chain);
            for &casting in castings(model, &rotary) {
                found = found.with_fix(fix(model, &rotary, casting));
            }
            return Some(found);
        }
        let chain = in_another_layout(model, root)?;
        Some(Match::unfused("rotary embedding", &chain).note(
            "`torch_npu.npu_rotary_mul` computes it in one call, from real tables as wide as the \
             input. Build those once, by repeating each angle.",
        ))
    })
}

/// The fixes that suit the dtypes which the code is likely to get, the best first.
fn castings(model: &FunctionModel<'_>, rotary: &Rotary) -> &'static [Casting] {
    let is_cast = |id| matches!(model.op(id), Op::Cast(..));
    let chooses_dtypes = is_cast(rotary.x) || rotary.chain.iter().copied().any(is_cast);
    if chooses_dtypes
        || rotary.spelling == Spelling::Complex
        || !tensor_scales(model, rotary).is_empty()
    {
        return &[Casting::AsWritten];
    }
    let seen = seen_products(model, rotary, rotary.cosine);
    let is_promoted = |narrow: DType, wide: DType| narrow.is_half() && wide == DType::Float32;
    let may_autocast = model.project.runs_in(Mode::Autocast).location().is_some();
    if seen
        .iter()
        .any(|seen| is_promoted(seen.x.dtype, seen.table.dtype))
    {
        &[Casting::InputUp, Casting::TablesDown]
    } else if seen
        .iter()
        .any(|seen| is_promoted(seen.table.dtype, seen.x.dtype))
    {
        &[Casting::TablesUp]
    } else if seen.is_empty() && may_autocast && !is_cast(rotary.cosine.id) {
        &[Casting::InputUp]
    } else {
        &[Casting::AsWritten]
    }
}

fn fix(model: &FunctionModel<'_>, rotary: &Rotary, casting: Casting) -> CandidateFix {
    let Rotary {
        root,
        x,
        ref rotation,
        ref chain,
        ..
    } = *rotary;
    let layout = table_layout(model, rotary);
    let n_missing = layout.as_ref().map_or(0, |layout| layout.n_missing);
    let has_layout = Status::refuted_if(layout.is_none());
    let shape_tests = layout.map(|layout| shape_tests(model, rotary, &layout));

    let mut candidate =
        CandidateFix::fused(model, root, chain, call(model, rotary, casting, n_missing))
            .require_or_test(
                rotation.is_exact,
                Claim::CutInTheMiddle(x),
                rotation.tests.clone(),
            )
            .require_or_test(
                has_layout,
                Claim::RotaryShapes(x),
                shape_tests.unwrap_or_default(),
            )
            .needs(model, Condition::NotEmpty(x));
    candidate = with_scales(model, rotary, candidate);
    candidate = with_dtypes(model, rotary, casting, candidate);

    let trains_tables = model.platform.has_npu_since(NpuRelease::Cann80)
        && !model.platform.chip.is_first_generation();
    if !trains_tables {
        let tables = [rotary.cosine.id, rotary.sine.id];
        for table in tables.into_iter().chain(tensor_scales(model, rotary)) {
            let table = model.with_same_shape(table);
            let tests = vec![Test::WithoutGradient(table)];
            candidate =
                candidate.require_or_test(Status::OPEN, Claim::WithoutGradient(table), tests);
        }
    }
    if rotation.is_interleaved {
        candidate = candidate.since_a2(model);
    }
    if casting == Casting::TablesDown {
        candidate.title += ", in the dtype of the input";
        candidate.changes_results = true;
    }
    candidate
}

fn fused_operator(rotary: &Rotary) -> &'static FusedOperator {
    if rotary.rotation.is_interleaved {
        &operator::NPU_INTERLEAVED_ROTARY
    } else {
        &operator::NPU_ROTARY
    }
}

/// `n_missing` is the number of leading axes that the tables lack.
fn call(
    model: &FunctionModel<'_>,
    rotary: &Rotary,
    casting: Casting,
    n_missing: usize,
) -> FusedCall {
    let x = rotary.x;
    let table = |table: Table, complex_part: &str| {
        let mut code = Code::Value(table.id);
        if rotary.spelling == Spelling::Complex {
            code = code.attribute(complex_part);
        }
        if is_promoted_implicitly(model, rotary, table.id) {
            code = code.float();
        }
        if let Some(scale) = table.scale {
            code = code.times(scale);
        }
        code = at_full_width(rotary, code);
        if n_missing > 0 {
            code = code.indexed(vec![Code::None; n_missing]);
        }
        if matches!(casting, Casting::TablesUp | Casting::TablesDown) {
            code = code.method("to", args![x.dtype()]);
        }
        code
    };
    let input = match (rotary.spelling, casting) {
        (Spelling::Complex, _) => torch("view_as_real")
            .call(args![x])
            .method("flatten", args![-2]),
        (_, Casting::InputUp) => x.method("to", args![rotary.cosine.id.dtype()]),
        _ => x.into(),
    };
    let mut arguments = args![
        input,
        table(rotary.cosine, "real"),
        table(rotary.sine, "imag")
    ];
    if rotary.rotation.is_interleaved {
        arguments.extend(args![rotary_mode = "interleave"]);
    }
    FusedCall::new(fused_operator(rotary), &[x], arguments)
}

/// Repeats each angle of a table that has one for each pair.
fn at_full_width(rotary: &Rotary, table: Code) -> Code {
    let twice = args![tuple![&table, &table], dim = -1];
    match rotary.spelling {
        Spelling::Turned => table,
        _ if rotary.rotation.is_interleaved => {
            torch("stack").call(twice).method("flatten", args![-2])
        }
        _ => torch("cat").call(twice),
    }
}

/// Whether the chain works in float32, and leaves it to its products to promote `table`.
fn is_promoted_implicitly(model: &FunctionModel<'_>, rotary: &Rotary, table: ValueId) -> bool {
    model.is_widened(rotary.x) && !model.is_widened(table)
}

/// The scales that are tensors, as those of xPos are.
fn tensor_scales(model: &FunctionModel<'_>, rotary: &Rotary) -> Vec<ValueId> {
    let scales = rotary.cosine.scale.into_iter().chain(rotary.sine.scale);
    scales
        .filter(|&scale| model.is_python_number(scale).is_no())
        .collect()
}

/// Adds the condition that scaling leaves the shape of each table as it is.
fn with_scales(
    model: &FunctionModel<'_>,
    rotary: &Rotary,
    mut candidate: CandidateFix,
) -> CandidateFix {
    for table in [rotary.cosine, rotary.sine] {
        let Some(scale) = table.scale else {
            continue;
        };
        candidate = if model.is_python_number(scale).is_no() {
            let pair = [table.id, scale].map(|id| model.with_same_shape(id));
            let test = Test::Sizes(pair[0].shape().equals(pair[1].shape()), pair.into());
            candidate.require_or_test(Status::OPEN, Claim::SameShape(table.id, scale), vec![test])
        } else {
            candidate.needs_numbers(model, [scale])
        };
    }
    candidate
}

fn with_dtypes(
    model: &FunctionModel<'_>,
    rotary: &Rotary,
    casting: Casting,
    candidate: CandidateFix,
) -> CandidateFix {
    let x = rotary.x;
    let [cosine, sine] = [rotary.cosine.id, rotary.sine.id];
    if rotary.spelling == Spelling::Complex {
        return [x, cosine].into_iter().fold(candidate, |candidate, id| {
            let is_single = model.seen_to(id, |tensor| tensor.dtype == DType::Complex64);
            let tests = vec![Test::DtypeIn(id, vec![DType::Complex64])];
            candidate.require_or_test(
                Status::refuted_if(is_single.is_no()),
                Claim::Complex64(id),
                tests,
            )
        });
    }
    let (narrow, wide) = match casting {
        Casting::InputUp | Casting::TablesDown => (x, cosine),
        Casting::TablesUp => (cosine, x),
        Casting::AsWritten => {
            let (cast, mut uncast): (Vec<_>, Vec<_>) = [cosine, sine]
                .into_iter()
                .partition(|&table| is_promoted_implicitly(model, rotary, table));
            uncast.insert(0, x);
            uncast.extend(tensor_scales(model, rotary));
            let operator = fused_operator(rotary);
            let dtypes =
                DtypeFit::uniform(model, operator, rotary.root, &rotary.chain, &uncast, &cast);
            return candidate.needs_dtypes(model, dtypes);
        }
    };
    let tests = vec![
        Test::DtypeIn(narrow, model.platform.chip.floating_dtypes()),
        Test::SameDtypeOrFloat32(narrow, wide),
        Test::SameDtype(cosine, sine),
    ];
    let is_float64 = model.is_float64(cosine) || model.is_float64(sine);
    candidate.require_or_test(
        Status::refuted_if(is_float64),
        Claim::PromotesTo { narrow, wide },
        tests,
    )
}
