//! The trial of a chunked loss. The loss may be in another function or library than the
//! projection, so the trial puts a plain cross entropy after a head of the recorded size.

use std::collections::BTreeSet;

use hotfuse_attribution::{FileCosts, Site};
use hotfuse_profile::{Argument, Tensor};
use hotfuse_rules::{Finding, Fix};
use hotfuse_syntax::Module;

use crate::{Trial, context};

/// The function that the direct fix calls, which gives the loss and not the logits.
const DIRECT: &str = "_head_cross_entropy";

pub(crate) fn trial(
    costs: Option<&FileCosts>,
    finding: &Finding,
    fix: &Fix,
    fixed: &Module,
) -> Result<Trial, String> {
    let places = costs.iter().flat_map(|costs| &costs.places);
    let head = places
        .filter(|place| finding.range.contains(place.range))
        .flat_map(|place| &place.sites)
        .filter_map(Head::of)
        .max_by_key(|head| head.n_classes)
        .ok_or("the profile has no shapes for this code")?;
    let function = fix
        .unguarded_edits()
        .iter()
        .filter_map(|edit| Some(edit.text.split_once('(')?.0))
        .find(|name| name.starts_with("_lazy_") || name.starts_with(DIRECT))
        .ok_or("the fix calls no helper")?;
    let arguments = if function.starts_with("_lazy_logits") {
        "head, hidden"
    } else {
        "hidden, head.weight, head.bias"
    };
    let mut context = context::statements(fixed, &BTreeSet::from([function.to_owned()]));
    context.push("from torch.nn.functional import cross_entropy".to_owned());
    let loss = |name: &str, logits: &str| {
        format!(
            "def {name}(head, hidden, target):\n    \
                logits = {logits}\n    \
                return cross_entropy(logits.flatten(0, -2), target.flatten())\n"
        )
    };
    let new = if function.starts_with(DIRECT) {
        format!(
            "def new(head, hidden, target):\n    return {function}(head, hidden, target.flatten())\n"
        )
    } else {
        loss("new", &format!("{function}({arguments})"))
    };
    let code = [head.inputs(), loss("old", "head(hidden)"), new];
    Ok(Trial {
        context,
        code: code.join("\n\n"),
        ..Trial::default()
    })
}

/// A projection as the profile saw it.
struct Head<'a> {
    hidden: &'a Tensor,
    n_classes: i64,
    has_bias: bool,
}

impl<'a> Head<'a> {
    fn of(site: &'a Site) -> Option<Self> {
        let (arguments, _) = site.inputs.first()?;
        let [
            Argument::Tensor(hidden),
            Argument::Tensor(weight),
            rest @ ..,
        ] = &arguments[..]
        else {
            return None;
        };
        let (("aten::linear", &[n_classes, _]) | ("aten::matmul", &[_, n_classes])) =
            (site.op.as_str(), &weight.shape[..])
        else {
            return None;
        };
        (hidden.shape.len() >= 2).then_some(Self {
            hidden,
            n_classes,
            has_bias: matches!(rest, [Argument::Tensor(bias)] if !bias.shape.is_empty()),
        })
    }

    fn inputs(&self) -> String {
        let Tensor { dtype, shape } = self.hidden;
        let tokens = &shape[..shape.len() - 1];
        let n_classes = self.n_classes;
        let bias = if self.has_bias { "True" } else { "False" };
        format!(
            "def inputs(make):\n    \
                hidden = make.tensor(\"hidden\", [(\"{dtype}\", {shape:?})])\n    \
                head = make.layer(\"head\", make.nn.Linear(hidden.shape[-1], {n_classes}, {bias}))\n    \
                target = make.tensor(\"target\", [(\"int64\", {tokens:?})])\n    \
                return {{\"head\": head, \"hidden\": hidden, \"target\": target}}\n"
        )
    }
}
