//! The project's modules, functions, expressions and operators by cost, at their places in the open texts.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use hotfuse_workspace::OpenCosts;
use hotfuse_workspace::attribution::{Cost, FileCosts, Flame, FlameKind, Place, Precision, Totals};
use hotfuse_workspace::syntax::{Module, TextRange};
use itertools::Itertools;
use serde_json::{Value, json};
use tower_lsp::lsp_types::{Location, Position, Range};

use super::{View, figures};

/// Of each list, and of each row's children.
const MAX_ROWS: usize = 50;
const MAX_CODE_LENGTH: usize = 80;
/// Of compute time, for a module to be listed.
const MIN_MODULE_SHARE: f64 = 0.001;

pub(crate) struct Row {
    pub(crate) name: String,
    /// `model.py:12`, or what else there is to say of its place.
    pub(crate) place: String,
    pub(crate) location: Option<Location>,
    pub(crate) cost: Cost,
    children: Vec<Row>,
}

pub(crate) struct Hotspots<'a> {
    view: &'a View,
    costs: &'a OpenCosts,
    /// In the order of the attribution's files.
    files: Vec<HotFile<'a>>,
}

struct HotFile<'a> {
    path: &'a Path,
    recorded: &'a Module,
    module: Arc<Module>,
    costs: FileCosts,
}

impl<'a> Hotspots<'a> {
    pub(crate) fn new(view: &'a View) -> Option<Self> {
        let costs = view.snapshot.costs.as_ref()?;
        let files = costs.placed().sources.iter().map(|source| {
            let module = view
                .document(&source.path)
                .map_or_else(|| source.module.clone(), |document| document.module());
            let now = costs
                .measured(&source.path)
                .map(|measured| measured.costs_in(&module).into_owned());
            HotFile {
                path: &source.path,
                recorded: &source.module,
                costs: now.unwrap_or_default(),
                module,
            }
        });
        Some(Self {
            view,
            costs,
            files: files.collect(),
        })
    }

    pub(crate) fn scale(&self) -> Totals {
        self.costs.run().scale
    }

    pub(crate) fn to_json(&self) -> Value {
        let modules = self
            .costs
            .placed()
            .attribution
            .flame
            .children
            .iter()
            .flat_map(|node| self.modules(node));
        let lists = [
            ("expressions", self.expressions()),
            ("functions", self.functions()),
            ("modules", ranked(modules)),
            ("operators", self.operators()),
            ("libraries", self.libraries()),
        ];
        Value::Object(
            lists
                .into_iter()
                .map(|(name, rows)| (name.to_owned(), self.rows_to_json(&rows)))
                .collect(),
        )
    }

    fn rows_to_json(&self, rows: &[Row]) -> Value {
        let row = |row: &Row| json!({ "name": row.name, "place": row.place, "location": row.location, "cost": figures(self.scale(), &row.cost), "children": self.rows_to_json(&row.children) });
        rows.iter().map(row).collect()
    }

    pub(crate) fn expressions(&self) -> Vec<Row> {
        ranked(
            self.places()
                .map(|(file, place)| self.expression(file, place, place.own())),
        )
    }

    /// The expression that ranks `step` places after the one at `from`; the hottest if there is none there.
    pub(crate) fn neighbour(&self, from: Option<&Location>, step: i64) -> Option<Location> {
        let all = self
            .expressions()
            .into_iter()
            .filter_map(|row| row.location)
            .collect_vec();
        let in_file = || {
            all.iter()
                .enumerate()
                .filter(|(_, other)| from.is_some_and(|from| from.uri == other.uri))
        };
        let is_around = |range: Range| {
            from.is_some_and(|from| range.start <= from.range.start && from.range.end <= range.end)
        };
        // Several expressions may start at the cursor, so a selection counts first.
        let selected = in_file().find(|(_, other)| from == Some(other));
        let current = selected.or_else(|| in_file().find(|(_, other)| is_around(other.range)));
        let next = current.map_or(0, |(rank, _)| {
            (rank as i64)
                .saturating_add(step)
                .rem_euclid(all.len() as i64)
        });
        all.get(next as usize).cloned()
    }

    fn places(&self) -> impl Iterator<Item = (&HotFile<'a>, &Place)> {
        self.files
            .iter()
            .flat_map(|file| file.costs.places.iter().map(move |place| (file, place)))
    }

    fn row(&self, file: &HotFile<'_>, name: String, range: TextRange, cost: Cost) -> Row {
        Row {
            name,
            place: format!(
                "{}:{}",
                self.view.short_path(file.path),
                file.module.line(range.start)
            ),
            location: self.view.location(file.path, &file.module, range),
            cost,
            children: Vec::new(),
        }
    }

    fn expression(&self, file: &HotFile<'_>, place: &Place, cost: Cost) -> Row {
        let code = file.module.text()[place.range].split_whitespace().join(" ");
        let name = match (place.precision, code.char_indices().nth(MAX_CODE_LENGTH)) {
            (Precision::Function, _) => {
                format!("somewhere in {}", file.costs.function_of(place).name)
            }
            (_, Some((end, _))) => format!("{}…", &code[..end]),
            (_, None) => code,
        };
        let layers = place
            .submodules
            .iter()
            .map(|layer| self.row(file, layer.path.clone(), place.range, layer.cost));
        Row {
            children: ranked(layers),
            ..self.row(file, name, place.range, cost)
        }
    }

    fn functions(&self) -> Vec<Row> {
        ranked(self.files.iter().flat_map(|file| {
            file.costs
                .functions
                .iter()
                .enumerate()
                .map(move |(function_idx, function)| {
                    let places = file
                        .costs
                        .places
                        .iter()
                        .filter(|place| place.function_idx == function_idx);
                    let children =
                        ranked(places.map(|place| self.expression(file, place, place.inclusive)));
                    Row {
                        children,
                        ..self.row(
                            file,
                            function.name.clone(),
                            function.header,
                            function.inclusive,
                        )
                    }
                })
        }))
    }

    /// The outermost modules in `node`, each where it was called.
    fn modules(&self, node: &Flame) -> Vec<Row> {
        let inner = || node.children.iter().flat_map(|child| self.modules(child));
        if self.scale().share(&node.cost) < MIN_MODULE_SHARE {
            return Vec::new();
        } else if node.kind != FlameKind::Module {
            return inner().collect();
        }
        let placed = node.caller.and_then(|(file_idx, range)| {
            let file = &self.files[file_idx];
            let code = &file.recorded.text()[range];
            let same = file
                .costs
                .places
                .iter()
                .filter(|place| &file.module.text()[place.range] == code);
            let now = same.min_by_key(|place| place.range.start.abs_diff(range.start))?;
            let callee = code
                .split('(')
                .next()
                .and_then(|callee| callee.strip_prefix("self."));
            let name = callee.map_or(node.name.clone(), |callee| {
                format!("{callee}: {}", node.name)
            });
            Some(self.row(file, name, now.range, node.cost))
        });
        vec![Row {
            children: ranked(inner()),
            ..placed.unwrap_or_else(|| Row::unplaced(&node.name, "", node.cost))
        }]
    }

    fn operators(&self) -> Vec<Row> {
        let mut places: BTreeMap<&str, Vec<Row>> = BTreeMap::new();
        for (file, place) in self.places() {
            place.sites.iter().for_each(|site| {
                places
                    .entry(&site.op)
                    .or_default()
                    .push(self.expression(file, place, site.cost))
            });
        }
        for operator in &self.costs.placed().attribution.unplaced {
            places.entry(&operator.op).or_default().push(Row::unplaced(
                "outside the project's files",
                "",
                operator.cost,
            ));
        }
        ranked(places.into_iter().map(|(name, rows)| {
            let cost = rows.iter().map(|row| row.cost).sum();
            let children = ranked(rows.into_iter());
            Row {
                location: children.iter().find_map(|row| row.location.clone()),
                children,
                ..Row::unplaced(name, "", cost)
            }
        }))
    }

    fn libraries(&self) -> Vec<Row> {
        let libraries = self
            .view
            .snapshot
            .project
            .hot_libraries(self.costs.run(), self.costs.placed());
        ranked(libraries.into_iter().map(|library| {
            let uri = library
                .installed
                .as_deref()
                .and_then(|path| self.view.uri(path));
            let name = self.view.short_path(Path::new(library.recorded));
            let start = Position::default();
            let place = if uri.is_some() { "" } else { "not found here" };
            Row {
                location: uri.map(|uri| Location::new(uri, Range::new(start, start))),
                ..Row::unplaced(&name, place, library.cost)
            }
        }))
    }
}

impl Row {
    fn unplaced(name: &str, place: &str, cost: Cost) -> Self {
        Self {
            name: name.to_owned(),
            place: place.to_owned(),
            location: None,
            cost,
            children: Vec::new(),
        }
    }
}

fn ranked(rows: impl Iterator<Item = Row>) -> Vec<Row> {
    rows.filter(|row| row.cost.weight().0 > 0)
        .sorted_by_key(|row| Reverse(row.cost.weight()))
        .take(MAX_ROWS)
        .collect()
}
