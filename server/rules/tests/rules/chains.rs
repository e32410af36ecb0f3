//! What `fusible-chain` writes, and where it holds back.

use hotfuse_rules::{Kernels, Platform, RuleSet, Target, Version};
use hotfuse_syntax::Module;

use crate::support::{findings, findings_with, fixed, fixture};

const RULE: &str = "fusible-chain";
const SNAKE: &str = "import torch\n\ndef snake(x, a):\n    return x + torch.sin(a * x) ** 2 / a\n";

fn cuda() -> Platform {
    Platform::current(Target::Cuda)
}

#[test]
fn fixes_settle_on_the_reviewed_text() {
    let text = fixture(RULE);
    let fixed = fixed(&text, RULE, cuda());
    let diff = similar::TextDiff::from_lines(&text, &fixed);
    insta::assert_snapshot!(RULE, diff.unified_diff().context_radius(1).to_string());
}

#[test]
fn fixes_keep_tabs_and_windows_line_ends() {
    let restyled = |text: &str| text.replace('\n', "\r\n").replace("    ", "\t");
    let text = fixture(RULE);
    assert_eq!(
        fixed(&restyled(&text), RULE, cuda()),
        restyled(&fixed(&text, RULE, cuda()))
    );
}

#[test]
fn modes_that_a_compiled_function_lacks_rule_the_fix_out() {
    assert_ne!(fixed(SNAKE, RULE, cuda()), SNAKE);
    for mode in [
        "torch.autograd.grad(y, x, create_graph=True)",
        "torch.func.jvp(y, x, x)",
        "torch.vmap(y)",
        "torch.jit.script(y)",
        "torch.jit.trace(y, x)",
        "torch.fx.symbolic_trace(y)",
        "torch.export.export(y, x)",
        "torch.onnx.export(y, x)",
    ] {
        let text = format!("{SNAKE}\ndef other(x, y):\n    return {mode}\n");
        assert_eq!(fixed(&text, RULE, cuda()), text);
    }
}

#[test]
fn the_decorator_follows_the_platform() {
    let decorator = |target, torch| {
        let platform = Platform {
            torch: Some(torch),
            ..Platform::current(target)
        };
        let text = fixed(SNAKE, RULE, platform);
        text.lines()
            .find(|line| line.starts_with('@'))
            .map(str::to_owned)
    };
    let exact = r#"@torch.compile(options={"emulate_precision_casts": True})"#;
    assert_eq!(decorator(Target::Cpu, Version(1, 13)), None);
    assert_eq!(
        decorator(Target::Cpu, Version(2, 4)).unwrap(),
        "@torch.compile"
    );
    assert_eq!(decorator(Target::Cpu, Version(2, 5)).unwrap(), exact);
}

#[test]
fn ascend_needs_a_release_that_has_triton() {
    let n_fixes = |torch| {
        let platform = Platform {
            torch: Some(torch),
            ..Platform::current(Target::Ascend)
        };
        let found = findings(&Module::parse(SNAKE.to_owned()), RULE, platform);
        found[0].fixes.len()
    };
    assert_eq!([Version(2, 5), Version(2, 6)].map(n_fixes), [0, 2]);
}

#[test]
fn an_optional_torch_stays_optional() {
    let text = SNAKE.replace(
        "import torch",
        "try:\n    import torch\nexcept ImportError:\n    pass",
    );
    assert_eq!(fixed(&text, RULE, cuda()), text);
}

#[test]
fn a_chain_yields_only_to_a_real_fused_kernel() {
    let module = Module::parse(
        "import torch\ndef norm(x, w):\n    \
        return w * (x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6))\n"
            .to_owned(),
    );
    let is_reported = |target| {
        let found = findings(
            &module,
            "unfused-rms-norm fusible-chain",
            Platform::current(target),
        );
        found.iter().any(|finding| finding.rule == RULE)
    };
    assert_eq!([Target::Cuda, Target::Cpu].map(is_reported), [false, true]);
}

#[test]
fn the_fallback_beside_a_fused_call_is_left_alone() {
    let cpu = Platform::current(Target::Cpu);
    let text = "import torch\ndef norm(x, w):\n    \
        return w * (x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6))\n";
    let guarded = fixed(text, "unfused-rms-norm", cpu);
    assert!(guarded.contains("else"), "{guarded}");
    let found = findings(
        &Module::parse(guarded),
        "unfused-rms-norm fusible-chain",
        cpu,
    );
    assert!(found.is_empty());
}

#[test]
fn without_a_profile_it_must_be_asked_for() {
    assert!(findings(&Module::parse(SNAKE.to_owned()), "", cuda()).is_empty());
}

#[test]
fn a_helper_goes_above_the_comment_of_its_class_under_a_free_name() {
    let text = "import torch\n_compiled_wave = 1\n# A layer.\nclass Wave:\n    \
        def forward(self, x):\n        return torch.sin(x * self.rate)\n";
    let expected = "import torch\n_compiled_wave = 1\n\n\n\
        @torch.compile(options={\"emulate_precision_casts\": True})\n\
        def _compiled_wave_2(x, rate):\n    return torch.sin(x * rate)\n\n\n\
        # A layer.\nclass Wave:\n    def forward(self, x):\n        \
        return _compiled_wave_2(x, self.rate)\n";
    assert_eq!(fixed(text, RULE, cuda()), expected);
}

const NORM: &str = "import torch

def norm(x: torch.Tensor, weight: torch.Tensor):
    variance = x.pow(2).mean(-1, keepdim=True)
    return weight * (x * torch.rsqrt(variance + 1e-6))
";

#[test]
fn a_kernel_reads_as_reviewed() {
    let module = Module::parse(NORM.to_owned());
    let found = findings(&module, RULE, Platform::current(Target::Ascend));
    let text = &found[0].fixes[0].kernels()[0].text;
    insta::assert_snapshot!("kernel", &text[text.find("def fused_norm").unwrap()..]);
}

#[test]
fn a_race_has_the_vendors_operator_the_kernel_and_the_compiler() {
    let titles = |target, kernels, is_for_race| {
        let rules = RuleSet {
            select: vec![RULE.to_owned(), "unfused-rms-norm".to_owned()],
            kernels,
            is_for_race,
            ..RuleSet::default()
        };
        let module = Module::parse(NORM.to_owned());
        let found = findings_with(&module, &rules, Platform::current(target));
        let fixes = found.iter().flat_map(|finding| &finding.fixes);
        let titles: String = fixes.map(|fix| fix.title.as_str()).collect();
        ["rms_norm", "Triton", "torch.compile"].map(|word| titles.contains(word))
    };
    for target in [Target::Ascend, Target::Cuda] {
        assert_eq!(titles(target, None, true), [true; 3]);
        assert_eq!(titles(target, None, false), [true, false, false]);
        assert_eq!(
            titles(target, Some(Kernels::Compile), true),
            [true, false, false]
        );
    }
}

#[test]
fn a_chain_that_no_kernel_covers_is_compiled_and_says_why() {
    for (result, reason) in [
        ("torch.sin(x.double()) * x", "float64"),
        ("x.mean(0).exp()", "no two of its operators"),
    ] {
        let module = Module::parse(format!("import torch\ndef f(x):\n    return {result}\n"));
        let found = findings(&module, RULE, Platform::current(Target::Ascend));
        assert_eq!(found[0].fixes[0].title, "Fuse with `torch.compile`");
        assert!(
            format!("{:?}", found[0].message).contains(reason),
            "{result}"
        );
    }
}

#[test]
fn an_attribute_that_is_overwritten_before_the_backward_pass_gets_no_kernel() {
    let has_kernel = |last_line| {
        let module = Module::parse(format!(
            "import torch\nclass Layer:\n    def forward(self, x):\n        \
             y = torch.tanh(x - self.mean)\n        {last_line}\n        return y\n"
        ));
        let found = findings(&module, RULE, Platform::current(Target::Ascend));
        found[0].fixes.iter().any(|fix| !fix.kernels().is_empty())
    };
    assert_eq!(
        ["print(1)", "self.mean.mul_(0.9)"].map(has_kernel),
        [true, false]
    );
}
