//! Operators described without timings: argument dumps, and ATC's single-operator files.

use std::fs;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use serde_json::Value;

use crate::details::StoredTensor;
use crate::error::{Cause, Error};

/// A description is a few kilobytes. A larger file is a trace.
const MAX_BYTES: u64 = 4 << 20;
const MAX_DEPTH: usize = 3;

/// What it takes to run an operator again, and nothing about who ran it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Description {
    pub op_type: String,
    pub inputs: Vec<StoredTensor>,
    pub outputs: Vec<StoredTensor>,
    pub attributes: Vec<Attribute>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Attribute {
    pub name: String,
    /// In ATC's spelling: `list_int`, `string`.
    pub kind: String,
    pub value: Value,
}

/// The distinct descriptions in a file, or at any level of a folder. Empty if there are none.
///
/// The warnings name files that look like dumps and cannot be read.
pub fn read_descriptions(path: &Path) -> Result<(Vec<Description>, Vec<String>), Error> {
    fs::metadata(path).map_err(|error| Cause::from(error).at(path))?;
    let mut found = Vec::new();
    let mut warnings = Vec::new();
    for file in json_files(path, MAX_DEPTH) {
        let bytes = fs::read(&file).map_err(|error| Cause::from(error).at(&file))?;
        let text = String::from_utf8_lossy(&bytes);
        if !text.contains("\"op_type\"")
            && !text.contains("\"input_desc\"")
            && !text.contains("\"output_desc\"")
        {
            continue;
        }
        match serde_json::from_str(text.trim_start_matches('\u{FEFF}')) {
            Ok(Value::Array(operators)) => found.extend(operators.iter().filter_map(description)),
            Ok(operator) => found.extend(description(&operator)),
            Err(error) => warnings.push(format!(
                "{}: not valid JSON, so it was left out: {error}",
                file.display()
            )),
        }
    }
    Ok((found.into_iter().unique().collect(), warnings))
}

fn json_files(path: &Path, depth: usize) -> Vec<PathBuf> {
    let Ok(entries) = fs::read_dir(path) else {
        let is_small =
            fs::metadata(path).is_ok_and(|file| file.is_file() && file.len() <= MAX_BYTES);
        return Vec::from_iter(
            (is_small && (depth == MAX_DEPTH || path.extension() == Some("json".as_ref())))
                .then(|| path.to_owned()),
        );
    };
    entries
        .flatten()
        .map(|entry| entry.path())
        .filter(|_| depth > 0)
        .sorted()
        .flat_map(|inner| json_files(&inner, depth - 1))
        .collect()
}

/// The two formats differ only in their keys.
fn description(operator: &Value) -> Option<Description> {
    let items = |dumped, written| {
        either(operator, dumped, written)
            .as_array()
            .into_iter()
            .flatten()
    };
    // An item may itself be a list of tensors.
    let tensors = |dumped, written| {
        items(dumped, written)
            .flat_map(|item| {
                item.as_array()
                    .map_or(std::slice::from_ref(item), Vec::as_slice)
            })
            .map(tensor)
            .collect()
    };
    let attribute = |entry: &Value| {
        let kind = either(entry, "dtype", "type").as_str()?.to_lowercase();
        let kind = if kind.ends_with("str") {
            format!("{kind}ing")
        } else {
            kind
        };
        Some(Attribute {
            name: entry["name"].as_str()?.to_owned(),
            kind,
            value: entry["value"].clone(),
        })
    };
    Some(Description {
        op_type: either(operator, "op_type", "op").as_str()?.to_owned(),
        inputs: tensors("inputs", "input_desc"),
        outputs: tensors("outputs", "output_desc"),
        attributes: items("attrs", "attr").filter_map(attribute).collect(),
    })
}

fn tensor(entry: &Value) -> StoredTensor {
    let shape = entry["shape"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(Value::as_i64)
        .collect();
    StoredTensor::new(
        shape,
        either(entry, "dtype", "type").as_str().unwrap_or_default(),
        entry["format"].as_str().unwrap_or_default(),
    )
}

fn either<'a>(object: &'a Value, first: &str, second: &str) -> &'a Value {
    object.get(first).unwrap_or(&object[second])
}
