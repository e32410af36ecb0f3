use std::fs;
use std::path::Path;

use hotfuse_kernels::{KernelHome, KernelHomes};
use hotfuse_rules::{Context, Finding, Platform, RuleSet, Target, check, compatible_changes};
use hotfuse_semantic::ProjectModel;
use hotfuse_semantic::flow::NoSources;
use hotfuse_syntax::{Module, apply_edits};

pub(crate) const TARGETS: [Target; 2] = [Target::Cuda, Target::Ascend];

/// Puts kernels into a module that does not exist yet.
struct NewModule;

impl KernelHomes for NewModule {
    fn kernel_home(&self) -> Result<KernelHome<'_>, String> {
        Ok(KernelHome {
            name: "model_kernels".to_owned(),
            path: "model_kernels.py".into(),
            is_beside: true,
            text: "",
        })
    }
}

pub(crate) fn fixture(name: &str) -> String {
    fs::read_to_string(format!(
        "{}/../../tests/fixtures/{name}.py",
        env!("CARGO_MANIFEST_DIR")
    ))
    .expect(name)
}

/// An empty `rule` stands for all.
pub(crate) fn findings(module: &Module, rule: &str, platform: Platform) -> Vec<Finding> {
    let rules = RuleSet {
        select: rule.split_whitespace().map(str::to_owned).collect(),
        ..RuleSet::default()
    };
    findings_with(module, &rules, platform)
}

pub(crate) fn findings_with(module: &Module, rules: &RuleSet, platform: Platform) -> Vec<Finding> {
    let path = Path::new("model.py");
    let model = ProjectModel::of_one_file(path, module);
    check(&Context {
        module,
        sources: &NoSources,
        kernel_homes: &NewModule,
        project: &model.seen_from(Some(path)),
        platform,
        rules,
        measurements: None,
        diagnosed: None,
        monitor: None,
    })
}

/// With every fix, however unsafe.
pub(crate) fn fixed(text: &str, rule: &str, platform: Platform) -> String {
    settled(text, |module| findings(module, rule, platform))
}

pub(crate) fn fixed_without_guards(text: &str, rule: &str, platform: Platform) -> String {
    settled(text, |module| {
        let mut found = findings(module, rule, platform);
        for finding in &mut found {
            finding
                .fixes
                .sort_by_key(|fix| !fix.title.ends_with("without a guard"));
        }
        found
    })
}

fn settled(text: &str, check: impl Fn(&Module) -> Vec<Finding>) -> String {
    let mut module = Module::parse(text.to_owned());
    for _ in 0..10 {
        let found = check(&module);
        let changes = compatible_changes(&found);
        if changes.n_changes() == 0 {
            return module.text().to_owned();
        }
        module = Module::parse(apply_edits(module.text(), &changes.edits()));
        assert_eq!(module.syntax_error(), None, "{}", module.text());
    }
    panic!("fixing did not settle:\n{}", module.text());
}
