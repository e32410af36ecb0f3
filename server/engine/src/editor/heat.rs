//! The stretches of a document to shade.

use hotfuse_attribution::{Place, Precision, Scale};
use hotfuse_syntax::TextRange;
use itertools::Itertools;
use serde::Serialize;
use ts_rs::TS;

use super::{Analysis, Range};

/// The shares of a step, or of the peak memory, at which levels 2, 3 and 4 begin.
const LEVELS: [f64; 3] = [0.01, 0.03, 0.1];

#[derive(Serialize, TS)]
pub struct Heat {
    /// The version of the document that the shades fit.
    pub version: i32,
    /// The shades do not overlap, and each lies within one line, so their colours never add up.
    pub shades: Vec<Shade>,
}

#[derive(Serialize, TS)]
pub struct Shade {
    pub range: Range,
    /// From 1, the coolest, to 4.
    pub level: u8,
}

impl Analysis {
    pub fn heat(&self) -> Heat {
        let mut shades = Vec::new();
        if let Some(((costs, _), scale)) = self.costs().zip(self.scale()) {
            let hot = costs
                .places
                .iter()
                .filter(|place| place.precision != Precision::Function && self.is_hot(&place.own()))
                .collect_vec();
            let module = &self.module;
            let lines = hot
                .iter()
                .flat_map(|place| module.line(place.range.start)..=module.line(place.range.end));
            for line in lines.sorted().dedup() {
                shades.extend(self.shades_in_line(line, &hot, scale));
            }
        }
        Heat {
            version: self.version,
            shades,
        }
    }

    /// Cuts a line wherever a hot expression starts or ends. Each piece takes the level of the
    /// innermost expression around it. Indentation is never shaded.
    fn shades_in_line(&self, number: u32, hot: &[&Place], scale: Scale) -> Vec<Shade> {
        let text = self.module.text();
        let line = self.module.lines().range(number, text);
        let code_start = line.end - text[line].trim_start().len();
        let places = hot
            .iter()
            .filter(|place| place.range.touches(line))
            .collect_vec();
        let cuts = places
            .iter()
            .flat_map(|place| [place.range.start, place.range.end])
            .map(|offset| offset.clamp(code_start, line.end));

        let mut shades = Vec::new();
        for (start, end) in cuts.sorted().dedup().tuple_windows() {
            let piece = TextRange::new(start, end);
            let around = places.iter().filter(|place| place.range.contains(piece));
            if let Some(innermost) = around.min_by_key(|place| place.range.length()) {
                let share = scale.heat(&innermost.own());
                shades.push(Shade {
                    range: self.range(piece),
                    level: 1 + LEVELS.partition_point(|&from| from <= share) as u8,
                });
            }
        }
        shades
    }
}
