//! One trace event, as slices of the bytes it was read from.

use super::scan::{Scan, Scanner, unquote};

/// The members of an event that hotfuse uses. A missing member is empty. Strings have lost their
/// quotes but keep their escapes.
#[derive(Default)]
pub(super) struct Event<'a> {
    pub(super) phase: &'a [u8],
    pub(super) category: &'a [u8],
    pub(super) name: &'a [u8],
    pub(super) pid: &'a [u8],
    pub(super) tid: &'a [u8],
    pub(super) ts: &'a [u8],
    pub(super) dur: &'a [u8],
    pub(super) id: &'a [u8],
    pub(super) correlation: &'a [u8],
    pub(super) sequence: &'a [u8],
    pub(super) forward_thread: &'a [u8],
    pub(super) call_from: &'a [u8],
    pub(super) stack: &'a [u8],
    pub(super) task_type: &'a [u8],
    /// The name of the collective that a kernel runs.
    pub(super) collective: &'a [u8],
    /// `args.name`, which names a process in a metadata event.
    pub(super) label: &'a [u8],
    pub(super) megahertz: &'a [u8],
    // The next fields describe an allocation.
    pub(super) total_allocated: &'a [u8],
    pub(super) device_type: &'a [u8],
    pub(super) device_id: &'a [u8],
    pub(super) address: &'a [u8],
    pub(super) allocated: &'a [u8],
    // The next fields describe a piece of a collective.
    pub(super) transport: &'a [u8],
    pub(super) link: &'a [u8],
    pub(super) n_bytes: &'a [u8],
    // The next fields hold an operator's arguments, as whole JSON values with their quotes or
    // brackets.
    pub(super) dims: &'a [u8],
    pub(super) types: &'a [u8],
    pub(super) values: &'a [u8],
    pub(super) strides: &'a [u8],
}

impl<'a> Event<'a> {
    /// Reads the members after an opening brace.
    pub(super) fn read(scanner: &mut Scanner<'a>) -> Scan<Self> {
        let mut event = Self::default();
        while let Some(key) = scanner.key()? {
            if key == b"args" && scanner.eat(b'{')? {
                event.read_args(scanner)?;
                continue;
            }
            let value = unquote(scanner.value()?);
            match key {
                b"ph" => event.phase = value,
                b"cat" => event.category = value,
                b"name" => event.name = value,
                b"pid" => event.pid = value,
                b"tid" => event.tid = value,
                b"ts" => event.ts = value,
                b"dur" => event.dur = value,
                b"id" => event.id = value,
                _ => {}
            }
        }
        Ok(event)
    }

    fn read_args(&mut self, scanner: &mut Scanner<'a>) -> Scan<()> {
        while let Some(key) = scanner.key()? {
            let value = scanner.value()?;
            match key {
                b"correlation" => self.correlation = unquote(value),
                b"Sequence number" => self.sequence = unquote(value),
                b"Fwd thread id" => self.forward_thread = unquote(value),
                b"CallFrom" => self.call_from = unquote(value),
                b"Call stack" => self.stack = unquote(value),
                b"Task Type" => self.task_type = unquote(value),
                b"Collective name" => self.collective = unquote(value),
                b"Total Allocated" => self.total_allocated = unquote(value),
                b"Device Type" => self.device_type = unquote(value),
                b"Device Id" => self.device_id = unquote(value),
                b"Addr" => self.address = unquote(value),
                b"Bytes" => self.allocated = unquote(value),
                b"MHz" => self.megahertz = unquote(value),
                b"transport type" => self.transport = unquote(value),
                b"link type" => self.link = unquote(value),
                b"size(Byte)" => self.n_bytes = unquote(value),
                b"name" => self.label = unquote(value),
                b"Input Dims" | b"Input dims" => self.dims = value,
                b"Input type" => self.types = value,
                b"Input Strides" => self.strides = value,
                b"Concrete Inputs" => self.values = value,
                _ => {}
            }
        }
        Ok(())
    }
}

/// Whether an event probably starts at the brace at `position`. The brace qualifies if it follows
/// `},` and opens with one of an event's keys.
pub(super) fn starts_at(bytes: &[u8], position: usize) -> bool {
    const KEYS: [&[u8]; 8] = [
        b"\"ph\"",
        b"\"name\"",
        b"\"cat\"",
        b"\"pid\"",
        b"\"tid\"",
        b"\"ts\"",
        b"\"args\"",
        b"\"bp\"",
    ];
    let before = bytes[..position].trim_ascii_end().strip_suffix(b",");
    let after = bytes[position + 1..].trim_ascii_start();
    before.is_some_and(|before| before.trim_ascii_end().ends_with(b"}"))
        && KEYS.iter().any(|key| after.starts_with(key))
}
