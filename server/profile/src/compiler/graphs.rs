//! The graphs in a compile log, as lists of what each one launches.

use foldhash::HashMap;

use super::LineId;
use super::spans::{is_generated, kernel_name};
use super::traceback::Lines;

pub(super) struct Graph {
    /// The compilation that made the graph, such as `2/1`.
    pub(super) compilation: String,
    pub(super) is_backward: bool,
    pub(super) kind: GraphKind,
    /// The key in Inductor's cache, which the trace also gives.
    pub(super) key: Option<String>,
    pub(super) launches: Vec<Launch>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum GraphKind {
    /// Inductor's code, which calls generated kernels and libraries.
    Generated,
    /// A list of aten operators. It runs as it is under the backend `aot_eager`.
    Operators,
}

pub(super) struct Launch {
    /// For example `extern_kernels.mm:4`, or `torch.ops.aten.mm.default`.
    pub(super) name: String,
    pub(super) tracebacks: Vec<Vec<LineId>>,
}

impl Graph {
    /// Reads Inductor's code. Its launches have no lines until [`Self::add_tracebacks`].
    pub(super) fn of_generated_code(compilation: &str, code: &str) -> Self {
        let names = code
            .lines()
            .filter_map(|row| row.trim().strip_prefix("# [Provenance debug handles] "));
        let launches = names.map(|name| Launch {
            name: name.to_owned(),
            tracebacks: Vec::new(),
        });
        let title = code.lines().find(|row| row.starts_with("# AOT ID"));
        Self {
            compilation: compilation.to_owned(),
            is_backward: title.is_some_and(|title| title.contains("backward")),
            kind: GraphKind::Generated,
            key: None,
            launches: launches.collect(),
        }
    }

    /// Reads a printed graph, in which a comment gives the line of the operators below it.
    pub(super) fn of_operators(
        compilation: &str,
        is_backward: bool,
        text: &str,
        lines: &mut Lines,
    ) -> Self {
        let mut launches = Vec::new();
        let mut line = None;
        for row in text.lines().map(str::trim) {
            if row.starts_with('#') {
                line = lines.of_comment(row);
            } else if let Some((_, call)) = row.split_once(" = ")
                && let Some((name, _)) = call.split_once('(')
                && name.starts_with("torch.ops.")
            {
                launches.push(Launch {
                    name: name.to_owned(),
                    tracebacks: line.iter().map(|&line| vec![line]).collect(),
                });
            }
        }
        Self {
            compilation: compilation.to_owned(),
            is_backward,
            kind: GraphKind::Operators,
            key: None,
            launches,
        }
    }

    pub(super) fn add_tracebacks(
        &mut self,
        by_launch: &HashMap<String, Vec<String>>,
        lines: &mut Lines,
    ) {
        for launch in &mut self.launches {
            let texts = by_launch.get(&launch.name).into_iter().flatten();
            launch.tracebacks = texts.map(|text| lines.of_traceback(text)).collect();
        }
    }
}

impl Launch {
    fn callee(&self) -> &str {
        self.name.split(':').next().unwrap_or_default()
    }

    pub(super) fn is_generated(&self) -> bool {
        is_generated(self.callee())
    }

    /// Whether the trace gives this launch the name `event`.
    pub(super) fn is_called(&self, event: &str) -> bool {
        let Some((_, operator)) = event.split_once("::") else {
            return self.callee() == kernel_name(event);
        };
        let own = match self.callee().split('.').collect::<Vec<_>>()[..] {
            ["torch", "ops", _, name, ..] | [_, name, ..] => name,
            _ => return false,
        };
        // Inductor's `bias_addmm` is a spelling of `addmm`.
        own.trim_start_matches("bias_") == operator
    }
}
