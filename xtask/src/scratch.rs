//! Files for the tasks' own tests.

use std::fs;

use tempfile::TempDir;

/// A temporary folder with each text at its path.
pub(crate) fn folder_of(files: &[(&str, &str)]) -> TempDir {
    let folder = TempDir::new().unwrap();
    for (path, text) in files {
        let path = folder.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    folder
}
