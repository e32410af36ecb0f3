//! Writes the function that makes an excerpt's inputs.
//!
//! A tensor that both sides read is random, in the shapes that the profile saw. One that only one side reads is
//! computed from the source as far as possible, since the other side reads what it was made from.

mod attributes;
mod boundary;
mod guesses;
mod seen;

use std::cmp::Reverse;
use std::collections::BTreeSet;

use foldhash::HashMap;
use hotfuse_profile::Tensor;
use hotfuse_semantic::flow::{Form, Op, ValueId};
use hotfuse_syntax::{Edit, Meaning, TextRange, apply_edits};
use indexmap::IndexMap;
use itertools::Itertools;

use self::boundary::{entry_value, has_opaque_call, is_internal};
use self::guesses::guess;
use self::seen::seen;
use super::excerpt::{Excerpt, assigns};
use super::references::{Reference, is_word, references, substituted};
use crate::function::{FunctionModel, lists};

/// How many assignments back a value is followed.
const MAX_DEPTH: usize = 12;
/// Words in the names of tensors that nobody trains. A gradient for one would take a slower kernel.
const UNTRAINED: &str = "cos freqs mask masks sin";

#[derive(Clone)]
pub(super) struct Inputs<'a> {
    body: &'a FunctionModel<'a>,
    /// Each target and its Python expression, in the order in which they run.
    lines: IndexMap<String, String>,
    /// The variable of each value that has been made, or that the excerpt reads.
    names: HashMap<ValueId, String>,
    /// The excerpt's inputs that both sides read.
    shared: Vec<ValueId>,
    parameters: Vec<String>,
    /// The methods that `self` gets, by their targets.
    methods: IndexMap<String, String>,
    globals: BTreeSet<String>,
    depth: usize,
}

impl<'a> Inputs<'a> {
    /// Calls that cannot run alone, and that both sides make, become inputs of `excerpt` too.
    pub(super) fn of(body: &'a FunctionModel<'a>, excerpt: &mut Excerpt) -> Result<Self, String> {
        let mut inputs = Self {
            body,
            lines: IndexMap::new(),
            names: HashMap::default(),
            shared: Vec::new(),
            parameters: Vec::new(),
            methods: IndexMap::new(),
            globals: BTreeSet::new(),
            depth: 0,
        };
        let cuts = inputs.cut_shared_calls(excerpt);
        let old = references(&excerpt.old);
        let new = [&excerpt.new]
            .into_iter()
            .chain(&excerpt.guard)
            .flat_map(|code| references(code))
            .collect_vec();
        let mut variables = IndexMap::new();
        for name in old
            .iter()
            .chain(&new)
            .map(|reference| reference.path[0])
            .unique()
        {
            let is_in =
                |side: &[Reference<'_>]| side.iter().any(|reference| reference.path[0] == name);
            if let Some((value, is_read_by_old)) =
                entry_value(body, excerpt, &cuts, name, is_in(&new))?
            {
                inputs.names.entry(value).or_insert_with(|| name.to_owned());
                inputs
                    .shared
                    .extend((is_read_by_old && is_in(&new)).then_some(value));
                variables.insert(name, (value, is_read_by_old));
            }
        }
        for reference in old.iter().chain(&new) {
            let name = reference.path[0];
            match variables.get(name) {
                Some(&(value, is_read_by_old)) => match inputs.variable(value, reference) {
                    Ok(variable) => inputs.pass(name, &variable),
                    Err(_) if !is_read_by_old && assigns(&excerpt.new, name) => {}
                    Err(reason) => return Err(reason),
                },
                None if inputs.outer_name(reference)? => inputs.pass(name, name),
                None => {}
            }
        }
        Ok(inputs)
    }

    pub(super) fn parameters(&self) -> &[String] {
        &self.parameters
    }

    pub(super) fn globals(&self) -> &BTreeSet<String> {
        &self.globals
    }

    pub(super) fn code(&self) -> String {
        // A guess at a size goes by the tensors, so those come first.
        let stage = |code: &str| match code.split('(').next() {
            Some("make.holder") => 0,
            Some("make.tensor") => 1,
            _ => 2,
        };
        let lines = self.lines.iter().sorted_by_key(|(_, code)| stage(code));
        let lines: String = lines
            .map(|(target, code)| format!("    {target} = {code}\n"))
            .collect();
        let methods: String = self
            .methods
            .values()
            .map(|method| format!("{method}\n\n\n"))
            .collect();
        let arguments = self
            .parameters
            .iter()
            .map(|name| format!("{name:?}: {name}"))
            .join(", ");
        format!("{methods}def inputs(make):\n{lines}    return {{{arguments}}}")
    }

    /// The made-up inputs that only one side depends on, and those whose shape is a guess.
    pub(super) fn doubtful(&self, excerpt: &Excerpt) -> Vec<String> {
        let old = self.reached_from(&excerpt.old);
        let new = self.reached_from(&excerpt.new);
        let is_made_up = |target: &str| {
            ["make.tensor", "make.number"]
                .iter()
                .any(|call| self.lines[target].starts_with(call))
        };
        let guessed = old
            .union(&new)
            .filter(|&&target| self.lines[target].starts_with("make.guessed"));
        let one_sided = old
            .symmetric_difference(&new)
            .filter(|target| is_made_up(target));
        one_sided
            .chain(guessed)
            .map(|&target| target.to_owned())
            .collect()
    }

    fn reached_from(&self, code: &str) -> BTreeSet<&str> {
        let mut reached = BTreeSet::new();
        let mut pending = vec![code];
        while let Some(code) = pending.pop() {
            for path in references(code).into_iter().map(|reference| reference.path) {
                let prefixes = (1..=path.len())
                    .filter_map(|length| self.lines.get_key_value(&path[..length].join(".")));
                for (target, code) in prefixes.filter(|(target, _)| reached.insert(target.as_str()))
                {
                    pending.push(self.methods.get(target).unwrap_or(code));
                }
            }
        }
        reached
    }

    fn pass(&mut self, name: &str, variable: &str) {
        if name != variable {
            self.lines
                .entry(name.to_owned())
                .or_insert_with(|| variable.to_owned());
        }
        if !self.parameters.iter().any(|known| known == name) {
            self.parameters.push(name.to_owned());
        }
    }

    /// `self.up(x)`, in `gate * self.up(x)`. Gives their ranges.
    fn cut_shared_calls(&mut self, excerpt: &mut Excerpt) -> Vec<TextRange> {
        let body = self.body;
        let mut cuts = Vec::<TextRange>::new();
        let own = excerpt
            .values(body)
            .into_iter()
            .filter(|&id| body.flow.value(id).form == Form::Expression);
        for id in own.sorted_by_key(|&id| Reverse(body.range(id).length())) {
            let range = body.range(id);
            let text = body.text(body.range(id));
            let is_in_both = [&excerpt.old, &excerpt.new]
                .iter()
                .all(|code| substituted(code, text, "") != **code);
            let mut reads = body
                .flow
                .reads
                .iter()
                .filter(|read| range.contains(read.range));
            if !is_in_both
                || text.chars().all(|c| is_word(c) || c == '.')
                || cuts.iter().any(|cut| cut.contains(range))
                || reads.any(|read| is_internal(body, excerpt, read.binding))
                || seen(body, id).is_empty()
                || !has_opaque_call(body, range) && self.clone().rewritten(range).is_ok()
            {
                continue;
            }
            let words = text
                .split(|c| !is_word(c))
                .filter(|word| !word.is_empty() && *word != "self");
            let name = format!("{}_{}", words.take(2).join("_"), cuts.len());
            let name = if name.starts_with(char::is_alphabetic) {
                name
            } else {
                format!("value_{name}")
            };
            self.tensor(&name, &seen(body, id));
            self.pass(&name, &name);
            self.names.insert(id, name.clone());
            for code in [&mut excerpt.old, &mut excerpt.new]
                .into_iter()
                .chain(&mut excerpt.guard)
            {
                *code = substituted(code, text, &name);
            }
            cuts.push(range);
        }
        cuts
    }

    /// Makes what `reference` needs of the variable that holds `id`, and gives that variable.
    fn variable(&mut self, id: ValueId, reference: &Reference<'_>) -> Result<String, String> {
        let body = self.body;
        let name = self.name_of(id, reference.path[0]);
        let is_holder = matches!(body.op(id), Op::Parameter(_))
            && reference.path.len() > 1
            && !body.kinds.of(id).is_tensor()
            && !lists("device dtype", reference.path[1])
            && seen(body, id).is_empty();
        if is_holder {
            self.attribute(id, &name, reference)?;
        } else {
            self.define(id, &name)?;
        }
        Ok(name)
    }

    fn name_of(&mut self, id: ValueId, variable: &str) -> String {
        let is_taken =
            self.names.values().any(|name| name == variable) || self.lines.contains_key(variable);
        let unique = || {
            if is_taken {
                format!("{variable}_{}", &id.to_string()[1..])
            } else {
                variable.to_owned()
            }
        };
        self.names.entry(id).or_insert_with(unique).clone()
    }

    fn define(&mut self, id: ValueId, name: &str) -> Result<(), String> {
        if self.lines.contains_key(name) {
            return Ok(());
        }
        let tensors = seen(self.body, id);
        let mut attempt = Self {
            depth: self.depth + 1,
            ..self.clone()
        };
        let computed =
            match self.shared.contains(&id) && !tensors.is_empty() || self.depth >= MAX_DEPTH {
                true => None,
                false => attempt.computed(id),
            };
        match computed {
            Some(Ok(code)) => {
                *self = Self {
                    depth: self.depth,
                    ..attempt
                };
                self.lines.insert(name.to_owned(), code);
            }
            _ if !tensors.is_empty() => self.tensor(name, &tensors),
            failed => {
                let code = guess(self.body, &[id], name)
                    .map_err(|reason| failed.and_then(Result::err).unwrap_or(reason))?;
                self.lines.insert(name.to_owned(), code);
            }
        }
        Ok(())
    }

    /// `None` if the source does not say how.
    fn computed(&mut self, id: ValueId) -> Option<Result<String, String>> {
        let body = self.body;
        let range = match (&body.flow.value(id).form, body.op(id)) {
            (_, Op::Int(number)) => return Some(Ok(number.to_string())),
            (_, Op::Float(number)) if number.is_finite() => return Some(Ok(format!("{number:?}"))),
            (Form::Expression, _) => body.range(id),
            (Form::Inlined(_) | Form::Foreign, _) => body.flow.expression_of(id)?,
            // One of the variables of `batch, length, width = x.shape`.
            (Form::Implied, &Op::Index(whole, ref indices)) => {
                let position = body.flow.number(*indices.first()?)?;
                let name = self.name_of(whole, "parts");
                return Some(
                    self.define(whole, &name)
                        .map(|()| format!("{name}[{position}]")),
                );
            }
            _ => return None,
        };
        (!has_opaque_call(body, range)).then(|| self.rewritten(range))
    }

    /// The source in `range`, reading our variables.
    fn rewritten(&mut self, range: TextRange) -> Result<String, String> {
        let body = self.body;
        let mut edits = Vec::new();
        for reference in references(body.text(range)) {
            let start = reference.range.start;
            match body
                .flow
                .reads
                .iter()
                .find(|read| read.range.start == range.start + start)
            {
                Some(read) => edits.push(Edit {
                    range: TextRange::new(start, start + reference.path[0].len()),
                    text: self.variable(body.flow.bindings[read.binding].value, &reference)?,
                }),
                None => drop(self.outer_name(&reference)?),
            }
        }
        let code = apply_edits(body.text(range), &edits);
        Ok(if code.contains('\n') {
            format!("({code})")
        } else {
            code
        })
    }

    /// For a name that is no variable of the function. Says whether it is made here, rather than imported.
    fn outer_name(&mut self, reference: &Reference<'_>) -> Result<bool, String> {
        let body = self.body;
        let name = reference.path[0];
        let values = body
            .flow
            .ids()
            .filter(|&id| matches!(body.op(id), Op::Outer(outer) if outer == name));
        let values = values.collect_vec();
        let tensors = values
            .iter()
            .flat_map(|&id| seen(body, id))
            .unique()
            .collect_vec();
        let is_closed_over = !values.is_empty()
            && !body.module.is_global(body.flow.function, name)
            && body.module.meaning(body.flow.function, name) != Meaning::Builtin;
        if !tensors.is_empty() {
            self.tensor(name, &tensors);
        } else if is_closed_over && (reference.is_called || reference.path.len() > 1) {
            return Err(format!("`{name}` comes from the function around this one"));
        } else if is_closed_over {
            let code = guess(body, &values, name)?;
            self.lines.insert(name.to_owned(), code);
        } else {
            self.globals.insert(name.to_owned());
        }
        Ok(is_closed_over || !tensors.is_empty())
    }

    fn tensor(&mut self, target: &str, tensors: &[Tensor]) {
        let seen = tensors
            .iter()
            .map(|tensor| format!("({:?}, {:?})", tensor.dtype.to_string(), tensor.shape))
            .join(", ");
        let is_untrained = target
            .to_lowercase()
            .split(['.', '_'])
            .any(|word| lists(UNTRAINED, word));
        let training = if is_untrained {
            ", is_trained=False"
        } else {
            ""
        };
        self.lines.insert(
            target.to_owned(),
            format!("make.tensor({target:?}, [{seen}]{training})"),
        );
    }
}
