//! Replaces a region by a call of a Triton kernel, which goes into a module of its own.

use hotfuse_kernels::{KernelHome, Original, Seen, fuse};
use hotfuse_semantic::flow::ValueId;
use hotfuse_semantic::function::FunctionFacts;
use hotfuse_semantic::region::Region;
use hotfuse_syntax::{Edit, FunctionId, Import, TextRange};
use itertools::Itertools;

use super::Extraction;
use crate::change::{Change, Refusal};
use crate::definitions::Definer;
use crate::naming::{helper_stem, kernel_stem};

/// `earlier` are the function's regions before this one. `seen` says what a profile showed of a value.
pub fn launch(
    facts: &FunctionFacts<'_>,
    region: &Region,
    earlier: &[Region],
    home: &KernelHome<'_>,
    seen: &dyn Fn(ValueId) -> Option<Seen>,
) -> Result<Change, Refusal> {
    // The module of kernels imports torch, as a new definition in this file would.
    Definer::new(facts)?;
    let import = import(facts, home)?;
    let extraction = Extraction::new(facts, region)?;
    let parameters = extraction.parameters.iter().map(|(name, _)| name.clone());
    let original = Original {
        facts,
        region,
        parameters: parameters.collect(),
        inputs: extraction.names.clone(),
        globals: extraction.globals(),
        body: extraction.body(),
        seen,
    };
    let stem = helper_stem(facts, region);
    let namesakes = earlier
        .iter()
        .filter(|other| helper_stem(facts, other) == stem);
    let fused = fuse(
        &original,
        &kernel_stem(facts, region, namesakes.count()),
        home,
    )?;

    let callee = format!("{}.{}", home.name, fused.kernel.kernel.name);
    let mut change = extraction.call(&callee, &fused.further_arguments);
    change.imports.extend(import);
    change.kernels.push(fused.kernel);
    Ok(change)
}

impl Extraction<'_> {
    /// The names from the top level of the file that the moved code reads.
    fn globals(&self) -> Vec<String> {
        let FunctionFacts { module, flow, .. } = *self.facts;
        let is_parameter = |name: &String| self.parameters.iter().any(|(own, _)| own == name);
        let mut names = self.names_in_use().into_iter().collect_vec();
        names.retain(|name| module.is_global(flow.function, name) && !is_parameter(name));
        names.sort();
        names
    }
}

/// The edit that imports `home`, unless the file has that import.
fn import(facts: &FunctionFacts<'_>, home: &KernelHome<'_>) -> Result<Option<Edit>, Refusal> {
    let module = facts.module;
    let name = &home.name;
    let above = |import: &&Import| import.statement.end <= facts.function().range.start;
    let imports = module.imports().iter().filter(above).collect_vec();
    let is_home = |import: &&Import| {
        import.name == *name
            && import.target.trim_start_matches('.') == name
            && module.function_at(import.statement) == FunctionId::MODULE
    };
    if imports.iter().any(is_home) && module.is_global(facts.flow.function, name) {
        return Ok(None);
    }
    if module.mentions(name).next().is_some() {
        return Err(format!("the file already uses the name `{name}`"));
    }

    let top_level = imports.iter().filter(|import| import.is_top_level);
    let last = top_level.clone().map(|import| import.statement).max();
    let last = last.ok_or("the file has no import to put that of the kernels after")?;
    let lines = if !home.is_beside {
        vec![format!("import {name}")]
    } else if top_level
        .clone()
        .any(|import| import.target.starts_with('.'))
    {
        vec![format!("from . import {name}")]
    } else {
        // The file may be run as a script, or be imported from a folder above.
        vec![
            String::new(),
            "if __spec__ and __spec__.parent:".to_owned(),
            format!("    from . import {name}"),
            "else:".to_owned(),
            format!("    import {name}"),
        ]
    };
    Ok(Some(Edit {
        range: TextRange::empty(module.full_lines(last).end),
        text: lines
            .iter()
            .map(|line| format!("{line}{}", module.newline()))
            .collect(),
    }))
}
