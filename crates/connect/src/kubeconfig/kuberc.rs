//! The credential plugins that the user's `kuberc` allows. A kubeconfig from elsewhere can name any program.
//!
//! kubectl obeys the first document of the file that it can read, and which one that is depends on its version. So here
//! every document's policy counts, and a policy that cannot be read allows nothing.

use std::path::PathBuf;
use std::{env, io};

use serde::Deserialize;

use super::file::{List, Text, documents};
use crate::{program, text};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Preference {
    kind: Text,
    credential_plugin_policy: Text,
    credential_plugin_allowlist: List<Allowed>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Allowed {
    command: Text,
    /// What Kubernetes 1.35 called it.
    name: Text,
}

/// Fails if the command is not allowed. Under an allowlist it becomes the path that was checked.
pub(super) fn permit(command: &mut String) -> Result<(), String> {
    let named = env::var_os("KUBERC").filter(|path| !path.is_empty());
    if named.as_ref().is_some_and(|it| it == "off")
        || env::var("KUBECTL_KUBERC").is_ok_and(|it| it == "false")
    {
        return Ok(());
    }
    let usual = || Some(env::home_dir()?.join(".kube").join("kuberc"));
    let Some(path) = named.clone().map(PathBuf::from).or_else(usual) else { return Ok(()) };
    let in_file = |error: String| format!("kuberc {}: {error}", path.display());
    let (mut preferences, mut unread) = (Vec::new(), None);
    match text::read(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound && named.is_none() => return Ok(()),
        Err(error) => unread = Some(error.to_string()),
        Ok(text) => {
            for document in split(&text) {
                match documents::<Preference>(&document) {
                    Ok(read) => preferences.extend(read),
                    Err(error) if document.contains("credentialPlugin") => return Err(in_file(error)),
                    Err(error) => unread = Some(error),
                }
            }
        }
    }
    preferences.retain(|it| it.kind.get() == Some("Preference"));
    match unread.filter(|_| preferences.is_empty()).map(in_file) {
        Some(error) if named.is_some() => return Err(error),
        // kubectl goes on too.
        Some(error) => tracing::warn!("ignoring {error}"),
        None => {}
    }
    preferences.iter().try_for_each(|it| it.permit(command)).map_err(in_file)
}

/// Cuts before each `---`, so that a broken document does not hide the others.
fn split(text: &str) -> Vec<String> {
    let mut documents: Vec<String> = Vec::new();
    for line in text.split_inclusive('\n') {
        match documents.last_mut() {
            Some(document) if !line.starts_with("---") => document.push_str(line),
            _ => documents.push(line.to_owned()),
        }
    }
    documents
}

impl Preference {
    fn permit(&self, command: &mut String) -> Result<(), String> {
        let allowlist = &self.credential_plugin_allowlist;
        match self.credential_plugin_policy.get() {
            Some("Allowlist") => {
                let path = program::find(command).map_err(|why| format!("the plugin {command} {why}"))?;
                let path = path.ok_or_else(|| format!("cannot find the plugin {command}"))?;
                let allowed = allowlist.iter().filter_map(|entry| entry.command.get().or(entry.name.get()));
                if !allowed.filter_map(|allowed| program::find(allowed).ok()?).any(|it| it == path) {
                    return Err(format!("the plugin {command} is not in its credentialPluginAllowlist"));
                }
                *command = path.to_string_lossy().into_owned();
                Ok(())
            }
            Some("DenyAll") => Err(format!("its credentialPluginPolicy is DenyAll, so {command} is not run")),
            None | Some("AllowAll") if allowlist.is_given() => {
                Err("it has a credentialPluginAllowlist, but its credentialPluginPolicy is not Allowlist"
                    .into())
            }
            None | Some("AllowAll") => Ok(()),
            Some(other) => Err(format!("its credentialPluginPolicy {other:?} is unknown")),
        }
    }
}
