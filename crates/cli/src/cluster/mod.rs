//! Reaching the cluster that the flags name, and asking it what it has.

mod discovery;
mod flags;

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
pub(crate) use flags::given;
use http::StatusCode;
use http::header::ACCEPT;
use http_body_util::BodyExt;
use kube::client::Body;
use kube_informer::Cluster;
use kube_informer_connect::{Kind, describe_causes, sources_up_to};
use kube_informer_model::FieldSelector;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::de::{DeserializeOwned, IgnoredAny};
use tokio::time::{Instant, sleep, timeout_at};
use xxhash_rust::xxh3::xxh3_128;

use crate::args::{Connection, UsageError};
use crate::state::ClusterId;
use crate::stderr::say;

/// How long the server gets for a first answer, so that "no server" is reported within 10 seconds.
const FIRST_ANSWER_TIMEOUT: Duration = Duration::from_secs(7);
/// This much later, it must have begun to answer for each type.
const LIST_ALLOWANCE: Duration = Duration::from_secs(2);
/// What a type still gets when discovery has used up that time.
const LEAST_LIST_TIMEOUT: Duration = Duration::from_secs(3);
const RESENDS: u32 = 4;

pub(crate) struct ApiServer {
    pub(crate) cluster: Cluster,
    connection: kube_informer_connect::Connection,
    pub(crate) address: String,
    origin: String,
    authority: String,
    connected: Instant,
    request_timeout: Duration,
}

/// Why a request gave no document.
struct Failure {
    code: Option<StatusCode>,
    words: String,
}

impl ApiServer {
    /// Reads the kubeconfig and runs its credential plugin, which may wait for the user.
    pub(crate) async fn connect(flags: &Connection) -> Result<Self> {
        let request_timeout =
            flags.request_timeout.filter(|limit| !limit.is_zero()).unwrap_or(FIRST_ANSWER_TIMEOUT);
        let connection =
            kube_informer_connect::Connection::from_kubeconfig(flags::for_kubeconfig(flags)?).await?;
        let settings = connection.settings().context("the connection has no settings")?;
        ensure!(
            settings.config.auth_info.impersonate.is_some()
                || (flags.impersonate_groups.is_empty() && given(&flags.impersonate_uid).is_none()),
            UsageError("--as-group and --as-uid need --as".into())
        );
        connection.ready().await.with_context(|| settings.origin.clone())?;
        let authority =
            settings.config.root_cert.as_ref().map(|roots| format!("{:032x}", xxh3_128(&roots.concat())));
        Ok(Self {
            cluster: Cluster::on(connection.clone()),
            connection,
            address: settings.address(),
            origin: settings.origin,
            authority: authority.unwrap_or_default(),
            connected: Instant::now(),
            request_timeout,
        })
    }

    /// What tells this cluster from others.
    pub(crate) async fn identity(&self) -> Result<ClusterId> {
        let path = "/api/v1/namespaces/kube-system";
        let uid = match self.get_despite_throttling::<serde_json::Value>(path, "application/json").await {
            Ok(namespace) => namespace["metadata"]["uid"].as_str().map(String::from),
            Err(Failure { code: Some(StatusCode::FORBIDDEN | StatusCode::NOT_FOUND), .. }) => None,
            Err(failure) => return Err(self.blame(&failure.words)),
        };
        Ok(ClusterId { uid, address: self.address.clone(), authority: self.authority.clone() })
    }

    /// Whether the server leaves even the cheapest list of a collection unanswered. A long list may take long to
    /// begin, above all with a selector, but one object without a selector does not. An error status is an answer.
    pub(crate) async fn is_stalled(&self, collection: &str) -> bool {
        let deadline =
            (self.connected + self.request_timeout + LIST_ALLOWANCE).max(Instant::now() + LEAST_LIST_TIMEOUT);
        let path = format!("{collection}?limit=1");
        timeout_at(deadline, self.get_once::<IgnoredAny>(&path, "application/json")).await.is_err()
    }

    pub(crate) async fn forbids_watching_namespace(&self, name: &str) -> bool {
        let path = format!("/api/v1/namespaces?fieldSelector=metadata.name%3D{name}");
        let list = self.get::<IgnoredAny>(&path, "application/json", Duration::from_secs(2)).await;
        list.is_err_and(|failure| failure.code == Some(StatusCode::FORBIDDEN))
    }

    /// The uid of the object with this name, or nothing if there is none. `None` if the server does not soon say.
    pub(crate) async fn uid_of(&self, collection: &str, name: &str) -> Option<String> {
        const METADATA: &str =
            "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";
        let selector = format!("metadata.name={}", FieldSelector::escape(name));
        let path = format!("{collection}?fieldSelector={}", utf8_percent_encode(&selector, NON_ALPHANUMERIC));
        let list = self.get::<serde_json::Value>(&path, METADATA, Duration::from_secs(2)).await.ok()?;
        let found =
            list["items"].as_array().into_iter().flatten().find(|item| item["metadata"]["name"] == name);
        Some(found.and_then(|item| item["metadata"]["uid"].as_str()).unwrap_or_default().to_owned())
    }

    /// An error that also says which server it was, and why that one.
    pub(crate) fn blame(&self, words: &str) -> anyhow::Error {
        anyhow!("{words} (server {}, from {})", self.address, self.origin)
    }

    /// Fetches a small document, trying again while the server says that it is busy.
    async fn get<T: DeserializeOwned>(
        &self,
        path: &str,
        accept: &str,
        limit: Duration,
    ) -> Result<T, Failure> {
        // A login is no slowness of the server's. If it fails, so does the request.
        let _ = self.connection.ready().await;
        let deadline = Instant::now() + limit;
        let mut outcome =
            Failure { code: None, words: format!("GET {path}: no answer within {} s", limit.as_secs_f32()) };
        let attempts = async {
            loop {
                match self.get_once(path, accept).await {
                    Err(failure) if failure.is_busy() => outcome = failure,
                    done => return done,
                }
                sleep(Duration::from_secs(1)).await;
            }
        };
        let done = timeout_at(deadline, attempts).await;
        done.unwrap_or(Err(outcome))
    }

    /// As [`Self::get`], but a server that sheds load is there, so it is waited for.
    async fn get_despite_throttling<T: DeserializeOwned>(
        &self,
        path: &str,
        accept: &str,
    ) -> Result<T, Failure> {
        loop {
            match self.get(path, accept, self.request_timeout).await {
                Err(Failure { code: Some(StatusCode::TOO_MANY_REQUESTS), words }) => {
                    say(format!("waiting for {}: {words}", self.address));
                }
                done => return done,
            }
        }
    }

    async fn get_once<T: DeserializeOwned>(&self, path: &str, accept: &str) -> Result<T, Failure> {
        let broken =
            |error: &(dyn std::error::Error + 'static)| Failure { code: None, words: describe(error) };
        let mut resends = 0;
        let response = loop {
            let request = http::Request::get(path).header(ACCEPT, accept).body(Body::empty());
            match self.connection.send(request.map_err(|error| broken(&error))?).await {
                Ok(response) => break response,
                // A server closes the connection after a 401, under the requests that share it.
                Err(error) if error.kind != Kind::Credentials && resends < RESENDS => resends += 1,
                Err(error) => return Err(broken(&error)),
            }
        };
        let code = response.status();
        tracing::debug!("GET {path}: {code}");
        let body = response
            .into_body()
            .collect()
            .await
            .map_err(|error| broken(&self.connection.explain(error)))?
            .to_bytes();
        let words = if code.is_success() {
            match serde_json::from_slice(&body) {
                Ok(document) => return Ok(document),
                Err(_) => format!("its answer to GET {path} is not that of a Kubernetes API server"),
            }
        } else {
            let status = serde_json::from_slice::<serde_json::Value>(&body).unwrap_or_default();
            let text = String::from_utf8_lossy(&body);
            let message: String =
                status["message"].as_str().unwrap_or(text.trim()).chars().take(500).collect();
            format!("GET {path}: {code}: {message}")
        };
        Err(Failure { code: Some(code), words })
    }
}

impl Failure {
    fn is_busy(&self) -> bool {
        self.code.is_some_and(|code| code == StatusCode::TOO_MANY_REQUESTS || code.is_server_error())
    }
}

/// An error and its causes on one line, without the repeats that wrappers make.
pub(crate) fn describe(error: &(dyn std::error::Error + 'static)) -> String {
    // These only put the name of their variant before their source.
    let is_wrapper = |cause: &&(dyn std::error::Error + 'static)| {
        matches!(
            cause.downcast_ref(),
            Some(kube::Error::Api(_) | kube::Error::Service(_) | kube::Error::Auth(_))
        )
    };
    describe_causes(sources_up_to::<kube_informer::Error>(error).filter(|cause| !is_wrapper(cause)))
}
