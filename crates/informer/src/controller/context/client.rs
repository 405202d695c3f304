//! The client of one reconcile: it writes only while we lead, and logs its writes.

use std::pin::pin;
use std::sync::Arc;

use bytes::Bytes;
use http::{Method, Request, Response};
use http_body_util::{BodyExt, Full};
use kube::core::Status;
use kube_informer_connect::{Body, Connection};
use tower::BoxError;

use super::target::Target;
use super::writes::WriteLog;
use crate::election::Leadership;
use crate::error::{Error, ErrorKind};

/// What all the clients of a controller have in common.
pub(in crate::controller) struct Clients {
    pub(in crate::controller) connection: Connection,
    pub(in crate::controller) field_manager: Option<Arc<str>>,
    pub(in crate::controller) leadership: Option<Leadership>,
}

/// For the helpers' own requests. A `kube::Client` for each reconcile would cost a queue and a task.
#[derive(Clone, Copy)]
pub(in crate::controller) struct Sender<'a> {
    clients: &'a Clients,
    log: Option<&'a WriteLog>,
}

impl Sender<'_> {
    /// Gives the body of a success. Errors are those that a `kube::Client` would give.
    pub(in crate::controller) async fn send(self, request: Request<Vec<u8>>) -> Result<Bytes, kube::Error> {
        let exchange = async {
            let (head, body) = self.clients.send(request.map(Into::into), self.log).await?.into_parts();
            Ok::<_, BoxError>((head.status, body.collect().await?.to_bytes()))
        };
        // Boxed, or a reconcile's future would be large, and nested deeply.
        let (code, body) = Box::pin(exchange)
            .await
            .map_err(|error| error.downcast().map_or_else(kube::Error::Service, |error| *error))?;
        if code.is_success() {
            return Ok(body);
        }
        let of_a_proxy =
            |_| Status::failure(String::from_utf8_lossy(&body).trim(), "").with_code(code.as_u16());
        Err(kube::Error::Api(serde_json::from_slice(&body).unwrap_or_else(of_a_proxy).boxed()))
    }
}

impl Clients {
    pub(super) fn sender<'a>(&'a self, log: Option<&'a WriteLog>) -> Sender<'a> {
        Sender { clients: self, log }
    }

    /// For the controller's own writes, which belong to no reconcile.
    pub(in crate::controller) fn unlogged_sender(&self) -> Sender<'_> {
        self.sender(None)
    }

    /// Only for a reconcile that asks for one. Reconciles cannot share it: nothing else tells whose write a request is,
    /// since it may come from any task, and a `kube::Client` does not show whether a clone of it is still around.
    pub(super) fn client(self: &Arc<Self>, log: Option<Arc<WriteLog>>) -> kube::Client {
        let clients = self.clone();
        let send = tower::service_fn(move |request: Request<kube::client::Body>| {
            let (clients, log) = (clients.clone(), log.clone());
            async move { clients.send(request, log.as_deref()).await }
        });
        kube::Client::new(send, self.connection.default_namespace())
    }

    async fn send(
        &self,
        request: Request<kube::client::Body>,
        log: Option<&WriteLog>,
    ) -> Result<Response<Body>, BoxError> {
        if request.method().is_safe() {
            let response = self.connection.request(request, None).await;
            let has_failed = !response.as_ref().is_ok_and(|response| !response.status().is_server_error());
            log.into_iter().for_each(|log| log.read(has_failed));
            return response;
        }
        let writing = pin!(self.write(request, log));
        let Some(leadership) = &self.leadership else { return writing.await };
        leadership.while_leading(writing).await.unwrap_or_else(|| {
            Err(Error::new(ErrorKind::Stopped, "this replica is not the leader, and so does not write")
                .into())
        })
    }

    /// The write is logged before it is sent, and counts as unanswered however this ends early.
    async fn write(
        &self,
        request: Request<kube::client::Body>,
        log: Option<&WriteLog>,
    ) -> Result<Response<Body>, BoxError> {
        let method = request.method().clone();
        let is_dry = is_dry_run(request.uri().query().unwrap_or_default())
            || (method == Method::DELETE && has_dry_run_option(request.body().try_clone()).await);
        let target = Target::of(request.uri().path()).filter(|_| !is_dry);
        let entry = log.zip(target).map(|(log, target)| (log, log.sending(method, target)));
        let response = self.connection.request(request, self.field_manager.as_deref()).await?;
        // After a 5xx the write may have been done all the same.
        let Some((log, entry)) = entry.filter(|_| !response.status().is_server_error()) else {
            return Ok(response);
        };
        if !response.status().is_success() {
            log.refused(entry);
            return Ok(response);
        }
        let (head, body) = response.into_parts();
        let answer = body.collect().await?.to_bytes();
        log.answered(entry, answer.clone());
        Ok(Response::from_parts(head, Full::new(answer).map_err(BoxError::from).boxed_unsync()))
    }
}

fn is_dry_run(query: &str) -> bool {
    form_urlencoded::parse(query.as_bytes()).any(|(name, _)| name == "dryRun")
}

/// A delete may have its options in its body.
async fn has_dry_run_option(body: Option<kube::client::Body>) -> bool {
    let Some(body) = body else { return false };
    let options =
        serde_json::from_slice::<serde_json::Value>(&body.collect_bytes().await.unwrap_or_default());
    options.is_ok_and(|options| options["dryRun"].get(0).is_some())
}
