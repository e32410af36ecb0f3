//! Recognises the files of a project that are keys or hold credentials.

use std::fs;
use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;

use super::names::{Secrecy, secrecy};
use super::patterns::KNOWN_TOKEN;
use super::regex;

/// A file larger than this counts as data, and its content is not searched for credentials, since
/// reading a data set would take long.
const MAX_CREDENTIAL_BYTES: u64 = 64 << 10;
/// Source code never counts as a credential, because the run needs it whatever it holds.
const CODE_EXTENSIONS: &[&str] = &[
    "py", "pyi", "pyx", "sh", "bash", "c", "cc", "cpp", "cu", "h",
];
/// With these extensions, a name such as `hf_token.txt` is enough to mark a file as a credential.
const TEXT_EXTENSIONS: &[&str] = &[
    "",
    "cfg",
    "conf",
    "csv",
    "ini",
    "json",
    "pickle",
    "properties",
    "toml",
    "txt",
    "yaml",
    "yml",
];

/// Judges a file by its name, and then by its content. `path` is relative to the project's `root`,
/// and `n_bytes` is the file's size.
pub(crate) fn is_credential_file(root: &Path, path: &Path, n_bytes: u64) -> bool {
    static KNOWN_PATH: LazyLock<Regex> = LazyLock::new(|| {
        regex(
            r"(?xi)
              \. (?:env|jks|kdbx|key|keystore|keytab|kubeconfig|ovpn|p12|p8|pem|pfx|ppk|tfstate) $
            | (?:^|/) (?: \.aws | \.azure | \.docker | \.gnupg | \.kube | \.ssh | \.?secrets | \.?credentials ) /
            | (?:^|/) (?:
                  id_ (?:rsa|dsa|ecdsa|ed25519) [^/.]*
                | \.env\.[^/]+ | \.envrc | [._]?netrc | \.git-credentials | \.npmrc | \.pgpass | \.pypirc
                | \.s3cfg | \.obsutilconfig | kubeconfig | rclone\.conf
                | (?: kaggle | client_secret[^/]* | service[-_]?account[^/]* ) \.json
              ) $
            ",
        )
    });
    static KNOWN_CONTENT: LazyLock<Regex> = LazyLock::new(|| {
        regex(
            r"(?im)^\s*aws_secret_access_key\s*=|^PuTTY-User-Key-File|^machine\s+\S+\s+login\s+\S+\s+password\s",
        )
    });

    let extension = path
        .extension()
        .unwrap_or_default()
        .to_string_lossy()
        .to_lowercase();
    if CODE_EXTENSIONS.contains(&extension.as_str()) {
        return false;
    }
    if KNOWN_PATH.is_match(&path.to_string_lossy().replace('\\', "/")) {
        return true;
    }
    if n_bytes > MAX_CREDENTIAL_BYTES {
        return false;
    }
    let stem = path.file_stem().unwrap_or_default().to_string_lossy();
    if TEXT_EXTENSIONS.contains(&extension.as_str()) && secrecy(&stem) == Secrecy::Secret {
        return true;
    }
    // Reading fails for a binary file, which is no list of credentials, and for a file without
    // permission, which rsync cannot copy either.
    let Ok(text) = fs::read_to_string(root.join(path)) else {
        return false;
    };
    KNOWN_TOKEN.is_match(&text) || KNOWN_CONTENT.is_match(&text)
}
