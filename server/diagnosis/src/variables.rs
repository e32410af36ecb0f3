//! Environment variables about threads and cores that undo each other, in a profile or in a script.

pub struct Conflict {
    /// The variable that does not have its intended effect.
    pub variable: &'static str,
    pub subject: String,
    pub advice: &'static str,
}

/// Finds the variables that conflict. `value` looks up a variable, and gives `None` if the variable
/// is unset or its value is unknown.
pub fn conflicts<'a>(value: &dyn Fn(&str) -> Option<&'a str>) -> Vec<Conflict> {
    let is_on = |name| {
        value(name)
            .is_some_and(|mode| !mode.starts_with('0') && !mode.eq_ignore_ascii_case("false"))
    };
    let mut found = Vec::new();
    let mut report = |variable, problem: &str, advice| {
        found.push(Conflict {
            variable,
            subject: format!("`{variable}` {problem}"),
            advice,
        });
    };
    if value("TASK_QUEUE_ENABLE").is_some_and(|mode| !matches!(mode, "0" | "1" | "2")) {
        report(
            "TASK_QUEUE_ENABLE",
            "is not 0, 1 or 2",
            "torch_npu refuses any other value.",
        );
    }
    if is_on("TASK_QUEUE_ENABLE") && is_on("ASCEND_LAUNCH_BLOCKING") {
        report(
            "TASK_QUEUE_ENABLE",
            "is overridden by `ASCEND_LAUNCH_BLOCKING`",
            "Unset that, or launches stay on one thread.",
        );
    }
    if let Some(omp_threads) = value("OMP_NUM_THREADS")
        && let Some(mkl_threads) = value("MKL_NUM_THREADS")
        && omp_threads != mkl_threads
    {
        report(
            "OMP_NUM_THREADS",
            "is overridden by `MKL_NUM_THREADS`",
            "Give both the same value.",
        );
    }
    if is_on("OMP_PROC_BIND") && is_on("CPU_AFFINITY_CONF") {
        report(
            "CPU_AFFINITY_CONF",
            "and `OMP_PROC_BIND` both bind threads to cores",
            "torch_npu skips a range that conflicts with the current one; keep one of the two.",
        );
    }
    found
}
