//! Chooses which files of an export to read. Its text files and its database describe the same
//! kernels, so only one of the two is read.

use std::path::{Path, PathBuf};

use super::info::{Info, SideFiles, starting_with};
use super::{database, memory, text};
use crate::error::{Cause, Error};
use crate::model::Profile;
use crate::monitor::Monitor;
use crate::trace::Trace;

const OUTPUT_FOLDERS: [&str; 3] = [
    "ASCEND_PROFILER_OUTPUT",
    "mindstudio_profiler_output",
    "summary",
];
const TABLE: &str = "kernel_details.csv";
const TRACE: &str = "trace_view.json";
const OPERATORS: &str = "operator_details.csv";
const BLOCKS: &str = "operator_memory.csv";

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Export {
    /// The files of the kernel table, which may be split into several slices.
    pub(crate) tables: Vec<PathBuf>,
    pub(crate) trace: Option<PathBuf>,
    pub(crate) operators: Option<PathBuf>,
    pub(crate) database: Option<PathBuf>,
    pub(crate) info: Info,
    /// The export's folders, or `None` for a file that is read alone.
    folders: Option<Folders>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Folders {
    /// The folder that holds the tables, the trace or the database.
    output: PathBuf,
    /// The folder of the whole run, which is `output` or its parent.
    run: PathBuf,
}

impl Folders {
    fn side_files(&self) -> SideFiles {
        SideFiles::new(&self.output, &self.run)
    }
}

/// Whether a file of this name is read as part of its folder.
pub(crate) fn is_export_file(name: &str) -> bool {
    matches!(
        name.trim_end_matches(".gz").trim_end_matches(".zst"),
        TABLE | TRACE | OPERATORS
    ) || name.starts_with("msprof_") && name.ends_with(".json")
}

impl Export {
    /// The export whose files lie directly in `folder`, if there is one.
    pub(crate) fn in_folder(folder: &Path) -> Option<Self> {
        let file = |name| {
            ["", ".gz", ".zst"]
                .iter()
                .map(|suffix| folder.join(format!("{name}{suffix}")))
                .find(|path| path.is_file())
        };
        let newest = |prefix, extension: &str| {
            starting_with(folder, prefix).rfind(|path| path.extension() == Some(extension.as_ref()))
        };
        let mut export = Self {
            tables: Vec::from_iter(file(TABLE)),
            trace: file(TRACE),
            operators: file(OPERATORS),
            ..Self::default()
        };
        if export.tables.is_empty() {
            export.tables = summaries(folder, None);
        }
        if export.tables.is_empty() {
            export.database =
                newest("ascend_pytorch_profiler", "db").or_else(|| newest("msprof_", "db"));
        }
        export.trace = export.trace.or_else(|| newest("msprof_", "json"));
        let has_files = export.files().next().is_some();
        has_files.then(|| export.within(folder))
    }

    /// A table or a database that the user named, with the rest of its slices.
    pub(crate) fn of_file(path: &Path, folder: &Path, is_database: bool) -> Self {
        if is_database {
            let export = Self {
                database: Some(path.to_owned()),
                ..Self::default()
            };
            return export.within(folder);
        }
        let tables = if name(path).starts_with("op_summary_slice") {
            summaries(folder, Some(timestamp(path)))
        } else {
            vec![path.to_owned()]
        };
        Self {
            tables,
            ..Self::default()
        }
    }

    pub(crate) fn of_operators(path: &Path) -> Self {
        Self {
            operators: Some(path.to_owned()),
            ..Self::default()
        }
    }

    fn within(self, folder: &Path) -> Self {
        let outer = folder
            .parent()
            .filter(|run| OUTPUT_FOLDERS.contains(&name(folder)) && *run != Path::new(""));
        let run = outer.unwrap_or(folder);
        Self {
            info: Info::read(run),
            folders: Some(Folders {
                output: folder.to_owned(),
                run: run.to_owned(),
            }),
            ..self
        }
    }

    /// The path to show for the export: the run's folder, or else the first file.
    pub(crate) fn path(&self) -> &Path {
        match &self.folders {
            Some(folders) if folders.run != folders.output => &folders.run,
            _ => self.files().next().unwrap_or(Path::new("")),
        }
    }

    /// The files that [`Self::load`] reads.
    pub(crate) fn files(&self) -> impl Iterator<Item = &Path> {
        let host = self
            .database
            .as_ref()
            .or(self.trace.as_ref())
            .or(self.operators.as_ref());
        self.tables.iter().chain(host).map(PathBuf::as_path)
    }

    /// The optional files that [`Self::load`] may read beside [`Self::files`].
    pub(crate) fn side_files(&self) -> Vec<PathBuf> {
        let mut paths = Vec::new();
        if let Some(folders) = &self.folders {
            paths.extend(folders.side_files().into_paths());
        }
        if let Some(database) = &self.database {
            // SQLite keeps the latest writes in a log beside the database.
            paths.push(database.with_extension("db-wal"));
        }
        paths.extend(self.operators.clone());
        paths.extend(self.blocks());
        paths
    }

    pub(crate) fn load(&self, monitor: &Monitor) -> Result<Profile, Error> {
        let mut profile = match &self.database {
            Some(path) => database::read(path, monitor).map_err(|cause| cause.at(path))?,
            None => self.load_text(monitor)?,
        };
        profile
            .versions
            .torch_npu
            .clone_from(&self.info.torch_npu_version);
        if let Some(folders) = &self.folders {
            folders.side_files().add_signals(&mut profile.signals);
        }
        if let Some(path) = self.blocks().filter(|path| path.is_file())
            && profile.memory.changes.is_empty()
        {
            // The table's bytes are not among those that the monitor expects.
            match memory::read_table(&path, &mut profile.symbols, &Monitor::default()) {
                Ok(blocks) => profile.memory = memory::assemble(blocks, &profile),
                Err(cause) => profile
                    .warnings
                    .push(format!("{}; memory is not shown", cause.at(&path))),
            }
        }
        Ok(profile)
    }

    /// Where the table of memory blocks is, if the run recorded memory.
    fn blocks(&self) -> Option<PathBuf> {
        Some(self.folders.as_ref()?.output.join(BLOCKS))
    }

    /// Reads the kernel table with the trace. If the trace is unreadable, the table of operators
    /// takes its place. If the table of operators is unreadable too, the kernels are reported
    /// alone.
    fn load_text(&self, monitor: &Monitor) -> Result<Profile, Error> {
        let may_do_without =
            |error: &Error| !self.tables.is_empty() && !matches!(error.cause, Cause::Cancelled);
        let mut warnings = Vec::new();
        if let Some(path) = &self.trace {
            match Trace::read(path, monitor) {
                Ok(trace) => return text::with_trace(trace, &self.tables, monitor),
                Err(error) if may_do_without(&error) => {
                    warnings.push(format!("{error}; only the tables were read"))
                }
                Err(error) => return Err(error),
            }
        }
        let operators = self.operators.as_ref();
        let loaded = operators.map(|path| text::with_operators(path, &self.tables, monitor));
        let mut profile = match loaded {
            Some(Err(error)) if may_do_without(&error) => {
                warnings.push(format!("{error}; only the kernels were read"));
                text::with_trace(Trace::default(), &self.tables, monitor)?
            }
            Some(loaded) => loaded?,
            None => text::with_trace(Trace::default(), &self.tables, monitor)?,
        };
        profile.has_unread_files = !warnings.is_empty();
        profile.warnings.extend(warnings);
        Ok(profile)
    }
}

/// The slices of msprof's kernel table that have the `wanted` timestamp, or the latest timestamp if
/// `wanted` is `None`. A folder can hold several tables, because exporting again leaves the old
/// files in place.
fn summaries(folder: &Path, wanted: Option<&str>) -> Vec<PathBuf> {
    let mut paths: Vec<_> = starting_with(folder, "op_summary")
        .filter(|path| name(path).ends_with(".csv"))
        .collect();
    let latest = paths
        .iter()
        .map(|path| timestamp(path))
        .max_by_key(|stamp| (stamp.len(), *stamp));
    let wanted = wanted.or(latest).map(str::to_owned);
    paths.retain(|path| Some(timestamp(path)) == wanted.as_deref());
    // The paths are sorted as text. A stable sort by length moves `slice_10` behind `slice_9`.
    paths.sort_by_key(|path| name(path).len());
    paths
}

/// The timestamp that ends a table's name, or the empty string if there is none.
fn timestamp(path: &Path) -> &str {
    const MIN_DIGITS: usize = 8;
    name(path)
        .trim_end_matches(".csv")
        .rsplit('_')
        .next()
        .filter(|last| last.len() >= MIN_DIGITS && last.bytes().all(|byte| byte.is_ascii_digit()))
        .unwrap_or_default()
}

fn name(path: &Path) -> &str {
    path.file_name()
        .and_then(|name| name.to_str())
        .unwrap_or_default()
}
