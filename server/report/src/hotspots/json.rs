//! The hotspots as JSON.

use hotfuse_attribution::{Cost, Footprint, Freshness, Label, Site, Submodule};
use hotfuse_engine::hotspots::{HotExpression, HotFile, HotFunction, HotspotResults, Hotspots};
use hotfuse_profile::Argument;
use hotfuse_syntax::TextRange;
use hotfuse_workspace::HotLibrary;
use indexmap::IndexMap;
use serde::Serialize;

use crate::finding_json::{FindingJson, RangeJson};
use crate::json_document;
use crate::memory::part_key;
use crate::site::label_name;
use crate::summary_json::SummaryJson;

pub fn json(results: &HotspotResults<'_>) -> String {
    let hotspots = &results.hotspots;
    let findings = results
        .findings()
        .map(|hot| FindingJson::in_file(hot.in_file, hot.finding));
    json_document(&HotspotsJson {
        summary: SummaryJson::new(&results.overview(), hotspots.attribution),
        memory: memory(hotspots),
        sites: hotspots
            .sites()
            .into_iter()
            .map(|found| site(hotspots, found))
            .collect(),
        calls: hotspots
            .calls()
            .into_iter()
            .map(|caller| call(hotspots, caller))
            .collect(),
        functions: hotspots
            .functions()
            .into_iter()
            .map(|hot| function(hotspots, hot))
            .collect(),
        layers: hotspots.layers().into_iter().map(layer).collect(),
        unplaced: unplaced(hotspots),
        unchecked_files: hotspots.libraries.iter().map(library).collect(),
        findings: findings.collect(),
    })
}

#[derive(Serialize)]
struct HotspotsJson<'a> {
    summary: SummaryJson<'a>,
    memory: Option<MemoryJson>,
    sites: Vec<SiteJson<'a>>,
    calls: Vec<CallJson<'a>>,
    functions: Vec<FunctionJson<'a>>,
    layers: Vec<LayerJson<'a>>,
    unplaced: Vec<OperatorJson<'a>>,
    unchecked_files: Vec<LibraryJson<'a>>,
    findings: Vec<FindingJson<'a>>,
}

#[derive(Serialize)]
struct MemoryJson {
    #[serde(flatten)]
    totals: FootprintJson,
    /// Bytes by the part's key. They add up to `peak_bytes`.
    peak_parts: IndexMap<&'static str, u64>,
    peak_step: Option<u64>,
    out_of_memory: Option<String>,
}

fn memory(hotspots: &Hotspots<'_>) -> Option<MemoryJson> {
    let memory = hotspots.memory().ok()?;
    let whole = Footprint {
        at_peak: memory.peak,
        ..memory.operators
    };
    let parts = hotspots.peak_parts().into_iter();
    Some(MemoryJson {
        totals: footprint(hotspots, whole),
        peak_parts: parts
            .map(|(part, n_bytes)| (part_key(part), n_bytes))
            .collect(),
        peak_step: memory.step,
        out_of_memory: hotspots
            .run
            .process()
            .and_then(|process| process.out_of_memory.clone()),
    })
}

/// Each figure is null for a profile without allocation events.
#[derive(Serialize)]
struct FootprintJson {
    saved_bytes: Option<u64>,
    backward_start_bytes: Option<u64>,
    peak_bytes: Option<u64>,
}

fn footprint(hotspots: &Hotspots<'_>, footprint: Footprint) -> FootprintJson {
    let measured = |n_bytes| hotspots.memory().ok().map(|_| n_bytes);
    FootprintJson {
        saved_bytes: measured(footprint.saved),
        backward_start_bytes: measured(footprint.at_backward),
        peak_bytes: measured(footprint.at_peak),
    }
}

#[derive(Serialize)]
struct LocationJson<'a> {
    path: &'a str,
    #[serde(flatten)]
    range: RangeJson,
}

fn location<'a>(file: &'a HotFile<'_>, range: TextRange) -> LocationJson<'a> {
    LocationJson {
        path: &file.name,
        range: RangeJson::new(&file.module, range),
    }
}

/// The function that an expression is in, and how far its cost could be narrowed down.
#[derive(Serialize)]
struct ContextJson<'a> {
    precision: &'static str,
    function: &'a str,
    stale: bool,
}

fn context(expression: HotExpression<'_>) -> ContextJson<'_> {
    let function = expression.function();
    ContextJson {
        precision: expression.place.precision.as_str(),
        function: &function.name,
        stale: function.freshness == Freshness::Stale,
    }
}

#[derive(Serialize)]
struct OperatorJson<'a> {
    op: &'a str,
    calls: u64,
    forward_us: f64,
    backward_us: f64,
    host_us: f64,
    copy_us: f64,
    idle_us: f64,
    kernels: u64,
    label: Option<&'static str>,
    #[serde(flatten)]
    memory: FootprintJson,
}

fn operator<'a>(
    hotspots: &Hotspots<'_>,
    op: &'a str,
    calls: u64,
    label: Option<Label>,
    cost: &Cost,
) -> OperatorJson<'a> {
    OperatorJson {
        op,
        calls,
        forward_us: cost.forward.as_micros(),
        backward_us: cost.backward.as_micros(),
        host_us: cost.host.as_micros(),
        copy_us: cost.copy.as_micros(),
        idle_us: cost.idle.as_micros(),
        kernels: cost.n_kernels,
        label: label.map(label_name),
        memory: footprint(hotspots, cost.memory),
    }
}

fn unplaced<'a>(hotspots: &'a Hotspots<'_>) -> Vec<OperatorJson<'a>> {
    let mut operators = Vec::new();
    for found in hotspots.unplaced() {
        operators.push(operator(
            hotspots,
            &found.op,
            found.n_calls,
            found.label,
            &found.cost,
        ));
    }
    let backlog = hotspots.totals().backlog;
    if backlog.n_kernels > 0 {
        operators.push(operator(
            hotspots,
            "(launched before the first step)",
            0,
            None,
            &backlog,
        ));
    }
    operators
}

#[derive(Serialize)]
struct SiteJson<'a> {
    #[serde(flatten)]
    location: LocationJson<'a>,
    #[serde(flatten)]
    operator: OperatorJson<'a>,
    inputs: Vec<InputsJson<'a>>,
    shared_with: Vec<SharerJson<'a>>,
    #[serde(flatten)]
    context: ContextJson<'a>,
}

/// Another expression of a generated kernel.
#[derive(Serialize)]
struct SharerJson<'a> {
    path: &'a str,
    line: u32,
    function: &'a str,
    code: &'a str,
}

/// One set of arguments, and how often the operator ran with it.
#[derive(Serialize)]
struct InputsJson<'a> {
    calls: u64,
    arguments: Vec<Option<ArgumentJson<'a>>>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum ArgumentJson<'a> {
    Tensor { shape: &'a [i64], dtype: String },
    Scalar { value: Option<&'a str> },
}

fn site<'a>(
    hotspots: &'a Hotspots<'_>,
    (expression, site): (HotExpression<'a>, &'a Site),
) -> SiteJson<'a> {
    let recorded = site
        .inputs
        .iter()
        .filter(|(arguments, _)| !arguments.is_empty());
    let inputs = recorded.map(|(arguments, n_calls)| InputsJson {
        calls: *n_calls,
        arguments: arguments.iter().map(argument).collect(),
    });
    let sharers = site.shared_with.iter().map(|sharer| SharerJson {
        path: &hotspots.files[sharer.file_idx].name,
        line: sharer.line,
        function: &sharer.function,
        code: &sharer.code,
    });
    SiteJson {
        location: location(expression.file, expression.place.range),
        operator: operator(hotspots, &site.op, site.n_calls, site.label, &site.cost),
        inputs: inputs.collect(),
        shared_with: sharers.collect(),
        context: context(expression),
    }
}

fn argument(argument: &Argument) -> Option<ArgumentJson<'_>> {
    match argument {
        Argument::Tensor(tensor) => Some(ArgumentJson::Tensor {
            shape: &tensor.shape,
            dtype: tensor.dtype.to_string(),
        }),
        Argument::Scalar(value) => Some(ArgumentJson::Scalar {
            value: value.as_deref(),
        }),
        Argument::Tensors(_) | Argument::Other => None,
    }
}

#[derive(Serialize)]
struct CallJson<'a> {
    #[serde(flatten)]
    location: LocationJson<'a>,
    self_us: f64,
    inclusive_us: f64,
    callees: Vec<CalleeJson<'a>>,
    #[serde(flatten)]
    context: ContextJson<'a>,
}

#[derive(Serialize)]
struct CalleeJson<'a> {
    path: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    cell: Option<u32>,
    line: u32,
    function: &'a str,
    inclusive_us: f64,
}

fn call<'a>(hotspots: &'a Hotspots<'_>, caller: HotExpression<'a>) -> CallJson<'a> {
    let callees = caller.place.callees.iter().map(|callee| {
        let file = &hotspots.files[callee.file_idx];
        let shown = file.module.cell_lines().shown(callee.line);
        CalleeJson {
            path: &file.name,
            cell: shown.cell,
            line: shown.line,
            function: &callee.name,
            inclusive_us: callee.cost.total().as_micros(),
        }
    });
    CallJson {
        location: location(caller.file, caller.place.range),
        self_us: caller.place.own().total().as_micros(),
        inclusive_us: caller.place.inclusive.total().as_micros(),
        callees: callees.collect(),
        context: context(caller),
    }
}

#[derive(Serialize)]
struct FunctionJson<'a> {
    #[serde(flatten)]
    location: LocationJson<'a>,
    function: &'a str,
    self_us: f64,
    inclusive_us: f64,
    /// The memory of the function and of what it calls.
    #[serde(flatten)]
    memory: FootprintJson,
    stale: bool,
}

fn function<'a>(hotspots: &Hotspots<'_>, hot: HotFunction<'a>) -> FunctionJson<'a> {
    FunctionJson {
        location: location(hot.file, hot.function.header),
        function: &hot.function.name,
        self_us: hot.function.own.total().as_micros(),
        inclusive_us: hot.function.inclusive.total().as_micros(),
        memory: footprint(hotspots, hot.function.inclusive.memory),
        stale: hot.function.freshness == Freshness::Stale,
    }
}

#[derive(Serialize)]
struct LayerJson<'a> {
    #[serde(flatten)]
    location: LocationJson<'a>,
    layer: &'a str,
    inclusive_us: f64,
}

fn layer<'a>((call, layer): (HotExpression<'a>, &'a Submodule)) -> LayerJson<'a> {
    LayerJson {
        location: location(call.file, call.place.range),
        layer: &layer.path,
        inclusive_us: layer.cost.total().as_micros(),
    }
}

#[derive(Serialize)]
struct LibraryJson<'a> {
    path: &'a str,
    installed: Option<String>,
    cost_us: f64,
}

fn library<'a>(library: &HotLibrary<'a>) -> LibraryJson<'a> {
    LibraryJson {
        path: library.recorded,
        installed: library
            .installed
            .as_ref()
            .map(|path| path.display().to_string()),
        cost_us: library.cost.total().as_micros(),
    }
}
