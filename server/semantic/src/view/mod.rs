//! One file's questions about the rest of its project.

mod answer;
mod inquiry;
mod question;

use std::cell::RefCell;
use std::hash::{DefaultHasher, Hash, Hasher};

use foldhash::HashMap;
use hotfuse_syntax::{Class, FunctionId, Module};

pub use self::answer::{Answer, Location};
use self::inquiry::Inquiry;
pub use self::question::Transcript;
use self::question::{Argument, FunctionName, Layers, Member, Predicate, Question};
use crate::flow::Changes;
use crate::link::{FileId, Use};
use crate::mode::Mode;
use crate::model::{Extent, ProjectModel};

/// One file's view of the project. The view answers each question once, and remembers the
/// questions.
pub struct ProjectView<'a> {
    inquiry: Inquiry<'a>,
    answers: RefCell<HashMap<Question, Answer>>,
    proofs: RefCell<HashMap<Predicate, bool>>,
}

impl<'a> ProjectView<'a> {
    pub(crate) fn new(model: &'a ProjectModel, file: Option<FileId>) -> Self {
        Self {
            inquiry: Inquiry::new(model, file),
            answers: RefCell::default(),
            proofs: RefCell::default(),
        }
    }

    /// How much of the project the model holds. This explains an [`Answer::Unread`].
    pub fn extent(&self) -> &Extent {
        self.inquiry.extent()
    }

    /// Whether another file may import all names of this file, with `from .. import *`.
    pub fn is_star_imported(&self) -> bool {
        self.inquiry.is_star_imported()
    }

    /// The location of a line of this file.
    pub fn own_line(&self, line: u32) -> Location {
        self.inquiry.own_line(line)
    }

    /// Whether the project runs in `mode`. The answer is certain only if this file, or a file that
    /// imports this file, asks for the mode.
    pub fn runs_in(&self, mode: Mode) -> Answer {
        self.answer(Question::RunsIn(mode))
    }

    /// Like [`Self::runs_in`], but leaves installed libraries out, and is never certain.
    pub fn itself_runs_in(&self, mode: Mode) -> Answer {
        self.answer(Question::ItselfRunsIn(mode))
    }

    /// Whether this file belongs to an installed library.
    pub fn is_installed(&self) -> bool {
        self.proves(Predicate::IsInstalled)
    }

    /// Whether any file has a global that is named like `package`, but holds something else.
    pub fn reuses_name_of(&self, package: &str) -> bool {
        self.proves(Predicate::ReusesNameOf(package.to_owned()))
    }

    /// Whether the attribute `name` of `class` is assigned anywhere besides once in this file.
    pub fn reassigns(&self, class: &str, name: &str) -> Answer {
        self.answer(Question::Reassigns(Member::new(class, name)))
    }

    /// Whether some instance of `class` has a different method under `name` than `class` itself
    /// has.
    pub fn overrides(&self, class: &str, name: &str) -> Answer {
        self.answer(Question::Overrides(Member::new(class, name)))
    }

    /// Whether other code rebinds a top-level name of this file, or of a file that it imports.
    pub fn replaces(&self, name: &str) -> Answer {
        self.answer(Question::Replaces(name.to_owned()))
    }

    /// Whether one of torch's functions is replaced, as in `torch.sigmoid = ..`.
    pub fn patches_torch(&self, name: &str) -> Answer {
        self.answer(Question::PatchesTorch(name.to_owned()))
    }

    /// Whether a submodule gets a hook, or has one of its `settings` changed after it is built.
    ///
    /// `class` belongs to `torch.nn` or to this file. `attribute` is the name under which the
    /// submodule's owner keeps it.
    pub fn alters_layers(&self, class: &str, attribute: Option<&str>, settings: &[&str]) -> Answer {
        self.answer(Question::AltersLayers(Layers {
            class: class.to_owned(),
            attribute: attribute.map(str::to_owned),
            settings: settings.iter().map(|&name| name.to_owned()).collect(),
        }))
    }

    /// Whether every store of `name` on instances of `class` is certain to store no tensor.
    pub fn is_number_attribute(&self, class: &str, name: &str) -> bool {
        self.proves(Predicate::IsNumberAttribute(Member::new(class, name)))
    }

    /// Whether every caller is certain to pass no tensor for this parameter.
    pub fn is_number_parameter(
        &self,
        module: &Module,
        function: FunctionId,
        position: usize,
    ) -> bool {
        let function = FunctionName::new(module, function);
        self.proves(Predicate::IsNumberParameter(function, position))
    }

    /// Whether callers make this use of what `function` returns.
    pub fn uses_result(&self, module: &Module, function: FunctionId, kind: Use) -> Answer {
        let function = FunctionName::new(module, function);
        self.answer(Question::UsesResult(function, kind))
    }

    /// Whether this use is made of an argument that `function` passes to a callee of this name.
    pub fn uses_argument(
        &self,
        module: &Module,
        function: FunctionId,
        callee: &str,
        position: usize,
        kind: Use,
    ) -> Answer {
        let argument = Argument {
            caller: FunctionName::new(module, function),
            callee: callee.to_owned(),
            position,
        };
        self.answer(Question::UsesArgument(argument, kind))
    }

    /// Whether this use is made of an attribute of this name, on any object.
    pub fn uses_attribute(&self, name: &str, kind: Use) -> Answer {
        self.answer(Question::UsesAttribute(name.to_owned(), kind))
    }

    /// Whether a caller overwrites the tensor that it passed for this parameter, after the call.
    pub fn overwrites_input(
        &self,
        module: &Module,
        function: FunctionId,
        position: usize,
    ) -> Answer {
        let function = FunctionName::new(module, function);
        self.answer(Question::OverwritesInput(function, position))
    }

    /// All that this view was asked so far.
    pub fn transcript(&self) -> Transcript {
        let questions: Vec<_> = self.answers.borrow().keys().cloned().collect();
        let predicates: Vec<_> = self.proofs.borrow().keys().cloned().collect();
        Transcript {
            replies: self.digest_replies(&questions, &predicates),
            questions,
            predicates,
        }
    }

    /// Whether this view gives every reply that the view behind `transcript` gave.
    pub fn agrees_with(&self, transcript: &Transcript) -> bool {
        self.digest_replies(&transcript.questions, &transcript.predicates) == transcript.replies
    }

    fn digest_replies(&self, questions: &[Question], predicates: &[Predicate]) -> u64 {
        let mut hasher = DefaultHasher::new();
        // These three queries do not depend on a question, so their replies are always part of the
        // digest.
        (self.extent(), self.is_star_imported(), self.own_line(0)).hash(&mut hasher);
        for question in questions {
            self.answer(question.clone()).hash(&mut hasher);
        }
        for predicate in predicates {
            self.proves(predicate.clone()).hash(&mut hasher);
        }
        hasher.finish()
    }

    fn answer(&self, question: Question) -> Answer {
        let mut answers = self.answers.borrow_mut();
        let entry = answers.entry(question);
        entry
            .or_insert_with_key(|question| self.inquiry.answer(question))
            .clone()
    }

    fn proves(&self, predicate: Predicate) -> bool {
        let mut proofs = self.proofs.borrow_mut();
        let entry = proofs.entry(predicate);
        *entry.or_insert_with_key(|predicate| self.inquiry.proves(predicate))
    }
}

impl Changes for ProjectView<'_> {
    fn reassigns_attribute(&self, class: &Class, name: &str) -> bool {
        self.reassigns(&class.name, name).is_yes()
    }

    fn overrides_method(&self, class: &Class, name: &str) -> bool {
        self.overrides(&class.name, name).is_yes()
    }

    fn replaces_global(&self, name: &str) -> bool {
        self.replaces(name).is_yes()
    }
}
