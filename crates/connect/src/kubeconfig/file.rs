//! A kubeconfig as it is written. Anything in it may be absent, null or empty, since only what is used is judged.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_saphyr::DuplicateKeyPolicy;

/// A string, for which null and `""` both mean that it is not set.
#[derive(Clone, Default, Deserialize)]
#[serde(transparent)]
pub(crate) struct Text(Option<String>);

impl Text {
    pub(crate) fn get(&self) -> Option<&str> {
        self.0.as_deref().filter(|text| !text.is_empty())
    }

    pub(crate) fn owned(&self) -> Option<String> {
        self.get().map(str::to_owned)
    }

    pub(crate) fn or_empty(&self) -> &str {
        self.get().unwrap_or_default()
    }

    /// As a path, which is relative to the kubeconfig that has it.
    pub(crate) fn beside(&self, kubeconfig: &Path) -> Option<String> {
        let kubeconfig = std::path::absolute(kubeconfig).ok()?;
        Some(kubeconfig.parent()?.join(self.get()?).to_string_lossy().into_owned())
    }
}

/// A list that may be null, or hold nulls.
#[derive(Clone, Deserialize)]
#[serde(transparent)]
pub(crate) struct List<T>(Option<Vec<Option<T>>>);

impl<T> List<T> {
    pub(crate) fn iter(&self) -> impl Iterator<Item = &T> {
        self.0.iter().flatten().flatten()
    }

    pub(crate) fn is_given(&self) -> bool {
        self.0.is_some()
    }
}

impl List<String> {
    /// To Go, a null among strings is an empty one.
    pub(crate) fn strings(&self) -> Vec<String> {
        self.0.iter().flatten().map(|item| item.clone().unwrap_or_default()).collect()
    }
}

impl<T> Default for List<T> {
    fn default() -> Self {
        Self(None)
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub(crate) struct Document {
    current_context: Text,
    clusters: List<Entry>,
    users: List<Entry>,
    contexts: List<Entry>,
}

/// An item of any of the three lists.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Entry {
    name: Text,
    cluster: Option<Cluster>,
    user: Option<User>,
    context: Option<Context>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Context {
    pub(crate) cluster: Text,
    pub(crate) user: Text,
    pub(crate) namespace: Text,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub(crate) struct Cluster {
    pub(crate) server: Text,
    pub(crate) tls_server_name: Text,
    pub(crate) insecure_skip_tls_verify: Option<bool>,
    pub(crate) certificate_authority: Text,
    pub(crate) certificate_authority_data: Text,
    pub(crate) proxy_url: Text,
    pub(crate) disable_compression: Option<bool>,
    pub(crate) extensions: List<Extension>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Extension {
    pub(crate) name: Text,
    pub(crate) extension: Option<Value>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub(crate) struct User {
    pub(crate) client_certificate: Text,
    pub(crate) client_certificate_data: Text,
    pub(crate) client_key: Text,
    pub(crate) client_key_data: Text,
    pub(crate) token: Text,
    #[serde(rename = "tokenFile")]
    pub(crate) token_file: Text,
    #[serde(rename = "as")]
    pub(crate) as_user: Text,
    pub(crate) as_uid: Text,
    pub(crate) as_groups: List<String>,
    pub(crate) as_user_extra: Option<HashMap<String, List<String>>>,
    pub(crate) username: Text,
    pub(crate) password: Text,
    pub(crate) auth_provider: Option<Provider>,
    pub(crate) exec: Option<Exec>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Provider {
    pub(crate) name: Text,
    config: Option<HashMap<String, Text>>,
}

impl Provider {
    /// The entries that are set.
    pub(crate) fn config(&self) -> HashMap<String, String> {
        self.config.iter().flatten().filter_map(|(key, value)| Some((key.clone(), value.owned()?))).collect()
    }
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Exec {
    pub(crate) api_version: Text,
    pub(crate) command: Text,
    pub(crate) args: List<String>,
    pub(crate) env: List<Variable>,
    pub(crate) install_hint: Text,
    pub(crate) interactive_mode: Text,
    pub(crate) provide_cluster_info: Option<bool>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Variable {
    pub(crate) name: Text,
    pub(crate) value: Text,
}

/// The documents of a YAML text. Of a key that comes twice, as after `echo current-context: x >>`, the last counts.
pub(crate) fn documents<T: DeserializeOwned>(text: &str) -> Result<Vec<T>, String> {
    // A snippet of the lines at fault may hold a token.
    let options =
        || serde_saphyr::options! { duplicate_keys: DuplicateKeyPolicy::LastWins, with_snippet: false };
    // The typed read comes first, since only it keeps `007` as text. Only the untyped one takes a key twice.
    serde_saphyr::from_multiple_with_options(text, options()).or_else(|error| {
        let untyped = serde_saphyr::from_multiple_with_options::<Value>(text, options()).ok();
        untyped.and_then(|all| serde_json::from_value(all.into()).ok()).ok_or(format!("not valid: {error}"))
    })
}

/// Several kubeconfigs as one. The first that has a name gives its whole entry.
#[derive(Default)]
pub(crate) struct Files(Vec<(PathBuf, Document)>);

impl Files {
    pub(crate) fn add(&mut self, path: &Path, text: &str) -> Result<(), String> {
        self.0.extend(documents(text)?.into_iter().map(|document| (path.to_owned(), document)));
        Ok(())
    }

    pub(crate) fn current_context(&self) -> Option<String> {
        self.0.iter().find_map(|(_, document)| document.current_context.owned())
    }

    pub(crate) fn context_names(&self) -> Vec<&str> {
        self.0.iter().flat_map(|(_, it)| it.contexts.iter()).filter_map(|entry| entry.name.get()).collect()
    }

    pub(crate) fn context(&self, name: &str) -> Option<Context> {
        self.find(|it| &it.contexts, name).map(|(_, entry)| entry.context.clone().unwrap_or_default())
    }

    /// With the file that has it.
    pub(crate) fn cluster(&self, name: &str) -> Option<(&Path, Cluster)> {
        self.find(|it| &it.clusters, name)
            .map(|(file, entry)| (file, entry.cluster.clone().unwrap_or_default()))
    }

    /// With the file that has it.
    pub(crate) fn user(&self, name: &str) -> Option<(&Path, User)> {
        self.find(|it| &it.users, name).map(|(file, entry)| (file, entry.user.clone().unwrap_or_default()))
    }

    fn find(&self, list: fn(&Document) -> &List<Entry>, name: &str) -> Option<(&Path, &Entry)> {
        self.0.iter().find_map(|(file, document)| {
            Some((&**file, list(document).iter().find(|entry| entry.name.or_empty() == name)?))
        })
    }
}
