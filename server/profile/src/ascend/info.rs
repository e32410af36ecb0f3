//! The small files beside the tables. Each is optional, so a missing or damaged one says nothing.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::database::sql::Database;
use crate::monitor::Monitor;
use crate::signals::{Collective, Signals, Traffic};
use crate::time::Nanos;

/// From `profiler_info*.json`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Info {
    pub(crate) rank: Option<u32>,
    pub(crate) torch_npu_version: Option<String>,
}

impl Info {
    pub(crate) fn read(run: &Path) -> Self {
        let json = read_json(
            &starting_with(run, "profiler_info")
                .next()
                .unwrap_or_default(),
        );
        Self {
            rank: number(&json["rank_id"]),
            torch_npu_version: json["torch_npu_version"].as_str().map(str::to_owned),
        }
    }
}

/// `output` is the folder of the tables, and `run` is the one around it. Any of these may be absent.
pub(super) fn side_files(output: &Path, run: &Path) -> [PathBuf; 5] {
    let devices = starting_with(run, "PROF_")
        .chain([run.to_owned()])
        .flat_map(|raw| starting_with(&raw, "device_"));
    let device = devices
        .flat_map(|device| starting_with(&device, "info.json"))
        .find(|path| path.extension() != Some("done".as_ref()));
    [
        run.join("profiler_metadata.json"),
        output.join("communication.json"),
        output.join("analysis.db"),
        output.join("memory_record.csv"),
        device.unwrap_or_default(),
    ]
}

pub(super) fn add_signals(signals: &mut Signals, output: &Path, run: &Path) {
    let [metadata, communication, analysis, memory, device] = side_files(output, run);
    let saved = environment(&read_json(&metadata)["ENV_VARIABLES"]);
    signals.environment = saved.or(signals.environment.take());
    signals.collectives =
        collectives(&read_json(&communication)).or_else(|| analysed_collectives(&analysis));
    signals.peak_device_memory = peak_memory(&memory);

    let device = &read_json(&device)["DeviceInfo"][0];
    let count = |key| number(&device[key]).filter(|&count| count > 0);
    signals.rated_frequency = count("aic_frequency").map(f64::from);
    signals.n_cores = count("ai_core_num").map(|n_cubes| (n_cubes, count("aiv_num")));
}

fn peak_memory(path: &Path) -> Option<u64> {
    let mut table = csv::ReaderBuilder::new()
        .flexible(true)
        .trim(csv::Trim::All)
        .from_path(path)
        .ok()?;
    let column = table
        .headers()
        .ok()?
        .iter()
        .position(|name| name == "Total Allocated(MB)")?;
    let megabytes = table
        .records()
        .map_while(Result::ok)
        .filter_map(|row| row.get(column)?.parse::<f64>().ok());
    megabytes
        .map(|megabytes| (megabytes * 1024.0 * 1024.0) as u64)
        .max()
}

pub(super) fn environment(table: &Value) -> Option<Vec<(String, String)>> {
    let text = |value: &Value| {
        value.as_str().map_or_else(
            || {
                value
                    .as_number()
                    .map(ToString::to_string)
                    .unwrap_or_default()
            },
            str::to_owned,
        )
    };
    Some(
        table
            .as_object()?
            .iter()
            .map(|(name, value)| (name.clone(), text(value)))
            .collect(),
    )
}

/// `communication.json` has them by step, then by kind, then by name.
fn collectives(steps: &Value) -> Option<Vec<Collective>> {
    let kinds = steps
        .as_object()?
        .values()
        .filter_map(Value::as_object)
        .flat_map(|kinds| kinds.values());
    let named = kinds
        .filter_map(Value::as_object)
        .flatten()
        .filter(|(name, _)| !name.starts_with("Total"));
    let collective = |(name, entry): (&String, &Value)| {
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
            ..timed(
                name.clone(),
                time("Start Timestamp(us)"),
                time("Elapse Time(ms)"),
            )
        }
    };
    Some(named.map(collective).collect())
}

fn analysed_collectives(path: &Path) -> Option<Vec<Collective>> {
    let monitor = Monitor::default();
    let database = Database::open(path, &monitor).ok()?;
    let mut found = indexmap::IndexMap::new();
    let times = [
        "hccl_op_name",
        "group_name",
        "start_timestamp",
        "elapse_time",
    ];
    let has_table = database.each(
        "CommAnalyzerTime",
        times,
        |[name, group, start, elapsed]| {
            let name = format!("{}@{}", name.text(), group.text());
            found.insert(
                name.clone(),
                timed(
                    name,
                    start.number().unwrap_or(0.0),
                    elapsed.number().unwrap_or(0.0),
                ),
            );
        },
    );
    let links = [
        "hccl_op_name",
        "group_name",
        "transport_type",
        "transit_size",
        "transit_time",
    ];
    let filled = database.each(
        "CommAnalyzerBandwidth",
        links,
        |[name, group, link, size, time]| {
            let traffic = size
                .number()
                .zip(time.number())
                .and_then(|(size, time)| Traffic::new(size, time));
            match (
                found.get_mut(&format!("{}@{}", name.text(), group.text())),
                link.text().as_str(),
            ) {
                (Some(collective), "SDMA") => collective.sdma = traffic,
                // Where SDMA has no row of its own, its parts do.
                (Some(collective), "HCCS" | "PCIE" | "SIO") => {
                    collective.sdma = collective.sdma.or(traffic)
                }
                (Some(collective), "RDMA") => collective.rdma = traffic,
                _ => {}
            }
        },
    );
    (has_table.ok()? && filled.is_ok()).then(|| found.into_values().collect())
}

fn timed(name: String, start_us: f64, elapsed_ms: f64) -> Collective {
    Collective {
        name,
        start: Nanos((start_us * 1e3) as i64),
        elapsed: Nanos((elapsed_ms * 1e6).round() as i64),
        sdma: None,
        rdma: None,
    }
}

/// Versions differ on whether a number is quoted.
fn number(value: &Value) -> Option<u32> {
    value.to_string().trim_matches('"').parse().ok()
}

fn read_json(path: &Path) -> Value {
    let bytes = fs::read(path).unwrap_or_default();
    serde_json::from_slice(bytes.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(&bytes))
        .unwrap_or_default()
}

/// In the order of their names.
pub(super) fn starting_with(folder: &Path, prefix: &str) -> std::vec::IntoIter<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut paths: Vec<_> = entries
        .filter(|entry| entry.file_name().to_string_lossy().starts_with(prefix))
        .map(|entry| entry.path())
        .collect();
    paths.sort();
    paths.into_iter()
}
