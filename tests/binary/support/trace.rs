//! Synthetic Kineto traces, written as an indented tree.
//!
//! Each line is a kind and a name, then options after `;`:
//!
//! ```text
//! frame model.py(3): forward          a Python call; also `module`, `builtin`, `range` and `launch`
//!   op aten::mul; kernel 5; seq 1     an operator that launches a kernel of 5 µs and makes autograd node 1
//!   builtin relu; from 5              called from line 5
//! node MulBackward0; seq 1            a backward node, on a thread of its own
//! ```
//!
//! `stack a.py(5): f|b.py(9): g` gives an operator a call stack, innermost first, as torch 1.9 did, and
//! `inputs float[2,8] double[]` gives it tensors.

use serde_json::{Value, json};

pub(crate) fn trace(tree: &str) -> String {
    document(tree).to_string()
}

pub(crate) fn trace_of_rank(tree: &str, rank: u32) -> String {
    json!({ "distributedInfo": { "rank": rank }, "traceEvents": document(tree)["traceEvents"] })
        .to_string()
}

fn document(tree: &str) -> Value {
    let lines: Vec<_> = tree
        .lines()
        .filter(|line| !line.trim().is_empty())
        .collect();
    let mut writer = Writer {
        events: Vec::new(),
        time: 100,
    };
    // hotfuse treats a thread's first and last frames as possibly cut off. In a real trace those
    // are the profiler's own frames, so the same are added here.
    let edge: &[_] = if tree.contains("frame ") {
        &["frame profiler.py(1): toggle"]
    } else {
        &[]
    };
    [edge, &lines, edge]
        .into_iter()
        .for_each(|lines| writer.spans(lines, 1));
    json!({ "traceEvents": writer.events })
}

struct Writer {
    events: Vec<Value>,
    time: u64,
}

impl Writer {
    fn spans(&mut self, mut lines: &[&str], thread: u32) {
        let indentation = |line: &str| line.len() - line.trim_start().len();
        while let Some((first, rest)) = lines.split_first() {
            let n_inner = rest
                .iter()
                .take_while(|line| indentation(line) > indentation(first))
                .count();
            self.span(first.trim(), &rest[..n_inner], thread);
            lines = &rest[n_inner..];
        }
    }

    fn span(&mut self, line: &str, inner: &[&str], thread: u32) {
        let mut parts = line.split("; ").map(|part| part.split_once(' ').unwrap());
        let (kind, name) = parts.next().unwrap();
        let start = self.tick();
        let thread = if kind == "node" { 2 } else { thread };
        let mut args = json!({});
        for (option, value) in parts {
            match option {
                "from" => args["CallFrom"] = json!(format!("caller.py:{value}")),
                "seq" => args["Sequence number"] = json!(value.parse::<u32>().unwrap()),
                "stack" => args["Call stack"] = json!(value.replace('|', ";")),
                "inputs" => {
                    let tensors = || {
                        value
                            .split(' ')
                            .map(|tensor| tensor.split_at(tensor.find('[').unwrap()))
                    };
                    args["Input type"] = tensors().map(|(dtype, _)| dtype).collect();
                    args["Input Dims"] = tensors()
                        .map(|(_, shape)| shape.parse::<Value>().unwrap())
                        .collect();
                }
                _ if kind == "launch" => args["correlation"] = self.task(option, value),
                _ => self.span(
                    &format!("launch cudaLaunchKernel; {option} {value}"),
                    &[],
                    thread,
                ),
            }
        }
        self.spans(inner, thread);
        let (category, name) = match kind {
            "frame" => ("python_function", name.to_owned()),
            "module" => ("python_function", format!("nn.Module: {name}")),
            "builtin" => (
                "python_function",
                format!("<built-in method {name} of Tensor object at 0x1>"),
            ),
            "range" => ("user_annotation", name.to_owned()),
            "launch" => ("cuda_runtime", name.to_owned()),
            _ => ("cpu_op", name.to_owned()),
        };
        if category == "cpu_op" {
            args["Fwd thread id"] = json!(u32::from(kind == "node"));
        }
        let duration = self.tick() - start;
        self.events.push(json!({ "ph": "X", "cat": category, "name": name, "pid": 1, "tid": thread, "ts": start, "dur": duration, "args": args }));
    }

    /// Adds a task on the device, and returns its correlation id.
    fn task(&mut self, kind: &str, duration: &str) -> Value {
        let (category, name) = match kind {
            "kernel" => ("kernel", "some_kernel"),
            "collective" => ("kernel", "ncclKernel_AllReduce"),
            "copy" => ("gpu_memcpy", "Memcpy DtoH"),
            _ => panic!("unknown option {kind}"),
        };
        let (duration, id): (Value, _) = (duration.parse().unwrap(), self.tick());
        self.events.push(json!({ "ph": "X", "cat": category, "name": name, "pid": 0, "tid": 7, "ts": id, "dur": duration, "args": { "correlation": id } }));
        json!(id)
    }

    fn tick(&mut self) -> u64 {
        self.time += 1;
        self.time
    }
}
