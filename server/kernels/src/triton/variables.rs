//! Names a kernel's parameters after the user's variables.

use itertools::Itertools;

use crate::Original;
use crate::graph::{Node, Part};
use crate::lift::{Program, Setting};
use crate::python::{Names, words};

/// The names that every kernel uses for itself.
const RESERVED: &str = "BLOCK GRAD_KIND N_BLOCKS OUT_KIND ROWS block col_mask cols first float grad \
    grad_high grad_inner grad_low grad_middle grad_outer grad_ptr grad_rows group job last middle \
    n_inner n_jobs n_middle n_spans out_inner out_middle out_outer out_ptr out_rows outer places range \
    row row_mask rows span start tl triton width";

pub(super) struct Variables {
    pub(super) operands: Vec<String>,
    pub(super) settings: Vec<String>,
    taken: Names,
}

impl Variables {
    /// Also gives each load of `program` its operand's name.
    pub(super) fn new(original: &Original<'_>, program: &mut Program) -> Self {
        let mut taken = Names::except(words(RESERVED));
        let stem = |id| plain(original.stem_of(id));
        let mut operands = Vec::new();
        for (position, operand) in program.operands.iter().enumerate() {
            let name = taken.take_family(&stem(operand.value).to_lowercase(), family);
            for part in [Part::Whole, Part::Low, Part::High] {
                if let Some(load) = program.graph.find(&Node::Load(position, part)) {
                    let name = format!("{name}{}", part.suffix());
                    program.graph.names.insert(load, name);
                }
            }
            operands.push(name);
        }
        let setting_name = |setting: &Setting| match *setting {
            Setting::Number(id) => stem(id).to_lowercase(),
            Setting::Threshold { .. } => "threshold".to_owned(),
            Setting::ShareAtBound(_) => "share_at_bound".to_owned(),
            Setting::Dtype(id) | Setting::Activation(id) => stem(id).to_uppercase(),
        };
        let settings = program.settings.iter().map(setting_name);
        let settings = settings.map(|name| taken.take(&name)).collect();
        // A variable that is assigned twice names two nodes, whose gradients must be told apart too.
        let mut in_use = taken.clone();
        let graph = &mut program.graph;
        for (id, name) in graph.names.clone().into_iter().sorted() {
            if !graph.node(id).operands().is_empty() {
                graph.names.insert(id, in_use.take(&plain(&name)));
            } else if !graph.is_wide(id) {
                graph.names.remove(&id);
            }
        }
        for &(part, result) in &program.results {
            graph.suggest_name(result, format!("out{}", part.suffix()));
        }
        Self {
            operands,
            settings,
            taken,
        }
    }

    /// The names that a kernel's body cannot give to its own variables.
    pub(super) fn taken(&self) -> Names {
        self.taken.clone()
    }
}

/// The parameter that says how the tensor `name` is broadcast.
pub(super) fn kind_of(name: &str) -> String {
    format!("{}_KIND", name.to_uppercase())
}

/// The names that belong to the operand `name`.
fn family(name: &str) -> Vec<String> {
    let suffixes = [
        "", "_low", "_high", "_ptr", "_outer", "_middle", "_inner", "_rows",
    ];
    let own = suffixes.iter().map(|suffix| format!("{name}{suffix}"));
    own.chain([format!("grad_{name}_ptr"), kind_of(name)])
        .collect()
}

/// `name` in a form that every backend accepts, and that hides none of the module's helpers.
pub(super) fn plain(name: &str) -> String {
    let name = name.trim_start_matches('_');
    let is_plain = name.is_ascii() && name.starts_with(|c: char| c.is_ascii_alphabetic());
    if is_plain { name } else { "value" }.to_owned()
}
