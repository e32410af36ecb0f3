//! The stretches of a document to shade.

use hotfuse_workspace::attribution::{Place, Precision};
use hotfuse_workspace::syntax::TextRange;
use itertools::Itertools;
use serde_json::{Value, json};

use crate::analysis::Analysis;
use crate::features::Features;
use crate::to_proto;

/// The shares of a step from which levels 2, 3 and 4 begin.
const LEVELS: [f64; 3] = [0.01, 0.03, 0.1];

/// They do not overlap, and each lies within a line, so that shades never add up.
pub(crate) fn shades(analysis: &Analysis, features: Features) -> Value {
    let (module, Some((costs, scale))) = (&analysis.module, &analysis.costs) else {
        return json!({ "version": analysis.version, "shades": [] });
    };
    let is_shaded =
        |place: &&Place| place.precision != Precision::Function && analysis.is_hot(&place.own());
    let hot = costs.places.iter().filter(is_shaded).collect_vec();
    let lines = hot
        .iter()
        .flat_map(|place| module.line(place.range.start)..=module.line(place.range.end))
        .sorted()
        .dedup();
    let mut shades = Vec::new();
    for line in lines.map(|number| module.lines().range(number, module.text())) {
        let start = line.end - module.text()[line].trim_start().len();
        let here = hot
            .iter()
            .filter(|place| place.range.touches(line))
            .collect_vec();
        let cuts = here
            .iter()
            .flat_map(|place| [place.range.start, place.range.end])
            .map(|at| at.clamp(start, line.end));
        for piece in cuts
            .sorted()
            .dedup()
            .tuple_windows()
            .map(|(start, end)| TextRange::new(start, end))
        {
            let innermost = here
                .iter()
                .filter(|place| place.range.contains(piece))
                .min_by_key(|place| place.range.length());
            shades.extend(innermost.map(|place| {
                let level = 1 + LEVELS.partition_point(|&from| from <= scale.heat(&place.own()));
                json!({ "range": to_proto::range(module, piece, features.encoding), "level": level })
            }));
        }
    }
    json!({ "version": analysis.version, "shades": shades })
}
