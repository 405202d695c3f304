//! Saves a user's new OIDC tokens to its kubeconfig.
//!
//! Two locks are in play. One on the file's folder, which the system drops when a process dies, lets only one of our
//! processes spend a refresh token. kubectl's is a file that a crash would leave behind, so it is held only for the
//! write.

use std::collections::HashMap;
use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::PathBuf;
use std::thread::sleep;
use std::time::{Duration, Instant};

use encoding_rs::{Encoding, UTF_8, UTF_16BE};
use tempfile::NamedTempFile;

use super::edit;
use super::file::Files;
use crate::settings::StoredUser;
use crate::text;

/// Longer than another process's refresh may take.
const FOLDER_LOCK_TIMEOUT: Duration = Duration::from_secs(90);
/// kubectl holds its lock for milliseconds.
const LOCK_WAIT: Duration = Duration::from_secs(5);

pub(crate) struct Store<'a> {
    user: &'a StoredUser,
    /// The file itself, behind any links.
    real: PathBuf,
    locked_folder: Option<File>,
}

/// Tries until it gives something, or the time is up.
fn within<T>(limit: Duration, mut attempt: impl FnMut() -> Option<T>) -> Option<T> {
    let began = Instant::now();
    loop {
        match attempt() {
            None if began.elapsed() < limit => sleep(Duration::from_millis(20)),
            outcome => return outcome,
        }
    }
}

impl<'a> Store<'a> {
    /// Waits until no other process holds the folder.
    pub(crate) fn open(user: &'a StoredUser) -> io::Result<Self> {
        let real = fs::canonicalize(&user.file)?;
        // Not every system can lock a folder.
        let locked_folder = real.parent().and_then(|folder| File::open(folder).ok());
        if let Some(folder) = &locked_folder {
            within(FOLDER_LOCK_TIMEOUT, || {
                (!matches!(folder.try_lock(), Err(TryLockError::WouldBlock))).then_some(())
            })
            .ok_or_else(|| io::Error::other("another process keeps its folder locked"))?;
        }
        Ok(Self { user, real, locked_folder })
    }

    /// The provider's settings as they are now. Someone else may have renewed them.
    pub(crate) fn read(&self) -> io::Result<HashMap<String, String>> {
        let mut files = Files::default();
        // kubectl writes in place, so without its lock we might read half a file.
        let _lock = Lock::take(self.user).ok();
        files.add(&self.real, &text::read(&self.real)?).map_err(io::Error::other)?;
        let provider = files.user(&self.user.name).and_then(|(_, user)| user.auth_provider);
        let gone = || io::Error::other(format!("it has no auth-provider for {:?} any more", self.user.name));
        provider.map(|provider| provider.config()).ok_or_else(gone)
    }

    /// Fails where [`save`](Self::save) would, while the old refresh token is still good.
    pub(crate) fn rehearse(&self) -> io::Result<()> {
        let _lock = Lock::take(self.user)?;
        File::options().write(true).open(&self.real)?;
        self.draft(&self.edited(&[("id-token", "rehearsal")])?).map(drop)
    }

    pub(crate) fn save(&self, values: &[(&str, &str)]) -> io::Result<()> {
        // The old token is spent, so a lock that someone has abandoned since the rehearsal must not lose the new one.
        let _lock =
            Lock::take(self.user).inspect_err(|error| tracing::warn!("saving the tokens though {error}"));
        let bytes = self.edited(values)?;
        match self.draft(&bytes)?.persist(&self.real) {
            Ok(_) => self.locked_folder.iter().for_each(|folder| drop(folder.sync_all())),
            // A file that is mounted by itself, as into a container, cannot be replaced. After a crash, the draft is left.
            Err(_draft) => {
                let mut file = File::options().write(true).open(&self.real)?;
                file.write_all(&bytes)?;
                file.set_len(bytes.len() as u64)?;
                file.sync_all()?;
            }
        }
        Ok(())
    }

    /// The file's new content, in its own encoding.
    fn edited(&self, values: &[(&str, &str)]) -> io::Result<Vec<u8>> {
        let bytes = fs::read(&self.real)?;
        let mut text = text::decode(&bytes)?;
        for (key, value) in values {
            text = edit::set(&text, &self.user.name, key, value).map_err(io::Error::other)?;
        }
        let (encoding, mark) = Encoding::for_bom(&bytes).unwrap_or((UTF_8, 0));
        let unit = if encoding == UTF_16BE { u16::to_be_bytes } else { u16::to_le_bytes };
        let body =
            if encoding == UTF_8 { text.into_bytes() } else { text.encode_utf16().flat_map(unit).collect() };
        Ok([&bytes[..mark], &body].concat())
    }

    /// A file beside the kubeconfig, with its mode and owner, that is safely on disk.
    fn draft(&self, bytes: &[u8]) -> io::Result<NamedTempFile> {
        let mut draft = NamedTempFile::new_in(self.real.parent().unwrap_or(&self.real))?;
        let metadata = fs::metadata(&self.real)?;
        #[cfg(unix)]
        {
            use std::os::unix::fs::{MetadataExt, fchown};
            // Only root may give a file away, and only root needs to.
            let _ = fchown(&draft, Some(metadata.uid()), None);
            let _ = fchown(&draft, None, Some(metadata.gid()));
        }
        draft.as_file().set_permissions(metadata.permissions())?;
        draft.write_all(bytes)?;
        draft.as_file().sync_all()?;
        Ok(draft)
    }
}

/// kubectl's lock: a file beside the kubeconfig as it was named, link or not.
struct Lock(PathBuf);

impl Lock {
    fn take(user: &StoredUser) -> io::Result<Self> {
        let path = user.file.with_added_extension("lock");
        let created = within(LOCK_WAIT, || match File::create_new(&path) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => None,
            outcome => Some(outcome),
        });
        let held = || format!("{} is in the way; remove it unless kubectl is writing", path.display());
        created.ok_or_else(|| io::Error::other(held()))??;
        Ok(Self(path))
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}
