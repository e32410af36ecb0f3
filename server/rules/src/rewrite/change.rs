//! The edits of one fix, with what it takes to tell whether two fixes can be made together.

use hotfuse_syntax::{Edit, TextRange};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Change {
    pub(crate) edits: Vec<Edit>,
    /// Two fixes may need the same one.
    pub(crate) imports: Vec<Edit>,
    /// The statements that go.
    pub(super) removed: Vec<TextRange>,
    /// The statements that must stay.
    pub(super) relies_on: Vec<TextRange>,
}

impl Change {
    pub(crate) fn new(edits: Vec<Edit>, imports: Vec<Edit>) -> Self {
        Self {
            edits,
            imports,
            ..Self::default()
        }
    }

    /// Keeps any other change that claims `range` from being made together with this one.
    pub(crate) fn claiming(mut self, range: TextRange) -> Self {
        self.removed.push(range);
        self.relies_on.push(range);
        self
    }

    pub(crate) fn ranges_mut(&mut self) -> impl Iterator<Item = &mut TextRange> {
        let edits = self.edits.iter_mut().chain(&mut self.imports);
        edits
            .map(|edit| &mut edit.range)
            .chain(&mut self.removed)
            .chain(&mut self.relies_on)
    }

    pub(crate) fn conflicts_with(&self, other: &Self) -> bool {
        let overlap = |a: TextRange, b: TextRange| a == b || a.start < b.end && b.start < a.end;
        let undermines = |a: &Self, b: &Self| {
            a.removed
                .iter()
                .cartesian_product(&b.relies_on)
                .any(|(gone, needed)| gone.contains(*needed))
        };
        self.edits
            .iter()
            .cartesian_product(&other.edits)
            .any(|(a, b)| overlap(a.range, b.range))
            || undermines(self, other)
            || undermines(other, self)
    }

    /// Sorted, and with edits that meet joined, since clients differ on the order of those.
    pub(crate) fn edits_of<'a>(changes: impl IntoIterator<Item = &'a Self> + Clone) -> Vec<Edit> {
        let imports = changes
            .clone()
            .into_iter()
            .flat_map(|change| &change.imports)
            .sorted()
            .dedup();
        let edits = changes.into_iter().flat_map(|change| &change.edits);
        joined(imports.chain(edits).cloned().collect())
    }
}

pub(super) fn joined(mut edits: Vec<Edit>) -> Vec<Edit> {
    edits.sort_by_key(|edit| edit.range);
    let mut joined: Vec<Edit> = Vec::new();
    for edit in edits {
        match joined.last_mut() {
            Some(last) if last.range.end == edit.range.start => {
                last.range.end = edit.range.end;
                last.text += &edit.text;
            }
            _ => joined.push(edit),
        }
    }
    joined
}
