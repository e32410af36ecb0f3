//! Reads tables by column name. Versions differ, empty tables are left out, and the vendor's viewer adds its own.

use std::path::Path;

use rusqlite::types::ValueRef;
use rusqlite::{Connection, OpenFlags};

use crate::error::Cause;
use crate::monitor::Monitor;

pub(in crate::ascend) struct Database<'a> {
    connection: Connection,
    monitor: &'a Monitor,
}

#[derive(Clone, Copy)]
pub(in crate::ascend) struct Cell<'a>(ValueRef<'a>);

impl Cell<'_> {
    /// Some writers store integers as text.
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
        String::from_utf8_lossy(self.0.as_bytes().unwrap_or_default()).into_owned()
    }
}

impl<'a> Database<'a> {
    pub(in crate::ascend) fn open(path: &Path, monitor: &'a Monitor) -> Result<Self, Cause> {
        // Even a reader makes files beside a database, unless told that nothing is writing to it.
        let is_being_written = Path::new(&format!("{}-wal", path.display())).exists();
        let escaped = path
            .to_string_lossy()
            .replace('%', "%25")
            .replace('?', "%3F")
            .replace('#', "%23");
        let uri = format!(
            "file:{}?mode=ro&immutable={}",
            escaped.replace("//", "/"),
            u8::from(!is_being_written)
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

    /// Calls `visit` on these columns of each row, and says whether the table exists.
    ///
    /// `a|b` is whichever of two columns there is, and one that is missing gives nulls.
    pub(in crate::ascend) fn each<const N: usize>(
        &self,
        table: &'static str,
        columns: [&'static str; N],
        mut visit: impl FnMut([Cell<'_>; N]),
    ) -> Result<bool, Cause> {
        let mut listing = self
            .connection
            .prepare("SELECT name FROM pragma_table_info(?1)")?;
        let present: Vec<String> = listing
            .query_map([table], |row| row.get(0))?
            .collect::<Result<_, _>>()?;
        if present.is_empty() {
            return Ok(false);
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
        Ok(true)
    }
}

impl From<rusqlite::Error> for Cause {
    fn from(error: rusqlite::Error) -> Self {
        Self::Database(error.to_string())
    }
}
