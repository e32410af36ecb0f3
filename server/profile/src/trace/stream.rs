//! Streams a Chrome trace through all cores in bounded memory.
//!
//! Chunks are cut where an event seems to start and are parsed in parallel. A cut can be in the
//! wrong position. When a chunk turns out to end inside an event, the next chunk is joined to the
//! unfinished event and parsed again.

use std::io::Read;

use rayon::prelude::*;
use serde_json::Value;

use super::Trace;
use super::batch::{Batch, Ending};
use super::chunks::Chunks;
use super::scan::{Scan, Scanner, Stop};
use crate::bytes::TextCache;
use crate::error::Cause;
use crate::limits::{self, MAX_VALUE_MB};
use crate::monitor::Monitor;
use crate::signals::Gpu;

pub(super) const CHUNK_SIZE: usize = 1 << 20;

pub(super) fn read(
    reader: impl Read + Send,
    chunk_size: usize,
    monitor: &Monitor,
) -> Result<Trace, Cause> {
    let mut chunks = Chunks::new(reader, chunk_size);
    let mut stream = Stream::default();
    let mut round = vec![stream.read_header(&mut chunks)?];
    if !chunks.is_exhausted {
        stream.trace.prepare_to_grow();
    }
    let round_length = 2 * rayon::current_num_threads().min(8);
    while !round.is_empty() {
        if monitor.is_cancelled() {
            return Err(Cause::Cancelled);
        }
        let read_ahead = || chunks.by_ref().take(round_length).collect();
        let (next_round, outcome) = rayon::join(read_ahead, || stream.read_round(&round));
        outcome?;
        limits::ensure_room(stream.trace.n_bytes())?;
        round = next_round;
    }
    // A decompression bomb fails the load. After any other read error the trace counts as cut
    // short, and its earlier events are kept.
    match chunks.failure.map(Cause::from) {
        Some(Cause::Bomb) => Err(Cause::Bomb),
        _ => Ok(stream.finish()),
    }
}

#[derive(Default)]
struct Stream {
    trace: Trace,
    texts: TextCache,
    /// The first bytes of an unfinished event. Once the event array has closed, this field holds
    /// the bytes after the array.
    pending: Vec<u8>,
    /// Whether the event array's closing bracket has been read.
    is_closed: bool,
}

impl Stream {
    /// Reads up to the array's opening bracket, and returns the rest of that chunk.
    fn read_header(&mut self, chunks: &mut Chunks<impl Read>) -> Result<Vec<u8>, Cause> {
        let mut bytes = Vec::new();
        for chunk in chunks.by_ref() {
            bytes.extend(chunk);
            let mut scanner = Scanner::new(&bytes);
            match self.open_array(&mut scanner) {
                Ok(true) => return Ok(bytes.split_off(scanner.position)),
                Err(Stop::Incomplete) if bytes.len() <= MAX_VALUE_MB << 20 => {}
                Err(Stop::Malformed) => return Err(Cause::Foreign("the file is not JSON")),
                Err(Stop::Incomplete) => return Err(Cause::OversizedValue),
                Ok(false) => break,
            }
        }
        Err(match chunks.failure.take() {
            Some(failure) => failure.into(),
            None if bytes.trim_ascii().is_empty() => Cause::Empty,
            None => Cause::Foreign("this JSON has no `traceEvents`"),
        })
    }

    /// Reads up to the first event, and says whether there is an event array at all.
    fn open_array(&mut self, scanner: &mut Scanner<'_>) -> Scan<bool> {
        if scanner.eat(b'[')? {
            return Ok(true);
        }
        if scanner.eat(b'{')? {
            self.read_metadata(scanner)
        } else {
            Err(Stop::Malformed)
        }
    }

    /// Reads the trace's top-level members. Returns true if it stopped at the start of the event
    /// array, and false at the end of the object.
    fn read_metadata(&mut self, scanner: &mut Scanner<'_>) -> Scan<bool> {
        while let Some(key) = scanner.key()? {
            if key == b"traceEvents" {
                return scanner.eat(b'[');
            }
            let value = scanner.value()?;
            let json = || serde_json::from_slice::<Value>(value).unwrap_or_default();
            match key {
                b"distributedInfo" => {
                    self.trace.rank = json()["rank"].as_u64().and_then(|n| n.try_into().ok())
                }
                b"deviceProperties" => self.trace.signals.gpu = Gpu::described_by(&json()[0]),
                b"torch_version" => self.trace.torch_version = json().as_str().map(str::to_owned),
                _ => {}
            }
        }
        Ok(false)
    }

    fn read_round(&mut self, chunks: &[Vec<u8>]) -> Result<(), Cause> {
        let batches: Vec<_> = chunks.par_iter().map(|chunk| Batch::parse(chunk)).collect();
        for (chunk, batch) in chunks.iter().zip(batches) {
            if self.is_closed {
                self.pending.extend(chunk);
            } else if self.pending.is_empty() {
                self.accept(batch, chunk);
            } else {
                let mut joined = std::mem::take(&mut self.pending);
                joined.extend(chunk);
                self.accept(Batch::parse(&joined), &joined);
            }
            if self.pending.len() > MAX_VALUE_MB << 20 {
                return Err(Cause::OversizedValue);
            }
        }
        Ok(())
    }

    fn accept(&mut self, batch: Batch<'_>, chunk: &[u8]) {
        if let Ending::InsideEvent(offset) | Ending::Closed(offset) = batch.ending {
            self.pending = chunk[offset..].to_vec();
        }
        self.is_closed = matches!(batch.ending, Ending::Closed(_));
        self.trace.absorb(batch, &self.texts);
    }

    fn finish(mut self) -> Trace {
        let trailer = std::mem::take(&mut self.pending);
        if self.is_closed {
            // The metadata after the events is optional, so damaged metadata is not an error.
            _ = self.read_metadata(&mut Scanner::new(&trailer));
        }
        Trace {
            is_cut_short: !self.is_closed,
            ..self.trace
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// A synthetic trace. Each event's `args` hold what looks like the start of another event, to
    /// mislead the code that cuts chunks.
    fn trace_of(n_events: usize) -> String {
        let event = |index| {
            format!(
                r#"{{"ph": "X", "cat": "cpu_op", "name": "aten::op{index}", "pid": 1, "tid": "1", "ts": {index}, "dur": 0.5,
                    "args": {{"trap": [{{"name": "a"}}, {{"name": "b", "ph": "X", "cat": "cpu_op", "ts": 0}}]}}}}"#
            )
        };
        let events: Vec<_> = (0..n_events).map(event).collect();
        format!(
            r#"{{"a": [{{}}, {{"name": 1}}], "traceEvents": [{}], "distributedInfo": {{"rank": 3}}}}"#,
            events.join(",\n")
        )
    }

    fn names(trace: &Trace) -> Vec<&str> {
        trace
            .spans
            .iter()
            .map(|span| trace.symbols.text(span.name))
            .collect()
    }

    proptest! {
        #[test]
        fn the_chunk_size_changes_nothing(chunk_size in 1..600_usize) {
            let trace = read(trace_of(9).as_bytes(), chunk_size, &Monitor::default()).unwrap();
            prop_assert_eq!(names(&trace), (0..9).map(|index| format!("aten::op{index}")).collect::<Vec<_>>());
            prop_assert_eq!((trace.rank, trace.is_cut_short, trace.n_skipped), (Some(3), false, 0));
        }

        #[test]
        fn a_cut_keeps_every_whole_event(length in 50..1500_usize, chunk_size in 1..600_usize) {
            let text = &trace_of(9)[..length];
            let trace = read(text.as_bytes(), chunk_size, &Monitor::default()).unwrap();
            prop_assert_eq!(trace.spans.len(), text.matches("]}}").count());
            prop_assert!(trace.is_cut_short);
        }

        #[test]
        fn one_damaged_byte_invents_few_events(at in 0..1500_usize, byte: u8) {
            let mut bytes = trace_of(9).into_bytes();
            bytes[at] = byte;
            let n_spans = read(&bytes[..], 200, &Monitor::default()).map_or(0, |trace| trace.spans.len());
            prop_assert!(n_spans <= 10);
        }
    }

    #[test]
    fn a_cancelled_load_stops() {
        let monitor = Monitor::default();
        monitor.cancel();
        assert!(matches!(
            read(trace_of(3).as_bytes(), 64, &monitor),
            Err(Cause::Cancelled)
        ));
    }
}
