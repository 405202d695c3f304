//! `auth-provider: oidc`. A refresh token may be good only once, so the next one must reach the kubeconfig.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, SystemTime};

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use http::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE};
use http::{Request, StatusCode, Uri};
use http_body_util::{BodyExt, Limited};
use parking_lot::Mutex;
use serde_json::Value;

use super::Credentials;
use crate::authorization::{basic, bearer};
use crate::error::{Error, Kind, Result};
use crate::kubeconfig::Store;
use crate::route::{Route, authorities_in};
use crate::settings::Settings;
use crate::text::{self, line};
use crate::transport::Transport;
use crate::url::{is_encrypted, is_loopback, origin_of};
use crate::{proxy, redirect};

/// A token is renewed this long before it expires.
const MARGIN: Duration = Duration::from_secs(10);
const DISCOVERY_TIMEOUT: Duration = Duration::from_secs(25);
/// An issuer that answers late has used up the token all the same.
const EXCHANGE_TIMEOUT: Duration = Duration::from_secs(300);
const EXIT_TIMEOUT: Duration = Duration::from_secs(30);
const ANSWER_LIMIT: usize = 1 << 20;

type Entry = HashMap<String, String>;

/// For a refresh token that is spent and could not be replaced where it is written, the one that is good.
/// Locked from before one is spent until the next is saved.
static UNSAVED: Mutex<BTreeMap<String, String>> = Mutex::new(BTreeMap::new());

/// Waits for any new tokens to be saved, and keeps more from being asked for until the result is dropped. An exit
/// between spending one and saving the next would lock the user out.
pub fn finish_saving() -> impl Sized {
    let saved = UNSAVED.try_lock_for(EXIT_TIMEOUT);
    if saved.is_none() {
        tracing::warn!("the OIDC issuer has not answered; if it has used up the refresh token, log in again");
    }
    saved
}

/// The entry's `id-token`, if that is still good.
pub(super) fn unexpired(entry: &Entry) -> Result<Option<Credentials>> {
    let credentials =
        entry.get("id-token").filter(|it| !it.is_empty()).map(|it| from_token(it)).transpose()?;
    Ok(credentials.filter(|it| it.expires.is_none_or(|at| at > SystemTime::now())))
}

fn from_token(token: &str) -> Result<Credentials> {
    let expiry = || {
        let claims = BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?.trim_end_matches('=')).ok()?;
        let expiry = serde_json::from_slice::<Value>(&claims).ok()?.get("exp")?.to_string();
        let seconds = Duration::try_from_secs_f64(expiry.trim_matches('"').parse().ok()?).ok()?;
        SystemTime::UNIX_EPOCH.checked_add(seconds.saturating_sub(MARGIN))
    };
    Ok(Credentials { authorization: Some(bearer(token)?), identity: None, expires: expiry() })
}

pub(super) fn refresh(settings: &Settings) -> Result<Credentials> {
    let in_file = |error: std::io::Error| {
        let file = settings.user.as_ref().map(|user| user.file.display().to_string()).unwrap_or_default();
        Error::credentials(format!("cannot save new OIDC tokens to {file}, so none were asked for: {error}"))
    };
    let store = settings.user.as_ref().map(Store::open).transpose().map_err(in_file)?;
    let entry = match &store {
        Some(store) => store.read().map_err(in_file)?,
        None => settings.config.auth_info.auth_provider.clone().unwrap_or_default().config,
    };
    if let Some(credentials) = unexpired(&entry)? {
        return Ok(credentials);
    }
    let field = |name: &str| {
        let missing = || format!("the OIDC id-token has expired and there is no {name}; log in again");
        entry.get(name).filter(|value| !value.is_empty()).ok_or_else(|| Error::credentials(missing()))
    };
    let (written, issuer, client) = (field("refresh-token")?, field("idp-issuer-url")?, field("client-id")?);
    let failed =
        |error: Error| Error::credentials(format!("cannot renew the OIDC token at {issuer}: {error}"));
    let endpoint = apart(|| token_endpoint(&entry, issuer))?.map_err(failed)?;
    store.iter().try_for_each(Store::rehearse).map_err(in_file)?;

    let mut unsaved = UNSAVED.lock();
    let good = unsaved.get(written).unwrap_or(written).clone();
    let answer = apart(|| exchange(&entry, &endpoint, client, &good))?.map_err(failed)?;
    let token = |name: &str| answer[name].as_str().filter(|token| !token.is_empty());
    let next = token("refresh_token").unwrap_or(&good);
    let mut values = vec![("refresh-token", next)];
    values.extend(token("id_token").map(|token| ("id-token", token)));
    let why_not = match store.map(|store| store.save(&values)) {
        Some(saved) => saved.err().map(|error| error.to_string()),
        None => Some("the Config does not say which file it is from".to_owned()),
    };
    match why_not.filter(|_| next != written) {
        None => drop(unsaved.remove(written)),
        Some(why) => {
            if unsaved.insert(written.clone(), next.to_owned()).is_none() {
                tracing::warn!(
                    "the new OIDC refresh token is not saved, and kubectl may need a new login: {why}"
                );
            }
        }
    }
    let missing = || failed(Error::credentials("its answer has no id_token; log in with the scope openid"));
    from_token(token("id_token").ok_or_else(missing)?)
}

async fn token_endpoint(entry: &Entry, issuer: &str) -> Result<Uri> {
    let url = format!("{}/.well-known/openid-configuration", issuer.trim().trim_end_matches('/'));
    let first: Uri = url.parse().map_err(|_| Error::config("that is not a URL"))?;
    let (status, answer) = call(entry, Request::get(&first), String::new()).await?;
    let endpoint = answer["token_endpoint"].as_str().and_then(|url| url.parse::<Uri>().ok());
    endpoint.ok_or_else(|| Error::config(format!("its discovery gives {status}, and no token_endpoint")))
}

/// Issuers differ in whether the client names itself in a header or in the form, so both are tried.
async fn exchange(entry: &Entry, endpoint: &Uri, client: &str, refresh_token: &str) -> Result<Value> {
    let secret = entry.get("client-secret").map_or("", String::as_str);
    let escaped = |text: &str| form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>();
    let grant = format!("grant_type=refresh_token&refresh_token={}", escaped(refresh_token));
    let post = || Request::post(endpoint).header(CONTENT_TYPE, "application/x-www-form-urlencoded");

    let in_header = post().header(AUTHORIZATION, basic(&escaped(client), &escaped(secret)));
    let (mut status, mut answer) = call(entry, in_header, grant.clone()).await?;
    if status.is_client_error() {
        let secret =
            if secret.is_empty() { String::new() } else { format!("&client_secret={}", escaped(secret)) };
        (status, answer) =
            call(entry, post(), format!("{grant}&client_id={}{secret}", escaped(client))).await?;
    }
    if status.is_success() && answer["error"].is_null() {
        return Ok(answer);
    }
    let words =
        ["error", "error_description"].map(|field| answer[field].as_str().unwrap_or_default()).join(" ");
    let words = [refresh_token, secret]
        .iter()
        .filter(|it| !it.is_empty())
        .fold(words, |all, it| all.replace(it, "…"));
    let way_out = if status.is_client_error() { "; log in again" } else { "" };
    Err(Error::credentials(format!("{}{way_out}", line(&format!("{status} {words}")))))
}

/// Gives the answer's JSON, or null. A request with a body follows a redirect only on the same server.
async fn call(entry: &Entry, request: http::request::Builder, body: String) -> Result<(StatusCode, Value)> {
    let given = |name: &str| entry.get(name).map(String::as_str).filter(|value| !value.is_empty());
    let name = "idp-certificate-authority";
    let authority =
        text::pem(name, given("idp-certificate-authority-data"), given(name)).map_err(Error::config)?;
    let authorities = authority.as_deref().map(authorities_in).transpose().map_err(Error::config)?;
    let request = request.header(ACCEPT, "application/json").body(());
    let (mut head, ()) = request.map_err(|error| Error::config(error.to_string()))?.into_parts();
    let asking = async {
        for _ in 0..10 {
            // Whoever could change the answer to discovery would be sent the refresh token.
            if !is_encrypted(&head.uri) && !is_loopback(&head.uri) {
                return Err(Error::config(format!(
                    "{} is not encrypted; use https://",
                    origin_of(&head.uri)
                )));
            }
            let (server, authorities) = (head.uri.clone(), authorities.clone());
            let proxy = proxy::by_environment(&server)?;
            let transport = Transport::new(Route { server, proxy, authorities, ..Route::default() })?;
            let response =
                transport.send(Request::from_parts(head.clone(), body.clone().into_bytes().into())).await?;
            let next = redirect::target(&head.method, &head.uri, &response)?;
            if let Some(next) =
                next.filter(|next| body.is_empty() || redirect::is_same_server(&head.uri, next))
            {
                head.uri = next;
                continue;
            }
            let (status, answer) = (response.status(), Limited::new(response.into_body(), ANSWER_LIMIT));
            let answer =
                answer.collect().await.map_err(|error| Error::below_http(error, Kind::Disconnected))?;
            return Ok((status, serde_json::from_slice(&answer.to_bytes()).unwrap_or_default()));
        }
        Err(Error::config("it redirects without end"))
    };
    let timeout = if body.is_empty() { DISCOVERY_TIMEOUT } else { EXCHANGE_TIMEOUT };
    let silent = || Error::new(Kind::Unreachable, format!("no answer within {timeout:?}"));
    tokio::time::timeout(timeout, asking).await.unwrap_or_else(|_| Err(silent()))
}

/// Blocks on a runtime of its own, which nothing cancels, and whose clock no test has paused.
pub(super) fn apart<T: Send, F: Future<Output = T>>(work: impl FnOnce() -> F + Send) -> Result<T> {
    let run = || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let outcome = runtime.block_on(work());
        runtime.shutdown_background();
        Ok(outcome)
    };
    let outcome = std::thread::scope(|scope| scope.spawn(run).join());
    let outcome = outcome.unwrap_or_else(|_| Err(std::io::Error::other("the provider panicked")));
    outcome.map_err(|error| Error::credentials(error.to_string()))
}
