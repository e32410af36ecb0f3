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

use hotfuse_python::TextRange;
use hotfuse_python::flow::{Form, ValueId};

pub(crate) use self::change::Change;
use self::effects::Effects;
pub(crate) use self::importer::Importer;
use self::layout::Layout;
use self::spelling::Speller;
pub(crate) use self::template::{describe, is_atom};
use crate::body::Body;

/// A clause that completes "no fix: ...".
pub(crate) type Refusal = String;

/// `chain` holds every operator that `code` will compute, `root` included.
pub(crate) fn replace(
    body: &Body<'_>,
    root: ValueId,
    chain: &[ValueId],
    code: &str,
) -> Result<Change, Refusal> {
    let value = body.flow.value(root);
    let assigned = if let Form::Statement(name) = &value.form { format!("{name} = ") } else { String::new() };
    replace_at(body, root, value.range, chain, &assigned, code)
}

/// Likewise for `range`, which ends with `root`. `prefix` is source text, and goes before the code.
pub(crate) fn replace_at(
    body: &Body<'_>,
    root: ValueId,
    range: TextRange,
    chain: &[ValueId],
    prefix: &str,
    code: &str,
) -> Result<Change, Refusal> {
    let change = Rewrite { body, root, range, chain, prefix }.change(code, false)?;
    // torch_npu registers its operators with torch, so a file that must run without it need not import it.
    let portable = code.strip_prefix("torch_npu.npu_").map(|rest| format!("torch.ops.npu.npu_{rest}"));
    let guarded =
        portable.and_then(|code| Rewrite { body, root, range, chain, prefix }.change(&code, true).ok());
    Ok(Change {
        guarded: guarded.and_then(|change| guard::keep_old_path(body, root, &change)).map(Box::new),
        ..change
    })
}

struct Rewrite<'a> {
    body: &'a Body<'a>,
    root: ValueId,
    range: TextRange,
    chain: &'a [ValueId],
    prefix: &'a str,
}

impl Rewrite<'_> {
    fn change(&self, code: &str, is_indented: bool) -> Result<Change, Refusal> {
        let Self { body, root, range, chain, .. } = *self;
        let mut speller = Speller::new(body, root);
        let mut importer = Importer::new(body.module, body.flow.function, range.start);
        let text = template::expand(code, body.module.is_operand(range), &mut speller, &mut importer)?;

        let effects = Effects { body, root, chain, moved: &speller.moved };
        let dead = liveness::dead_statements(body, root, range, &speller, |statement| {
            effects.is_removable(statement)
        });
        effects.check(&speller.recomputed, &dead.statements, range)?;
        self.check_chain_dies(&dead.statements)?;
        if let Some(name) = speller.shadowed_name(&dead.bindings) {
            return Err(format!("`{name}` is assigned again before the result is computed"));
        }

        let layout = Layout::new(body.module, is_indented);
        let mut edits = layout.remove_statements(&dead.statements)?;
        edits.extend(layout.replace(
            range,
            body.flow.value(root).statement,
            &format!("{}{text}", self.prefix),
        ));
        let relies_on =
            speller.needed.iter().filter_map(|&binding| body.flow.bindings[binding].statement).collect();
        Ok(Change { edits, imports: importer.edits, removed: dead.statements, relies_on, guarded: None })
    }

    /// Such a cast may stay for other readers without anything being computed twice.
    fn is_input_cast(&self, id: ValueId) -> bool {
        !self.chain.contains(&self.body.uncast(id))
    }

    fn check_chain_dies(&self, removed: &[TextRange]) -> Result<(), Refusal> {
        let (flow, root) = (self.body.flow, self.body.flow.value(self.root));
        let survives = |&&id: &&ValueId| {
            let value = flow.value(id);
            let start = TextRange::new(value.statement.start, value.statement.start + 1);
            let is_in_root = match value.form {
                Form::Expression => self.range.contains(value.range),
                _ => value.statement == root.statement || self.range.contains(start),
            };
            !is_in_root
                && !removed.iter().any(|statement| statement.contains(start))
                && !self.is_input_cast(id)
        };
        let Some(&survivor) = self.chain.iter().filter(survives).max() else { return Ok(()) };
        Err(match flow.bindings.iter().find(|binding| binding.value == survivor) {
            _ if flow.value(survivor).block != root.block => {
                "the chain crosses a branch, a loop or a `with`".to_owned()
            }
            Some(binding) => format!("`{}` is also used outside the chain", binding.name),
            None => "one of its steps is also used outside the chain".to_owned(),
        })
    }
}
