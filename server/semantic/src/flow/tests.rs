use hotfuse_syntax::Module;

use super::{Flow, Op, ValueId};

/// The flow of a function `f(x, c)` with these lines.
fn flow_of(lines: &[&str]) -> Flow {
    let module = Module::parse(format!(
        "import torch\ndef f(x, c):\n    {}\n",
        lines.join("\n    ")
    ));
    let (id, _) = module
        .functions()
        .find(|(_, function)| function.name == "f")
        .expect("`f` parses");
    Flow::new(&module, id)
}

fn last_value(flow: &Flow, name: &str) -> ValueId {
    let (_, binding) = flow
        .bindings_named(name)
        .next_back()
        .expect("the variable is assigned");
    binding.value
}

#[test]
fn equal_computations_are_the_same_until_a_side_effect() {
    let flow = flow_of(&[
        "a = torch.exp(x)",
        "b = x.exp()",
        "x.zero_()",
        "d = x.exp()",
    ]);
    let [a, b, d] = ["a", "b", "d"].map(|name| last_value(&flow, name));
    assert_eq!(flow.copies(a), [a, b]);
    assert!(!flow.same(a, d));
}

#[test]
fn random_results_are_never_the_same() {
    let flow = flow_of(&[
        "a = torch.dropout(x, 0.5, True)",
        "b = torch.dropout(x, 0.5, True)",
    ]);
    assert!(!flow.same(last_value(&flow, "a"), last_value(&flow, "b")));
}

#[test]
fn a_branch_does_not_see_the_assignments_of_another() {
    let flow = flow_of(&[
        "y = 1",
        "if c:",
        "    y = 2",
        "    y = 3",
        "else:",
        "    z = y",
    ]);
    assert_eq!(flow.number(last_value(&flow, "z")), Some(1.0));
    let Op::Merge(options) = flow.op(last_value(&flow, "y")) else {
        panic!("`y` depends on the branch");
    };
    let numbers: Vec<_> = options.iter().map(|&id| flow.number(id)).collect();
    assert_eq!(numbers, [Some(3.0), Some(1.0)]);
}
