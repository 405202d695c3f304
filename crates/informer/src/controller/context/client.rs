//! The client of one reconcile: it writes only while we lead, and keeps the answers to its writes.

#[path = "writes.rs"]
mod journal;
mod target;

use std::sync::Arc;

use http::{Method, Request, Response};
use http_body_util::{BodyExt, Full};
use kube_informer_connect::{Body, Connection};
use tower::BoxError;

pub(super) use self::journal::{Journal, note};
use self::target::Target;
use crate::election::Leadership;
use crate::error::{Error, ErrorKind};

/// What all the clients of a controller have in common.
pub(super) struct Clients {
    pub(super) connection: Connection,
    pub(super) field_manager: Option<Arc<str>>,
    pub(super) leadership: Option<Leadership>,
}

impl Clients {
    pub(super) fn client(self: &Arc<Self>, journal: Option<Arc<Journal>>) -> kube::Client {
        let clients = self.clone();
        let send = tower::service_fn(move |request: Request<kube::client::Body>| {
            let (clients, journal) = (clients.clone(), journal.clone());
            async move { clients.send(request, journal.as_deref()).await }
        });
        kube::Client::new(send, self.connection.default_namespace())
    }

    async fn send(
        &self,
        request: Request<kube::client::Body>,
        journal: Option<&Journal>,
    ) -> Result<Response<Body>, BoxError> {
        match &self.leadership {
            _ if request.method().is_safe() => {
                self.connection.request(request, self.field_manager.as_deref()).await
            }
            None => self.write(request, journal).await,
            Some(leadership) => {
                leadership.while_leading(self.write(request, journal)).await.unwrap_or_else(|| {
                    Err(Error::new(
                        ErrorKind::Stopped,
                        "this replica is not the leader, and so does not write",
                    )
                    .into())
                })
            }
        }
    }

    async fn write(
        &self,
        request: Request<kube::client::Body>,
        journal: Option<&Journal>,
    ) -> Result<Response<Body>, BoxError> {
        let target = Target::of(request.uri().path());
        let kept = journal.zip(target);
        let (method, options) = (request.method().clone(), request.body().try_clone());
        let is_dry = is_dry_run(request.uri().query().unwrap_or_default().to_owned(), &method, options).await;
        let response = self.connection.request(request, self.field_manager.as_deref()).await?;
        let Some((journal, target)) = kept.filter(|_| response.status().is_success() && !is_dry) else {
            return Ok(response);
        };
        let (head, body) = response.into_parts();
        let answer = body.collect().await?.to_bytes();
        journal.add(method, target, answer.clone());
        Ok(Response::from_parts(head, Full::new(answer).map_err(BoxError::from).boxed_unsync()))
    }
}

/// A delete may have its options in its body.
async fn is_dry_run(query: String, method: &Method, body: Option<kube::client::Body>) -> bool {
    if form_urlencoded::parse(query.as_bytes()).any(|(name, _)| name == "dryRun") {
        return true;
    }
    let Some(body) = body.filter(|_| method == Method::DELETE) else { return false };
    let options =
        serde_json::from_slice::<serde_json::Value>(&body.collect_bytes().await.unwrap_or_default());
    options.is_ok_and(|options| options["dryRun"].get(0).is_some())
}
