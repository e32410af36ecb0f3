//! Rewrites the source of one expert's work so that it runs on the rows of all experts at once.
//!
//! Only the products differ between experts. Every other step must treat each row alone, and then
//! its source can stay as it is.

use foldhash::HashMap;
use hotfuse_ops::{Arg, Operator, TensorOperation};
use hotfuse_rewrite::source_of;
use hotfuse_semantic::flow::{Op, ValueId};
use hotfuse_syntax::ast::BinaryOperator;
use hotfuse_syntax::{Edit, TextRange, apply_edits};

use super::routing::{Wrapping, first_item};
use crate::function::FunctionModel;
use crate::patterns::halves::{Axis, slice};

/// The steps that differ between experts.
pub(super) trait Experts {
    /// Whether `id` is the same for every expert, and holds no rows.
    fn is_shared(&self, model: &FunctionModel<'_>, id: ValueId) -> bool;

    /// Rewrites `id` if it is such a step, and says how its result is wrapped.
    fn rewrite(&mut self, rows: &mut Rows<'_>, id: ValueId) -> Option<Wrapping>;
}

pub(super) struct Rows<'a> {
    pub(super) model: &'a FunctionModel<'a>,
    /// The values that hold one row for each token. `None` marks one that could not be rewritten.
    visited: HashMap<ValueId, Option<Wrapping>>,
    edits: Vec<Edit>,
    /// The submodules that are taken to be activations.
    pub(super) activations: Vec<ValueId>,
}

impl<'a> Rows<'a> {
    pub(super) fn new(model: &'a FunctionModel<'a>) -> Self {
        Self {
            model,
            visited: HashMap::default(),
            edits: Vec::new(),
            activations: Vec::new(),
        }
    }

    /// Rewrites `id` and all that it is computed from. Returns `None` if a step may mix rows.
    pub(super) fn visit(&mut self, experts: &mut impl Experts, id: ValueId) -> Option<Wrapping> {
        const MAX_STEPS: usize = 200;

        if let Some(&known) = self.visited.get(&id) {
            return known;
        }
        if self.visited.len() > MAX_STEPS || self.model.flow.is_in_place(id) {
            return None;
        }
        self.visited.insert(id, None);
        let wrapping = experts
            .rewrite(self, id)
            .or_else(|| self.visit_common(experts, id));
        self.visited.insert(id, wrapping);
        wrapping
    }

    pub(super) fn has_visited(&self, id: ValueId) -> bool {
        self.visited.contains_key(&id)
    }

    /// Visits a step that is the same for every expert.
    fn visit_common(&mut self, experts: &mut impl Experts, id: ValueId) -> Option<Wrapping> {
        let model = self.model;
        let is_last = |axis| Axis::of(model, axis) == Axis::Number(-1);
        match *model.op(id) {
            Op::Binary(BinaryOperator::MatMul, ..) => None,
            Op::Binary(..) | Op::Negate(_) => self.visit_operands(experts, id),
            Op::Cast(input, dtype) if experts.is_shared(model, dtype) => self.visit(experts, input),
            Op::Torch(Operator::Chunk | Operator::Split, _)
                if is_last(model.argument(id, Arg::Dim)) =>
            {
                self.visit_operands(experts, id)
            }
            Op::Torch(operator, _)
                if TensorOperation::of(operator.name()) == Some(TensorOperation::Elementwise) =>
            {
                self.visit_operands(experts, id)
            }
            Op::Index(pieces, _)
                if model
                    .input_of(pieces, [Operator::Chunk, Operator::Split])
                    .is_some() =>
            {
                self.visit_operands(experts, id)
            }
            Op::Index(..) => match (slice(model, id), first_item(model, id)) {
                (Some((whole, Axis::Number(-1), _)), _) => {
                    self.visit(experts, whole)?;
                    self.visit_operands(experts, id)
                }
                (_, Some(wrapped)) if self.visit(experts, wrapped)? == Wrapping::Wrapped => {
                    self.replace(id, self.text_of(id, wrapped)?)?;
                    Some(Wrapping::Bare)
                }
                _ => None,
            },
            Op::Call {
                callee,
                ref arguments,
            } => {
                let (owner, name) = model.flow.method_call(id)?;
                let [(None, input)] = arguments[..] else {
                    return None;
                };
                let has_weights = matches!(model.layer_class(callee), Some("Linear" | "PReLU"));
                let is_activation =
                    model.is_self(owner) && is_activation_name(name) && !has_weights;
                is_activation.then(|| self.activations.push(callee))?;
                self.visit(experts, input)
            }
            _ => None,
        }
    }

    /// Visits each operand that holds rows. There has to be one.
    fn visit_operands(&mut self, experts: &mut impl Experts, id: ValueId) -> Option<Wrapping> {
        let mut result = None;
        for operand in self.model.op(id).operands() {
            if !experts.is_shared(self.model, operand) {
                let wrapping = self.visit(experts, operand)?;
                result = result
                    .filter(|&known| known == Wrapping::Wrapped)
                    .or(Some(wrapping));
            }
        }
        result
    }

    /// Puts `text` in the place of the expression `id`, which must be in this function.
    pub(super) fn replace(&mut self, id: ValueId, text: String) -> Option<()> {
        let range = self.model.range(id);
        self.model
            .is_own(id)
            .then(|| self.replace_range(range, text))
    }

    pub(super) fn replace_range(&mut self, range: TextRange, text: String) {
        self.edits.retain(|inner| !range.contains(inner.range));
        self.edits.push(Edit { range, text });
    }

    /// The new source of `id`, as an operand of `user`.
    pub(super) fn text_of(&self, user: ValueId, id: ValueId) -> Option<String> {
        let flow = self.model.flow;
        if flow.is_named(id) {
            let name = source_of(self.model, user, id)?;
            return flow
                .binding_in_force(&name, user)
                .is_some_and(|(_, binding)| binding.value == id)
                .then_some(name);
        }
        let range = flow.expression_of(id)?;
        let text = self.rewritten(range);
        let needs_parentheses = text.contains('\n') || matches!(flow.op(id), Op::Select { .. });
        Some(if needs_parentheses {
            format!("({text})")
        } else {
            text
        })
    }

    pub(super) fn rewritten(&self, range: TextRange) -> String {
        let inside = self.edits.iter().filter(|edit| range.contains(edit.range));
        let mut edits: Vec<_> = inside
            .map(|edit| Edit {
                range: TextRange::new(edit.range.start - range.start, edit.range.end - range.start),
                text: edit.text.clone(),
            })
            .collect();
        edits.sort();
        apply_edits(self.model.text(range), &edits)
    }
}

/// transformers calls the method that gates an expert's first product `_apply_gate`.
fn is_activation_name(name: &str) -> bool {
    name.ends_with("apply_gate")
        || name
            .split('_')
            .any(|word| matches!(word, "act" | "activation"))
}
