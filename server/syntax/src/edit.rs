//! Describes the change between two versions of a text as a single edit, in the form that
//! tree-sitter takes.

use tree_sitter::{InputEdit, Point};

pub(crate) fn between(old: &[u8], new: &[u8]) -> InputEdit {
    let start = old.iter().zip(new).take_while(|(a, b)| a == b).count();
    let n_after = old[start..]
        .iter()
        .rev()
        .zip(new[start..].iter().rev())
        .take_while(|(a, b)| a == b)
        .count();
    let old_end = old.len() - n_after;
    let new_end = new.len() - n_after;
    InputEdit {
        start_byte: start,
        old_end_byte: old_end,
        new_end_byte: new_end,
        start_position: end_of(&old[..start]),
        old_end_position: end_of(&old[..old_end]),
        new_end_position: end_of(&new[..new_end]),
    }
}

/// The row and the column at which `text` ends. For tree-sitter, only `\n` ends a line.
fn end_of(text: &[u8]) -> Point {
    let line_start = memchr::memrchr(b'\n', text).map_or(0, |at| at + 1);
    Point::new(
        memchr::memchr_iter(b'\n', text).count(),
        text.len() - line_start,
    )
}
