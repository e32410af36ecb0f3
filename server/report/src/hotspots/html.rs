//! The hotspots as one self-contained page.
//!
//! The template draws the parts that do not change. The page's script draws the flame graph and the
//! source from JSON in an attribute, and sets all of its strings as text, never as markup.

use std::collections::BTreeMap;

use askama::Template;
use hotfuse_attribution::{Cost, Flame, FlameKind, Freshness, LineCost, Place, Scale, Totals};
use hotfuse_diagnosis::TotalsWording;
use hotfuse_engine::hotspots::{HotFile, HotFunction, HotspotResults, Hotspots, ranked};
use hotfuse_profile::Nanos;
use hotfuse_syntax::{CellLines, TextRange};
use itertools::Itertools;
use serde::Serialize;

use super::memory_chart::MemorySection;
use super::totals_in_words;
use crate::memory;
use crate::overview::{NOTHING_TO_DO, OverviewText};
use crate::site::{shared_kernel_line, site_details, site_title};
use crate::{html_document, short_path};

/// The smallest share that gets a box in the flame graph. A narrower box could not be seen at any
/// zoom that a reader would reach.
const MIN_FLAME_SHARE: f64 = 1e-5;
const MAX_TABLE_ROWS: usize = 30;

pub fn html(results: &HotspotResults<'_>) -> String {
    let hotspots = &results.hotspots;
    let run = hotspots.run;
    let data = ScriptData {
        period: hotspots.totals().period(),
        gauge: match hotspots.scale {
            Scale::Time(_) => "time",
            Scale::Memory { .. } => "memory",
        },
        flame: flame(hotspots, &hotspots.attribution.flame),
        files: hotspots
            .files
            .iter()
            .map(|file| file_data(hotspots, file))
            .collect(),
        listings: listings(results),
    };
    html_document(&HotspotsPage {
        // The title leaves out the whole path, because pages get shared and the path would reveal
        // details of the user's machine.
        title: run
            .path
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned(),
        description: run.description(),
        overview: OverviewText::new(&results.overview(), |place| {
            Some(LineRef {
                file: place.file_idx,
                line: place.line,
            })
        }),
        facts: [totals_in_words(hotspots), run.warnings.clone()].concat(),
        has_source: hotspots
            .files
            .iter()
            .any(|file| !file.costs.places.is_empty()),
        memory: MemorySection::new(hotspots),
        unplaced: unplaced(hotspots),
        libraries: libraries(hotspots),
        data: serde_json::to_string(&data).expect("the data has no maps, so it always serializes"),
    })
}

#[derive(Template)]
#[template(path = "hotspots.html")]
struct HotspotsPage {
    title: String,
    description: String,
    overview: OverviewText<LineRef>,
    facts: Vec<String>,
    has_source: bool,
    memory: Option<MemorySection>,
    unplaced: Vec<NamedCost>,
    libraries: Vec<NamedCost>,
    /// [`ScriptData`] as JSON.
    data: String,
}

#[derive(Serialize)]
struct ScriptData<'a> {
    period: &'static str,
    /// What the source shows at first.
    gauge: &'static str,
    flame: FlameBox<'a>,
    files: Vec<FileData<'a>>,
    listings: Vec<Listing<'a>>,
}

/// A line of one of [`ScriptData::files`].
#[derive(Serialize)]
struct LineRef {
    file: usize,
    line: u32,
}

#[derive(Serialize)]
struct CostData {
    time: String,
    percent: String,
    /// The share of compute time, which sets the width of a box.
    share: f64,
    /// The weight by which hotspots are ranked, which sets the shading.
    weight: i64,
    /// The bytes by which memory is ranked, as a number and in words.
    bytes: u64,
    size: String,
}

fn cost(totals: Totals, cost: &Cost) -> CostData {
    CostData {
        time: totals.per_step(cost.compute()).to_string(),
        percent: totals.percent(cost),
        share: totals.share(cost),
        weight: cost.weight().0,
        bytes: cost.memory.weight(),
        size: memory::size(cost.memory.weight()),
    }
}

#[derive(Serialize)]
struct NamedCost {
    name: String,
    cost: CostData,
}

fn named_cost(totals: Totals, name: &str, amount: &Cost) -> NamedCost {
    NamedCost {
        name: name.to_owned(),
        cost: cost(totals, amount),
    }
}

fn unplaced(hotspots: &Hotspots<'_>) -> Vec<NamedCost> {
    hotspots
        .unplaced()
        .into_iter()
        .filter(|operator| operator.cost.compute() > Nanos::ZERO)
        .take(MAX_TABLE_ROWS)
        .map(|operator| named_cost(hotspots.totals(), &operator.op, &operator.cost))
        .collect()
}

fn libraries(hotspots: &Hotspots<'_>) -> Vec<NamedCost> {
    let mut rows = Vec::new();
    for library in hotspots.libraries.iter().take(MAX_TABLE_ROWS) {
        let installed = library
            .installed
            .as_ref()
            .map(|path| path.to_string_lossy());
        let name = installed.as_deref().unwrap_or(library.recorded);
        rows.push(named_cost(hotspots.totals(), name, &library.cost));
    }
    rows
}

#[derive(Serialize)]
struct FlameBox<'a> {
    name: &'a str,
    kind: &'static str,
    cost: CostData,
    caller: Option<LineRef>,
    /// The name by which the caller refers to a module, such as `self.mlp`.
    callee: Option<&'a str>,
    children: Vec<FlameBox<'a>>,
}

fn flame<'a>(hotspots: &'a Hotspots<'_>, node: &'a Flame) -> FlameBox<'a> {
    let totals = hotspots.totals();
    let mut caller = None;
    let mut callee = None;
    if let Some((file, range)) = node.caller {
        let module = &hotspots.files[file].module;
        caller = Some(LineRef {
            file,
            line: module.line(range.start),
        });
        if node.kind == FlameKind::Module {
            callee = module.text()[range].split('(').next();
        }
    }
    let visible = node
        .children
        .iter()
        .filter(|child| totals.share(&child.cost) >= MIN_FLAME_SHARE);
    FlameBox {
        name: match node.kind {
            FlameKind::Root => "all",
            FlameKind::OutsideModules => "outside any module",
            _ => &node.name,
        },
        kind: match node.kind {
            FlameKind::Module => "module",
            FlameKind::Root | FlameKind::OutsideModules | FlameKind::Function => "function",
            FlameKind::Operator => "operator",
        },
        cost: cost(totals, &node.cost),
        caller,
        callee,
        children: visible.map(|child| flame(hotspots, child)).collect(),
    }
}

#[derive(Serialize)]
struct FileData<'a> {
    path: &'a str,
    /// For a notebook, the line that marks each cell, with the cell's number.
    cells: &'a CellLines,
    places: Vec<PlaceData<'a>>,
}

/// What the side panel shows for an expression.
#[derive(Serialize)]
struct PlaceData<'a> {
    code: &'a str,
    precision: &'static str,
    own: CostData,
    inclusive: CostData,
    memory: Option<String>,
    sites: Vec<SiteData>,
    shared: Vec<String>,
    layers: Vec<NamedCost>,
    callees: Vec<CalleeData<'a>>,
}

#[derive(Serialize)]
struct SiteData {
    name: String,
    cost: CostData,
    details: Vec<String>,
}

#[derive(Serialize)]
struct CalleeData<'a> {
    name: &'a str,
    definition: LineRef,
    cost: CostData,
}

fn file_data<'a>(hotspots: &Hotspots<'_>, file: &'a HotFile<'_>) -> FileData<'a> {
    let totals = hotspots.totals();
    let places = file.expressions().map(|expression| {
        let place = expression.place;
        let sites = place.sites.iter().map(|site| SiteData {
            name: site_title(site),
            cost: cost(totals, &site.cost),
            details: site_details(site, totals),
        });
        let layers = expression
            .layers(hotspots.scale)
            .into_iter()
            .map(|layer| named_cost(totals, &layer.path, &layer.cost));
        let callees = place.callees.iter().map(|callee| CalleeData {
            name: &callee.name,
            definition: LineRef {
                file: callee.file_idx,
                line: callee.line,
            },
            cost: cost(totals, &callee.cost),
        });
        PlaceData {
            code: expression.code(),
            precision: place.precision.as_str(),
            own: cost(totals, &place.own()),
            inclusive: cost(totals, &place.inclusive),
            memory: file
                .costs
                .peak_memory
                .and_then(|peak| memory::describe(&place.inclusive.memory, peak)),
            sites: sites.collect(),
            shared: place
                .shared_kernels
                .iter()
                .map(|kernel| shared_kernel_line(kernel, totals))
                .collect(),
            layers: layers.collect(),
            callees: callees.collect(),
        }
    });
    FileData {
        path: short_path(&file.name),
        cells: file.module.cell_lines(),
        places: places.collect(),
    }
}

/// The source of one function that ran.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Listing<'a> {
    file: usize,
    name: &'a str,
    is_stale: bool,
    own: CostData,
    inclusive: CostData,
    lines: Vec<LineData<'a>>,
}

#[derive(Serialize)]
struct LineData<'a> {
    number: u32,
    pieces: Vec<Piece<'a>>,
    own: CostData,
    inclusive: CostData,
    findings: Vec<String>,
}

/// A stretch of a line, with the index in [`FileData::places`] of the innermost place around it.
#[derive(Serialize)]
struct Piece<'a>(&'a str, Option<usize>);

/// Only the functions that ran are listed, since a library's file has thousands of other lines. The
/// listings shade each expression's own cost, so they are ranked by their own cost too.
fn listings<'a>(results: &'a HotspotResults<'_>) -> Vec<Listing<'a>> {
    let hotspots = &results.hotspots;
    let files = hotspots.files.iter();
    let line_costs = files
        .map(|file| file.costs.lines(&file.module))
        .collect_vec();
    let functions =
        ranked(hotspots.scale, hotspots.functions(), |hot| hot.function.own).into_iter();
    functions
        .map(|hot| listing(results, hot, &line_costs[hot.file.idx]))
        .collect()
}

fn listing<'a>(
    results: &HotspotResults<'_>,
    hot: HotFunction<'a>,
    line_costs: &BTreeMap<u32, LineCost>,
) -> Listing<'a> {
    let totals = results.hotspots.totals();
    let HotFunction { file, function, .. } = hot;
    let module = &file.module;
    let places = file.costs.places.iter().enumerate();
    let places = places
        .filter(|(_, place)| place.function_idx == hot.idx)
        .collect_vec();
    // A file's top level has no header, and spans the file. Only the part with costs is listed.
    let extent = if function.header.length() == 0 {
        places
            .iter()
            .map(|(_, place)| place.range)
            .reduce(TextRange::cover)
            .unwrap_or_default()
    } else {
        function.range
    };
    let findings = results
        .findings_in(file)
        .into_group_map_by(|finding| module.line(finding.range.end));

    let mut lines = Vec::new();
    for number in module.line(extent.start)..=module.line(extent.end) {
        let line_cost = line_costs.get(&number).copied().unwrap_or_default();
        let ending_here = findings.get(&number).into_iter().flatten();
        lines.push(LineData {
            number,
            pieces: pieces(
                module.text(),
                module.lines().range(number, module.text()),
                &places,
            ),
            own: cost(totals, &line_cost.own),
            inclusive: cost(totals, &line_cost.inclusive),
            findings: ending_here
                .map(|finding| format!("{}: {}", finding.rule, finding.message))
                .collect(),
        });
    }
    Listing {
        file: file.idx,
        name: &function.name,
        is_stale: function.freshness == Freshness::Stale,
        own: cost(totals, &function.own),
        inclusive: cost(totals, &function.inclusive),
        lines,
    }
}

/// Cuts a line wherever one of the numbered `places` begins or ends. The line's indentation belongs
/// to none of the places.
fn pieces<'a>(text: &'a str, line: TextRange, places: &[(usize, &Place)]) -> Vec<Piece<'a>> {
    let places = places
        .iter()
        .filter(|(_, place)| place.range.touches(line))
        .collect_vec();
    let code_start = line.end - text[line].trim_start().len();
    let cuts = places
        .iter()
        .flat_map(|(_, place)| [place.range.start, place.range.end])
        .map(|offset| offset.clamp(code_start, line.end))
        .chain([line.start, code_start, line.end])
        .sorted()
        .dedup();

    let mut pieces = Vec::new();
    for (start, end) in cuts.tuple_windows() {
        let range = TextRange::new(start, end);
        let around = places
            .iter()
            .filter(|(_, place)| start >= code_start && place.range.contains(range));
        let innermost = around.min_by_key(|(_, place)| place.range.length());
        pieces.push(Piece(
            &text[range],
            innermost.map(|(place_idx, _)| *place_idx),
        ));
    }
    pieces
}
