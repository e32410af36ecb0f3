//! Carries costs over to edited text. What was touched loses its figure.

use std::time::Duration;

use hotfuse_syntax::{Module, TextRange};
use similar::{Algorithm, DiffOp};

use crate::attribute::{Attribution, OperatorCost};
use crate::flame::Flame;
use crate::places::{FileCosts, Freshness, FunctionCost, Place, Precision, Remark, Site};

/// After this, the diff settles for fewer matches: typing must not wait for it.
const DIFF_TIME: Duration = Duration::from_millis(100);

impl Attribution {
    /// Moves one file's costs from `old` to `new`. What an edit touched goes to its function as a whole, or is
    /// unplaced if that is gone, so that the totals stay.
    pub fn follow(&mut self, file_idx: usize, old: &Module, new: &Module) {
        let map = TextMap::new(old.text(), new.text());
        let placed = std::mem::take(&mut self.files[file_idx]);
        let (mut costs, lost) = placed.followed(&map, new);
        for (place, function_idx) in lost {
            match function_idx {
                Some(function_idx) => costs.book_on_function(place, function_idx),
                None => place.sites.iter().for_each(|site| self.unplace(site)),
            }
        }
        costs
            .places
            .sort_by_key(|place| (place.range, place.precision));
        self.files[file_idx] = costs;
        let places = self.files.iter_mut().flat_map(|file| &mut file.places);
        for callee in places
            .flat_map(|place| &mut place.callees)
            .filter(|callee| callee.file_idx == file_idx)
        {
            let moved = map.byte(old.lines().range(callee.line, old.text()).start);
            callee.line = moved.map_or(callee.line.min(new.lines().n_lines()), |offset| {
                new.line(offset)
            });
        }
        map.flame(file_idx, &mut self.flame);
    }

    fn unplace(&mut self, site: &Site) {
        match self
            .unplaced
            .iter_mut()
            .find(|operator| operator.op == site.op)
        {
            Some(operator) => {
                operator.n_calls += site.n_calls;
                operator.cost += site.cost;
                operator.by_step += &site.by_step;
            }
            None => self.unplaced.push(OperatorCost {
                op: site.op.clone(),
                label: site.label,
                n_calls: site.n_calls,
                cost: site.cost,
                by_step: site.by_step.clone(),
            }),
        }
    }
}

impl FileCosts {
    /// These costs, which were placed on `old`, at their positions in `new`.
    pub fn follow(&self, old: &Module, new: &Module) -> Self {
        self.followed(&TextMap::new(old.text(), new.text()), new).0
    }

    fn book_on_function(&mut self, lost: &Place, function_idx: usize) {
        let is_whole = |place: &Place| {
            place.function_idx == function_idx && place.precision == Precision::Function
        };
        let Some(whole) = self.places.iter_mut().find(|place| is_whole(place)) else {
            let range = self.functions[function_idx].header;
            return self.places.push(Place {
                range,
                function_idx,
                precision: Precision::Function,
                ..lost.clone()
            });
        };
        whole.inclusive += lost.inclusive;
        whole.callees.extend(lost.callees.iter().cloned());
        for site in &lost.sites {
            match whole.sites.iter_mut().find(|known| known.op == site.op) {
                Some(known) => {
                    known.n_calls += site.n_calls;
                    known.cost += site.cost;
                    known.by_step += &site.by_step;
                    known.inputs.extend(site.inputs.iter().cloned());
                    known.kernels.extend(site.kernels.iter().cloned());
                }
                None => whole.sites.push(site.clone()),
            }
        }
        whole
            .sites
            .sort_by_key(|site| std::cmp::Reverse(site.cost.weight()));
    }

    /// Also gives the places that an edit touched, each with the new index of its function.
    fn followed(&self, map: &TextMap<'_>, new: &Module) -> (Self, Vec<(&Place, Option<usize>)>) {
        let mut costs = Self::default();
        let mut lost = Vec::new();
        let mut new_idx = Vec::new();
        for function in &self.functions {
            let followed = map.function(function, new);
            new_idx.push(followed.is_some().then_some(costs.functions.len()));
            costs.functions.extend(followed);
        }
        for place in &self.places {
            let Some(function_idx) = new_idx[place.function_idx] else {
                lost.push((place, None));
                continue;
            };
            let function = &costs.functions[function_idx];
            let range = match place.precision {
                Precision::Expression => map.range(place.range).filter(|&range| new.is_node(range)),
                Precision::Line => map.range(place.range).filter(|&range| {
                    new.text()[new.full_lines(range)].trim() == &new.text()[range]
                }),
                Precision::Function => Some(function.header),
            };
            let range = range.filter(|&range| function.range.contains(range));
            lost.extend(range.is_none().then_some((place, Some(function_idx))));
            costs.places.extend(range.map(|range| Place {
                range,
                function_idx,
                ..place.clone()
            }));
        }
        let followed = |remark: &Remark| {
            Some(Remark {
                range: map.range(remark.range)?,
                ..*remark
            })
        };
        costs.remarks = self.remarks.iter().filter_map(followed).collect();
        (costs, lost)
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
        let mut map = Self {
            old,
            new,
            runs: Vec::new(),
        };
        let whole = |text: &str| TextRange::new(0, text.len());
        for (old_lines, new_lines) in map.compare(whole(old), whole(new), |text| {
            text.split_inclusive('\n').collect()
        }) {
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
        let old_pieces = split(&self.old[old]);
        let new_pieces = split(&self.new[new]);
        let offsets = |pieces: &[&str], start: usize| {
            let ends = pieces.iter().scan(start, |end, piece| {
                *end += piece.len();
                Some(*end)
            });
            std::iter::once(start).chain(ends).collect::<Vec<_>>()
        };
        let old_offsets = offsets(&old_pieces, old.start);
        let new_offsets = offsets(&new_pieces, new.start);
        let deadline = Some(std::time::Instant::now() + DIFF_TIME);
        let mut changed = Vec::new();
        for op in similar::capture_diff_slices_deadline(
            Algorithm::Myers,
            &old_pieces,
            &new_pieces,
            deadline,
        ) {
            let old = TextRange::new(
                old_offsets[op.old_range().start],
                old_offsets[op.old_range().end],
            );
            let new = TextRange::new(
                new_offsets[op.new_range().start],
                new_offsets[op.new_range().end],
            );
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
        let (run, new_start) = self
            .runs
            .get(self.runs.partition_point(|(run, _)| run.end <= offset))?;
        Some(new_start + offset.checked_sub(run.start)?)
    }

    /// Where `range` went, if nothing in it changed but its spacing.
    fn range(&self, range: TextRange) -> Option<TextRange> {
        let start = self.byte(range.start)?;
        let last = self.byte(range.end.checked_sub(1)?)?;
        let moved = TextRange::new(start, last + 1);
        is_same_code(&self.old[range], self.new.get(start..=last)?).then_some(moved)
    }

    fn flame(&self, file_idx: usize, node: &mut Flame) {
        if let Some((_, range)) = node
            .caller
            .filter(|&(caller_idx, _)| caller_idx == file_idx)
        {
            node.caller = self.range(range).map(|range| (file_idx, range));
        }
        node.children
            .iter_mut()
            .for_each(|child| self.flame(file_idx, child));
    }

    fn function(&self, old: &FunctionCost, module: &Module) -> Option<FunctionCost> {
        // The top level has an empty header, and stays where it is.
        let header = if old.header.length() == 0 {
            old.header
        } else {
            self.range(old.header)?
        };
        let (id, function) = module
            .functions()
            .find(|(_, function)| function.header == header)?;
        if crate::attribute::function_name(module, id) != old.name {
            return None;
        }
        let freshness = match old.freshness {
            Freshness::Current
                if !is_same_code(&self.old[old.range], &self.new[function.range]) =>
            {
                Freshness::Edited
            }
            freshness => freshness,
        };
        Some(FunctionCost {
            header,
            range: function.range,
            freshness,
            ..old.clone()
        })
    }
}

fn is_same_code(old: &str, new: &str) -> bool {
    let visible = |c: &char| !c.is_whitespace();
    old == new || old.chars().filter(visible).eq(new.chars().filter(visible))
}

/// Names and numbers whole, and every other character by itself.
fn words(text: &str) -> Vec<&str> {
    let in_word = |c: char| c.is_alphanumeric() || c == '_';
    let mut words = Vec::new();
    let mut rest = text;
    while let Some(first) = rest.chars().next() {
        let length = if in_word(first) {
            rest.find(|c| !in_word(c)).unwrap_or(rest.len())
        } else {
            first.len_utf8()
        };
        words.push(&rest[..length]);
        rest = &rest[length..];
    }
    words
}
