//! A CSV file, as a profiler wrote it or as a spreadsheet saved it again.

use std::borrow::Cow;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use csv::{ByteRecord, Terminator};

use crate::bytes::{self, TextCache};
use crate::error::Cause;
use crate::limits::MAX_VALUE_MB;
use crate::monitor::Monitor;
use crate::time::{Nanos, Picos};

const DELIMITERS: [u8; 4] = *b",\t;|";
/// How many titles and empty rows may stand above the header.
const MAX_TITLE_ROWS: usize = 20;

/// The columns that one kind of table has.
pub(super) trait Columns: Sized {
    /// The error message for a file that lacks these columns.
    const COMPLAINT: &'static str;

    /// Finds the columns in `header`, or gives `None` if that row is not this table's header.
    fn find(header: SheetRow<'_>) -> Option<Self>;
}

/// Whether a file that starts with `head` has the columns `C`.
pub(super) fn has_columns<C: Columns>(head: &[u8]) -> bool {
    Dialect::<C>::of(head).is_some()
}

/// Calls `visit` on each row below the header, except empty rows and repeats of the header.
pub(super) fn read_rows<C: Columns>(
    path: &Path,
    monitor: &Monitor,
    mut visit: impl FnMut(&C, SheetRow<'_>) -> Result<(), Cause>,
) -> Result<(), Cause> {
    let mut file = bytes::open(path, monitor)?;
    let mut head = Vec::new();
    file.by_ref()
        .take(bytes::HEAD_LENGTH)
        .read_to_end(&mut head)?;
    if head.trim_ascii().is_empty() {
        return Err(Cause::Empty);
    }
    let texts = TextCache::default();
    let dialect = Dialect::<C>::of(&head).ok_or(Cause::Foreign(C::COMPLAINT))?;
    let mut reader = reader(dialect.delimiter, &head).from_reader(head.chain(file).take(0));
    let mut record = ByteRecord::new();
    loop {
        // The limit applies to each row anew, so that an unclosed quote cannot fill memory.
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
        let is_below_header = reader.position().record() > dialect.n_leading_rows;
        let is_empty = record.as_slice().trim_ascii().is_empty();
        if is_below_header && !is_empty && record != dialect.header {
            let row = SheetRow {
                record: &record,
                decimal_mark: dialect.decimal_mark,
                texts: &texts,
            };
            visit(&dialect.columns, row)?;
        }
    }
}

fn reader(delimiter: u8, head: &[u8]) -> csv::ReaderBuilder {
    // By default the csv crate ends a row at the CR of a CRLF, and then reports line numbers that
    // are one too low.
    let terminator = Terminator::Any(if head.contains(&b'\n') { b'\n' } else { b'\r' });
    let mut builder = csv::ReaderBuilder::new();
    builder
        .delimiter(delimiter)
        .terminator(terminator)
        .has_headers(false)
        .flexible(true);
    builder
}

/// How a table was written, as its first rows show.
struct Dialect<C> {
    delimiter: u8,
    decimal_mark: u8,
    /// How many rows precede the data, the header included.
    n_leading_rows: u64,
    header: ByteRecord,
    columns: C,
}

impl<C: Columns> Dialect<C> {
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
        let texts = TextCache::default();
        for n_leading_rows in (1..).take(MAX_TITLE_ROWS + 1) {
            let header = records.next()?;
            let row = SheetRow {
                record: &header,
                decimal_mark: b'.',
                texts: &texts,
            };
            if let Some(columns) = C::find(row) {
                return Some(Self {
                    delimiter,
                    decimal_mark: table_decimal_mark(&header, &records.collect::<Vec<_>>()),
                    n_leading_rows,
                    header,
                    columns,
                });
            }
        }
        None
    }
}

/// The decimal mark that a table uses, which decides how to read an ambiguous number such as
/// `1,234`.
fn table_decimal_mark(header: &ByteRecord, rows: &[ByteRecord]) -> u8 {
    /// A number with this many digits is a start time.
    const START_DIGITS: usize = 13;

    // Only times and ratios are certain to be numbers. In another column, `4096,128` is a shape.
    let is_numeric: Vec<_> = header
        .iter()
        .map(letters)
        .map(|name| name.ends_with(b"us") || name.ends_with(b"ratio"))
        .collect();
    let numbers: Vec<_> = rows
        .iter()
        .flat_map(|row| row.iter().zip(&is_numeric))
        .filter(|(_, is_numeric)| **is_numeric)
        .map(|(cell, _)| cell.trim_ascii())
        // A spreadsheet keeps start times as text, so start times have a decimal point even in a
        // table that uses decimal commas.
        .filter(|cell| cell.iter().take_while(|byte| byte.is_ascii_digit()).count() < START_DIGITS)
        .collect();
    if let Some(mark) = numbers.iter().find_map(|number| decimal_mark(number)) {
        return mark;
    }
    // Every number looks like `1,234`. Profilers write three decimals, so the mark is more likely a
    // decimal mark than a separator of thousands.
    numbers
        .iter()
        .find_map(|number| number.iter().copied().rfind(|byte| b",.".contains(byte)))
        .unwrap_or(b'.')
}

/// The decimal mark that `number` must have. Gives `None` if it has no mark, or if it can be read
/// either way, as `1,234` can.
fn decimal_mark(number: &[u8]) -> Option<u8> {
    let number = number.trim_ascii();
    let at = number.iter().rposition(|byte| b",.".contains(byte))?;
    let whole = &number[..at];
    let mark = number[at];
    let fraction = &number[at + 1..];
    let other = if mark == b',' { b'.' } else { b',' };
    let may_group = fraction.len() == 3 && whole.len() <= 3 && !whole.starts_with(b"0");
    if whole.contains(&mark) {
        // A mark that occurs twice separates thousands.
        Some(other)
    } else if may_group {
        None
    } else {
        Some(mark)
    }
}

/// A column's name without its case, spaces and punctuation.
fn letters(name: &[u8]) -> Vec<u8> {
    name.iter()
        .filter(|byte| byte.is_ascii_alphanumeric())
        .map(u8::to_ascii_lowercase)
        .collect()
}

/// One row of a table. A column that the table or the row lacks reads as an empty cell.
#[derive(Clone, Copy)]
pub(super) struct SheetRow<'a> {
    record: &'a ByteRecord,
    texts: &'a TextCache,
    decimal_mark: u8,
}

impl<'a> SheetRow<'a> {
    /// Treats this row as the header, and returns the column of the first of `names` that the
    /// header has.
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

    pub(super) fn text(self, column: impl Into<Option<usize>>) -> Arc<str> {
        self.texts.text(self.bytes(column))
    }

    /// A number as the profiler wrote it: with a decimal point, and without separators of
    /// thousands.
    pub(super) fn digits(self, column: impl Into<Option<usize>>) -> Cow<'a, str> {
        /// Separators of thousands, and the `="..."` that makes a spreadsheet keep a number as
        /// text.
        const DECORATIONS: &str = ",. '’\u{a0}\u{202f}=\"";
        let text = String::from_utf8_lossy(self.bytes(column));
        if self.decimal_mark == b'.'
            && text
                .bytes()
                .all(|byte| byte.is_ascii_digit() || byte == b'.')
        {
            return text;
        }
        let mark = char::from(decimal_mark(text.as_bytes()).unwrap_or(self.decimal_mark));
        text.chars()
            .filter(|&c| c == mark || !DECORATIONS.contains(c))
            .map(|c| if c == mark { '.' } else { c })
            .collect()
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
