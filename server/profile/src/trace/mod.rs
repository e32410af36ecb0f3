//! Reads Chrome trace JSON, which both Kineto and torch_npu write, into flat lists of the events
//! that hotfuse uses.

mod batch;
mod chunks;
mod event;
mod scan;
mod stream;

use std::path::Path;

pub(crate) use self::batch::{operator_kind, python_call};

use self::batch::{Batch, TextKind};
use crate::bytes::{self, TextCache};
use crate::error::{Cause, Error};
use crate::inputs::{InputsTable, RawInputs};
use crate::memory::MemoryEvent;
use crate::model::Span;
use crate::monitor::Monitor;
use crate::signals::{HostEvent, Signals};
use crate::symbols::{FastSet, Symbol, Symbols};
use crate::time::{Nanos, Picos};

/// Events in file order, not yet nested or joined.
#[derive(Default)]
pub(crate) struct Trace {
    pub(crate) symbols: Symbols,
    pub(crate) inputs: InputsTable,
    /// The `pid` and `tid` of each thread. An event's `thread` is an index into this set.
    pub(crate) threads: FastSet<(Symbol, Symbol)>,
    pub(crate) spans: Vec<Span>,
    pub(crate) launches: Vec<LaunchCall>,
    pub(crate) device_events: Vec<DeviceEvent>,
    pub(crate) flows: Vec<Flow>,
    pub(crate) memory_events: Vec<MemoryEvent>,
    pub(crate) signals: Signals,
    pub(crate) rank: Option<u32>,
    pub(crate) torch_version: Option<String>,
    pub(crate) is_ascend: bool,
    pub(crate) is_xpu: bool,
    pub(crate) is_cut_short: bool,
    /// Whether the last event that was read is one of Python's.
    pub(crate) ends_in_python: bool,
    /// How many damaged events were skipped.
    n_skipped: usize,
}

/// A call into the device's runtime.
pub(crate) struct LaunchCall {
    pub(crate) name: Symbol,
    pub(crate) thread: u32,
    pub(crate) start: Nanos,
    pub(crate) duration: Nanos,
    /// The id that the device's events carry if this call launched them.
    pub(crate) correlation: u64,
}

pub(crate) struct DeviceEvent {
    pub(crate) kind: DeviceEventKind,
    pub(crate) name: Symbol,
    pub(crate) task_type: Symbol,
    pub(crate) start: Nanos,
    pub(crate) duration: Picos,
    pub(crate) correlation: Option<u64>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum DeviceEventKind {
    Kernel,
    /// A kernel that the trace itself marks as communication.
    Collective,
    Copy,
    /// Anything on an Ascend stream: a kernel, a copy or a wait.
    NpuTask,
}

/// One end of an arrow between two events.
pub(crate) struct Flow {
    pub(crate) kind: FlowKind,
    pub(crate) id: u64,
    pub(crate) thread: u32,
    pub(crate) time: Nanos,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum FlowKind {
    Forward,
    Backward,
    NpuLaunch,
    NpuTask,
}

impl Trace {
    pub(crate) fn read(path: &Path, monitor: &Monitor) -> Result<Self, Error> {
        let reader = bytes::open(path, monitor).map_err(Cause::from);
        reader
            .and_then(|reader| stream::read(reader, stream::CHUNK_SIZE, monitor))
            .map_err(|cause| cause.at(path))
    }

    /// Adds a thread and returns its index, for readers that fill a trace from another format.
    pub(crate) fn thread(&mut self, process: u64, thread: u64) -> u32 {
        let [process, thread] = [process, thread].map(|id| self.symbols.intern(&id.to_string()));
        self.threads.insert_full((process, thread)).0 as u32
    }

    /// Reserves 32 MiB for each list of events, to keep peak memory use low.
    ///
    /// Below 32 MiB, glibc may grow a block by copying it and keep the old block, which doubles the
    /// peak. Above that size, it remaps the block without a copy. Unused pages cost nothing.
    fn prepare_to_grow(&mut self) {
        fn reserve<T>(list: &mut Vec<T>) {
            // If the reservation fails, the list simply grows as usual.
            let _ = list.try_reserve_exact((32 << 20) / size_of::<T>() + 1);
        }
        reserve(&mut self.spans);
        reserve(&mut self.launches);
        reserve(&mut self.device_events);
        reserve(&mut self.flows);
        reserve(&mut self.memory_events);
    }

    /// An estimate of the memory that the trace holds.
    pub(crate) fn n_bytes(&self) -> usize {
        size_of_val(&self.spans[..])
            + size_of_val(&self.launches[..])
            + size_of_val(&self.device_events[..])
            + size_of_val(&self.flows[..])
            + size_of_val(&self.memory_events[..])
            + size_of_val(&self.signals.events[..])
            + self.threads.len() * size_of::<[usize; 4]>()
            + self.symbols.n_bytes()
    }

    /// A warning about what could not be read, if anything.
    pub(crate) fn damage(&self) -> Option<String> {
        let cut = "the trace ends early, so the profile is partial; every whole event was kept";
        let skipped = format!(
            "{} damaged events of the trace were skipped",
            self.n_skipped
        );
        match (self.is_cut_short, self.n_skipped) {
            (false, 0) => None,
            (true, 0) => Some(cut.into()),
            (false, _) => Some(skipped),
            (true, _) => Some(format!("{cut}, and {skipped}")),
        }
    }

    /// Appends a batch's records, translating the batch's numbers for strings and threads into the
    /// trace's numbers.
    fn absorb(&mut self, batch: Batch<'_>, texts: &TextCache) {
        let mut intern = |kind, raw| match kind {
            TextKind::Name => self.symbols.intern(&scan::unescape(&texts.text(raw))),
            TextKind::Json => self.symbols.intern(&texts.text(raw)),
        };
        let symbols: Vec<_> = batch
            .texts
            .iter()
            .map(|&(kind, raw)| intern(kind, raw))
            .collect();
        let threads: Vec<_> = batch
            .threads
            .iter()
            .map(|&(pid, tid)| (intern(TextKind::Name, pid), intern(TextKind::Name, tid)))
            .map(|thread| self.threads.insert_full(thread).0 as u32)
            .collect();
        let symbol = |local: Symbol| symbols[local.0 as usize];
        let thread = |local: u32| threads[local as usize];

        self.spans
            .extend(batch.spans.into_iter().map(|(span, raw)| Span {
                name: symbol(span.name),
                stack: symbol(span.stack),
                thread: thread(span.thread),
                inputs: self.inputs.intern(RawInputs {
                    dims: symbol(raw.dims),
                    types: symbol(raw.types),
                    values: symbol(raw.values),
                    strides: symbol(raw.strides),
                }),
                ..span
            }));
        self.launches
            .extend(batch.launches.into_iter().map(|launch| LaunchCall {
                name: symbol(launch.name),
                thread: thread(launch.thread),
                ..launch
            }));
        self.device_events
            .extend(batch.device_events.into_iter().map(|event| DeviceEvent {
                name: symbol(event.name),
                task_type: symbol(event.task_type),
                ..event
            }));
        self.flows.extend(batch.flows.into_iter().map(|flow| Flow {
            thread: thread(flow.thread),
            ..flow
        }));
        self.memory_events
            .extend(batch.memory_events.into_iter().map(|event| MemoryEvent {
                thread: thread(event.thread),
                ..event
            }));

        let signals = &mut self.signals;
        let more = batch.signals;
        signals
            .events
            .extend(more.events.into_iter().map(|event| HostEvent {
                name: symbol(event.name),
                thread: thread(event.thread),
                ..event
            }));
        signals.peak_host_memory = signals.peak_host_memory.max(more.peak_host_memory);
        signals.peak_device_memory = signals.peak_device_memory.max(more.peak_device_memory);
        signals.frequencies.extend(more.frequencies);
        if let Some(transfers) = more.transfers {
            signals.transfers.get_or_insert_default().extend(transfers);
        }
        self.is_ascend |= batch.is_ascend;
        self.is_xpu |= batch.is_xpu;
        if let Some(category) = batch.last_category {
            self.ends_in_python = category == b"python_function";
        }
        self.n_skipped += batch.n_skipped;
    }
}
