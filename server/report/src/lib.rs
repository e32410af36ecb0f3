//! Words the engine's results as text, JSON, SARIF, Markdown and HTML.
