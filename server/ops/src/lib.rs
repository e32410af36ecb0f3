//! Operators and dtypes, and all that hotfuse knows of each.
