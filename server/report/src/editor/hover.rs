//! The hover: what an expression or a function ran, and what that cost.

use hotfuse_attribution::{Cost, Freshness, FunctionCost, Place, Precision, Totals};
use hotfuse_diagnosis::TotalsWording;
use hotfuse_engine::editor::Hovered;
use url::Url;

use super::markup::{Format, Markup};
use crate::memory;
use crate::site::{shared_kernel_line, site_details, site_title};

/// The most operators, layers or callees to list.
const MAX_LISTED: usize = 8;

pub fn hover_text(hovered: &Hovered<'_>, format: Format) -> String {
    let mut text = Markup::new(format);
    if let Some(function) = hovered.function {
        write_function(&mut text, function);
        write_total(&mut text, hovered, &function.inclusive, &function.own);
    } else if let Some(place) = hovered.place {
        write_total(&mut text, hovered, &place.inclusive, &place.own());
    }
    if let Some(place) = hovered.place {
        write_operators(&mut text, hovered.totals, place);
        write_calls(&mut text, hovered, place);
    }
    text.finish()
}

fn write_function(text: &mut Markup, function: &FunctionCost) {
    let remark = match function.freshness {
        Freshness::Current => "",
        Freshness::Edited => ", before it was edited",
        Freshness::Stale => {
            ". The profile is stale: this code has changed since the recording, \
             so its expressions have no figures"
        }
    };
    let name = text.code(&function.name);
    text.paragraph(format!("{name} and what it calls{remark}."));
}

fn write_total(text: &mut Markup, hovered: &Hovered<'_>, inclusive: &Cost, own: &Cost) {
    let totals = hovered.totals;
    let mut parts = vec![
        format!("forward {}", totals.per_step(inclusive.forward)),
        format!("backward {}", totals.per_step(inclusive.backward)),
    ];
    if own != inclusive {
        parts.push(format!("self {}", totals.per_step(own.compute())));
    }
    if !totals.has_kernels {
        parts.push("host time".to_owned());
    }
    let total = text.strong(totals.describe(inclusive));
    text.paragraph(format!("{total} ({})", parts.join(", ")));
    if let Some(figures) = hovered
        .peak_memory
        .and_then(|peak| memory::describe(&inclusive.memory, peak))
    {
        let label = text.strong("Memory".to_owned());
        text.paragraph(format!("{label}: {figures}"));
    }
}

fn write_operators(text: &mut Markup, totals: Totals, place: &Place) {
    if place.precision != Precision::Expression {
        let extent = place.precision.as_str();
        text.paragraph(format!(
            "What follows could be narrowed only to this {extent}."
        ));
    }
    for site in place.sites.iter().take(MAX_LISTED) {
        let name = text.code(&site_title(site));
        text.paragraph(format!("{name}: {}", figure(totals, &site.cost)));
        text.verbatim(&site_details(site, totals));
    }
    if !place.shared_kernels.is_empty() {
        let kernels = place.shared_kernels.iter().take(MAX_LISTED);
        text.paragraph(
            "Generated kernels compute this together with other expressions:".to_owned(),
        );
        text.verbatim(
            &kernels
                .map(|kernel| shared_kernel_line(kernel, totals))
                .collect::<Vec<_>>(),
        );
    }
    if place.sites.len() > MAX_LISTED {
        let n_unlisted = place.sites.len() - MAX_LISTED;
        text.paragraph(format!("Cheaper operators not listed: {n_unlisted}."));
    }
}

/// Lists the layers inside a container of torch's, and links to the functions that were called.
fn write_calls(text: &mut Markup, hovered: &Hovered<'_>, place: &Place) {
    let totals = hovered.totals;
    for layer in place.submodules.iter().take(MAX_LISTED) {
        let name = text.code(&layer.path);
        text.paragraph(format!(
            "Inside it, {name}: {}",
            figure(totals, &layer.cost)
        ));
    }
    for callee in place.callees.iter().take(MAX_LISTED) {
        let path = hovered.paths.get(callee.file_idx);
        let file = path.and_then(|path| Url::from_file_path(path).ok());
        let link = text.link(&callee.name, file.as_ref(), callee.line);
        text.paragraph(format!(
            "Beneath it, {link}: {}",
            figure(totals, &callee.cost)
        ));
    }
}

fn figure(totals: Totals, cost: &Cost) -> String {
    format!(
        "{}, {}",
        totals.per_step(cost.compute()),
        totals.percent(cost)
    )
}
