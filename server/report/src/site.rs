//! The wording of a site (one operator at one place), for the HTML page and the editors' hover.

use hotfuse_attribution::{KernelCost, Label, SharedKernel, Site, Totals};
use hotfuse_diagnosis::TotalsWording;
use hotfuse_profile::{Nanos, short_kernel_name};
use itertools::Itertools;

use crate::abridged;

/// How many sets of arguments, and how many kernels, are listed in full.
const MAX_LISTED: usize = 4;
const CODE_WIDTH: usize = 60;

pub(crate) fn label_name(label: Label) -> &'static str {
    match label {
        Label::Compiled => "torch.compile",
        Label::Graph => "graph replay",
    }
}

/// The operator's name, followed by what launched it if that was a compiler or a graph.
pub(crate) fn site_title(site: &Site) -> String {
    match site.label {
        Some(label) => format!("{} [{}]", site.op, label_name(label)),
        None => site.op.clone(),
    }
}

/// A sentence on a kernel that computes an expression, but whose time counts at another.
pub(crate) fn shared_kernel_line(kernel: &SharedKernel, totals: Totals) -> String {
    let first = &kernel.counted_at;
    format!(
        "{}: {}, shared, and counted at line {} of {}",
        abridged(&kernel.op, CODE_WIDTH),
        totals.per_step(kernel.cost.compute()),
        first.line,
        first.function
    )
}

/// Lines of plain text: the operator's times, the arguments that it ran with, and its kernels.
pub(crate) fn site_details(site: &Site, totals: Totals) -> Vec<String> {
    let arguments = site
        .inputs
        .iter()
        .filter(|(arguments, _)| !arguments.is_empty())
        .map(|(arguments, count)| {
            let count = totals.count_per_step(*count);
            format!("{count}× with ({})", arguments.iter().join(", "))
        });
    let kernels = site
        .kernels
        .iter()
        .map(|kernel| kernel_line(kernel, totals));

    let mut lines = vec![times_line(site, totals)];
    let sharers = site.shared_with.iter().map(|other| {
        format!(
            "shared with line {} of {}: {}",
            other.line,
            other.function,
            abridged(&other.code, CODE_WIDTH)
        )
    });
    lines.extend(shortened(
        sharers.collect(),
        "expressions share this kernel",
    ));
    lines.extend(shortened(arguments.collect(), "sets of arguments"));
    lines.extend(shortened(kernels.collect(), "kernels"));
    lines
}

fn times_line(site: &Site, totals: Totals) -> String {
    let mut parts = Vec::new();
    if site.n_calls > 0 {
        parts.push(format!("{}× called", totals.count_per_step(site.n_calls)));
    }
    let cost = &site.cost;
    // Without kernels, the forward and backward times already are the host's time.
    let host = if totals.has_kernels {
        cost.host
    } else {
        Nanos::ZERO
    };
    let times = [
        ("forward", cost.forward),
        ("backward", cost.backward),
        ("communication", cost.communication),
        ("copies", cost.copy),
        ("host", host),
        ("device idle", cost.idle),
    ];
    for (name, time) in times {
        if time > Nanos::ZERO {
            parts.push(format!("{name} {}", totals.per_step(time)));
        }
    }
    parts.join(", ")
}

fn kernel_line(kernel: &KernelCost, totals: Totals) -> String {
    let count = totals.count_per_step(kernel.n_launches);
    let time = totals.per_step(kernel.time);
    let name = short_kernel_name(&kernel.name);
    let mut line = format!("{count}× kernel, {time}: {name}");
    let ratios = kernel.counters.describe();
    if !ratios.is_empty() {
        line += &format!(" ({ratios})");
    }
    line
}

/// Replaces the end of a long list by a line such as `3 more kernels`.
fn shortened(mut lines: Vec<String>, plural: &str) -> Vec<String> {
    if lines.len() > MAX_LISTED + 1 {
        let n_more = lines.len() - MAX_LISTED;
        lines.truncate(MAX_LISTED);
        lines.push(format!("{n_more} more {plural}"));
    }
    lines
}
