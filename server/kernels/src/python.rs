//! Pieces of Python source: expressions, names and long calls.

use std::fmt;

use foldhash::HashSet;
use itertools::Itertools;

pub(crate) const INDENT: &str = "    ";
pub(crate) const LINE_WIDTH: usize = 110;

/// A user's name can become one of these when it loses an underscore or its capitals.
const KEYWORDS: &str = "and as assert async await break class continue def del elif else except \
    finally for from global if import in is lambda nonlocal not or pass raise return try while with \
    yield";

/// How tightly an expression binds, from the loosest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Level {
    Comparison,
    Sum,
    Product,
    Sign,
    Power,
    Atom,
}

#[derive(Clone, Debug)]
pub(crate) struct Expression {
    pub(crate) text: String,
    level: Level,
}

impl Expression {
    pub(crate) fn new(text: impl Into<String>, level: Level) -> Self {
        Self {
            text: text.into(),
            level,
        }
    }

    pub(crate) fn atom(text: impl Into<String>) -> Self {
        Self::new(text, Level::Atom)
    }

    pub(crate) fn float(number: f64) -> Self {
        if number.is_nan() {
            Self::atom(r#"float("nan")"#)
        } else if number.is_infinite() {
            Self::atom(format!(r#"float("{number}")"#))
        } else {
            Self::signed(format!("{number:?}"))
        }
    }

    /// A literal that may start with a minus.
    pub(crate) fn signed(text: String) -> Self {
        let level = if text.starts_with('-') {
            Level::Sign
        } else {
            Level::Atom
        };
        Self { text, level }
    }

    pub(crate) fn call(callee: &str, arguments: impl IntoIterator<Item: fmt::Display>) -> Self {
        Self::atom(format!("{callee}({})", arguments.into_iter().format(", ")))
    }

    /// Keeps the grouping of both operands, since the order of floating arithmetic matters.
    pub(crate) fn binary(left: &Self, sign: &str, level: Level, right: &Self) -> Self {
        let left = match level {
            Level::Sum | Level::Product if left.level == level => left.text.clone(),
            _ => left.above(level),
        };
        Self::new(format!("{left} {sign} {}", right.above(level)), level)
    }

    pub(crate) fn negated(&self) -> Self {
        Self::new(format!("-{}", self.above(Level::Sign)), Level::Sign)
    }

    /// The text, in a form that a dot or a bracket may follow.
    pub(crate) fn as_base(&self) -> String {
        self.above(Level::Power)
    }

    fn above(&self, level: Level) -> String {
        if self.level > level {
            self.text.clone()
        } else {
            format!("({})", self.text)
        }
    }
}

impl fmt::Display for Expression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

/// The names in use in one function.
#[derive(Clone)]
pub(crate) struct Names(HashSet<String>);

impl Names {
    pub(crate) fn except(reserved: impl IntoIterator<Item: ToString>) -> Self {
        let reserved = reserved.into_iter().map(|name| name.to_string());
        Self(reserved.chain(words(KEYWORDS).map(str::to_owned)).collect())
    }

    /// `stem`, or else `stem` with a number. The name is then taken too.
    pub(crate) fn take(&mut self, stem: &str) -> String {
        self.take_family(stem, |name| vec![name.to_owned()])
    }

    /// Like [`Self::take`], for a name from which `family` derives several others.
    pub(crate) fn take_family(
        &mut self,
        stem: &str,
        family: impl Fn(&str) -> Vec<String>,
    ) -> String {
        let mut name = stem.to_owned();
        let mut count = 1;
        while family(&name).iter().any(|member| self.0.contains(member)) {
            count += 1;
            name = format!("{stem}_{count}");
        }
        self.0.extend(family(&name));
        name
    }
}

/// The identifiers and numbers in `text`, also those in its strings and comments.
pub(crate) fn words(text: &str) -> impl Iterator<Item = &str> {
    let pieces = text.split(|c: char| !c.is_alphanumeric() && c != '_');
    pieces.filter(|word| !word.is_empty())
}

/// The statement `head(arguments)tail` at this depth, on as many lines as it needs.
pub(crate) fn wrapped(depth: usize, head: &str, arguments: &[String], tail: &str) -> String {
    let outer = INDENT.repeat(depth);
    let listed = arguments.join(", ");
    let line = format!("{outer}{head}({listed}){tail}");
    if line.len() <= LINE_WIDTH {
        return line;
    }
    let inner = format!("{outer}{INDENT}");
    if inner.len() + listed.len() <= LINE_WIDTH {
        return format!("{outer}{head}(\n{inner}{listed}\n{outer}){tail}");
    }
    let lines = arguments.iter().map(|item| format!("{inner}{item},\n"));
    format!("{outer}{head}(\n{}{outer}){tail}", lines.format(""))
}
