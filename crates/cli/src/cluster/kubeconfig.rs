//! Finds and reads kubeconfigs by kubectl's rules, where those differ from `kube`'s.

use std::{
    env, fs, io,
    net::IpAddr,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, bail};
use kube::config::{Config, KubeConfigOptions, Kubeconfig};
use serde_saphyr::DuplicateKeyPolicy;

use crate::args::Connection;

/// A configuration, and where it came from.
#[derive(Clone)]
pub(super) struct Loaded {
    pub(super) config: Config,
    pub(super) context: Option<String>,
    /// For messages: `context "x" of FILE`.
    pub(super) origin: String,
}

pub(super) async fn load(flags: &Connection) -> Result<Loaded> {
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

    let wanted = flags.context.clone().filter(|name| !name.is_empty());
    let context = wanted.or_else(|| merged.as_ref()?.current_context.clone());
    let mut loaded = match (merged, context) {
        (Some(file), Some(context)) => {
            select(file, context, flags, &names).await.with_context(|| format!("kubeconfig {names}"))?
        }
        (_, None) if explicit.is_none() && env::var_os("KUBERNETES_SERVICE_HOST").is_some() => {
            let origin = "the Pod's service account".to_owned();
            let config = Config::incluster();
            let config =
                config.map_err(|error| anyhow!("no kubeconfig at {names}, and {origin}: {error}"))?;
            Loaded { config, context: None, origin }
        }
        (Some(file), None) => {
            bail!("kubeconfig {names}: it has no current-context, so give --context; {}", contexts(&file))
        }
        (None, Some(context)) => bail!("no context \"{context}\": there is no kubeconfig at {names}"),
        (None, None) => bail!("no kubeconfig at {names}; give --kubeconfig or set KUBECONFIG"),
    };

    let user = &mut loaded.config.auth_info;
    if flags.impersonate.is_some() {
        user.impersonate.clone_from(&flags.impersonate);
    }
    if !flags.impersonate_groups.is_empty() {
        user.impersonate_groups = Some(flags.impersonate_groups.clone());
    }
    // `kube` would send the file's last line break too. A 401 brings us back here, so renewal still works.
    if let Some(token) = user.token_file.as_ref().and_then(|path| fs::read_to_string(path).ok())
        && token.trim() != token
    {
        (user.token, user.token_file) = (Some(token.trim().into()), None);
    }
    Ok(loaded)
}

async fn select(file: Kubeconfig, context: String, flags: &Connection, names: &str) -> Result<Loaded> {
    let Some(entry) = file.contexts.iter().find(|entry| entry.name == context) else {
        bail!("it has no context \"{context}\"; {}", contexts(&file));
    };
    if let Some(user) = &flags.user
        && !file.auth_infos.iter().any(|entry| entry.name == *user)
    {
        bail!("it has no user \"{user}\"");
    }
    let cluster = flags.cluster.as_ref().or(entry.context.as_ref().map(|context| &context.cluster));
    let cluster = file.clusters.iter().find(|entry| Some(&entry.name) == cluster);
    let names_proxy = cluster.is_some_and(|entry| entry.cluster.iter().any(|it| it.proxy_url.is_some()));
    let options = KubeConfigOptions {
        context: Some(context.clone()),
        cluster: flags.cluster.clone(),
        user: flags.user.clone(),
    };
    let config = Config::from_custom_kubeconfig(file, &options).await;
    let mut config = config.map_err(|error| anyhow!("context \"{context}\": {error}"))?;
    // HTTPS_PROXY is not for plain HTTP, nor for this machine.
    if !names_proxy && (config.cluster_url.scheme_str() == Some("http") || is_local(&config.cluster_url)) {
        config.proxy_url = None;
    }
    Ok(Loaded { config, origin: format!("context \"{context}\" of {names}"), context: Some(context) })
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
        if let Some(server) = cluster.server.as_mut().filter(|server| !server.contains("://")) {
            let has_tls = cluster.certificate_authority.is_some()
                || cluster.certificate_authority_data.is_some()
                || cluster.insecure_skip_tls_verify == Some(true);
            server.insert_str(0, if has_tls { "https://" } else { "http://" });
        }
    }
    for user in file.auth_infos.iter_mut().filter_map(|entry| entry.auth_info.as_mut()) {
        [&mut user.client_certificate, &mut user.client_key, &mut user.token_file]
            .into_iter()
            .for_each(resolve);
        [&mut user.username, &mut user.impersonate].into_iter().for_each(unset_if_empty);
        unwrap_lines(&mut user.client_certificate_data);
        for (field, is_base64) in [(&mut user.client_key_data, true), (&mut user.token, false)] {
            let mut plain =
                field.take().map(|secret| secrecy::ExposeSecret::expose_secret(&secret).to_owned());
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
