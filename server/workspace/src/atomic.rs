//! Writes a file so that it is either complete or unchanged, even if hotfuse is killed or the disk
//! fills up. The content goes to a temporary file in the same folder, which is then renamed.
//!
//! | Function | For |
//! |---|---|
//! | [`create`], [`replace`], [`write`] | the user's files, whose permissions and links matter |
//! | [`write_private`] | hotfuse's own files, such as a cache entry |
//! | [`move_into_place`] | a file or folder that the caller has already written beside its target |

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use tempfile::NamedTempFile;

/// The side effect of replacing a file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Replaced {
    /// How many other hard links the file had. Those links keep the old content.
    pub n_split_hard_links: u64,
}

impl Replaced {
    /// What to tell the user about the file at `path`, if anything.
    pub fn warning(self, path: &Path) -> Option<String> {
        let others = match self.n_split_hard_links {
            0 => return None,
            1 => "its other name keeps".to_owned(),
            count => format!("its {count} other names keep"),
        };
        Some(format!(
            "{}: replacing it split a hard link; {others} the old text",
            path.display()
        ))
    }
}

/// Makes a new file with the default permissions, and fails if `path` exists.
pub fn create(path: &Path, content: &[u8]) -> io::Result<()> {
    let mut builder = tempfile::Builder::new();
    // The umask narrows this mode, as it does for any new file.
    #[cfg(unix)]
    builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o666));
    let mut file = builder.tempfile_in(folder_of(path))?;
    file.as_file_mut().write_all(content)?;
    file.as_file().sync_all()?;
    file.persist_noclobber(path)?;
    Ok(())
}

/// Replaces the file that `path` leads to, and keeps its owner, mode, ACL and extended attributes.
pub fn replace(path: &Path, content: &[u8]) -> io::Result<Replaced> {
    // Renaming onto a symbolic link would replace the link instead of the file.
    let target = dunce::canonicalize(path)?;
    let metadata = fs::metadata(&target)?;
    if metadata.permissions().readonly() {
        return Err(io::Error::other("it is read-only"));
    }
    // A rename only needs permission on the folder. Opening the file checks that the user may also
    // write to the file itself.
    File::options().write(true).open(&target)?;

    let mut file = NamedTempFile::new_in(folder_of(&target))?;
    file.as_file_mut().write_all(content)?;
    #[cfg(unix)]
    {
        unix::copy_owner(&metadata, file.as_file())?;
        unix::copy_attributes(&target, file.path())?;
    }
    file.as_file().set_permissions(metadata.permissions())?;
    file.as_file().sync_all()?;
    file.persist(target)?;

    #[cfg(unix)]
    let n_names = std::os::unix::fs::MetadataExt::nlink(&metadata);
    #[cfg(not(unix))]
    let n_names = 1_u64;
    Ok(Replaced {
        n_split_hard_links: n_names.saturating_sub(1),
    })
}

/// Replaces the file at `path` if there is one, and otherwise creates it.
pub fn write(path: &Path, content: &[u8]) -> io::Result<Replaced> {
    if path.exists() {
        return replace(path, content);
    }
    create(path, content)?;
    Ok(Replaced::default())
}

/// Creates or overwrites a file that only its owner can read, with whatever `fill` writes.
///
/// This function does not wait for the disk, so a power cut can damage the file. Use it for files
/// that can be made again.
pub fn write_private(
    path: &Path,
    fill: impl FnOnce(&mut File) -> io::Result<()>,
) -> io::Result<()> {
    let mut file = NamedTempFile::new_in(folder_of(path))?;
    fill(file.as_file_mut())?;
    file.persist(path)?;
    Ok(())
}

/// Renames the finished file or folder `staged` to `path`, which must be on the same file system.
///
/// If `path` exists, the new file takes its permissions, so that a private file stays private.
pub fn move_into_place(staged: &Path, path: &Path) -> io::Result<()> {
    if let Ok(metadata) = path.metadata() {
        fs::set_permissions(staged, metadata.permissions())?;
    }
    fs::rename(staged, path)
}

fn folder_of(path: &Path) -> &Path {
    path.parent().unwrap_or(Path::new("."))
}

#[cfg(unix)]
mod unix {
    use std::ffi::OsString;
    use std::fs::{File, Metadata};
    use std::io;
    use std::os::unix::fs::{MetadataExt, fchown};
    use std::path::Path;

    /// The kernel derives these attributes from a file's content, so the old values would be wrong
    /// for the new file.
    const CONTENT_DIGESTS: [&str; 2] = ["security.ima", "security.evm"];

    pub(super) fn copy_owner(old: &Metadata, file: &File) -> io::Result<()> {
        let new = file.metadata()?;
        if new.uid() == old.uid() && new.gid() == old.gid() {
            return Ok(());
        }
        fchown(file, Some(old.uid()), Some(old.gid())).map_err(|error| {
            io::Error::other(format!("its owner and group cannot be kept: {error}"))
        })
    }

    /// Copies the extended attributes. On Linux they include the file's ACL.
    pub(super) fn copy_attributes(old: &Path, new: &Path) -> io::Result<()> {
        let old_names = attribute_names(old)?;
        // A new file inherits its folder's default ACL, which the old file may not have had.
        for name in attribute_names(new)? {
            let is_acl = name == "system.posix_acl_access";
            if is_acl && !old_names.contains(&name) {
                xattr::remove(new, name)?;
            }
        }
        for name in old_names {
            let Some(value) = xattr::get(old, &name)? else {
                continue;
            };
            // Setting an SELinux label can be forbidden even if the new file already has that
            // label.
            if xattr::get(new, &name)?.as_ref() == Some(&value) {
                continue;
            }
            xattr::set(new, &name, &value).map_err(|error| {
                io::Error::other(format!(
                    "its attribute `{}` cannot be kept: {error}",
                    name.display()
                ))
            })?;
        }
        Ok(())
    }

    fn attribute_names(path: &Path) -> io::Result<Vec<OsString>> {
        match xattr::list(path) {
            Ok(names) => Ok(names
                .filter(|name| !CONTENT_DIGESTS.iter().any(|digest| name == digest))
                .collect()),
            Err(error) if error.kind() == io::ErrorKind::Unsupported => Ok(Vec::new()),
            Err(error) => Err(error),
        }
    }
}
