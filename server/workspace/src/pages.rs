//! Pages as files, for an editor to open without a network.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Write;
use std::path::PathBuf;

use crate::checker::CheckSettings;

impl CheckSettings {
    pub fn page_file(&self, rule: &str) -> Option<PathBuf> {
        cached_page(
            &format!("{}.md", rule.replace('/', "-")),
            &self.rules.documentation(rule)?.1,
        )
    }
}

/// A file of this name and text in the user's cache folder. `None` if it cannot be written.
pub fn cached_page(name: &str, text: &str) -> Option<PathBuf> {
    // Two versions of hotfuse, or two projects, must not share a file.
    let mut hasher = DefaultHasher::new();
    text.hash(&mut hasher);
    let folder = dirs::cache_dir()?
        .join("hotfuse")
        .join("pages")
        .join(format!("{:016x}", hasher.finish()));
    let path = folder.join(name);
    if !path.is_file() {
        fs::create_dir_all(&folder).ok()?;
        let mut file = tempfile::NamedTempFile::new_in(&folder).ok()?;
        file.write_all(text.as_bytes()).ok()?;
        file.persist(&path).ok()?;
    }
    Some(path)
}
