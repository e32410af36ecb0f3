//! Decides which cell of which notebook each of a kernel's frames ran.
//!
//! A kernel gives every cell a file name of its own, which [tells the cell's source](names) but
//! neither its notebook nor its position. A cell is therefore found wherever it has moved. A cell
//! that has been edited is recognised by the functions that it defines.

mod names;
mod pairs;

use foldhash::{HashMap, HashSet};
use hotfuse_profile::{Frame, Profile, SpanKind, Symbol};
use hotfuse_syntax::{Cell, Function, FunctionKind, Module, TextRange};
use itertools::Itertools;

pub use self::names::RecordedCells;
use self::names::{CellName, hashes, without_cell_magics};
pub use self::pairs::pair_cells;
use crate::files::{FileMatch, SourceFile, enclosing_class, spans_line};

/// The cell that a frame ran.
#[derive(Clone, Copy, Debug)]
pub(crate) struct CellMatch {
    pub(crate) cell: Cell,
    /// What to add to a recorded line, to get the line in the notebook's text.
    pub(crate) n_lines_above: u32,
}

impl CellMatch {
    fn new(module: &Module, cell: Cell) -> Self {
        // The kernel's first line is the first one with code.
        let code = without_cell_magics(&module.text()[cell.source]).trim_start();
        Self {
            cell,
            n_lines_above: module.line(cell.source.end - code.len()) - 1,
        }
    }

    /// Whether a frame of this cell can be a call of `function`.
    pub(crate) fn holds(self, function: &Function) -> bool {
        function.kind == FunctionKind::Module || self.cell.lines().contains(function.range)
    }
}

/// What a profile shows of one cell.
#[derive(Default)]
struct RecordedCell<'a> {
    frames: HashMap<Symbol, Frame<'a>>,
    /// The classes of the modules whose `forward` is in this cell.
    classes: HashSet<&'a str>,
}

/// How well a cell fits a recorded one. Earlier fields matter more.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Fit {
    has_same_source: bool,
    has_class: bool,
    is_in_place: bool,
}

/// Maps the name of each frame that ran a cell to that cell.
///
/// One kernel runs one notebook. That is the one with more of the recorded cells than any other,
/// and with at least half of them.
pub(crate) fn match_cells(profile: &Profile, files: &[SourceFile]) -> HashMap<Symbol, FileMatch> {
    let notebooks = files.iter().positions(|file| file.module.is_notebook());
    let notebooks = notebooks.collect_vec();
    if notebooks.is_empty() {
        return HashMap::default();
    }
    let recorded = recorded_cells(profile);
    let best = notebooks
        .into_iter()
        .map(|file_idx| (file_idx, find_all(&recorded, &files[file_idx].module)))
        .max_set_by_key(|(_, found)| {
            let n_same = found.iter().filter(|(.., fit)| fit.has_same_source).count();
            (n_same, found.len())
        });
    let Ok((file_idx, found)) = best.into_iter().exactly_one() else {
        return HashMap::default();
    };
    let mut matches = HashMap::default();
    if found.len() * 2 >= recorded.len() {
        for (record, cell, fit) in found {
            let file_match = FileMatch {
                file_idx,
                is_in_place: fit.is_in_place,
                cell: Some(cell),
            };
            matches.extend(record.frames.keys().map(|&frame| (frame, file_match)));
        }
    }
    matches
}

fn recorded_cells(profile: &Profile) -> HashMap<CellName<'_>, RecordedCell<'_>> {
    let mut frames = HashMap::default();
    let mut recorded: HashMap<_, RecordedCell<'_>> = HashMap::default();
    for (id, span) in profile.spans() {
        if span.kind != SpanKind::Frame {
            continue;
        }
        let of_cell = frames.entry(span.name).or_insert_with(|| {
            let frame = profile.frame(span.name)?;
            Some((CellName::of(frame.path)?, frame))
        });
        if let Some((name, frame)) = *of_cell {
            let record = recorded.entry(name).or_default();
            record.frames.insert(span.name, frame);
            record.classes.extend(enclosing_class(profile, id));
        }
    }
    recorded
}

/// Each of the `recorded` cells that the notebook has.
fn find_all<'a>(
    recorded: &'a HashMap<CellName<'a>, RecordedCell<'a>>,
    module: &Module,
) -> Vec<(&'a RecordedCell<'a>, CellMatch, Fit)> {
    // Of equal cells the last is kept, since it has the last word when all cells run.
    let mut by_name = HashMap::default();
    for &cell in module.cells() {
        let names = hashes(&module.text()[cell.source]).map(CellName::Hash);
        by_name.extend(names.map(|name| (name, cell)));
    }
    let find = |(name, record): (&CellName<'a>, &'a RecordedCell<'a>)| {
        let rate = |cell, has_same_source| {
            let cell = CellMatch::new(module, cell);
            Some((record, cell, record.fit(module, cell, has_same_source)?))
        };
        if let Some(&cell) = by_name.get(name) {
            return rate(cell, true);
        }
        let rated = module.cells().iter().filter_map(|&cell| rate(cell, false));
        let best = rated.max_set_by_key(|&(.., fit)| fit);
        best.into_iter().exactly_one().ok()
    };
    recorded.iter().filter_map(find).collect()
}

impl RecordedCell<'_> {
    /// `None` unless the source or the names show that `cell` is the recorded one.
    fn fit(&self, module: &Module, cell: CellMatch, has_same_source: bool) -> Option<Fit> {
        let is_inside = |range: TextRange| cell.cell.lines().contains(range);
        let classes = module.classes().filter(|(_, class)| is_inside(class.range));
        let classes = classes.map(|(_, class)| class.name.as_str()).collect_vec();
        let functions = module.functions().map(|(_, function)| function);
        let functions = functions
            .filter(|function| is_inside(function.range))
            .collect_vec();

        let mut is_in_place = true;
        let mut has_distinctive_name = false;
        for frame in self.frames.values() {
            // The body of a class runs in a frame that is named after the class.
            if frame.function == "<module>" || classes.contains(&frame.function) {
                continue;
            }
            let mut namesakes = functions.iter().filter(|it| it.name == frame.source_name());
            if !has_same_source && namesakes.clone().next().is_none() {
                return None;
            }
            is_in_place &= frame.line.is_none_or(|line| {
                let line = line.saturating_add(cell.n_lines_above);
                namesakes.any(|function| spans_line(module, function, line))
            });
            has_distinctive_name |=
                !frame.function.starts_with(['<', '_']) && frame.function != "forward";
        }
        let has_class = classes.iter().any(|class| self.classes.contains(class));
        (has_same_source || has_class || has_distinctive_name).then_some(Fit {
            has_same_source,
            has_class,
            is_in_place,
        })
    }
}
