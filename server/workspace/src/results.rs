//! Caches the result of checking each file, so that a second `check` skips what has not changed.
//!
//! A result is reused only if everything that its check read is unchanged: the file, the settings,
//! the verdicts and patches, the files of its helpers, and each reply of the model of the project.

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use hotfuse_semantic::Transcript;
use rayon::prelude::*;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::OpenModules;
use crate::cache::{Entry, Packed, digest};
use crate::checker::{CheckSettings, FileChecker};
use crate::error::Error;
use crate::imports::find_import;
use crate::model::{SMALL_PROJECT, fingerprint_on_disk};
use crate::project::Project;
use crate::source::Source;
use crate::verdicts;
use crate::walk::absolute;

/// The results of one command, with the fingerprint of the model that they are valid under.
#[derive(Default, Serialize, Deserialize)]
struct StoredResults {
    fingerprint: Option<u64>,
    /// The result of each file, by the file's path as the command gave it.
    files: HashMap<PathBuf, StoredResult>,
}

#[derive(Clone, Serialize, Deserialize)]
struct StoredResult {
    /// A digest of the file's text, its absolute path, and the verdicts and patches that apply to
    /// it.
    inputs: u64,
    imports: Vec<StoredImport>,
    /// The [`Transcript`]s of what the check asked the model.
    transcript: Packed,
    result: Packed,
}

#[derive(Clone, Serialize, Deserialize)]
struct StoredImport {
    importer: PathBuf,
    name: String,
    path: Option<PathBuf>,
    /// A digest of the imported file's text, if it could be read.
    text: Option<u64>,
}

/// A file to check. The job has the file's stored result if every input of that result is
/// unchanged, apart from the model, which is compared later.
struct Job<'a> {
    source: Source,
    location: PathBuf,
    inputs: u64,
    stored: Option<&'a StoredResult>,
}

/// The result of one file.
struct Done<T> {
    source: Source,
    result: T,
    stored: Option<StoredResult>,
    is_new: bool,
}

impl Project {
    /// Runs `check` on each file without a profile, or takes its result from the cache.
    ///
    /// This function refreshes the model in `settings`, but only if some result needs the model.
    /// What `check` returns may depend on its arguments and on the checked paths of the project,
    /// and on nothing else.
    pub fn check_with_cache<T: Serialize + DeserializeOwned + Send>(
        &self,
        settings: &CheckSettings,
        paths: &[PathBuf],
        check: impl Fn(&FileChecker<'_>, &Source) -> T + Sync,
    ) -> Vec<Result<(Source, T), Error>> {
        let entry = self.results_entry(settings, paths);
        let stored: StoredResults = entry.as_ref().and_then(Entry::read).unwrap_or_default();
        let disk = Disk::new(settings);
        let jobs: Vec<_> = paths
            .par_iter()
            .map(|path| disk.job(path, &stored))
            .collect();

        let has_all = jobs.iter().flatten().all(|job| job.stored.is_some());
        let is_model_unchanged = has_all
            && stored.fingerprint.is_some()
            && stored.fingerprint == fingerprint_on_disk(self);
        if is_model_unchanged {
            let results = jobs
                .par_iter()
                .flatten()
                .map(|job| job.stored?.result.unpack());
            if let Some(results) = results.collect::<Option<Vec<T>>>() {
                tracing::info!(n_reused = results.len(), n_checked = 0, "results");
                return with_sources(jobs, results);
            }
        }

        settings.model.refresh(self, None, &OpenModules::new());
        // Files differ a thousandfold in size, so each is a job of its own.
        let jobs = jobs.into_par_iter().with_max_len(1);
        let finish = |job: Job<'_>| job.finish(settings, entry.is_some(), &check);
        let done: Vec<_> = jobs.map(|job| job.map(finish)).collect();

        let mut fresh = StoredResults {
            fingerprint: settings.model.current().fingerprint,
            files: HashMap::new(),
        };
        let n_checked = done.iter().flatten().filter(|done| done.is_new).count();
        tracing::info!(n_reused = done.len() - n_checked, n_checked, "results");
        let mut keep = |done: Done<T>| {
            if let Some(stored) = done.stored {
                fresh.files.insert(done.source.path.clone(), stored);
            }
            (done.source, done.result)
        };
        let results = done.into_iter().map(|done| done.map(&mut keep)).collect();
        if let Some(entry) = entry {
            entry.write(&fresh);
        }
        results
    }

    fn results_entry(&self, settings: &CheckSettings, paths: &[PathBuf]) -> Option<Entry> {
        if paths.len() <= SMALL_PROJECT {
            return None;
        }
        Entry::new(
            ("results", &self.root, &self.checked_paths, &paths[0]),
            (settings.platform, &settings.rules, &self.settings.exclude),
        )
    }
}

/// Pairs each file that could be read with the next of `results`.
fn with_sources<T>(
    jobs: Vec<Result<Job<'_>, Error>>,
    results: Vec<T>,
) -> Vec<Result<(Source, T), Error>> {
    let mut results = results.into_iter();
    let pair = |job: Result<Job<'_>, Error>| match job {
        Ok(job) => results.next().map(|result| Ok((job.source, result))),
        Err(error) => Some(Err(error)),
    };
    jobs.into_iter().filter_map(pair).collect()
}

impl Job<'_> {
    fn finish<T: Serialize + DeserializeOwned>(
        self,
        settings: &CheckSettings,
        is_stored: bool,
        check: impl Fn(&FileChecker<'_>, &Source) -> T,
    ) -> Done<T> {
        if let Some(result) = self.reuse(settings) {
            return Done {
                source: self.source,
                result,
                stored: self.stored.cloned(),
                is_new: false,
            };
        }
        let mut checker = settings.file(Some(&self.location), None);
        checker.transcripts = is_stored.then(RefCell::default);
        let result = check(&checker, &self.source);
        let stored = StoredResult::new(self.inputs, &checker, &result);
        Done {
            source: self.source,
            result,
            stored,
            is_new: true,
        }
    }

    /// The stored result, if the model still gives the same reply to everything that the check
    /// asked.
    fn reuse<T: DeserializeOwned>(&self, settings: &CheckSettings) -> Option<T> {
        let stored = self.stored?;
        let transcripts: Vec<Transcript> = stored.transcript.unpack()?;
        let modelled = settings.model.current();
        let project = modelled.model.seen_from(Some(&self.location));
        if !transcripts.iter().all(|asked| project.agrees_with(asked)) {
            return None;
        }
        stored.result.unpack()
    }
}

impl StoredResult {
    /// Packs a check's `result` for the cache. Returns `None` if `checker` kept no transcripts.
    fn new(inputs: u64, checker: &FileChecker<'_>, result: &impl Serialize) -> Option<Self> {
        let transcripts = checker.transcripts.as_ref()?.borrow();
        let imports = checker.imports.followed.iter().map(|import| StoredImport {
            importer: import.importer.clone(),
            name: import.name.clone(),
            path: import.path.clone(),
            text: import.module.as_ref().map(|module| digest(module.text())),
        });
        Some(Self {
            inputs,
            imports: imports.collect(),
            transcript: Packed::new(&*transcripts)?,
            result: Packed::new(result)?,
        })
    }
}

/// Reads the inputs of checks from disk. Many checks read the same helpers and verdicts, so each of
/// those files is digested only once.
struct Disk<'a> {
    settings: &'a CheckSettings,
    sources: Digests,
    stores: Digests,
}

impl<'a> Disk<'a> {
    fn new(settings: &'a CheckSettings) -> Self {
        Self {
            settings,
            sources: Digests::new(|path| Some(digest(Source::read(path).ok()?.text))),
            stores: Digests::new(|path| Some(digest(std::fs::read(path).ok()?))),
        }
    }

    fn job<'s>(&self, path: &Path, stored: &'s StoredResults) -> Result<Job<'s>, Error> {
        let source = Source::read(path)?;
        let location = absolute(path);
        let stores = verdicts::roots_for(&self.settings.root, &location)
            .map(verdicts::file_under)
            .chain([self.settings.patch_module()]);
        let stores: Vec<_> = stores.map(|store| self.stores.of(&store)).collect();
        let inputs = digest((&source.text, &location, stores));
        let stored = stored.files.get(path).filter(|stored| {
            stored.inputs == inputs && stored.imports.iter().all(|import| self.still_has(import))
        });
        Ok(Job {
            source,
            location,
            inputs,
            stored,
        })
    }

    /// Whether the import leads to the same file as before, and that file has the same text.
    fn still_has(&self, import: &StoredImport) -> bool {
        let path = find_import(&self.settings.root, &import.importer, &import.name);
        path == import.path && path.and_then(|path| self.sources.of(&path)) == import.text
    }
}

/// Remembers the digest of each file. A file that cannot be read has none.
struct Digests {
    known: Mutex<HashMap<PathBuf, Option<u64>>>,
    digest: fn(&Path) -> Option<u64>,
}

impl Digests {
    fn new(digest: fn(&Path) -> Option<u64>) -> Self {
        Self {
            known: Mutex::default(),
            digest,
        }
    }

    fn of(&self, path: &Path) -> Option<u64> {
        let mut known = self.known.lock().unwrap_or_else(PoisonError::into_inner);
        *known
            .entry(path.to_owned())
            .or_insert_with(|| (self.digest)(path))
    }
}
