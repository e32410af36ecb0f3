//! What `hotfuse shapes` says when it is done.

use std::path::Path;

use crate::{counted, printable};

pub fn text(n_operators: usize, folder: &Path) -> String {
    let operators = counted(n_operators, "operator", "operators");
    let folder = printable(&folder.display().to_string());
    format!("Wrote {operators} by type and shape to {folder}\n")
}
