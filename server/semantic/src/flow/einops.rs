//! Calls of einops become the torch operators that compute the same, where one operator does.
//!
//! Most patterns that merge or split axes stay opaque calls, as do the calls in an unresolved flow:
//! a profile shows einops' own frames there, and not one operator.

use hotfuse_ops::Operator;
use hotfuse_syntax::TextRange;
use hotfuse_syntax::ast::{ExprKind, Stmt, StmtKind};
use itertools::Itertools;

use super::build::Builder;
use super::calls::Arguments;
use super::{Op, ValueId};

const ELLIPSIS: &str = "...";
const UNIT: &str = "1";

impl Builder<'_> {
    pub(super) fn einops_call(
        &mut self,
        callee: ValueId,
        arguments: &Arguments,
        range: TextRange,
    ) -> Option<ValueId> {
        self.outside?;
        let Op::Imported(path) = self.flow.op(callee) else {
            return None;
        };
        let function = path.strip_prefix("einops.")?.to_owned();
        let text = |id| match self.flow.op(id) {
            Op::Str(text) => text.clone(),
            _ => None,
        };
        let op = match (function.as_str(), &arguments[..]) {
            ("rearrange" | "repeat", &[(None, x), (None, pattern)]) => {
                self.rearranged(x, &text(pattern)?)?
            }
            ("reduce", [(None, x), (None, pattern), (keyword, reduction)])
                if keyword.as_deref().is_none_or(|name| name == "reduction") =>
            {
                let (pattern, reduction) = (text(*pattern)?, text(*reduction)?);
                self.reduced(*x, &pattern, &reduction)?
            }
            ("rearrange", [(None, x), (None, pattern), (Some(name), size)]) => {
                self.chunked(*x, &text(*pattern)?, (name, *size), range)?
            }
            ("einsum", [operands @ .., (None, pattern)]) => {
                let equation = self.implied(Op::Str(Some(equation(&text(*pattern)?)?)));
                let operands =
                    self.implied(Op::Sequence(operands.iter().map(|&(_, id)| id).collect()));
                torch(Operator::Einsum, &[equation, operands])
            }
            _ => return None,
        };
        Some(self.push(op, range))
    }

    /// The `chunk` whose items are those of `rearrange(x, "... (two d) -> two ... d", two=2)`. The
    /// two are alike only to an assignment that unpacks the call at `range`.
    fn chunked(
        &mut self,
        x: ValueId,
        pattern: &str,
        (name, size): (&str, ValueId),
        range: TextRange,
    ) -> Option<Op> {
        let spaced = pattern.replace('(', " ( ").replace(')', " ) ");
        let (left, right) = spaced.split_once("->")?;
        let [left, right] = [left, right].map(|side| side.split_whitespace().collect_vec());
        let [leading @ .., "(", count, width, ")"] = &left[..] else {
            return None;
        };
        if *count != name || right != [&[*count], leading, &[*width]].concat() {
            return None;
        }
        let (module, function) = self.scope();
        let unpacks = |statement: &&Stmt| match &statement.kind {
            StmtKind::Assign { targets, value } => {
                value.range == range
                    && targets
                        .iter()
                        .all(|target| matches!(target.kind, ExprKind::Sequence(_)))
            }
            _ => false,
        };
        Stmt::walk(&module.function(function).body)
            .into_iter()
            .find(unpacks)?;
        let axis = self.integer(-1);
        Some(torch(Operator::Chunk, &[x, size, axis]))
    }

    fn rearranged(&mut self, x: ValueId, pattern: &str) -> Option<Op> {
        let (from, to) = sides(pattern)?;
        if from.contains(&UNIT) {
            let only = self.unit_axis(&from, &to)?;
            return Some(torch(Operator::Squeeze, &[x, only]));
        }
        if to.contains(&UNIT) {
            let only = self.unit_axis(&to, &from)?;
            return Some(torch(Operator::Unsqueeze, &[x, only]));
        }
        let position = |axis| from.iter().position(|other| other == axis);
        let order: Vec<_> = to.iter().map(position).collect::<Option<_>>()?;
        if order.len() != from.len() {
            return None;
        }
        if !from.contains(&ELLIPSIS) {
            let axes = order
                .iter()
                .map(|&axis| self.integer(axis as i64))
                .collect();
            let axes = self.implied(Op::Sequence(axes));
            return Some(torch(Operator::Permute, &[x, axes]));
        }
        let moved = (0..order.len()).filter(|&axis| order[axis] != axis);
        let [first, second] = moved.collect_array()?.map(|axis| axis_number(&from, axis));
        let [first, second] = [first?, second?].map(|number| self.integer(number));
        Some(torch(Operator::Transpose, &[x, first, second]))
    }

    /// The axis of size one that `longer` has and `shorter` lacks, if that is all they differ in.
    fn unit_axis(&mut self, longer: &[&str], shorter: &[&str]) -> Option<ValueId> {
        let position = longer
            .iter()
            .positions(|axis| *axis == UNIT)
            .exactly_one()
            .ok()?;
        let number = axis_number(longer, position)?;
        let others = longer.iter().filter(|axis| **axis != UNIT);
        others.eq(shorter).then(|| self.integer(number))
    }

    fn reduced(&mut self, x: ValueId, pattern: &str, reduction: &str) -> Option<Op> {
        let operator = match reduction {
            "max" => Operator::Amax,
            "mean" => Operator::Mean,
            "sum" => Operator::Sum,
            _ => return None,
        };
        let (from, to) = sides(pattern).filter(|(from, _)| !from.contains(&UNIT))?;
        let in_place_of = |axis: &'_ &str| {
            if to.contains(axis) {
                (*axis).to_owned()
            } else {
                UNIT.to_owned()
            }
        };
        let keeps_axes = to.contains(&UNIT);
        let expected = from
            .iter()
            .map(in_place_of)
            .filter(|axis| keeps_axes || axis != UNIT);
        if !expected.eq(to.iter().copied()) {
            return None;
        }
        let positions = from.iter().positions(|axis| !to.contains(axis));
        let numbers: Vec<_> = positions
            .map(|position| axis_number(&from, position))
            .collect::<Option<_>>()?;
        let axes = match numbers[..] {
            [] => return None,
            [only] => self.integer(only),
            _ => {
                let axes = numbers.iter().map(|&number| self.integer(number)).collect();
                self.implied(Op::Sequence(axes))
            }
        };
        let keepdim = self.implied(Op::Bool(keeps_axes));
        Some(torch(operator, &[x, axes, keepdim]))
    }

    fn integer(&mut self, number: i64) -> ValueId {
        self.implied(Op::Int(number as f64))
    }
}

fn torch(operator: Operator, arguments: &[ValueId]) -> Op {
    let slots = (0..operator.parameters().len()).map(|position| arguments.get(position).copied());
    Op::Torch(operator, slots.collect())
}

/// The axes on each side of a pattern that has no group, and names no axis twice.
fn sides(pattern: &str) -> Option<(Vec<&str>, Vec<&str>)> {
    let (from, to) = pattern.split_once("->")?;
    let axes = |side| {
        let axes = str::split_whitespace(side)
            .map(|axis| if axis == "()" { UNIT } else { axis })
            .collect_vec();
        let names = || axes.iter().filter(|axis| **axis != UNIT);
        (names().all_unique() && names().all(|axis| is_axis(axis))).then(|| axes.clone())
    };
    axes(from).zip(axes(to))
}

fn is_axis(word: &str) -> bool {
    let is_name = word.starts_with(char::is_alphabetic)
        && word.chars().all(|c| c.is_alphanumeric() || c == '_');
    is_name || word == ELLIPSIS
}

/// The number by which torch names the axis at `position`. It counts from the end unless an
/// ellipsis follows.
fn axis_number(axes: &[&str], position: usize) -> Option<i64> {
    match axes.iter().position(|axis| *axis == ELLIPSIS) {
        Some(ellipsis) if ellipsis == position => None,
        Some(ellipsis) if ellipsis > position => Some(position as i64),
        _ => Some(position as i64 - axes.len() as i64),
    }
}

/// The equation of `torch.einsum` for a pattern whose axes are words.
fn equation(pattern: &str) -> Option<String> {
    let spaced = pattern.replace(',', " , ").replace("->", " -> ");
    let mut names = Vec::new();
    let mut equation = String::new();
    for word in spaced.split_whitespace() {
        if matches!(word, "," | "->" | ELLIPSIS) {
            equation += word;
            continue;
        }
        if !names.contains(&word) {
            names.push(word);
        }
        let position = names.iter().position(|name| *name == word)?;
        equation.push(('a'..='z').nth(position).filter(|_| is_axis(word))?);
    }
    pattern.contains("->").then_some(equation)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_become_letters() {
        let pattern = "... query width, ... key width -> ... query key";
        assert_eq!(equation(pattern).as_deref(), Some("...ab,...cb->...ac"));
        assert_eq!(equation("b (h d), d -> b h"), None);
    }

    #[test]
    fn an_axis_before_an_ellipsis_counts_from_the_start() {
        let axes = ["b", "...", "d"];
        assert_eq!(
            [0, 1, 2].map(|position| axis_number(&axes, position)),
            [Some(0), None, Some(-1)]
        );
    }

    #[test]
    fn a_pattern_with_a_group_is_not_read() {
        assert_eq!(sides("b (h d) -> b h d"), None);
        assert_eq!(sides("b d -> b ()"), Some((vec!["b", "d"], vec!["b", "1"])));
    }
}
