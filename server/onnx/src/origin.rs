//! What the exporter recorded of a node.

use itertools::Itertools;

use crate::proto::{self, Entry};

#[derive(Clone, Debug)]
pub struct Origin {
    pub name: String,
    pub op: String,
    pub output: String,
    /// The calls that made it, as text: a traceback of the dynamo exporter, or the older one's doc string.
    pub stack: String,
    /// The path of the module that made it, such as `blocks.1.fc`. Empty for the model itself.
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

    /// A node need not have a name.
    pub fn label(&self) -> &str {
        if self.name.is_empty() {
            &self.output
        } else {
            &self.name
        }
    }
}

/// Of `['', 'blocks.1', 'blocks.1.fc', 'linear_1']`, whose last item is the operator.
fn last_module(scopes: &str) -> Option<String> {
    scopes.rsplit('\'').nth(3).map(str::to_owned)
}

/// A Sequential within a Sequential repeats its parent: `/features/features.0/Conv` is in `features.0`.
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
