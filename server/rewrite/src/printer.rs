//! Prints [`Code`] as Python source, with the parentheses that its precedence needs.

use hotfuse_semantic::flow::ValueId;
use hotfuse_syntax::Precedence;
use hotfuse_syntax::ast::{BinaryOperator, Comparison};

use crate::code::{Argument, Code, Member};

/// Says how the values and the modules in new code are written at some place in a file.
pub(crate) trait Names {
    /// The source for a value. Returns `None` if the value has no name at the place of the new
    /// code, and its source cannot be moved to that place.
    fn value(&mut self, id: ValueId) -> Option<Source>;

    fn member(&mut self, member: Member) -> Option<String>;
}

/// The text of an expression.
pub(crate) struct Source {
    pub(crate) text: String,
    pub(crate) precedence: Precedence,
}

impl Source {
    pub(crate) fn name(name: &str) -> Self {
        Self {
            text: name.to_owned(),
            precedence: Precedence::Atom,
        }
    }

    /// The text for a place of the user's code where only an atom is sure to keep its meaning.
    pub(crate) fn into_atom(self) -> String {
        if self.precedence == Precedence::Atom {
            self.text
        } else {
            format!("({})", self.text)
        }
    }
}

/// What surrounds an expression.
#[derive(Clone, Copy)]
pub(crate) enum Slot {
    /// No operator binds to the expression. For example, it is the whole value of a statement.
    Free,
    /// The expression is a whole argument, index or item in brackets, or the test of a conditional.
    Item,
    /// The expression is an operand, and must bind at least as tightly as this precedence.
    Operand(Precedence),
    /// The expression is an operand, and must bind more tightly than this precedence.
    TighterThan(Precedence),
}

impl Slot {
    pub(crate) const ATOM: Self = Self::Operand(Precedence::Atom);

    fn takes(self, precedence: Precedence) -> bool {
        match self {
            Self::Free | Self::Item => true,
            Self::Operand(least) => precedence >= least,
            Self::TighterThan(other) => precedence > other,
        }
    }

    /// Whether `source` can stand in this slot without parentheses. The user's own expressions get
    /// more parentheses than Python needs, so that a reader can still tell where each of them ends.
    fn takes_source(self, source: &Source) -> bool {
        let is_delimited = match self {
            Self::Free => !source.text.contains('\n'),
            Self::Item => true,
            Self::Operand(_) | Self::TighterThan(_) => false,
        };
        source.precedence == Precedence::Atom
            || is_delimited && source.precedence > Precedence::Conditional
    }
}

/// Returns `None` if `names` cannot write one of the values.
pub(crate) fn print(code: &Code, slot: Slot, names: &mut dyn Names) -> Option<String> {
    let mut printer = Printer::new(names);
    printer.write(code, slot)?;
    Some(printer.text)
}

/// Prints arguments without the parentheses of their call.
pub(crate) fn print_arguments(arguments: &[Argument], names: &mut dyn Names) -> Option<String> {
    let mut printer = Printer::new(names);
    printer.write_arguments(arguments)?;
    Some(printer.text)
}

/// Prints what comes before the [`Code::Kept`] in `code`, and what comes after it.
pub(crate) fn print_around(code: &Code, names: &mut dyn Names) -> Option<[String; 2]> {
    let mut printer = Printer::new(names);
    printer.write(code, Slot::Free)?;
    let after = printer.text.split_off(printer.kept_at?);
    Some([printer.text, after])
}

pub(crate) fn precedence(code: &Code) -> Precedence {
    match code {
        Code::Conditional { .. } => Precedence::Conditional,
        Code::Or(_) => Precedence::Or,
        Code::And(_) => Precedence::And,
        Code::Not(_) => Precedence::Not,
        Code::Compare(..) => Precedence::Comparison,
        Code::Binary(_, operator, _) => operator.precedence(),
        Code::Negate(_) | Code::Invert(_) | Code::Int(..0) => Precedence::Unary,
        Code::Float(number) if number.is_sign_negative() => Precedence::Unary,
        _ => Precedence::Atom,
    }
}

struct Printer<'a> {
    names: &'a mut dyn Names,
    text: String,
    /// The offset in `text` at which a [`Code::Kept`] was met.
    kept_at: Option<usize>,
}

impl<'a> Printer<'a> {
    fn new(names: &'a mut dyn Names) -> Self {
        Self {
            names,
            text: String::new(),
            kept_at: None,
        }
    }

    fn write(&mut self, code: &Code, slot: Slot) -> Option<()> {
        if !slot.takes(precedence(code)) {
            return self.write_parenthesized(code);
        }
        match code {
            Code::Value(id) => {
                let source = self.names.value(*id)?;
                self.text += &if slot.takes_source(&source) {
                    source.text
                } else {
                    source.into_atom()
                };
            }
            Code::Int(number) => self.text += &number.to_string(),
            Code::Float(number) => self.text += &format!("{number:?}"),
            Code::Bool(true) => self.text += "True",
            Code::Bool(false) => self.text += "False",
            Code::Str(text) => self.text += &format!("\"{text}\""),
            Code::None => self.text += "None",
            Code::Ellipsis => self.text += "...",
            Code::Builtin(name) => self.text += name,
            Code::Member(member) => self.text += &self.names.member(*member)?,
            Code::Attribute(base, name) => {
                self.write(base, Slot::ATOM)?;
                self.text += ".";
                self.text += name;
            }
            Code::Call(callee, arguments) => {
                self.write(callee, Slot::ATOM)?;
                self.text += "(";
                self.write_arguments(arguments)?;
                self.text += ")";
            }
            Code::Index(base, indices) => {
                self.write(base, Slot::ATOM)?;
                self.text += "[";
                self.write_joined(indices, ", ", Slot::Item)?;
                self.text += "]";
            }
            Code::Slice { start, end } => {
                self.text.extend(start.map(|bound| bound.to_string()));
                self.text += ":";
                self.text.extend(end.map(|bound| bound.to_string()));
            }
            Code::Tuple(items) => {
                self.text += "(";
                self.write_joined(items, ", ", Slot::Item)?;
                self.text += if items.len() == 1 { ",)" } else { ")" };
            }
            Code::Starred(items) => self.write_prefixed("*", items, Precedence::BitOr)?,
            Code::Negate(operand) => self.write_prefixed("-", operand, Precedence::Unary)?,
            Code::Invert(operand) => self.write_prefixed("~", operand, Precedence::Unary)?,
            Code::Not(operand) => self.write_prefixed("not ", operand, Precedence::Not)?,
            Code::Binary(left, operator, right) => self.write_binary(left, *operator, right)?,
            Code::Compare(first, rest) => {
                let slot = Slot::TighterThan(Precedence::Comparison);
                self.write(first, slot)?;
                for (comparison, operand) in rest {
                    self.text += &format!(" {} ", symbol(*comparison));
                    self.write(operand, slot)?;
                }
            }
            Code::And(tests) => {
                self.write_joined(tests, " and ", Slot::Operand(Precedence::And))?
            }
            Code::Or(tests) => self.write_joined(tests, " or ", Slot::Operand(Precedence::Or))?,
            Code::Conditional {
                then,
                test,
                otherwise,
            } => self.write_conditional(then, test, otherwise)?,
            Code::Parenthesized(inner) => self.write_parenthesized(inner)?,
            Code::Grouped(inner) => self.write(inner, Slot::ATOM)?,
            Code::Kept => self.kept_at = Some(self.text.len()),
        }
        Some(())
    }

    fn write_parenthesized(&mut self, code: &Code) -> Option<()> {
        self.text += "(";
        self.write(code, Slot::Item)?;
        self.text += ")";
        Some(())
    }

    fn write_prefixed(&mut self, prefix: &str, operand: &Code, least: Precedence) -> Option<()> {
        self.text += prefix;
        self.write(operand, Slot::Operand(least))
    }

    fn write_binary(&mut self, left: &Code, operator: BinaryOperator, right: &Code) -> Option<()> {
        let same = Slot::Operand(operator.precedence());
        let tighter = Slot::TighterThan(operator.precedence());
        // `**` groups from the right, and every other operator from the left.
        let groups_from_right = operator == BinaryOperator::Pow;
        self.write(left, if groups_from_right { tighter } else { same })?;
        self.text += &format!(" {} ", operator.symbol());
        self.write(right, if groups_from_right { same } else { tighter })
    }

    fn write_conditional(&mut self, then: &Code, test: &Code, otherwise: &Code) -> Option<()> {
        let operand = Slot::TighterThan(Precedence::Conditional);
        self.write(then, operand)?;
        self.text += " if ";
        // A test from the user's source stands between `if` and `else`, which delimit it as clearly
        // as brackets would.
        let is_users = matches!(test, Code::Value(_));
        self.write(test, if is_users { Slot::Item } else { operand })?;
        self.text += " else ";
        self.write(otherwise, Slot::Operand(Precedence::Conditional))
    }

    fn write_joined(&mut self, items: &[Code], separator: &str, slot: Slot) -> Option<()> {
        for (position, item) in items.iter().enumerate() {
            if position > 0 {
                self.text += separator;
            }
            self.write(item, slot)?;
        }
        Some(())
    }

    fn write_arguments(&mut self, arguments: &[Argument]) -> Option<()> {
        for (position, argument) in arguments.iter().enumerate() {
            if position > 0 {
                self.text += ", ";
            }
            if let Some(keyword) = &argument.keyword {
                self.text += keyword;
                self.text += "=";
            }
            self.write(&argument.value, Slot::Item)?;
        }
        Some(())
    }
}

fn symbol(comparison: Comparison) -> &'static str {
    match comparison {
        Comparison::Equal => "==",
        Comparison::NotEqual => "!=",
        Comparison::Less => "<",
        Comparison::LessEqual => "<=",
        Comparison::Greater => ">",
        Comparison::GreaterEqual => ">=",
        Comparison::In => "in",
        Comparison::NotIn => "not in",
        Comparison::Is => "is",
        Comparison::IsNot => "is not",
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::code::{Build, args, not, torch, tuple};

    struct UsualNames;

    impl Names for UsualNames {
        fn value(&mut self, _: ValueId) -> Option<Source> {
            None
        }

        fn member(&mut self, member: Member) -> Option<String> {
            Some(member.to_string())
        }
    }

    #[test]
    fn parentheses_follow_precedence() {
        let a = &Code::Builtin("a");
        let power = |base: Code, exponent: Code| base.binary(BinaryOperator::Pow, exponent);
        let cases = [
            (a.plus(1).times(2), "(a + 1) * 2"),
            (a.times(2).plus(1), "a * 2 + 1"),
            (a.minus(1).minus(a.minus(2)), "a - 1 - (a - 2)"),
            (
                power(Code::Int(-1), power(a.into(), 2.into())),
                "(-1) ** a ** 2",
            ),
            (power(power(a.into(), 2.into()), 3.into()), "(a ** 2) ** 3"),
            (a.inverted().shape().at(..-1), "(~a).shape[:-1]"),
            (a.equals(1).equals(true), "(a == 1) == True"),
            (
                not(Code::Or(vec![a.between(1, 2), not(a)])),
                "not (1 <= a <= 2 or not a)",
            ),
            (
                a.if_else(a, 0).if_else(a, a.if_else(a, 1)),
                "(a if a else 0) if a else a if a else 1",
            ),
            (
                torch("f").call(args![tuple![1], eps = 1e-5]),
                "torch.f((1,), eps=1e-5)",
            ),
        ];
        for (code, expected) in cases {
            assert_eq!(
                print(&code, Slot::Free, &mut UsualNames).as_deref(),
                Some(expected)
            );
        }
    }
}
