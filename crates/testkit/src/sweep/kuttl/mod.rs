//! Steps from the numbered files of a KUTTL test.
//!
//! All files with one number are one step. KUTTL deletes first, waits until those objects are gone, and only then
//! applies. A controller stands still during a step of ours, so a step that does both becomes two.

mod objects;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::{Value, json};

use super::manifest::{self, Document};
use super::script::{Hook, Outcome, Step};
use crate::Error;
use crate::error::Result;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
/// Besides those that every object has. Collectors only gather logs after a failure, so they are passed over.
const STEP_FIELDS: [&str; 6] = ["apply", "assert", "error", "delete", "index", "unitTest"];
const ASSERT_FIELDS: [&str; 2] = ["timeout", "collectors"];

#[derive(Default)]
struct Files {
    /// Such as `00-create`.
    name: Option<String>,
    deletes: Vec<Document>,
    applies: Vec<Document>,
    asserts: Vec<Document>,
    errors: Vec<Document>,
    timeout: Option<Duration>,
}

#[derive(Clone, Copy, PartialEq)]
enum Purpose {
    Apply,
    Assert,
    Errors,
}

pub(super) fn setup(path: &Path) -> Result<Hook<'static>> {
    let documents = manifest::read(path)?;
    if documents.is_empty() {
        return Err(manifest::lacks(path, "object"));
    }
    Ok(Hook::from_files(async move |client| objects::apply(&client, &documents).await))
}

pub(super) fn steps(folder: &Path) -> Result<Vec<Step<'static>>> {
    let mut numbered: BTreeMap<u64, Files> = BTreeMap::new();
    let mut misnamed: Vec<PathBuf> = Vec::new();
    for path in manifest::entries(folder)? {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let Some(number) = name.split_once('-').and_then(|(number, _)| number.parse().ok()) else {
            if name.starts_with(|first: char| first.is_ascii_digit()) && manifest::is_manifest(&path) {
                misnamed.push(path);
            }
            continue;
        };
        let is_folder = path.is_dir();
        for file in if is_folder { manifest::entries(&path)? } else { vec![path.clone()] } {
            let Some(purpose) = purpose(&file)? else { continue };
            let files = numbered.entry(number).or_default();
            if purpose == Purpose::Apply {
                files.name.get_or_insert_with(|| name.split('.').next().unwrap_or_default().to_owned());
            }
            for document in manifest::read(&file)? {
                files.add(document, purpose, folder)?;
            }
        }
    }
    let is_used = |path: &PathBuf| {
        let mut all = numbered.values().flat_map(|it| it.applies.iter().chain(&it.asserts).chain(&it.errors));
        all.any(|document| document.place.contains(&*path.file_name().unwrap_or_default().to_string_lossy()))
    };
    if let Some(path) = misnamed.iter().find(|path| !is_used(path)) {
        let why = "it would be left out, since a step's number needs a dash after it, as in 01-assert.yaml";
        return Err(Error::Invalid(format!("{}: {why}", path.display())));
    }
    if numbered.is_empty() {
        return Err(Error::Invalid(format!(
            "{} has no step, such as 00-create.yaml; give the folder of one test",
            folder.display()
        )));
    }
    Ok(numbered.into_iter().flat_map(|(number, files)| files.into_steps(number)).collect())
}

/// None for a file that is no manifest, such as an editor's backup.
fn purpose(file: &Path) -> Result<Option<Purpose>> {
    let name = file.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    if name.ends_with(".gotmpl.yaml") {
        return Err(Error::Invalid(format!(
            "{}: KUTTL's templates (.gotmpl.yaml) are not supported",
            file.display()
        )));
    }
    if name.contains('.') && !name.ends_with(".yaml") && !name.ends_with(".yml") {
        return Ok(None);
    }
    let mut words = name.split(['-', '.']).skip_while(|word| word.parse::<u64>().is_ok());
    Ok(Some(match words.next() {
        Some("assert") => Purpose::Assert,
        Some("errors") => Purpose::Errors,
        _ => Purpose::Apply,
    }))
}

impl Files {
    fn add(&mut self, document: Document, purpose: Purpose, folder: &Path) -> Result<()> {
        let group = document.object["apiVersion"].as_str().and_then(|version| version.split('/').next());
        match (matches!(group, Some("kuttl.dev" | "kudo.dev")), document.kind(), purpose) {
            (true, "TestStep", Purpose::Apply) => self.add_test_step(&document, folder)?,
            (true, "TestAssert", Purpose::Assert) => {
                refuse_all_but(&document, &ASSERT_FIELDS)?;
                let seconds: Option<u32> = document.field("timeout")?;
                self.timeout =
                    seconds.filter(|&seconds| seconds > 0).map(|seconds| Duration::from_secs(seconds.into()));
            }
            (true, "TestStep", _) => {
                return Err(document.mistake("a TestStep cannot stand in an assert or errors file"));
            }
            (true, "TestAssert", _) => {
                return Err(document.mistake("a TestAssert must stand in an assert file"));
            }
            (true, kind, _) if group == Some("kuttl.dev") || matches!(kind, "TestFile" | "TestSuite") => {
                return Err(document.mistake(format_args!("KUTTL's {kind} is not supported")));
            }
            (_, _, Purpose::Apply) => self.applies.push(document),
            (_, _, Purpose::Assert) => self.asserts.push(document),
            (_, _, Purpose::Errors) => self.errors.push(document),
        }
        Ok(())
    }

    fn add_test_step(&mut self, step: &Document, folder: &Path) -> Result<()> {
        refuse_all_but(step, &STEP_FIELDS)?;
        for (field, documents) in
            [("apply", &mut self.applies), ("assert", &mut self.asserts), ("error", &mut self.errors)]
        {
            for path in step.field::<Option<Vec<String>>>(field)?.unwrap_or_default() {
                if path.contains("://") || path.contains('$') {
                    return Err(
                        step.mistake(format_args!("URLs and variables in {field} are not supported: {path}"))
                    );
                }
                documents.extend(manifest::read(&folder.join(path)).map_err(|cause| step.mistake(cause))?);
            }
        }
        for named in step.field::<Option<Vec<Value>>>("delete")?.unwrap_or_default() {
            if !named["apiVersion"].is_string() || !named["kind"].is_string() {
                return Err(step.mistake("each item of delete needs an apiVersion and a kind"));
            }
            let known = ["apiVersion", "kind", "name", "namespace", "labels"];
            // Without a name or labels, it would delete every object of the kind.
            if let Some(field) =
                named.as_object().and_then(|fields| fields.keys().find(|field| !known.contains(&&***field)))
            {
                return Err(step
                    .mistake(format_args!("an item of delete takes {}, and not {field}", known.join(", "))));
            }
            if named.get("name").is_some_and(|name| name.is_null() || name == "") {
                return Err(step.mistake("a name in delete is empty; leave it out to delete all of the kind"));
            }
            let metadata =
                json!({"name": named["name"], "namespace": named["namespace"], "labels": named["labels"]});
            let object =
                json!({"apiVersion": named["apiVersion"], "kind": named["kind"], "metadata": metadata});
            self.deletes.push(Document { place: step.place.clone(), object });
        }
        Ok(())
    }

    fn into_steps(self, number: u64) -> Vec<Step<'static>> {
        let Self { name, deletes, applies, asserts, errors, timeout } = self;
        let title = format!("step {}", name.unwrap_or_else(|| format!("{number:02}")));
        let timeout = timeout.unwrap_or(DEFAULT_TIMEOUT);
        let mut steps = Vec::new();
        if !deletes.is_empty() {
            let deleted = deletes.clone();
            let check = Hook::from_files(async move |client| objects::check_gone(&client, &deleted).await);
            steps.push(Step {
                title: if applies.is_empty() { title.clone() } else { format!("the deletes of {title}") },
                action: Hook::from_files(async move |client| objects::delete(&client, &deletes).await),
                outcome: Some(Outcome { check, timeout }),
            });
        }
        let has_checks = !asserts.is_empty() || !errors.is_empty();
        if has_checks || !applies.is_empty() {
            let check =
                Hook::from_files(async move |client| objects::check(&client, &asserts, &errors).await);
            steps.push(Step {
                title,
                action: Hook::from_files(async move |client| objects::apply(&client, &applies).await),
                outcome: has_checks.then_some(Outcome { check, timeout }),
            });
        }
        steps
    }
}

fn refuse_all_but(document: &Document, supported: &[&str]) -> Result<()> {
    let is_used = |value: &Value| !value.is_null() && value.as_array().is_none_or(|items| !items.is_empty());
    let is_known =
        |field: &str| supported.contains(&field) || ["apiVersion", "kind", "metadata"].contains(&field);
    match document
        .object
        .as_object()
        .into_iter()
        .flatten()
        .find(|(field, value)| !is_known(field) && is_used(value))
    {
        Some((field, _)) => {
            let advice = match field.as_str() {
                "commands" => "; write what they do as objects to apply, to delete or to assert",
                _ => "",
            };
            Err(document.mistake(format_args!("{field} in a {} is not supported{advice}", document.kind())))
        }
        None => Ok(()),
    }
}
