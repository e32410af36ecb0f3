//! `textDocument/hover`: what an expression or a function ran, and what that cost.

use hotfuse_workspace::attribution::{Cost, Freshness, FunctionCost, Place, Precision, Totals};
use hotfuse_workspace::syntax::TextRange;
use tower_lsp::lsp_types::{Hover, HoverContents, Position, Url};

use crate::analysis::Analysis;
use crate::features::Features;
use crate::markup::Markup;
use crate::{from_proto, to_proto};

const MAX_LISTED: usize = 8;

pub(crate) fn hover(analysis: &Analysis, position: Position, features: Features) -> Option<Hover> {
    let module = &analysis.module;
    let (costs, scale) = analysis.costs.as_ref()?;
    let offset = from_proto::offset(module.text(), module.lines(), position, features.encoding);
    let is_at = |range: TextRange| range.length() > 0 && range.contains(TextRange::empty(offset));
    let is_meant = |function: &&FunctionCost| {
        function.is_def
            && (is_at(function.header)
                || function.freshness == Freshness::Stale && is_at(function.range))
    };
    let place = costs.place_at(offset);
    let function = costs.functions.iter().rfind(is_meant);
    let mut text = Markup::new(features.has_markdown);
    let range = match (place, function) {
        (Some(place), _) if place.precision != Precision::Function => {
            describe_total(&mut text, *scale, &place.inclusive, &place.own());
            describe_place(&mut text, analysis, *scale, place);
            Some(place.range)
        }
        (_, Some(function)) => {
            describe_function(&mut text, *scale, function);
            place
                .into_iter()
                .for_each(|place| describe_place(&mut text, analysis, *scale, place));
            Some(function.header).filter(|&header| is_at(header))
        }
        _ => return None,
    };
    Some(Hover {
        contents: HoverContents::Markup(text.finish()),
        range: range.map(|range| to_proto::range(module, range, features.encoding)),
    })
}

fn describe_total(text: &mut Markup, scale: Totals, inclusive: &Cost, own: &Cost) {
    let mut parts = vec![
        format!("forward {}", scale.per_step(inclusive.forward)),
        format!("backward {}", scale.per_step(inclusive.backward)),
    ];
    parts.extend((own != inclusive).then(|| format!("self {}", scale.per_step(own.compute()))));
    parts.extend((!scale.has_kernels).then(|| "host time".to_owned()));
    text.paragraph(format!(
        "{} ({})",
        text.strong(scale.describe(inclusive)),
        parts.join(", ")
    ));
}

fn describe_function(text: &mut Markup, scale: Totals, function: &FunctionCost) {
    let remark = match function.freshness {
        Freshness::Current => "",
        Freshness::Edited => ", before it was edited",
        Freshness::Stale => {
            ". The profile is stale: this code has changed since the recording, so its expressions have no figures"
        }
    };
    text.paragraph(format!(
        "{} and what it calls{remark}.",
        text.code(&function.name)
    ));
    describe_total(text, scale, &function.inclusive, &function.own);
}

fn describe_place(text: &mut Markup, analysis: &Analysis, scale: Totals, place: &Place) {
    if place.precision != Precision::Expression {
        text.paragraph(format!(
            "What follows could be narrowed only to this {}.",
            place.precision.as_str()
        ));
    }
    let figure = |cost: &Cost| {
        format!(
            "{}, {}",
            scale.per_step(cost.compute()),
            scale.percent(cost)
        )
    };
    for site in place.sites.iter().take(MAX_LISTED) {
        text.paragraph(format!(
            "{}: {}",
            text.code(&site.title()),
            figure(&site.cost)
        ));
        text.verbatim(&site.details(scale));
    }
    if let Some(n_more) = place
        .sites
        .len()
        .checked_sub(MAX_LISTED)
        .filter(|&n_more| n_more > 0)
    {
        text.paragraph(format!("Cheaper operators not listed: {n_more}."));
    }
    for layer in place.submodules.iter().take(MAX_LISTED) {
        text.paragraph(format!(
            "Inside it, {}: {}",
            text.code(&layer.path),
            figure(&layer.cost)
        ));
    }
    for callee in place.callees.iter().take(MAX_LISTED) {
        let path = analysis
            .measured
            .as_ref()
            .and_then(|measured| measured.paths.get(callee.file_idx));
        let link = text.link(
            &callee.name,
            path.and_then(|path| Url::from_file_path(path).ok()),
            callee.line,
        );
        text.paragraph(format!("Beneath it, {link}: {}", figure(&callee.cost)));
    }
}
