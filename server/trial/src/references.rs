//! The names that a piece of Python uses.

use std::sync::LazyLock;

use foldhash::{HashMap, HashSet};
use hotfuse_syntax::ast::{Stmt, StmtKind};
use hotfuse_syntax::{Edit, FunctionId, Module, Pattern, TextRange, apply_edits};

static NAMES: LazyLock<Pattern> = LazyLock::new(|| {
    let query = "
        (identifier) @name
        (attribute object: (_) @object attribute: (identifier) @member) @attribute
        (keyword_argument name: (identifier) @keyword)
        (call function: (_) @callee)";
    Pattern::new(query).expect("the query suits the grammar")
});

/// A name, with the attributes that follow it: `self.norm.weight`.
#[derive(Clone, Debug)]
pub(crate) struct Reference {
    pub(crate) name: String,
    pub(crate) attributes: Vec<String>,
    /// The range of the name alone.
    pub(crate) range: TextRange,
    pub(crate) is_called: bool,
}

/// Every reference in a module, in source order. The names of keyword arguments are no references.
pub(crate) struct References(Vec<Reference>);

impl References {
    pub(crate) fn of(module: &Module) -> Self {
        let mut names = Vec::new();
        let mut labels = HashSet::default();
        let mut callees = HashSet::default();
        // This map takes the range of an object to two ranges: the name of its attribute, and the
        // whole `object.attribute`.
        let mut attribute_of = HashMap::default();
        for captures in NAMES.matches(module) {
            let capture = |name| captures.get(name).copied();
            names.extend(capture("name"));
            labels.extend(capture("keyword").or(capture("member")));
            callees.extend(capture("callee"));
            if let Some(object) = capture("object") {
                attribute_of.insert(object, (captures["member"], captures["attribute"]));
            }
        }
        names.retain(|name| !labels.contains(name));
        names.sort();

        let reference = |range: TextRange| {
            let mut attributes = Vec::new();
            let mut whole = range;
            while let Some(&(member, longer)) = attribute_of.get(&whole) {
                attributes.push(module.text()[member].to_owned());
                whole = longer;
            }
            Reference {
                name: module.text()[range].to_owned(),
                attributes,
                range,
                is_called: callees.contains(&whole),
            }
        };
        Self(names.into_iter().map(reference).collect())
    }

    pub(crate) fn within(&self, range: TextRange) -> impl Iterator<Item = &Reference> {
        self.0
            .iter()
            .filter(move |reference| range.contains(reference.range))
    }
}

/// The references in `code`, which holds statements or an expression and is not part of a file.
pub(crate) fn references(code: &str) -> Vec<Reference> {
    References::of(&Module::parse(code.to_owned())).0
}

/// Whether `code` assigns to the variable `name`, or to some of its items.
pub(crate) fn assigns(code: &str, name: &str) -> bool {
    let module = Module::parse(code.to_owned());
    let references = References::of(&module);
    let is_variable = |found: &Reference| found.name == name && found.attributes.is_empty();
    let statements = Stmt::walk(&module.function(FunctionId::MODULE).body);
    statements
        .into_iter()
        .any(|statement| match &statement.kind {
            StmtKind::Assign { targets, .. } => targets
                .iter()
                .any(|target| references.within(target.range).any(is_variable)),
            _ => false,
        })
}

/// The places where `expression` is a whole expression of `code`.
pub(crate) fn occurrences(code: &str, expression: &str) -> Vec<TextRange> {
    let module = Module::parse(code.to_owned());
    code.match_indices(expression)
        .map(|(start, _)| TextRange::new(start, start + expression.len()))
        .filter(|&range| module.is_node(range))
        .collect()
}

/// `code` with `name` in place of each occurrence of `expression`.
pub(crate) fn substituted(code: &str, expression: &str, name: &str) -> String {
    let replace = |range| Edit {
        range,
        text: name.to_owned(),
    };
    let edits: Vec<_> = occurrences(code, expression)
        .into_iter()
        .map(replace)
        .collect();
    apply_edits(code, &edits)
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;

    #[test]
    fn keywords_strings_and_comments_are_no_references() {
        let code = "h = F.norm(x.float().abs(), dim=n == 1e-6, s='a.b\\'', t=f'{u}')  # y";
        let dotted =
            |found: &Reference| [&found.name].into_iter().chain(&found.attributes).join(".");
        let found = references(code).iter().map(dotted).join(" ");
        assert_eq!(found, "h F.norm x.float n u");
    }

    #[test]
    fn only_whole_expressions_are_substituted() {
        assert_eq!(
            substituted("up(x) + self.up(x) + setup(x) + 'up(x)'", "up(x)", "u"),
            "u + self.up(x) + setup(x) + 'up(x)'"
        );
    }
}
