//! From an HTTP request to the code that answers it.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::StreamExt;
use futures::stream::BoxStream;
use http::header::{CONTENT_TYPE, RETRY_AFTER};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, Limited, StreamBody};
use hyper::body::{Frame, Incoming};

use super::failure::{Failure, Outcome};
use super::object::Form;
use super::resource::{ACCESS_REVIEWS, Resource};
use super::{Shared, State, act, builtin, discovery, list, watch};
use crate::fault::Effect;
use crate::request::Target;
use crate::{Request, Verb};

type Body = UnsyncBoxBody<Bytes, Infallible>;
type Response = http::Response<Body>;

const MAX_BODY: usize = 3 << 20;
const JSON: &str = "application/json";

pub(super) async fn answer(shared: &Arc<Shared>, request: http::Request<Incoming>) -> io::Result<Response> {
    let mut lost = false;
    let response = try_answer(shared, request, &mut lost).await.unwrap_or_else(|failure| {
        let mut response = whole(failure.code, JSON, failure.status().to_string());
        if let Some(seconds) = failure.details["retryAfterSeconds"].as_u64() {
            response.headers_mut().insert(RETRY_AFTER, seconds.into());
        }
        response
    });
    if lost { Err(io::ErrorKind::ConnectionAborted.into()) } else { Ok(response) }
}

pub(super) fn unauthorized() -> Response {
    whole(401, JSON, Failure::new(401, "Unauthorized").status().to_string())
}

async fn try_answer(
    shared: &Arc<Shared>,
    request: http::Request<Incoming>,
    lost: &mut bool,
) -> Outcome<Response> {
    let (head, body) = request.into_parts();
    let request = Request::parse(&head).ok_or_else(Failure::not_allowed)?;
    shared.gateway.log(&request);
    let too_large = |_| Failure::new(413, format!("Request entity too large: limit is {MAX_BODY}"));
    let body = Limited::new(body, MAX_BODY).collect().await.map_err(too_large)?.to_bytes();

    let cleared = shared.gateway.faults_cleared.notified();
    let fault = shared.gateway.fault_for(&request);
    let mut lag = Duration::ZERO;
    match fault {
        Some((Effect::Status(code), wait)) => return Err(Failure::injected(code, wait, &request)),
        Some((Effect::Expired, _)) if request.verb == Verb::List => return Err(list::expired_token()),
        Some((Effect::Expired, _)) => {
            return Ok(streamed(watch::failed(&Failure::new(410, "too old resource version"))));
        }
        Some((Effect::Conflict, _)) => return Err(super::injected::overtaken(&request)),
        Some((Effect::LostAnswer, _)) => *lost = true,
        Some((Effect::Stall, _)) => cleared.await,
        Some((Effect::Lag(delay), _)) => lag = delay,
        None => {}
    }

    let mut state = shared.state.lock();
    let Some(target) = &request.target else { return describe(&state, &request) };
    let in_version = |known: &Resource| known.group == target.group && known.version == target.version;
    let Some(resource) = state.store.find(|known| in_version(known) && known.plural == target.plural) else {
        if builtin::is_left_out(&target.group, &target.plural) {
            return Err(Failure::unimplemented(request.path()));
        }
        let built_in = state.store.find(|known| in_version(known) && !known.custom).is_some();
        return if built_in { Err(Failure::no_such_resource()) } else { Ok(page_not_found()) };
    };
    if resource.needs_webhook {
        return Err(Failure::unimplemented("conversion webhooks"));
    }
    if resource.id == ACCESS_REVIEWS && request.verb != Verb::Create {
        return Err(Failure::not_allowed());
    }
    check_path(&resource, target, request.verb)?;
    let form = negotiate(&request)?;
    match request.verb {
        Verb::List => Ok(whole(200, JSON, list::list(&state, &request, &resource, form)?)),
        Verb::Watch => {
            drop(state);
            watch::watch(shared, &request, resource, form, lag).map(streamed)
        }
        _ => {
            let answer = act::act(&mut state, &request, &resource, form, &body);
            state.collect_garbage();
            answer.map(|(code, body)| whole(code, JSON, body))
        }
    }
}

fn describe(state: &State, request: &Request) -> Outcome<Response> {
    if request.verb != Verb::Get {
        return Err(Failure::not_allowed());
    }
    Ok(match (request.path(), discovery::describe(&state.store, request.path())) {
        (_, Some(document)) => whole(200, JSON, document.to_string()),
        ("/healthz" | "/livez" | "/readyz", _) => whole(200, "text/plain; charset=utf-8", "ok".into()),
        ("/openapi/v2", _) => {
            let (content_type, document) =
                discovery::open_api_v2(request.header("accept").unwrap_or_default());
            whole(200, content_type, document.into())
        }
        (path @ "/metrics", _) => return Err(Failure::unimplemented(path)),
        _ => page_not_found(),
    })
}

fn check_path(resource: &Resource, target: &Target, verb: Verb) -> Outcome<()> {
    let needs_namespace = resource.namespaced && target.namespace.is_none();
    if (target.namespace.is_some() && !resource.namespaced) || (needs_namespace && target.name.is_some()) {
        return Err(Failure::no_such_resource());
    }
    match target.subresource.as_deref() {
        Some("status") if !resource.has_status => Err(Failure::no_such_resource()),
        Some("scale") if resource.scale.is_none() => Err(Failure::no_such_resource()),
        Some("status" | "scale") if matches!(verb, Verb::Create | Verb::Delete) => {
            Err(Failure::not_allowed())
        }
        Some(other) if !matches!(other, "status" | "scale") => {
            Err(Failure::unimplemented(format_args!("the {other} subresource of {}", resource.id)))
        }
        _ if needs_namespace && !matches!(verb, Verb::List | Verb::Watch) => Err(Failure::not_allowed()),
        _ => Ok(()),
    }
}

/// The first of the accepted types that the server can give. It gives only JSON.
fn negotiate(request: &Request) -> Outcome<Form> {
    let accept = request.header("accept").filter(|accept| !accept.is_empty()).unwrap_or(JSON);
    let collection = request.verb == Verb::List || (request.verb == Verb::Delete && request.name().is_none());
    let partial = if collection { "PartialObjectMetadataList" } else { "PartialObjectMetadata" };
    for offer in accept.split(',') {
        let mut parts = offer.split(';').map(str::trim);
        if !matches!(parts.next(), Some(JSON | "application/*" | "*/*")) {
            continue;
        }
        match parts.find_map(|part| part.strip_prefix("as=")) {
            None => return Ok(Form::Whole),
            Some(wanted) if wanted == partial => return Ok(Form::Metadata),
            Some(wanted) if wanted.starts_with("PartialObjectMetadata") => {
                return Err(Failure::new(406, format!("this request takes as={partial}, not as={wanted}")));
            }
            Some(_) => {}
        }
    }
    Err(Failure::new(406, format!("the embedded API server answers only in {JSON}, not in {accept}")))
}

/// An unknown group is answered in plain text, not with a Status.
fn page_not_found() -> Response {
    whole(404, "text/plain; charset=utf-8", "404 page not found\n".into())
}

fn whole(code: u16, content_type: &'static str, body: String) -> Response {
    respond(code, content_type, Full::new(body.into()).boxed_unsync())
}

fn streamed(lines: BoxStream<'static, String>) -> Response {
    respond(200, JSON, StreamBody::new(lines.map(|line| Ok(Frame::data(Bytes::from(line))))).boxed_unsync())
}

fn respond(code: u16, content_type: &'static str, body: Body) -> Response {
    let mut response = Response::new(body);
    *response.status_mut() = code.try_into().unwrap_or(http::StatusCode::INTERNAL_SERVER_ERROR);
    response.headers_mut().insert(CONTENT_TYPE, http::HeaderValue::from_static(content_type));
    response
}
