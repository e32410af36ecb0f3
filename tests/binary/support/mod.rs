//! A temporary project, and the commands that run in it.

pub(crate) mod ascend;
pub(crate) mod client;
pub(crate) mod notebook;
pub(crate) mod timeline;
pub(crate) mod trace;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

pub(crate) const EXAMPLE_MODEL: &str = include_str!("../../../examples/llama/model.py");
pub(crate) const EXAMPLE_TRACE: &[u8] =
    include_bytes!("../../../examples/llama/profile/trace.json.gz");

pub(crate) struct Project {
    /// The project's folder. Its name has characters that must be escaped in a URI.
    pub(crate) root: PathBuf,
    _folder: TempDir,
}

#[derive(Debug)]
pub(crate) struct Output {
    pub(crate) code: i32,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl Project {
    pub(crate) fn new() -> Self {
        let folder = TempDir::new().unwrap();
        let root = folder.path().join("r[1] 模");
        fs::create_dir(&root).unwrap();
        Self {
            root,
            _folder: folder,
        }
    }

    /// The example's `model.py`, and its real profile under `profile/`.
    pub(crate) fn example() -> Self {
        Self::new()
            .with("model.py", EXAMPLE_MODEL)
            .with("profile/trace.json.gz", EXAMPLE_TRACE)
    }

    pub(crate) fn with(self, path: &str, content: impl AsRef<[u8]>) -> Self {
        self.write(path, content);
        self
    }

    pub(crate) fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        let path = self.root.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    pub(crate) fn read(&self, path: &str) -> String {
        fs::read_to_string(self.root.join(path)).unwrap()
    }

    /// Runs hotfuse in the project. `arguments` are split at spaces.
    pub(crate) fn run(&self, arguments: &str) -> Output {
        output(hotfuse(&self.root).args(arguments.split(' ')))
    }

    /// Runs hotfuse in the project, under `ulimit LIMIT`.
    pub(crate) fn run_limited(&self, limit: &str, arguments: &str) -> Output {
        let script = format!("trap '' XFSZ; ulimit {limit}; exec \"$0\" {arguments}");
        output(isolated("/bin/sh", &self.root).args(["-c", &script, env!("CARGO_BIN_EXE_hotfuse")]))
    }

    pub(crate) fn json(&self, arguments: &str) -> Value {
        self.run(&format!("{arguments} --format json")).json()
    }

    /// One line for each site, in source order: its text, its operator, and its kernel time.
    pub(crate) fn sites(&self, arguments: &str) -> String {
        let report = self.json(&format!("hotspots {arguments}"));
        let mut sites = list(&report["sites"]).to_vec();
        sites.sort_by_key(|site| {
            (
                site["path"].to_string(),
                site["end_line"].as_u64(),
                site["end_column"].as_u64(),
                site["op"].to_string(),
            )
        });
        sites.iter().map(|site| self.describe(site)).collect()
    }

    fn describe(&self, site: &Value) -> String {
        let source = self.read(text(&site["path"]));
        let offset = |line: &str, column: &str| {
            let start: usize = source
                .split_inclusive('\n')
                .take(number(&site[line]) as usize - 1)
                .map(str::len)
                .sum();
            start
                + source[start..]
                    .chars()
                    .take(number(&site[column]) as usize - 1)
                    .map(char::len_utf8)
                    .sum::<usize>()
        };
        let place = match text(&site["precision"]) {
            "expression" => {
                source[offset("line", "column")..offset("end_line", "end_column")].to_owned()
            }
            "line" => format!("line {}", site["line"]),
            _ => format!(
                "{}function {}",
                if site["stale"] == true { "stale " } else { "" },
                text(&site["function"])
            ),
        };
        let backward = if site["backward_us"] == 0.0 {
            String::new()
        } else {
            format!(" + {}", number(&site["backward_us"]))
        };
        let label = site["label"]
            .as_str()
            .map(|label| format!(" [{label}]"))
            .unwrap_or_default();
        format!(
            "{place} | {}{label} | {}{backward}\n",
            text(&site["op"]),
            number(&site["forward_us"])
        )
    }
}

impl Output {
    pub(crate) fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|_| panic!("{self:?}"))
    }
}

pub(crate) fn hotfuse(folder: &Path) -> Command {
    isolated(env!("CARGO_BIN_EXE_hotfuse"), folder)
}

/// The command must not find the machine's own Python, because the version of its torch would
/// decide which fixes are offered.
fn isolated(program: &str, folder: &Path) -> Command {
    let mut command = Command::new(program);
    command
        .current_dir(folder)
        .env("PATH", "")
        .env_remove("VIRTUAL_ENV")
        .env_remove("CONDA_PREFIX")
        .env("XDG_CACHE_HOME", env!("CARGO_TARGET_TMPDIR"))
        .env("NO_COLOR", "1");
    command
}

pub(crate) fn output(command: &mut Command) -> Output {
    let output = command.output().unwrap();
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    Output {
        code: output.status.code().unwrap(),
        stdout,
        stderr,
    }
}

pub(crate) fn list(value: &Value) -> &[Value] {
    value
        .as_array()
        .unwrap_or_else(|| panic!("not a list: {value}"))
}

pub(crate) fn text(value: &Value) -> &str {
    value
        .as_str()
        .unwrap_or_else(|| panic!("not a string: {value}"))
}

pub(crate) fn number(value: &Value) -> f64 {
    value
        .as_f64()
        .unwrap_or_else(|| panic!("not a number: {value}"))
}

/// Forward and backward time in whole nanoseconds, which add up exactly.
pub(crate) fn nanos<'a>(entries: impl IntoIterator<Item = &'a Value>) -> i64 {
    entries
        .into_iter()
        .map(|entry| to_nanos(&entry["forward_us"]) + to_nanos(&entry["backward_us"]))
        .sum()
}

pub(crate) fn to_nanos(micros: &Value) -> i64 {
    (number(micros) * 1000.0).round() as i64
}

pub(crate) fn assert_nothing_is_lost(report: &Value) {
    let summary = &report["summary"];
    assert_eq!(
        nanos(list(&report["sites"])) + to_nanos(&summary["unplaced_us"]),
        to_nanos(&summary["total_us"]),
        "{summary}"
    );
    assert_account_adds_up(summary);
    if summary["kernels"] != 0 {
        assert_eq!(summary["total_us"], summary["kernel_time_us"]);
    }
}

pub(crate) fn assert_account_adds_up(summary: &Value) {
    let Some(account) = summary["account"].as_object() else {
        return;
    };
    let parts: Vec<_> = account.values().map(number).collect();
    assert!(parts.iter().all(|&part| part >= 0.0), "{summary}");
    assert!(
        (parts.iter().sum::<f64>() - number(&summary["step_us"])).abs() < 1e-3,
        "{summary}"
    );
}

pub(crate) fn gzip(content: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
    std::io::Write::write_all(&mut encoder, content).unwrap();
    encoder.finish().unwrap()
}

/// Encodes `text` as UTF-16 with a byte order mark, as Windows does.
pub(crate) fn utf16(text: &str) -> Vec<u8> {
    format!("\u{feff}{text}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect()
}

pub(crate) fn gbk(text: &str) -> Vec<u8> {
    encoding_rs::GBK.encode(text).0.into_owned()
}
