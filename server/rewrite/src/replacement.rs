//! Replaces a chain of operators with new code, and removes the statements that are then dead.

use hotfuse_semantic::flow::{Form, ValueId};
use hotfuse_semantic::function::FunctionFacts;
use hotfuse_syntax::TextRange;

use crate::change::{Change, Refusal};
use crate::code::Code;
use crate::detour::{Detour, PathTests};
use crate::effects::Effects;
use crate::layout::{LineWidth, remove_statements, replace, whole_lines};
use crate::liveness::{self, Dead};
use crate::printer::{Names, Slot};
use crate::spelling::Speller;
use crate::writer::Writer;

/// New code for a chain of operators.
#[derive(Clone)]
pub struct Replacement {
    pub(crate) old: OldCode,
    /// The variable that the new code is assigned to, if it replaces a whole statement such as
    /// `x *= y`.
    pub(crate) target: Option<String>,
    pub(crate) code: Code,
    /// The tests that must pass for the new code to run, with or without a guard.
    pub(crate) required: Vec<Code>,
}

/// The code that a replacement makes unnecessary.
#[derive(Clone)]
pub(crate) struct OldCode {
    /// The chain's last operator.
    pub(crate) root: ValueId,
    /// The source that is overwritten. It ends with `root`.
    pub(crate) range: TextRange,
    /// Every operator that the new code computes, `root` included.
    pub(crate) chain: Vec<ValueId>,
    /// The binding of a second result, which the new code assigns too.
    pub(crate) second_result: Option<usize>,
}

/// Whether a call that reads `inputs`, in this order, could take the place of `chain`.
pub fn can_replace(
    facts: &FunctionFacts<'_>,
    root: ValueId,
    chain: &[ValueId],
    inputs: &[ValueId],
) -> bool {
    let mut speller = Speller::new(facts, root);
    if !inputs.iter().all(|&input| speller.value(input).is_some()) {
        return false;
    }
    let old = OldCode {
        root,
        range: facts.range(root),
        chain: chain.to_vec(),
        second_result: None,
    };
    let has_own_lines = |&statement: &TextRange| whole_lines(facts.module, statement).is_ok();
    old.dead_statements(facts, &speller)
        .is_ok_and(|dead| dead.statements.iter().all(has_own_lines))
}

impl Replacement {
    /// Puts `code` in the place of `root`, which is the last operator of `chain`.
    pub fn of(facts: &FunctionFacts<'_>, root: ValueId, chain: &[ValueId], code: Code) -> Self {
        let value = facts.flow.value(root);
        let mut replacement = Self::at(root, value.range, chain, code);
        if let Form::Statement(name) = &value.form {
            replacement.target = Some(name.clone());
        }
        replacement
    }

    /// Puts `code` in the place of `range`, which is a helper's call or a whole statement.
    pub fn at(root: ValueId, range: TextRange, chain: &[ValueId], code: Code) -> Self {
        let old = OldCode {
            root,
            range,
            chain: chain.to_vec(),
            second_result: None,
        };
        Self {
            old,
            target: None,
            code,
            required: Vec::new(),
        }
    }

    /// Puts `targets = code` in the place of the statement of `root`. One of the targets is the
    /// variable of the binding `second_result`, whose old assignment goes.
    pub fn of_statement(
        facts: &FunctionFacts<'_>,
        root: ValueId,
        chain: &[ValueId],
        targets: String,
        second_result: usize,
        code: Code,
    ) -> Self {
        let mut replacement = Self::at(root, facts.flow.value(root).statement, chain, code);
        replacement.target = Some(targets);
        replacement.old.second_result = Some(second_result);
        replacement
    }

    /// Keeps the old code wherever one of `tests` fails.
    pub fn only_where(mut self, tests: Vec<Code>) -> Self {
        self.required = tests;
        self
    }

    /// Whether the old code stays beside the new, even without a guard.
    pub fn keeps_old_code(&self) -> bool {
        !self.required.is_empty()
    }

    /// The chain's last operator.
    pub fn root(&self) -> ValueId {
        self.old.root
    }

    /// Every operator that the new code computes.
    pub fn chain(&self) -> &[ValueId] {
        &self.old.chain
    }

    /// The values that the new code reads.
    pub fn inputs(&self) -> Vec<ValueId> {
        self.code.values()
    }

    /// Prints other code with the names that hold at the place of the replacement.
    pub fn print_beside(&self, facts: &FunctionFacts<'_>, code: &Code) -> Option<String> {
        self.writer(facts).print(code, Slot::Free).ok()
    }

    pub fn change(&self, facts: &FunctionFacts<'_>) -> Result<Change, Refusal> {
        let module = facts.module;
        let slot = if module.is_operand(self.old.range) {
            Slot::ATOM
        } else {
            Slot::Free
        };
        let mut writer = self.writer(facts);
        let text = self.assigned(&writer.print(&self.code, slot)?);
        let mut dead = self.old.dead_statements(facts, &writer.speller)?;

        let edits = match Detour::of(facts, self, &dead, &writer.speller)? {
            Some(detour) if detour.has_tests() => {
                let tests = detour.tests(&mut writer.importer)?;
                let root = detour.root_with(self.old.range, &text, 1);
                vec![detour.edit(&tests.clauses, &root)]
            }
            detour => {
                dead.statements
                    .extend(detour.iter().flat_map(Detour::dropped));
                let statement = facts.flow.value(self.old.root).statement;
                let mut edits = remove_statements(module, &dead.statements)?;
                let width = LineWidth::of(module);
                edits.extend(replace(&width, self.old.range, statement, &text));
                edits
            }
        };
        Ok(Change {
            edits,
            imports: writer.importer.finish()?,
            removed: dead.statements,
            relies_on: writer.speller.needed_statements(),
            ..Change::default()
        })
    }

    /// The tests by which the fixed code recognises the flow's path. `None` if there is no fix.
    pub fn path_tests(&self, facts: &FunctionFacts<'_>) -> Option<PathTests> {
        if facts.flow.route.assumptions.is_empty() && self.required.is_empty() {
            return Some(PathTests::default());
        }
        let mut writer = self.writer(facts);
        writer.print(&self.code, Slot::Free).ok()?;
        let dead = self.old.dead_statements(facts, &writer.speller).ok()?;
        let detour = Detour::of(facts, self, &dead, &writer.speller).ok()??;
        detour.tests(&mut writer.importer).ok()
    }

    pub(crate) fn writer<'a>(&self, facts: &'a FunctionFacts<'a>) -> Writer<'a> {
        Writer::new(facts, self.old.root, self.old.range.start)
    }

    /// The printed code, after `target = ` if there is a target.
    pub(crate) fn assigned(&self, text: &str) -> String {
        match &self.target {
            Some(target) => format!("{target} = {text}"),
            None => text.to_owned(),
        }
    }
}

impl OldCode {
    /// The statements that only the old code needs. `speller` must have named all the inputs of
    /// the new code.
    pub(crate) fn dead_statements(
        &self,
        facts: &FunctionFacts<'_>,
        speller: &Speller<'_>,
    ) -> Result<Dead, Refusal> {
        let effects = Effects {
            facts,
            root: self.root,
            chain: &self.chain,
            moved: &speller.moved,
        };
        let dead = liveness::dead_statements(facts, self, &speller.needed, &effects)
            .ok_or("its second result is needed before its first")?;
        let assigns = |&range: &TextRange| facts.text(range).contains(":=");
        if assigns(&self.range) || dead.statements.iter().any(assigns) {
            return Err("the chain assigns a variable with `:=`".to_owned());
        }
        effects.check(&speller.recomputed, &dead.statements, self.range)?;
        self.check_chain_dies(facts, &dead.statements)?;
        match speller.shadowed_name(&dead.bindings) {
            Some(name) => Err(format!(
                "`{name}` is assigned again before the result is computed"
            )),
            None => Ok(dead),
        }
    }

    /// Refuses if a step of the chain would still run, and so be computed twice.
    fn check_chain_dies(
        &self,
        facts: &FunctionFacts<'_>,
        removed: &[TextRange],
    ) -> Result<(), Refusal> {
        let flow = facts.flow;
        let survivors = self
            .chain
            .iter()
            .filter(|&&id| self.survives(facts, id, removed));
        let Some(&survivor) = survivors.max() else {
            return Ok(());
        };
        if flow.value(survivor).block != flow.value(self.root).block {
            return Err("the chain crosses a branch, a loop or a `with`".to_owned());
        }
        match flow.bindings_of(survivor).next() {
            Some((_, binding)) => Err(format!("`{}` is also used outside the chain", binding.name)),
            None => Err("one of its steps is also used outside the chain".to_owned()),
        }
    }

    fn survives(&self, facts: &FunctionFacts<'_>, step: ValueId, removed: &[TextRange]) -> bool {
        let value = facts.flow.value(step);
        let start = TextRange::new(value.statement.start, value.statement.start + 1);
        let is_overwritten = match value.form {
            Form::Expression => self.range.contains(value.range),
            _ => {
                value.statement == facts.flow.value(self.root).statement
                    || self.range.contains(start)
            }
        };
        let is_removed = removed.iter().any(|statement| statement.contains(start));
        // A cast of an input may stay for its other readers, since the new code does not repeat it.
        let is_cast_of_input = !self.chain.contains(&facts.uncast(step));
        !is_overwritten && !is_removed && !is_cast_of_input
    }
}
