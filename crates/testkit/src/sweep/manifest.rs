//! Reads objects from YAML and JSON files, each with the place that an error names.

use std::fmt::Display;
use std::fs;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_saphyr::{DuplicateKeyPolicy, Spanned};

use crate::Error;
use crate::error::{IoContext, Result};

#[derive(Clone)]
pub(super) struct Document {
    /// `file:line`.
    pub(super) place: String,
    /// Always a JSON object.
    pub(super) object: Value,
}

impl Document {
    pub(super) fn kind(&self) -> &str {
        self.object["kind"].as_str().unwrap_or_default()
    }

    pub(super) fn mistake(&self, what: impl Display) -> Error {
        Error::Invalid(format!("{}: {what}", self.place))
    }

    pub(super) fn field<T: DeserializeOwned>(&self, name: &str) -> Result<T> {
        T::deserialize(&self.object[name]).map_err(|cause| self.mistake(format_args!("in {name}: {cause}")))
    }
}

/// The objects of a file, or of a folder's files in the order of their names.
pub(super) fn read(path: &Path) -> Result<Vec<Document>> {
    if !path.is_dir() {
        return read_file(path);
    }
    let mut documents = Vec::new();
    for file in entries(path)? {
        // Kustomize's own files often have no kind.
        let is_kustomizes =
            file.file_stem().is_some_and(|stem| stem == "kustomization" || stem == "kustomizeconfig");
        if is_manifest(&file) && !is_kustomizes {
            documents.extend(read_file(&file)?);
        }
    }
    Ok(documents)
}

pub(super) fn is_manifest(file: &Path) -> bool {
    file.is_file()
        && file.extension().is_some_and(|end| ["yaml", "yml", "json"].iter().any(|known| end == *known))
}

/// The error for a file or folder without what was looked for.
pub(super) fn lacks(path: &Path, what: &str) -> Error {
    let advice = match path.join("kustomization.yaml").exists() {
        true => {
            ". Its kustomization is not followed: give the folder that has the files, or what `kubectl kustomize` prints"
        }
        false if path.is_dir() => ". Its subfolders are not searched",
        false => "",
    };
    Error::Invalid(format!("{} has no {what}{advice}", path.display()))
}

/// In order, and without those that are hidden.
pub(super) fn entries(folder: &Path) -> Result<Vec<PathBuf>> {
    let list =
        || fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<std::io::Result<Vec<PathBuf>>>();
    let mut paths = list().context(format_args!("read {}", folder.display()))?;
    paths.retain(|path| path.file_name().is_some_and(|name| !name.as_encoded_bytes().starts_with(b".")));
    paths.sort();
    Ok(paths)
}

pub(super) fn definitions(path: &Path) -> Result<Vec<Document>> {
    let mut documents = read(path)?;
    documents.retain(|document| document.kind() == "CustomResourceDefinition");
    if documents.is_empty() {
        return Err(lacks(path, "CustomResourceDefinition"));
    }
    Ok(documents)
}

fn read_file(path: &Path) -> Result<Vec<Document>> {
    let file = path.display();
    let bytes = fs::read(path).context(format_args!("read {file}"))?;
    let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    if is_malformed {
        let line = text.lines().take_while(|line| !line.contains(char::REPLACEMENT_CHARACTER)).count() + 1;
        return Err(Error::Invalid(format!("{file}:{line}: it is not valid {}", encoding.name())));
    }
    // As Kubernetes reads YAML, where `defaultMode: 0644` is octal.
    let options = serde_saphyr::options! {
        duplicate_keys: DuplicateKeyPolicy::LastWins,
        legacy_octal_numbers: true,
        with_snippet: false,
    };
    let parsed: Vec<Spanned<Value>> =
        serde_saphyr::from_multiple_with_options(&text, options).map_err(|cause| {
            let line = cause.location().map(|at| format!(":{}", at.line())).unwrap_or_default();
            Error::Invalid(format!("{file}{line}: {cause}"))
        })?;

    let mut documents = Vec::new();
    for Spanned { value, referenced, .. } in parsed.into_iter().filter(|parsed| !parsed.value.is_null()) {
        let is_list = value["kind"].as_str().is_some_and(|kind| kind.ends_with("List"));
        let objects = value["items"].as_array().filter(|_| is_list).cloned().unwrap_or_else(|| vec![value]);
        for object in objects {
            let document = Document { place: format!("{file}:{}", referenced.line()), object };
            if let Some(field) =
                ["apiVersion", "kind"].iter().find(|field| !document.object[field].is_string())
            {
                return Err(document.mistake(format_args!("the object has no {field}")));
            }
            documents.push(document);
        }
    }
    Ok(documents)
}
