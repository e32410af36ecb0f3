//! Synthetic traces for what real torch on a CPU cannot record: kernels, threads, graphs and old formats.
//! `tests/python/test_attribution.py` covers Python's syntax with real recordings.

use insta::assert_snapshot;

use crate::support::trace::trace;
use crate::support::{Project, list};

fn project(source: &str, tree: &str) -> Project {
    Project::new()
        .with("m.py", format!("import torch\n{source}"))
        .with("t.json", trace(tree))
}

fn sites(source: &str, tree: &str) -> String {
    project(source, tree).sites("--profile t.json")
}

#[test]
fn backward_kernels_on_another_thread_land_on_their_forward_expression() {
    let tree = "
        frame m.py(2): f
          op aten::mul; kernel 1; seq 1
          op aten::mul; kernel 2; seq 2
        node MulBackward0; seq 2
          op aten::mul; kernel 20
        node MulBackward0; seq 1
          op aten::mul; kernel 10";
    assert_snapshot!(sites("def f(a, b):\n    return a * b * b\n", tree), @r"
    a * b | aten::mul | 1 + 10
    a * b * b | aten::mul | 2 + 20
    ");
}

#[test]
fn a_tie_gives_the_line_or_the_function_and_never_a_guess() {
    let tree = "frame m.py(2): f\n  op aten::add; kernel 1";
    assert_snapshot!(sites("def f(a, b, c):\n    return a + b if c else b + a\n", tree), @"line 3 | aten::add | 1");
    let branches = "def f(a, b, c):\n    if c:\n        return a + b\n    return b + a\n";
    assert_snapshot!(sites(branches, tree), @"function f | aten::add | 1");
}

#[test]
fn a_recorded_line_breaks_a_tie() {
    let branches = "def f(a, b, c):\n    if c:\n        return a.sin()\n    return b.sin()\n";
    let tree = "frame m.py(2): f\n  builtin sin; from 5\n    op aten::sin; kernel 1";
    assert_snapshot!(sites(branches, tree), @"b.sin() | aten::sin | 1");
}

#[test]
fn call_stacks_are_narrowed_from_lines_to_expressions() {
    let source =
        "def f(self, x):\n    y = x.float() * 2 + self.a(x)\n    return self.b(self.c(y))\n";
    let tree = "
        op aten::to; kernel 1; stack m.py(3): f
        op aten::mul; kernel 2; stack m.py(3): f
        op aten::linear; kernel 3; stack torch/nn/modules/module.py(9): _call_impl|m.py(3): f
        op aten::add; kernel 4; stack m.py(3): f
        op aten::relu; kernel 5; stack torch/nn/modules/module.py(9): _call_impl|m.py(4): f
        op aten::relu; kernel 6; stack torch/nn/modules/module.py(9): _call_impl|m.py(4): f";
    let expected = "x.float() | aten::to | 1\nx.float() * 2 | aten::mul | 2\nx.float() * 2 + self.a(x) | aten::add | 4\n\
                    self.a(x) | aten::linear | 3\nline 4 | aten::relu | 11\n";
    assert_eq!(sites(source, tree), expected);
    assert_eq!(
        sites(&format!("\n\n\n{source}"), tree),
        expected.replace("line 4", "line 7")
    );
}

#[test]
fn call_stacks_tell_nested_modules_apart_by_what_they_ran() {
    let source = "class A:\n    def forward(self, x):\n        return self.b(self.a(x))\n";
    let called = "torch/nn/modules/module.py(9): _call_impl|m.py(4): forward";
    let tree = format!(
        "op aten::linear; kernel 1; stack torch/nn/modules/linear.py(5): forward|{called}\n\
         op aten::relu; kernel 2; stack torch/nn/modules/activation.py(5): forward|{called}"
    );
    assert_snapshot!(sites(source, &tree), @r"
    self.a(x) | aten::linear | 1
    self.b(self.a(x)) | aten::relu | 2
    ");
}

#[test]
fn graphs_and_compiled_code_stay_on_the_launching_call() {
    let source = "def inner(x):\n    return x + 1\ndef f(graph, compiled, x):\n    graph.replay()\n    return compiled(x)\n";
    let tree = "
        frame m.py(4): f
          frame torch/cuda/graphs.py(80): replay
            launch cudaGraphLaunch; kernel 7
          frame torch/_dynamo/eval_frame.py(500): _fn
            op Torch-Compiled Region: 0/0
              frame m.py(2): inner
                op aten::mm; kernel 3
                op triton_poi_fused_add_0; kernel 2";
    assert_snapshot!(sites(source, tree), @r"
    graph.replay() | cudaGraphLaunch [graph replay] | 7
    compiled(x) | Torch-Compiled Region: 0/0 [torch.compile] | 0
    compiled(x) | aten::mm [torch.compile] | 3
    compiled(x) | triton_poi_fused_add_0 [torch.compile] | 2
    ");
}

#[test]
fn ranges_and_autograd_functions_are_looked_through() {
    let tree = "
        frame m.py(2): f
          range my::range
            frame torch/autograd/function.py(500): apply
              op Scale; seq 1
                op aten::mul; kernel 1
        node ScaleBackward; seq 1
          op aten::mul; kernel 4";
    assert_snapshot!(sites("def f(x):\n    return Scale.apply(x)\n", tree), @r"
    Scale.apply(x) | Scale | 0 + 4
    Scale.apply(x) | aten::mul | 1
    ");
}

#[test]
fn inclusive_cost_leads_downwards_and_counts_recursion_once() {
    let source =
        "def g(x, n):\n    return g(x * 2, n - 1) if n else x\ndef f(x):\n    return g(x, 2)\n";
    let tree = "
        frame m.py(4): f
          frame m.py(2): g
            op aten::mul; kernel 1
            frame m.py(2): g
              op aten::mul; kernel 2
              frame m.py(2): g";
    let report = project(source, tree).json("hotspots --profile t.json");
    let call = &report["calls"][0];
    assert_eq!(
        [&call["line"], &call["self_us"], &call["inclusive_us"]]
            .map(|figure| figure.as_f64().unwrap()),
        [5.0, 0.0, 3.0]
    );
    assert_eq!(call["callees"][0]["function"], "g");
    assert!(
        list(&report["functions"])
            .iter()
            .all(|function| function["inclusive_us"] == 3.0)
    );
}

#[test]
fn a_copy_ranks_by_its_time_although_it_is_no_kernel() {
    let tree =
        "frame m.py(2): f\n  op aten::mul; kernel 1\n  builtin cpu\n    op aten::to; copy 50";
    let report =
        project("def f(x):\n    return (x * 2).cpu()\n", tree).json("hotspots --profile t.json");
    let first = &report["sites"][0];
    assert_eq!(
        (
            &first["op"],
            first["copy_us"].as_f64(),
            first["forward_us"].as_f64()
        ),
        (&"aten::to".into(), Some(50.0), Some(0.0))
    );
}

#[test]
fn a_very_long_call_is_aligned_in_pieces() {
    let padding = "    n = n.real\n".repeat(400);
    let tree = format!(
        "frame m.py(2): f\n{}",
        "  op aten::mul; kernel 1\n  op aten::add; kernel 1\n".repeat(6000)
    );
    let source = format!("def f(x, n):\n{padding}    for _ in n:\n        x = x * 2 + 1\n");
    assert_snapshot!(sites(&source, &tree), @r"
    x * 2 | aten::mul | 6000
    x * 2 + 1 | aten::add | 6000
    ");
}
