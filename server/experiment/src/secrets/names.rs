//! Whether the name of a flag, a variable or a file says that it holds a secret.

use heck::ToSnakeCase;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Secrecy {
    Public,
    /// The name is used for other things too, as in `--key`, so the value decides.
    IfRandom,
    Secret,
}

/// These also end names that are written as one word, such as `PGPASSWORD`.
const SECRET_ENDINGS: &[&str] = &[
    "password",
    "passwd",
    "passphrase",
    "secret",
    "token",
    "apikey",
    "accesskey",
    "secretkey",
];
const SECRET_WORDS: &[&str] = &[
    "auth",
    "authorization",
    "bearer",
    "cookie",
    "credential",
    "credentials",
    "creds",
    "jwt",
    "pass",
    "passwords",
    "pat",
    "pw",
    "pwd",
    "secrets",
];
const AMBIGUOUS_WORDS: &[&str] = &["ak", "key", "keys", "sas", "sig", "signature", "sk"];
/// A `key` after one of these is a credential.
const KEY_KINDS: &[&str] = &[
    "access",
    "account",
    "api",
    "app",
    "auth",
    "client",
    "encryption",
    "hf",
    "license",
    "master",
    "openai",
    "private",
    "secret",
    "signing",
    "subscription",
    "wandb",
];
/// A `token` or a `pass` after one of these is a term of machine learning.
const MODEL_TERMS: &[&str] = &[
    "audio",
    "backward",
    "blank",
    "bos",
    "class",
    "cls",
    "end",
    "eod",
    "eos",
    "eot",
    "first",
    "forward",
    "image",
    "initializer",
    "last",
    "mask",
    "max",
    "min",
    "multi",
    "new",
    "next",
    "num",
    "pad",
    "padding",
    "per",
    "placeholder",
    "second",
    "sep",
    "single",
    "special",
    "start",
    "stop",
    "two",
    "unk",
    "video",
];

pub(super) fn secrecy(name: &str) -> Secrecy {
    let snake_case = name.to_snake_case();
    // A number only tells several apart, as in `TOKEN_2`.
    let mut words = snake_case
        .rsplit('_')
        .map(|word| word.trim_end_matches(|c: char| c.is_ascii_digit()))
        .filter(|word| !word.is_empty());
    let last = words.next().unwrap_or_default();
    let qualifier = words.next().unwrap_or_default();

    if matches!(last, "token" | "pass") && MODEL_TERMS.contains(&qualifier) {
        return Secrecy::IfRandom;
    }
    if is_secret_word(last) || last == "key" && KEY_KINDS.contains(&qualifier) {
        return Secrecy::Secret;
    }
    // As in `HF_TOKEN_WRITE`, but also `--token-type`.
    let has_secret_word =
        is_secret_word(qualifier) || qualifier == "key" || words.any(is_secret_word);
    if has_secret_word || AMBIGUOUS_WORDS.contains(&last) {
        Secrecy::IfRandom
    } else {
        Secrecy::Public
    }
}

fn is_secret_word(word: &str) -> bool {
    SECRET_WORDS.contains(&word) || SECRET_ENDINGS.iter().any(|ending| word.ends_with(ending))
}
