//! Sorts the compiler's reasons into the causes that a user can act on. torch rewords its reasons
//! in most releases, so each cause has several spellings.

use serde::{Deserialize, Serialize};

/// The most characters of a reason that are kept.
const MAX_LENGTH: usize = 160;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum BreakCause {
    /// An `if` or a `while` tests a tensor.
    Branch,
    /// `.item()` or `.tolist()` turns a tensor into Python numbers.
    ReadsValue,
    /// A call of `print` or of a logger.
    Output,
    /// The shape of an operator's result depends on values, as that of `nonzero` does.
    ShapeFromValues,
    /// A function that the compiler does not look into.
    SkippedCall,
    /// The code asks for the break, as with `torch.compiler.disable`.
    Requested,
    /// Any other reason, in torch's words.
    Other(String),
    /// There is no log to give the reason.
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum RecompileCause {
    /// The tensor of this name had another shape or other strides.
    Shape(String),
    /// The Python value of this name was another.
    Value(String),
    /// Like `Value`, for an integer attribute of a module.
    ModuleInteger(String),
    /// The tensor of this name had another dtype or device, or differed in needing a gradient.
    TensorKind(String),
    /// Gradients or autocast were switched on or off.
    GlobalState,
    /// Any other guard that failed, in torch's words.
    Other(String),
    /// There is no log to give the reason.
    Unknown,
}

impl BreakCause {
    /// Reads the text between a break's location and its traceback.
    pub(super) fn of(text: &str) -> Self {
        let rows = text.lines().map(|row| {
            let row = row.trim().trim_start_matches("Graph Break ");
            row.trim_start_matches("Reason: ")
                .trim_start_matches("Unsupported: ")
        });
        let mut rows =
            rows.filter(|row| !row.is_empty() && !row.starts_with("Encountered graph break"));
        let headline = rows.next().unwrap_or_default();
        let explanation = rows
            .next()
            .and_then(|row| row.strip_prefix("Explanation: "));
        let reason = format!("{headline} {}", explanation.unwrap_or_default()).to_lowercase();
        let has = |words: &[&str]| words.iter().any(|word| reason.contains(word));

        if has(&[
            "disable()",
            "_dynamo.disable",
            "compiler.disable",
            "graph_break()",
            "graph_break`",
            "graph_break in",
        ]) {
            Self::Requested
        } else if has(&[
            "data-dependent branching",
            "data-dependent jump",
            "generic_jump",
        ]) {
            Self::Branch
        } else if has(&["tensor.item", "tolist", "_local_scalar_dense"]) {
            Self::ReadsValue
        } else if has(&["`print`", "builtin: print", "logger"]) {
            Self::Output
        } else if has(&["dynamic shape operator"]) {
            Self::ShapeFromValues
        } else if has(&["marked as skipped", "skip_files", "skipfiles"]) {
            Self::SkippedCall
        } else {
            Self::Other(shortened(explanation.unwrap_or(headline)))
        }
    }
}

impl RecompileCause {
    /// Reads a failed guard, such as `2/0: mode == 'x'  # return len(mode)  # net.py:9 in forward`.
    pub(super) fn of(text: &str) -> Self {
        let row = text.lines().next().unwrap_or_default();
        let row = match row.split_once(": ") {
            Some((id, rest))
                if id.starts_with(|c: char| c.is_ascii_digit()) && id.contains('/') =>
            {
                rest
            }
            _ => row,
        };
        let guard = row.split("  # ").next().unwrap_or_default().trim();
        if let Some((tensor, difference)) = guard
            .strip_prefix("tensor '")
            .and_then(|rest| rest.rsplit_once("' "))
        {
            let is_shape = ["size", "stride", "rank"]
                .iter()
                .any(|word| difference.starts_with(word));
            let cause = if is_shape {
                Self::Shape
            } else {
                Self::TensorKind
            };
            return cause(plain_name(tensor));
        }
        match guard.split_once(" == ") {
            _ if guard.is_empty() => Self::Unknown,
            _ if guard.starts_with("GLOBAL_STATE") => Self::GlobalState,
            Some((name, _)) if row.contains("allow_unspec_int_on_nn_module") => {
                Self::ModuleInteger(plain_name(name))
            }
            Some((name, _)) if !name.contains("___") => Self::Value(plain_name(name)),
            _ => Self::Other(shortened(guard)),
        }
    }
}

/// Spells a guard's `L['self']._modules['proj'].rank` as `self.proj.rank`.
fn plain_name(source: &str) -> String {
    let mut name = source.to_owned();
    for (table, replacement) in [
        ("L['", ""),
        ("G['", ""),
        ("._modules['", "."),
        ("._parameters['", "."),
        ("._buffers['", "."),
    ] {
        while let Some((before, rest)) = name.split_once(table)
            && let Some((key, after)) = rest.split_once("']")
        {
            name = format!("{before}{replacement}{key}{after}");
        }
    }
    shortened(&name)
}

fn shortened(text: &str) -> String {
    let text = text.trim_end_matches('.');
    match text.char_indices().nth(MAX_LENGTH) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn old_and_new_spellings_of_a_break_have_one_cause() {
        for text in [
            "Reason: Unsupported: builtin: print [<class 'ConstantVariable'>] False",
            "Graph Break Reason: Encountered graph break when attempting to trace CALL:\n\nFailed to trace builtin operator\n  Explanation: Dynamo does not know how to trace builtin operator `print`",
        ] {
            assert_eq!(BreakCause::of(text), BreakCause::Output);
        }
        assert_eq!(
            BreakCause::of(
                "Graph Break Reason: New thing\n  Explanation: Too new.\n  Hint: try `print`"
            ),
            BreakCause::Other("Too new".into())
        );
    }

    #[test]
    fn a_failed_guard_names_its_value_as_the_source_does() {
        for (guard, cause) in [
            (
                "0/0: tensor 'L['x']' size mismatch at index 0. expected 4, actual 5",
                RecompileCause::Shape("x".into()),
            ),
            (
                "1/2: tensor 'h' requires_grad mismatch. expected requires_grad=0",
                RecompileCause::TensorKind("h".into()),
            ),
            (
                "2/0: L['self']._modules['a'].mode == 'x'    # f(a == b)  # net.py:9 in forward",
                RecompileCause::Value("self.a.mode".into()),
            ),
            (
                "0/0: GLOBAL_STATE changed: grad_mode ",
                RecompileCause::GlobalState,
            ),
        ] {
            assert_eq!(RecompileCause::of(guard), cause);
        }
    }
}
