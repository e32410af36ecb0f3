//! Runs tree-sitter queries: the built-in ones from `queries/`, and those that users write.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use tree_sitter::{Language, Node, Query, QueryCursor, StreamingIterator};

use crate::comments;
use crate::definitions::Import;
use crate::lower::range_of;
use crate::module::Module;
use crate::text::TextRange;

static IMPORTS: LazyLock<Query> =
    LazyLock::new(|| compile(include_str!("../../../queries/imports.scm")));
static COMMENTS: LazyLock<Query> =
    LazyLock::new(|| compile(include_str!("../../../queries/comments.scm")));
static NAMES: LazyLock<Query> =
    LazyLock::new(|| compile(include_str!("../../../queries/names.scm")));

pub(crate) fn language() -> Language {
    tree_sitter_python::LANGUAGE.into()
}

fn compile(source: &str) -> Query {
    Query::new(&language(), source).expect("the embedded queries are valid")
}

/// A tree-sitter query that a user wrote.
#[derive(Debug)]
pub struct Pattern(Query);

impl Pattern {
    pub fn new(source: &str) -> Result<Self, String> {
        Query::new(&language(), source)
            .map(Self)
            .map_err(|error| error.to_string())
    }

    pub fn capture_names(&self) -> &[&str] {
        self.0.capture_names()
    }

    /// The captures of each match, by name. A capture of several nodes covers them all.
    pub fn matches(&self, module: &Module) -> Vec<BTreeMap<&str, TextRange>> {
        let mut found = Vec::new();
        let mut cursor = QueryCursor::new();
        for part in sound_parts(module.root(), range_of(module.root())) {
            cursor
                .matches(&self.0, part, module.text().as_bytes())
                .for_each(|matched| {
                    let extent = |index| {
                        matched
                            .nodes_for_capture_index(index)
                            .map(range_of)
                            .reduce(TextRange::cover)
                    };
                    let names = self.capture_names().iter().zip(0..);
                    found.push(
                        names
                            .filter_map(|(name, index)| Some((*name, extent(index)?)))
                            .collect(),
                    );
                });
        }
        found
    }
}

/// What one import statement binds.
pub(crate) fn imports(statement: Node<'_>, text: &str, is_top_level: bool) -> Vec<Import> {
    let mut found = Vec::new();
    let mut cursor = QueryCursor::new();
    cursor
        .matches(&IMPORTS, statement, text.as_bytes())
        .for_each(|matched| {
            let capture = |name| {
                let node = matched
                    .nodes_for_capture_index(IMPORTS.capture_index_for_name(name)?)
                    .next()?;
                Some(text[range_of(node)].split_whitespace().collect::<String>())
            };
            let Some(path) = capture("path") else { return };
            let is_from = capture("from").is_some();
            let (name, target) = match (capture("from"), capture("alias")) {
                (Some(from), alias) => {
                    let dot = if from.ends_with('.') { "" } else { "." };
                    (
                        alias.unwrap_or_else(|| path.clone()),
                        format!("{from}{dot}{path}"),
                    )
                }
                (None, Some(alias)) => (alias, path.clone()),
                // `import torch.nn` binds `torch`.
                (None, None) => {
                    let package = path.split('.').next().unwrap_or_default();
                    (package.to_owned(), package.to_owned())
                }
            };
            let loaded = if is_from { target.clone() } else { path };
            found.push(Import {
                name,
                target,
                loaded,
                statement: range_of(statement),
                is_top_level,
            });
        });
    found
}

pub(crate) fn comments(root: Node<'_>, text: &str, within: TextRange) -> Vec<TextRange> {
    let joined = captures(&COMMENTS, root, text, within).into_iter();
    let is_within = |comment: &TextRange| comment.start < within.end && within.start < comment.end;
    joined
        .flat_map(|comment| comments::separated(text, comment))
        .filter(is_within)
        .collect()
}

pub(crate) fn names(root: Node<'_>, text: &str, within: TextRange) -> Vec<TextRange> {
    captures(&NAMES, root, text, within)
}

fn captures(query: &Query, root: Node<'_>, text: &str, within: TextRange) -> Vec<TextRange> {
    let mut found = Vec::new();
    let mut cursor = QueryCursor::new();
    let around = root
        .descendant_for_byte_range(within.start, within.end)
        .unwrap_or(root);
    cursor.set_byte_range(within.start..within.end);
    for part in sound_parts(around, within) {
        cursor
            .matches(query, part, text.as_bytes())
            .for_each(|matched| found.extend(matched.nodes_for_capture_index(0).map(range_of)));
    }
    found
}

/// The largest nodes without a syntax error, in order. Queries run only on these nodes, because an
/// error node can hold any number of loose tokens, over which a query takes quadratic time.
fn sound_parts(root: Node<'_>, within: TextRange) -> Vec<Node<'_>> {
    let mut parts = Vec::new();
    let mut pending = vec![root];
    while let Some(node) = pending.pop() {
        if node.has_error() {
            let is_within = |child: &Node<'_>| {
                child.start_byte() <= within.end && within.start <= child.end_byte()
            };
            let first = pending.len();
            pending.extend(
                node.children(&mut node.walk())
                    .filter(Node::is_named)
                    .filter(is_within),
            );
            pending[first..].reverse();
        } else {
            parts.push(node);
        }
    }
    parts
}
