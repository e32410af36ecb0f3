//! Writes two JSON files for each operator: one for the operator's owner to read, and one for
//! `atc --singleop`.

use std::collections::HashSet;
use std::path::Path;
use std::{fs, io};

use hotfuse_profile::{Attribute, Counter, Description, Nanos, StoredTensor};
use hotfuse_workspace::Error;
use indexmap::IndexMap;
use itertools::Itertools;
use serde::Serialize;

use super::collect::{Observations, Shapes};

const ATC_FOLDER: &str = "atc";
const MAX_STEM_LENGTH: usize = 100;

impl Shapes {
    /// Writes each operator's files to `folder`, and returns how many operators were written. Other
    /// files in `folder` are left alone.
    pub fn write(&self, folder: &Path) -> Result<usize, Error> {
        let mut taken_names = HashSet::new();
        for (description, seen) in &self.operators {
            let name = unused_name(&file_stem(description), &mut taken_names);
            save(folder, &name, &OperatorFile::new(description, seen))?;
            if seen.is_known_to_atc() {
                save(
                    &folder.join(ATC_FOLDER),
                    &name,
                    &atc_entries(description, seen),
                )?;
            }
        }
        Ok(self.operators.len())
    }
}

fn save(folder: &Path, name: &str, document: &impl Serialize) -> Result<(), Error> {
    let path = folder.join(name);
    let write = || -> io::Result<()> {
        fs::create_dir_all(folder)?;
        fs::write(&path, serde_json::to_string_pretty(document)? + "\n")
    };
    write().map_err(|error| {
        Error::new(
            &path,
            format!("cannot be written: {error}"),
            "name a folder that you may write to",
        )
    })
}

/// The stem of an operator's file names, such as `MatMulV2_float_32x4096_1000x4096`. Only letters
/// and digits are kept, so that a name from a profile cannot reach outside the folder.
fn file_stem(description: &Description) -> String {
    let mut parts = vec![description.op_type.replace("::", "_")];
    parts.extend(
        description
            .inputs
            .first()
            .map(|tensor| tensor.dtype.clone()),
    );
    for tensor in description
        .inputs
        .iter()
        .filter(|tensor| !tensor.shape.is_empty())
    {
        parts.push(tensor.shape.iter().join("x"));
    }
    let mut stem = parts
        .join("_")
        .replace(|letter: char| !letter.is_ascii_alphanumeric(), "_");
    stem.truncate(MAX_STEM_LENGTH);
    stem
}

/// A file name that is based on `stem` and is not yet `taken`. Names that differ only in case count
/// as the same, as they do on Windows and macOS.
fn unused_name(stem: &str, taken: &mut HashSet<String>) -> String {
    let mut name = format!("{stem}.json");
    let mut number = 1;
    while !taken.insert(name.to_lowercase()) {
        number += 1;
        name = format!("{stem}-{number}.json");
    }
    name
}

#[derive(Serialize)]
struct OperatorFile<'a> {
    op_type: &'a str,
    inputs: Vec<Option<TensorJson<'a>>>,
    outputs: Vec<Option<TensorJson<'a>>>,
    attributes: Option<Vec<AttributeJson<'a>>>,
    other_attributes: Vec<Vec<AttributeJson<'a>>>,
    scalars: Option<&'a [Option<String>]>,
    core: Option<&'static str>,
    block_dim: Option<u32>,
    calls: Option<usize>,
    total_us: Option<f64>,
    min_us: Option<f64>,
    max_us: Option<f64>,
    ratios: IndexMap<String, f64>,
}

impl<'a> OperatorFile<'a> {
    fn new(description: &'a Description, seen: &'a Observations) -> Self {
        let mut attribute_sets = seen.attribute_sets.iter().map(|set| attributes(set));
        let mut ratios = IndexMap::new();
        for counter in Counter::RATIOS {
            if let Some(ratio) = seen.counters.get(counter) {
                ratios.insert(counter.label().to_lowercase().replace(' ', "_"), ratio);
            }
        }
        // An operator that is known only from a dump has no times.
        let was_timed = !seen.times.is_empty();
        Self {
            op_type: &description.op_type,
            inputs: description.inputs.iter().map(TensorJson::new).collect(),
            outputs: description.outputs.iter().map(TensorJson::new).collect(),
            attributes: attribute_sets.next(),
            other_attributes: attribute_sets.collect(),
            scalars: seen.scalars.as_deref(),
            core: seen
                .details
                .and_then(|details| details.core)
                .map(|core| core.as_str()),
            block_dim: seen.details.and_then(|details| details.block_dim),
            calls: was_timed.then_some(seen.times.len()),
            total_us: was_timed.then(|| seen.times.iter().copied().sum::<Nanos>().as_micros()),
            min_us: seen.times.iter().min().map(|time| time.as_micros()),
            max_us: seen.times.iter().max().map(|time| time.as_micros()),
            ratios,
        }
    }
}

#[derive(Serialize)]
struct TensorJson<'a> {
    shape: &'a [i64],
    dtype: &'a str,
    format: Option<&'a str>,
}

impl<'a> TensorJson<'a> {
    /// Describes a tensor. Returns `None` for an optional input that was not given.
    fn new(tensor: &'a StoredTensor) -> Option<Self> {
        if tensor.dtype.is_empty() && tensor.shape.is_empty() {
            return None;
        }
        Some(Self {
            shape: &tensor.shape,
            dtype: &tensor.dtype,
            format: Some(tensor.format.as_str()).filter(|format| !format.is_empty()),
        })
    }
}

#[derive(Serialize)]
struct AttributeJson<'a> {
    name: &'a str,
    r#type: &'a str,
    value: &'a serde_json::Value,
}

fn attributes(set: &[Attribute]) -> Vec<AttributeJson<'_>> {
    set.iter()
        .map(|attribute| AttributeJson {
            name: &attribute.name,
            r#type: &attribute.kind,
            value: &attribute.value,
        })
        .collect()
}

#[derive(Serialize)]
struct AtcEntry<'a> {
    op: &'a str,
    input_desc: Vec<AtcTensor<'a>>,
    output_desc: Vec<AtcTensor<'a>>,
    attr: Vec<AttributeJson<'a>>,
}

/// One entry for each set of attributes seen. An operator with no such set gets a single entry.
fn atc_entries<'a>(description: &'a Description, seen: &'a Observations) -> Vec<AtcEntry<'a>> {
    let entry = |attr| AtcEntry {
        op: &description.op_type,
        input_desc: description.inputs.iter().map(AtcTensor::new).collect(),
        output_desc: description.outputs.iter().map(AtcTensor::new).collect(),
        attr,
    };
    if seen.attribute_sets.is_empty() {
        return vec![entry(Vec::new())];
    }
    seen.attribute_sets
        .iter()
        .map(|set| entry(attributes(set)))
        .collect()
}

#[derive(Serialize)]
struct AtcTensor<'a> {
    format: &'a str,
    r#type: &'a str,
    shape: &'a [i64],
}

impl<'a> AtcTensor<'a> {
    /// How ATC writes an optional input that was not given.
    const ABSENT: Self = Self {
        format: "RESERVED",
        r#type: "UNDEFINED",
        shape: &[],
    };

    fn new(tensor: &'a StoredTensor) -> Self {
        if tensor.dtype.is_empty() {
            return Self::ABSENT;
        }
        let format = match tensor.format.as_str() {
            "" | "NULL" => "ND",
            format => format,
        };
        Self {
            format,
            r#type: &tensor.dtype,
            shape: &tensor.shape,
        }
    }
}
