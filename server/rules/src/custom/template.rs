//! A custom rule's message or replacement, in which `$name` stands for a capture of its query.

use hotfuse_syntax::{Edit, Module, Precedence, TextRange, apply_edits};

use super::Captures;

#[derive(Clone, Copy)]
pub(super) struct Template<'a>(pub(super) &'a str);

impl<'a> Template<'a> {
    /// Each `$name`, with its range. A dollar sign without a name is plain text.
    pub(super) fn placeholders(self) -> impl Iterator<Item = (&'a str, TextRange)> {
        let template = self.0;
        template.match_indices('$').filter_map(move |(start, _)| {
            let mut words = template[start + 1..].split(|c: char| !c.is_alphanumeric() && c != '_');
            let name = words.next().filter(|name| !name.is_empty())?;
            Some((name, TextRange::new(start, start + 1 + name.len())))
        })
    }

    /// Fills the placeholders of a message with the captured source text.
    pub(super) fn text(self, module: &Module, captures: &Captures<'_>) -> String {
        self.filled(|name, _| match captures.get(name) {
            Some(&range) => module.text()[range].to_owned(),
            None => String::new(),
        })
    }

    /// Fills the placeholders of a replacement. A captured expression gets parentheses wherever the
    /// code around it could change how it parses.
    pub(super) fn code(self, module: &Module, captures: &Captures<'_>) -> String {
        self.filled(|name, placeholder| {
            let Some(&range) = captures.get(name) else {
                return String::new();
            };
            let code = &module.text()[range];
            // A capture of several nodes, such as some arguments, is not one expression, so it gets
            // no parentheses.
            let is_compound = module.is_node(range) && module.precedence(range) < Precedence::Atom;
            if is_compound && !self.stands_alone(placeholder, code) {
                format!("({code})")
            } else {
                code.to_owned()
            }
        })
    }

    /// Whether `code`, in the place of `placeholder`, stays whole and is no operand. To find out,
    /// the template is parsed with plain names in the place of its other placeholders.
    fn stands_alone(self, placeholder: TextRange, code: &str) -> bool {
        // `_name` is as long as the `$name` that it replaces, so `code` still starts where
        // `placeholder` starts.
        let trial = Module::parse(self.filled(|name, range| {
            if range == placeholder {
                code.to_owned()
            } else {
                format!("_{name}")
            }
        }));
        let range = TextRange::new(placeholder.start, placeholder.start + code.len());
        trial.is_node(range) && !trial.is_operand(range)
    }

    fn filled(self, fill: impl Fn(&str, TextRange) -> String) -> String {
        let edit = |(name, range)| Edit {
            range,
            text: fill(name, range),
        };
        let edits: Vec<_> = self.placeholders().map(edit).collect();
        apply_edits(self.0, &edits)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn filled(template: &str, captured: &str) -> String {
        let module = Module::parse(captured.to_owned());
        let captures = Captures::from([("x", TextRange::new(0, captured.len()))]);
        Template(template).code(&module, &captures)
    }

    #[test]
    fn a_capture_keeps_its_precedence() {
        assert_eq!(filled("$x * 2", "a + b"), "(a + b) * 2");
        assert_eq!(filled("$x.sum()", "-a"), "(-a).sum()");
        assert_eq!(filled("f($x)", "a, b"), "f((a, b))");
    }

    #[test]
    fn a_capture_that_cannot_be_split_gets_no_parentheses() {
        assert_eq!(filled("f($x, k=$x)", "a + b"), "f(a + b, k=a + b)");
        assert_eq!(filled("$x * 2", "f(a + b)[0]"), "f(a + b)[0] * 2");
        assert_eq!(filled("$x * 2", "(a + b)"), "(a + b) * 2");
        assert_eq!(filled("my_$x('$')", "f"), "my_f('$')");
    }
}
