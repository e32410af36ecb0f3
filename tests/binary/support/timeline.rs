//! Synthetic Kineto traces whose events stand at given times, in microseconds.

use serde_json::{Value, json};

use super::Project;

#[derive(Clone, Default)]
pub(crate) struct Timeline {
    events: Vec<Value>,
}

impl Timeline {
    pub(crate) fn step(self, number: usize, start: f64, duration: f64) -> Self {
        self.host(
            "user_annotation",
            &format!("ProfilerStep#{number}"),
            start,
            duration,
        )
    }

    pub(crate) fn host(self, category: &str, name: &str, start: f64, duration: f64) -> Self {
        self.event(json!({ "cat": category, "name": name, "ts": start, "dur": duration }))
    }

    /// Adds an operator. `inputs` are the shapes of its tensors, which all have one dtype.
    pub(crate) fn operator(
        self,
        name: &str,
        start: f64,
        duration: f64,
        dtype: &str,
        inputs: &[&[i64]],
    ) -> Self {
        let args = json!({ "Input Dims": inputs, "Input type": vec![dtype; inputs.len()] });
        self.event(
            json!({ "cat": "cpu_op", "name": name, "ts": start, "dur": duration, "args": args }),
        )
    }

    /// Adds an operator at the time `launched`, and the kernel that it launches.
    pub(crate) fn kernel(
        self,
        operator: &str,
        launched: f64,
        name: &str,
        start: f64,
        duration: f64,
    ) -> Self {
        self.host("cpu_op", operator, launched, 4.0)
            .launch(launched + 1.0, name, start, duration)
    }

    pub(crate) fn launch(self, launched: f64, name: &str, start: f64, duration: f64) -> Self {
        let args = json!({ "correlation": self.events.len() + 1 });
        self.event(json!({ "cat": "cuda_runtime", "name": "cudaLaunchKernel", "ts": launched, "dur": 1, "args": args }))
            .event(json!({ "cat": "kernel", "name": name, "pid": 0, "tid": 7, "ts": start, "dur": duration, "args": args }))
    }

    /// Adds an event on the host's main thread. `fields` override its defaults.
    pub(crate) fn event(mut self, fields: Value) -> Self {
        let mut event = json!({ "ph": "X", "pid": 1, "tid": 1, "args": {} });
        event
            .as_object_mut()
            .unwrap()
            .extend(fields.as_object().unwrap().clone());
        self.events.push(event);
        self
    }

    /// The trace, with these top-level keys beside its events.
    pub(crate) fn text_with(&self, mut head: Value) -> String {
        head["traceEvents"] = json!(self.events);
        head.to_string()
    }

    pub(crate) fn text(&self) -> String {
        self.text_with(json!({}))
    }

    /// A project that has this trace in `profile/`.
    pub(crate) fn project(&self) -> Project {
        Project::new().with("profile/trace.json", self.text())
    }

    pub(crate) fn summary(&self) -> Value {
        self.project().json("hotspots")["summary"].take()
    }
}
