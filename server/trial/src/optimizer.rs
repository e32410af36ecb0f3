//! The trial of a fix that changes how an optimizer is made. The old and the new code each make an
//! optimizer for made-up parameters.

use std::collections::BTreeMap;

use hotfuse_attribution::FileCosts;
use hotfuse_profile::Argument as Recorded;
use hotfuse_rules::Finding;
use hotfuse_syntax::ast::{Argument, ExprKind, StmtKind};
use hotfuse_syntax::{FunctionId, Module};
use itertools::Itertools;

use crate::excerpt::Excerpt;
use crate::references::{References, references};
use crate::{Trial, context};

#[derive(Clone, Debug)]
pub struct UpdatedShape {
    pub shape: Vec<i64>,
    /// The number of updates in the whole profile. `None` if no operator runs exactly once for each
    /// update.
    pub n_updates: Option<u64>,
}

/// The shapes of the parameters that the optimizer updated. `None` if the profile shows none.
pub(crate) fn updated_shapes(costs: &FileCosts, finding: &Finding) -> Option<Vec<UpdatedShape>> {
    let places = costs
        .places
        .iter()
        .filter(|place| finding.measured_ranges.contains(&place.range));
    let mut n_updates: BTreeMap<Vec<i64>, Option<u64>> = BTreeMap::new();
    for site in places.flat_map(|place| &place.sites) {
        for (arguments, n_calls) in &site.inputs {
            let shapes = match arguments.first() {
                Some(Recorded::Tensor(tensor)) => vec![tensor.shape.clone()],
                Some(Recorded::Tensors(shapes)) => shapes.clone(),
                _ => continue,
            };
            for shape in shapes {
                let count = n_updates.entry(shape).or_default();
                // Adam ends each update with this operator.
                if site.op.ends_with("addcdiv_") {
                    *count.get_or_insert(0) += n_calls;
                }
            }
        }
    }
    let shapes = n_updates
        .into_iter()
        .map(|(shape, n_updates)| UpdatedShape { shape, n_updates });
    let shapes = shapes.collect_vec();
    if shapes.is_empty() {
        None
    } else {
        Some(shapes)
    }
}

pub(crate) fn trial(excerpt: &Excerpt, fixed: &Module) -> Option<Trial> {
    // transformers' `Trainer` makes torch's AdamW for both of its names.
    if excerpt.new.contains("adamw_torch_fused") {
        let made = |flag| format!("torch.optim.AdamW(make.parameters(PARAMETERS){flag})");
        let context = vec!["import torch".to_owned()];
        return Some(of_calls(context, &made(""), &made(", fused=True")));
    }
    let old = standalone(&excerpt.old)?;
    let new = standalone(&excerpt.new)?;
    // The first name of each call is the module or the class of its optimizer.
    let globals = [&old, &new]
        .into_iter()
        .filter_map(|call| references(call).into_iter().next())
        .map(|callee| callee.name)
        .collect();
    Some(of_calls(context::statements(fixed, &globals), &old, &new))
}

fn of_calls(context: Vec<String>, old: &str, new: &str) -> Trial {
    Trial {
        context,
        code: format!(
            "def inputs(make):\n    return {{\"make\": make}}\n\n\n\
             def old(make):\n    return {old}\n\n\ndef new(make):\n    return {new}\n"
        ),
        needs_parameters: true,
        ..Trial::default()
    }
}

/// The call that `code` returns, with a guess for each argument that is no literal.
fn standalone(code: &str) -> Option<String> {
    let module = Module::parse(code.to_owned());
    let statement = module.function(FunctionId::MODULE).body.first()?;
    let StmtKind::Return(Some(returned)) = &statement.kind else {
        return None;
    };
    let ExprKind::Call { callee, arguments } = &returned.kind else {
        return None;
    };
    let references = References::of(&module);
    let argument = |(position, Argument { keyword, value }): (usize, &Argument)| {
        let text = &module.text()[value.range];
        let is_literal = references.within(value.range).next().is_none();
        let prefix = keyword
            .as_ref()
            .map(|keyword| format!("{keyword}="))
            .unwrap_or_default();
        let value = match (keyword.as_deref(), position) {
            (Some("params"), _) | (None, 0) => "make.parameters(PARAMETERS)".to_owned(),
            // Of the arguments in a `**`, only the flag that the fix has added is known.
            _ if text.starts_with("**{\"fused\": True") => "fused=True".to_owned(),
            _ if is_literal => text.to_owned(),
            (Some(keyword @ ("eps" | "lr" | "momentum" | "weight_decay")), _) => {
                format!("make.number({keyword:?})")
            }
            (None, 1) if !matches!(value.kind, ExprKind::Starred(_)) => {
                "make.number(\"lr\")".to_owned()
            }
            // Any other argument is left out, so that both optimizers take its default.
            _ => return None,
        };
        Some(prefix + &value)
    };
    let arguments = arguments.iter().enumerate().filter_map(argument).join(", ");
    Some(format!("{}({arguments})", &module.text()[callee.range]))
}
