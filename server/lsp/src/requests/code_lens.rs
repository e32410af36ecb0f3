//! `textDocument/codeLens`: one for each hot function, which leads to its hottest expression.

use hotfuse_workspace::attribution::{Freshness, FunctionCost};
use tower_lsp::lsp_types::{CodeLens, Location};

use super::views::go_to_hotspot;
use crate::analysis::Analysis;
use crate::features::Features;
use crate::to_proto;

pub(crate) fn lenses(analysis: &Analysis, features: Features) -> Vec<CodeLens> {
    let (module, Some((costs, scale))) = (&analysis.module, &analysis.costs) else {
        return Vec::new();
    };
    let lens = |(function_idx, function): (usize, &FunctionCost)| {
        let remark = match function.freshness {
            Freshness::Current => "",
            Freshness::Edited => " before your edit",
            Freshness::Stale => " (stale)",
        };
        let fixable = analysis
            .findings
            .iter()
            .filter(|found| found.fix().is_some());
        let fixes = match fixable
            .filter(|found| function.range.contains(found.range))
            .count()
        {
            0 => String::new(),
            1 => " · 1 fix".to_owned(),
            n_fixes => format!(" · {n_fixes} fixes"),
        };
        let cost = &function.inclusive;
        let title = format!(
            "{} {} · {}{remark}{fixes}",
            scale.per_step(cost.compute()),
            scale.period(),
            scale.percent(cost)
        );
        let places = costs
            .places
            .iter()
            .filter(|place| place.function_idx == function_idx);
        let hottest = places
            .max_by_key(|place| place.inclusive.weight())
            .map_or(function.header, |place| place.range);
        let [range, hottest] = [function.header, hottest]
            .map(|range| to_proto::range(module, range, features.encoding));
        let command = go_to_hotspot(
            title,
            &analysis.uri,
            Some(Location::new(analysis.uri.clone(), hottest)),
        );
        CodeLens {
            range,
            command: Some(command),
            data: None,
        }
    };
    costs
        .functions
        .iter()
        .enumerate()
        .filter(|(_, function)| function.is_def && analysis.is_hot(&function.inclusive))
        .map(lens)
        .collect()
}
