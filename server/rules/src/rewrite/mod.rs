//! Replaces a chain of operators by new code: decides which statements die, and refuses when in doubt.

pub(crate) mod blocks;
mod change;
mod effects;
mod guard;
mod importer;
mod layout;
mod liveness;
pub(crate) mod small;
mod spelling;
mod template;

use hotfuse_semantic::flow::{Form, ValueId};
use hotfuse_syntax::TextRange;

pub(crate) use self::change::Change;
use self::effects::Effects;
pub(crate) use self::importer::Importer;
use self::layout::Layout;
use self::liveness::Dead;
use self::spelling::Speller;
pub(crate) use self::template::{describe, is_atom};
use crate::function::FunctionModel;

/// A clause that completes "no fix: ...".
pub(crate) type Refusal = String;

/// New code for a chain of operators.
#[derive(Clone)]
pub(crate) struct Replacement {
    /// The chain's last operator.
    pub(crate) root: ValueId,
    /// The source that the code takes the place of. It ends with `root`.
    range: TextRange,
    /// Every operator that the code computes, `root` included.
    pub(crate) chain: Vec<ValueId>,
    /// Source text that goes before the code.
    prefix: String,
    /// A template.
    code: String,
}

impl Replacement {
    pub(crate) fn of(
        body: &FunctionModel<'_>,
        root: ValueId,
        chain: &[ValueId],
        code: &str,
    ) -> Self {
        let value = body.flow.value(root);
        let prefix = if let Form::Statement(name) = &value.form {
            format!("{name} = ")
        } else {
            String::new()
        };
        Self {
            prefix,
            ..Self::at(root, value.range, chain, code)
        }
    }

    /// For a `range` that is a helper's call, or a whole statement.
    pub(crate) fn at(root: ValueId, range: TextRange, chain: &[ValueId], code: &str) -> Self {
        Self {
            root,
            range,
            chain: chain.to_vec(),
            prefix: String::new(),
            code: code.to_owned(),
        }
    }

    /// The values that the new code reads.
    pub(crate) fn named_values(&self, body: &FunctionModel<'_>) -> Vec<ValueId> {
        template::values(body, &self.code)
    }

    /// Another template, completed as the new code would be.
    pub(crate) fn spelled(&self, body: &FunctionModel<'_>, template: &str) -> Option<String> {
        let mut importer = Importer::new(body, self.range.start);
        template::expand(
            template,
            false,
            &mut Speller::new(body, self.root),
            &mut importer,
        )
        .ok()
    }

    pub(crate) fn change(&self, body: &FunctionModel<'_>) -> Result<Change, Refusal> {
        let mut speller = Speller::new(body, self.root);
        let mut importer = Importer::new(body, self.range.start);
        let text = template::expand(
            &self.code,
            body.module.is_operand(self.range),
            &mut speller,
            &mut importer,
        )?;
        let dead = self.dead_statements(body, &speller)?;

        let layout = Layout::new(body.module, false);
        let mut edits = layout.remove_statements(&dead.statements)?;
        edits.extend(layout.replace(
            self.range,
            body.flow.value(self.root).statement,
            &format!("{}{text}", self.prefix),
        ));
        Ok(Change {
            edits,
            imports: importer.finish()?,
            removed: dead.statements,
            relies_on: speller.needed_statements(),
        })
    }

    /// The statements that only the old code needs, once `speller` has spelled all of the new.
    fn dead_statements(
        &self,
        body: &FunctionModel<'_>,
        speller: &Speller<'_>,
    ) -> Result<Dead, Refusal> {
        let effects = Effects {
            body,
            root: self.root,
            chain: &self.chain,
            moved: &speller.moved,
        };
        let dead = liveness::dead_statements(body, self.root, self.range, speller, |statement| {
            effects.is_removable(statement)
        });
        if dead
            .statements
            .iter()
            .chain([&self.range])
            .any(|&range| body.text(range).contains(":="))
        {
            return Err("the chain assigns a variable with `:=`".to_owned());
        }
        effects.check(&speller.recomputed, &dead.statements, self.range)?;
        self.check_chain_dies(body, &dead.statements)?;
        match speller.shadowed_name(&dead.bindings) {
            Some(name) => Err(format!(
                "`{name}` is assigned again before the result is computed"
            )),
            None => Ok(dead),
        }
    }

    /// Such a cast may stay for other readers without anything being computed twice.
    fn is_input_cast(&self, body: &FunctionModel<'_>, id: ValueId) -> bool {
        !self.chain.contains(&body.uncast(id))
    }

    fn check_chain_dies(
        &self,
        body: &FunctionModel<'_>,
        removed: &[TextRange],
    ) -> Result<(), Refusal> {
        let flow = body.flow;
        let root = flow.value(self.root);
        let survives = |&&id: &&ValueId| {
            let value = flow.value(id);
            let start = TextRange::new(value.statement.start, value.statement.start + 1);
            let is_in_root = match value.form {
                Form::Expression => self.range.contains(value.range),
                _ => value.statement == root.statement || self.range.contains(start),
            };
            !is_in_root
                && !removed.iter().any(|statement| statement.contains(start))
                && !self.is_input_cast(body, id)
        };
        let Some(&survivor) = self.chain.iter().filter(survives).max() else {
            return Ok(());
        };
        Err(
            match flow
                .bindings
                .iter()
                .find(|binding| binding.value == survivor)
            {
                _ if flow.value(survivor).block != root.block => {
                    "the chain crosses a branch, a loop or a `with`".to_owned()
                }
                Some(binding) => format!("`{}` is also used outside the chain", binding.name),
                None => "one of its steps is also used outside the chain".to_owned(),
            },
        )
    }
}
