//! Replaces a chain of operators by one call: decides which statements die, and refuses when in doubt.

mod importer;
mod layout;
mod liveness;
mod spelling;

use hotfuse_python::flow::{Effect, EffectKind, Form, Op, ValueId};
use hotfuse_python::{Edit, TextRange};

use self::layout::Layout;
use self::spelling::Speller;
use crate::body::Body;

/// A clause that completes "no fix: ...".
pub(crate) type Refusal = String;

pub(crate) struct Call {
    /// The full path: `torch.nn.functional.rms_norm`.
    pub(crate) function: &'static str,
    pub(crate) arguments: Vec<String>,
    /// What follows the parentheses: `[0]`.
    pub(crate) suffix: String,
}

/// The replacement of one chain. Spell its inputs first, then [`finish`](Self::finish) with the call.
pub(crate) struct Rewrite<'a> {
    body: &'a Body<'a>,
    root: ValueId,
    chain: &'a [ValueId],
    speller: Speller<'a>,
}

impl<'a> Rewrite<'a> {
    /// `chain` holds every operator that the call will compute, `root` included.
    pub(crate) fn new(body: &'a Body<'a>, root: ValueId, chain: &'a [ValueId]) -> Self {
        Self { body, root, chain, speller: Speller::new(body, root) }
    }

    /// Source text that gives `input` where the root is computed.
    pub(crate) fn spell(&mut self, input: ValueId) -> Result<String, Refusal> {
        self.speller
            .spell(input)
            .ok_or_else(|| "one of its inputs has no name where the result is computed".to_owned())
    }

    /// Likewise, ready to take `.attribute`.
    pub(crate) fn spell_atom(&mut self, input: ValueId) -> Result<String, Refusal> {
        let text = self.spell(input)?;
        let is_compound =
            matches!(self.body.op(input), Op::Binary(..) | Op::Negate(_) | Op::Select { .. } | Op::Merge(_));
        Ok(if is_compound && text.contains(|c: char| !c.is_alphanumeric() && c != '_') {
            format!("({text})")
        } else {
            text
        })
    }

    pub(crate) fn finish(self, call: &Call) -> Result<Vec<Edit>, Refusal> {
        let (flow, root) = (&self.body.flow, self.body.flow.value(self.root));
        if self.chain.iter().any(|&id| flow.value(id).block != root.block && !self.is_input_cast(id)) {
            return Err("the chain crosses a branch, a loop or a `with`".to_owned());
        }
        self.check_effects()?;
        let dead =
            liveness::dead_bindings(self.body, self.root, &self.speller.needed, |range| self.is_pure(range));
        let removed: Vec<_> = dead.iter().filter_map(|&binding| flow.bindings[binding].statement).collect();
        self.check_chain_dies(&removed)?;
        if let Some(name) = self.speller.shadowed_name(&dead) {
            return Err(format!("`{name}` is assigned again before the result is computed"));
        }

        let (callee, import) =
            importer::name_for(self.body.module, flow.function, call.function, root.range.start);
        let layout = Layout::new(self.body.module);
        let mut edits = layout.remove_statements(&removed)?;
        let assigned = if let Form::Statement(name) = &root.form { Some(name.as_str()) } else { None };
        edits.extend(layout.replace(root.range, root.statement, assigned, &callee, call));
        edits.extend(import);
        Ok(layout::merged(edits))
    }

    /// The call reads its inputs later than the chain did, so nothing may happen in between.
    fn check_effects(&self) -> Result<(), Refusal> {
        let flow = &self.body.flow;
        let first = self
            .chain
            .iter()
            .copied()
            .chain(self.speller.reevaluated.iter().copied())
            .min()
            .unwrap_or(self.root);
        let is_between = |effect: &&Effect| {
            effect.before > first && effect.before <= self.root
                || matches!(effect.kind, EffectKind::Mutation { result, .. } if result == Some(self.root))
        };
        match flow.effects.iter().filter(is_between).find(|effect| !self.is_scratch_work(effect.kind)) {
            None => Ok(()),
            Some(effect) => {
                let line = self.body.module.line(effect.range.start);
                Err(match effect.kind {
                    EffectKind::Mutation { .. } => format!("line {line} changes a value in place"),
                    _ => format!("line {line} runs in the middle of the chain, and may change its inputs"),
                })
            }
        }
    }

    /// In-place arithmetic on a tensor that the chain itself made. A cast may return its input, so is not new.
    fn is_scratch_work(&self, effect: EffectKind) -> bool {
        let EffectKind::Mutation { target, result: Some(result) } = effect else { return false };
        let made = self.body.uncast(target);
        self.chain.contains(&result)
            && self.chain.contains(&made)
            && matches!(self.body.op(made), Op::Binary(..) | Op::Torch("mean" | "sum", _))
    }

    fn is_pure(&self, statement: TextRange) -> bool {
        let mut effects = self.body.flow.effects.iter();
        effects.all(|effect| !statement.contains(effect.range) || self.is_scratch_work(effect.kind))
    }

    /// Such a cast may stay for other readers without anything being computed twice.
    fn is_input_cast(&self, id: ValueId) -> bool {
        !self.chain.contains(&self.body.uncast(id))
    }

    fn check_chain_dies(&self, removed: &[TextRange]) -> Result<(), Refusal> {
        let (flow, root) = (&self.body.flow, self.body.flow.value(self.root));
        let survives = |&&id: &&ValueId| {
            let value = flow.value(id);
            let is_in_root = value.statement == root.statement
                && (value.form != Form::Expression || root.range.contains(value.range));
            !is_in_root
                && !removed
                    .iter()
                    .any(|statement| statement.contains(TextRange::empty(value.statement.start)))
                && !self.is_input_cast(id)
        };
        let Some(&survivor) = self.chain.iter().filter(survives).max() else { return Ok(()) };
        Err(match flow.bindings.iter().find(|binding| binding.value == survivor) {
            Some(binding) => format!("`{}` is also used outside the chain", binding.name),
            None => "one of its steps is also used outside the chain".to_owned(),
        })
    }
}
