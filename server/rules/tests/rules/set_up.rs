//! Fixes of a script's set-up whose cases cannot run as fixtures.

use hotfuse_rules::{Applicability, Platform, Target};
use hotfuse_syntax::Module;

use crate::support::{findings, fixed};

fn fixed_on(target: Target, rule: &str, source: &str) -> String {
    fixed(source, rule, Platform::current(target))
}

#[test]
fn an_optimizer_without_a_fused_kernel_gets_foreach_on_a_cpu() {
    let source = "import torch\noptimizer = torch.optim.RMSprop(parameters)\n";
    let on = |target| fixed_on(target, "optimizer-fused", source);
    assert!(on(Target::Cpu).ends_with("RMSprop(parameters, foreach=True)\n"));
    assert_eq!(on(Target::Cuda), source);
}

#[test]
fn the_trainer_is_told_to_fuse_only_torchs_adamw() {
    let with = |name: &str| {
        format!("import torch, transformers\ntransformers.TrainingArguments(optim=\"{name}\")\n")
    };
    let fixed = |name| fixed_on(Target::Cpu, "optimizer-fused", &with(name));
    assert_eq!(fixed("adamw_torch"), with("adamw_torch_fused"));
    assert_eq!(fixed("adafactor"), with("adafactor"));
}

#[test]
fn timms_factory_gets_the_flag_only_for_torchs_optimizers() {
    let with = |arguments: &str| {
        format!("import torch, timm\ntimm.optim.create_optimizer_v2(model, {arguments})\n")
    };
    let fixed = |arguments| fixed_on(Target::Cuda, "optimizer-fused", &with(arguments));
    assert_eq!(fixed("'adamw'"), with("'adamw', fused=True"));
    assert_eq!(fixed("'lamb'"), with("'lamb'"));
}

#[test]
fn workers_change_results_where_the_data_is_augmented() {
    let script = "import torch\nloader = torch.utils.data.DataLoader(data)\n";
    let first_fix = |source: String| {
        let module = Module::parse(source);
        let found = findings(&module, "dataloader-config", Platform::current(Target::Cpu));
        let fix = found[0].fixes[0].clone();
        let message = found[0].message.to_string();
        assert!(message.contains("__name__"), "{message}");
        (fix.applicability, fix.edits[0].text.clone())
    };
    assert_eq!(
        first_fix(script.to_owned()),
        (Applicability::Unsafe, ", num_workers=4".to_owned())
    );
    let (applicability, _) = first_fix(format!("{script}flip = transforms.RandomCrop(32)\n"));
    assert_eq!(applicability, Applicability::ChangesResults);
}

#[test]
fn a_network_that_is_not_always_distributed_is_asked_for_no_sync() {
    let source = "\
import torch
def train(net, optimizer, batches, is_distributed):
    if is_distributed:
        net = torch.nn.parallel.DistributedDataParallel(net)
    for micro in range(4):
        net(batches[micro]).backward()
    optimizer.step()
";
    let text = fixed_on(Target::Cuda, "missing-no-sync", source);
    let test = "if not hasattr(net, \"no_sync\") or (micro == 3) else net.no_sync():";
    assert!(text.contains(test), "{text}");
}
