//! Reads a database's tables by column name. The schema cannot be relied on, because versions
//! differ, empty tables are left out, and the vendor's viewer adds tables of its own.

use std::path::Path;

use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use rusqlite::types::ValueRef;
use rusqlite::{Connection, OpenFlags};

use crate::bytes;
use crate::error::Cause;
use crate::monitor::Monitor;

pub(in crate::ascend) struct Database<'a> {
    connection: Connection,
    monitor: &'a Monitor,
}

#[derive(Clone, Copy)]
pub(in crate::ascend) struct Cell<'a>(ValueRef<'a>);

impl Cell<'_> {
    /// The value as an integer, which some writers store as text or as a float.
    pub(in crate::ascend) fn integer(self) -> Option<i64> {
        self.0
            .as_i64()
            .ok()
            .or_else(|| self.text().parse().ok())
            .or_else(|| Some(self.0.as_f64().ok()? as i64))
    }

    pub(in crate::ascend) fn number(self) -> Option<f64> {
        self.0
            .as_f64()
            .ok()
            .or_else(|| self.text().parse().ok())
            .or_else(|| Some(self.integer()? as f64))
    }

    pub(in crate::ascend) fn text(self) -> String {
        bytes::text(self.0.as_bytes().unwrap_or_default()).into_owned()
    }
}

impl<'a> Database<'a> {
    pub(in crate::ascend) fn open(path: &Path, monitor: &'a Monitor) -> Result<Self, Cause> {
        // SQLite creates files beside a database even to read it, unless it is opened as immutable.
        // Opening as immutable is only correct if no write-ahead log holds part of the database's
        // contents.
        let has_log = Path::new(&format!("{}-wal", path.display())).exists();
        let uri = format!(
            "file:{}?mode=ro&immutable={}",
            percent_encode(path.as_os_str().as_encoded_bytes(), NON_ALPHANUMERIC),
            u8::from(!has_log)
        );
        let connection = Connection::open_with_flags(
            uri,
            OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI,
        )?;
        Ok(Self {
            connection,
            monitor,
        })
    }

    pub(in crate::ascend) fn has_table(&self, table: &'static str) -> Result<bool, Cause> {
        Ok(!self.column_names(table)?.is_empty())
    }

    fn column_names(&self, table: &'static str) -> Result<Vec<String>, Cause> {
        let mut query = self
            .connection
            .prepare("SELECT name FROM pragma_table_info(?1)")?;
        let names = query.query_map([table], |row| row.get(0))?;
        Ok(names.collect::<Result<_, _>>()?)
    }

    /// Calls `visit` with the given `columns` of each row. A missing table has no rows.
    ///
    /// Write `a|b` for a column that is named `a` in some versions and `b` in others. A missing
    /// column reads as null.
    pub(in crate::ascend) fn each<const N: usize>(
        &self,
        table: &'static str,
        columns: [&'static str; N],
        mut visit: impl FnMut([Cell<'_>; N]),
    ) -> Result<(), Cause> {
        let present = self.column_names(table)?;
        if present.is_empty() {
            return Ok(());
        }
        let choose = |names: &'static str| {
            names.split('|').find(|name| {
                present
                    .iter()
                    .any(|column| column.eq_ignore_ascii_case(name))
            })
        };
        let list = columns
            .map(|names| choose(names).map_or("NULL".to_owned(), |name| format!("\"{name}\"")))
            .join(", ");
        let mut statement = self
            .connection
            .prepare(&format!("SELECT {list} FROM {table}"))?;
        let mut rows = statement.query([])?;
        while let Some(row) = rows.next()? {
            if self.monitor.is_cancelled() {
                return Err(Cause::Cancelled);
            }
            visit(std::array::from_fn(|at| {
                Cell(row.get_ref(at).unwrap_or(ValueRef::Null))
            }));
        }
        Ok(())
    }
}

impl From<rusqlite::Error> for Cause {
    fn from(error: rusqlite::Error) -> Self {
        Self::Database(error.to_string())
    }
}
