//! Keeps a recording private: only its owner can read it, and its files hold no secrets.
//!
//! Redacting the stored command is not enough, because a script can put its arguments into a trace,
//! as the name of a range or as metadata.

use std::fs::{self, File};
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::path::Path;

use aho_corasick::AhoCorasick;
use flate2::Compression;
use flate2::read::MultiGzDecoder;
use flate2::write::GzEncoder;
use hotfuse_workspace::atomic;
use itertools::Itertools;
use walkdir::WalkDir;

/// Overwrites each secret with the same number of `x` characters, in every file beneath `folder`.
/// Keeping the length keeps the layout of a binary file intact.
pub(super) fn mask_secrets(folder: &Path, secrets: &[String]) -> io::Result<()> {
    // The longest secret is masked first, because a shorter one may be a part of it.
    let spellings = secrets
        .iter()
        .filter(|secret| is_distinctive(secret))
        .flat_map(|secret| [secret.clone(), escaped_for_json(secret)])
        .unique()
        .sorted_by_key(|spelling| std::cmp::Reverse(spelling.len()))
        .collect_vec();
    if spellings.is_empty() {
        return Ok(());
    }
    let any_spelling = AhoCorasick::new(&spellings).map_err(io::Error::other)?;
    let entries: Vec<_> = WalkDir::new(folder).into_iter().try_collect()?;
    for entry in entries.iter().filter(|entry| entry.file_type().is_file()) {
        let first_found = any_spelling
            .stream_find_iter(open(entry.path())?)
            .next()
            .transpose()?;
        if first_found.is_none() {
            continue;
        }
        for spelling in &spellings {
            mask_in_file(entry.path(), spelling)?;
        }
    }
    Ok(())
}

/// Takes all access to `folder` and its contents from everyone but their owner.
#[cfg(unix)]
pub(super) fn restrict_to_owner(folder: &Path) -> io::Result<()> {
    use std::os::unix::fs::PermissionsExt;

    for entry in WalkDir::new(folder) {
        let entry = entry?;
        if entry.file_type().is_dir() {
            fs::set_permissions(entry.path(), fs::Permissions::from_mode(0o700))?;
        } else if entry.file_type().is_file() {
            fs::set_permissions(entry.path(), fs::Permissions::from_mode(0o600))?;
        }
    }
    Ok(())
}

/// Does nothing, because Windows has no permission modes. On Windows, a recording inherits the
/// access rights of its parent folder.
#[cfg(not(unix))]
pub(super) fn restrict_to_owner(_: &Path) -> io::Result<()> {
    Ok(())
}

/// Whether `secret` is safe to search for. A short word or number, such as `admin` or `1234`,
/// occurs in any trace by chance, and masking those matches would damage the trace.
fn is_distinctive(secret: &str) -> bool {
    let is_number = secret.chars().all(|c| c.is_ascii_digit() || c == '.');
    let is_word = secret.chars().all(|c| c.is_ascii_alphabetic() || c == '_');
    let min_length = if is_number {
        14
    } else if is_word {
        10
    } else {
        6
    };
    secret.len() >= min_length
}

/// `text` as it appears inside a JSON string.
fn escaped_for_json(text: &str) -> String {
    let quoted = serde_json::Value::from(text).to_string();
    quoted[1..quoted.len() - 1].to_owned()
}

fn is_compressed(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "gz")
}

fn open(path: &Path) -> io::Result<Box<dyn Read>> {
    let file = BufReader::new(File::open(path)?);
    Ok(if is_compressed(path) {
        Box::new(MultiGzDecoder::new(file))
    } else {
        Box::new(file)
    })
}

fn mask_in_file(path: &Path, secret: &str) -> io::Result<()> {
    let searcher = AhoCorasick::new([secret]).map_err(io::Error::other)?;
    let mask = ["x".repeat(secret.len())];
    atomic::write_private(path, |masked| {
        let original = open(path)?;
        if is_compressed(path) {
            let mut encoder = GzEncoder::new(masked, Compression::default());
            searcher.try_stream_replace_all(original, &mut encoder, &mask)?;
            encoder.try_finish()
        } else {
            let mut writer = BufWriter::new(masked);
            searcher.try_stream_replace_all(original, &mut writer, &mask)?;
            writer.flush()
        }
    })
}
