//! The file names that kernels give to cells.

use foldhash::HashSet;

use crate::files::path_components;

/// The seed of the hash in ipykernel's names, which is part of Jupyter's debugging protocol.
const SEED: u32 = 0xC70F_6907;
/// Front ends and IPython's history drop the line ends after a cell. This many are tried.
const MAX_LINE_ENDS: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum CellName<'a> {
    /// The hash of the cell's source, as in `/tmp/ipykernel_71/2864209133.py`.
    Hash(u32),
    /// A name that does not tell the source, such as `<ipython-input-3-5b2a>` or `<timed exec>`.
    Other(&'a str),
}

impl<'a> CellName<'a> {
    /// `None` if the recorded `path` is no cell's.
    pub(super) fn of(path: &'a str) -> Option<Self> {
        if path.starts_with("<ipython-input-") || path == "<timed exec>" {
            return Some(Self::Other(path));
        }
        let mut components = path_components(path);
        let stem = components.pop()?.strip_suffix(".py")?;
        let is_in_kernels_folder = components
            .pop()
            .is_some_and(|folder| folder.starts_with("ipykernel_"));
        // Colab has no such folder, and a prefix instead.
        let hash = stem
            .strip_prefix("ipython-input-")
            .or(is_in_kernels_folder.then_some(stem))?;
        Some(hash.parse().map_or(Self::Other(path), Self::Hash))
    }
}

/// The cells that a profile has frames of.
pub struct RecordedCells {
    hashes: HashSet<u32>,
    is_empty: bool,
}

impl RecordedCells {
    /// The cells among a profile's recorded `paths`.
    pub fn among<'a>(paths: impl IntoIterator<Item = &'a str>) -> Self {
        let names: Vec<_> = paths.into_iter().filter_map(CellName::of).collect();
        let hashes = names.iter().filter_map(|name| match name {
            CellName::Hash(hash) => Some(*hash),
            CellName::Other(_) => None,
        });
        Self {
            hashes: hashes.collect(),
            is_empty: names.is_empty(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.is_empty
    }

    /// Whether a cell with exactly this source ran.
    pub fn has(&self, source: &str) -> bool {
        hashes(source).any(|hash| self.hashes.contains(&hash))
    }
}

/// Every hash that a kernel may have given to the code of a cell with this source.
pub(super) fn hashes(source: &str) -> impl Iterator<Item = u32> + use<> {
    let code = without_cell_magics(source);
    let mut spellings = vec![code.to_owned(), code.replace('\n', "\r\n")];
    for n_line_ends in 0..=MAX_LINE_ENDS {
        spellings.push(code.trim_end_matches('\n').to_owned() + &"\n".repeat(n_line_ends));
    }
    let spellings = spellings.into_iter();
    spellings.map(|spelling| murmur2(spelling.as_bytes()))
}

/// A cell magic such as `%%capture` runs its body as a cell of its own.
pub(super) fn without_cell_magics(source: &str) -> &str {
    let mut body = source;
    while let Some(header) = body.trim_start().strip_prefix("%%") {
        body = header.split_once('\n').map_or("", |(_, rest)| rest);
    }
    body
}

/// The 32-bit MurmurHash2.
fn murmur2(bytes: &[u8]) -> u32 {
    const FACTOR: u32 = 0x5BD1_E995;

    let mut hash = SEED ^ bytes.len() as u32;
    let (words, tail) = bytes.as_chunks::<4>();
    for &word in words {
        let word = u32::from_le_bytes(word).wrapping_mul(FACTOR);
        hash = hash.wrapping_mul(FACTOR) ^ (word ^ (word >> 24)).wrapping_mul(FACTOR);
    }
    if !tail.is_empty() {
        let mut word = [0; 4];
        word[..tail.len()].copy_from_slice(tail);
        hash = (hash ^ u32::from_le_bytes(word)).wrapping_mul(FACTOR);
    }
    hash = (hash ^ (hash >> 13)).wrapping_mul(FACTOR);
    hash ^ (hash >> 15)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cell_is_known_by_the_name_that_ipykernel_gives_it() {
        for path in [
            "/tmp/ipykernel_7/3189795233.py",
            r"C:\Temp\ipykernel_7\3189795233.py",
            "/tmp/ipython-input-3189795233.py",
        ] {
            let recorded = RecordedCells::among([path]);
            assert!(recorded.has("模 = f(1)\n"), "{path}");
            assert!(recorded.has("%%capture\n模 = f(1)"), "{path}");
            assert!(!recorded.has("模 = f(2)\n"), "{path}");
        }
        assert!(RecordedCells::among(["jobs/3189795233.py", "ipykernel/zmqshell.py"]).is_empty());
    }
}
