//! Spells the tests by which the new `if` recognises a path. They run before the chain's first
//! statement, which may be earlier or later than the function itself makes them.

use hotfuse_ops::Operator;
use hotfuse_semantic::Answer;
use hotfuse_semantic::flow::{Assumption, Callee, EffectKind, Fact, Form, Kind, Op, ValueId};
use hotfuse_syntax::ast::{Comparison, StmtKind};
use hotfuse_syntax::{Precedence, TextRange};

use super::Detour;
use crate::change::Refusal;
use crate::code::{Build, Code, Member, args, functional, not, torch, tuple};
use crate::importer::Importer;
use crate::layout::comments_in;
use crate::printer::{Names, Slot, Source, print};

const TOO_LATE: &str = "it depends on a test that cannot be made before the chain";

/// What a fix tests to recognise its path.
#[derive(Default)]
pub struct PathTests {
    /// The tests as Python source. All are true on the path.
    pub clauses: Vec<String>,
    /// The tests that unseen code could change between the new `if` and their old place.
    pub unsteady: Vec<ValueId>,
}

impl Detour<'_> {
    pub(crate) fn tests(&self, importer: &mut Importer<'_>) -> Result<PathTests, Refusal> {
        let mut tests = PathTests::default();
        let mut opposites = Vec::new();
        for assumption in &self.facts.flow.route.assumptions {
            let mut speller = EarlySpeller {
                detour: self,
                importer,
            };
            let clause = speller
                .clause(assumption, &assumption.fact)
                .filter(|clause| !opposites.contains(clause) && self.can_move(assumption))
                .ok_or(TOO_LATE)?;
            opposites.extend(match assumption.fact {
                Fact::IsTrue => speller.clause(assumption, &Fact::IsFalse),
                Fact::IsFalse => speller.clause(assumption, &Fact::IsTrue),
                Fact::Is(_) => None,
            });
            if !tests.clauses.contains(&clause) {
                tests.clauses.push(clause);
            }
            if self.may_change(assumption) {
                tests.unsteady.push(assumption.value);
            }
        }
        for required in self.required {
            let mut speller = EarlySpeller {
                detour: self,
                importer,
            };
            tests.clauses.push(speller.print(required).ok_or(TOO_LATE)?);
        }
        Ok(tests)
    }

    /// Whether the new `if` can make the test without raising, and gets the function's own answer.
    fn can_move(&self, assumption: &Assumption) -> bool {
        let facts = self.facts;
        let blocks = facts.flow.blocks_around(self.root);
        let always_runs = assumption.block.is_some_and(|own| blocks.contains(&own))
            && !self.may_leave_before(assumption.statement.start);
        (always_runs || self.never_raises(assumption.value))
            && !self.is_constant(assumption.value)
            && !self.varies_in_loop(assumption)
    }

    fn never_raises(&self, id: ValueId) -> bool {
        match *self.facts.op(id) {
            Op::None | Op::Parameter(_) => true,
            Op::Attribute(owner, _) => self.facts.is_self(owner),
            Op::Not(operand) => self.never_raises(operand),
            Op::Compare(Comparison::Is | Comparison::IsNot, left, right) => {
                self.never_raises(left) && self.never_raises(right)
            }
            _ => false,
        }
    }

    fn is_constant(&self, id: ValueId) -> bool {
        match *self.facts.op(id) {
            Op::Bool(_) | Op::None => true,
            Op::Not(operand) => self.is_constant(operand),
            Op::Compare(_, left, right) => self.is_constant(left) && self.is_constant(right),
            _ => false,
        }
    }

    /// Whether another round of a loop may take another path, and then read what this round no
    /// longer computes.
    fn varies_in_loop(&self, assumption: &Assumption) -> bool {
        let facts = self.facts;
        let mut around = facts.statements_around(self.start.statement).into_iter();
        let Some(outermost) = around.find(|outer| matches!(outer.kind, StmtKind::Loop { .. }))
        else {
            return false;
        };
        let bound = facts
            .module
            .names_bound_within(facts.flow.function, outermost.range);
        let source = assumption.range.unwrap_or(assumption.statement);
        facts.module.names(source).any(|name| bound.contains(name))
    }

    /// Whether the test reads state that code between its two places may change.
    fn may_change(&self, assumption: &Assumption) -> bool {
        let facts = self.facts;
        let first = self.start.first_value.min(assumption.before);
        let last = self.start.first_value.max(assumption.before);
        let mut between = facts.flow.effects.iter().filter(|effect| {
            (first..=last).contains(&effect.before)
                && !matches!(
                    effect.kind,
                    EffectKind::Random(_)
                        | EffectKind::Mutation {
                            result: Some(_),
                            ..
                        }
                )
        });
        between.next().is_some() && self.reads_state(assumption.value)
    }

    fn reads_state(&self, id: ValueId) -> bool {
        let facts = self.facts;
        if self.variable(id).is_some() {
            return *facts.kinds.of(id) == Kind::Container;
        }
        match facts.op(id) {
            Op::Attribute(owner, name) => match name.as_str() {
                "device" | "dtype" | "ndim" | "shape" | "training" => self.reads_state(*owner),
                _ => {
                    let class = facts.class_name().filter(|_| facts.is_self(*owner));
                    class.is_none_or(|class| facts.project.reassigns(class, name) != Answer::No)
                }
            },
            Op::Outer(_) => true,
            op => op.operands().iter().any(|&part| self.reads_state(part)),
        }
    }

    /// The variable that holds `id` at the new `if`.
    fn variable(&self, id: ValueId) -> Option<&str> {
        let mut bindings = self.facts.flow.bindings_of(id);
        let (_, binding) = bindings.find(|&(index, binding)| {
            self.is_in_force(index) && (binding.statement.is_none() || binding.merges.len() != 1)
        })?;
        Some(&binding.name)
    }

    /// Whether the binding at `index` is the last of its name to reach the new `if`.
    fn is_in_force(&self, index: usize) -> bool {
        let flow = self.facts.flow;
        let blocks = flow.blocks_around(self.root);
        let mut rivals = flow.bindings_named(&flow.bindings[index].name);
        let last = rivals.rfind(|(rival, binding)| {
            *rival < self.start.n_bindings && blocks.contains(&binding.block)
        });
        last.is_some_and(|(last, _)| last == index)
    }
}

/// Names values as they are at the new `if`.
struct EarlySpeller<'a, 'i> {
    detour: &'a Detour<'a>,
    importer: &'a mut Importer<'i>,
}

impl Names for EarlySpeller<'_, '_> {
    fn value(&mut self, id: ValueId) -> Option<Source> {
        if let Some(name) = self.detour.variable(id).or_else(|| self.global(id)) {
            return Some(Source::name(name));
        }
        let code = self.code(id)?;
        Some(Source::name(&print(&code, Slot::ATOM, self)?))
    }

    fn member(&mut self, member: Member) -> Option<String> {
        self.importer.member(member)
    }
}

impl<'a> EarlySpeller<'a, '_> {
    /// The test that `fact` holds of the assumption's value, as an operand of `and`.
    fn clause(&mut self, assumption: &Assumption, fact: &Fact) -> Option<String> {
        let code = self.code(assumption.value);
        let source = assumption.range.and_then(|range| self.source(range));
        match fact {
            Fact::IsTrue => source
                .map(|source| enclosed(source, Precedence::And))
                .or_else(|| self.print(&code?)),
            Fact::IsFalse => code
                .and_then(|code| self.print(&negated(code)))
                .or_else(|| Some(format!("not {}", enclosed(source?, Precedence::Atom)))),
            Fact::Is(callee) => self.callee_test(code?, callee),
        }
    }

    fn callee_test(&mut self, code: Code, callee: &Callee) -> Option<String> {
        let type_of = |code: &Code| Code::Builtin("type").call(args![code]);
        let facts = self.detour.facts;
        let has_builtin = facts.module.owner_of(facts.flow.function, "type").is_none();
        match (callee, &code) {
            (Callee::Function(name), _) => Some(format!("{} is {name}", self.print(&code)?)),
            (Callee::Gelu, _) => self.print(&code.compare(Comparison::Is, functional("gelu"))),
            _ if !has_builtin => None,
            (Callee::MethodOf(class), Code::Attribute(receiver, _)) => {
                Some(format!("{} is {class}", self.print(&type_of(receiver))?))
            }
            (Callee::MethodOf(_), _) => None,
            (Callee::Silu, _) => self.print(&Code::Or(vec![
                (&code).compare(Comparison::Is, functional("silu")),
                type_of(&code).compare(Comparison::Is, torch("nn.SiLU")),
            ])),
            (Callee::SiluOfTransformers, _) => {
                let name = type_of(&code).attribute("__name__");
                self.print(&name.compare(Comparison::In, tuple!["SiLU", "SiLUActivation"]))
            }
        }
    }

    fn print(&mut self, code: &Code) -> Option<String> {
        print(code, Slot::Operand(Precedence::And), self)
    }

    /// The function's own source of a test, if its variables hold the same at the new `if`.
    fn source(&self, range: TextRange) -> Option<Source> {
        let facts = self.detour.facts;
        let mut reads = facts.flow.reads_within(range);
        let is_valid = reads.all(|read| self.detour.is_in_force(read.binding))
            && comments_in(facts.module, range).is_empty();
        // A test of flags has no string that spans lines, so its lines can be joined.
        let lines: Vec<_> = facts.text(range).lines().map(str::trim).collect();
        is_valid.then(|| Source {
            text: lines.join(" ").replace("\\ ", ""),
            precedence: facts.module.precedence(range),
        })
    }

    /// Code for `id` that names only what is there at the new `if`.
    fn code(&self, id: ValueId) -> Option<Code> {
        let facts = self.detour.facts;
        if self.detour.variable(id).is_some() || self.global(id).is_some() {
            return Some(id.into());
        }
        Some(match *facts.op(id) {
            Op::Attribute(owner, ref name) if matches!(name.as_str(), "device" | "dtype") => {
                let mut wholes = std::iter::successors(Some(owner), |&part| self.whole_of(part));
                wholes.find_map(|whole| self.code(whole))?.attribute(name)
            }
            Op::Attribute(owner, ref name) => self.code(owner)?.attribute(name),
            Op::Compare(comparison, left, right) => {
                self.code(left)?.compare(comparison, self.code(right)?)
            }
            Op::Not(operand) => not(self.code(operand)?),
            Op::None => Code::None,
            Op::Bool(truth) => Code::Bool(truth),
            Op::Int(number) if facts.flow.value(id).globals.is_empty() => Code::Int(number as i64),
            Op::Str(Some(ref text)) if !text.contains(['"', '\'']) => Code::Str(text.clone()),
            _ => return None,
        })
    }

    /// The tensor that `part` is a piece of, and so shares its device and its dtype with.
    fn whole_of(&self, part: ValueId) -> Option<ValueId> {
        let facts = self.detour.facts;
        let Op::Index(base, _) = *facts.op(part) else {
            return None;
        };
        let whole = facts.input_of(base, [Operator::Chunk, Operator::Split]);
        whole.or(Some(base).filter(|&base| facts.kinds.of(base).is_tensor()))
    }

    /// The source of a name from outside the function, in this file, unless the function hides its name.
    fn global(&self, id: ValueId) -> Option<&'a str> {
        let facts = self.detour.facts;
        let value = facts.flow.value(id);
        let scope = match (&value.op, &value.form) {
            (Op::Imported(_) | Op::Outer(_), Form::Expression) => facts.flow.function,
            (Op::Imported(_) | Op::Outer(_), Form::Inlined(helper)) => *helper,
            _ => return None,
        };
        let text = facts.text(value.range);
        let first = text.split('.').next()?;
        let owner = |scope| facts.module.owner_of(scope, first);
        let is_outer = owner(scope).is_some_and(|owner| owner != scope);
        (is_outer && owner(scope) == owner(facts.flow.function)).then_some(text)
    }
}

fn enclosed(source: Source, least: Precedence) -> String {
    if source.precedence >= least {
        source.text
    } else {
        format!("({})", source.text)
    }
}

fn negated(test: Code) -> Code {
    use Comparison::{Equal, In, Is, IsNot, NotEqual, NotIn};

    const OPPOSITES: [(Comparison, Comparison); 3] = [(Equal, NotEqual), (In, NotIn), (Is, IsNot)];
    let opposite = |comparison| {
        let mut pairs = OPPOSITES.into_iter().flat_map(|(a, b)| [(a, b), (b, a)]);
        pairs.find_map(|(one, other)| (one == comparison).then_some(other))
    };
    match test {
        Code::Not(operand) => *operand,
        Code::Compare(ref left, ref rest) => match &rest[..] {
            [(comparison, right)] => match opposite(*comparison) {
                Some(opposite) => (&**left).compare(opposite, right),
                None => not(test.grouped()),
            },
            _ => not(test.grouped()),
        },
        _ => not(test),
    }
}
