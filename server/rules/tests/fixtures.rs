//! Checks each fixture against its own markers, and keeps the fixed text as a snapshot.
//!
//! `# finding: cuda=safe ascend=none` says that a finding ends on this line, and what fix it has.
//! The Python tests run the same fixtures under real torch, before and after their fixes.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use hotfuse_python::{Module, apply_edits};
use hotfuse_rules::{
    Chip, Context, Finding, Platform, RULES, Rule, Target, Version, check, compatible_edits,
};

const TARGETS: [Target; 2] = [Target::Cuda, Target::Ascend];

fn fixtures() -> Vec<(&'static Rule, PathBuf, String)> {
    let mut fixtures = Vec::new();
    for rule in RULES {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures").join(rule.id);
        for path in fs::read_dir(folder).expect("every rule has fixtures").flatten().map(|entry| entry.path())
        {
            fixtures.extend(fs::read_to_string(&path).ok().map(|text| (rule, path, text)));
        }
    }
    fixtures
}

fn on(target: Target) -> Platform {
    Platform { target, torch: None, chip: Chip::A2 }
}

fn findings(module: &Module, rule: &'static Rule, platform: Platform) -> Vec<Finding> {
    check(&Context { module, platform, rules: &[rule], measurements: None })
}

fn fixed(text: &str, rule: &'static Rule, platform: Platform) -> String {
    let mut module = Module::parse(text.to_owned());
    for _ in 0..10 {
        let (edits, n_fixes) = compatible_edits(&findings(&module, rule, platform));
        if n_fixes == 0 {
            return module.text().to_owned();
        }
        module = Module::parse(apply_edits(module.text(), &edits));
        assert_eq!(module.syntax_error(), None, "{}", module.text());
    }
    panic!("fixing did not settle:\n{}", module.text());
}

#[test]
fn findings_match_the_markers() {
    for (rule, path, text) in fixtures() {
        let module = Module::parse(text.clone());
        let mut found = BTreeSet::new();
        for target in TARGETS {
            for finding in findings(&module, rule, on(target)) {
                let fix = finding.fix.map_or("none", |fix| fix.applicability.as_str());
                found.insert((module.line(finding.range.end), format!("{}={fix}", target.as_str())));
            }
        }
        let markers = text
            .lines()
            .zip(1..)
            .filter_map(|(line, number)| Some((number, line.split_once("  # finding: ")?.1)));
        let marked =
            markers.flat_map(|(number, marker)| marker.split(' ').map(move |word| (number, word.to_owned())));
        let marked: BTreeSet<_> = marked.collect();
        let (unmarked, missed) = (&found - &marked, &marked - &found);
        assert!(
            found == marked,
            "{}\nfound, but not marked: {unmarked:?}\nmarked, but not found: {missed:?}",
            path.display()
        );
    }
}

#[test]
fn fixes_settle_on_the_reviewed_text() {
    for (rule, path, text) in fixtures() {
        let text: String =
            text.lines().flat_map(|line| [line.split("  # finding: ").next().unwrap(), "\n"]).collect();
        for target in TARGETS {
            let fixed = fixed(&text, rule, on(target));
            let diff =
                similar::TextDiff::from_lines(&text, &fixed).unified_diff().context_radius(1).to_string();
            insta::assert_snapshot!(
                format!("{}-{}-{}", rule.id, path.file_stem().unwrap().display(), target.as_str()),
                diff
            );
        }
    }
}

#[test]
fn fixes_keep_windows_line_ends() {
    for (rule, _, text) in fixtures() {
        let windows = |text: &str| text.replace('\n', "\r\n");
        assert_eq!(
            fixed(&windows(&text), rule, on(Target::Cuda)),
            windows(&fixed(&text, rule, on(Target::Cuda)))
        );
    }
}

#[test]
fn half_typed_code_gets_no_fix() {
    let mut n_broken = 0;
    for (rule, _, text) in fixtures() {
        for (cut, _) in text.char_indices().step_by(97) {
            let line_end = cut + text[cut..].find('\n').unwrap();
            let module = Module::parse([&text[..cut], &text[line_end..]].concat());
            let has_fix =
                findings(&module, rule, on(Target::Cuda)).iter().any(|finding| finding.fix.is_some());
            assert!(!has_fix || module.syntax_error().is_none(), "{}", module.text());
            n_broken += usize::from(module.syntax_error().is_some());
        }
    }
    assert!(n_broken > 20, "only {n_broken} cuts broke the syntax");
}

#[test]
fn the_page_shows_what_the_fix_does() {
    let rule = Rule::with_id("unfused-rms-norm").unwrap();
    let page = rule.page();
    let blocks: Vec<_> =
        page.split("```python\n").skip(1).map(|block| block.split("```").next().unwrap()).collect();
    let source = format!("import torch\ndef forward(self, x):\n    {}", blocks[0].replace('\n', "\n    "));
    for (target, after) in [(Target::Ascend, blocks[1]), (Target::Cuda, blocks[2])] {
        assert!(fixed(&source, rule, on(target)).contains(&format!(":\n    {after}")));
    }
}

#[test]
fn the_platform_gates_the_rms_norm_fix() {
    let rule = Rule::with_id("unfused-rms-norm").unwrap();
    let source = "import torch\ndef norm(x, w):\n    h = x.float()\n    \
                  h = h * torch.rsqrt(h.pow(2).mean(-1, keepdim=True) + 1e-6)\n    return (h * (1 + w.float())).type_as(x)\n";
    let with_torch = |minor| Platform { torch: Some(Version(2, minor)), ..on(Target::Cuda) };
    assert_eq!(fixed(source, rule, with_torch(3)), source);
    assert!(fixed(source, rule, with_torch(4)).contains("F.rms_norm(h, "));
    // Only A2 and later take a half input with a float32 weight.
    assert!(fixed(source, rule, on(Target::Ascend)).contains("npu_rms_norm(x, 1 + w.float(), "));
    assert!(
        fixed(source, rule, Platform { chip: Chip::First, ..on(Target::Ascend) })
            .contains("npu_rms_norm(h, ")
    );
    let twice_derived =
        format!("{source}def penalty(y, x):\n    return torch.autograd.grad(y, x, create_graph=True)\n");
    assert_eq!(fixed(&twice_derived, rule, on(Target::Ascend)), twice_derived);
}
