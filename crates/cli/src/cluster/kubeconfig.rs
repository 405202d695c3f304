//! Finds and reads kubeconfigs by kubectl's rules, where those differ from `kube`'s.

use std::{
    env, fs, io,
    net::IpAddr,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use kube::config::{Config, KubeConfigOptions, Kubeconfig, NamedCluster, NamedContext};
use secrecy::ExposeSecret;
use serde_json::json;
use serde_saphyr::DuplicateKeyPolicy;

use super::overrides::{self, given};
use crate::args::Connection;

const SERVICE_ACCOUNT_AUTHORITY: &str = "/var/run/secrets/kubernetes.io/serviceaccount/ca.crt";

/// A configuration, and where it came from.
#[derive(Clone)]
pub(super) struct Loaded {
    pub(super) config: Config,
    pub(super) context: Option<String>,
    /// For messages: `context "x" of FILE`.
    pub(super) origin: String,
}

pub(super) async fn load(flags: &Connection) -> Result<Loaded> {
    overrides::check(flags)?;
    let explicit = flags.kubeconfig.as_ref().filter(|path| !path.is_empty());
    let paths: Vec<PathBuf> = match (explicit, env::var_os("KUBECONFIG").filter(|list| !list.is_empty())) {
        (Some(path), _) => vec![path.into()],
        (None, Some(list)) => env::split_paths(&list).filter(|path| !path.as_os_str().is_empty()).collect(),
        (None, None) => env::home_dir().map(|home| home.join(".kube").join("config")).into_iter().collect(),
    };
    let names = paths.iter().map(|path| path.display().to_string()).collect::<Vec<_>>().join(", ");
    let mut merged = None::<Kubeconfig>;
    for path in &paths {
        let file = match fs::read(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound && explicit.is_none() => continue,
            bytes => bytes.map_err(Into::into).and_then(|bytes| parse(&bytes, path)),
        };
        let file = file.with_context(|| format!("kubeconfig {}", path.display()))?;
        merged = Some(merged.unwrap_or_default().merge(file)?);
    }

    let context = given(&flags.context).or_else(|| merged.as_ref()?.current_context.clone());
    let names_server = given(&flags.server).or(given(&flags.cluster)).is_some();
    let mut loaded = match (merged, context) {
        (Some(file), context) if context.is_some() || names_server => {
            select(file, context, flags, &names).await.with_context(|| format!("kubeconfig {names}"))?
        }
        (None, None) if names_server => select(Kubeconfig::default(), None, flags, &names).await?,
        (_, None) if explicit.is_none() && env::var_os("KUBERNETES_SERVICE_HOST").is_some() => {
            let origin = "the Pod's service account".to_owned();
            let config = in_cluster(flags).await;
            let config =
                config.map_err(|error| anyhow!("no kubeconfig at {names}, and {origin}: {error}"))?;
            Loaded { config, context: None, origin }
        }
        (Some(file), _) => {
            bail!("kubeconfig {names}: it has no current-context, so give --context; {}", contexts(&file))
        }
        (None, Some(context)) => bail!("no context \"{context}\": there is no kubeconfig at {names}"),
        (None, None) => bail!("no kubeconfig at {names}; give --kubeconfig or set KUBECONFIG"),
    };

    let is_encrypted = loaded.config.cluster_url.scheme_str() == Some("https");
    let user = &mut loaded.config.auth_info;
    overrides::apply_to_user(flags, user, is_encrypted)?;
    // `kube` would send the file's last line break too. A 401 brings us back here, so renewal still works.
    if let Some(token) = user.token_file.as_ref().and_then(|path| fs::read_to_string(path).ok())
        && token.trim() != token
    {
        (user.token, user.token_file) = (Some(token.trim().into()), None);
    }
    // `kube` panics on a token that no header can hold.
    if let Some(token) = user.token.as_ref().map(|token| token.expose_secret().trim().to_owned()) {
        ensure!(
            !token.contains(char::is_control),
            "{}: the token has a line break or a control character",
            loaded.origin
        );
        user.token = Some(token.into());
    }
    Ok(loaded)
}

async fn in_cluster(flags: &Connection) -> Result<Config> {
    let own = Config::incluster()?;
    if !overrides::changes_tls(flags) {
        return Ok(own);
    }
    let cluster =
        json!({"server": own.cluster_url.to_string(), "certificate-authority": SERVICE_ACCOUNT_AUTHORITY});
    let file = serde_json::from_value(json!({"clusters": [{"name": "", "cluster": cluster}]}))?;
    let mut config = select(file, None, flags, "").await?.config;
    (config.auth_info, config.default_namespace, config.proxy_url) =
        (own.auth_info, own.default_namespace, None);
    Ok(config)
}

/// Puts the context's cluster and user, or those that the flags name, together.
async fn select(
    file: Kubeconfig,
    context: Option<String>,
    flags: &Connection,
    names: &str,
) -> Result<Loaded> {
    let mut chosen = match &context {
        None => Default::default(),
        Some(name) => match file.contexts.iter().find(|entry| entry.name == *name) {
            Some(entry) => entry.context.clone().unwrap_or_default(),
            None => bail!("it has no context \"{name}\"; {}", contexts(&file)),
        },
    };
    if let Some(user) = given(&flags.user) {
        ensure!(file.auth_infos.iter().any(|entry| entry.name == user), "no user \"{user}\"");
        chosen.user = Some(user);
    }
    let [named, server] = [&flags.cluster, &flags.server].map(given);
    chosen.cluster = named.clone().unwrap_or(chosen.cluster);
    let mut origin = match &context {
        Some(context) => format!("context \"{context}\" of {names}"),
        None if named.is_some() => format!("cluster \"{}\" of {names}", chosen.cluster),
        None => "--server".to_owned(),
    };
    let mut cluster = match file.clusters.iter().find(|entry| entry.name == chosen.cluster) {
        Some(entry) => entry.cluster.clone().unwrap_or_default(),
        None if server.is_some() && named.is_none() => Default::default(),
        None => bail!("no cluster \"{}\"", chosen.cluster),
    };
    overrides::apply_to_cluster(flags, &mut cluster);
    let names_proxy = cluster.proxy_url.is_some();
    let subject = match (&server, &context) {
        (Some(_), _) => "--server".to_owned(),
        (None, Some(context)) => format!("context \"{context}\""),
        (None, None) => format!("cluster \"{}\"", chosen.cluster),
    };
    if server.is_some() && origin != subject {
        origin = format!("{subject} and {origin}");
    }

    let file = Kubeconfig {
        clusters: vec![NamedCluster {
            name: chosen.cluster.clone(),
            cluster: Some(cluster),
            ..Default::default()
        }],
        contexts: vec![NamedContext { context: Some(chosen), ..Default::default() }],
        current_context: Some(String::new()),
        ..file
    };
    let config = Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await;
    let mut config = config.map_err(|error| anyhow!("{subject}: {}", super::describe(&error)))?;
    ensure!(
        config.root_cert.as_ref().is_none_or(|roots| !roots.is_empty()),
        "{subject}: the certificate authority holds no PEM certificate"
    );
    // HTTPS_PROXY is not for plain HTTP, nor for this machine.
    if !names_proxy && (config.cluster_url.scheme_str() == Some("http") || is_local(&config.cluster_url)) {
        config.proxy_url = None;
    }
    Ok(Loaded { config, origin, context })
}

fn is_local(url: &http::Uri) -> bool {
    let host = url.host().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}

fn contexts(file: &Kubeconfig) -> String {
    let names: Vec<_> = file.contexts.iter().map(|entry| &*entry.name).collect();
    if names.is_empty() { "it has no contexts at all".into() } else { format!("it has {}", names.join(", ")) }
}

fn parse(bytes: &[u8], path: &Path) -> Result<Kubeconfig> {
    let mut file = first_document(&decode(bytes)?)?;
    let path = std::path::absolute(path)?;
    let folder = path.parent().unwrap_or(&path);
    let resolve = |field: &mut Option<String>| {
        unset_if_empty(field);
        *field = field.take().map(|name| folder.join(name).to_string_lossy().into_owned());
    };
    let unwrap_lines = |field: &mut Option<String>| {
        field.iter_mut().for_each(|base64| base64.retain(|c| !c.is_ascii_whitespace()));
        unset_if_empty(field);
    };

    (file.kind, file.api_version) = (None, None);
    unset_if_empty(&mut file.current_context);
    for context in file.contexts.iter_mut().filter_map(|entry| entry.context.as_mut()) {
        unset_if_empty(&mut context.namespace);
    }
    for cluster in file.clusters.iter_mut().filter_map(|entry| entry.cluster.as_mut()) {
        resolve(&mut cluster.certificate_authority);
        unwrap_lines(&mut cluster.certificate_authority_data);
        [&mut cluster.server, &mut cluster.proxy_url, &mut cluster.tls_server_name]
            .into_iter()
            .for_each(unset_if_empty);
    }
    for user in file.auth_infos.iter_mut().filter_map(|entry| entry.auth_info.as_mut()) {
        [&mut user.client_certificate, &mut user.client_key, &mut user.token_file]
            .into_iter()
            .for_each(resolve);
        [&mut user.username, &mut user.impersonate].into_iter().for_each(unset_if_empty);
        unwrap_lines(&mut user.client_certificate_data);
        for (field, is_base64) in [(&mut user.client_key_data, true), (&mut user.token, false)] {
            let mut plain = field.take().map(|secret| secret.expose_secret().to_owned());
            if is_base64 {
                unwrap_lines(&mut plain)
            } else {
                unset_if_empty(&mut plain)
            }
            *field = plain.map(Into::into);
        }
        if let Some(exec) = &mut user.exec
            && exec.command.as_ref().is_some_and(|command| command.contains(std::path::is_separator))
        {
            resolve(&mut exec.command);
        }
    }
    Ok(file)
}

fn first_document(text: &str) -> Result<Kubeconfig> {
    // A snippet of the lines at fault may hold a token.
    let options =
        || serde_saphyr::options! { duplicate_keys: DuplicateKeyPolicy::LastWins, with_snippet: false };
    match serde_saphyr::from_multiple_with_options(text, options()) {
        Ok(documents) => Ok(documents.into_iter().next().unwrap_or_default()),
        Err(error) => {
            // kubectl takes a key twice, as after `echo current-context: x >>`. Only an untyped read does here.
            let untyped = serde_saphyr::from_str_with_options::<serde_json::Value>(text, options()).ok();
            untyped
                .and_then(|it| serde_json::from_value(it).ok())
                .ok_or_else(|| anyhow!("not valid: {error}"))
        }
    }
}

/// kubectl writes `""` for what is not set.
fn unset_if_empty(field: &mut Option<String>) {
    field.take_if(|value| value.is_empty());
}

fn decode(bytes: &[u8]) -> Result<String> {
    let utf16 = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        let (pairs, odd) = rest.as_chunks();
        let text = char::decode_utf16(pairs.iter().copied().map(unit)).collect::<Result<String, _>>();
        text.ok().filter(|_| odd.is_empty()).context("not valid UTF-16")
    };
    match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => Ok(str::from_utf8(rest).context("not valid UTF-8")?.into()),
    }
}
