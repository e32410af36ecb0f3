mod direct;
mod helpers;
mod moving;
mod projection;
mod route;

use hotfuse_attribution::Place;
use hotfuse_profile::Nanos;
use hotfuse_semantic::Mode;
use hotfuse_semantic::flow::{Flow, ValueId};
use hotfuse_syntax::{ShownLine, TextRange};

use self::projection::Projection;
use self::route::{Loss, Route};
use crate::conditions::Claim;
use crate::function::FunctionModel;
use crate::matches::{CandidateFix, Match};
use crate::platform::Version;
use crate::registry::{Raised, TrialKind, rule};

rule! {
    /// A projection to the vocabulary that only a cross entropy reads.
    ///
    /// The logits have a number for each token and each word, and the loss and its backward pass make two
    /// more tensors of that size. The fix projects only the tokens that have a label, a chunk at a time, and
    /// computes the gradients while it has the chunk. A frozen weight gets no gradient.
    ///
    /// ## Example
    ///
    /// ```python
    /// logits = self.lm_head(x)
    /// return F.cross_entropy(logits.view(-1, logits.size(-1)), y.view(-1))
    /// ```
    ///
    /// These lines become `return _head_cross_entropy(self.lm_head, x, y.view(-1))`, and the fix adds that
    /// function to the file. This direct fix applies where:
    ///
    /// - the head is an `nn.Linear`, and only one `F.cross_entropy` in the same block reads its logits;
    /// - they get there through one `view`, `reshape` or `flatten` to a row for each token, and at most a
    ///   slice of the tokens, `.contiguous()` and `.float()`;
    /// - the loss is a mean or a sum, with no other option than `ignore_index`;
    /// - the statements in between only prepare the labels.
    ///
    /// ## Lazy logits
    ///
    /// All other code, such as a `forward` that ends in `return logits, loss`, gets a longer fix. The
    /// projection becomes `logits = _lazy_logits(self.lm_head, x)`, which gives a tensor that is computed
    /// only if something reads it. A view, a slice of the tokens or a cast to float32 does not read it, and
    /// `F.cross_entropy` takes the chunked path. Any other code gets the true logits with their gradients,
    /// even after an optimizer's step, and pays for one more projection.
    ///
    /// Here the projection may be an `nn.Linear`, `F.linear` or `x @ weight.T`. The loss may be
    /// `F.cross_entropy`, an `nn.CrossEntropyLoss` or transformers' `loss_function`. It may also be in the
    /// caller of a `forward` that returns the logits.
    ///
    /// ## Preconditions
    ///
    /// Unless `select` names the rule, the profile must show a loss or a backward pass, and no fewer than
    /// 1,024 classes. There is no fix in a project that takes second derivatives, uses `torch.func`, exports
    /// or scripts. Both fixes need torch 2.3. Lazy logits are unsafe in these cases:
    ///
    /// | Code that | Gets |
    /// |---|---|
    /// | hooks the logits after the loss, whose gradient bypasses them | a warning, and no call of the hook |
    /// | reads the logits after a frozen weight was overwritten | an error, unless the write went through `.data` |
    /// | passes the logits from eager code to a function compiled with `fullgraph=True` | an error |
    ///
    /// The old code runs, with no gain:
    ///
    /// - under `torch.compile`, `torch.jit.trace` and the capture of a CUDA graph;
    /// - with the direct fix, in float16 and float64, and with lazy logits, under `torch.inference_mode`;
    /// - for a head that is hooked, wrapped, quantised or sharded;
    /// - for class weights, soft targets, and logits that are read before the loss, as by soft-capping.
    ///
    /// If the logits leave the function and the weight is trained, they hold a copy of the weight. Finding
    /// the labelled tokens makes the host wait for the device once. In float16, and for
    /// `reduction="none"`, the backward pass of lazy logits projects the tokens again.
    LOSS_HEAD {
        id: "unfused-loss-head",
        raised: Raised::WhereHot,
        is_opt_in: true,
        trial: TrialKind::LossHead,
        check: loss_heads,
    }
}

const UNSUPPORTED_MODES: [Mode; 4] = [
    Mode::SecondDerivative,
    Mode::Transform,
    Mode::Export,
    Mode::Script,
];

fn loss_heads(model: &FunctionModel<'_>) -> Vec<Match> {
    let is_selected = model.is_asked_for(LOSS_HEAD.id);
    model
        .own_values()
        .filter_map(|id| Projection::at(model, id))
        .filter(|projection| projection.may_be_large(model, is_selected))
        .filter_map(|projection| loss_head(model, &projection))
        .collect()
}

fn loss_head(model: &FunctionModel<'_>, projection: &Projection) -> Option<Match> {
    let route = Route::of(model, projection.id);
    if route.is_always_read(model) {
        return None;
    }
    let mut found = Match::new("Unfused loss head", &route.values(model))
        .note("It can project only the tokens that have a label, a chunk at a time.");
    if route.loss.is_none() {
        let is_output = model.function().name == "forward" && route.is_kept;
        // Beside a loss of its own, a `forward` returns bare logits for inference.
        let has_loss = || model.own_values().any(|id| Loss::at(model, id).is_some());
        if !is_output || !projection.is_to_a_vocabulary(model) || has_loss() {
            return None;
        }
        found = with_loss_of_caller(model, found)?;
    }
    if !model.is_asked_for(LOSS_HEAD.id) && !is_seen_with_a_loss(model, &route, &found) {
        return None;
    }
    let direct = direct::fused(model, projection, &route);
    let is_lazy = direct.is_none();
    let change = match direct {
        Some(change) => Ok(change),
        None => helpers::made_lazy(model, projection, route.may_be_read_later()),
    };
    let compilation = model.project.runs_in(Mode::Compilation);
    let mut candidate = CandidateFix::of("Compute the loss in chunks, without the logits", change)
        .refuse_if(
            route.loss.is_some_and(|loss| loss.has_class_weights),
            "the loss has class weights",
        )
        .since_torch(model, Version(2, 3))
        .assume_if(is_lazy, Claim::LogitsAreNotWatched)
        .assume_if(route.may_be_read_later(), Claim::FrozenHeadIsUnwritten)
        .assume_if(
            is_lazy && compilation.location().is_some(),
            Claim::LogitsEnterNoFullGraph,
        );
    for mode in UNSUPPORTED_MODES {
        candidate =
            candidate.refuse_in_own_code(model, mode, "the chunked loss does not support that");
    }
    Some(found.with_fix(candidate))
}

/// Whether the profile shows the loss, or a backward pass that some other loss began. A run that
/// only generates text has nothing to gain.
fn is_seen_with_a_loss(model: &FunctionModel<'_>, route: &Route, found: &Match) -> bool {
    let has_backward = |place: &&Place| place.inclusive.backward > Nanos::ZERO;
    route.loss.is_some_and(|loss| loss.has_run(model))
        || !model.places_at(&found.elsewhere).is_empty()
        || model
            .places_of(&found.values, None)
            .iter()
            .any(has_backward)
}

/// Completes the match of a `forward` that returns its logits. `None` if no caller seems to pass
/// them to a cross entropy alone.
fn with_loss_of_caller(model: &FunctionModel<'_>, mut found: Match) -> Option<Match> {
    let elsewhere = model.project.runs_in(Mode::CrossEntropy);
    let location = elsewhere.location()?;
    let mut uses = Vec::new();
    for (id, function) in model.module.functions() {
        if id != model.flow.function && !function.is_broken {
            let flow = Flow::new(model.module, id);
            uses.extend(uses_of_models(&model.of_other(&flow)));
        }
    }
    if uses.is_empty() {
        return Some(found.note(format!(
            "The cost leaves out the loss, which a caller computes (see {location})."
        )));
    }
    uses.retain(|found| !found.reads_logits);
    let line = uses.first()?.line;
    found.elsewhere = uses.into_iter().flat_map(|found| found.ranges).collect();
    Some(found.note(format!("The loss is on {line:#}.")))
}

/// A cross entropy of what a model returns.
struct UseOfModel {
    line: ShownLine,
    /// The loss, and the steps between the model and the loss.
    ranges: Vec<TextRange>,
    reads_logits: bool,
}

fn uses_of_models(model: &FunctionModel<'_>) -> Vec<UseOfModel> {
    let use_of = |id: ValueId| {
        let output = Loss::at(model, id)?.output_of_model(model)?;
        let route = Route::of(model, output);
        let steps = route.values(model).into_iter();
        Some(UseOfModel {
            line: model.module.shown_line(model.range(id).start),
            ranges: steps
                .filter(|&step| step != output && model.is_own(step))
                .map(|step| model.range(step))
                .collect(),
            reads_logits: route.loss.is_none() || route.is_always_read(model),
        })
    };
    model.own_values().filter_map(use_of).collect()
}
