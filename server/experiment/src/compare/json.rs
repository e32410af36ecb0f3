//! A comparison as JSON. Scripts are written against these keys: add to them, but never rename or remove one.

use serde_json::{Map, Value, json};

use super::{Change, Comparison, Row, Side};

impl Comparison {
    pub fn json(&self) -> Value {
        let operator = |row: &Row| with_figures(row, json!({ "op": row.op }));
        let function = |row: &Row| with_figures(row, located(row));
        let site = |row: &Row| {
            let mut entry = located(row);
            (entry["op"], entry["code"]) = (json!(row.op), json!(row.code));
            with_figures(row, entry)
        };
        json!({
            "before": side(&self.sides[0]),
            "after": side(&self.sides[1]),
            "verdict": self.verdict().as_str(),
            "conclusion": self.conclusion(),
            "differences": self.obstacles,
            "totals": self.totals.iter().map(total).collect::<Value>(),
            "summary": self.summary(),
            "period": self.period(),
            "warnings": self.warnings,
            "operators": self.operators.iter().map(operator).collect::<Value>(),
            "functions": self.functions.iter().map(function).collect::<Value>(),
            "sites": self.sites.iter().map(site).collect::<Value>(),
        })
    }
}

fn total(change: &Change) -> Value {
    json!({
        "name": change.name,
        "change": change.percent() / 100.0,
        "spread": change.spread,
        "control": change.judgement.and_then(|judgement| judgement.machine_change),
        "verdict": change.judgement.map(|judgement| judgement.verdict.as_str()),
    })
}

fn side(side: &Side) -> Value {
    let whole = side.scale.recorded();
    json!({
        "profile": side.path.display().to_string(),
        "steps": side.scale.n_steps,
        "step_us": side.timeline.step_micros(),
        "step_compute_us": side.timeline.compute_micros(),
        "backlog_us": side.scale.backlog_micros(),
        "rank": side.rank,
        "total_us": whole.total().as_micros(),
        "communication_us": whole.communication.as_micros(),
        "kernels": whole.n_kernels,
        "calls": whole.n_calls,
        "peak_memory_bytes": side.peak_memory,
    })
}

fn located(row: &Row) -> Value {
    json!({
        "path": row.path,
        "before_path": row.before_path,
        "line": row.lines[1].or(row.lines[0]),
        "before_line": row.lines[0],
        "after_line": row.lines[1],
        "function": row.function,
    })
}

fn with_figures(row: &Row, head: Value) -> Value {
    let figures = json!({
        "before_calls": row.calls[0],
        "after_calls": row.calls[1],
        "before_us": row.times[0].as_micros(),
        "after_us": row.times[1].as_micros(),
        "before_us_per_step": row.times_per_step[0].as_micros(),
        "after_us_per_step": row.times_per_step[1].as_micros(),
        "change_us_per_step": row.change().as_micros(),
        "spread_us_per_step": row.spread.map(|spread| spread.as_micros()),
        "within_noise": row.is_within_noise,
    });
    Value::Object(
        [head, figures]
            .iter()
            .filter_map(Value::as_object)
            .flat_map(Map::clone)
            .collect(),
    )
}
