//! The direct fix: one call in the place of a projection and of the loss that alone reads it.
//!
//! Unlike lazy logits, this fix removes the logits, so it matches only source that it fully knows.

use hotfuse_rewrite::{Change, Definer, edits};
use hotfuse_syntax::TextRange;
use hotfuse_syntax::ast::{Argument, Expr, ExprKind, Stmt, StmtKind};

use super::helpers;
use super::moving::{call_at, is_inert, mentions, starts_with};
use super::projection::{Projection, Spelling};
use super::route::Route;
use crate::function::FunctionModel;

/// `None` if the code needs lazy logits.
pub(super) fn fused(
    model: &FunctionModel<'_>,
    projection: &Projection,
    route: &Route,
) -> Option<Change> {
    let loss = route.loss?.id;
    if route.may_be_read_later()
        || !matches!(projection.spelling, Spelling::Layer(_))
        || !model.is_own(loss)
        || model.flow.callee_path(loss) != Some("torch.nn.functional.cross_entropy")
    {
        return None;
    }
    let range = model.range(loss);
    let (statement, earlier) = statement_and_earlier(model, range)?;
    let [input, labels, options @ ..] = call_at(statement, range)? else {
        return None;
    };
    let is_plain = input.keyword.is_none() && labels.keyword.is_none() && is_inert(&labels.value);
    if !is_plain || !options.iter().all(|option| is_covered(model, option)) {
        return None;
    }
    let mut path = Path {
        model,
        projection,
        route,
        earlier,
        removed: Vec::new(),
        passed: Vec::new(),
        is_flat: false,
        n_classes: None,
        tokens: None,
        is_upcast: false,
    };
    let inputs = path.follow(&input.value)?;
    if !path.is_flat
        || !path.can_move(inputs, starts_with(statement, range))
        || path.is_read_elsewhere(input.value.range, inputs)
    {
        return None;
    }

    let mut arguments = vec![
        model.text(inputs[0].range).to_owned(),
        model.text(inputs[1].range).to_owned(),
        model.text(labels.value.range).to_owned(),
    ];
    arguments.extend(path.options());
    for option in options {
        let value = model.text(option.value.range);
        arguments.push(format!("{}={value}", option.keyword.as_deref()?));
    }
    let mut definer = Definer::new(model).ok()?;
    let function = helpers::define_head_loss(&mut definer);
    let call = format!("{function}({})", arguments.join(", "));
    let mut change = edits::overwrite_text(model, range, &call).ok()?;
    for (_, statement) in path.removed {
        change = change.with(edits::remove_statement(model, statement).ok()?);
    }
    Some(change.with(definer.finish().ok()?))
}

/// The innermost statement around `range`, and the statements above it in its block.
fn statement_and_earlier<'a>(
    model: &FunctionModel<'a>,
    range: TextRange,
) -> Option<(&'a Stmt, &'a [Stmt])> {
    let mut around = model.statements_around(range);
    let statement = around.pop()?;
    let body = || vec![&model.function().body[..]];
    let blocks = around.pop().map_or_else(body, Stmt::blocks);
    blocks.into_iter().find_map(|block| {
        let position = block.iter().position(|own| own.range == statement.range)?;
        Some((statement, &block[..position]))
    })
}

/// Whether the new function takes this option of the loss.
fn is_covered(model: &FunctionModel<'_>, option: &Argument) -> bool {
    match option.keyword.as_deref() {
        Some("ignore_index") => is_inert(&option.value),
        Some("reduction") => matches!(
            model.text(option.value.range),
            "\"mean\"" | "'mean'" | "\"sum\"" | "'sum'"
        ),
        _ => false,
    }
}

/// What lies between a loss and its projection. It is collected from the loss upwards.
struct Path<'a, 'm> {
    model: &'a FunctionModel<'m>,
    projection: &'a Projection,
    route: &'a Route,
    /// The statements above those that were seen so far.
    earlier: &'a [Stmt],
    /// The variables that hold logits, each with its assignment.
    removed: Vec<(&'a str, &'a Stmt)>,
    /// The variables of the other assignments, which will run before the projection.
    passed: Vec<&'a str>,
    is_flat: bool,
    /// The width of the flat view, unless it is that of the logits.
    n_classes: Option<&'a str>,
    /// The indices of the slice of tokens.
    tokens: Option<String>,
    is_upcast: bool,
}

impl<'a> Path<'a, '_> {
    /// Follows `logits` to the projection, and gives its layer and its input.
    fn follow(&mut self, mut logits: &'a Expr) -> Option<[&'a Expr; 2]> {
        loop {
            logits = match &logits.kind {
                ExprKind::Name(name) => self.assigned_to(name)?,
                ExprKind::Subscript { base, indices } => {
                    self.slice(indices)?;
                    base
                }
                ExprKind::Call { callee, arguments } => {
                    let positional = arguments
                        .iter()
                        .map(|argument| argument.keyword.is_none().then_some(&argument.value));
                    let arguments: Vec<&Expr> = positional.collect::<Option<_>>()?;
                    if logits.range == self.model.range(self.projection.id) {
                        return Some([callee, arguments.first()?]);
                    }
                    let ExprKind::Attribute { base, name } = &callee.kind else {
                        return None;
                    };
                    self.method(name, &arguments)?;
                    base
                }
                _ => return None,
            };
        }
    }

    fn assigned_to(&mut self, variable: &str) -> Option<&'a Expr> {
        loop {
            let (statement, earlier) = self.earlier.split_last()?;
            self.earlier = earlier;
            let StmtKind::Assign { targets, value } = &statement.kind else {
                return None;
            };
            let [target] = &targets[..] else {
                return None;
            };
            match &target.kind {
                ExprKind::Name(name) if name == variable => {
                    self.removed.push((name, statement));
                    return Some(value);
                }
                ExprKind::Name(name) if is_inert(value) => self.passed.push(name),
                _ => return None,
            }
        }
    }

    fn slice(&mut self, indices: &[Expr]) -> Option<()> {
        let is_slice = |index: &Expr| matches!(index.kind, ExprKind::Slice(_));
        let is_plain = |index: &Expr| {
            is_inert(index) && (is_slice(index) || matches!(index.kind, ExprKind::Ellipsis))
        };
        let texts = Vec::from_iter(indices.iter().map(|index| self.model.text(index.range)));
        // The new function slices its input only if that has three axes or more.
        let keeps_classes =
            texts.last() == Some(&":") || (indices.len() <= 2 && indices.iter().all(is_slice));
        let text = texts.join(", ");
        let is_known = keeps_classes && indices.iter().all(is_plain) && !mentions(&text, "x");
        (is_known && self.is_flat && self.tokens.is_none()).then(|| self.tokens = Some(text))
    }

    fn method(&mut self, name: &str, arguments: &[&Expr]) -> Option<()> {
        let model = self.model;
        let texts = Vec::from_iter(arguments.iter().map(|value| model.text(value.range)));
        match (name, &texts[..]) {
            ("contiguous", []) => {}
            ("float", []) => self.is_upcast = true,
            _ if self.is_flat => return None,
            ("flatten", ["0", "-2"]) => self.is_flat = true,
            ("flatten", ["0", "1"]) if !model.has_rank(self.projection.id, 3..=3).is_no() => {
                self.is_flat = true;
            }
            ("view" | "reshape", ["-1", width]) if is_inert(arguments[1]) => {
                self.is_flat = true;
                self.n_classes = (!self.is_own_width(arguments[1])).then_some(*width);
            }
            _ => return None,
        }
        Some(())
    }

    /// Matches `logits.size(-1)` and `logits.shape[-1]`.
    fn is_own_width(&self, width: &Expr) -> bool {
        let model = self.model;
        let query = model.value_of(width).and_then(|id| model.size_query(id));
        query.is_some_and(|(tensor, axis)| {
            self.route.values(model).contains(&tensor) && model.is_last_axis(tensor, axis)
        })
    }

    /// Whether the source that moves down to the loss means the same there. `is_first` says that
    /// the loss's statement reads nothing before the loss.
    fn can_move(&self, inputs: [&Expr; 2], is_first: bool) -> bool {
        let sizes = || self.n_classes.into_iter().chain(self.tokens.as_deref());
        let texts = inputs.map(|input| self.model.text(input.range));
        let is_rebound = |text: &str| self.passed.iter().any(|name| mentions(text, name));
        let reads_logits = |text: &str| self.removed.iter().any(|(name, _)| mentions(text, name));
        let passes_nothing = self.passed.is_empty() && (is_first || self.removed.is_empty());
        (passes_nothing || inputs.into_iter().all(is_inert))
            && !sizes().chain(texts).any(is_rebound)
            && !sizes().any(reads_logits)
    }

    /// Whether code that stays may name a variable that goes. `input` is that of the loss.
    fn is_read_elsewhere(&self, input: TextRange, inputs: [&Expr; 2]) -> bool {
        let model = self.model;
        let Some((_, first)) = self.removed.last() else {
            return false;
        };
        let mut around = model.statements_around(input).into_iter();
        let outer_loop = around.find(|outer| matches!(outer.kind, StmtKind::Loop { .. }));
        let mut start = outer_loop.unwrap_or(first).range.start;
        let mut kept = Vec::new();
        let gone = self.removed.iter().rev().map(|(_, gone)| gone.range);
        for range in gone.chain([input]) {
            kept.push(TextRange::new(start, range.start));
            start = range.end;
        }
        kept.push(TextRange::new(start, model.function().range.end.max(start)));
        if outer_loop.is_some() {
            kept.extend(inputs.map(|input| input.range));
        }
        let lines = kept.into_iter().flat_map(|range| model.text(range).lines());
        let code = Vec::from_iter(lines.filter(|line| !line.trim_start().starts_with('#')));
        self.removed.iter().any(|&(name, _)| {
            model.flow.escaping.contains(name)
                || code
                    .iter()
                    .any(|line| mentions(line, name) || line.contains("locals()"))
        })
    }

    /// The arguments that stand for the steps of the path.
    fn options(&self) -> impl Iterator<Item = String> {
        let n_classes = self.n_classes.map(|width| format!("n_classes={width}"));
        let tokens = self.tokens.as_ref();
        let tokens = tokens.map(|indices| format!("tokens=lambda x: x[{indices}]"));
        let upcast = self.is_upcast.then(|| "upcast=True".to_owned());
        [n_classes, tokens, upcast].into_iter().flatten()
    }
}
