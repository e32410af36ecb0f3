//! Recognises tokens, keys and passwords: in a command, and in a project's files.

mod command;
mod files;
mod names;
mod patterns;

pub use command::Redacted;
pub(crate) use command::{PLACEHOLDER, secret_of_variable};
pub(crate) use files::is_credential_file;

use regex::Regex;

fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the patterns are literals, and the tests compile each")
}
