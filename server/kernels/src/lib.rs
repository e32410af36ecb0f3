//! Writes Triton kernels, forward and backward, for a region of a function.
//!
//! The source shows neither shapes nor dtypes, so a kernel works on rows of any width, and the code
//! that launches it checks the rest at run time. That code is in `python/shared`.
//!
//! 1. `reading` and `partition` decide which values a kernel can compute. `host` writes the others,
//!    such as views of parameters, as calls of torch.
//! 2. `lift` turns the values of one kernel into a `graph` of primitives.
//! 3. `derivative` adds the gradients to that graph, by the formulas in the table of operators.
//! 4. `triton` prints the graph, `section` adds the Python around it, and `module` the whole file.

mod derivative;
mod graph;
mod host;
mod lift;
mod module;
mod partition;
mod python;
mod reading;
mod reductions;
mod section;
mod spelling;
mod triton;

use foldhash::HashMap;
use hotfuse_semantic::flow::ValueId;
use hotfuse_semantic::function::FunctionFacts;
use hotfuse_semantic::region::Region;

pub use self::module::{
    Kernel, KernelHome, KernelHomes, NameTaken, NewKernel, addition, is_kernel_module, module_name,
};
pub use self::section::{Fused, fuse};

/// Why there is no kernel, as a clause that completes "no fix: ...".
pub type Refusal = String;

/// A region, with the function that it would be if it were moved as it is written.
pub struct Original<'a> {
    pub facts: &'a FunctionFacts<'a>,
    pub region: &'a Region,
    pub parameters: Vec<String>,
    /// The parameter that stands for each input of the region.
    pub inputs: HashMap<ValueId, String>,
    /// The names from the top level of the file that `body` reads.
    pub globals: Vec<String>,
    /// The function's statements, indented by one level.
    pub body: String,
    pub seen: &'a dyn Fn(ValueId) -> Option<Seen>,
}

/// What a profile showed of a tensor. This only guides choices, whose outcome the launch tests.
#[derive(Clone, Copy, Debug)]
pub struct Seen {
    pub rank: usize,
    /// Whether the tensor held integers or truth values.
    pub is_whole: bool,
}
