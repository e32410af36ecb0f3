//! Finds source text for a value, valid at the place where a chain's result is computed.

use hotfuse_ops::Operator;
use hotfuse_semantic::flow::{Binding, Form, Op, ValueId};
use hotfuse_syntax::ast::BinaryOperator;
use hotfuse_syntax::{Edit, TextRange, apply_edits};

use super::template::as_atom;
use crate::function::FunctionModel;

pub(super) struct Speller<'a> {
    pub(super) body: &'a FunctionModel<'a>,
    root: ValueId,
    /// The bindings that the texts read.
    pub(super) needed: Vec<usize>,
    /// The values whose own text is used.
    pub(super) moved: Vec<(ValueId, TextRange)>,
    /// The values that are written out anew.
    pub(super) recomputed: Vec<ValueId>,
    pub(super) hoisted: Vec<Hoisted>,
}

/// An expression that gets a variable of its own.
pub(super) struct Hoisted {
    id: ValueId,
    /// Where the old code has it.
    pub(super) range: TextRange,
    pub(super) name: String,
    pub(super) text: String,
}

impl<'a> Speller<'a> {
    pub(super) fn new(body: &'a FunctionModel<'a>, root: ValueId) -> Self {
        Self {
            body,
            root,
            needed: Vec::new(),
            moved: Vec::new(),
            recomputed: Vec::new(),
            hoisted: Vec::new(),
        }
    }

    /// From now on, spells `id` as a new variable. Earlier values must be hoisted first.
    pub(super) fn hoist(&mut self, id: ValueId) -> Option<()> {
        let body = self.body;
        let range = if body.is_own(id) {
            body.range(id)
        } else {
            body.flow.expression_of(id)?
        };
        if self.hoisted.iter().any(|inner| range.contains(inner.range)) {
            return None;
        }
        let text = self.moved_text(id, range)?;
        let text = if text.contains('\n') {
            format!("({text})")
        } else {
            text
        };
        // `self.proj(x)` becomes `proj_out`.
        let stem = match body.op(id) {
            Op::Call { .. } => body.called_name(id).map(|name| format!("{name}_out")),
            _ => None,
        };
        let stem = stem.unwrap_or_else(|| "operand".to_owned());
        let taken: Vec<_> = body.module.names(body.function().range).collect();
        let is_free = |name: &String| {
            !taken.contains(&name.as_str()) && self.hoisted.iter().all(|other| other.name != *name)
        };
        let name = std::iter::once(stem.clone())
            .chain((2..).map(|count| format!("{stem}_{count}")))
            .find(is_free)?;
        self.hoisted.push(Hoisted {
            id,
            range,
            name,
            text,
        });
        Some(())
    }

    /// The statements that must stay, for the texts to mean what they should.
    pub(super) fn needed_statements(&self) -> Vec<TextRange> {
        self.needed
            .iter()
            .filter_map(|&binding| self.body.flow.bindings[binding].statement)
            .collect()
    }

    pub(super) fn spell(&mut self, id: ValueId) -> Option<String> {
        let flow = self.body.flow;
        if let Some(hoisted) = self.hoisted.iter().find(|hoisted| hoisted.id == id) {
            return Some(hoisted.name.clone());
        }
        // The earliest name lets later aliases of it die, but only one still in force will do.
        let named: Vec<_> = flow
            .bindings_before(self.root)
            .filter(|(_, binding)| binding.value == id && self.is_settled(binding))
            .collect();
        let is_read = |index: usize| flow.reads.iter().any(|read| read.binding == index);
        let in_force = named
            .iter()
            .find(|(index, _)| is_read(*index) && self.later_bindings(*index).next().is_none());
        if let Some((index, binding)) = in_force.or(named.first()) {
            self.needed.push(*index);
            return Some(binding.name.clone());
        }
        match flow.value(id).form {
            Form::Expression => self.moved_text(id, flow.value(id).range),
            Form::Inlined(_) | Form::Foreign => match flow.expression_of(id) {
                Some(call) => self.moved_text(id, call),
                None => self.written_anew(id),
            },
            _ => self.written_anew(id),
        }
    }

    /// A variable that only one arm of an `if` assigns is no name for its value outside that arm.
    fn is_settled(&self, binding: &Binding) -> bool {
        binding.statement.is_none() || binding.merges.len() != 1
    }

    /// The text of an expression, with the variables of an arm that it leaves replaced by their values.
    fn moved_text(&mut self, id: ValueId, range: TextRange) -> Option<String> {
        let flow = self.body.flow;
        let text = self.body.text(range);
        // Moving or repeating a random draw would change the stream.
        let is_random = |name: &str| {
            name.starts_with("rand") || matches!(name, "bernoulli" | "normal" | "multinomial")
        };
        if text.contains(":=")
            || text.contains('#') && !self.body.module.comments(range).is_empty()
            || self.body.module.names(range).any(is_random)
        {
            return None;
        }
        let within =
            |inner: TextRange| TextRange::new(inner.start - range.start, inner.end - range.start);
        let hoisted = self
            .hoisted
            .iter()
            .filter(|hoisted| range.contains(hoisted.range));
        let mut edits: Vec<_> = hoisted
            .map(|hoisted| Edit {
                range: within(hoisted.range),
                text: hoisted.name.clone(),
            })
            .collect();
        let n_hoisted = edits.len();
        for read in flow.reads.iter().filter(|read| range.contains(read.range)) {
            if edits[..n_hoisted]
                .iter()
                .any(|edit| edit.range.contains(within(read.range)))
            {
                continue;
            }
            if flow
                .bindings_before(self.root)
                .any(|(index, _)| index == read.binding)
            {
                self.needed.push(read.binding);
            } else {
                edits.push(Edit {
                    range: within(read.range),
                    text: as_atom(self.spell(flow.bindings[read.binding].value)?),
                });
            }
        }
        if n_hoisted == 0 {
            self.moved.push((id, range));
        }
        edits.sort();
        Some(apply_edits(text, &edits))
    }

    fn written_anew(&mut self, id: ValueId) -> Option<String> {
        let body = self.body;
        self.recomputed.push(id);
        let mut atom = |id| self.spell(id).map(as_atom);
        Some(match *body.op(id) {
            Op::Attribute(base, ref name) => format!("{}.{name}", atom(base)?),
            Op::Int(number) => number.to_string(),
            Op::Float(number) if number.is_finite() => format!("{number:?}"),
            Op::Bool(truth) => if truth { "True" } else { "False" }.to_owned(),
            Op::None => "None".to_owned(),
            Op::Cast(input, _) if body.is_widened(id) => format!("{}.float()", atom(input)?),
            Op::Binary(operator, left, right) => {
                let sign = match operator {
                    BinaryOperator::Add => "+",
                    BinaryOperator::Mul => "*",
                    BinaryOperator::Pow => "**",
                    _ => return None,
                };
                format!("{} {sign} {}", atom(left)?, atom(right)?)
            }
            Op::Index(base, ref indices) if body.size_query(id).is_some() => {
                format!("{}[{}]", atom(base)?, body.flow.number(indices[0])?)
            }
            Op::Torch(Operator::Unsqueeze, ref arguments) => {
                format!(
                    "{}.unsqueeze({})",
                    atom(arguments[0]?)?,
                    self.spell(arguments[1]?)?
                )
            }
            _ => return None,
        })
    }

    /// A needed variable that an assignment other than the `dead` ones would hide.
    pub(super) fn shadowed_name(&self, dead: &[usize]) -> Option<&str> {
        let is_shadowed = |index: &&usize| {
            self.later_bindings(**index)
                .any(|later| !dead.contains(&later))
        };
        self.needed
            .iter()
            .find(is_shadowed)
            .map(|&index| self.body.flow.bindings[index].name.as_str())
    }

    fn later_bindings(&self, index: usize) -> impl Iterator<Item = usize> {
        let name = &self.body.flow.bindings[index].name;
        let bindings = self.body.flow.bindings_before(self.root);
        bindings
            .filter(move |(later, binding)| *later > index && binding.name == *name)
            .map(|(later, _)| later)
    }
}
