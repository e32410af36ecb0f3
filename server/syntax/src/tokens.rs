//! Questions about the exact text of a file, which only tree-sitter's tree can answer.

use std::sync::{Arc, PoisonError};

use tree_sitter::Node;

use crate::lower::range_of;
use crate::module::Module;
use crate::node::NodeExt;
use crate::queries;
use crate::text::TextRange;

impl Module {
    pub fn comments(&self, within: TextRange) -> Vec<TextRange> {
        queries::comments(self.root(), self.text(), within)
    }

    /// Every identifier in a range, including the names of attributes.
    pub fn names(&self, within: TextRange) -> impl Iterator<Item = &str> {
        let ranges = queries::names(self.root(), self.text(), within);
        ranges.into_iter().map(|range| &self.text()[range])
    }

    /// Whether `range` is exactly an expression or a statement.
    pub fn is_node(&self, range: TextRange) -> bool {
        self.node_around(range).is_some_and(|node| {
            range_of(node) == range && !node.is_error() && node.kind_name() != "string_content"
        })
    }

    /// Whether `offset` is inside a string literal, and not at its start.
    pub fn is_in_string(&self, offset: usize) -> bool {
        let innermost = self.root().descendant_for_byte_range(offset, offset + 1);
        let mut around = std::iter::successors(innermost, Node::parent);
        around.any(|node| node.kind_name() == "string" && node.start_byte() < offset)
    }

    /// The expression at `range` with the parentheses that group it, if it has any.
    pub fn parentheses_around(&self, range: TextRange) -> Option<TextRange> {
        let parent = self.node_around(range)?.parent()?;
        (parent.kind_name() == "parenthesized_expression").then(|| range_of(parent))
    }

    /// Whether the expression at `range` is an operand, or is the base of an attribute, a call or a
    /// subscript.
    pub fn is_operand(&self, range: TextRange) -> bool {
        let Some(parent) = self.node_around(range).and_then(|node| node.parent()) else {
            return false;
        };
        match parent.kind_name() {
            "attribute" | "await" | "call" | "conditional_expression" | "subscript" => true,
            kind => kind.ends_with("_operator"),
        }
    }

    /// The arguments of the call at `call`, each with its keyword and its own parentheses.
    pub fn arguments(&self, call: TextRange) -> Vec<TextRange> {
        let Some(list) = self
            .node_around(call)
            .and_then(|call| call.field("arguments"))
        else {
            return Vec::new();
        };
        // When a generator is the only argument, tree-sitter puts the generator in the place of the
        // argument list.
        if list.kind_name() != "argument_list" {
            return vec![range_of(list)];
        }
        list.named_children(&mut list.walk())
            .filter(|child| !child.is_extra())
            .map(range_of)
            .collect()
    }

    /// The callee that takes `owner.name` as a positional argument, given the range of `name`.
    pub fn callee_taking(&self, name: TextRange) -> Option<TextRange> {
        let attribute = self.node_around(name)?.parent()?;
        let list = attribute.parent()?;
        let is_argument =
            attribute.kind_name() == "attribute" && list.kind_name() == "argument_list";
        let callee = list.parent().filter(|_| is_argument)?.field("function")?;
        Some(range_of(callee))
    }

    /// Where `name` occurs as an identifier, anywhere in the file.
    pub fn mentions(&self, name: &str) -> impl Iterator<Item = TextRange> + use<> {
        let ranges = self.all_mentions(name);
        (0..ranges.len()).map(move |position| ranges[position])
    }

    /// Whether `name` occurs as an identifier in a range.
    pub fn is_mentioned(&self, name: &str, within: TextRange) -> bool {
        let ranges = self.all_mentions(name);
        let first = ranges.partition_point(|range| range.start < within.start);
        ranges
            .get(first)
            .is_some_and(|&range| within.contains(range))
    }

    fn all_mentions(&self, name: &str) -> Arc<[TextRange]> {
        let mut known = self.mentions.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(ranges) = known.get(name) {
            return Arc::clone(ranges);
        }
        let ranges: Arc<[_]> = memchr::memmem::find_iter(self.text().as_bytes(), name)
            .map(|start| TextRange::new(start, start + name.len()))
            .filter(|&range| self.is_identifier(range))
            .collect();
        known.insert(name.to_owned(), Arc::clone(&ranges));
        ranges
    }

    fn is_identifier(&self, range: TextRange) -> bool {
        // Most matches of a short name are parts of longer words, which need no look at the tree.
        let is_in_word = |character: char| character.is_ascii_alphabetic() || character == '_';
        if self.text()[range.end..].starts_with(is_in_word) {
            return false;
        }
        self.node_around(range)
            .is_some_and(|node| node.kind_name() == "identifier" && range_of(node) == range)
    }

    /// The smallest named node that covers `range`.
    fn node_around(&self, range: TextRange) -> Option<Node<'_>> {
        self.root()
            .named_descendant_for_byte_range(range.start, range.end)
    }
}
