//! Shows the changes of a file, and those of a notebook cell by cell.

use hotfuse_syntax::Text;
use similar::TextDiff;

/// The unified diff from `old` to `new`, which the headers call `old_name` and `new_name`.
///
/// Each changed cell of a notebook has a header of its own, such as `train.ipynb:cell 3`.
pub fn unified_diff([old_name, new_name]: [&str; 2], old: &str, new: &str) -> String {
    let diff = |place: &str, old: &str, new: &str| {
        TextDiff::from_lines(old, new)
            .unified_diff()
            .header(&format!("{old_name}{place}"), &format!("{new_name}{place}"))
            .to_string()
    };
    let [old_text, new_text] = [old, new].map(|text| Text::new(text.to_owned()));
    if !old_text.is_notebook() {
        return diff("", old, new);
    }
    let cells = old_text.cells().iter().zip(new_text.cells());
    cells
        .map(|(before, after)| {
            let place = format!(":cell {}", before.number);
            diff(&place, &old[before.lines()], &new[after.lines()])
        })
        .collect()
}
