//! `textDocument/inlayHint`: each hot line's cost, at its end, where it moves no code.

use std::collections::BTreeMap;

use hotfuse_workspace::attribution::{Cost, Freshness, Totals};
use tower_lsp::lsp_types::{InlayHint, InlayHintLabel, InlayHintTooltip, Range};

use crate::analysis::Analysis;
use crate::features::Features;
use crate::to_proto;

pub(crate) fn hints(analysis: &Analysis, range: Range, features: Features) -> Vec<InlayHint> {
    let (module, Some((costs, scale))) = (&analysis.module, &analysis.costs) else {
        return Vec::new();
    };
    let mut labels = BTreeMap::new();
    for (number, line) in costs
        .lines(module)
        .iter()
        .filter(|(_, line)| analysis.is_hot(&line.inclusive))
    {
        let (mark, scope) = if line.own == line.inclusive {
            ("", "This line")
        } else {
            ("Σ ", "This line and what it calls")
        };
        labels.insert(
            *number,
            (
                format!("{mark}{}", figure(*scale, &line.inclusive)),
                format!("{scope}: {}", scale.describe(&line.inclusive)),
            ),
        );
    }
    for function in costs.functions.iter().filter(|function| {
        analysis.is_hot(&function.inclusive) && function.is_def && !features.shows_lenses
    }) {
        let remark = match function.freshness {
            Freshness::Current => "",
            // The old total would pass for the new code's.
            Freshness::Edited => {
                continue;
            }
            Freshness::Stale => " (stale)",
        };
        let tooltip = format!(
            "This function and what it calls: {}",
            scale.describe(&function.inclusive)
        );
        labels.insert(
            module.line(function.header.start),
            (
                format!("Σ {}{remark}", figure(*scale, &function.inclusive)),
                tooltip,
            ),
        );
    }
    let hint = |(number, (label, tooltip))| InlayHint {
        position: to_proto::position(
            module,
            module.lines().range(number, module.text()).end,
            features.encoding,
        ),
        label: InlayHintLabel::String(label),
        tooltip: Some(InlayHintTooltip::String(tooltip)),
        padding_left: Some(true),
        padding_right: None,
        kind: None,
        text_edits: None,
        data: None,
    };
    labels
        .into_iter()
        .map(hint)
        .filter(|hint| (range.start.line..=range.end.line).contains(&hint.position.line))
        .collect()
}

/// Copies and an idle device are named where they outweigh the kernels.
fn figure(scale: Totals, cost: &Cost) -> String {
    let others = [("copying", cost.copy), ("idle", cost.idle)]
        .into_iter()
        .filter(|(_, time)| *time > cost.compute());
    let figure = format!(
        "{} · {}",
        scale.per_step(cost.compute()),
        scale.percent(cost)
    );
    others.fold(figure, |figure, (name, time)| {
        format!("{figure} + {} {name}", scale.per_step(time))
    })
}
