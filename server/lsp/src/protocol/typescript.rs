//! Generates `editors/vscode/src/protocol.ts`, and tests that the file is current.
//!
//! To write the file again: `UPDATE_PROTOCOL=1 cargo test -p hotfuse-lsp typescript`.

use std::any::TypeId;
use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use hotfuse_engine::record::CommandRequest;
use ts_rs::{TS, TypeVisitor};

use super::{Command, DidChange, Extensions, RecordingProgress, TuningProgress};

const PATH: &str = "../../editors/vscode/src/protocol.ts";
const UPDATE: &str = "UPDATE_PROTOCOL=1 cargo test -p hotfuse-lsp typescript";

/// The commands, and every type that they mention.
#[derive(Default)]
pub(super) struct File {
    commands: Vec<String>,
    /// The declarations by the names of their types.
    declarations: BTreeMap<String, String>,
    visited: HashSet<TypeId>,
}

impl File {
    pub(super) fn command<Arguments: TS + 'static, Answer: TS + 'static>(&mut self, name: &str) {
        self.visit::<Arguments>();
        self.visit::<Answer>();
        let arguments = Arguments::name();
        let result = Answer::name();
        self.commands.push(format!(
            "  {name}: {{ arguments: {arguments}; result: {result} }};\n"
        ));
    }

    fn text(&self) -> String {
        let commands = self.commands.concat();
        let declarations: String = self.declarations.values().map(String::as_str).collect();
        let text = format!(
            "// The server's commands, which docs/protocol.md describes.\n\
             // This file is generated from the server's types. To write it again:\n\
             // {UPDATE}\n\n\
             import type {{ WorkspaceEdit }} from \"vscode-languageclient\";\n\n\
             /** Each command's arguments, apart from `uri`, and its result. */\n\
             export interface Commands {{\n{commands}}}\n\
             {declarations}"
        );
        // ts-rs writes 64-bit integers as `bigint`, but `JSON.parse` gives plain numbers.
        let text = text.replace("bigint", "number");
        text.lines()
            .map(|line| line.trim_end().to_owned() + "\n")
            .collect()
    }
}

impl TypeVisitor for File {
    fn visit<T: TS + 'static + ?Sized>(&mut self) {
        if !self.visited.insert(TypeId::of::<T>()) {
            return;
        }
        // Only the types that derive `TS` have a path. The others are built into TypeScript.
        if T::output_path().is_some() {
            let docs = T::docs().unwrap_or_default();
            let declaration = format!("\n{docs}export {}\n", T::decl());
            if let Some(namesake) = self.declarations.insert(T::ident(), declaration.clone()) {
                assert_eq!(namesake, declaration, "two types have the same name");
            }
        }
        T::visit_dependencies(self);
        T::visit_generics(self);
    }
}

#[test]
fn the_extensions_types_are_current() {
    let mut file = File::default();
    Command::declare_all(&mut file);
    file.visit::<CommandRequest>();
    file.visit::<DidChange>();
    file.visit::<Extensions>();
    file.visit::<RecordingProgress>();
    file.visit::<TuningProgress>();
    let generated = file.text();

    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(PATH);
    if std::env::var_os("UPDATE_PROTOCOL").is_some() {
        std::fs::write(&path, &generated).unwrap();
    }
    let stored = std::fs::read_to_string(&path).unwrap();
    assert!(
        stored.lines().eq(generated.lines()),
        "protocol.ts is out of date; run `{UPDATE}`"
    );
}
