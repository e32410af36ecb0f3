//! The costs that an editor shows in the text: under the pointer, after lines, and above functions.

use std::collections::BTreeMap;
use std::path::PathBuf;

use hotfuse_attribution::{
    Cost, FileCosts, Freshness, FunctionCost, Place, Precision, Scale, Totals,
};
use hotfuse_syntax::TextRange;

use super::{Analysis, Position, Range};

/// What the pointer rests on. At least one of `function` and `place` is set.
pub struct Hovered<'a> {
    /// The range to highlight.
    pub range: Option<Range>,
    pub totals: Totals,
    /// The run's peak in bytes, if the profile shows where memory was allocated.
    pub peak_memory: Option<u64>,
    /// The function, if the figures are for a whole function and not for one expression.
    pub function: Option<&'a FunctionCost>,
    pub place: Option<&'a Place>,
    /// The files that the place's callees refer to by index.
    pub paths: &'a [PathBuf],
}

/// The cost to show at the end of a line, where it moves no code.
pub struct LineCost {
    pub position: Position,
    pub scope: LineScope,
    pub cost: Cost,
    pub scale: Scale,
}

/// What the cost at the end of a line covers.
#[derive(Clone, Copy)]
pub enum LineScope {
    Line,
    LineAndCallees,
    /// The function that starts on the line, and what it calls.
    Function(Freshness),
}

pub struct HotFunction {
    pub header: Range,
    pub hottest_expression: Range,
    /// The cost of the function and of what it calls.
    pub cost: Cost,
    pub scale: Scale,
    pub freshness: Freshness,
    pub n_fixes: usize,
}

impl Analysis {
    pub fn hovered(&self, position: Position) -> Option<Hovered<'_>> {
        let (costs, totals) = self.costs()?;
        let offset = self
            .encoding
            .offset(self.module.text(), self.module.lines(), position);
        let place = costs.place_at(offset);
        let hovered = Hovered {
            range: None,
            totals,
            peak_memory: costs.peak_memory,
            function: None,
            place,
            paths: &self.profile.as_ref()?.paths,
        };
        if let Some(place) = place.filter(|place| place.precision != Precision::Function) {
            return Some(Hovered {
                range: Some(self.range(place.range)),
                ..hovered
            });
        }

        let is_at =
            |range: TextRange| range.length() > 0 && range.contains(TextRange::empty(offset));
        // The expressions of a stale function have no figures. Hovering anywhere in such a
        // function's body therefore shows the function's hover, which explains why.
        let function = costs.functions.iter().rfind(|function| {
            let is_in_stale_body = function.freshness == Freshness::Stale && is_at(function.range);
            function.is_def && (is_at(function.header) || is_in_stale_body)
        })?;
        Some(Hovered {
            range: is_at(function.header).then(|| self.range(function.header)),
            function: Some(function),
            ..hovered
        })
    }

    /// The cost of each hot line, in the order of the lines.
    pub fn line_costs(&self) -> Vec<LineCost> {
        self.at_line_ends(self.hot_lines())
    }

    /// Like [`Self::line_costs`], but the first line of a hot function has the function's total.
    /// This is for editors that cannot show [`Self::hot_functions`].
    pub fn line_and_function_costs(&self) -> Vec<LineCost> {
        let mut lines = self.hot_lines();
        for (_, function) in self.hot_definitions() {
            // An edited function shows no total, because the user would mistake the old total for
            // the cost of the new code.
            if function.freshness != Freshness::Edited {
                let scope = LineScope::Function(function.freshness);
                lines.insert(
                    self.module.line(function.header.start),
                    (scope, function.inclusive),
                );
            }
        }
        self.at_line_ends(lines)
    }

    pub fn hot_functions(&self) -> Vec<HotFunction> {
        let Some(((costs, _), scale)) = self.costs().zip(self.scale()) else {
            return Vec::new();
        };
        let describe = |(function_idx, function): (usize, &FunctionCost)| HotFunction {
            header: self.range(function.header),
            hottest_expression: self
                .range(hottest_in(costs, function_idx, scale).unwrap_or(function.header)),
            cost: function.inclusive,
            scale,
            freshness: function.freshness,
            n_fixes: self.n_fixes_in(function.range),
        };
        self.hot_definitions().map(describe).collect()
    }

    /// The hot functions that a `def` defines, each with its index in the file's costs.
    fn hot_definitions(&self) -> impl Iterator<Item = (usize, &FunctionCost)> {
        let functions = self
            .costs()
            .into_iter()
            .flat_map(|(costs, _)| &costs.functions);
        functions
            .enumerate()
            .filter(|(_, function)| function.is_def && self.is_hot(&function.inclusive))
    }

    /// The hot lines by their numbers.
    fn hot_lines(&self) -> BTreeMap<u32, (LineScope, Cost)> {
        let Some((costs, _)) = self.costs() else {
            return BTreeMap::new();
        };
        let mut hot = BTreeMap::new();
        for (number, line) in costs.lines(&self.module) {
            let scope = if line.own == line.inclusive {
                LineScope::Line
            } else {
                LineScope::LineAndCallees
            };
            if self.is_hot(&line.inclusive) {
                hot.insert(number, (scope, line.inclusive));
            }
        }
        hot
    }

    fn at_line_ends(&self, lines: BTreeMap<u32, (LineScope, Cost)>) -> Vec<LineCost> {
        let Some(scale) = self.scale() else {
            return Vec::new();
        };
        let at_end = |(number, (scope, cost))| {
            let line = self.module.lines().range(number, self.module.text());
            LineCost {
                position: self.encoding.position(&self.module, line.end),
                scope,
                cost,
                scale,
            }
        };
        lines.into_iter().map(at_end).collect()
    }

    fn n_fixes_in(&self, range: TextRange) -> usize {
        self.findings
            .iter()
            .filter(|finding| finding.fix().is_some() && range.contains(finding.range))
            .count()
    }
}

fn hottest_in(costs: &FileCosts, function_idx: usize, scale: Scale) -> Option<TextRange> {
    let places = costs
        .places
        .iter()
        .filter(|place| place.function_idx == function_idx);
    Some(
        places
            .max_by_key(|place| scale.weight(&place.inclusive))?
            .range,
    )
}
