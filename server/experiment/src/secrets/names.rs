//! Recognises the names of flags, variables and files that hold secrets.

use heck::ToSnakeCase;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Secrecy {
    Public,
    /// The name has harmless uses too, as `--key` has. Its value is a secret if it looks random.
    IfRandom,
    Secret,
}

/// These words mark a secret even at the end of a longer word, as in `PGPASSWORD`.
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
/// These words mark a secret only if they stand alone.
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
/// After one of these words, `key` means a credential.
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
/// After one of these words, `token` and `pass` are terms of machine learning, as in `--eos-token`.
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

/// Judges `name` mainly by its last word, and by the word before it.
pub(super) fn secrecy(name: &str) -> Secrecy {
    let snake_case = name.to_snake_case();
    // A trailing number is ignored, so that `TOKEN_2` counts as `TOKEN`.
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
    // A secret word before the end is ambiguous: `HF_TOKEN_WRITE` is a secret, `--token-type` is
    // not.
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
