//! Whether a file of a project is a key or holds credentials.

use std::fs;
use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;

use super::names::{Secrecy, secrecy};
use super::regex;
use super::shapes::KNOWN_TOKEN;

/// A larger file is data, and reading all of a project's data would take long.
const MAX_CREDENTIAL_BYTES: u64 = 64 << 10;
/// The run needs its code, whatever that is called or holds.
const CODE_EXTENSIONS: &[&str] = &[
    "py", "pyi", "pyx", "sh", "bash", "c", "cc", "cpp", "cu", "h",
];
/// A file such as `hf_token.txt` is named after what it holds.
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

/// `path` is from the project's `root`. `n_bytes` is the file's size.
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
    // rsync reports a file that cannot be read, and a binary file is no list of credentials.
    let Ok(text) = fs::read_to_string(root.join(path)) else {
        return false;
    };
    KNOWN_TOKEN.is_match(&text) || KNOWN_CONTENT.is_match(&text)
}
