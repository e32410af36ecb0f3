//! The host's side of a database: operators with their call chains, CANN's calls, and the chip.

use foldhash::HashMap;
use itertools::Itertools;

use super::sql::Cell;
use super::{Reader, Timing};
use crate::ascend::info::environment;
use crate::bytes;
use crate::error::Cause;
use crate::inputs::RawInputs;
use crate::model::Span;
use crate::signals::{HostEvent, HostEventKind};
use crate::symbols::Symbol;
use crate::time::Nanos;
use crate::trace::{Trace, operator_kind, python_call};

// The kinds of host call, as the table `ENUM_API_TYPE` numbers them.
const NODE: i64 = 10_000;
const ACL: i64 = 20_000;
const OPERATOR: i64 = 50_001;
const PYTHON_CALL: i64 = 50_003;

impl Reader<'_> {
    /// Adds the operators and Python calls to `trace`.
    ///
    /// Returns, for each connection id of a task, the indices of the spans that may have launched
    /// it.
    pub(super) fn operators(&self, trace: &mut Trace) -> Result<HashMap<i64, Vec<usize>>, Cause> {
        let stacks = self.stacks(trace)?;
        let connections = self.connections()?;
        let mut launchers: HashMap<i64, Vec<usize>> = HashMap::default();
        let columns = [
            "type",
            "name",
            "startNs",
            "endNs",
            "globalTid",
            "connectionId",
            "sequenceNumber",
            "fwdThreadId",
            "inputShapes",
            "inputDtypes",
            "callchainId",
        ];
        self.database.each("PYTORCH_API", columns, |row| {
            let [api_type, name, start, end, global_thread, rest @ ..] = row;
            let [connection, sequence, forward_thread, dims, types, chain] = rest;
            let sequence = sequence.integer().filter(|&number| number >= 0);
            let forward_thread = forward_thread.integer().unwrap_or(0);
            let name = self.strings.get(name).as_bytes();
            let (kind, name) = match api_type.integer() {
                Some(OPERATOR) => {
                    let task_ids = connection.integer().and_then(|id| connections.get(&id));
                    for &id in task_ids.into_iter().flatten() {
                        launchers.entry(id).or_default().push(trace.spans.len());
                    }
                    (
                        operator_kind(name, sequence.is_some(), forward_thread > 0),
                        name,
                    )
                }
                Some(PYTHON_CALL) => python_call(name),
                _ => return,
            };
            let inputs = RawInputs {
                dims: self.list(dims, trace),
                types: self.list(types, trace),
                ..RawInputs::default()
            };
            let timing = Timing::new(start, end, None);
            let thread = thread(trace, global_thread);
            let name = trace.symbols.intern(&bytes::text(name));
            let stack = chain.integer().and_then(|id| stacks.get(&id));
            trace.spans.push(Span {
                link: sequence.map_or(Span::NO_LINK, |number| number as u32),
                forward_thread: forward_thread as u8,
                stack: stack.copied().unwrap_or_default(),
                inputs: trace.inputs.intern(inputs),
                ..Span::new(kind, name, thread, timing.start, timing.duration)
            });
        })?;
        Ok(launchers)
    }

    /// Maps each operator's connection id to the connection ids of the tasks that it leads to.
    fn connections(&self) -> Result<HashMap<i64, Vec<i64>>, Cause> {
        let mut connections: HashMap<i64, Vec<i64>> = HashMap::default();
        let columns = ["id", "connectionId"];
        self.database
            .each("CONNECTION_IDS", columns, |[id, task]| {
                if let (Some(id), Some(task)) = (id.integer(), task.integer()) {
                    connections.entry(id).or_default().push(task);
                }
            })?;
        Ok(connections)
    }

    /// Interns a list of shapes or dtypes as a JSON string, which is how torch_npu's trace has it.
    fn list(&self, id: Cell<'_>, trace: &mut Trace) -> Symbol {
        match self.strings.get(id) {
            "" => Symbol::EMPTY,
            text => trace
                .symbols
                .intern(&serde_json::Value::from(text).to_string()),
        }
    }

    /// Reads each call stack, keyed by its id. A stack is written as in a trace, with the innermost
    /// frame first and `;` between frames.
    fn stacks(&self, trace: &mut Trace) -> Result<HashMap<i64, Symbol>, Cause> {
        let mut frames = Vec::new();
        let columns = ["id", "stackDepth", "stack"];
        self.database
            .each("PYTORCH_CALLCHAINS", columns, |[id, depth, frame]| {
                if let Some(id) = id.integer() {
                    frames.push((id, depth.integer(), self.strings.get(frame)));
                }
            })?;
        frames.sort_unstable_by_key(|&(id, depth, _)| (id, depth));
        let mut stacks = HashMap::default();
        for (id, chain) in &frames.iter().chunk_by(|(id, ..)| *id) {
            let text = chain.map(|(.., frame)| frame).join(";");
            stacks.insert(id, trace.symbols.intern(&text));
        }
        Ok(stacks)
    }

    /// Adds CANN's calls, garbage collections, and the facts about the chip and the run to `trace`.
    pub(super) fn signals(&self, trace: &mut Trace) -> Result<(), Cause> {
        let database = &self.database;
        let columns = ["type", "name", "startNs", "endNs", "globalTid"];
        database.each("CANN_API", columns, |[api_type, name, when @ ..]| {
            let prefix = match api_type.integer() {
                Some(ACL) => "AscendCL",
                Some(NODE) => "Node",
                _ => return,
            };
            let name = format!("{prefix}@{}", self.strings.get(name));
            if let Some(kind) = HostEventKind::of_runtime_call(name.as_bytes()) {
                add_event(trace, kind, &name, when);
            }
        })?;
        database.each("GC_RECORD", ["startNs", "endNs", "globalTid"], |when| {
            add_event(trace, HostEventKind::GarbageCollection, "GC", when);
        })?;

        let signals = &mut trace.signals;
        database.each("AICORE_FREQ", ["timestampNs", "freq"], |[time, value]| {
            if let (Some(time), Some(megahertz)) = (time.integer(), value.number()) {
                signals.frequencies.push((Nanos(time), megahertz));
            }
        })?;
        database.each("NPU_INFO", ["name"], |[name]| {
            signals.chip = Some(name.text());
        })?;
        database.each("META_DATA", ["name", "value"], |[name, value]| {
            if name.text() == "ENV_VARIABLES" {
                signals.environment =
                    environment(&serde_json::from_str(&value.text()).unwrap_or_default());
            }
        })?;
        database.each("RANK_DEVICE_MAP", ["rankId"], |[rank]| {
            trace.rank = rank.integer().and_then(|rank| rank.try_into().ok());
        })
    }
}

fn add_event(trace: &mut Trace, kind: HostEventKind, name: &str, when: [Cell<'_>; 3]) {
    let [start, end, global_thread] = when;
    let timing = Timing::new(start, end, None);
    let thread = thread(trace, global_thread);
    trace.signals.events.push(HostEvent {
        kind,
        name: trace.symbols.intern(name),
        thread,
        start: timing.start,
        duration: timing.duration,
    });
}

/// The index of the thread with this `globalTid`, whose upper half is the process's id.
fn thread(trace: &mut Trace, global_thread: Cell<'_>) -> u32 {
    let id = global_thread.integer().unwrap_or(0) as u64;
    trace.thread(id >> 32, id & 0xFFFF_FFFF)
}
