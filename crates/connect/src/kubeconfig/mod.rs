//! Finds the kubeconfig and chooses from it, by kubectl's rules.

mod cluster;
mod edit;
mod file;
mod flags;
mod kuberc;
mod store;
mod user;

use std::path::{Path, PathBuf};
use std::{env, io};

use self::cluster::Server;
use self::file::Files;
pub use self::flags::Flags;
pub(crate) use self::store::Store;
use crate::cleartext::{is_anonymous, withhold};
use crate::error::{Error, Result};
use crate::settings::{Settings, StoredUser};
use crate::text::{self, describe};
use crate::url::is_encrypted;

/// Reads files, and so may block. With `earlier`, it stays with that context and that identity, whatever
/// `kubectl config` has done since.
pub(crate) fn load(flags: &Flags, earlier: Option<&Settings>) -> Result<Settings> {
    let mut settings = find(flags, earlier).map_err(Error::config)?;
    if let Some(earlier) = earlier {
        let (now, before) = (&mut settings.config.auth_info, earlier.config.auth_info.clone());
        // As after a logout. The server would answer the anonymous with 403, and that asks for no further reading.
        if is_anonymous(now) && !is_anonymous(&before) {
            return Err(Error::config(format!(
                "{} has no credentials any more; log in again",
                settings.origin
            )));
        }
        (now.impersonate, now.impersonate_uid) = (before.impersonate, before.impersonate_uid);
        now.impersonate_groups = before.impersonate_groups;
        now.impersonate_user_extra = before.impersonate_user_extra;
    }
    Ok(settings)
}

fn find(flags: &Flags, earlier: Option<&Settings>) -> Result<Settings, String> {
    let paths: Vec<PathBuf> = match (&flags.kubeconfig, env::var_os("KUBECONFIG").filter(|it| !it.is_empty()))
    {
        (Some(path), _) => vec![path.clone()],
        (None, Some(list)) => env::split_paths(&list).filter(|path| !path.as_os_str().is_empty()).collect(),
        (None, None) => env::home_dir().map(|home| home.join(".kube").join("config")).into_iter().collect(),
    };
    let names = paths.iter().map(|path| path.display().to_string()).collect::<Vec<String>>().join(", ");
    let is_in_pod = flags.kubeconfig.is_none() && env::var_os("KUBERNETES_SERVICE_HOST").is_some();
    let is_named = env::var_os("KUBECONFIG").is_some_and(|list| !list.is_empty());
    let is_closed = |error: &io::Error| {
        matches!(error.kind(), io::ErrorKind::PermissionDenied | io::ErrorKind::NotADirectory)
    };
    let mut files: Option<Files> = None;
    for path in &paths {
        let added = match text::read(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound && flags.kubeconfig.is_none() => continue,
            // A container's user often has a home that it cannot enter.
            Err(error) if is_in_pod && !is_named && is_closed(&error) => continue,
            Err(error) => Err(error.to_string()),
            Ok(text) => files.get_or_insert_default().add(path, &text),
        };
        added.map_err(|error| format!("kubeconfig {}: {error}", path.display()))?;
    }

    let context = match earlier {
        Some(earlier) => earlier.context.clone(),
        None => flags.context.clone().or_else(|| files.as_ref()?.current_context()),
    };
    let names_server = flags.server.is_some() || flags.cluster.is_some();
    let user = earlier.and_then(|earlier| Some(&*earlier.user.as_ref()?.name));
    let way_out =
        |command: &'static str, program: &'static str| if flags.of_command { command } else { program };
    match (files, context) {
        (Some(files), context) if context.is_some() || names_server => {
            select(&files, context, user, flags, &names)
                .map_err(|error| format!("kubeconfig {names}: {error}"))
        }
        (None, None) if names_server => select(&Files::default(), None, None, flags, &names),
        (_, None) if is_in_pod => {
            in_pod(flags).map_err(|error| format!("no kubeconfig at {names}, and {POD}: {error}"))
        }
        (Some(files), _) => {
            let way_out = way_out("give --context", "choose one with kubectl config use-context");
            Err(format!("kubeconfig {names}: it has no current-context, so {way_out}; {}", contexts(&files)))
        }
        (None, Some(context)) => Err(format!("no context \"{context}\": there is no kubeconfig at {names}")),
        (None, None) => {
            Err(format!("no kubeconfig at {names}; {}set KUBECONFIG", way_out("give --kubeconfig or ", "")))
        }
    }
}

const POD: &str = "the Pod's service account";

fn in_pod(flags: &Flags) -> Result<Settings, String> {
    let mut config = kube::Config::incluster().map_err(|error| describe(&error))?;
    config.default_namespace = config.default_namespace.trim().to_owned();
    config.tls_server_name = flags.tls_server_name.clone();
    if flags.insecure_skip_tls_verify || flags.certificate_authority.is_some() {
        config.accept_invalid_certs = flags.insecure_skip_tls_verify;
        (config.root_cert, config.root_cert_file) =
            (None, flags.certificate_authority.clone().map(Into::into));
    }
    let is_withheld = finish(&mut config, flags)?;
    Ok(Settings { origin: POD.to_owned(), is_withheld, ..Settings::of_program(config) })
}

/// Puts the context's cluster and user, or those that the flags name, together.
fn select(
    files: &Files,
    context: Option<String>,
    earlier_user: Option<&str>,
    flags: &Flags,
    names: &str,
) -> Result<Settings, String> {
    let missing = |name: &str| format!("it has no context \"{name}\"; {}", contexts(files));
    let chosen = context.as_ref().map(|name| files.context(name).ok_or_else(|| missing(name)));
    let chosen = chosen.transpose()?.unwrap_or_default();

    let user_name = flags.user.as_deref().or(earlier_user);
    let user_name = user_name.unwrap_or(chosen.user.or_empty());
    let user = files.user(user_name);
    if user.is_none() && (flags.user.is_some() || earlier_user.is_some()) {
        return Err(format!("no user \"{user_name}\""));
    }
    let cluster_name = flags.cluster.as_deref().unwrap_or(chosen.cluster.or_empty());
    let (cluster_file, cluster) = match files.cluster(cluster_name) {
        Some(found) => found,
        None if flags.server.is_some() && flags.cluster.is_none() => (Path::new(""), Default::default()),
        None => return Err(format!("no cluster \"{cluster_name}\"")),
    };

    let entry = match &context {
        Some(context) => Some(format!("context \"{context}\"")),
        None => flags.cluster.as_ref().map(|name| format!("cluster \"{name}\"")),
    };
    let (subject, origin) = match (entry, flags.server.is_some()) {
        (Some(entry), false) => (entry.clone(), format!("{entry} of {names}")),
        (Some(entry), true) => ("--server".to_owned(), format!("--server and {entry} of {names}")),
        (None, _) => ("--server".to_owned(), "--server".to_owned()),
    };
    let assemble = || {
        let Server { mut config, for_plugin } = Server::read(&cluster, cluster_file, flags)?;
        chosen.namespace.get().unwrap_or("default").clone_into(&mut config.default_namespace);
        if let Some((file, user)) = &user {
            user::apply(user, file, for_plugin, &mut config.auth_info);
        }
        let is_withheld = finish(&mut config, flags)?;
        config.proxy_url = cluster::proxy(&cluster, &config.cluster_url)?;
        Ok::<_, String>((config, is_withheld))
    };
    let (config, is_withheld) = assemble().map_err(|error| format!("{subject}: {error}"))?;
    Ok(Settings {
        config,
        is_withheld,
        origin,
        context,
        user: user.map(|(file, _)| StoredUser { file: file.to_owned(), name: user_name.to_owned() }),
        proxy_by_environment: cluster.proxy_url.get().is_none(),
    })
}

/// Tells whether credentials were withheld.
fn finish(config: &mut kube::Config, flags: &Flags) -> Result<bool, String> {
    if !flags.of_command {
        config.apply_debug_overrides();
    }
    user::apply_flags(&mut config.auth_info, flags);
    let is_withheld = !is_encrypted(&config.cluster_url) && withhold(config);
    user::settle(&mut config.auth_info, flags)?;
    Ok(is_withheld)
}

fn contexts(files: &Files) -> String {
    match files.context_names().join(", ") {
        names if names.is_empty() => "it has no contexts at all".to_owned(),
        names => format!("it has {names}"),
    }
}
