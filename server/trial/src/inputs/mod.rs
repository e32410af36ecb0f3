//! Writes the function that makes an excerpt's inputs.
//!
//! A tensor that both the old and the new code read is random, in the shapes that the profile saw.
//! A tensor that only one of them reads is computed from the source as far as possible, because
//! the other reads the values that it was computed from.

mod attributes;
mod boundary;
mod guesses;
mod input;
mod seen;

use std::cmp::Reverse;
use std::collections::BTreeSet;

use foldhash::HashMap;
use hotfuse_profile::Tensor;
use hotfuse_rules::FunctionModel;
use hotfuse_semantic::flow::{Form, Op, ValueId};
use hotfuse_syntax::{Edit, Meaning, TextRange, apply_edits};
use indexmap::IndexMap;
use itertools::Itertools;

use self::boundary::{entry_value, has_opaque_call, is_internal};
use self::guesses::guess;
use self::input::{Input, InputKind};
use self::seen::seen;
use crate::excerpt::Excerpt;
use crate::references::{Reference, References, assigns, occurrences, references, substituted};

/// How many assignments back a value is followed.
const MAX_DEPTH: usize = 12;

#[derive(Clone)]
pub(super) struct Inputs<'a> {
    model: &'a FunctionModel<'a>,
    /// The references of the whole file.
    references: &'a References,
    /// Each variable or attribute to set, with its value. An entry comes after the entries that it
    /// reads.
    lines: IndexMap<String, Input>,
    /// The variable of each value that has been made, or that the excerpt reads.
    names: HashMap<ValueId, String>,
    /// The values that both the old and the new code read.
    shared: Vec<ValueId>,
    parameters: Vec<String>,
    /// The source of each method that the stand-in for `self` gets, by its attribute:
    /// `self.rotate`.
    methods: IndexMap<String, String>,
    globals: BTreeSet<String>,
    /// How many assignments back the current value lies from the excerpt.
    depth: usize,
}

impl<'a> Inputs<'a> {
    /// Works out the inputs of `excerpt`. A call that cannot run alone, and that both the old and
    /// the new code make, becomes an input too. `excerpt` is changed to read that input.
    pub(super) fn of(
        model: &'a FunctionModel<'a>,
        in_file: &'a References,
        excerpt: &mut Excerpt,
    ) -> Result<Self, String> {
        let mut inputs = Self {
            model,
            references: in_file,
            lines: IndexMap::new(),
            names: HashMap::default(),
            shared: Vec::new(),
            parameters: Vec::new(),
            methods: IndexMap::new(),
            globals: BTreeSet::new(),
            depth: 0,
        };
        let in_decorator = references(excerpt.decorator.trim_start_matches('@'));
        inputs
            .globals
            .extend(in_decorator.into_iter().map(|reference| reference.name));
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
            .map(|reference| reference.name.as_str())
            .unique()
        {
            let is_in = |side: &[Reference]| side.iter().any(|reference| reference.name == name);
            if let Some((value, is_read_by_old)) =
                entry_value(model, excerpt, &cuts, name, is_in(&new))?
            {
                inputs.names.entry(value).or_insert_with(|| name.to_owned());
                if is_read_by_old && is_in(&new) {
                    inputs.shared.push(value);
                }
                variables.insert(name, (value, is_read_by_old));
            }
        }
        for reference in old.iter().chain(&new) {
            let name = reference.name.as_str();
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
        let lines: String = self
            .lines
            .iter()
            .sorted_by_key(|(_, input)| input.stage())
            .map(|(target, input)| format!("    {target} = {}\n", input.code))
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

    /// The made-up inputs that only the old or only the new code depends on, and the inputs whose
    /// shape is a guess.
    pub(super) fn doubtful(&self, excerpt: &Excerpt) -> Vec<String> {
        let old = self.reached_from(&excerpt.old);
        let new = self.reached_from(&excerpt.new);
        let kind = |target: &str| self.lines[target].kind;
        let one_sided = old
            .symmetric_difference(&new)
            .filter(|target| matches!(kind(target), InputKind::Tensor | InputKind::Number));
        let guessed = old
            .union(&new)
            .filter(|target| kind(target) == InputKind::GuessedTensor);
        one_sided
            .chain(guessed)
            .map(|&target| target.to_owned())
            .collect()
    }

    /// The inputs that `code` reads, directly or through other inputs and methods.
    fn reached_from(&self, code: &str) -> BTreeSet<&str> {
        let mut reached = BTreeSet::new();
        let mut pending = references(code);
        while let Some(reference) = pending.pop() {
            // `self.norm.weight` reads `self` and `self.norm` too.
            let mut path = reference.name;
            let mut attributes = reference.attributes.iter();
            loop {
                if let Some((target, input)) = self.lines.get_key_value(&path)
                    && reached.insert(target.as_str())
                {
                    pending.extend(references(self.methods.get(target).unwrap_or(&input.code)));
                }
                let Some(attribute) = attributes.next() else {
                    break;
                };
                path = format!("{path}.{attribute}");
            }
        }
        reached
    }

    /// Makes `name` a parameter of the old and the new code, whose value is that of `variable`.
    fn pass(&mut self, name: &str, variable: &str) {
        if name != variable {
            self.lines
                .entry(name.to_owned())
                .or_insert_with(|| Input::derived(variable));
        }
        if !self.parameters.iter().any(|known| known == name) {
            self.parameters.push(name.to_owned());
        }
    }

    /// Replaces each call that cannot run alone, such as `self.up(x)` in `gate * self.up(x)`, by a
    /// random tensor. Returns the ranges of those calls.
    fn cut_shared_calls(&mut self, excerpt: &mut Excerpt) -> Vec<TextRange> {
        let model = self.model;
        let mut cuts = Vec::<TextRange>::new();
        let own = excerpt
            .values(model)
            .into_iter()
            .filter(|&id| model.flow.value(id).form == Form::Expression);
        for id in own.sorted_by_key(|&id| Reverse(model.range(id).length())) {
            let range = model.range(id);
            let text = model.text(range);
            let is_in_both = [&excerpt.old, &excerpt.new]
                .iter()
                .all(|code| !occurrences(code, text).is_empty());
            let mut reads = model
                .flow
                .reads
                .iter()
                .filter(|read| range.contains(read.range));
            if !is_in_both
                || text.chars().all(|c| is_word(c) || c == '.')
                || cuts.iter().any(|cut| cut.contains(range))
                || reads.any(|read| is_internal(model, excerpt, read.binding))
                || seen(model, id).is_empty()
                || !has_opaque_call(model, range) && self.clone().rewritten(range).is_ok()
            {
                continue;
            }
            let name = name_of_cut(text, cuts.len());
            self.tensor(&name, &seen(model, id));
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

    /// Defines as much of the value `id` as `reference` reads. Returns the variable that holds it.
    fn variable(&mut self, id: ValueId, reference: &Reference) -> Result<String, String> {
        let model = self.model;
        let name = self.name_of(id, reference.name.as_str());
        let is_holder = matches!(model.op(id), Op::Parameter(_))
            && reference
                .attributes
                .first()
                .is_some_and(|first| !matches!(first.as_str(), "device" | "dtype"))
            && !model.kinds.of(id).is_tensor()
            && seen(model, id).is_empty();
        if is_holder {
            self.attribute(id, &name, reference)?;
        } else {
            self.define(id, &name)?;
        }
        Ok(name)
    }

    /// The variable for the value `id`: `variable`, with a number added if another value has that
    /// name.
    fn name_of(&mut self, id: ValueId, variable: &str) -> String {
        let is_taken =
            self.names.values().any(|name| name == variable) || self.lines.contains_key(variable);
        let n_names = self.names.len();
        let unique = || {
            if is_taken {
                format!("{variable}_{n_names}")
            } else {
                variable.to_owned()
            }
        };
        self.names.entry(id).or_insert_with(unique).clone()
    }

    /// Sets the variable `name` to the value `id`: computed from the source if possible, else
    /// random in the recorded shapes, else guessed.
    fn define(&mut self, id: ValueId, name: &str) -> Result<(), String> {
        if self.lines.contains_key(name) {
            return Ok(());
        }
        let tensors = seen(self.model, id);
        let mut attempt = Self {
            depth: self.depth + 1,
            ..self.clone()
        };
        let is_random = self.shared.contains(&id) && !tensors.is_empty();
        let computed = if is_random || self.depth >= MAX_DEPTH {
            None
        } else {
            attempt.computed(id)
        };
        match computed {
            Some(Ok(code)) => {
                *self = Self {
                    depth: self.depth,
                    ..attempt
                };
                self.lines.insert(name.to_owned(), Input::derived(code));
            }
            _ if !tensors.is_empty() => self.tensor(name, &tensors),
            failed => {
                let code = guess(self.model, &[id], name)
                    .map_err(|reason| failed.and_then(Result::err).unwrap_or(reason))?;
                self.lines.insert(name.to_owned(), code);
            }
        }
        Ok(())
    }

    /// The Python that computes `id`. `None` if the source does not show how it is computed.
    fn computed(&mut self, id: ValueId) -> Option<Result<String, String>> {
        let model = self.model;
        let range = match (&model.flow.value(id).form, model.op(id)) {
            (_, Op::Int(number)) => return Some(Ok(number.to_string())),
            (_, Op::Float(number)) if number.is_finite() => return Some(Ok(format!("{number:?}"))),
            (Form::Expression, _) => model.range(id),
            (Form::Inlined(_) | Form::Foreign, _) => model.flow.expression_of(id)?,
            // This arm matches one of the variables of `batch, length, width = x.shape`.
            (Form::Implied, &Op::Index(whole, ref indices)) => {
                let position = model.flow.number(*indices.first()?)?;
                let name = self.name_of(whole, "parts");
                return Some(
                    self.define(whole, &name)
                        .map(|()| format!("{name}[{position}]")),
                );
            }
            _ => return None,
        };
        (!has_opaque_call(model, range)).then(|| self.rewritten(range))
    }

    /// The source in `range`, with each variable of the function renamed to the input that holds
    /// it.
    fn rewritten(&mut self, range: TextRange) -> Result<String, String> {
        let model = self.model;
        let mut edits = Vec::new();
        for reference in self.references.within(range) {
            let mut reads = model.flow.reads.iter();
            let Some(read) = reads.find(|read| read.range.start == reference.range.start) else {
                self.outer_name(reference)?;
                continue;
            };
            let start = reference.range.start - range.start;
            edits.push(Edit {
                range: TextRange::new(start, start + reference.name.len()),
                text: self.variable(model.flow.bindings[read.binding].value, reference)?,
            });
        }
        let code = apply_edits(model.text(range), &edits);
        Ok(if code.contains('\n') {
            format!("({code})")
        } else {
            code
        })
    }

    /// Provides a name that is no variable of the function. Returns true if it becomes an input,
    /// and false if it is left to the trial's context.
    fn outer_name(&mut self, reference: &Reference) -> Result<bool, String> {
        let model = self.model;
        let name = reference.name.as_str();
        let values = model
            .flow
            .ids()
            .filter(|&id| matches!(model.op(id), Op::Outer(outer) if outer == name));
        let values = values.collect_vec();
        let tensors = values
            .iter()
            .flat_map(|&id| seen(model, id))
            .unique()
            .collect_vec();
        let is_closed_over = !values.is_empty()
            && !model.module.is_global(model.flow.function, name)
            && model.module.meaning(model.flow.function, name) != Meaning::Builtin;
        if !tensors.is_empty() {
            self.tensor(name, &tensors);
        } else if is_closed_over && (reference.is_called || !reference.attributes.is_empty()) {
            return Err(format!("`{name}` comes from the function around this one"));
        } else if is_closed_over {
            let code = guess(model, &values, name)?;
            self.lines.insert(name.to_owned(), code);
        } else {
            self.globals.insert(name.to_owned());
        }
        Ok(is_closed_over || !tensors.is_empty())
    }

    fn tensor(&mut self, target: &str, tensors: &[Tensor]) {
        self.lines
            .insert(target.to_owned(), Input::tensor(target, tensors));
    }
}

/// A readable variable name for the result of a `call` that is replaced by an input. For example,
/// `self.up(x)` gives `up_x_0` if it is the first call to be replaced.
fn name_of_cut(call: &str, cut_idx: usize) -> String {
    let words = call
        .split(|character| !is_word(character))
        .filter(|word| !word.is_empty() && *word != "self");
    let name = format!("{}_{cut_idx}", words.take(2).join("_"));
    if name.starts_with(char::is_alphabetic) {
        name
    } else {
        format!("value_{name}")
    }
}

fn is_word(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}
