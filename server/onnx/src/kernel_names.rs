//! Finds the nodes that a runtime or a compiler has named a kernel after.

use std::cmp::Reverse;
use std::collections::HashMap;

use crate::origin::Origin;

/// A node name shorter than this is not looked for inside a kernel's name, where it could occur by
/// chance.
const MIN_EMBEDDED_LEN: usize = 4;

/// The names that a model's nodes can have in a profile. Each node is given as an index into the
/// model's origins.
#[derive(Default)]
pub struct KernelNames<'a> {
    by_name: HashMap<&'a str, usize>,
    by_output: HashMap<&'a str, usize>,
    /// The nodes without a name, by the name that onnxruntime gives them: the operator and the
    /// node's position, not counting Constants.
    by_position: HashMap<String, usize>,
    longest_first: Vec<(&'a str, usize)>,
}

impl<'a> KernelNames<'a> {
    pub fn of(origins: &'a [Origin]) -> Self {
        let mut names = Self::default();
        let mut position = 0;
        for (node, origin) in origins.iter().enumerate() {
            names.by_output.insert(&origin.output, node);
            if !origin.name.is_empty() {
                names.by_name.insert(&origin.name, node);
            }
            if origin.name.len() >= MIN_EMBEDDED_LEN {
                names.longest_first.push((origin.name.as_str(), node));
            }
            if origin.op == "Constant" {
                continue;
            }
            if origin.name.is_empty() {
                names
                    .by_position
                    .insert(format!("{}_{position}", origin.op), node);
            }
            position += 1;
        }
        names
            .longest_first
            .sort_by_key(|(name, _)| Reverse(name.len()));
        names
    }

    /// The one node that has exactly this kernel's name.
    pub fn exact(&self, kernel: &str) -> Option<usize> {
        if let Some(&node) = self.by_name.get(kernel).or(self.by_position.get(kernel)) {
            return Some(node);
        }
        // onnxruntime names a node that it has moved to a blocked layout after the node's output.
        self.by_output.get(kernel.strip_suffix("_nchwc")?).copied()
    }

    /// The nodes whose names occur in a kernel's name. Compilers add prefixes and suffixes to a
    /// node's name, and join the names of the nodes that they fuse.
    pub fn nodes_in(&self, kernel: &str) -> Vec<usize> {
        if let Some(node) = self.exact(kernel) {
            return vec![node];
        }
        let mut rest = kernel.to_owned();
        let mut nodes = Vec::new();
        for &(name, node) in &self.longest_first {
            if let Some(start) = find_whole(&rest, name) {
                rest.replace_range(start..start + name.len(), " ");
                nodes.push(node);
            }
        }
        nodes
    }
}

/// Where `name` occurs in `kernel` as a name of its own. `Conv_1` does not occur in `Conv_10`, nor
/// `Cast_3` in `trans_Cast_3`, which is a kernel that the compiler has added.
fn find_whole(kernel: &str, name: &str) -> Option<usize> {
    kernel
        .match_indices(name)
        .map(|(start, _)| start)
        .find(|&start| {
            let continues = kernel[start + name.len()..].starts_with(|c: char| c.is_ascii_digit());
            !continues && !kernel[..start].ends_with("trans_")
        })
}
