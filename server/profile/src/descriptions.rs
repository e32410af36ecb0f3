//! Operators described without timings: argument dumps, and ATC's single-operator files.

use std::fs;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use memchr::memmem;
use serde_json::Value;
use walkdir::{DirEntry, WalkDir};

use crate::bytes;
use crate::details::StoredTensor;
use crate::error::{Cause, Error};

/// A description takes a few kilobytes, so a file larger than this is something else, like a trace.
const MAX_BYTES: u64 = 4 << 20;
const MAX_DEPTH: usize = 3;
/// A file of descriptions has one of these keys near its start.
const TELLTALE_KEYS: [&str; 3] = ["\"op_type\"", "\"input_desc\"", "\"output_desc\""];

/// All that is needed to run an operator again. A description says nothing about the model that ran
/// the operator.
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
    /// The value's type as Ascend's compiler ATC spells it, such as `list_int` or `string`.
    pub kind: String,
    pub value: Value,
}

/// Reads the distinct descriptions in a file, or in a folder and its subfolders.
///
/// Also returns a warning for each file that looks like a dump but is not valid JSON.
pub fn read_descriptions(path: &Path) -> Result<(Vec<Description>, Vec<String>), Error> {
    fs::metadata(path).map_err(|error| Cause::from(error).at(path))?;
    let mut found = Vec::new();
    let mut warnings = Vec::new();
    for file in candidate_files(path) {
        let failure = |error| Cause::from(error).at(&file);
        let head = bytes::head(&file).map_err(failure)?;
        if !TELLTALE_KEYS
            .iter()
            .any(|key| memmem::find(&head, key.as_bytes()).is_some())
        {
            continue;
        }
        match serde_json::from_str(&bytes::read_text(&file).map_err(failure)?) {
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

/// Returns `path` itself if it is a small file, or else the small JSON files beneath it.
fn candidate_files(path: &Path) -> impl Iterator<Item = PathBuf> {
    let is_candidate = |entry: &DirEntry| {
        let is_json = entry.path().extension() == Some("json".as_ref());
        (is_json || entry.depth() == 0)
            && entry
                .metadata()
                .is_ok_and(|file| file.is_file() && file.len() <= MAX_BYTES)
    };
    WalkDir::new(path)
        .max_depth(MAX_DEPTH)
        .follow_links(true)
        .sort_by_file_name()
        .into_iter()
        .flatten()
        .filter(is_candidate)
        .map(DirEntry::into_path)
}

/// Reads one operator. The two formats differ only in their keys. Each call of [`either`] gives the
/// key of an argument dump first, and ATC's key second.
fn description(operator: &Value) -> Option<Description> {
    Some(Description {
        op_type: either(operator, "op_type", "op").as_str()?.to_owned(),
        inputs: tensors(either(operator, "inputs", "input_desc")),
        outputs: tensors(either(operator, "outputs", "output_desc")),
        attributes: items(either(operator, "attrs", "attr"))
            .filter_map(attribute)
            .collect(),
    })
}

fn attribute(entry: &Value) -> Option<Attribute> {
    let mut kind = either(entry, "dtype", "type").as_str()?.to_lowercase();
    // ATC writes `string` and `list_string` where a dump has `str` and `list_str`.
    if kind.ends_with("str") {
        kind.push_str("ing");
    }
    Some(Attribute {
        name: entry["name"].as_str()?.to_owned(),
        kind,
        value: entry["value"].clone(),
    })
}

fn tensors(list: &Value) -> Vec<StoredTensor> {
    items(list)
        .flat_map(|item| match item {
            // One argument may be a whole list of tensors.
            Value::Array(inner) => inner.as_slice(),
            single => std::slice::from_ref(single),
        })
        .map(tensor)
        .collect()
}

fn tensor(entry: &Value) -> StoredTensor {
    let shape = items(&entry["shape"]).filter_map(Value::as_i64).collect();
    StoredTensor::new(
        shape,
        either(entry, "dtype", "type").as_str().unwrap_or_default(),
        entry["format"].as_str().unwrap_or_default(),
    )
}

fn either<'a>(object: &'a Value, first: &str, second: &str) -> &'a Value {
    object.get(first).unwrap_or(&object[second])
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}
