//! Chrome trace JSON, which both Kineto and torch_npu write, read into flat lists of what we use.

mod batch;
mod chunks;
mod event;
mod scan;
mod stream;

use std::path::Path;

pub(crate) use self::batch::{operator_kind, python_call};

use self::batch::{Batch, Spelling};
use crate::bytes;
use crate::error::{Cause, Error};
use crate::inputs::{InputsTable, RawInputs};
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
    /// Pairs of `pid` and `tid`; events hold an index into this.
    pub(crate) threads: FastSet<(Symbol, Symbol)>,
    pub(crate) spans: Vec<Span>,
    pub(crate) launches: Vec<LaunchCall>,
    pub(crate) device_events: Vec<DeviceEvent>,
    pub(crate) flows: Vec<Flow>,
    pub(crate) signals: Signals,
    pub(crate) rank: Option<u32>,
    pub(crate) torch_version: Option<String>,
    pub(crate) is_ascend: bool,
    pub(crate) is_xpu: bool,
    pub(crate) is_cut_short: bool,
    pub(crate) ends_in_python: bool,
    n_skipped: usize,
}

/// A call into the device's runtime.
pub(crate) struct LaunchCall {
    pub(crate) name: Symbol,
    pub(crate) thread: u32,
    pub(crate) start: Nanos,
    pub(crate) duration: Nanos,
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

    /// The index of a thread, for a reader that fills the trace itself.
    pub(crate) fn thread(&mut self, process: u64, thread: u64) -> u32 {
        let [process, thread] = [process, thread].map(|id| self.symbols.intern(&id.to_string()));
        self.threads.insert_full((process, thread)).0 as u32
    }

    /// glibc grows a block of under 32 MiB by copying it, and keeps the old one, which doubled the peak. A larger
    /// block is remapped instead, and its unused pages cost nothing.
    fn prepare_to_grow(&mut self) {
        fn reserve<T>(list: &mut Vec<T>) {
            // Without the room, it grows as usual.
            let _ = list.try_reserve_exact((32 << 20) / size_of::<T>() + 1);
        }
        reserve(&mut self.spans);
        reserve(&mut self.launches);
        reserve(&mut self.device_events);
        reserve(&mut self.flows);
    }

    /// Roughly.
    pub(crate) fn n_bytes(&self) -> usize {
        size_of_val(&self.spans[..])
            + size_of_val(&self.launches[..])
            + size_of_val(&self.device_events[..])
            + size_of_val(&self.flows[..])
            + size_of_val(&self.signals.events[..])
            + self.threads.len() * size_of::<[usize; 4]>()
            + self.symbols.n_bytes()
    }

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

    fn absorb(&mut self, batch: Batch<'_>) {
        let mut intern = |spelling, raw| match spelling {
            Spelling::Name => self.symbols.intern(&scan::decode_name(raw)),
            Spelling::Json => self.symbols.intern(&String::from_utf8_lossy(raw)),
        };
        let symbols: Vec<_> = batch
            .texts
            .iter()
            .map(|&(spelling, raw)| intern(spelling, raw))
            .collect();
        let threads: Vec<_> = (batch.threads.iter())
            .map(|&(pid, tid)| (intern(Spelling::Name, pid), intern(Spelling::Name, tid)))
            .map(|thread| self.threads.insert_full(thread).0 as u32)
            .collect();
        let symbol = |local: Symbol| symbols[local.0 as usize];
        let thread = |local: u32| threads[local as usize];

        self.spans.extend(batch.spans.into_iter().map(
            |(
                span,
                RawInputs {
                    dims,
                    types,
                    values,
                    strides,
                },
            )| Span {
                name: symbol(span.name),
                stack: symbol(span.stack),
                thread: thread(span.thread),
                inputs: self.inputs.intern(RawInputs {
                    dims: symbol(dims),
                    types: symbol(types),
                    values: symbol(values),
                    strides: symbol(strides),
                }),
                ..span
            },
        ));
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
        let events = batch.signals.events.into_iter();
        self.signals.events.extend(events.map(|event| HostEvent {
            name: symbol(event.name),
            thread: thread(event.thread),
            ..event
        }));
        self.signals.peak_host_memory = self
            .signals
            .peak_host_memory
            .max(batch.signals.peak_host_memory);
        self.signals.peak_device_memory = self
            .signals
            .peak_device_memory
            .max(batch.signals.peak_device_memory);
        self.signals.frequencies.extend(batch.signals.frequencies);
        batch
            .signals
            .transfers
            .into_iter()
            .for_each(|more| self.signals.transfers.get_or_insert_default().extend(more));
        self.is_ascend |= batch.is_ascend;
        self.is_xpu |= batch.is_xpu;
        self.ends_in_python = batch.ends_in_python.unwrap_or(self.ends_in_python);
        self.n_skipped += batch.n_skipped;
    }
}
