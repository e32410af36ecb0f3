//! Recognises secrets by their text alone, without the name of a flag or a variable.

use std::sync::LazyLock;

use regex::Regex;

use super::regex;

/// Matches a private key, or a token of a service that gives its tokens a known prefix.
pub(super) static KNOWN_TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    regex(
        r"(?x)
        (?-u:\b) (?:
            (?:hf|api_org|gh[pousr]|gsk|npm|r8) _ [A-Za-z0-9]{20,}    # Hugging Face, GitHub, Groq, npm, Replicate
          | (?:github_pat|wandb_v1) _ [A-Za-z0-9_]{20,}
          | (?:glpat|nvapi|pypi|xox[abeprs]) - [A-Za-z0-9_-]{20,}     # GitLab, NVIDIA, PyPI, Slack
          | sk- (?:proj|ant|svcacct|or) - [A-Za-z0-9_-]{20,}          # OpenAI, Anthropic, OpenRouter
          | sk- [A-Za-z0-9]{20,}
          | (?:AKIA|ASIA) [A-Z0-9]{16}                                # AWS
          | (?:AIza|ya29\.) [A-Za-z0-9_-]{30,}                        # Google
          | dapi [a-f0-9]{32}                                         # Databricks
          | eyJ [A-Za-z0-9_-]{8,} \. eyJ [A-Za-z0-9_-]+ \. [A-Za-z0-9_-]+    # a JSON Web Token
        )
        | -----BEGIN [A-Z0-9\x20]* PRIVATE\x20KEY [A-Z\x20]* ----- (?s:.*?) (?: -----END [A-Z0-9\x20]* ----- | \z )
        ",
    )
});

/// Patterns in which the surrounding text marks a secret. The first group captures the secret.
pub(super) static SECRETS_IN_CONTEXT: LazyLock<[Regex; 6]> = LazyLock::new(|| {
    [
        // A URL's password.
        r#"://[^\s/:'"]*:([^\s/]+)@"#,
        // A token in the place of a URL's user name.
        r#"https?://([^\s/:@'"]+):?@"#,
        // HTTP headers.
        r#"(?i)authorization["']?\s*[:=]\s*["']?(?:bearer|basic|token)\s+([^\s'"\\]+)"#,
        r#"Bearer\s+([^\s'"\\]+)"#,
        // The password in `curl -u user:password`.
        r#"(?:curl|wget)\s(?:[^;&|]*\s)?(?:-u|--user)[\s=]*["']?[^\s:'"]+:([^\s'"]+)"#,
        // `sshpass -p`, `docker login -p` and `wandb login`.
        r#"(?:sshpass\s+-p|login\s(?:[^;&|]*\s)?-p|wandb\s+login\s(?:\s*--[a-z]+\s)*)\s*["']?([^\s'";&|-][^\s'";&|]*)"#,
    ]
    .map(regex)
});

/// Whether `value` holds a UUID or a long run of mixed letters and digits. Words and ordinary paths
/// hold neither.
pub(super) fn looks_random(value: &str) -> bool {
    static RUN: LazyLock<Regex> = LazyLock::new(|| {
        regex(r"[A-Za-z0-9+]{16,}|[[:xdigit:]]{8}(?:-[[:xdigit:]]{4}){3}-[[:xdigit:]]{12}")
    });
    RUN.find_iter(value).any(|run| {
        let run = run.as_str();
        run.contains(|c: char| c.is_ascii_digit())
            && run.contains(|c: char| c.is_ascii_alphabetic())
    })
}
