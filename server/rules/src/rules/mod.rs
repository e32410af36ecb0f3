//! The rules, by family. Each `rule!` block registers its own rule.

mod activations;
mod ai_cpu;
mod arithmetic;
mod attention;
mod chains;
mod compiler;
mod layout;
mod norms;
mod search;
mod setup;
mod training;
pub(crate) mod vendor;
