//! The trial of a fix that updates a moving average of many tensors at once. Both sides get lists
//! of made-up tensors, in the shapes that the old loop worked on.

use hotfuse_attribution::FileCosts;
use hotfuse_profile::{Argument, Tensor};
use hotfuse_rules::{Average, Finding, FunctionModel};
use itertools::Itertools;

use crate::Trial;
use crate::indentation::{dedented, indented};
use crate::references::substituted;

/// The most tensors in each list, and the most elements that those may have together.
const MAX_TENSORS: usize = 32;
const MAX_ELEMENTS: i64 = 1 << 22;

pub(crate) fn trial(
    model: &FunctionModel<'_>,
    costs: Option<&FileCosts>,
    finding: &Finding,
) -> Result<Trial, String> {
    let average = Average::around(model, finding.range).ok_or("the loop cannot be taken out")?;
    let tensors = costs.map_or_else(Vec::new, |costs| updated_tensors(costs, finding));
    if tensors.is_empty() {
        return Err("the profile has no shapes for this code".to_owned());
    }
    let list = |name: &str| {
        let made = tensors.iter().enumerate().map(|(position, tensor)| {
            let Tensor { dtype, shape } = tensor;
            format!("make.tensor(\"{name}[{position}]\", [(\"{dtype}\", {shape:?})], False)")
        });
        format!("\"{name}\": [{}]", made.format(", "))
    };
    // Each factor gets a value of its own, so that a fix which mixes them up is caught.
    let factors = average.factors().collect_vec();
    let number = |factor| {
        let position = factors.iter().position(|&known| known == factor);
        format!("{}", 0.75 / (position.unwrap_or_default() + 1) as f64)
    };
    let mut update = dedented(model.text(model.module.full_lines(average.statements)));
    let longest_first = factors.iter().sorted_by_key(|factor| factor.length()).rev();
    for &factor in longest_first {
        update = substituted(&update, model.text(factor), &number(factor));
    }
    for (expression, name) in [(average.target, "average_"), (average.source, "latest_")] {
        update = substituted(&update, Average::bare(expression), name);
    }
    let old = format!(
        "for average_, latest_ in zip(averages, latest):\n{}\nreturn averages",
        indented(&update)
    );
    let mut new = average.calls(
        ["averages", "latest"],
        |name| format!("torch.{name}"),
        number,
    );
    new.push("return averages".to_owned());
    Ok(Trial {
        context: vec!["import torch".to_owned()],
        code: format!(
            "def inputs(make):\n    return {{{}, {}}}\n\n\n\
             def old(averages, latest):\n{}\n\n\ndef new(averages, latest):\n{}\n",
            list("averages"),
            list("latest"),
            indented(&old),
            indented(&new.join("\n")),
        ),
        ..Trial::default()
    })
}

/// The tensors that the finding's operators worked on, repeated up to the limits.
fn updated_tensors(costs: &FileCosts, finding: &Finding) -> Vec<Tensor> {
    let places = costs.places.iter();
    let site = places
        .filter(|place| finding.measured_ranges.contains(&place.range))
        .flat_map(|place| &place.sites)
        .max_by_key(|site| site.cost.weight());
    let recorded = site.into_iter().flat_map(|site| &site.inputs);
    let tensors = recorded.filter_map(|(arguments, _)| match arguments.first()? {
        Argument::Tensor(tensor) => Some(tensor.clone()),
        _ => None,
    });
    let n_elements = |tensor: &Tensor| tensor.shape.iter().product::<i64>();
    let smallest_first = tensors.sorted_by_key(n_elements).collect_vec();
    let mut total = 0;
    let has_room = |tensor: &Tensor| {
        let is_first = total == 0;
        total += n_elements(tensor);
        is_first || total <= MAX_ELEMENTS
    };
    let repeated = smallest_first.into_iter().cycle().take(MAX_TENSORS);
    repeated.take_while(has_room).collect()
}
