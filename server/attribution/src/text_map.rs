//! Maps positions in a text to positions in an edited version of it.

use std::time::{Duration, Instant};

use hotfuse_syntax::{Text, TextRange};
use similar::{Algorithm, DiffOp, capture_diff_slices_deadline};

use crate::cells::pair_cells;

/// A diff that runs this long settles for fewer matches, so that typing is never held up.
const DIFF_TIME: Duration = Duration::from_millis(100);

pub(crate) struct TextMap<'a> {
    old: &'a str,
    new: &'a str,
    /// The stretches of text that the edit left alone, in order.
    unchanged: Vec<RangePair>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct RangePair {
    old: TextRange,
    new: TextRange,
}

impl<'a> TextMap<'a> {
    /// Compares whole lines first, which is fast and seldom matches unrelated code. Only the lines
    /// that changed are then compared word by word.
    pub(crate) fn new(old: &'a str, new: &'a str) -> Self {
        let mut map = Self {
            old,
            new,
            unchanged: Vec::new(),
        };
        for part in corresponding_parts(old, new) {
            for changed_lines in map.compare(part, lines) {
                map.compare(changed_lines, words);
            }
        }
        map.unchanged.sort_unstable();
        map
    }

    /// Where the byte at `offset` of the old text went, unless it was edited.
    pub(crate) fn byte(&self, offset: usize) -> Option<usize> {
        let index = self
            .unchanged
            .partition_point(|pair| pair.old.end <= offset);
        let pair = self.unchanged.get(index)?;
        Some(pair.new.start + offset.checked_sub(pair.old.start)?)
    }

    /// Where `range` of the old text went, if nothing in it changed but its spacing.
    pub(crate) fn range(&self, range: TextRange) -> Option<TextRange> {
        let start = self.byte(range.start)?;
        let last = self.byte(range.end.checked_sub(1)?)?;
        let moved = TextRange::new(start, last + 1);
        self.is_same_code(range, moved).then_some(moved)
    }

    /// Whether a range of the old text and a range of the new text differ only in white space.
    pub(crate) fn is_same_code(&self, old: TextRange, new: TextRange) -> bool {
        let old = &self.old[old];
        let Some(new) = self.new.get(new.start..new.end) else {
            return false;
        };
        let is_visible = |c: &char| !c.is_whitespace();
        old == new
            || old
                .chars()
                .filter(is_visible)
                .eq(new.chars().filter(is_visible))
    }

    /// Diffs two ranges, piece by piece. Notes what is unchanged, and returns the pairs of ranges
    /// that were replaced.
    fn compare(&mut self, ranges: RangePair, split: fn(&str) -> Vec<&str>) -> Vec<RangePair> {
        let old_pieces = split(&self.old[ranges.old]);
        let new_pieces = split(&self.new[ranges.new]);
        let old_offsets = boundaries(&old_pieces, ranges.old.start);
        let new_offsets = boundaries(&new_pieces, ranges.new.start);
        let deadline = Some(Instant::now() + DIFF_TIME);
        let mut replaced = Vec::new();
        for op in capture_diff_slices_deadline(Algorithm::Myers, &old_pieces, &new_pieces, deadline)
        {
            let old = op.old_range();
            let new = op.new_range();
            let pair = RangePair {
                old: TextRange::new(old_offsets[old.start], old_offsets[old.end]),
                new: TextRange::new(new_offsets[new.start], new_offsets[new.end]),
            };
            match op {
                DiffOp::Equal { .. } => self.unchanged.push(pair),
                DiffOp::Replace { .. } => replaced.push(pair),
                DiffOp::Delete { .. } | DiffOp::Insert { .. } => {}
            }
        }
        replaced
    }
}

/// The two texts as wholes, or for a notebook each cell with the cell that it has become.
fn corresponding_parts(old: &str, new: &str) -> Vec<RangePair> {
    let [old_text, new_text] = [old, new].map(|text| Text::new(text.to_owned()));
    if !old_text.is_notebook() {
        return vec![RangePair {
            old: TextRange::new(0, old.len()),
            new: TextRange::new(0, new.len()),
        }];
    }
    let partners = pair_cells(&old_text.cell_sources(), &new_text.cell_sources());
    let cells = old_text.cells().iter().zip(partners);
    cells
        .filter_map(|(cell, partner)| {
            Some(RangePair {
                old: cell.extent(),
                new: new_text.cells()[partner?].extent(),
            })
        })
        .collect()
}

/// The offset of each of `pieces`, which begin at `start`, followed by the end of the last piece.
fn boundaries(pieces: &[&str], start: usize) -> Vec<usize> {
    let mut offsets = vec![start];
    let mut end = start;
    for piece in pieces {
        end += piece.len();
        offsets.push(end);
    }
    offsets
}

fn lines(text: &str) -> Vec<&str> {
    text.split_inclusive('\n').collect()
}

/// Splits `text` into whole names and numbers, and single characters of any other kind.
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
