//! Parsed files, shared by the model of the project, the checks and the search for helpers.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};

use hotfuse_syntax::Module;

/// A parsed file takes about this many times the memory of its text.
const BYTES_PER_TEXT_BYTE: u64 = 32;
/// This much text is kept on any machine.
const MIN_KEPT_BYTES: u64 = 16 << 20;
/// More text than this is never kept, because a cluster may limit a job's memory in ways that do
/// not show.
const MAX_KEPT_BYTES: u64 = 48 << 20;

/// How much text is kept on this machine.
static ROOM: LazyLock<u64> = LazyLock::new(|| available_memory().map_or(MIN_KEPT_BYTES, room_in));

/// Keeps parsed files for reuse, because parsing is the slowest step of a check.
#[derive(Debug, Default)]
pub(crate) struct ParsedFiles(Mutex<Kept>);

#[derive(Debug, Default)]
struct Kept {
    modules: HashMap<PathBuf, Arc<Module>>,
    n_bytes: usize,
}

impl ParsedFiles {
    /// The module of `text`, which was read from `path`.
    pub(crate) fn parse(&self, path: &Path, text: &str) -> Arc<Module> {
        let kept = self.lock().modules.get(path).cloned();
        match kept {
            Some(module) if module.text() == text => module,
            _ => Arc::new(Module::parse(text.to_owned())),
        }
    }

    /// Keeps `module` for later calls of [`Self::parse`], however much is kept already.
    pub(crate) fn keep(&self, path: &Path, module: &Arc<Module>) {
        let mut kept = self.lock();
        kept.n_bytes += module.text().len();
        if let Some(replaced) = kept.modules.insert(path.to_owned(), module.clone()) {
            kept.n_bytes -= replaced.text().len();
        }
    }

    pub(crate) fn keep_if_room(&self, path: &Path, module: &Arc<Module>) {
        let n_bytes = (self.lock().n_bytes + module.text().len()) as u64;
        if n_bytes <= MIN_KEPT_BYTES || n_bytes <= *ROOM {
            self.keep(path, module);
        }
    }

    fn lock(&self) -> MutexGuard<'_, Kept> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// How much text fits, when parsed, in an eighth of the `available` bytes of memory.
fn room_in(available: u64) -> u64 {
    (available / 8 / BYTES_PER_TEXT_BYTE).clamp(MIN_KEPT_BYTES, MAX_KEPT_BYTES)
}

/// The bytes that the system, a container and `ulimit -v` allow this process.
#[cfg(target_os = "linux")]
fn available_memory() -> Option<u64> {
    use rustix::process::{Resource, getrlimit};

    let mut system = sysinfo::System::new();
    system.refresh_memory();
    // Without `/proc`, nothing is known, and `cgroup_limits` would panic.
    if system.total_memory() == 0 {
        return None;
    }
    let limits = [
        Some(system.available_memory()),
        system.cgroup_limits().map(|limits| limits.total_memory),
        getrlimit(Resource::As).current,
    ];
    limits.into_iter().flatten().min()
}

#[cfg(not(target_os = "linux"))]
fn available_memory() -> Option<u64> {
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn more_is_kept_only_where_memory_is_plentiful() {
        assert_eq!(room_in(2 << 30), 16 << 20);
        assert_eq!(room_in(8 << 30), 32 << 20);
        assert_eq!(room_in(1 << 40), 48 << 20);
    }
}
