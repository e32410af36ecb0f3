//! Saves pages in the user's cache folder, so that an editor can open them without a network.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Write;
use std::path::PathBuf;

use crate::atomic;
use crate::checker::CheckSettings;

impl CheckSettings {
    /// The documentation of `rule`, as a Markdown file.
    pub fn page_file(&self, rule: &str) -> Option<PathBuf> {
        let (_, page) = self.rules.documentation(rule)?;
        let name = format!("{}.md", rule.replace('/', "-"));
        cached_page(&name, &page)
    }
}

/// Saves `text` in a file called `name`, and returns its path. Returns `None` if the cache folder
/// cannot be written.
pub fn cached_page(name: &str, text: &str) -> Option<PathBuf> {
    // The folder is named after the text, because two projects or two versions of hotfuse can have
    // different pages of the same name.
    let mut hasher = DefaultHasher::new();
    text.hash(&mut hasher);
    let folder = dirs::cache_dir()?
        .join("hotfuse")
        .join("pages")
        .join(format!("{:016x}", hasher.finish()));
    let path = folder.join(name);
    if !path.is_file() {
        fs::create_dir_all(&folder).ok()?;
        atomic::write_private(&path, |file| file.write_all(text.as_bytes())).ok()?;
    }
    Some(path)
}
