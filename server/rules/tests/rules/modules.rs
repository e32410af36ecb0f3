//! The rules that change how a whole module runs. tests/python/test_modules.py runs their fixes.

use hotfuse_rules::{Applicability, Chip, Platform, Target, Version};
use hotfuse_syntax::Module;

use crate::support::{findings, fixed};

const BLOCK: &str = "uncompiled-block";
const LAYOUT: &str = "channels-first-model";

const NETWORK: &str = "\
import torch
from torch import nn

class Head(nn.Module):
    def forward(self, x): return x.sin()

class Heads(nn.Module):
    def __init__(self):
        self.heads = nn.ModuleList(Head() for _ in range(4))
    def forward(self, x): return sum(head(x) for head in self.heads)

class Block(nn.Module):
    def __init__(self):
        self.attention = Heads()
    @torch.no_grad()
    def forward(self, x, cache=None):
        return x + self.attention(x, cache=cache)

class Stage(nn.Module):
    def __init__(self):
        blocks = []
        for _ in range(3):
            blocks.append(Block())
        self.blocks = nn.Sequential(*blocks)
    def forward(self, x): return self.blocks(x)

class Network(nn.Module):
    def __init__(self):
        self.stages = nn.ModuleList([Stage() for _ in range(2)])
    def forward(self, x): return x
";

fn cuda() -> Platform {
    Platform::current(Target::Cuda)
}

fn has_fix(source: &str, rule: &str, platform: Platform) -> bool {
    fixed(source, rule, platform) != source
}

#[test]
fn the_outermost_block_that_is_no_row_of_blocks_is_compiled() {
    let module = Module::parse(NETWORK.to_owned());
    let found = findings(&module, BLOCK, cuda());
    let [finding] = &found[..] else {
        panic!("{found:?}");
    };
    assert_eq!(module.qualified_name(finding.function), "Block.forward");
    assert_eq!(finding.fixes[0].applicability, Applicability::Unsafe);
    assert!(finding.fixes[1].title.contains("take the cache"));
    assert!(
        fixed(NETWORK, BLOCK, cuda())
            .contains("    @torch.no_grad()\n    @_compile_block\n    def forward(self, x, cache")
    );
    assert!(findings(&module, "", cuda()).is_empty());
}

#[test]
fn a_block_is_not_compiled_where_the_project_cannot_follow() {
    for line in [
        "model = torch.compile(Network())",
        "model = torch.jit.script(Network())",
        "model = torch.jit.trace(Network(), x)",
        "model = nn.DataParallel(Network())",
        "torch.export.export(Network(), x)",
        "torch.onnx.export(Network(), x)",
        "torch.autograd.grad(y, x, create_graph=True)",
    ] {
        assert!(
            !has_fix(&format!("{NETWORK}{line}\n"), BLOCK, cuda()),
            "{line}"
        );
    }
}

#[test]
fn compiling_a_block_depends_on_the_release() {
    let on = |target, minor| Platform {
        torch: Some(Version(2, minor)),
        ..Platform::current(target)
    };
    let rounds_alike =
        |minor| fixed(NETWORK, BLOCK, on(Target::Cuda, minor)).contains("emulate_precision_casts");
    assert!(!has_fix(NETWORK, BLOCK, on(Target::Cuda, 0)));
    assert!(has_fix(NETWORK, BLOCK, on(Target::Cuda, 1)));
    assert!(!rounds_alike(4) && rounds_alike(5));
    assert!(!has_fix(NETWORK, BLOCK, on(Target::Ascend, 5)));
    assert!(has_fix(NETWORK, BLOCK, on(Target::Ascend, 6)));
    let old_chip = Platform {
        chip: Chip::First,
        ..on(Target::Ascend, 6)
    };
    assert!(!has_fix(NETWORK, BLOCK, old_chip));
}

const CONVOLUTIONS: &str = "\
import copy, timm, torch, torchvision
from torch import nn

class Net(nn.Module):
    def __init__(self):
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3))
    def forward(self, x):
        return self.stem(x).view(x.size(0), -1)

class Volumes(nn.Module):
    def __init__(self):
        self.flat, self.deep = nn.Conv2d(3, 8, 3), nn.Conv3d(3, 8, 3)

";
const CONVERSION: &str = "model.to(memory_format=torch.channels_last)\n";

#[test]
fn a_network_is_converted_between_its_initialisation_and_its_copies() {
    let cases = [
        (
            "model = Net().to(device)\n",
            "average = copy.deepcopy(model)\n",
        ),
        (
            "model = Net()\nprint(model)\nmodel.apply(randomise)\n",
            "model(x)\n",
        ),
        (
            "model = timm.create_model(name)\nmodel.fc = nn.Linear(8, 2)\nmodel = model.cuda()\n",
            "optimizer = torch.optim.SGD(model.parameters())\n",
        ),
        ("model = torchvision.models.resnet18()\n", ""),
    ];
    for (before, after) in cases {
        let text = fixed(&format!("{CONVOLUTIONS}{before}{after}"), LAYOUT, cuda());
        assert!(
            text.ends_with(&format!("{before}{CONVERSION}{after}")),
            "{text}"
        );
        assert_eq!(
            text.contains(".reshape(x.size(0), -1)"),
            before.contains("Net()")
        );
    }
}

#[test]
fn some_networks_keep_their_layout() {
    for script in [
        "model = Volumes()\n",
        "model = nn.Sequential(nn.Linear(8, 8))\n",
        "model = Net()\nif fast:\n    model = model.to(memory_format=torch.channels_last)\n",
        "import safetensors.torch\nmodel = Net()\n",
        "model = Net()\nmodel = torch.distributed.fsdp.FullyShardedDataParallel(model)\n",
    ] {
        assert!(
            !has_fix(&format!("{CONVOLUTIONS}{script}"), LAYOUT, cuda()),
            "{script}"
        );
    }
    let script = format!("{CONVOLUTIONS}model = Net()\n");
    assert!(!has_fix(&script, LAYOUT, Platform::current(Target::Ascend)));
}
