//! Finds and reads the log that torch writes under `TORCH_TRACE`.
//!
//! A record is a prefix, `] ` and a JSON header. Its payload follows on lines that start with a tab.

use std::fs;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use foldhash::HashMap;
use itertools::Itertools;
use serde_json::Value;

use super::graphs::{Graph, GraphKind};
use super::traceback::Lines;
use super::{BreakCause, LineId, RecompileCause};
use crate::bytes;
use crate::frame::Frame;
use crate::limits::MAX_VALUE_MB;
use crate::monitor::Monitor;
use crate::time::Nanos;

const FILE_PREFIX: &str = "dedicated_log_torch_trace";
/// The most entries of a folder that are looked at, since a profile may lie beside a data set.
const MAX_ENTRIES: usize = 2000;
const MAX_SUBFOLDERS: usize = 50;
/// Linux's highest process id. torch 2.3 writes a thread's id instead, which is larger.
const MAX_PROCESS_ID: u64 = 1 << 22;

#[derive(Default)]
pub(super) struct Log {
    pub(super) lines: Lines,
    pub(super) graphs: Vec<Graph>,
    pub(super) compiled_lines: Vec<LineId>,
    /// Each compilation reports its breaks again, so this list has repeats.
    pub(super) breaks: Vec<(Vec<LineId>, BreakCause)>,
    pub(super) compilations: Vec<LoggedCompilation>,
    pub(super) is_damaged: bool,
    /// The failed guard of each compilation that has begun, by the compilation's id.
    failed_guards: HashMap<String, String>,
    n_records: usize,
}

pub(super) struct LoggedCompilation {
    /// For example `2/1`.
    pub(super) id: String,
    /// The function's first line, followed by the calls that led to the failed guard.
    pub(super) traceback: Vec<LineId>,
    pub(super) cause: RecompileCause,
    pub(super) duration: Nanos,
}

/// Why there is no log to use.
#[derive(Debug, thiserror::Error)]
pub(super) enum Absence {
    #[error("there is no compile log beside the profile")]
    NoneFound,
    #[error("the compile log beside the profile is of another run")]
    OfAnotherRun,
    #[error("{} is damaged, or is no compile log that hotfuse knows", .0.display())]
    Unreadable(PathBuf),
}

/// The compile logs in the folder that holds `profile`, and in that folder's subfolders.
pub(crate) fn logs_beside(profile: &Path) -> Vec<PathBuf> {
    let entries = |folder: &Path| {
        fs::read_dir(folder)
            .into_iter()
            .flatten()
            .flatten()
            .take(MAX_ENTRIES)
    };
    let folder = profile.parent().filter(|folder| *folder != Path::new(""));
    let (subfolders, files): (Vec<_>, Vec<_>) = entries(folder.unwrap_or(Path::new(".")))
        .partition(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    let deeper = subfolders
        .iter()
        .take(MAX_SUBFOLDERS)
        .flat_map(|entry| entries(&entry.path()));
    files
        .into_iter()
        .chain(deeper)
        .filter(|entry| entry.file_name().to_string_lossy().starts_with(FILE_PREFIX))
        .map(|entry| entry.path())
        .sorted()
        .collect()
}

/// The process that wrote a log, from a prefix such as `V1231 03:46:35.121000 10733 file.py:28]`.
fn writer_of(path: &Path) -> Option<u64> {
    let head = bytes::head(path).ok()?;
    let id = String::from_utf8_lossy(&head)
        .split_whitespace()
        .nth(2)?
        .parse()
        .ok()?;
    (id <= MAX_PROCESS_ID).then_some(id)
}

impl Log {
    /// Reads the newest log that one of `processes` wrote, or else one that names no process.
    pub(super) fn beside(profile: &Path, processes: &[u64]) -> Result<Self, Absence> {
        let paths = logs_beside(profile);
        let modified = |path: &Path| fs::metadata(path).and_then(|file| file.modified()).ok();
        let chosen = paths
            .iter()
            .map(|path| (path, writer_of(path)))
            .filter(|(_, writer)| writer.is_none_or(|id| processes.contains(&id)))
            .max_by_key(|(path, writer)| (writer.is_some(), modified(path)));
        let path = match chosen {
            Some((path, _)) => path,
            None if paths.is_empty() => return Err(Absence::NoneFound),
            None => return Err(Absence::OfAnotherRun),
        };
        let mut log = Self::default();
        log.is_damaged |= log.read(path).is_err();
        if log.n_records == 0 {
            return Err(Absence::Unreadable(path.clone()));
        }
        Ok(log)
    }

    /// Whether Inductor made graphs, and the log has the lines of none of their launches.
    pub(super) fn lacks_provenance(&self) -> bool {
        let generated = || {
            self.graphs
                .iter()
                .filter(|graph| graph.kind == GraphKind::Generated)
        };
        let mut launches = generated().flat_map(|graph| &graph.launches);
        generated().next().is_some() && launches.all(|launch| launch.tracebacks.is_empty())
    }

    fn read(&mut self, path: &Path) -> io::Result<()> {
        const MAX_RECORD_BYTES: usize = MAX_VALUE_MB << 20;
        let monitor = Monitor::default();
        let mut reader = BufReader::new(bytes::open(path, &monitor)?);
        let mut header = Value::Null;
        let mut payload = String::new();
        let mut row = Vec::new();
        while reader
            .by_ref()
            .take(MAX_RECORD_BYTES as u64)
            .read_until(b'\n', &mut row)?
            > 0
        {
            let text = String::from_utf8_lossy(&row);
            let text = text.trim_end();
            if let Some(more) = text.strip_prefix('\t') {
                if payload.len() < MAX_RECORD_BYTES {
                    payload.extend([more, "\n"]);
                }
            } else if !text.is_empty() {
                self.add(&header, &payload);
                payload.clear();
                let json = text
                    .split_once("] {")
                    .map(|(prefix, _)| &text[prefix.len() + 2..]);
                header = json
                    .and_then(|json| serde_json::from_str(json).ok())
                    .unwrap_or_default();
                self.is_damaged |= header.is_null();
            }
            row.clear();
        }
        self.add(&header, &payload);
        Ok(())
    }

    /// `hotfuse_record/compiler.py` keeps only the kinds of record that are named here.
    fn add(&mut self, header: &Value, payload: &str) {
        let first_key = header.as_object().and_then(|keys| keys.keys().next());
        let Some(kind) = header["artifact"]["name"]
            .as_str()
            .or(first_key.map(String::as_str))
        else {
            return;
        };
        self.n_records += 1;
        let id = format!("{}/{}", header["frame_id"], header["frame_compile_id"]);
        match kind {
            "dynamo_output_graph" => {
                let comments = payload
                    .lines()
                    .filter(|row| row.trim_start().starts_with('#'));
                self.compiled_lines
                    .extend(comments.filter_map(|row| self.lines.of_comment(row)));
            }
            "aot_forward_graph" | "aot_inference_graph" | "aot_backward_graph" => {
                let is_backward = kind == "aot_backward_graph";
                self.graphs.push(Graph::of_operators(
                    &id,
                    is_backward,
                    payload,
                    &mut self.lines,
                ));
            }
            "inductor_output_code" => self.graphs.push(Graph::of_generated_code(&id, payload)),
            "inductor_provenance_tracking_kernel_stack_traces" => {
                match (
                    serde_json::from_str::<Option<_>>(payload),
                    self.graphs.last_mut(),
                ) {
                    (Ok(Some(by_launch)), Some(graph)) if graph.compilation == id => {
                        graph.add_tracebacks(&by_launch, &mut self.lines)
                    }
                    (parsed, _) => self.is_damaged |= parsed.is_err() && payload.starts_with('{'),
                }
            }
            "fx_graph_cache_hit" | "fx_graph_cache_miss" => self.add_key(&id, payload),
            "dynamo_graph_break_reason" => self.add_break(payload),
            "recompile_reasons" => {
                // A single reason is plain text, and several are a list with the latest first.
                let listed = serde_json::from_str::<Vec<String>>(payload).ok();
                let guard = listed.map_or(Some(payload.to_owned()), |all| all.into_iter().next());
                self.failed_guards.insert(id, guard.unwrap_or_default());
            }
            "compilation_metrics" => self.add_compilation(id, &header[kind]),
            _ => {}
        }
    }

    fn add_key(&mut self, compilation: &str, payload: &str) {
        let record: Value = serde_json::from_str(payload).unwrap_or_default();
        if let Some(graph) = self.graphs.last_mut()
            && graph.compilation == compilation
            && graph.kind == GraphKind::Generated
            && graph.key.is_none()
        {
            graph.key = record["key"].as_str().map(str::to_owned);
        }
    }

    fn add_break(&mut self, payload: &str) {
        if let Some((_, rest)) = payload.split_once('\n')
            && let Some((reason, traceback)) = rest.split_once("User code traceback:\n")
        {
            self.breaks
                .push((self.lines.of_traceback(traceback), BreakCause::of(reason)));
        }
    }

    fn add_compilation(&mut self, id: String, metrics: &Value) {
        let function = self.lines.of_frame(Frame {
            path: metrics["co_filename"].as_str().unwrap_or_default(),
            line: metrics["co_firstlineno"].as_u64().map(|line| line as u32),
            function: metrics["co_name"].as_str().unwrap_or_default(),
        });
        let guard = self.failed_guards.remove(&id).unwrap_or_default();
        let mut traceback = vec![function];
        if let Some((_, reader)) = guard.split_once("User stack trace:\n") {
            traceback.extend(self.lines.of_traceback(reader));
        }
        let seconds = metrics["entire_frame_compile_time_s"]
            .as_f64()
            .unwrap_or(0.0);
        self.compilations.push(LoggedCompilation {
            id,
            traceback,
            cause: RecompileCause::of(&guard),
            duration: Nanos((seconds.max(0.0) * 1e9) as i64),
        });
    }
}
