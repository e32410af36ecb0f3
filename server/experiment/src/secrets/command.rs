//! Takes the secrets out of a command.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

use super::names::{Secrecy, secrecy};
use super::patterns::{KNOWN_TOKEN, SECRETS_IN_CONTEXT, looks_random};
use super::regex;

/// The text that replaces each secret in a stored command.
pub(crate) const PLACEHOLDER: &str = "<redacted>";

/// A command without its secrets, which is safe to store and to show.
pub struct Redacted {
    pub words: Vec<String>,
    /// The secrets that were removed, in each form in which the script may receive them.
    pub(crate) secrets: Vec<String>,
}

/// How a program reads one word of its command.
#[derive(Clone, Copy, PartialEq, Eq)]
enum WordKind {
    Literal,
    /// The word is shell code, as after `sh -c`. In shell code, `$NAME` may refer to a secret but
    /// is not itself a secret.
    Script,
}

impl Redacted {
    pub fn new(command: &[String]) -> Self {
        let mut words = Vec::new();
        let mut secrets = Vec::new();
        let mut previous = "";
        for word in command {
            let kind = if is_script_flag(previous) {
                WordKind::Script
            } else {
                WordKind::Literal
            };
            let mut ranges = ranges_inside(word, kind);
            for range in &ranges {
                secrets.extend(unquoted_forms(&word[range.clone()]));
            }
            if let Some(range) = whole_value(previous, word, kind) {
                secrets.push(word[range.clone()].to_owned());
                ranges.push(range);
            }
            words.push(with_placeholders(word, ranges));
            previous = word;
        }
        Self { words, secrets }
    }
}

/// The secret in an environment variable, if the variable certainly holds one.
pub(crate) fn secret_of_variable(name: &str, value: &str) -> Option<String> {
    if let Some(token) = KNOWN_TOKEN.find(value) {
        return Some(token.as_str().to_owned());
    }
    // Paths are exempt: `PWD` is named like a password, and a temporary folder's name looks random.
    let is_secret =
        secrecy(name) == Secrecy::Secret && looks_random(value) && !value.starts_with('/');
    is_secret.then(|| value.to_owned())
}

/// Whether `word` is `-c`, or a group of flags that ends with it, such as `-lc`.
fn is_script_flag(word: &str) -> bool {
    word.starts_with('-') && word.ends_with('c') && word.len() <= 5 && !word.starts_with("--")
}

/// Finds the secret value in `--name VALUE`, `name=VALUE` or `--user name:VALUE`. Such a value runs
/// to the end of `word`, whatever characters it holds.
fn whole_value(previous: &str, word: &str, kind: WordKind) -> Option<Range<usize>> {
    let follows_flag = previous.starts_with('-') && !previous.contains('=');
    if follows_flag && !is_flag(word) && is_secret(previous, word) {
        return Some(0..word.len());
    }
    let follows_user_flag = matches!(previous, "-u" | "--user");
    if follows_user_flag && let Some((user, password)) = word.split_once(':') {
        // In `docker run -u 1000:1000`, the part after the colon is a group and not a password.
        let is_group = password.chars().all(|c| c.is_ascii_digit()) || password == user;
        return (!is_group).then(|| user.len() + 1..word.len());
    }
    let (name, value) = word.split_once('=')?;
    let is_assignment = kind == WordKind::Literal && !name.contains(char::is_whitespace);
    (is_assignment && is_secret(name, value)).then(|| name.len() + 1..word.len())
}

/// Finds the secrets inside one word, which may be a script, a URL, a header or some JSON.
fn ranges_inside(word: &str, kind: WordKind) -> Vec<Range<usize>> {
    static ASSIGNMENT: LazyLock<Regex> =
        LazyLock::new(|| regex(r#"([A-Za-z][\w.-]*)(?:\\?["']\]?)?(?:=|\s+=\s+|:\s*)"#));
    static FLAG: LazyLock<Regex> =
        LazyLock::new(|| regex(r#"\B--?([A-Za-z][\w.-]*)["',]*(?:\s|\\\n)+"#));
    static SHELL_WORD: LazyLock<Regex> = LazyLock::new(|| {
        regex(r#"\A(?:\$\([^)]*\)|\\.|"(?:\\.|[^"\\])*"|'[^']*'|[^\s;&|<>()"'\\])+"#)
    });

    let mut ranges = Vec::new();
    for captures in ASSIGNMENT
        .captures_iter(word)
        .chain(FLAG.captures_iter(word))
    {
        let start = captures.get_match().end();
        let Some(value) = SHELL_WORD.find(&word[start..]) else {
            continue;
        };
        if !is_flag(value.as_str()) && is_secret(&captures[1], value.as_str()) {
            ranges.push(start..start + value.end());
        }
    }
    for pattern in SECRETS_IN_CONTEXT.iter() {
        ranges.extend(
            pattern
                .captures_iter(word)
                .filter_map(|captures| captures.get(1))
                .map(|secret| secret.range()),
        );
    }
    if kind == WordKind::Script {
        ranges.retain(|range| !is_reference(&word[range.clone()]));
    }
    ranges.extend(KNOWN_TOKEN.find_iter(word).map(|token| token.range()));
    ranges
}

fn is_secret(name: &str, value: &str) -> bool {
    let is_switch = matches!(
        value.to_lowercase().as_str(),
        "" | "true" | "false" | "none" | "null" | "0" | "1"
    );
    match secrecy(name) {
        Secrecy::Public => false,
        Secrecy::IfRandom => looks_random(value),
        Secrecy::Secret => !is_switch,
    }
}

/// Only `--long` and `-x` count as flags, because a random secret may begin with one dash.
fn is_flag(word: &str) -> bool {
    word.starts_with("--") || word.starts_with('-') && word.len() <= 2
}

/// Whether `value` is `$NAME`, `${NAME}` or `$(command)`, bare or in double quotes.
fn is_reference(value: &str) -> bool {
    static REFERENCE: LazyLock<Regex> =
        LazyLock::new(|| regex(r#"\A"?\$(?:[A-Za-z_]\w*|\{\w+\}|\([^)]*\))"?\z"#));
    REFERENCE.is_match(value)
}

/// The forms in which a script may receive `value`. Its quoting may be a shell's, JSON's or
/// Python's, or several of them nested, so each reading is kept.
fn unquoted_forms(value: &str) -> Vec<String> {
    let mut forms = shlex::split(value).unwrap_or_default();
    let first_piece = value
        .split(['"', '\'', '\\', ',', '}'])
        .find(|piece| !piece.is_empty());
    forms.extend(first_piece.map(str::to_owned));
    forms.push(value.to_owned());
    forms
}

/// Replaces the `ranges` of `word`. Ranges that overlap share one placeholder.
fn with_placeholders(word: &str, mut ranges: Vec<Range<usize>>) -> String {
    ranges.sort_by_key(|range| range.start);
    let mut text = String::new();
    let mut position = 0;
    for range in ranges {
        if range.start >= position {
            text.push_str(&word[position..range.start]);
            text.push_str(PLACEHOLDER);
        }
        position = position.max(range.end);
    }
    text + &word[position..]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn redacted(line: &str) -> Redacted {
        Redacted::new(&shlex::split(line).unwrap())
    }

    #[test]
    fn a_named_secret_is_taken_out_in_every_form() {
        let lines = [
            "train --token SECRET",
            "train --hf_token=SECRET",
            "train --api-key SECRET",
            "train --wandbApiKey SECRET",
            "train -password SECRET",
            "train +logger.wandb.api_key=SECRET",
            "train --extra=--password=SECRET",
            "train --use-auth-token --password SECRET",
            "env HF_TOKEN=SECRET train",
            "env PGPASSWORD=SECRET AWS_ACCESS_KEY=SECRET train",
            "train --data https://me:SECRET@host/data",
            "train --data postgres://me@corp:SECRET@host/data",
            "train --code git+https://SECRET@host/repository",
            "train --data 'https://host/data?token=SECRET&part=1'",
            "train --header 'Authorization: Bearer SECRET'",
            "train --header 'X-Api-Key: SECRET'",
            "train --user me:SECRET",
            r#"train --config '{"lr": 1, "api_key": "SECRET", "steps": 2}'"#,
            "sh -c 'HF_TOKEN=SECRET train --lr 1'",
            "bash -lc 'export TOKEN=\"SECRET\"; train'",
            "sh -c 'train --verbose --token SECRET && echo done'",
            "sh -c 'train --token \\\n  SECRET'",
            r#"sh -c 'bash -c "train --token SECRET" && echo "done"'"#,
            "sh -c 'wandb login --relogin SECRET; train'",
            "sh -c 'curl -s -u me:SECRET host | train'",
            "sh -c 'sshpass -p SECRET scp host:data .; train'",
            r#"python -c 'login(token="SECRET", quiet=True)'"#,
            r#"python -c 'os.environ["HF_TOKEN"] = "SECRET"'"#,
            r#"python -c 'run(["train", "--token", "SECRET"])'"#,
        ];
        for line in lines {
            let found = redacted(&line.replace("SECRET", "hunter2"));
            assert!(
                !found.words.join(" ").contains("hunter"),
                "{:?}",
                found.words
            );
            assert!(
                found.secrets.iter().any(|secret| secret == "hunter2"),
                "{line}: {:?}",
                found.secrets
            );
        }
    }

    #[test]
    fn the_rest_of_the_command_stays() {
        let cases = [
            (
                "train --password 'two words' --lr 1",
                "train --password <redacted> --lr 1",
            ),
            (
                "train '--password=two words;$x' --lr 1",
                "train --password=<redacted> --lr 1",
            ),
            ("train --password '$ecret'", "train --password <redacted>"),
            (
                "sh -c \"TOKEN='two words' train; next\"",
                "sh -c TOKEN=<redacted> train; next",
            ),
            (
                "train https://me:p@ss@host/a@b",
                "train https://me:<redacted>@host/a@b",
            ),
            (
                "train --key 0123456789abcdef0123 --lr 1",
                "train --key <redacted> --lr 1",
            ),
        ];
        for (line, expected) in cases {
            assert_eq!(redacted(line).words.join(" "), expected);
        }
    }

    #[test]
    fn a_well_known_token_needs_no_name() {
        // The tokens are assembled at run time, so that no secret scanner reports this file.
        let body = "A1B2C3D4E5F6G7H8I9J0K1L2M3N4O5P6Q7R8";
        for prefix in [
            "hf_",
            "ghp_",
            "github_pat_",
            "glpat-",
            "sk-",
            "sk-proj-",
            "xoxb-",
            "AIza",
            "nvapi-",
        ] {
            let found = redacted(&format!("train {prefix}{body} --other=a,{prefix}{body},b"));
            assert_eq!(
                found.words,
                ["train", "<redacted>", "--other=a,<redacted>,b"]
            );
        }
    }

    #[test]
    fn a_command_without_a_secret_is_unchanged() {
        let lines = [
            "train --max-tokens 512 --tokenizer gpt2 --token-type word --eos-token '</s>' --pad_token=[PAD]",
            "train --use-auth-token --lr 1 --token=True --key input_ids --token-file ~/token --two-pass data",
            "env TOKENIZERS_PARALLELISM=false torchrun --rdzv-endpoint host:29400 train.py",
            "train --revision 0123456789abcdef0123456789abcdef01234567 --run sk-learn-baseline-2024-first-try",
            "train --data ssh://git@host/repository --url https://host:8080/a@b",
            r#"sh -c 'HF_TOKEN=$MINE train --token "$HF_TOKEN" --api-key ${KEY} --password $(cat file)'"#,
            "docker run -u 1000:1000 image python -u train.py",
        ];
        for line in lines {
            let found = redacted(line);
            assert_eq!(found.words, shlex::split(line).unwrap());
            assert!(found.secrets.is_empty(), "{:?}", found.secrets);
        }
    }
}
