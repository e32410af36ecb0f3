//! A fix that changes how an optimizer is made. Both sides make theirs, on made-up parameters.

use std::collections::BTreeMap;

use hotfuse_attribution::FileCosts;
use hotfuse_profile::Argument as Recorded;
use hotfuse_syntax::ast::{Argument, Expr, ExprKind, StmtKind};
use hotfuse_syntax::{FunctionId, Module};
use itertools::Itertools;

use super::excerpt::Excerpt;
use super::references::references;
use super::{Trial, context};
use crate::finding::Finding;
use crate::function::lists;

#[derive(Clone, Debug)]
pub struct UpdatedShape {
    pub shape: Vec<i64>,
    /// Over the whole profile. `None` where no operator runs just once for each update.
    pub n_updates: Option<u64>,
}

/// `None` if the finding has no place with shapes.
pub(super) fn updated_shapes(costs: &FileCosts, finding: &Finding) -> Option<Vec<UpdatedShape>> {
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
                // Adam's last operator.
                if site.op.ends_with("addcdiv_") {
                    *count.get_or_insert(0) += n_calls;
                }
            }
        }
    }
    let shapes = n_updates
        .into_iter()
        .map(|(shape, n_updates)| UpdatedShape { shape, n_updates });
    Some(shapes.collect_vec()).filter(|shapes| !shapes.is_empty())
}

pub(super) fn trial(excerpt: &Excerpt, fixed: &Module) -> Option<Trial> {
    let old = standalone(&excerpt.old)?;
    let new = standalone(&excerpt.new)?;
    let globals = [&old, &new].map(|call| call.split(['.', '(']).take(1).collect());
    Some(Trial {
        context: context::statements(fixed, &globals.into()),
        code: format!(
            "def inputs(make):\n    return {{\"make\": make}}\n\n\n\
             def old(make):\n    return {old}\n\n\ndef new(make):\n    return {new}\n"
        ),
        needs_parameters: true,
        ..Trial::default()
    })
}

/// The call that `code` returns, with a guess for each argument that is no literal.
fn standalone(code: &str) -> Option<String> {
    let module = Module::parse(code.strip_prefix("return ")?.to_owned());
    let statement = module.function(FunctionId::MODULE).body.first()?;
    let StmtKind::Expr(Expr {
        kind: ExprKind::Call { callee, arguments },
        ..
    }) = &statement.kind
    else {
        return None;
    };
    let argument = |(position, Argument { keyword, value }): (usize, &Argument)| {
        let text = &module.text()[value.range];
        let is_literal = references(text)
            .iter()
            .all(|found| lists("False None True", found.path[0]));
        let prefix = keyword
            .as_ref()
            .map(|keyword| format!("{keyword}="))
            .unwrap_or_default();
        let value = match (keyword.as_deref(), position) {
            (Some("params"), _) | (None, 0) => "make.parameters(PARAMETERS)".to_owned(),
            _ if is_literal => text.to_owned(),
            (Some(keyword), _) if lists("eps lr momentum weight_decay", keyword) => {
                format!("make.number({keyword:?})")
            }
            (None, 1) if !matches!(value.kind, ExprKind::Starred(_)) => {
                "make.number(\"lr\")".to_owned()
            }
            // Both sides take the default.
            _ => return None,
        };
        Some(prefix + &value)
    };
    let arguments = arguments.iter().enumerate().filter_map(argument).join(", ");
    Some(format!("{}({arguments})", &module.text()[callee.range]))
}
