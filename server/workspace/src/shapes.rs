//! A report for an operator's owner: one file for each type and shape, with nothing about who ran it.

use std::collections::HashSet;
use std::fs;
use std::path::Path;

use hotfuse_profile::{
    Argument, Attribute, Counter, Description, Details, MeanCounters, Nanos, StoredTensor,
    TaskKind, read_descriptions,
};
use indexmap::IndexMap;
use itertools::Itertools;
use serde_json::{Value, json};

use crate::error::Error;
use crate::run::Run;

/// The subfolder for ATC's files.
const ATC: &str = "atc";
const MAX_NAME_LENGTH: usize = 100;

#[derive(Default)]
pub struct Shapes {
    /// The descriptions here have no attributes.
    operators: IndexMap<Description, Operator>,
    pub warnings: Vec<String>,
}

#[derive(Default)]
struct Operator {
    /// Each set that a dump showed.
    attributes: Vec<Vec<Attribute>>,
    /// One for each call.
    times: Vec<Nanos>,
    counters: MeanCounters,
    details: Option<Details>,
    /// The arguments of a framework's operator that are no tensors. ATC does not know such an operator.
    scalars: Option<Vec<Option<String>>>,
}

impl Shapes {
    /// Of the run's kernels, or of those that are like the given tasks. Dumps beside it add attributes.
    pub fn of_run(run: &Run, like: Option<&[usize]>) -> Result<Self, Error> {
        let mut shapes = Self::default();
        match run
            .profile
            .details
            .iter()
            .any(|details| details.inputs.has_shapes())
        {
            true => shapes.add_kernels(run, like),
            false => shapes.add_operators(run, like),
        }
        if shapes.operators.is_empty() {
            return Err(Error::new(
                &run.path,
                "the profile has no shapes",
                "record with `record_shapes=True`, and on Ascend with `profiler_level=ProfilerLevel.Level1`",
            ));
        }
        if run.path.is_dir() {
            shapes.add_descriptions(&run.path, like.is_none())?;
        }
        Ok(shapes)
    }

    /// From argument dumps or ATC's files; `None` if there are none at `path`.
    pub fn of_dumps(path: &Path) -> Result<Option<Self>, Error> {
        let mut shapes = Self::default();
        shapes.add_descriptions(path, true)?;
        match (shapes.operators.is_empty(), shapes.warnings.first()) {
            (true, Some(warning)) => Err(Error::new(path, warning, "dump the arguments again")),
            (is_empty, _) => Ok((!is_empty).then_some(shapes)),
        }
    }

    fn add_kernels(&mut self, run: &Run, like: Option<&[usize]>) {
        let profile = &run.profile;
        let key = |task_idx: usize| {
            let task = &profile.tasks[task_idx];
            let details = profile.details.get(task_idx)?;
            (task.kind != TaskKind::Communication
                && (details.inputs.are_recorded() || details.outputs.are_recorded()))
            .then_some((task.family, details.inputs, details.outputs))
        };
        let wanted = like.map(|tasks| {
            tasks
                .iter()
                .filter_map(|&task_idx| key(task_idx))
                .collect_vec()
        });
        let mut groups: IndexMap<_, Vec<_>> = IndexMap::new();
        for (key, task_idx) in run
            .ledger
            .kernels()
            .iter()
            .filter_map(|&(task_idx, _)| Some((key(task_idx)?, task_idx)))
        {
            groups.entry(key).or_default().push(task_idx);
        }
        groups.retain(|key, _| wanted.as_ref().is_none_or(|wanted| wanted.contains(key)));
        for ((family, inputs, outputs), tasks) in groups {
            let description = Description {
                op_type: profile.text(family).to_owned(),
                inputs: profile.tensors(inputs),
                outputs: profile.tensors(outputs),
                attributes: Vec::new(),
            };
            let operator = self.operators.entry(description).or_default();
            operator.details = Some(profile.details[tasks[0]]);
            operator.times.extend(
                tasks
                    .iter()
                    .map(|&task_idx| profile.tasks[task_idx].duration),
            );
            tasks
                .iter()
                .for_each(|&task_idx| operator.counters.add(&profile.details[task_idx].counters));
        }
    }

    /// Where kernels have no shapes, the framework's operators may.
    fn add_operators(&mut self, run: &Run, like: Option<&[usize]>) {
        let profile = &run.profile;
        let key = |id| (profile.span(id).name, profile.span(id).inputs);
        let launcher = |&task_idx: &usize| profile.operator_around(profile.tasks[task_idx].launch?);
        let wanted = like.map(|tasks| tasks.iter().filter_map(launcher).map(key).collect_vec());
        for (id, charge_idx) in run.ledger.calls().filter(|&(id, _)| {
            wanted
                .as_ref()
                .is_none_or(|wanted| wanted.contains(&key(id)))
        }) {
            let arguments = profile.arguments(profile.span(id).inputs);
            let time = run.ledger.cost_of(charge_idx).forward;
            let stored = |argument: &Argument| match argument {
                Argument::Tensor(tensor) => Some(StoredTensor {
                    shape: tensor.shape.clone(),
                    dtype: tensor.dtype.to_string(),
                    format: String::new(),
                }),
                _ => None,
            };
            let inputs = arguments.iter().filter_map(stored).collect_vec();
            if time > Nanos::ZERO && !inputs.is_empty() {
                let operator = self
                    .operators
                    .entry(Description {
                        op_type: profile.name(id).to_owned(),
                        inputs,
                        ..Description::default()
                    })
                    .or_default();
                let scalar = |argument: &Argument| {
                    if let Argument::Scalar(value) = argument {
                        Some(value.clone())
                    } else {
                        None
                    }
                };
                operator
                    .scalars
                    .get_or_insert_with(|| arguments.iter().filter_map(scalar).collect());
                operator.times.push(time);
            }
        }
    }

    fn add_descriptions(&mut self, path: &Path, adds_others: bool) -> Result<(), Error> {
        let (descriptions, warnings) = read_descriptions(path)?;
        self.warnings.extend(warnings);
        let given = |description: &Description| {
            let inputs = description
                .inputs
                .iter()
                .filter(|tensor| !tensor.dtype.is_empty());
            (
                description.op_type.clone(),
                inputs
                    .map(|tensor| (tensor.shape.clone(), tensor.dtype.clone()))
                    .collect_vec(),
            )
        };
        let timed = self
            .operators
            .keys()
            .enumerate()
            .map(|(index, known)| (given(known), index))
            .into_group_map();
        for mut description in descriptions {
            let attributes = std::mem::take(&mut description.attributes);
            let mut indices = timed.get(&given(&description)).cloned().unwrap_or_default();
            if indices.is_empty() && adds_others {
                let entry = self.operators.entry(description);
                indices.push(entry.index());
                entry.or_default();
            }
            for index in indices {
                let sets = &mut self.operators[index].attributes;
                sets.extend((!sets.contains(&attributes)).then(|| attributes.clone()));
            }
        }
        Ok(())
    }

    /// Gives how many operators it wrote. Other files in `folder` stay.
    pub fn write(&self, folder: &Path) -> Result<usize, Error> {
        let save = |folder: &Path, name: &str, document: Value| {
            let path = folder.join(name);
            fs::create_dir_all(folder)
                .and_then(|()| fs::write(&path, format!("{document:#}\n")))
                .map_err(|error| {
                    Error::new(
                        &path,
                        format!("cannot be written: {error}"),
                        "name a folder that you may write to",
                    )
                })
        };
        let mut taken = HashSet::new();
        for (description, operator) in &self.operators {
            let stem = file_stem(description);
            let names = std::iter::once(format!("{stem}.json"))
                .chain((2..).map(|count| format!("{stem}-{count}.json")));
            let name = names
                .into_iter()
                .find(|name| taken.insert(name.to_lowercase()))
                .unwrap_or_default();
            save(folder, &name, operator.report(description))?;
            if operator.scalars.is_none() {
                save(&folder.join(ATC), &name, operator.for_atc(description))?;
            }
        }
        Ok(self.operators.len())
    }

    /// Whether some of ATC's files lack the attributes that only a dump has.
    pub fn lacks_attributes(&self) -> bool {
        self.operators
            .values()
            .any(|operator| operator.scalars.is_none() && operator.attributes.is_empty())
    }
}

impl Operator {
    fn report(&self, description: &Description) -> Value {
        let tensor = |tensor: &StoredTensor| match tensor.dtype.as_str() {
            "" if tensor.shape.is_empty() => Value::Null,
            dtype => {
                json!({ "shape": tensor.shape, "dtype": dtype, "format": Some(&tensor.format).filter(|format| !format.is_empty()) })
            }
        };
        let ratios = Counter::RATIOS.into_iter().filter_map(|counter| {
            Some((
                counter.label().to_lowercase().replace(' ', "_"),
                json!(self.counters.get(counter)?),
            ))
        });
        let total = self
            .times
            .iter()
            .copied()
            .reduce(|a, b| a + b)
            .map(Nanos::as_micros);
        json!({
            "op_type": description.op_type,
            "inputs": description.inputs.iter().map(tensor).collect::<Value>(),
            "outputs": description.outputs.iter().map(tensor).collect::<Value>(),
            "attributes": self.attributes.first().map(|set| attributes(set)),
            "other_attributes": self.attributes.iter().skip(1).map(|set| attributes(set)).collect::<Value>(),
            "scalars": self.scalars,
            "core": self.details.and_then(|details| details.core).map(|core| core.as_str()),
            "block_dim": self.details.and_then(|details| details.block_dim),
            "calls": total.map(|_| self.times.len()),
            "total_us": total,
            "min_us": self.times.iter().min().map(|time| time.as_micros()),
            "max_us": self.times.iter().max().map(|time| time.as_micros()),
            "ratios": Value::Object(ratios.collect()),
        })
    }

    /// What `atc --singleop` takes: one entry for each set of attributes.
    fn for_atc(&self, description: &Description) -> Value {
        let tensor = |tensor: &StoredTensor| match (tensor.dtype.as_str(), tensor.format.as_str()) {
            ("", _) => json!({ "format": "RESERVED", "type": "UNDEFINED", "shape": [] }),
            (dtype, format) => {
                json!({ "format": if matches!(format, "" | "NULL") { "ND" } else { format }, "type": dtype, "shape": tensor.shape })
            }
        };
        let entry = |set: &[Attribute]| {
            json!({
                "op": description.op_type,
                "input_desc": description.inputs.iter().map(tensor).collect::<Value>(),
                "output_desc": description.outputs.iter().map(tensor).collect::<Value>(),
                "attr": attributes(set),
            })
        };
        if self.attributes.is_empty() {
            json!([entry(&[])])
        } else {
            self.attributes.iter().map(|set| entry(set)).collect()
        }
    }
}

fn attributes(set: &[Attribute]) -> Value {
    set.iter()
        .map(|attribute| json!({ "name": attribute.name, "type": attribute.kind, "value": attribute.value }))
        .collect()
}

/// `MatMulV2_float_32x4096_1000x4096`. A name from a profile must not reach outside the folder.
fn file_stem(description: &Description) -> String {
    let inputs = description
        .inputs
        .iter()
        .filter(|tensor| !tensor.shape.is_empty());
    let dtype = description
        .inputs
        .first()
        .map(|tensor| tensor.dtype.clone());
    let parts = [description.op_type.replace("::", "_")]
        .into_iter()
        .chain(dtype)
        .chain(inputs.map(|tensor| tensor.shape.iter().join("x")));
    parts
        .into_iter()
        .join("_")
        .chars()
        .map(|c| if c.is_ascii_alphanumeric() { c } else { '_' })
        .take(MAX_NAME_LENGTH)
        .collect()
}
