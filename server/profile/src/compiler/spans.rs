//! Recognises the compiler's events in a trace.

use foldhash::HashMap;

use crate::frame::Frame;
use crate::model::{Profile, Span, SpanKind};
use crate::symbols::{Symbol, Symbols};
use crate::time::Nanos;

const REGION: &str = "Torch-Compiled Region";
const GRAPH_CALL: &str = "## Call CompiledFxGraph";
const MARKER: &str = "inductor_provenance:";

/// An event that names the launch which follows it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Marker {
    pub(super) thread: u32,
    pub(super) time: Nanos,
    name: Symbol,
}

impl Marker {
    /// The launch as the log names it, such as `extern_kernels.mm:4`.
    pub(super) fn launch<'a>(&self, profile: &'a Profile) -> &'a str {
        profile.text(self.name).trim_start_matches(MARKER)
    }
}

/// The kind of an event with this name, if the compiler or its code made the event.
pub(crate) fn span_kind(name: &[u8]) -> Option<SpanKind> {
    let starts_with = |prefix: &str| name.starts_with(prefix.as_bytes());
    let is_compiling = name.ends_with(b"(dynamo_timed)")
        || matches!(name, b"entire_frame_compile" | b"entire_backward_compile");
    if is_compiling {
        Some(SpanKind::Compilation)
    } else if [REGION, GRAPH_CALL, "CompiledFunction"]
        .into_iter()
        .any(starts_with)
    {
        Some(SpanKind::Compiled)
    } else if str::from_utf8(name).is_ok_and(|name| is_generated(kernel_name(name))) {
        Some(SpanKind::Generated)
    } else {
        None
    }
}

pub(super) fn is_generated(kernel: &str) -> bool {
    kernel.starts_with("triton_") || kernel.starts_with("cpp_")
}

/// A kernel's name without the `graph_0_` that a CPU's kernels get in a trace.
pub(super) fn kernel_name(event: &str) -> &str {
    let unnumbered = event
        .strip_prefix("graph_")
        .map(|rest| rest.trim_start_matches(|c: char| c.is_ascii_digit()));
    unnumbered
        .and_then(|rest| rest.strip_prefix('_'))
        .unwrap_or(event)
}

pub(super) fn is_region(name: &str) -> bool {
    name.starts_with(REGION)
}

/// What follows a region's name: `2/1` is the second compilation of the third function.
pub(super) fn region_id(name: &str) -> Option<&str> {
    Some(name.strip_prefix(REGION)?.strip_prefix(':')?.trim())
}

/// The key under which Inductor caches the graph that an event calls.
pub(super) fn graph_key(name: &str) -> Option<&str> {
    let key = name.strip_prefix(GRAPH_CALL)?.trim_matches([' ', '#']);
    (key != "None").then_some(key)
}

pub(crate) fn is_marker(name: &str) -> bool {
    name.starts_with(MARKER)
}

/// Marks the compiler's own Python frame as compilation. It lasts longer than the compiler's ranges.
pub(crate) fn classify_python(spans: &mut [Span], symbols: &Symbols) {
    let is_compiler =
        |frame: Frame<'_>| frame.function == "_compile" && frame.path.ends_with("convert_frame.py");
    let mut known = HashMap::default();
    for span in spans.iter_mut().filter(|span| span.kind == SpanKind::Frame) {
        let frame = || Frame::parse(symbols.text(span.name)).is_some_and(is_compiler);
        if *known.entry(span.name).or_insert_with(frame) {
            span.kind = SpanKind::Compilation;
        }
    }
}

/// Drops what ran inside a compilation, such as operators on fake tensors. `spans` are in preorder.
pub(crate) fn drop_compilers_work(spans: &mut Vec<Span>) {
    let mut compiling: Option<Span> = None;
    spans.retain(|span| {
        if compiling.is_some_and(|outer| outer.thread == span.thread && span.start < outer.end()) {
            // The launches of autotuning have kernels, which still count.
            return span.kind == SpanKind::Launch;
        }
        compiling = (span.kind == SpanKind::Compilation).then_some(*span);
        true
    });
}

/// Takes the markers out of `spans`, which are in preorder and hold no other ranges.
pub(crate) fn take_markers(spans: &mut Vec<Span>, symbols: &Symbols) -> Vec<Marker> {
    let markers = spans.extract_if(.., |span| {
        span.kind == SpanKind::Range && is_marker(symbols.text(span.name))
    });
    markers
        .map(|span| Marker {
            thread: span.thread,
            time: span.start,
            name: span.name,
        })
        .collect()
}

/// Takes the hashes and counters out of names, so that two runs name the same work alike.
pub(super) fn shorten_names(profile: &mut Profile) {
    let symbols = &mut profile.symbols;
    let mut shortened = HashMap::default();
    for span in &mut profile.spans {
        if !matches!(span.kind, SpanKind::Compiled | SpanKind::Generated) {
            continue;
        }
        span.name = *shortened.entry(span.name).or_insert_with(|| {
            let name = symbols.text(span.name);
            let short = if name.starts_with(GRAPH_CALL) {
                "CompiledFxGraph"
            } else {
                kernel_name(name)
            };
            let short = short.to_owned();
            symbols.intern(&short)
        });
    }
}
