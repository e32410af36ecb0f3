//! Finds source text for a value, which must be valid where a chain's result is computed.

use hotfuse_ops::Operator;
use hotfuse_semantic::flow::{Binding, BlockId, Form, Op, ValueId};
use hotfuse_semantic::function::FunctionFacts;
use hotfuse_syntax::ast::BinaryOperator::{Add, Mul, Pow};
use hotfuse_syntax::ast::Comparison::{Is, IsNot};
use hotfuse_syntax::{Edit, Precedence, TextRange};

use crate::change::edited;
use crate::code::{Build, Code, Member, args};
use crate::layout::{comments_in, has_bare_line_break};
use crate::printer::{Names, Slot, Source, precedence, print};

/// The flow holds integers as floats, which are exact only below this limit.
const MAX_EXACT_INTEGER: f64 = (1_u64 << f64::MANTISSA_DIGITS) as f64;

/// The text that stands for the value `id` where `at` is computed.
pub fn source_of(facts: &FunctionFacts<'_>, at: ValueId, id: ValueId) -> Option<String> {
    Speller::new(facts, at).value(id).map(|source| source.text)
}

/// Spells a value as its variable if it has one, else as its own source, else as new code. It
/// remembers what each spelling relies on.
pub(crate) struct Speller<'a> {
    facts: &'a FunctionFacts<'a>,
    /// The spellings are valid where this value is computed.
    root: ValueId,
    /// The root's block, and those around it.
    blocks: Vec<BlockId>,
    /// The bindings that the spellings read, as indices into the flow's bindings.
    pub(crate) needed: Vec<usize>,
    pub(crate) moved: Vec<Moved>,
    /// The values that are spelled as new code.
    pub(crate) recomputed: Vec<ValueId>,
    pub(crate) hoisted: Vec<Hoisted>,
}

/// A value whose own source is copied into the new code.
#[derive(Clone, Copy)]
pub(crate) struct Moved {
    pub(crate) id: ValueId,
    pub(crate) range: TextRange,
}

/// An expression that gets a variable of its own.
pub(crate) struct Hoisted {
    id: ValueId,
    /// Where the old code has the expression.
    pub(crate) range: TextRange,
    pub(crate) name: String,
    pub(crate) text: String,
}

impl Hoisted {
    /// Puts the variable in the place of the expression.
    pub(crate) fn edit(&self) -> Edit {
        Edit {
            range: self.range,
            text: self.name.clone(),
        }
    }
}

impl Names for Speller<'_> {
    fn value(&mut self, id: ValueId) -> Option<Source> {
        let flow = self.facts.flow;
        if let Some(hoisted) = self.hoisted.iter().find(|hoisted| hoisted.id == id) {
            return Some(Source::name(&hoisted.name));
        }
        if let Some(index) = self.best_binding(id) {
            self.needed.push(index);
            return Some(Source::name(&flow.bindings[index].name));
        }
        let range = match flow.value(id).form {
            Form::Expression => Some(flow.value(id).range),
            Form::Inlined(_) | Form::Foreign => flow.expression_of(id),
            _ => None,
        };
        match range {
            Some(range) => self.moved_source(id, range),
            None => self.written_anew(id),
        }
    }

    fn member(&mut self, _: Member) -> Option<String> {
        None
    }
}

impl<'a> Speller<'a> {
    pub(crate) fn new(facts: &'a FunctionFacts<'a>, root: ValueId) -> Self {
        Self {
            facts,
            root,
            blocks: facts.flow.blocks_around(root),
            needed: Vec::new(),
            moved: Vec::new(),
            recomputed: Vec::new(),
            hoisted: Vec::new(),
        }
    }

    /// Spells `id` as a new variable from now on. Earlier values must be hoisted first.
    pub(crate) fn hoist(&mut self, id: ValueId) -> Option<()> {
        let facts = self.facts;
        let range = if facts.is_own(id) {
            facts.range(id)
        } else {
            facts.flow.expression_of(id)?
        };
        if self.hoisted.iter().any(|inner| range.contains(inner.range)) {
            return None;
        }
        let mut text = self.moved_source(id, range)?.text;
        if text.contains('\n') {
            text = format!("({text})");
        }
        let name = self.new_name(id)?;
        self.hoisted.push(Hoisted {
            id,
            range,
            name,
            text,
        });
        Some(())
    }

    /// A name that the function does not use yet, such as `proj_out` for `self.proj(x)`.
    fn new_name(&self, id: ValueId) -> Option<String> {
        let facts = self.facts;
        let stem = match (facts.op(id), facts.called_name(id)) {
            (Op::Call { .. }, Some(callee)) => format!("{callee}_out"),
            _ => "operand".to_owned(),
        };
        let function = facts.function().range;
        let is_free = |name: &String| {
            !facts.module.is_mentioned(name, function)
                && self.hoisted.iter().all(|other| other.name != *name)
        };
        let numbered = (2..).map(|count| format!("{stem}_{count}"));
        std::iter::once(stem.clone()).chain(numbered).find(is_free)
    }

    /// The statements that must stay for the spellings to keep their meaning.
    pub(crate) fn needed_statements(&self) -> Vec<TextRange> {
        let bindings = &self.facts.flow.bindings;
        self.needed
            .iter()
            .filter_map(|&index| bindings[index].statement)
            .collect()
    }

    /// The name of a needed variable that is assigned again before the root. Assignments by the
    /// `dead` bindings do not count.
    pub(crate) fn shadowed_name(&self, dead: &[usize]) -> Option<&str> {
        let &index = self
            .needed
            .iter()
            .find(|&&index| self.is_shadowed(index, dead))?;
        Some(&self.facts.flow.bindings[index].name)
    }

    fn is_shadowed(&self, index: usize, dead: &[usize]) -> bool {
        let flow = self.facts.flow;
        let name = &flow.bindings[index].name;
        if self.is_in_force(index) {
            return false;
        }
        let mut later = flow
            .bindings_before(self.root)
            .take_while(|&(later, _)| later > index);
        later.any(|(later, binding)| binding.name == *name && !dead.contains(&later))
    }

    /// The binding by which to name `id`. The latest binding that is read and still in force is
    /// preferred. If there is none, the latest binding that reaches the root is taken.
    fn best_binding(&self, id: ValueId) -> Option<usize> {
        let flow = self.facts.flow;
        let mut latest = None;
        for (index, binding) in flow.bindings_of(id).rev() {
            if !self.reaches_root(binding) || !is_settled(binding) {
                continue;
            }
            if !flow.reads_of(index).is_empty() && self.is_in_force(index) {
                return Some(index);
            }
            latest = latest.or(Some(index));
        }
        latest
    }

    /// Whether `binding` is made before the root, in the root's block or in one around it.
    fn reaches_root(&self, binding: &Binding) -> bool {
        binding.before <= self.root && self.blocks.contains(&binding.block)
    }

    /// Whether the binding at `index` is the last of its name to reach the root.
    fn is_in_force(&self, index: usize) -> bool {
        let flow = self.facts.flow;
        let in_force = flow.binding_in_force(&flow.bindings[index].name, self.root);
        in_force.is_some_and(|(latest, _)| latest == index)
    }

    /// The source at `range`, for use at the root. A variable that does not reach the root, since
    /// an arm of an `if` assigns it, is replaced by its value.
    fn moved_source(&mut self, id: ValueId, range: TextRange) -> Option<Source> {
        let flow = self.facts.flow;
        let module = self.facts.module;
        if !self.is_movable(range) {
            return None;
        }
        let hoisted = self
            .hoisted
            .iter()
            .filter(|hoisted| range.contains(hoisted.range));
        let mut edits: Vec<_> = hoisted.map(Hoisted::edit).collect();
        let n_hoisted = edits.len();
        for read in flow.reads_within(range) {
            if edits[..n_hoisted]
                .iter()
                .any(|edit| edit.range.contains(read.range))
            {
                continue;
            }
            if self.reaches_root(&flow.bindings[read.binding]) {
                self.needed.push(read.binding);
            } else {
                let text = self.value(flow.bindings[read.binding].value)?.into_atom();
                edits.push(Edit {
                    range: read.range,
                    text,
                });
            }
        }
        if n_hoisted == 0 {
            self.moved.push(Moved { id, range });
        }
        let text = edited(module, range, edits);
        let mut precedence = module.precedence(range);
        // A chain of methods over several lines needs the parentheses that it had around it.
        if has_bare_line_break(&text) {
            precedence = precedence.min(Precedence::Await);
        }
        Some(Source { text, precedence })
    }

    /// Whether the source at `range` can be copied. It must assign nothing and hold no comment. It
    /// must draw no random numbers either, since moving or repeating a draw changes the stream.
    fn is_movable(&self, range: TextRange) -> bool {
        let module = self.facts.module;
        let is_random = |name: &str| {
            name.starts_with("rand") || matches!(name, "bernoulli" | "normal" | "multinomial")
        };
        !module.text()[range].contains(":=")
            && comments_in(module, range).is_empty()
            && !module.names(range).any(is_random)
    }

    /// Spells a value that has no source in this function, such as a constant of a helper.
    fn written_anew(&mut self, id: ValueId) -> Option<Source> {
        let code = code_for(self.facts, id)?;
        self.recomputed.push(id);
        Some(Source {
            text: print(&code, Slot::Free, self)?,
            precedence: precedence(&code),
        })
    }
}

/// Code that computes `id` from its operands, for the few operators that are cheap to repeat.
fn code_for(facts: &FunctionFacts<'_>, id: ValueId) -> Option<Code> {
    Some(match *facts.op(id) {
        Op::Attribute(base, ref name) => base.attribute(name),
        Op::Int(number) if number.abs() < MAX_EXACT_INTEGER => Code::Int(number as i64),
        Op::Float(number) if number.is_finite() => Code::Float(number),
        Op::Bool(truth) => Code::Bool(truth),
        Op::None => Code::None,
        Op::Compare(comparison @ (Is | IsNot), left, right) => left.compare(comparison, right),
        Op::Cast(input, _) if facts.is_widened(id) => input.float(),
        Op::Binary(operator @ (Add | Mul | Pow), left, right) => left.binary(operator, right),
        Op::Index(shape, ref indices) if facts.size_query(id).is_some() => {
            shape.at(facts.flow.number(indices[0])? as i64)
        }
        Op::Torch(Operator::Unsqueeze, ref arguments) => {
            arguments[0]?.method("unsqueeze", args![arguments[1]?])
        }
        _ => return None,
    })
}

/// Whether `binding` may be used to name its value. A variable that only one arm of an `if` assigns
/// does not name its value outside that arm.
fn is_settled(binding: &Binding) -> bool {
    binding.statement.is_none() || binding.merges.len() != 1
}
