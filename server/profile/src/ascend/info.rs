//! `profiler_info*.json`, which stands beside `ASCEND_PROFILER_OUTPUT`.

use std::fs;
use std::path::Path;

use serde_json::Value;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Info {
    pub(crate) rank: Option<u32>,
    pub(crate) torch_npu_version: Option<String>,
}

impl Info {
    /// The file is optional, so a missing or damaged one says nothing.
    pub(crate) fn read(folder: &Path) -> Self {
        let is_info = |entry: &fs::DirEntry| entry.file_name().to_string_lossy().starts_with("profiler_info");
        let entry = fs::read_dir(folder).into_iter().flatten().flatten().find(is_info);
        let bytes = entry.and_then(|entry| fs::read(entry.path()).ok()).unwrap_or_default();
        let json: Value = serde_json::from_slice(&bytes).unwrap_or_default();
        Self {
            rank: json["rank_id"].to_string().trim_matches('"').parse().ok(),
            torch_npu_version: json["torch_npu_version"].as_str().map(str::to_owned),
        }
    }
}
