//! What the exporter recorded about a node.

use itertools::Itertools;

use crate::proto::{self, Entry};

/// A node as it was in the input file.
#[derive(Clone, Debug)]
pub struct Origin {
    pub name: String,
    pub op: String,
    pub output: String,
    /// The Python calls that made the node: the dynamo exporter's traceback, or the TorchScript
    /// exporter's doc string.
    pub stack: String,
    /// The path of the module that made the node, such as `blocks.1.fc`. The path is empty if the
    /// top-level module made the node.
    pub scope: Option<String>,
}

impl Origin {
    pub(crate) fn of(node: &proto::Node) -> Self {
        let recorded = |key| Entry::find(&node.metadata, key);
        Self {
            name: node.name().to_owned(),
            op: node.op().to_owned(),
            output: node.outputs.first().cloned().unwrap_or_default(),
            stack: recorded("pkg.torch.onnx.stack_trace").map_or_else(
                || String::from_utf8_lossy(node.doc()).into_owned(),
                str::to_owned,
            ),
            scope: recorded("pkg.torch.onnx.name_scopes")
                .map_or_else(|| scope_in_name(node.name()), last_module),
        }
    }

    /// The node's name or, if it has none, the name of its output.
    pub fn label(&self) -> &str {
        if self.name.is_empty() {
            &self.output
        } else {
            &self.name
        }
    }
}

/// The innermost module in the dynamo exporter's list of scopes, such as `['', 'blocks.1',
/// 'blocks.1.fc', 'linear_1']`. The last item of that list is the operator.
fn last_module(scopes: &str) -> Option<String> {
    scopes.rsplit('\'').nth(3).map(str::to_owned)
}

/// The module in a name of the TorchScript exporter. A child of a Sequential repeats its parent's
/// name, so `/features/features.0/Conv` is in `features.0`.
fn scope_in_name(name: &str) -> Option<String> {
    let parts = name.strip_prefix('/')?.split('/').collect_vec();
    let is_repeated = |part: &str, next: &str| {
        next.strip_prefix(part)
            .is_some_and(|rest| rest.starts_with('.'))
    };
    let modules = parts
        .iter()
        .tuple_windows()
        .filter(|(part, next)| !is_repeated(part, next));
    Some(modules.map(|(part, _)| part).join("."))
}

#[cfg(test)]
mod tests {
    use super::{last_module, scope_in_name};

    #[test]
    fn both_exporters_give_the_module_s_path() {
        assert_eq!(
            last_module("['', 'blocks.1', 'blocks.1.fc', 'linear_1']").unwrap(),
            "blocks.1.fc"
        );
        assert_eq!(last_module("['', 'mean']").unwrap(), "");
        assert_eq!(scope_in_name("/blocks.1/fc/MatMul").unwrap(), "blocks.1.fc");
        assert_eq!(
            scope_in_name("/features/features.0/features.0.0/Conv").unwrap(),
            "features.0.0"
        );
        assert_eq!(scope_in_name("/ReduceMean").unwrap(), "");
        assert_eq!(scope_in_name("Conv_8"), None);
    }
}
