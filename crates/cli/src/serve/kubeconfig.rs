//! `--kubeconfig-out`: the file is private, appears in one step, and replaces only one that `serve` wrote.
//!
//! Such a file is the same as the new one in all but the port and the credentials of its server, which has ended.

use std::{
    fs::{self, File},
    io::{ErrorKind, Read, Write},
    os::unix::fs::FileTypeExt,
    path::Path,
};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tempfile::NamedTempFile;

/// Far more than `serve` writes.
const LONGEST: u64 = 64 << 10;

pub(super) fn write(path: &Path, content: &str) -> Result<()> {
    let found = match fs::metadata(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            ensure!(!path.is_symlink(), "it is a symbolic link to nothing; remove it or choose another file");
            beside(path, content)?.persist_noclobber(path)?;
            return Ok(());
        }
        found => found?,
    };
    // Such as `/dev/stdout`, which has no content to lose.
    if found.file_type().is_fifo() || found.file_type().is_char_device() {
        return Ok(fs::write(path, content)?);
    }
    ensure!(found.is_file(), "it is not a regular file");
    let mut old = Vec::new();
    File::open(path)
        .and_then(|file| file.take(LONGEST).read_to_end(&mut old))
        .context("it cannot be read, so it may be the kubeconfig of another cluster")?;
    ensure!(
        old.is_empty() || (found.len() <= LONGEST && is_ours(&old, content)),
        "it is not as `serve` wrote it, and may be the kubeconfig of another cluster; remove it or choose another file"
    );
    // A link stays, and its target is replaced.
    let path = path.canonicalize()?;
    beside(&path, content)?.persist(&path)?;
    Ok(())
}

/// A temporary file of mode 0600.
fn beside(path: &Path, content: &str) -> Result<NamedTempFile> {
    let path = std::path::absolute(path)?;
    let mut file = NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
    file.write_all(content.as_bytes())?;
    Ok(file)
}

fn is_ours(old: &[u8], new: &str) -> bool {
    outline(old).is_some_and(|old| Some(old) == outline(new.as_bytes()))
}

/// The kubeconfig without what differs from run to run. `None` if that is not an embedded server's.
fn outline(kubeconfig: &[u8]) -> Option<Value> {
    let mut config: Value = serde_json::from_slice(kubeconfig).ok()?;
    let token = config.pointer_mut("/users/0/user")?.as_object_mut()?.remove("token");
    let cluster = config.pointer_mut("/clusters/0/cluster")?.as_object_mut()?;
    let (server, authority) = (cluster.remove("server")?, cluster.remove("certificate-authority-data"));
    let (host, port) = server.as_str()?.rsplit_once(':')?;
    let is_embedded = match token {
        Some(token) => host == "https://127.0.0.1" && token.as_str()?.starts_with("testkit."),
        None => host == "http://127.0.0.1" && authority.is_none(),
    };
    (is_embedded && port.parse::<u16>().is_ok()).then_some(config)
}
