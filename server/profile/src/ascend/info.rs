//! The small files beside an export's tables. All are optional, so a missing or damaged file is not
//! an error.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::database::sql::{Cell, Database};
use super::sheet::{self, Columns, SheetRow};
use crate::bytes;
use crate::monitor::Monitor;
use crate::signals::{Collective, Signals, Traffic};
use crate::time::Nanos;

/// What `profiler_info*.json` says about a run.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Info {
    pub(crate) rank: Option<u32>,
    pub(crate) torch_npu_version: Option<String>,
}

impl Info {
    pub(crate) fn read(run: &Path) -> Self {
        let path = starting_with(run, "profiler_info").next();
        let json = read_json(&path.unwrap_or_default());
        Self {
            rank: number(&json["rank_id"]),
            torch_npu_version: json["torch_npu_version"].as_str().map(str::to_owned),
        }
    }
}

/// The paths of an export's optional files, which need not exist.
pub(super) struct SideFiles {
    metadata: PathBuf,
    communication: PathBuf,
    analysis: PathBuf,
    memory: PathBuf,
    device: PathBuf,
}

impl SideFiles {
    /// `output` is the folder of the tables, and `run` is the folder of the whole run, which is
    /// `output` or its parent.
    pub(super) fn new(output: &Path, run: &Path) -> Self {
        let device = starting_with(run, "PROF_")
            .chain([run.to_owned()])
            .flat_map(|raw_data| starting_with(&raw_data, "device_"))
            .flat_map(|device| starting_with(&device, "info.json"))
            .find(|path| path.extension() != Some("done".as_ref()));
        Self {
            metadata: run.join("profiler_metadata.json"),
            communication: output.join("communication.json"),
            analysis: output.join("analysis.db"),
            memory: output.join("memory_record.csv"),
            device: device.unwrap_or_default(),
        }
    }

    pub(super) fn into_paths(self) -> [PathBuf; 5] {
        [
            self.metadata,
            self.communication,
            self.analysis,
            self.memory,
            self.device,
        ]
    }

    pub(super) fn add_signals(&self, signals: &mut Signals) {
        if let Some(variables) = environment(&read_json(&self.metadata)["ENV_VARIABLES"]) {
            signals.environment = Some(variables);
        }
        signals.collectives = collectives_in_json(&read_json(&self.communication))
            .or_else(|| collectives_in_database(&self.analysis));
        signals.peak_device_memory = peak_memory(&self.memory);

        let device = &read_json(&self.device)["DeviceInfo"][0];
        let count = |key| number(&device[key]).filter(|&count| count > 0);
        signals.rated_frequency = count("aic_frequency").map(f64::from);
        signals.n_cores = count("ai_core_num").map(|n_cubes| (n_cubes, count("aiv_num")));
    }
}

struct MemoryColumns {
    allocated_megabytes: usize,
}

impl Columns for MemoryColumns {
    const COMPLAINT: &str = "it lacks a `Total Allocated(MB)` column";

    fn find(header: SheetRow<'_>) -> Option<Self> {
        Some(Self {
            allocated_megabytes: header.column(&["Total Allocated(MB)"])?,
        })
    }
}

/// The most bytes that `memory_record.csv` shows as allocated.
fn peak_memory(path: &Path) -> Option<u64> {
    let mut peak = None;
    // If the file is damaged, the rows before the damage still count.
    _ = sheet::read_rows(path, &Monitor::default(), |columns: &MemoryColumns, row| {
        let megabytes = row.number(columns.allocated_megabytes);
        peak = peak.max(megabytes.map(|megabytes| (megabytes * 1024.0 * 1024.0) as u64));
        Ok(())
    });
    peak
}

/// The names and values in a JSON object of environment variables.
pub(super) fn environment(variables: &Value) -> Option<Vec<(String, String)>> {
    let text = |value: &Value| match value {
        Value::String(text) => text.clone(),
        Value::Number(number) => number.to_string(),
        _ => String::new(),
    };
    let variables = variables.as_object()?.iter();
    Some(
        variables
            .map(|(name, value)| (name.clone(), text(value)))
            .collect(),
    )
}

/// Reads `communication.json`, which lists collectives by step, then by kind, then by name.
fn collectives_in_json(steps: &Value) -> Option<Vec<Collective>> {
    let collectives = steps
        .as_object()?
        .values()
        .filter_map(Value::as_object)
        .flat_map(|kinds| kinds.values())
        .filter_map(Value::as_object)
        .flatten()
        .filter(|(name, _)| !name.starts_with("Total"))
        .map(|(name, entry)| collective(name, entry));
    Some(collectives.collect())
}

fn collective(name: &str, entry: &Value) -> Collective {
    let time = |key: &str| {
        entry["Communication Time Info"][key]
            .as_f64()
            .unwrap_or(0.0)
    };
    let traffic = |link: &str| {
        let link = &entry["Communication Bandwidth Info"][link];
        Traffic::new(
            link["Transit Size(MB)"].as_f64()?,
            link["Transit Time(ms)"].as_f64()?,
        )
    };
    Collective {
        sdma: traffic("SDMA"),
        rdma: traffic("RDMA"),
        ..without_traffic(
            name.to_owned(),
            time("Start Timestamp(us)"),
            time("Elapse Time(ms)"),
        )
    }
}

/// Reads `analysis.db`, which a database export has in place of `communication.json`.
fn collectives_in_database(path: &Path) -> Option<Vec<Collective>> {
    let monitor = Monitor::default();
    let database = Database::open(path, &monitor).ok()?;
    if !database.has_table("CommAnalyzerTime").ok()? {
        return None;
    }
    let full_name = |name: Cell<'_>, group: Cell<'_>| format!("{}@{}", name.text(), group.text());
    let mut collectives = indexmap::IndexMap::new();

    let columns = [
        "hccl_op_name",
        "group_name",
        "start_timestamp",
        "elapse_time",
    ];
    let outcome = database.each(
        "CommAnalyzerTime",
        columns,
        |[name, group, start, elapsed]| {
            let name = full_name(name, group);
            let start = start.number().unwrap_or(0.0);
            let elapsed = elapsed.number().unwrap_or(0.0);
            collectives.insert(name.clone(), without_traffic(name, start, elapsed));
        },
    );
    outcome.ok()?;

    let columns = [
        "hccl_op_name",
        "group_name",
        "transport_type",
        "transit_size",
        "transit_time",
    ];
    let outcome = database.each(
        "CommAnalyzerBandwidth",
        columns,
        |[name, group, link, size, time]| {
            let Some(collective) = collectives.get_mut(&full_name(name, group)) else {
                return;
            };
            let traffic = size
                .number()
                .zip(time.number())
                .and_then(|(size, time)| Traffic::new(size, time));
            match link.text().as_str() {
                "SDMA" => collective.sdma = traffic,
                // SDMA runs over these links. The rows of these links are used if SDMA has no row
                // of its own.
                "HCCS" | "PCIE" | "SIO" => collective.sdma = collective.sdma.or(traffic),
                "RDMA" => collective.rdma = traffic,
                _ => {}
            }
        },
    );
    outcome.ok()?;
    Some(collectives.into_values().collect())
}

fn without_traffic(name: String, start_us: f64, elapsed_ms: f64) -> Collective {
    Collective {
        name,
        start: Nanos((start_us * 1e3) as i64),
        elapsed: Nanos((elapsed_ms * 1e6).round() as i64),
        sdma: None,
        rdma: None,
    }
}

/// Reads a number, which some versions of the profiler write in quotes.
fn number(value: &Value) -> Option<u32> {
    value.to_string().trim_matches('"').parse().ok()
}

/// The JSON in a file, or `null` if the file is missing or damaged.
fn read_json(path: &Path) -> Value {
    serde_json::from_str(&bytes::read_text(path).unwrap_or_default()).unwrap_or_default()
}

/// The entries of `folder` whose names start with `prefix`, sorted by name.
pub(super) fn starting_with(folder: &Path, prefix: &str) -> std::vec::IntoIter<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut paths: Vec<_> = entries
        .filter(|entry| entry.file_name().to_string_lossy().starts_with(prefix))
        .map(|entry| entry.path())
        .collect();
    paths.sort();
    paths.into_iter()
}
