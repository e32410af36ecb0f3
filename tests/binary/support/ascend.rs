//! Synthetic Ascend profiles: a kernel table, a trace, and the small files beside them.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{Project, list, text};

/// Builds a profile event by event. Times are in microseconds.
#[derive(Clone, Default)]
pub(crate) struct Ascend {
    rows: Vec<BTreeMap<String, String>>,
    events: Vec<Value>,
    files: Vec<(&'static str, Value)>,
    clock: f64,
}

impl Ascend {
    /// Adds a kernel that starts when the previous one ends. `cells` are `column=value` pairs,
    /// separated by `|`.
    pub(crate) fn kernel(mut self, op_type: &str, core: &str, duration: f64, cells: &str) -> Self {
        let all = format!(
            "Name={op_type}|Type={op_type}|Accelerator Core={core}|Start Time(us)={:.3}|Duration(us)={duration}|{cells}",
            self.clock
        );
        self.rows.push(
            all.split('|')
                .filter_map(|cell| cell.split_once('='))
                .map(|(column, value)| (column.to_owned(), value.to_owned()))
                .collect(),
        );
        self.pause(duration)
    }

    /// Adds a vector kernel without shapes or counters.
    pub(crate) fn filler(self, duration: f64) -> Self {
        self.kernel("Filler", "AI_VECTOR_CORE", duration, "")
    }

    pub(crate) fn pause(self, duration: f64) -> Self {
        Self {
            clock: self.clock + duration,
            ..self
        }
    }

    pub(crate) fn times(self, count: usize, add: impl Fn(Self) -> Self) -> Self {
        (0..count).fold(self, |profile, _| add(profile))
    }

    /// Adds a host event that starts now, and advances the clock by one microsecond.
    pub(crate) fn host(self, category: &str, name: &str, duration: f64) -> Self {
        self.event(json!({ "cat": category, "name": name, "dur": duration }))
            .pause(1.0)
    }

    /// Adds a host event that starts now. `fields` override its defaults.
    pub(crate) fn event(mut self, fields: Value) -> Self {
        let mut event =
            json!({ "ph": "X", "pid": 1, "tid": 1, "ts": format!("{:.3}", self.clock) });
        event
            .as_object_mut()
            .unwrap()
            .extend(fields.as_object().unwrap().clone());
        self.events.push(event);
        self
    }

    /// Adds an operator that launches the next kernel. `stack` lists its frames, the innermost
    /// first.
    pub(crate) fn operator(self, name: &str, stack: &str) -> Self {
        let id = ((self.clock + 1.0) * 1000.0).round() as u64;
        let args = json!({ "Call stack": stack.replace('|', ";\r\n") });
        self.event(json!({ "cat": "cpu_op", "name": name, "dur": 0.5, "args": args }))
            .event(json!({ "ph": "s", "cat": "async_npu", "name": "torch_to_npu", "id": id }))
            .pause(1.0)
    }

    pub(crate) fn file(mut self, path: &'static str, content: Value) -> Self {
        self.files.push((path, content));
        self
    }

    /// Adds collectives. Each tuple holds the start, the elapsed milliseconds, and the megabytes
    /// and milliseconds of its traffic over `link`.
    pub(crate) fn collectives(self, link: &str, all: &[(f64, f64, f64, f64)]) -> Self {
        let entry = |(index, &(start, elapsed, size, time)): (usize, &(f64, f64, f64, f64))| {
            let times = json!({ "Start Timestamp(us)": start, "Elapse Time(ms)": elapsed });
            let traffic = json!({ link: { "Transit Size(MB)": size, "Transit Time(ms)": time } });
            (
                format!("hcom_allReduce__{index}@1"),
                json!({ "Communication Time Info": times, "Communication Bandwidth Info": traffic }),
            )
        };
        let entries = Value::Object(all.iter().enumerate().map(entry).collect());
        self.file(
            "ASCEND_PROFILER_OUTPUT/communication.json",
            json!({ "step1": { "collective": entries } }),
        )
    }

    pub(crate) fn write(&self, project: &Project, rank: usize) {
        let folder = format!("profile/rank{rank}_ascend_pt");
        let columns: BTreeMap<_, _> = self.rows.iter().flatten().collect();
        let line = |cell: &dyn Fn(&String) -> String| {
            columns
                .keys()
                .map(|column| format!("\"{}\"", cell(column).replace('"', "\"\"")))
                .collect::<Vec<_>>()
                .join(",")
                + "\n"
        };
        let rows = self
            .rows
            .iter()
            .map(|row| line(&|column| row.get(column).map_or("N/A".to_owned(), String::clone)));
        project.write(
            &format!("{folder}/ASCEND_PROFILER_OUTPUT/kernel_details.csv"),
            line(&String::clone) + &rows.collect::<String>(),
        );
        if !self.events.is_empty() {
            project.write(
                &format!("{folder}/ASCEND_PROFILER_OUTPUT/trace_view.json"),
                json!(self.events).to_string(),
            );
        }
        project.write(
            &format!("{folder}/profiler_info_{rank}.json"),
            json!({ "rank_id": rank }).to_string(),
        );
        self.files.iter().for_each(|(path, content)| {
            project.write(&format!("{folder}/{path}"), content.to_string())
        });
    }

    pub(crate) fn project(&self) -> Project {
        project_of(std::slice::from_ref(self))
    }
}

pub(crate) fn project_of(ranks: &[Ascend]) -> Project {
    let project = Project::new();
    ranks
        .iter()
        .enumerate()
        .for_each(|(rank, profile)| profile.write(&project, rank));
    project
}

impl Project {
    /// The findings of one rule, for the profile in `profile/`.
    pub(crate) fn found(&self, rule: &str) -> Vec<Value> {
        let report = self.json("check --profile profile");
        list(&report["findings"])
            .iter()
            .filter(|finding| text(&finding["rule"]) == rule)
            .cloned()
            .collect()
    }
}
