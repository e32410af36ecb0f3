//! The host's side of a database: operators with their call chains, CANN's calls, and the chip.

use foldhash::HashMap;
use itertools::Itertools;

use super::sql::Cell;
use super::{Reader, Timing};
use crate::ascend::info::environment;
use crate::error::Cause;
use crate::inputs::RawInputs;
use crate::model::Span;
use crate::signals::{HostEvent, HostEventKind};
use crate::symbols::Symbol;
use crate::time::Nanos;
use crate::trace::{Trace, operator_kind, python_call};

/// In `ENUM_API_TYPE`.
const NODE: i64 = 10_000;
const ACL: i64 = 20_000;
const OPERATOR: i64 = 50_001;
const PYTHON_CALL: i64 = 50_003;

fn thread(trace: &mut Trace, global_id: Cell<'_>) -> u32 {
    let id = global_id.integer().unwrap_or(0) as u64;
    trace.thread(id >> 32, id & 0xFFFF_FFFF)
}

impl Reader<'_> {
    /// Adds the spans, and gives the indices of those that each of `TASK`'s connection ids leads to.
    pub(super) fn operators(&self, trace: &mut Trace) -> Result<HashMap<i64, Vec<usize>>, Cause> {
        let stacks = self.stacks(trace)?;
        let strings = &self.strings;
        let mut connections: HashMap<i64, Vec<i64>> = HashMap::default();
        self.database.each(
            "CONNECTION_IDS",
            ["id", "connectionId"],
            |[id, connection]| {
                id.integer().into_iter().for_each(|id| {
                    connections
                        .entry(id)
                        .or_default()
                        .extend(connection.integer())
                });
            },
        )?;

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
        self.database.each(
            "PYTORCH_API",
            columns,
            |[
                kind,
                name,
                start,
                end,
                global_id,
                connection,
                sequence,
                forward_thread,
                dims,
                types,
                chain,
            ]| {
                let sequence = sequence.integer().filter(|&number| number >= 0);
                let forward_thread = forward_thread.integer().unwrap_or(0);
                let (kind, name) = match (kind.integer(), strings.get(name).as_bytes()) {
                    (Some(OPERATOR), name) => {
                        for &id in connection
                            .integer()
                            .and_then(|id| connections.get(&id))
                            .into_iter()
                            .flatten()
                        {
                            launchers.entry(id).or_default().push(trace.spans.len());
                        }
                        (
                            operator_kind(name, sequence.is_some(), forward_thread > 0),
                            name,
                        )
                    }
                    (Some(PYTHON_CALL), name) => python_call(name),
                    _ => return,
                };
                // The trace has these lists as JSON strings.
                let [dims, types] = [dims, types].map(|list| match strings.get(list) {
                    "" => Symbol::EMPTY,
                    text => trace
                        .symbols
                        .intern(&serde_json::Value::from(text).to_string()),
                });
                let Timing {
                    start, duration, ..
                } = Timing::new(start, end, None);
                let thread = thread(trace, global_id);
                let span = Span {
                    link: sequence.map_or(Span::NO_LINK, |number| number as u32),
                    forward_thread: forward_thread as u8,
                    stack: chain
                        .integer()
                        .and_then(|id| stacks.get(&id))
                        .copied()
                        .unwrap_or_default(),
                    inputs: trace.inputs.intern(RawInputs {
                        dims,
                        types,
                        ..RawInputs::default()
                    }),
                    ..Span::new(
                        kind,
                        trace.symbols.intern(&String::from_utf8_lossy(name)),
                        thread,
                        start,
                        duration,
                    )
                };
                trace.spans.push(span);
            },
        )?;
        Ok(launchers)
    }

    /// Each call chain as the trace writes it, innermost first.
    fn stacks(&self, trace: &mut Trace) -> Result<HashMap<i64, Symbol>, Cause> {
        let mut frames = Vec::new();
        self.database.each(
            "PYTORCH_CALLCHAINS",
            ["id", "stackDepth", "stack"],
            |[id, depth, frame]| {
                frames.extend(
                    id.integer()
                        .map(|id| (id, depth.integer(), self.strings.get(frame))),
                );
            },
        )?;
        frames.sort_unstable_by_key(|&(id, depth, _)| (id, depth));
        let stack = |chain: &[(i64, _, &str)]| {
            (
                chain[0].0,
                trace
                    .symbols
                    .intern(&chain.iter().map(|(.., frame)| frame).join(";")),
            )
        };
        Ok(frames.chunk_by(|a, b| a.0 == b.0).map(stack).collect())
    }

    pub(super) fn signals(&self, trace: &mut Trace) -> Result<(), Cause> {
        let database = &self.database;
        let mut add = |kind, name: &str, [start, end, global_id]: [Cell<'_>; 3]| {
            let Timing {
                start, duration, ..
            } = Timing::new(start, end, None);
            let thread = thread(trace, global_id);
            trace.signals.events.push(HostEvent {
                kind,
                name: trace.symbols.intern(name),
                thread,
                start,
                duration,
            });
        };
        database.each(
            "CANN_API",
            ["type", "name", "startNs", "endNs", "globalTid"],
            |[level, name, rest @ ..]| {
                let level = match level.integer() {
                    Some(ACL) => "AscendCL",
                    Some(NODE) => "Node",
                    _ => return,
                };
                let name = format!("{level}@{}", self.strings.get(name));
                HostEventKind::of_runtime_call(name.as_bytes())
                    .into_iter()
                    .for_each(|kind| add(kind, &name, rest));
            },
        )?;
        database.each("GC_RECORD", ["startNs", "endNs", "globalTid"], |cells| {
            add(HostEventKind::GarbageCollection, "GC", cells)
        })?;

        let signals = &mut trace.signals;
        database.each(
            "AICORE_FREQ",
            ["timestampNs", "freq"],
            |[time, megahertz]| {
                signals
                    .frequencies
                    .extend(time.integer().map(Nanos).zip(megahertz.number()))
            },
        )?;
        database.each("NPU_INFO", ["name"], |[name]| {
            signals.chip = Some(name.text())
        })?;
        database.each("META_DATA", ["name", "value"], |[name, value]| {
            if name.text() == "ENV_VARIABLES" {
                signals.environment =
                    environment(&serde_json::from_str(&value.text()).unwrap_or_default());
            }
        })?;
        database.each("RANK_DEVICE_MAP", ["rankId"], |[rank]| {
            trace.rank = rank.integer().and_then(|rank| rank.try_into().ok())
        })?;
        Ok(())
    }
}
