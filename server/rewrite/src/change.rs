//! The edits of one fix, with what it takes to tell whether two fixes can be made together.

use foldhash::{HashMap, HashSet};
use hotfuse_kernels::NewKernel;
use hotfuse_syntax::{Edit, Module, TextRange, apply_edits};
use itertools::{Itertools, iproduct};
use serde::{Deserialize, Serialize};

use crate::definitions::{Definition, written_once};

/// Why there is no fix, as a clause that completes "no fix: ...".
pub type Refusal = String;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Change {
    pub edits: Vec<Edit>,
    /// The new imports. They are kept apart from the other edits because two fixes may need the
    /// same import.
    pub imports: Vec<Edit>,
    /// The new top-level functions and classes, which two fixes may share too.
    pub(crate) definitions: Vec<Definition>,
    /// The kernels that the new code calls. They go into a module of their own.
    pub kernels: Vec<NewKernel>,
    /// The statements that this change removes.
    pub(crate) removed: Vec<TextRange>,
    /// The statements that no other change may remove.
    pub(crate) relies_on: Vec<TextRange>,
}

impl Change {
    pub fn new(edits: Vec<Edit>, imports: Vec<Edit>) -> Self {
        Self {
            edits,
            imports,
            ..Self::default()
        }
    }

    pub(crate) fn of_edit(edit: Edit) -> Self {
        Self::new(vec![edit], Vec::new())
    }

    /// This change and `other` as one.
    pub fn with(mut self, other: Self) -> Self {
        self.edits.extend(other.edits);
        self.imports.extend(other.imports);
        self.definitions.extend(other.definitions);
        self.kernels.extend(other.kernels);
        self.removed.extend(other.removed);
        self.relies_on.extend(other.relies_on);
        self
    }

    /// Keeps any other change that claims `range` from being made together with this one.
    pub fn claiming(mut self, range: TextRange) -> Self {
        self.removed.push(range);
        self.relies_on.push(range);
        self
    }

    /// Every range in the change, so that a caller can move it to another offset.
    pub fn ranges_mut(&mut self) -> impl Iterator<Item = &mut TextRange> {
        let edits = self.edits.iter_mut().chain(&mut self.imports);
        edits
            .map(|edit| &mut edit.range)
            .chain(self.definitions.iter_mut().map(|new| &mut new.place))
            .chain(&mut self.removed)
            .chain(&mut self.relies_on)
    }

    pub fn conflicts_with(&self, other: &Self) -> bool {
        let overlap = |a: TextRange, b: TextRange| a == b || a.start < b.end && b.start < a.end;
        iproduct!(&self.edits, &other.edits).any(|(a, b)| overlap(a.range, b.range))
            || self.undermines(other)
            || other.undermines(self)
    }

    /// The numbers of the pages that the change edits or relies on. A page is a stretch of
    /// `PAGE_BYTES` bytes, and pages are numbered from the start of the file.
    fn pages(&self) -> Vec<usize> {
        const PAGE_BYTES: usize = 1024;

        let edited = self.edits.iter().map(|edit| &edit.range);
        let ranges = edited.chain(&self.removed).chain(&self.relies_on);
        ranges
            .flat_map(|range| range.start / PAGE_BYTES..=range.end / PAGE_BYTES)
            .unique()
            .collect()
    }

    /// Whether this change removes a statement that `other` relies on.
    fn undermines(&self, other: &Self) -> bool {
        iproduct!(&self.removed, &other.relies_on).any(|(gone, needed)| gone.contains(*needed))
    }

    /// The sorted edits of all these changes, with each import and each shared definition once.
    pub fn edits_of<'a>(changes: impl IntoIterator<Item = &'a Self> + Clone) -> Vec<Edit> {
        let imports = changes
            .clone()
            .into_iter()
            .flat_map(|change| &change.imports)
            .sorted()
            .dedup();
        joined(imports.cloned().chain(written_once(changes)).collect())
    }
}

/// Changes that can all be made together.
#[derive(Default)]
pub struct ChangeSet<'a> {
    changes: Vec<&'a Change>,
    /// The changes that touch each page of the file. Two changes can conflict only if they share a
    /// page.
    by_page: HashMap<usize, Vec<&'a Change>>,
    kernel_names: HashSet<&'a str>,
}

impl<'a> ChangeSet<'a> {
    /// Adds `change`, unless it conflicts with a change that was added before.
    pub fn add_if_compatible(&mut self, change: &'a Change) {
        let pages = change.pages();
        let mut neighbours = pages
            .iter()
            .filter_map(|page| self.by_page.get(page))
            .flatten();
        if neighbours.any(|earlier| earlier.conflicts_with(change)) {
            return;
        }
        // Each fix named its kernel without knowing the others. The next check picks another name.
        let mut names = change.kernels.iter().map(|new| new.kernel.name.as_str());
        if names.any(|name| !self.kernel_names.insert(name)) {
            return;
        }
        self.changes.push(change);
        for page in pages {
            self.by_page.entry(page).or_default().push(change);
        }
    }

    pub fn n_changes(&self) -> usize {
        self.changes.len()
    }

    pub fn kernels(&self) -> impl Iterator<Item = &'a NewKernel> {
        self.changes.iter().flat_map(|change| &change.kernels)
    }

    pub fn edits(&self) -> Vec<Edit> {
        Change::edits_of(self.changes.iter().copied())
    }
}

/// Sorts edits, and joins those that touch, because editors differ on the order of such edits.
pub(crate) fn joined(mut edits: Vec<Edit>) -> Vec<Edit> {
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

/// The text of `range` after these edits, whose offsets count from the start of the file.
pub(crate) fn edited(module: &Module, range: TextRange, mut edits: Vec<Edit>) -> String {
    for edit in &mut edits {
        edit.range = TextRange::new(edit.range.start - range.start, edit.range.end - range.start);
    }
    edits.sort();
    apply_edits(&module.text()[range], &edits)
}
