//! Rebuilds Python frames from operators' call stacks, so that every format yields the same tree.

use foldhash::HashMap;

use crate::frame::Frame;
use crate::model::{Span, SpanId, SpanKind};
use crate::symbols::{Symbol, Symbols};

/// One entry of a call stack: a function, and the line that it was executing.
#[derive(Clone, Copy)]
struct Entry {
    function: Symbol,
    line: u32,
    /// Whether the function is part of `nn.Module.__call__`.
    calls_module: bool,
}

/// Inserts frames into a tree of spans in preorder. Consecutive spans share a frame if their stacks
/// agree down to that frame's call site.
pub(super) fn insert_frames(spans: &[Span], symbols: &mut Symbols) -> Vec<Span> {
    let mut stacks: HashMap<Symbol, Vec<Entry>> = HashMap::default();
    let mut builder = Builder::default();
    for span in spans {
        let stack = stacks
            .entry(span.stack)
            .or_insert_with(|| parse_stack(span.stack, symbols));
        builder.add(*span, stack);
    }
    builder.spans
}

/// Parses a call stack into its entries, the outermost first.
fn parse_stack(stack: Symbol, symbols: &mut Symbols) -> Vec<Entry> {
    let text = symbols
        .text(stack)
        .replace(r";\r\n", ";")
        .replace(r";\n", ";");
    let entry = |frame: Frame<'_>| Entry {
        function: symbols.intern(&format!("{}(0): {}", frame.path, frame.function)),
        line: frame.line.unwrap_or(0),
        calls_module: matches!(frame.function, "_call_impl" | "_wrapped_call_impl"),
    };
    text.rsplit(';')
        .filter_map(|frame| Frame::parse(frame.trim()))
        .map(entry)
        .collect()
}

#[derive(Default)]
struct Builder {
    spans: Vec<Span>,
    /// What became of each input span, by its old index.
    moved: Vec<Moved>,
    /// The path from the root to the last span added.
    open: Vec<SpanId>,
}

#[derive(Clone, Copy)]
struct Moved {
    new_id: SpanId,
    /// How many entries of a call stack already have a frame above the span.
    n_frames_above: usize,
}

impl Builder {
    fn add(&mut self, mut span: Span, stack: &[Entry]) {
        let mut level = 0;
        let mut n_above = 0;
        if let Some(parent) = span.parent() {
            let parent = self.moved[parent.index()];
            level = self
                .open
                .iter()
                .rposition(|&open| open == parent.new_id)
                .unwrap_or(0)
                + 1;
            n_above = parent.n_frames_above;
        }
        let entries = stack.get(n_above..).unwrap_or_default();
        let n_continued = self.n_continued(entries, level, span.thread);
        let mut call_line = 0;
        for (depth, entry) in entries.iter().enumerate() {
            if depth < n_continued {
                let frame = &mut self.spans[self.open[level].index()];
                frame.duration = frame.duration.max(span.end() - frame.start);
            } else {
                let frame = Span::new(
                    SpanKind::Frame,
                    entry.function,
                    span.thread,
                    span.start,
                    span.duration,
                );
                self.push(Span { call_line, ..frame }, level);
            }
            call_line = entry.line;
            level += 1;
        }
        span.call_line = call_line;
        let new_id = self.push(span, level);
        self.moved.push(Moved {
            new_id,
            n_frames_above: n_above.max(stack.len()),
        });
    }

    /// How many of `entries` continue the frames that are open from `level` on.
    fn n_continued(&self, entries: &[Entry], level: usize, thread: u32) -> usize {
        // `open` gives the function of the open frame at `depth`, if that frame is on `thread` and
        // was called from the line that `entries` gives.
        let open = |depth: usize| {
            let frame = &self.spans[self.open.get(level + depth)?.index()];
            let call_line = depth
                .checked_sub(1)
                .map_or(0, |caller| entries[caller].line);
            ((frame.call_line, frame.thread) == (call_line, thread)).then_some(frame.name)
        };
        let n_same = (0..entries.len())
            .take_while(|&depth| open(depth) == Some(entries[depth].function))
            .count();
        let is_other_function = n_same < entries.len() && open(n_same).is_some();
        if !is_other_function {
            return n_same;
        }
        // One call of a module runs one `forward`. If the same line now calls another function, a
        // new module call has begun, so the frames of `nn.Module.__call__` are new as well.
        let shared = entries[..n_same].iter().rev();
        n_same - shared.take_while(|entry| entry.calls_module).count()
    }

    fn push(&mut self, span: Span, level: usize) -> SpanId {
        self.open.truncate(level);
        let id = SpanId(self.spans.len() as u32);
        self.spans.push(Span {
            parent: self.open.last().copied().unwrap_or(SpanId::NONE),
            ..span
        });
        self.open.push(id);
        id
    }
}
