//! Finds source text for a value, valid at the place where a chain's result is computed.

use hotfuse_python::flow::{Form, Op, ValueId};

use crate::body::Body;

pub(super) struct Speller<'a> {
    body: &'a Body<'a>,
    root: ValueId,
    /// The bindings that the texts read.
    pub(super) needed: Vec<usize>,
    /// The values that the texts compute anew.
    pub(super) reevaluated: Vec<ValueId>,
}

impl<'a> Speller<'a> {
    pub(super) fn new(body: &'a Body<'a>, root: ValueId) -> Self {
        Self { body, root, needed: Vec::new(), reevaluated: Vec::new() }
    }

    pub(super) fn spell(&mut self, id: ValueId) -> Option<String> {
        let (flow, module) = (&self.body.flow, self.body.module);
        // The earliest name lets later aliases of it die, but only one still in force will do.
        let named: Vec<_> =
            flow.bindings_before(self.root).filter(|(_, binding)| binding.value == id).collect();
        let is_read = |index: usize| flow.reads.iter().any(|read| read.binding == index);
        let in_force =
            named.iter().find(|(index, _)| is_read(*index) && self.later_bindings(*index).next().is_none());
        if let Some((index, binding)) = in_force.or(named.first()) {
            self.needed.push(*index);
            return Some(binding.name.clone());
        }
        let value = flow.value(id);
        let text = &module.text()[value.range];
        self.reevaluated.push(id);
        match (&value.form, &value.op) {
            (Form::Expression, _) => {
                let is_pure = !flow.effects.iter().any(|effect| value.range.contains(effect.range));
                let is_movable = is_pure
                    && !text.contains(['\n', '\r', '#'])
                    && !text.contains(":=")
                    && !self.is_random(id);
                self.needed.extend(
                    flow.reads
                        .iter()
                        .filter(|read| value.range.contains(read.range))
                        .map(|read| read.binding),
                );
                is_movable.then(|| text.to_owned())
            }
            (_, Op::Attribute(base, name)) => Some(format!("{}.{name}", self.spell(*base)?)),
            (_, Op::Int(number) | Op::Float(number)) if number.is_finite() => {
                Some(if text.parse::<f64>().is_ok() { text.to_owned() } else { format!("{number:?}") })
            }
            _ => None,
        }
    }

    /// A needed variable that an assignment other than the `dead` ones would hide.
    pub(super) fn shadowed_name(&self, dead: &[usize]) -> Option<&str> {
        let is_shadowed = |index: &&usize| self.later_bindings(**index).any(|later| !dead.contains(&later));
        self.needed.iter().find(is_shadowed).map(|&index| self.body.flow.bindings[index].name.as_str())
    }

    fn later_bindings(&self, index: usize) -> impl Iterator<Item = usize> {
        let name = &self.body.flow.bindings[index].name;
        let bindings = self.body.flow.bindings_before(self.root);
        bindings
            .filter(move |(later, binding)| *later > index && binding.name == *name)
            .map(|(later, _)| later)
    }

    /// Moving or repeating a random draw would change the stream.
    fn is_random(&self, id: ValueId) -> bool {
        let mut names = self.body.module.names(self.body.flow.value(id).range);
        names.any(|name| {
            name.starts_with("rand") || name.contains("dropout") || matches!(name, "bernoulli" | "normal")
        })
    }
}
