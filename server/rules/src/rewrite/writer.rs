//! Prints new code for one place in a function.

use hotfuse_semantic::flow::ValueId;

use super::change::Refusal;
use super::code::{Code, Member};
use super::importer::Importer;
use super::printer::{Names, Slot, Source, print};
use super::spelling::Speller;
use crate::function::FunctionModel;

/// Names both the values and the modules of new code, and remembers what those names rely on.
pub(super) struct Writer<'a> {
    pub(super) speller: Speller<'a>,
    pub(super) importer: Importer<'a>,
}

impl<'a> Writer<'a> {
    /// Values are named as they are where `at` is computed, and modules as they are at `offset`.
    pub(super) fn new(model: &'a FunctionModel<'a>, at: ValueId, offset: usize) -> Self {
        Self {
            speller: Speller::new(model, at),
            importer: Importer::new(model, offset),
        }
    }

    pub(super) fn print(&mut self, code: &Code, slot: Slot) -> Result<String, Refusal> {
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

pub(super) fn unnamed_input() -> Refusal {
    "one of its inputs has no name where the result is computed".to_owned()
}
