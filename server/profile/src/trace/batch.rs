//! Turns one chunk of the event array into compact records. Chunks are parsed in parallel, so a
//! batch numbers its own strings and threads. [`super::Trace::absorb`] later renumbers the strings
//! and threads for the whole trace.

use memchr::{memchr_iter, memmem, memrchr};

use super::event::{self, Event};
use super::scan::{Scanner, Stop, parse_signed, parse_unsigned, whole_part};
use super::{DeviceEvent, DeviceEventKind, Flow, FlowKind, LaunchCall};
use crate::compiler;
use crate::inputs::RawInputs;
use crate::memory::{Memory, MemoryEvent};
use crate::model::{Span, SpanKind};
use crate::signals::{HostEvent, HostEventKind, Signals, Transfer};
use crate::symbols::{FastSet, Symbol};
use crate::time::{Nanos, Picos};

#[derive(Default)]
pub(super) struct Batch<'a> {
    pub(super) texts: FastSet<(TextKind, &'a [u8])>,
    /// The `pid` and `tid` of each thread.
    pub(super) threads: FastSet<(&'a [u8], &'a [u8])>,
    pub(super) spans: Vec<(Span, RawInputs)>,
    pub(super) launches: Vec<LaunchCall>,
    pub(super) device_events: Vec<DeviceEvent>,
    pub(super) flows: Vec<Flow>,
    pub(super) memory_events: Vec<MemoryEvent>,
    pub(super) signals: Signals,
    pub(super) n_skipped: usize,
    pub(super) is_ascend: bool,
    pub(super) is_xpu: bool,
    /// The category of the last event, if the chunk has any.
    pub(super) last_category: Option<&'a [u8]>,
    pub(super) ending: Ending,
}

/// What a recorded string holds, which decides how it is decoded.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum TextKind {
    /// The contents of a JSON string, with its escapes still to be resolved.
    Name,
    /// A whole JSON value, which is kept as written.
    Json,
}

/// Where in the event array a chunk ends.
#[derive(Clone, Copy, Default)]
pub(super) enum Ending {
    #[default]
    BetweenEvents,
    /// The event at this offset continues in the next chunk.
    InsideEvent(usize),
    /// The array closed before this offset.
    Closed(usize),
}

impl<'a> Batch<'a> {
    pub(super) fn parse(chunk: &'a [u8]) -> Self {
        let mut batch = Self::default();
        // The empty string comes first, so that it is `Symbol::EMPTY` in every batch.
        batch.intern(TextKind::Name, b"");
        let mut scanner = Scanner::new(chunk);
        while let Ok(byte) = scanner.peek() {
            let start = scanner.position;
            scanner.position += 1;
            let event = match byte {
                b',' => continue,
                b']' => {
                    return Self {
                        ending: Ending::Closed(scanner.position),
                        ..batch
                    };
                }
                b'{' => Event::read(&mut scanner),
                _ => Err(Stop::Malformed),
            };
            match event {
                Ok(event) => batch.record(&event),
                Err(Stop::Incomplete) => {
                    return Self {
                        ending: Ending::InsideEvent(start),
                        ..batch
                    };
                }
                Err(Stop::Malformed) => {
                    batch.n_skipped += 1;
                    scanner.position = next_event(chunk, start + 1);
                }
            }
        }
        batch
    }

    fn record(&mut self, event: &Event<'a>) {
        self.last_category = Some(event.category);
        match event.phase {
            // Chrome's phases: `X` is an interval, `s` and `f` are the ends of an arrow, `C` is a
            // counter, `i` is an instant, and `M` is metadata.
            b"X" => self.record_interval(event),
            b"s" | b"f" => self.record_flow(event),
            b"C" if event.name == b"AI Core Freq" => {
                let megahertz = String::from_utf8_lossy(event.megahertz).parse();
                if let (Some(time), Ok(megahertz)) = (Nanos::parse_micros(event.ts), megahertz) {
                    self.signals.frequencies.push((time, megahertz));
                }
            }
            b"i" if event.name == b"[memory]" => self.record_memory(event),
            b"M" => self.is_ascend |= matches!(event.label, b"Ascend Hardware" | b"CANN"),
            _ => {}
        }
    }

    fn record_interval(&mut self, event: &Event<'a>) {
        let Some(start) = Nanos::parse_micros(event.ts) else {
            self.n_skipped += 1;
            return;
        };
        let exact = Picos::parse_micros(event.dur).unwrap_or_default();
        let duration = exact.rounded().max(Nanos::ZERO);
        match event.category {
            b"cpu_op" | b"Operator" => self.record_operator(event, start, duration),
            b"python_function" => self.record_python_call(event, start, duration),
            // The legacy autograd profiler writes no categories.
            b"" if event.pid == b"CPU functions" => self.record_operator(event, start, duration),
            b"user_annotation"
                if event.name.starts_with(b"gloo:") || event.name.starts_with(b"mpi:") =>
            {
                self.record_host_collective(event, start, duration);
            }
            b"user_annotation" => {
                // A user's own range may be named like a generated kernel, but is none.
                let kind =
                    compiler::span_kind(event.name).filter(|&kind| kind != SpanKind::Generated);
                let span = self.span(
                    kind.unwrap_or(SpanKind::Range),
                    event.name,
                    event,
                    start,
                    duration,
                );
                self.spans.push((span, RawInputs::default()));
            }
            b"cuda_runtime" | b"cuda_driver" | b"Runtime" | b"xpu_runtime" | b"xpu_driver" => {
                self.record_launch(event, start, duration);
            }
            _ => match device_event_kind(event) {
                Some(kind) => self.record_device_event(kind, event, start, exact),
                None => self.record_signal(event, start, duration),
            },
        }
    }

    fn record_memory(&mut self, event: &Event<'a>) {
        let is_on_host = event.device_type == b"0";
        let total = parse_unsigned(event.total_allocated);
        let peak = if is_on_host {
            &mut self.signals.peak_host_memory
        } else {
            &mut self.signals.peak_device_memory
        };
        *peak = total.max(*peak);

        // Before torch 1.10 an event has no address, so a release cannot be tied to its block.
        let time = Nanos::parse_micros(event.ts);
        let address = parse_signed(event.address);
        let bytes =
            parse_signed(event.allocated).filter(|bytes| bytes.abs() < Memory::MAX_BLOCK_BYTES);
        let (Some(time), Some(address), Some(bytes)) = (time, address, bytes) else {
            return;
        };
        let memory_event = MemoryEvent {
            time,
            bytes,
            address: address as u64,
            total: total.unwrap_or(0),
            thread: self.thread(event),
            device: (!is_on_host).then(|| parse_unsigned(event.device_id).unwrap_or(0) as u16),
        };
        self.memory_events.push(memory_event);
    }

    fn record_launch(&mut self, event: &Event<'a>, start: Nanos, duration: Nanos) {
        self.is_xpu |= event.category.starts_with(b"xpu");
        let Some(correlation) = parse_unsigned(event.correlation) else {
            return;
        };
        let launch = LaunchCall {
            name: self.intern(TextKind::Name, event.name),
            thread: self.thread(event),
            start,
            duration,
            correlation,
        };
        self.launches.push(launch);
    }

    fn record_device_event(
        &mut self,
        kind: DeviceEventKind,
        event: &Event<'a>,
        start: Nanos,
        duration: Picos,
    ) {
        let device_event = DeviceEvent {
            kind,
            name: self.intern(TextKind::Name, event.name),
            task_type: self.intern(TextKind::Name, event.task_type),
            start,
            duration,
            correlation: parse_unsigned(event.correlation),
        };
        self.device_events.push(device_event);
    }

    /// Records a gloo or MPI collective. Such a collective overlaps the operators of the thread
    /// that the trace lists it on, so the collective gets a thread of its own.
    fn record_host_collective(&mut self, event: &Event<'a>, start: Nanos, duration: Nanos) {
        let thread = self.threads.insert_full((b"collectives", event.tid)).0 as u32;
        let name = self.intern(TextKind::Name, event.name);
        self.spans.push((
            Span::new(SpanKind::Operator, name, thread, start, duration),
            RawInputs::default(),
        ));
    }

    fn record_signal(&mut self, event: &Event<'a>, start: Nanos, duration: Nanos) {
        if !event.transport.is_empty()
            && let Some(n_bytes) = parse_unsigned(event.n_bytes)
        {
            let transfers = self.signals.transfers.get_or_insert_default();
            if event.transport == b"SDMA" && event.link != b"ON_CHIP" {
                transfers.push(Transfer {
                    start,
                    duration,
                    n_bytes,
                });
            }
            return;
        }
        let kind = match event.category {
            b"GC" => Some(HostEventKind::GarbageCollection),
            _ => HostEventKind::of_runtime_call(event.name),
        };
        if let Some(kind) = kind {
            let name = self.intern(TextKind::Name, event.name);
            let thread = self.thread(event);
            self.signals.events.push(HostEvent {
                kind,
                name,
                thread,
                start,
                duration,
            });
        }
    }

    fn record_operator(&mut self, event: &Event<'a>, start: Nanos, duration: Nanos) {
        let sequence = parse_unsigned(event.sequence);
        let forward_thread = parse_unsigned(event.forward_thread).unwrap_or(0);
        let kind = operator_kind(event.name, sequence.is_some(), forward_thread > 0);
        let span = Span {
            link: sequence.map_or(Span::NO_LINK, |number| number as u32),
            forward_thread: forward_thread as u8,
            stack: self.intern(TextKind::Name, event.stack),
            ..self.span(kind, event.name, event, start, duration)
        };
        let inputs = RawInputs {
            dims: self.intern(TextKind::Json, event.dims),
            types: self.intern(TextKind::Json, event.types),
            values: self.intern(TextKind::Json, event.values),
            strides: self.intern(TextKind::Json, event.strides),
        };
        // Only torch_npu writes its lists as strings, and its stacks with `;\r\n`. If a trace is
        // cut before the device's events, nothing else shows that it came from Ascend.
        self.is_ascend |=
            event.types.starts_with(b"\"") || memmem::find(event.stack, br";\r\n").is_some();
        self.spans.push((span, inputs));
    }

    fn record_python_call(&mut self, event: &Event<'a>, start: Nanos, duration: Nanos) {
        let (kind, name) = python_call(event.name);
        let line = memrchr(b':', event.call_from)
            .and_then(|colon| parse_unsigned(&event.call_from[colon + 1..]));
        let call_line = line.and_then(|line| u32::try_from(line).ok()).unwrap_or(0);
        let span = Span {
            call_line,
            ..self.span(kind, name, event, start, duration)
        };
        self.spans.push((span, RawInputs::default()));
    }

    fn record_flow(&mut self, event: &Event<'a>) {
        let kind = match (event.category, event.phase) {
            (b"fwdbwd" | b"forward_backward", b"s") => FlowKind::Forward,
            (b"fwdbwd" | b"forward_backward", _) => FlowKind::Backward,
            (b"async_npu", b"s") => FlowKind::NpuLaunch,
            (b"async_npu", _) => FlowKind::NpuTask,
            _ => return,
        };
        self.is_ascend |= kind == FlowKind::NpuLaunch;
        if let (Some(id), Some(time)) = (parse_unsigned(event.id), Nanos::parse_micros(event.ts)) {
            let thread = self.thread(event);
            self.flows.push(Flow {
                kind,
                id,
                thread,
                time,
            });
        }
    }

    fn span(
        &mut self,
        kind: SpanKind,
        name: &'a [u8],
        event: &Event<'a>,
        start: Nanos,
        duration: Nanos,
    ) -> Span {
        Span::new(
            kind,
            self.intern(TextKind::Name, name),
            self.thread(event),
            start,
            duration,
        )
    }

    fn intern(&mut self, kind: TextKind, text: &'a [u8]) -> Symbol {
        if text.is_empty() && !self.texts.is_empty() {
            return Symbol::EMPTY;
        }
        Symbol(self.texts.insert_full((kind, text)).0 as u32)
    }

    fn thread(&mut self, event: &Event<'a>) -> u32 {
        self.threads
            .insert_full((whole_part(event.pid), whole_part(event.tid)))
            .0 as u32
    }
}

/// The offset of the first event at or after `from`, or the chunk's length if there is none.
fn next_event(chunk: &[u8], from: usize) -> usize {
    memchr_iter(b'{', &chunk[from..])
        .map(|offset| from + offset)
        .find(|&brace| event::starts_at(chunk, brace))
        .unwrap_or(chunk.len())
}

/// What `event` did on the device, or `None` if it happened on the host.
fn device_event_kind(event: &Event<'_>) -> Option<DeviceEventKind> {
    match event.category {
        b"kernel" if !event.collective.is_empty() => Some(DeviceEventKind::Collective),
        b"kernel" | b"Kernel" => Some(DeviceEventKind::Kernel),
        b"gpu_memcpy" | b"gpu_memset" | b"Memcpy" | b"Memset" => Some(DeviceEventKind::Copy),
        b"" if !event.task_type.is_empty() || event.name.starts_with(b"hcom_") => {
            Some(DeviceEventKind::NpuTask)
        }
        _ => None,
    }
}

/// The kind and the bare name of a Python event.
pub(crate) fn python_call(name: &[u8]) -> (SpanKind, &[u8]) {
    if let Some(instance) = name.strip_prefix(b"nn.Module: ") {
        (SpanKind::Module, instance)
    } else if let Some(description) = name.strip_prefix(b"<built-in ") {
        // The description reads `method pow of Tensor object at 0x7f..>`. Only `pow` is kept,
        // because the address would make every name distinct.
        let mut words = description.split(|byte| b" >".contains(byte));
        (SpanKind::Builtin, words.nth(1).unwrap_or_default())
    } else {
        (SpanKind::Frame, name)
    }
}

/// Classifies an event of the operators' category, which also holds autograd nodes, compiled
/// regions and, in some formats, users' ranges.
pub(crate) fn operator_kind(name: &[u8], has_sequence: bool, has_forward_thread: bool) -> SpanKind {
    if name.starts_with(b"aten::") {
        SpanKind::Operator
    } else if has_forward_thread
        || name.starts_with(b"autograd::engine::")
        || name.starts_with(b"torch::autograd::")
    {
        SpanKind::Backward
    } else if let Some(kind) = compiler::span_kind(name) {
        kind
    } else if memmem::find(name, b"::").is_some() && !name.contains(&b' ') {
        SpanKind::Operator
    } else if has_sequence {
        SpanKind::Function
    } else {
        SpanKind::Range
    }
}
