//! Checks the rewriter's fixtures against their own markers, and keeps the fixed text as a snapshot.
//!
//! `# finding: cuda=safe ascend=none` says that a finding ends on this line, and what fix it has.
//! The Python tests run the same fixtures under real torch, before and after their fixes.

use std::collections::BTreeSet;

use hotfuse_rules::{Chip, Platform, Target, Version};
use hotfuse_syntax::Module;

use crate::support::{TARGETS, findings, fixed, fixture};

const RULE: &str = "unfused-rms-norm";

fn fixtures() -> [(&'static str, String); 3] {
    ["layout", "near_misses", "spellings"].map(|name| (name, fixture(&format!("marked/{name}"))))
}

#[test]
fn findings_match_the_markers() {
    for (name, text) in fixtures() {
        let module = Module::parse(text.clone());
        let mut found = BTreeSet::new();
        for target in TARGETS {
            for finding in findings(&module, RULE, Platform::current(target)) {
                let fix = finding
                    .fix()
                    .map_or("none", |fix| fix.applicability.as_str());
                found.insert((
                    module.line(finding.range.end),
                    format!("{}={fix}", target.as_str()),
                ));
            }
        }
        let markers = text
            .lines()
            .zip(1..)
            .filter_map(|(line, number)| Some((number, line.split_once("  # finding: ")?.1)));
        let marked = markers.flat_map(|(number, marker)| {
            marker.split(' ').map(move |word| (number, word.to_owned()))
        });
        let marked: BTreeSet<_> = marked.collect();
        let unmarked = &found - &marked;
        let missed = &marked - &found;
        assert!(
            found == marked,
            "{}\nfound, but not marked: {unmarked:?}\nmarked, but not found: {missed:?}",
            name
        );
    }
}

#[test]
fn fixes_settle_on_the_reviewed_text() {
    for (name, text) in fixtures() {
        let text: String = text
            .lines()
            .flat_map(|line| [line.split("  # finding: ").next().unwrap(), "\n"])
            .collect();
        for target in TARGETS {
            let fixed = fixed(&text, RULE, Platform::current(target));
            let diff = similar::TextDiff::from_lines(&text, &fixed)
                .unified_diff()
                .context_radius(1)
                .to_string();
            insta::assert_snapshot!(format!("{name}-{}", target.as_str()), diff);
        }
    }
}

#[test]
fn fixes_keep_windows_line_ends() {
    for (_, text) in fixtures() {
        let windows = |text: &str| text.replace('\n', "\r\n");
        assert_eq!(
            fixed(&windows(&text), RULE, Platform::current(Target::Cuda)),
            windows(&fixed(&text, RULE, Platform::current(Target::Cuda)))
        );
    }
}

#[test]
fn half_typed_code_gets_no_fix() {
    let mut n_broken = 0;
    for (_, text) in fixtures() {
        for (cut, _) in text.char_indices().step_by(97) {
            let line_end = cut + text[cut..].find('\n').unwrap();
            let module = Module::parse([&text[..cut], &text[line_end..]].concat());
            let has_fix = findings(&module, RULE, Platform::current(Target::Cuda))
                .iter()
                .any(|finding| finding.fix().is_some());
            assert!(
                !has_fix || module.syntax_error().is_none(),
                "{}",
                module.text()
            );
            n_broken += usize::from(module.syntax_error().is_some());
        }
    }
    assert!(n_broken > 20, "only {n_broken} cuts broke the syntax");
}

#[test]
fn the_platform_gates_the_rms_norm_fix() {
    let source = "import torch\ndef norm(x, w):\n    h = x.float()\n    \
                  h = h * torch.rsqrt(h.pow(2).mean(-1, keepdim=True) + 1e-6)\n    return (h * (1 + w.float())).type_as(x)\n";
    let with_torch = |minor| Platform {
        torch: Some(Version(2, minor)),
        ..Platform::current(Target::Cuda)
    };
    assert_eq!(fixed(source, RULE, with_torch(3)), source);
    assert!(fixed(source, RULE, with_torch(4)).contains("F.rms_norm(h, "));
    // Only A2 and later take a half input with a float32 weight.
    assert!(
        fixed(source, RULE, Platform::current(Target::Ascend))
            .contains("npu_rms_norm(x, 1 + w.float(), ")
    );
    assert!(
        fixed(
            source,
            RULE,
            Platform {
                chip: Chip::First,
                ..Platform::current(Target::Ascend)
            }
        )
        .contains("npu_rms_norm(h, ")
    );
    let twice_derived = format!(
        "{source}def penalty(y, x):\n    return torch.autograd.grad(y, x, create_graph=True)\n"
    );
    assert_eq!(
        fixed(&twice_derived, RULE, Platform::current(Target::Ascend)),
        twice_derived
    );
}
