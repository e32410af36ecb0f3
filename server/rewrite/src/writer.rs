//! Prints new code for one place in a function.

use hotfuse_semantic::flow::ValueId;
use hotfuse_semantic::function::FunctionFacts;

use crate::change::Refusal;
use crate::code::{Code, Member};
use crate::importer::Importer;
use crate::printer::{Names, Slot, Source, print};
use crate::spelling::Speller;

/// Names both the values and the modules of new code, and remembers what those names rely on.
pub(crate) struct Writer<'a> {
    pub(crate) speller: Speller<'a>,
    pub(crate) importer: Importer<'a>,
}

impl<'a> Writer<'a> {
    /// Values are named as they are where `at` is computed, and modules as they are at `offset`.
    pub(crate) fn new(facts: &'a FunctionFacts<'a>, at: ValueId, offset: usize) -> Self {
        Self {
            speller: Speller::new(facts, at),
            importer: Importer::new(facts, offset),
        }
    }

    pub(crate) fn print(&mut self, code: &Code, slot: Slot) -> Result<String, Refusal> {
        print(code, slot, self).ok_or_else(unnamed_input)
    }
}

impl Names for Writer<'_> {
    fn value(&mut self, id: ValueId) -> Option<Source> {
        self.speller.value(id)
    }

    fn member(&mut self, member: Member) -> Option<String> {
        self.importer.member(member)
    }
}

pub(crate) fn unnamed_input() -> Refusal {
    "one of its inputs has no name where the result is computed".to_owned()
}
