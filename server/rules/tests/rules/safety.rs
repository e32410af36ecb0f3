//! Which class a fix has, and what takes it away.

use hotfuse_rules::{Chip, NpuRelease, Platform, Target, Version};
use hotfuse_syntax::Module;

use crate::support::{findings, fixture};

/// Each finding's rule and the class of its first fix.
fn classes(body: &str, platform: Platform) -> Vec<String> {
    let source = format!(
        "import torch\nimport torch.nn.functional as F\ndef f(x, q, k, v, mask, model):\n    {}\n",
        body.replace("; ", "\n    ")
    );
    let found = findings(&Module::parse(source), "", platform);
    found
        .iter()
        .map(|finding| {
            format!(
                "{} {}",
                finding.rule,
                finding
                    .fix()
                    .map_or("none", |fix| fix.applicability.as_str())
            )
        })
        .collect()
}

#[test]
fn attention_is_safe_only_without_dropout_and_with_a_provable_mask() {
    let class = |scores: &str, weights: &str| {
        classes(
            &format!("s = q @ k.mT; p = ({scores}).softmax(-1); return {weights} @ v"),
            Platform::current(Target::Cuda),
        )
    };
    assert_eq!(class("s * 0.5", "p"), ["unfused-attention safe"]);
    // A row that is hidden whole gave NaN, and would give zeros.
    assert_eq!(
        class("s.masked_fill(mask, -torch.inf)", "p"),
        ["unfused-attention unsafe"]
    );
    assert_eq!(
        class("s.masked_fill(torch.ones(4, 4).triu(1).bool(), -1e9)", "p"),
        ["unfused-attention safe"]
    );
    assert_eq!(
        class("s.masked_fill(mask, -1e9)", "p"),
        ["unfused-attention unsafe"]
    );
    assert_eq!(class("s + mask", "p"), ["unfused-attention unsafe"]);
    assert_eq!(
        class("s", "F.dropout(p, 0.1)"),
        ["unfused-attention unsafe"]
    );
}

#[test]
fn a_part_of_a_chain_is_reported_only_if_it_has_the_better_fix() {
    let gated = "a, b = x.chunk(2, -1); return a * torch.sigmoid(a) * b";
    assert_eq!(
        classes(gated, Platform::current(Target::Ascend)),
        ["unfused-swiglu safe"]
    );
    assert_eq!(
        classes(gated, Platform::current(Target::Cuda)),
        ["unfused-silu safe"]
    );
    let mut on_old_chip = classes(
        gated,
        Platform {
            chip: Chip::First,
            ..Platform::current(Target::Ascend)
        },
    );
    on_old_chip.sort();
    assert_eq!(on_old_chip, ["unfused-silu safe", "unfused-swiglu none"]);
}

#[test]
fn versions_gate_fixes() {
    let gelu = "return 0.5 * x * (1 + torch.erf(x / 2**0.5))";
    let with_npu = |version| {
        classes(
            gelu,
            Platform {
                torch_npu: NpuRelease::parse(version),
                ..Platform::current(Target::Ascend)
            },
        )
    };
    assert_eq!(
        ["2.1.0.post10", "2.2.0", "2.6.0"].map(with_npu).concat(),
        ["safe", "none", "safe"]
            .map(|class| [
                format!("unfused-gelu {class}"),
                "npu-fast-gelu changes-results".to_owned()
            ])
            .concat()
    );
    let old = Platform {
        torch: Some(Version(2, 0)),
        ..Platform::current(Target::Cuda)
    };
    assert_eq!(
        classes("return (q @ k.mT).softmax(-1) @ v", old),
        ["unfused-attention none"]
    );
}

#[test]
fn a_fused_optimizer_is_refused_where_gradients_are_cleared_another_way() {
    let class = |clearing: &str| {
        let found = classes(
            &format!("opt = torch.optim.RMSprop(model.parameters()); {clearing}"),
            Platform::current(Target::Ascend),
        );
        found.concat()
    };
    assert_eq!(
        class("opt.zero_grad()"),
        "npu-fused-optimizer changes-results"
    );
    for clearing in [
        "model.zero_grad()",
        "opt.zero_grad(set_to_none=True)",
        "x.grad = None",
        "Trainer(model, opt)",
    ] {
        assert_eq!(class(clearing), "npu-fused-optimizer none", "{clearing}");
    }
}

#[test]
fn an_operator_without_a_backward_needs_the_inference_setting_or_no_grad() {
    let is_offered = |is_inference| {
        let found = classes(
            "return F.rms_norm(q + k, (8,), v, 1e-6)",
            Platform {
                is_inference,
                ..Platform::current(Target::Ascend)
            },
        );
        found.contains(&"unfused-add-rms-norm unsafe".to_owned())
    };
    assert_eq!([false, true].map(is_offered), [false, true]);
}

#[test]
fn code_that_keeps_its_old_path_is_not_reported_again() {
    for rule in ["unfused-rms-norm", "unfused-rotary", "unfused-swiglu"] {
        let module = Module::parse(fixture(rule));
        let platform = Platform::current(Target::Ascend);
        let before = findings(&module, rule, platform);
        let guarded: Vec<_> = before
            .iter()
            .flat_map(|finding| &finding.fixes)
            .filter(|fix| fix.title.contains("other devices"))
            .collect();
        assert!(guarded.len() > 3);
        for fix in guarded {
            let fixed = Module::parse(hotfuse_syntax::apply_edits(module.text(), &fix.edits));
            assert_eq!(
                findings(&fixed, rule, platform).len(),
                before.len() - 1,
                "{:?}",
                fix.edits
            );
        }
    }
}
