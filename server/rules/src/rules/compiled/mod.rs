//! Where `torch.compile` gave up, or compiled again. The profile shows both.

mod graph_break;
mod recompile;
