//! The rules' pages as files, for an editor to link to without a network.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Write;
use std::path::PathBuf;

use crate::checker::Checker;

impl Checker {
    /// The page of a rule, written to the user's cache folder on first use. `None` if that cannot be done.
    pub fn page_file(&self, rule: &str) -> Option<PathBuf> {
        let (_, page) = self.rules.documentation(rule)?;
        // Two versions of hotfuse, or two projects' own rules, must not share a file.
        let mut hasher = DefaultHasher::new();
        page.hash(&mut hasher);
        let folder =
            dirs::cache_dir()?.join("hotfuse").join("rules").join(format!("{:016x}", hasher.finish()));
        let path = folder.join(format!("{}.md", rule.replace('/', "-")));
        if !path.is_file() {
            fs::create_dir_all(&folder).ok()?;
            let mut file = tempfile::NamedTempFile::new_in(&folder).ok()?;
            file.write_all(page.as_bytes()).ok()?;
            file.persist(&path).ok()?;
        }
        Some(path)
    }
}
