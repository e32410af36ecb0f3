//! A CSV file, as a profiler wrote it or as a spreadsheet saved it again.

use std::borrow::Cow;
use std::io::Read;
use std::path::Path;

use csv::{ByteRecord, Terminator};

use crate::bytes;
use crate::error::Cause;
use crate::limits::MAX_VALUE_MB;
use crate::monitor::Monitor;
use crate::time::{Nanos, Picos};

const DELIMITERS: [u8; 4] = *b",\t;|";
/// Titles and empty rows that may stand above the header.
const MAX_TITLE_ROWS: usize = 20;

/// The columns that one kind of table has.
pub(super) trait Columns: Sized {
    /// What to say of a file without them.
    const COMPLAINT: &'static str;

    fn find(header: Row<'_>) -> Option<Self>;
}

/// Whether a file that starts with `head` has these columns.
pub(super) fn has_columns<C: Columns>(head: &[u8]) -> bool {
    Layout::<C>::of(head).is_some()
}

/// Calls `visit` on each row below the header, except empty ones and repeats of the header.
pub(super) fn read_rows<C: Columns>(
    path: &Path,
    monitor: &Monitor,
    mut visit: impl FnMut(&C, Row<'_>) -> Result<(), Cause>,
) -> Result<(), Cause> {
    let mut file = bytes::open(path, monitor)?;
    let mut head = Vec::new();
    file.by_ref()
        .take(bytes::HEAD_LENGTH)
        .read_to_end(&mut head)?;
    let missing = || {
        if head.trim_ascii().is_empty() {
            Cause::Empty
        } else {
            Cause::Foreign(C::COMPLAINT)
        }
    };
    let layout = Layout::<C>::of(&head).ok_or_else(missing)?;
    let mut reader = reader(layout.delimiter, &head).from_reader(head.chain(file).take(0));
    let mut record = ByteRecord::new();
    loop {
        reader.get_mut().set_limit((MAX_VALUE_MB as u64) << 20);
        let has_row =
            reader
                .read_byte_record(&mut record)
                .map_err(|error| match error.into_kind() {
                    csv::ErrorKind::Io(error) => error.into(),
                    _ => Cause::Foreign(C::COMPLAINT),
                })?;
        if reader.get_ref().limit() == 0 {
            return Err(Cause::OversizedValue);
        } else if monitor.is_cancelled() {
            return Err(Cause::Cancelled);
        } else if !has_row {
            return Ok(());
        }
        let is_below = reader.position().record() > layout.n_leading_rows;
        if is_below && record != layout.header && !record.as_slice().trim_ascii().is_empty() {
            visit(
                &layout.columns,
                Row {
                    record: &record,
                    decimal_mark: layout.decimal_mark,
                },
            )?;
        }
    }
}

fn reader(delimiter: u8, head: &[u8]) -> csv::ReaderBuilder {
    // Left to itself, the library ends a row at the CR of a CRLF, and counts its lines one short.
    let terminator = Terminator::Any(if head.contains(&b'\n') { b'\n' } else { b'\r' });
    let mut builder = csv::ReaderBuilder::new();
    builder
        .delimiter(delimiter)
        .terminator(terminator)
        .has_headers(false)
        .flexible(true);
    builder
}

struct Layout<C> {
    delimiter: u8,
    decimal_mark: u8,
    /// The header, and those above it.
    n_leading_rows: u64,
    header: ByteRecord,
    columns: C,
}

impl<C: Columns> Layout<C> {
    fn of(head: &[u8]) -> Option<Self> {
        DELIMITERS
            .into_iter()
            .find_map(|delimiter| Self::with_delimiter(head, delimiter))
    }

    fn with_delimiter(head: &[u8], delimiter: u8) -> Option<Self> {
        let mut records = reader(delimiter, head)
            .from_reader(head)
            .into_byte_records()
            .map_while(Result::ok);
        let with_columns = |(header, count): (ByteRecord, u64)| {
            Some((
                C::find(Row {
                    record: &header,
                    decimal_mark: b'.',
                })?,
                header,
                count,
            ))
        };
        let (columns, header, n_leading_rows) = records
            .by_ref()
            .zip(1..)
            .take(MAX_TITLE_ROWS + 1)
            .find_map(with_columns)?;
        // Only times and ratios are certain to be numbers: `4096,128` is a shape.
        let names = header.iter().map(letters);
        let is_number: Vec<_> = names
            .map(|name| name.ends_with(b"us") || name.ends_with(b"ratio"))
            .collect();
        let records: Vec<_> = records.collect();
        let cells = records
            .iter()
            .flat_map(|record| record.iter().zip(&is_number));
        let decimal_mark = common_mark(
            cells
                .filter(|(_, is_number)| **is_number)
                .map(|(cell, _)| cell.trim_ascii()),
        );
        Some(Self {
            delimiter,
            decimal_mark,
            n_leading_rows,
            header,
            columns,
        })
    }
}

/// The mark for those of a table's numbers that do not show theirs.
fn common_mark<'a>(times: impl Iterator<Item = &'a [u8]> + Clone) -> u8 {
    // A start time is kept as text, with its point, whatever the spreadsheet makes of the other columns.
    const START_DIGITS: usize = 13;
    let mut lengths = times
        .filter(|time| time.iter().take_while(|byte| byte.is_ascii_digit()).count() < START_DIGITS);
    // Profilers write three decimals, which is likelier than that every time is whole.
    let written = |time: &[u8]| time.iter().copied().rfind(|byte| b",.".contains(byte));
    lengths
        .clone()
        .find_map(decimal_mark)
        .or_else(|| lengths.find_map(written))
        .unwrap_or(b'.')
}

/// `None` where a number does not show it: `1,234` may be read either way.
fn decimal_mark(number: &[u8]) -> Option<u8> {
    let number = number.trim_ascii();
    let at = number.iter().rposition(|byte| b",.".contains(byte))?;
    let whole = &number[..at];
    let mark = number[at];
    let fraction = &number[at + 1..];
    let other = if mark == b',' { b'.' } else { b',' };
    let may_group = fraction.len() == 3 && whole.len() <= 3 && !whole.starts_with(b"0");
    if whole.contains(&mark) {
        Some(other)
    } else {
        (!may_group).then_some(mark)
    }
}

/// A column's name without its case, spaces and punctuation.
fn letters(name: &[u8]) -> Vec<u8> {
    name.iter()
        .filter(|byte| byte.is_ascii_alphanumeric())
        .map(u8::to_ascii_lowercase)
        .collect()
}

#[derive(Clone, Copy)]
pub(super) struct Row<'a> {
    record: &'a ByteRecord,
    decimal_mark: u8,
}

impl<'a> Row<'a> {
    /// In a header: the first column that has one of these names.
    pub(super) fn column(self, names: &[&str]) -> Option<usize> {
        names.iter().find_map(|name| {
            self.record
                .iter()
                .position(|cell| letters(cell) == letters(name.as_bytes()))
        })
    }

    pub(super) fn cells(self) -> impl Iterator<Item = Cow<'a, str>> {
        self.record.iter().map(bytes::text)
    }

    pub(super) fn line(self) -> u64 {
        self.record.position().map_or(0, csv::Position::line)
    }

    pub(super) fn bytes(self, column: impl Into<Option<usize>>) -> &'a [u8] {
        column
            .into()
            .and_then(|at| self.record.get(at))
            .unwrap_or_default()
            .trim_ascii()
    }

    pub(super) fn text(self, column: impl Into<Option<usize>>) -> Cow<'a, str> {
        bytes::text(self.bytes(column))
    }

    /// A number as the profiler would have written it: with a point, and without separators of thousands.
    pub(super) fn digits(self, column: impl Into<Option<usize>>) -> Cow<'a, str> {
        const DECORATIONS: &str = ",. '’\u{a0}\u{202f}=\"";
        let text = self.text(column);
        if self.decimal_mark == b'.'
            && text
                .bytes()
                .all(|byte| byte.is_ascii_digit() || byte == b'.')
        {
            return text;
        }
        let mark = char::from(decimal_mark(text.as_bytes()).unwrap_or(self.decimal_mark));
        let plain = |c: char| {
            if c == mark {
                Some('.')
            } else {
                (!DECORATIONS.contains(c)).then_some(c)
            }
        };
        text.chars().filter_map(plain).collect()
    }

    pub(super) fn number(self, column: impl Into<Option<usize>>) -> Option<f64> {
        let digits = self.digits(column);
        match digits.strip_suffix('%') {
            Some(percent) => percent.parse().ok().map(|percent: f64| percent / 100.0),
            None => digits.parse().ok(),
        }
    }

    pub(super) fn exact_time(self, column: usize) -> Option<Picos> {
        Picos::parse_micros(self.digits(column).as_bytes())
    }

    pub(super) fn time(self, column: usize) -> Option<Nanos> {
        self.exact_time(column).map(Picos::rounded)
    }
}
