//! Python: lowering, dataflow, every rule and every fix.
#![no_main]

use std::sync::LazyLock;

use hotfuse_rules::Target;
use hotfuse_syntax::{Module, apply_edits};
use hotfuse_workspace::CheckSettings;

static CHECKERS: LazyLock<[CheckSettings; 2]> = LazyLock::new(|| {
    [Target::Ascend, Target::Cuda].map(|target| hotfuse_fuzz::project(target).checker(None))
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let module = Module::parse(String::from_utf8_lossy(bytes).into_owned());
    let findings = CHECKERS[bytes.len() % 2].file(None, None).check(&module);
    for finding in &findings {
        module.position(finding.range.start);
        module.position(finding.range.end);
        finding
            .fixes
            .iter()
            .for_each(|fix| drop(apply_edits(module.text(), &fix.edits)));
    }
});
