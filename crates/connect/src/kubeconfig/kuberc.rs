//! The credential plugins that the user's `kuberc` allows. A kubeconfig from elsewhere can name any program.

use std::path::PathBuf;
use std::{env, io};

use serde::Deserialize;

use super::file::{List, Text, documents};
use crate::text;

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
    let preferences = match text::read(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound && named.is_none() => return Ok(()),
        text => text.map_err(|error| error.to_string()).and_then(|text| documents::<Preference>(&text)),
    };
    let verdict = match preferences {
        Ok(all) => {
            all.iter().find(|it| it.kind.get() == Some("Preference")).map_or(Ok(()), |it| it.permit(command))
        }
        // kubectl goes on too.
        Err(error) if named.is_none() => {
            tracing::warn!("ignoring kuberc {}: {error}", path.display());
            Ok(())
        }
        Err(error) => Err(error),
    };
    verdict.map_err(|error| format!("kuberc {}: {error}", path.display()))
}

impl Preference {
    fn permit(&self, command: &mut String) -> Result<(), String> {
        let allowlist = &self.credential_plugin_allowlist;
        match self.credential_plugin_policy.get() {
            Some("Allowlist") => {
                let path =
                    which::which(&*command).map_err(|_| format!("cannot find the plugin {command}"))?;
                let mut allowed =
                    allowlist.iter().filter_map(|entry| entry.command.get().or(entry.name.get()));
                if !allowed.any(|allowed| which::which(allowed).is_ok_and(|allowed| allowed == path)) {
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
