//! Notebooks, laid out as Jupyter saves them.

use serde_json::{Value, json};

use super::{list, text};

/// A notebook with these cells. A source that starts with `md:` makes a Markdown cell.
pub(crate) fn notebook(sources: &[&str]) -> String {
    let lines = |source: &str| json!(source.split_inclusive('\n').collect::<Vec<_>>());
    let cell = |source: &&str| match source.strip_prefix("md:") {
        Some(prose) => json!({ "cell_type": "markdown", "metadata": {}, "source": lines(prose) }),
        None => json!({
            "cell_type": "code",
            "execution_count": 7,
            "metadata": { "tags": ["模"] },
            "outputs": [{ "name": "stdout", "output_type": "stream", "text": lines(source) }],
            "source": lines(source),
        }),
    };
    let notebook = json!({
        "cells": sources.iter().map(cell).collect::<Vec<_>>(),
        "metadata": { "language_info": { "name": "python" } },
        "nbformat": 4,
        "nbformat_minor": 4,
    });
    format!("{notebook:#}\n")
}

/// The source of each cell.
pub(crate) fn sources(notebook: &str) -> Vec<String> {
    let notebook: Value = serde_json::from_str(notebook).unwrap();
    let source = |cell: &Value| list(&cell["source"]).iter().map(text).collect();
    list(&notebook["cells"]).iter().map(source).collect()
}
