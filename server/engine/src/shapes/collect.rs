//! Groups a profile's kernels, and the operators in argument dumps, by type and shape.

use std::collections::HashSet;
use std::path::Path;

use hotfuse_attribution::KernelCharge;
use hotfuse_profile::{
    Argument, Attribute, Description, Details, InputsId, MeanCounters, Nanos, Profile, SpanId,
    StoredTensor, Symbol, TaskKind, Tensors, read_descriptions,
};
use hotfuse_workspace::{Error, Run};
use indexmap::IndexMap;
use itertools::Itertools;

/// What an operator's owner needs in order to tune it. It holds nothing about who ran the operator.
#[derive(Default)]
pub struct Shapes {
    /// What was observed of each operator. The keys have no attributes, because one operator may
    /// have run with several sets of attributes.
    pub(super) operators: IndexMap<Description, Observations>,
    /// The dumps that could not be read.
    pub warnings: Vec<String>,
}

/// What is known about one operator type with one set of shapes.
#[derive(Default)]
pub(super) struct Observations {
    /// Each set of attributes that a dump showed.
    pub(super) attribute_sets: Vec<Vec<Attribute>>,
    /// The duration of each call.
    pub(super) times: Vec<Nanos>,
    pub(super) counters: MeanCounters,
    /// The details of the first kernel with this type and these shapes.
    pub(super) details: Option<Details>,
    /// The scalar arguments of a PyTorch operator. `None` for a kernel.
    pub(super) scalars: Option<Vec<Option<String>>>,
}

impl Observations {
    /// Whether ATC can compile this operator. ATC compiles the device's kernels, and does not know
    /// PyTorch's operators.
    pub(super) fn is_known_to_atc(&self) -> bool {
        self.scalars.is_none()
    }
}

/// What to do with a dumped operator that the profile does not have.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Unprofiled {
    Add,
    Skip,
}

impl Shapes {
    /// The shapes of the run's kernels, or only of those that are `like` the given tasks. Dumps in
    /// the profile's folder add the attributes.
    pub fn of_run(run: &Run, like: Option<&[usize]>) -> Result<Self, Error> {
        let mut shapes = Self::default();
        if run
            .profile
            .details
            .iter()
            .any(|details| details.inputs.has_shapes())
        {
            shapes.add_kernels(run, like);
        } else {
            shapes.add_operators(run, like);
        }
        if shapes.operators.is_empty() {
            return Err(Error::new(
                &run.path,
                "the profile has no shapes",
                "record with `record_shapes=True`, and on Ascend with `profiler_level=ProfilerLevel.Level1`",
            ));
        }
        if run.path.is_dir() {
            let unprofiled = if like.is_some() {
                Unprofiled::Skip
            } else {
                Unprofiled::Add
            };
            shapes.add_dumps(&run.path, unprofiled)?;
        }
        Ok(shapes)
    }

    /// The shapes in argument dumps or ATC's files. `None` if `path` has neither.
    pub(super) fn of_dumps(path: &Path) -> Result<Option<Self>, Error> {
        let mut shapes = Self::default();
        shapes.add_dumps(path, Unprofiled::Add)?;
        if !shapes.operators.is_empty() {
            return Ok(Some(shapes));
        }
        match shapes.warnings.first() {
            Some(warning) => Err(Error::new(path, warning, "dump the arguments again")),
            None => Ok(None),
        }
    }

    /// Whether some of ATC's files lack attributes, which only a dump has.
    pub fn lacks_attributes(&self) -> bool {
        self.operators
            .values()
            .any(|seen| seen.is_known_to_atc() && seen.attribute_sets.is_empty())
    }

    fn add_kernels(&mut self, run: &Run, like: Option<&[usize]>) {
        let profile = &run.profile;
        let wanted: Option<HashSet<_>> = like.map(|tasks| {
            tasks
                .iter()
                .filter_map(|&task_idx| KernelKey::new(profile, task_idx))
                .collect()
        });
        let mut groups = IndexMap::<KernelKey, Vec<usize>>::new();
        for &KernelCharge { task_idx, .. } in run.ledger.kernels() {
            if let Some(key) = KernelKey::new(profile, task_idx)
                && wanted.as_ref().is_none_or(|wanted| wanted.contains(&key))
            {
                groups.entry(key).or_default().push(task_idx);
            }
        }
        for (key, tasks) in groups {
            let description = Description {
                op_type: profile.text(key.family).to_owned(),
                inputs: profile.tensors(key.inputs),
                outputs: profile.tensors(key.outputs),
                attributes: Vec::new(),
            };
            let seen = self.operators.entry(description).or_default();
            seen.details = Some(profile.details[tasks[0]]);
            for task_idx in tasks {
                seen.times.push(profile.tasks[task_idx].duration);
                seen.counters.add(&profile.details[task_idx].counters);
            }
        }
    }

    /// Adds the shapes of PyTorch's operators, which may be recorded where the kernels' shapes are
    /// not.
    fn add_operators(&mut self, run: &Run, like: Option<&[usize]>) {
        let profile = &run.profile;
        let wanted = like.map(|tasks| launching_calls(profile, tasks));
        for (span_id, charge) in run.ledger.calls() {
            if wanted
                .as_ref()
                .is_some_and(|wanted| !wanted.contains(&call_key(profile, span_id)))
            {
                continue;
            }
            let arguments = profile.arguments(profile.span(span_id).inputs);
            let inputs = arguments.iter().filter_map(tensor).collect_vec();
            let time = run.ledger.cost_of(charge).forward;
            if time <= Nanos::ZERO || inputs.is_empty() {
                continue;
            }
            let description = Description {
                op_type: profile.name(span_id).to_owned(),
                inputs,
                ..Description::default()
            };
            let seen = self.operators.entry(description).or_default();
            seen.scalars.get_or_insert_with(|| scalars(&arguments));
            seen.times.push(time);
        }
    }

    fn add_dumps(&mut self, path: &Path, unprofiled: Unprofiled) -> Result<(), Error> {
        let (descriptions, warnings) = read_descriptions(path)?;
        self.warnings.extend(warnings);
        let profiled = self.operators.keys().enumerate();
        let profiled = profiled
            .map(|(index, known)| (Signature::new(known), index))
            .into_group_map();
        for mut description in descriptions {
            let attributes = std::mem::take(&mut description.attributes);
            let mut indices = profiled
                .get(&Signature::new(&description))
                .cloned()
                .unwrap_or_default();
            if indices.is_empty() && unprofiled == Unprofiled::Add {
                let entry = self.operators.entry(description);
                indices.push(entry.index());
                entry.or_default();
            }
            for index in indices {
                let sets = &mut self.operators[index].attribute_sets;
                if !sets.contains(&attributes) {
                    sets.push(attributes.clone());
                }
            }
        }
        Ok(())
    }
}

/// What the kernels of one type and shape have in common.
#[derive(PartialEq, Eq, Hash)]
struct KernelKey {
    family: Symbol,
    inputs: Tensors,
    outputs: Tensors,
}

impl KernelKey {
    /// The key of a task's kernel. Returns `None` for communication, and for a kernel without
    /// recorded tensors.
    fn new(profile: &Profile, task_idx: usize) -> Option<Self> {
        let task = &profile.tasks[task_idx];
        let Details {
            inputs, outputs, ..
        } = *profile.details.get(task_idx)?;
        if task.kind == TaskKind::Communication
            || !(inputs.are_recorded() || outputs.are_recorded())
        {
            return None;
        }
        Some(Self {
            family: task.family,
            inputs,
            outputs,
        })
    }
}

/// The part of a description that a profile and a dump agree on. It leaves out the outputs, the
/// tensors' formats, and the optional inputs that were not given.
#[derive(PartialEq, Eq, Hash)]
struct Signature {
    op_type: String,
    inputs: Vec<StoredTensor>,
}

impl Signature {
    fn new(description: &Description) -> Self {
        let given = description
            .inputs
            .iter()
            .filter(|tensor| !tensor.dtype.is_empty());
        let inputs = given.map(|tensor| StoredTensor {
            format: String::new(),
            ..tensor.clone()
        });
        Self {
            op_type: description.op_type.clone(),
            inputs: inputs.collect(),
        }
    }
}

/// An operator's name and arguments.
type CallKey = (Symbol, InputsId);

fn call_key(profile: &Profile, span_id: SpanId) -> CallKey {
    let span = profile.span(span_id);
    (span.name, span.inputs)
}

fn launching_calls(profile: &Profile, tasks: &[usize]) -> HashSet<CallKey> {
    tasks
        .iter()
        .filter_map(|&task_idx| profile.operator_around(profile.tasks[task_idx].launch?))
        .map(|span_id| call_key(profile, span_id))
        .collect()
}

fn tensor(argument: &Argument) -> Option<StoredTensor> {
    let Argument::Tensor(tensor) = argument else {
        return None;
    };
    Some(StoredTensor {
        shape: tensor.shape.clone(),
        dtype: tensor.dtype.to_string(),
        format: String::new(),
    })
}

/// The values of the scalar arguments. A value that was not recorded is `None`.
fn scalars(arguments: &[Argument]) -> Vec<Option<String>> {
    let mut scalars = Vec::new();
    for argument in arguments {
        if let Argument::Scalar(value) = argument {
            scalars.push(value.clone());
        }
    }
    scalars
}
