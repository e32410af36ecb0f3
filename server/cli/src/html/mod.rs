//! The hotspots as one self-contained page.
//!
//! All text from source and profiles travels as JSON, and the script sets it as text, never as markup.

use hotfuse_workspace::attribution::{Cost, Flame, FlameKind, Freshness, Place, Totals};
use hotfuse_workspace::syntax::TextRange;
use hotfuse_workspace::{Overview, part_key};
use serde_json::{Value, json};

use crate::hotspots::{HotFile, Hotspots};
use crate::table::short_path;

const PAGE: &str = include_str!("page.html");
const STYLE: &str = include_str!("page.css");
const SCRIPT: &str = include_str!("page.js");
/// Narrower nodes could not be seen at any zoom that a reader would reach.
const MIN_FLAME_SHARE: f64 = 1e-5;

pub(crate) fn page(hotspots: &Hotspots<'_>) -> String {
    let run = &hotspots.profiled.run;
    let scale = hotspots.scale;
    let attribution = &hotspots.profiled.placed.attribution;
    let unplaced = attribution
        .unplaced
        .iter()
        .filter(|operator| operator.cost.compute().0 > 0);
    let libraries = hotspots.libraries.iter().map(|library| {
        json!({ "name": library.installed.as_deref().unwrap_or(library.recorded), "cost": cost(scale, &library.cost) })
    });
    let overview = &hotspots.opening.overview;
    let account = overview.account.iter().map(|row| {
        json!({ "key": part_key(row.part), "name": row.name, "time": row.time.to_string(), "percent": row.percent(), "share": row.share })
    });
    let first = hotspots.opening.first().map(|(action, place)| {
        let place = action
            .place
            .zip(place)
            .map(|((file_idx, _), (_, line))| json!({ "file": file_idx, "line": line }));
        json!({ "problem": action.problem, "remedy": action.remedy, "place": place })
    });
    let data = json!({
        // Only the name: a page gets passed around, and a path tells of its machine.
        "title": run.path.file_name().unwrap_or_default().to_string_lossy(),
        "description": run.description(),
        "period": scale.period(),
        "headline": overview.headline,
        "account": account.collect::<Value>(),
        "phases": overview.phases,
        "first": first.collect::<Value>(),
        "nothingToDo": Overview::NOTHING_TO_DO,
        "overview": ([hotspots.totals(), run.warnings.clone()].concat()),
        "flame": flame(hotspots, &attribution.flame),
        "files": hotspots.files.iter().map(|file| source(scale, file)).collect::<Value>(),
        "unplaced": unplaced.map(|operator| json!({ "name": operator.op, "cost": cost(scale, &operator.cost) })).collect::<Value>(),
        "libraries": libraries.collect::<Value>(),
    });
    // Without `<`, nothing in the data can end its script element. The data goes in last, so that it is
    // never searched for a placeholder.
    let data = data.to_string().replace('<', "\\u003c");
    PAGE.replace("/* style */", STYLE)
        .replace("/* script */", SCRIPT)
        .replacen("\"data\"</script>", &format!("{data}</script>"), 1)
}

fn cost(scale: Totals, cost: &Cost) -> Value {
    json!({ "time": scale.per_step(cost.compute()).to_string(), "percent": scale.percent(cost), "share": scale.share(cost) })
}

fn flame(hotspots: &Hotspots<'_>, node: &Flame) -> Value {
    let caller = node.caller.map(|(file_idx, range)| {
        let module = hotspots.files[file_idx].module;
        let callee = module.text()[range]
            .split('(')
            .next()
            .filter(|_| node.kind == FlameKind::Module);
        json!({ "file": file_idx, "line": module.line(range.start), "callee": callee })
    });
    let children = node
        .children
        .iter()
        .filter(|child| hotspots.scale.share(&child.cost) >= MIN_FLAME_SHARE);
    json!({
        "name": node.name,
        "kind": format!("{:?}", node.kind).to_lowercase(),
        "cost": cost(hotspots.scale, &node.cost),
        "caller": caller,
        "children": children.map(|child| flame(hotspots, child)).collect::<Value>(),
    })
}

/// Only the functions that ran are included: a library's file has thousands of lines that did not.
fn source(scale: Totals, file: &HotFile<'_>) -> Value {
    let module = file.module;
    let costs = file.costs;
    let line_costs = file.costs.lines(file.module);
    let functions = costs.functions.iter().enumerate().map(|(function_idx, function)| {
        let places = || costs.places.iter().enumerate().filter(move |(_, place)| place.function_idx == function_idx);
        let extent = match function.header.length() {
            0 => places().map(|(_, place)| place.range).reduce(TextRange::cover).unwrap_or_default(),
            _ => function.range,
        };
        let lines = (module.line(extent.start)..=module.line(extent.end)).map(|number| {
            let range = module.lines().range(number, module.text());
            let line = line_costs.get(&number).copied().unwrap_or_default();
            let notes = file.findings.iter().filter(|finding| module.line(finding.range.end) == number);
            json!({
                "number": number,
                "pieces": pieces(module.text(), range, places().filter(|(_, place)| place.range.touches(range)).collect()),
                "own": cost(scale, &line.own),
                "inclusive": cost(scale, &line.inclusive),
                "findings": notes.map(|finding| format!("{}: {}", finding.rule, finding.message)).collect::<Value>(),
            })
        });
        json!({
            "name": function.name,
            "isStale": function.freshness == Freshness::Stale,
            "own": cost(scale, &function.own),
            "inclusive": cost(scale, &function.inclusive),
            "lines": lines.collect::<Value>(),
        })
    });
    let places = costs.places.iter().map(|place| {
        let callees = place.callees.iter().map(|callee| {
            json!({ "name": callee.name, "file": callee.file_idx, "line": callee.line, "cost": cost(scale, &callee.cost) })
        });
        let sites = place.sites.iter().map(|site| {
            json!({ "name": site.title(), "cost": cost(scale, &site.cost), "details": site.details(scale) })
        });
        json!({
            "code": &module.text()[place.range],
            "precision": place.precision.as_str(),
            "own": cost(scale, &place.own()),
            "inclusive": cost(scale, &place.inclusive),
            "sites": sites.collect::<Value>(),
            "layers": place.submodules.iter().map(|layer| json!({ "name": layer.path, "cost": cost(scale, &layer.cost) })).collect::<Value>(),
            "callees": callees.collect::<Value>(),
        })
    });
    json!({ "path": short_path(file.path), "functions": functions.collect::<Value>(), "places": places.collect::<Value>() })
}

/// Cuts a line into runs of text, each with the index of the innermost place that covers it.
fn pieces(text: &str, line: TextRange, places: Vec<(usize, &Place)>) -> Value {
    let code_start = line.end - text[line].trim_start().len();
    let bounds = places
        .iter()
        .flat_map(|(_, place)| [place.range.start, place.range.end]);
    let mut cuts: Vec<_> = bounds
        .map(|at| at.clamp(code_start, line.end))
        .chain([line.start, code_start, line.end])
        .collect();
    cuts.sort_unstable();
    cuts.dedup();
    let piece = |ends: &[usize]| {
        let range = TextRange::new(ends[0], ends[1]);
        let around = places
            .iter()
            .filter(|(_, place)| place.range.contains(range) && range.start >= code_start);
        json!([
            &text[range],
            around
                .min_by_key(|(_, place)| place.range.length())
                .map(|(index, _)| index)
        ])
    };
    cuts.windows(2).map(piece).collect()
}
