//! Writes all the code for one region: the original, the kernels, and the function that chooses.

use hotfuse_semantic::flow::{Op, ValueId};
use hotfuse_semantic::region::{End, InputKind};
use hotfuse_syntax::Meaning;
use itertools::Itertools;

use crate::host::{Host, kernel_name};
use crate::module::{Kernel, KernelHome, NewKernel, is_shared, means_the_same_in_module};
use crate::partition::Partition;
use crate::python::{INDENT, words, wrapped};
use crate::{Original, Refusal, triton};

/// A longer region would need more tiles at once than a device has room for.
const MAX_NODES: usize = 150;
const MAX_NAMESAKES: usize = 100;

/// The function that replaces a region.
pub struct Fused {
    pub kernel: NewKernel,
    /// The source of the arguments that follow those for the original's parameters.
    pub further_arguments: Vec<String>,
}

/// Writes the kernels for `original`. The new function is called `fused_{stem}`, with a number if
/// the user's file or the kernels' `home` has that name.
pub fn fuse(original: &Original<'_>, stem: &str, home: &KernelHome<'_>) -> Result<Fused, Refusal> {
    if original.region.nodes.len() > MAX_NODES {
        return Err(format!("it has more than {MAX_NODES} operators"));
    }
    let parameters = original.parameters.iter().map(String::as_str);
    let mut clashes = parameters
        .filter(|name| matches!(*name, "math" | "torch"))
        .chain(words(&original.body).filter(|name| is_shared(name)));
    if let Some(name) = clashes.next() {
        return Err(format!("it has a variable called `{name}`"));
    }
    let stem = if stem.is_ascii() { stem } else { "chain" };
    let numbered = (2..MAX_NAMESAKES).map(|count| format!("{stem}_{count}"));
    for stem in std::iter::once(stem.to_owned()).chain(numbered) {
        let (kernel, further_arguments) = write(original, &stem)?;
        if !original
            .facts
            .module
            .text()
            .contains(&format!(".{}(", kernel.name))
            && let Ok(kernel) = home.add(kernel)
        {
            return Ok(Fused {
                kernel,
                further_arguments,
            });
        }
    }
    Err(format!("the name `fused_{stem}` is taken"))
}

/// Gives the kernel, and the source of its further arguments.
fn write(original: &Original<'_>, stem: &str) -> Result<(Kernel, Vec<String>), Refusal> {
    let name = format!("fused_{stem}");
    let (outputs, returns_tuple) = outputs(original)?;
    let partition = Partition::new(original, &outputs);
    let kernel_stem = format!("{stem}_kernel");
    let mut host = Host::new(original, &partition, &outputs, &kernel_stem);
    host.write(returns_tuple)?;
    if host.programs.is_empty() {
        return Err(
            "no two of its operators work on rows in a way that a kernel covers".to_owned(),
        );
    }

    let (imports, mut further_arguments) = globals(original);
    let mut parameters = [&original.parameters[..], &further_arguments].concat();
    let n_own = parameters.len();
    for (argument, parameter) in &host.further {
        further_arguments.push(argument.clone());
        parameters.push(parameter.clone());
    }
    let in_torch = format!("_{stem}_in_torch");
    let in_triton = format!("_{stem}_in_triton");
    let def =
        |name: &str, parameters: &[String]| wrapped(0, &format!("def {name}"), parameters, ":");

    let mut arguments = [&[in_triton.clone(), in_torch.clone()], &parameters[..]].concat();
    arguments.extend(test_of_activations(original));
    let call = wrapped(1, "return _run", &arguments, "");
    let mut blocks = vec![format!(
        "{}\n{}\n{call}",
        def(&name, &parameters),
        docstring(original)
    )];

    let mut own = parameters[..n_own].to_vec();
    own.extend((parameters.len() > n_own).then(|| "*_".to_owned()));
    blocks.push(format!("{}\n{}", def(&in_torch, &own), original.body));

    let launching = [std::slice::from_ref(&host.results), &parameters].concat();
    blocks.push(format!(
        "{}\n{}",
        def(&in_triton, &launching),
        host.lines.iter().join("\n")
    ));
    for (position, program) in host.programs.into_iter().enumerate() {
        blocks.push(triton::kernels(
            original,
            program,
            &kernel_name(&kernel_stem, position),
        ));
    }
    let source = blocks.join("\n\n\n");
    let kernel = Kernel {
        name,
        imports,
        source,
    };
    Ok((kernel, further_arguments))
}

/// The argument of `_run` which makes sure that each opaque layer is a known activation. Any other
/// layer may have effects, so the original code must not call it an extra time for a comparison.
fn test_of_activations(original: &Original<'_>) -> Option<String> {
    let inputs = original.region.inputs.iter();
    let layers = inputs.filter(|input| input.kind == InputKind::Activation);
    let is_opaque = |layer: &ValueId| {
        let mut calls = original.facts.users(*layer).iter();
        calls.any(|&call| matches!(original.facts.op(call), Op::Call { .. }))
    };
    let opaque = layers.map(|layer| layer.value).filter(is_opaque);
    let names = opaque
        .filter_map(|layer| original.inputs.get(&layer))
        .unique();
    let tests = names
        .map(|name| format!("_activation_name({name})"))
        .join(" and ");
    (!tests.is_empty()).then(|| format!("applies=lambda: {tests}"))
}

/// The values that the original returns, in their order, and whether it returns them as a tuple.
fn outputs(original: &Original<'_>) -> Result<(Vec<ValueId>, bool), Refusal> {
    let Original { facts, region, .. } = *original;
    let (outputs, returns_tuple) = match &region.end {
        End::Expression { range, .. } => {
            let value = facts.flow.value_at(*range);
            let is_tuple = value.is_some_and(|value| facts.items(value).is_some());
            (region.outputs.clone(), is_tuple)
        }
        End::Variables(names) => {
            let end = region.range();
            let last_value = |name: &String| {
                let bindings = facts.flow.bindings_named(name).map(|(_, binding)| binding);
                let own = bindings.filter(|own| own.statement.is_some_and(|at| end.contains(at)));
                own.map(|binding| binding.value).next_back()
            };
            (
                names.iter().filter_map(last_value).collect(),
                names.len() > 1,
            )
        }
    };
    let is_tuple = |&id: &ValueId| match facts.op(id) {
        Op::Torch(operator, _) => operator.returns_tuple(),
        op => matches!(op, Op::Sequence(_) | Op::Container(_)),
    };
    if outputs.iter().any(is_tuple) {
        return Err("one of its results is a tuple".to_owned());
    }
    Ok((outputs, returns_tuple))
}

/// Sorts the globals that the original reads into the statements that import torch's and Python's
/// own, and the names of the rest, which become parameters.
fn globals(original: &Original<'_>) -> (Vec<String>, Vec<String>) {
    let facts = original.facts;
    let mut imports = Vec::new();
    let mut passed = Vec::new();
    for name in &original.globals {
        match facts.module.meaning(facts.flow.function, name) {
            Meaning::Imported(path) if means_the_same_in_module(name, &path) => {
                imports.push(import_statement(name, &path));
            }
            _ => passed.push(name.clone()),
        }
    }
    (imports, passed)
}

fn import_statement(name: &str, path: &str) -> String {
    match path.rsplit_once('.') {
        None if name == path => format!("import {name}"),
        Some((package, last)) if last == name => format!("from {package} import {name}"),
        Some((package, last)) if path != "torch.nn.functional" => {
            format!("from {package} import {last} as {name}")
        }
        _ => format!("import {path} as {name}"),
    }
}

fn docstring(original: &Original<'_>) -> String {
    let facts = original.facts;
    let function = facts.module.qualified_name(facts.flow.function);
    let code = original
        .body
        .replace('\\', r"\\")
        .replace(r#"""""#, r#"\"\"\""#);
    let indented = |line: &str| format!("{INDENT}{line}").trim_end().to_owned();
    let code = code.lines().map(indented).join("\n");
    let mut nodes = original.region.nodes.iter();
    let remark = if nodes.any(|node| facts.is_from_helper(node.value)) {
        format!("\n\n{INDENT}The kernels hold their own copy of the helpers that it calls.")
    } else {
        String::new()
    };
    format!("{INDENT}\"\"\"Fuses this code of `{function}`:\n\n{code}{remark}\n{INDENT}\"\"\"")
}
