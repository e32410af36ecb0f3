//! Finds syntax errors. tree-sitter is more lenient than Python: it joins `x =` to the next line,
//! and accepts empty blocks and stray indentation. Those are exactly what half-typed code looks
//! like.

use tree_sitter::{Node, Tree};

use crate::node::NodeExt;

pub(crate) fn first_error(tree: &Tree, text: &str) -> Option<usize> {
    let mut validator = Validator {
        text,
        n_open_brackets: 0,
        last_token_end: 0,
        line_opener: 0,
    };
    let mut cursor = tree.walk();
    loop {
        let node = cursor.node();
        if let Some(offset) = validator.check(node) {
            return Some(offset);
        }
        let is_atom = node.kind_name() == "string" && !node.has_error();
        if is_atom || !cursor.goto_first_child() {
            if let Some(offset) = validator.check_token(node) {
                return Some(offset);
            }
            while !cursor.goto_next_sibling() {
                if !cursor.goto_parent() {
                    return tree.root_node().has_error().then_some(0);
                }
            }
        }
    }
}

struct Validator<'a> {
    text: &'a str,
    n_open_brackets: usize,
    last_token_end: usize,
    /// The start of the latest node that may begin a line.
    line_opener: usize,
}

impl Validator<'_> {
    fn check(&mut self, node: Node<'_>) -> Option<usize> {
        let kind = node.kind_name();
        if node.is_error() || node.is_missing() || kind == "exec_statement" {
            return Some(node.start_byte());
        }
        let is_clause = matches!(
            kind,
            "elif_clause" | "else_clause" | "except_clause" | "finally_clause" | "case_clause"
        );
        if is_clause
            || kind == "decorator"
            || kind.ends_with("_statement")
            || kind.ends_with("_definition")
        {
            self.line_opener = node.start_byte();
        }
        match kind {
            "module" | "block" => self.check_block(node),
            "try_statement" => {
                let mut cursor = node.walk();
                let has_handler = node
                    .children(&mut cursor)
                    .any(|child| matches!(child.kind_name(), "except_clause" | "finally_clause"));
                (!has_handler).then_some(node.start_byte())
            }
            _ => None,
        }
    }

    fn check_block(&self, block: Node<'_>) -> Option<usize> {
        let mut cursor = block.walk();
        let statements: Vec<_> = block
            .named_children(&mut cursor)
            .filter(|child| !child.is_extra())
            .collect();
        if statements.is_empty() && block.kind_name() == "block" {
            return Some(block.start_byte());
        }
        let indent = |statement: &Node<'_>| {
            let before = self.text.get(
                statement.start_byte() - statement.start_position().column..statement.start_byte(),
            )?;
            before
                .trim()
                .is_empty()
                .then(|| (before.trim_start_matches('\x0c'), statement.start_byte()))
        };
        let mut indents = statements.iter().filter_map(indent).peekable();
        let expected = if block.kind_name() == "module" {
            ""
        } else {
            indents.peek()?.0
        };
        indents
            .find(|(indent, _)| *indent != expected)
            .map(|(_, offset)| offset)
    }

    fn check_token(&mut self, token: Node<'_>) -> Option<usize> {
        if token.kind_name() == "comment" {
            return None;
        }
        let gap = self
            .text
            .get(self.last_token_end..token.start_byte())
            .unwrap_or_default();
        let ends_line =
            gap.contains('\n') && !gap.trim_start_matches([' ', '\t']).starts_with('\\');
        if ends_line
            && self.n_open_brackets == 0
            && self.line_opener != token.start_byte()
            && token.kind_name() != "module"
        {
            return Some(self.last_token_end);
        }
        match token.kind_name() {
            "(" | "[" | "{" => self.n_open_brackets += 1,
            ")" | "]" | "}" => self.n_open_brackets = self.n_open_brackets.saturating_sub(1),
            _ => {}
        }
        self.last_token_end = token.end_byte();
        None
    }
}

#[cfg(test)]
mod tests {
    use crate::Module;

    #[test]
    fn half_typed_code_is_an_error() {
        let sources = [
            "x =\ny = 3\n",
            "x = a +\nb\n",
            "x = self.\ny = 1\n",
            "def f():\n",
            "def f():\n    a = 1\n      b = 2\n",
            "f(a,\n",
            "try:\n    a\nb\n",
            "import\nx\n",
        ];
        for source in sources {
            assert!(
                Module::parse(source.into()).syntax_error().is_some(),
                "{source:?}"
            );
        }
    }

    #[test]
    fn continued_lines_are_not() {
        let sources = [
            "",
            "# only a comment\n",
            "x = (a +  # why\n  b)\n",
            "x = a + \\\n  b\n",
            "x = a + \\\r\n  'b'\r\n",
            "s = '''a\n'''; t = 1\n",
            "@a\n@b\nasync def f(): pass\n",
            "if a: b\nelif c:\n\td\nelse:\n  # note\n    e\n",
            "match a:\n    case [b, *_]:\n        pass\n",
        ];
        for source in sources {
            assert_eq!(
                Module::parse(source.into()).syntax_error(),
                None,
                "{source:?}"
            );
        }
    }
}
