//! Carries costs over to edited text. What was touched loses its figure.

use std::time::Duration;

use hotfuse_python::{Module, TextRange};
use similar::{Algorithm, DiffOp};

use crate::places::{FileCosts, Freshness, FunctionCost, Place, Precision, Remark};

/// After this, the diff settles for fewer matches: typing must not wait for it.
const DIFF_TIME: Duration = Duration::from_millis(100);

impl FileCosts {
    /// These costs, which were placed on `old`, at their positions in `new`.
    pub fn follow(&self, old: &Module, new: &Module) -> Self {
        let map = TextMap::new(old.text(), new.text());
        let mut costs = Self::default();
        let mut new_idx = Vec::new();
        for function in &self.functions {
            let followed = map.function(function, new);
            new_idx.push(followed.is_some().then_some(costs.functions.len()));
            costs.functions.extend(followed);
        }
        for place in &self.places {
            let Some(function_idx) = new_idx[place.function_idx] else { continue };
            let function = &costs.functions[function_idx];
            let range = match place.precision {
                Precision::Expression => map.range(place.range).filter(|&range| new.is_node(range)),
                Precision::Line => map
                    .range(place.range)
                    .filter(|&range| new.text()[new.full_lines(range)].trim() == &new.text()[range]),
                Precision::Function => Some(function.header),
            };
            let range = range.filter(|&range| function.range.contains(range));
            costs.places.extend(range.map(|range| Place { range, function_idx, ..place.clone() }));
        }
        let followed = |remark: &Remark| Some(Remark { range: map.range(remark.range)?, ..*remark });
        costs.remarks = self.remarks.iter().filter_map(followed).collect();
        costs
    }
}

/// The runs of text that an edit left alone.
struct TextMap<'a> {
    old: &'a str,
    new: &'a str,
    /// Each run's old range and new start, in order.
    runs: Vec<(TextRange, usize)>,
}

impl<'a> TextMap<'a> {
    /// Lines first, because that is quick and keeps its bearings; then the words of changed lines.
    fn new(old: &'a str, new: &'a str) -> Self {
        let mut map = Self { old, new, runs: Vec::new() };
        let whole = |text: &str| TextRange::new(0, text.len());
        for (old_lines, new_lines) in
            map.compare(whole(old), whole(new), |text| text.split_inclusive('\n').collect())
        {
            map.compare(old_lines, new_lines, words);
        }
        map.runs.sort_unstable();
        map
    }

    /// Notes the equal runs, and gives the pairs of ranges that differ.
    fn compare(
        &mut self,
        old: TextRange,
        new: TextRange,
        split: fn(&str) -> Vec<&str>,
    ) -> Vec<(TextRange, TextRange)> {
        let (old_pieces, new_pieces) = (split(&self.old[old]), split(&self.new[new]));
        let offsets = |pieces: &[&str], start: usize| {
            let ends = pieces.iter().scan(start, |end, piece| {
                *end += piece.len();
                Some(*end)
            });
            std::iter::once(start).chain(ends).collect::<Vec<_>>()
        };
        let (old_offsets, new_offsets) = (offsets(&old_pieces, old.start), offsets(&new_pieces, new.start));
        let deadline = Some(std::time::Instant::now() + DIFF_TIME);
        let mut changed = Vec::new();
        for op in similar::capture_diff_slices_deadline(Algorithm::Myers, &old_pieces, &new_pieces, deadline)
        {
            let old = TextRange::new(old_offsets[op.old_range().start], old_offsets[op.old_range().end]);
            let new = TextRange::new(new_offsets[op.new_range().start], new_offsets[op.new_range().end]);
            match op {
                DiffOp::Equal { .. } => self.runs.push((old, new.start)),
                DiffOp::Replace { .. } => changed.push((old, new)),
                DiffOp::Delete { .. } | DiffOp::Insert { .. } => {}
            }
        }
        changed
    }

    /// Where the byte at `offset` went.
    fn byte(&self, offset: usize) -> Option<usize> {
        let (run, new_start) = self.runs.get(self.runs.partition_point(|(run, _)| run.end <= offset))?;
        Some(new_start + offset.checked_sub(run.start)?)
    }

    /// Where `range` went, if nothing in it changed but its spacing.
    fn range(&self, range: TextRange) -> Option<TextRange> {
        let (start, last) = (self.byte(range.start)?, self.byte(range.end.checked_sub(1)?)?);
        let moved = TextRange::new(start, last + 1);
        is_same_code(&self.old[range], self.new.get(start..=last)?).then_some(moved)
    }

    fn function(&self, old: &FunctionCost, module: &Module) -> Option<FunctionCost> {
        // The top level has an empty header, and stays where it is.
        let header = if old.header.length() == 0 { old.header } else { self.range(old.header)? };
        let (id, function) = module.functions().find(|(_, function)| function.header == header)?;
        if crate::attribute::function_name(module, id) != old.name {
            return None;
        }
        let freshness = match old.freshness {
            Freshness::Current if !is_same_code(&self.old[old.range], &self.new[function.range]) => {
                Freshness::Edited
            }
            freshness => freshness,
        };
        Some(FunctionCost { header, range: function.range, freshness, ..old.clone() })
    }
}

fn is_same_code(old: &str, new: &str) -> bool {
    let visible = |c: &char| !c.is_whitespace();
    old == new || old.chars().filter(visible).eq(new.chars().filter(visible))
}

/// Names and numbers whole, and every other character by itself.
fn words(text: &str) -> Vec<&str> {
    let in_word = |c: char| c.is_alphanumeric() || c == '_';
    let (mut words, mut rest) = (Vec::new(), text);
    while let Some(first) = rest.chars().next() {
        let length =
            if in_word(first) { rest.find(|c| !in_word(c)).unwrap_or(rest.len()) } else { first.len_utf8() };
        words.push(&rest[..length]);
        rest = &rest[length..];
    }
    words
}
