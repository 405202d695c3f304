//! Finds the program that a kubeconfig names.
//!
//! A bare name is never taken from a relative entry of `PATH`, such as `.`. Otherwise a folder that the user has
//! only entered, such as a cloned repository, could supply the credential plugin.

use std::env;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

/// The path to run, by our own `PATH`, or `None` if there is no such program. The error follows the program's name.
pub(crate) fn find(command: &str) -> Result<Option<PathBuf>, String> {
    find_in(command, &env::var_os("PATH").unwrap_or_default())
}

/// The same, by another list of folders.
pub(crate) fn find_in(command: &str, folders: &OsStr) -> Result<Option<PathBuf>, String> {
    if command.contains(std::path::is_separator) {
        // On Windows this adds an ending such as `.cmd`.
        return Ok(Some(which::which(command).unwrap_or_else(|_| command.into())));
    }
    for folder in env::split_paths(folders) {
        let folder = if folder.as_os_str().is_empty() { Path::new(".") } else { &folder };
        match which::which_in_global(command, Some(folder)).ok().and_then(|mut found| found.next()) {
            Some(path) if path.is_absolute() => return Ok(Some(path)),
            Some(_) => {
                return Err(format!(
                    "is not run, since PATH finds it relative to the current folder, through {folder:?}; \
                     take that entry out, or give the program's whole path"
                ));
            }
            None => {}
        }
    }
    Ok(None)
}
