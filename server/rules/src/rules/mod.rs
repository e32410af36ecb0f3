//! The rules, by family. Each `rule!` block registers its own rule.

mod activations;
mod ai_cpu;
mod arithmetic;
mod attention;
mod chains;
mod compiled;
mod compiler;
mod decorating;
mod experts;
mod layout;
mod memory;
mod norms;
mod porting;
mod search;
mod setup;
mod training;
pub(crate) mod vendor;
