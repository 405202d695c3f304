//! The model server's HTTP: it routes a process's requests, delays or fails its reads, and answers lists and gets.

use std::fmt::Write;
use std::io;
use std::time::Duration;

use http::header::{ACCEPT, CONTENT_TYPE};
use http::{Method, Request, Response};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::Bytes;
use kube::client::Body;
use tokio::time::Instant;

use crate::coverage::Case;
use crate::objects::{Kind, NAMES, NAMESPACES, Object, Objects, name_of};
use crate::query::Query;
use crate::watch::Watch;
use crate::world::{Shared, World, ticks, wait};
use crate::{lease, ledger, protobuf, reports, writes};

pub(crate) type Reply = io::Result<Response<UnsyncBoxBody<Bytes, io::Error>>>;

pub(crate) fn client(world: &Shared, process: usize) -> kube::Client {
    let world = world.clone();
    kube::Client::new(tower::service_fn(move |request| route(world.clone(), process, request)), NAMESPACES[0])
}

pub(crate) fn respond(code: u16, body: UnsyncBoxBody<Bytes, io::Error>) -> Reply {
    Ok(Response::builder().status(code).header(CONTENT_TYPE, "application/json").body(body).unwrap())
}

pub(crate) fn json(code: u16, body: impl Into<Bytes>) -> Reply {
    respond(code, Full::new(body.into()).map_err(|never| match never {}).boxed_unsync())
}

pub(crate) fn status(code: u16) -> String {
    let reason = match code {
        403 => "Forbidden",
        404 => "NotFound",
        409 => "Conflict",
        410 => "Expired",
        _ => "InternalError",
    };
    format!(
        r#"{{"kind":"Status","status":"Failure","code":{code},"reason":"{reason}","message":"{reason}"}}"#
    )
}

pub(crate) fn refuse(code: u16) -> Reply {
    json(code, status(code))
}

pub(crate) fn reset() -> io::Error {
    io::ErrorKind::ConnectionReset.into()
}

pub(crate) async fn lose(delay: Duration) -> Reply {
    wait(delay).await;
    Err(reset())
}

async fn route(world: Shared, process: usize, request: Request<Body>) -> Reply {
    let (head, body) = request.into_parts();
    let body = body.collect_bytes().await.map_err(|_| reset())?;
    let path = head.uri.path().split_once("/v1").map_or("", |(_, rest)| rest);
    let (namespace, plural, name) = match path.split('/').skip(1).collect::<Vec<&str>>()[..] {
        ["namespaces", namespace, plural, ref rest @ ..] => (Some(namespace), plural, rest.first().copied()),
        [plural] => (None, plural, None),
        // Discovery, which is asked only about a kind that is missing.
        _ => return refuse(404),
    };
    match Kind::served_as(plural) {
        None if plural == "leases" => lease::serve(world, process, head.method, body).await,
        None if Instant::now() < world.lock().processes[process].cut_off_until => Err(reset()),
        None => reports::serve_event(&mut world.lock(), &head.method, body),
        Some(_) if head.method != Method::GET => {
            writes::serve(world, process, name.map(name_of), &body).await
        }
        Some(kind) => {
            let mut query =
                Query::parse(kind, namespace, head.uri.query().unwrap_or_default()).map_err(|why| {
                    world.lock().fail(why);
                    reset()
                })?;
            query.name = query.name.or(name.map(name_of));
            let response = read(world.clone(), process, query, name.is_some()).await?;
            let accepted = head.headers.get(ACCEPT).map_or("", |types| types.to_str().unwrap());
            // Not if only metadata is asked for.
            if response.status() != 200 || accepted.split(',').next() != Some(protobuf::CONTENT_TYPE) {
                return Ok(response);
            }
            world.lock().coverage.count(Case::Protobuf);
            let transcode = move |json: Bytes| Bytes::from(protobuf::transcode(&json, kind.type_meta()));
            let body = response.into_body().map_frame(move |frame| frame.map_data(transcode));
            Ok(Response::builder()
                .header(CONTENT_TYPE, protobuf::CONTENT_TYPE)
                .body(body.boxed_unsync())
                .unwrap())
        }
    }
}

async fn read(world: Shared, process: usize, query: Query, is_get: bool) -> Reply {
    let (fate, version, objects) = {
        let mut world = world.lock();
        let fate = fate(&mut world, process, &query);
        world.trace(format_args!("process {process} asks for {query:?}: {fate:?}"));
        world.hash([process, query.kind as usize, query.link()]);
        let version = query.token.map_or(world.server.version, |(version, _)| version);
        (fate, version, world.server.at(query.kind, version).map(|it| it.filter(|it| query.matches(it))))
    };
    let asked = Instant::now();
    match fate {
        Fate::Answered(delay) => wait(delay).await,
        Fate::Refused(code) => return refuse(code),
        Fate::Lost(delay) => return lose(delay).await,
    }
    if query.timeout.is_some() {
        return Watch::open(world, process, query, (version, objects));
    }
    let (world, (body, is_last)) = (&mut *world.lock(), page(&query, version, &objects));
    match query.name {
        Some(name) if is_get => {
            world.coverage.count(Case::GetByName);
            return get(query.kind, name, objects[name]);
        }
        Some(name) if query.kind == Kind::App && query.selects() == world.plan.selects => {
            ledger::answered(world, process, name, objects[name], asked);
        }
        None if is_last => ledger::listed(world, process, &query, &objects),
        _ => {}
    }
    world.coverage.count_if(query.token.is_some(), Case::LaterPage);
    json(200, body)
}

#[derive(Debug)]
enum Fate {
    /// With the state at the time of the request, but only after this long.
    Answered(Duration),
    Refused(u16),
    /// The connection breaks after this long.
    Lost(Duration),
}

fn fate(world: &mut World, process: usize, query: &Query) -> Fate {
    let refusal = world.refusal(process, query.kind, query.namespace);
    let is_expired = query.token.is_some_and(|(version, _)| version < world.server.oldest);
    let process = &mut world.processes[process];
    let cut_off_for = process.cut_off_until.saturating_duration_since(Instant::now());
    let link = &mut process.links[query.link()];
    let fate = match (refusal, query.name) {
        _ if !cut_off_for.is_zero() => Fate::Lost(cut_off_for * link.rng.u32(..2)),
        (Some(code), _) => Fate::Refused(code),
        (_, Some(_)) if !world.stormy => Fate::Answered(Duration::ZERO),
        (_, Some(name)) => {
            let rng = &mut process.rngs[name];
            match rng.u8(..10) {
                0 => Fate::Refused(500),
                1 => Fate::Lost(ticks(rng.u32(..10))),
                2..=4 => Fate::Answered(ticks(rng.u32(..30))),
                _ => Fate::Answered(Duration::ZERO),
            }
        }
        _ if is_expired || (query.token.is_some() && world.stormy && link.rng.u8(..16) == 0) => {
            Fate::Refused(410)
        }
        _ if link.refusals > 0 => {
            link.refusals -= 1;
            Fate::Refused(if link.rng.bool() { 500 } else { 503 })
        }
        _ => Fate::Answered(link.lag * link.rng.u32(..2) / 2),
    };
    match fate {
        Fate::Answered(_) => return fate,
        _ if query.name.is_some() => world.coverage.count(Case::ConfirmationFailed),
        Fate::Refused(403) => world.coverage.count(Case::Forbidden),
        Fate::Refused(404) => world.coverage.count(Case::MissingKind),
        Fate::Refused(410) => world.coverage.count(Case::ExpiredPage),
        Fate::Refused(_) => world.coverage.count(Case::ServerError),
        Fate::Lost(_) => {}
    }
    process.last_refused = Some(Instant::now());
    fate
}

/// One page of a list, and whether it is the last.
fn page(query: &Query, version: u32, objects: &Objects) -> (String, bool) {
    let mut rest = objects[query.token.map_or(0, |(_, next)| next)..].iter().flatten();
    let mut items = String::with_capacity(1024);
    for object in rest.by_ref().take(query.limit.unwrap_or(usize::MAX)) {
        items.push_str(if items.is_empty() { "" } else { "," });
        object.write_json(query.kind, &mut items);
    }
    let (next, mut metadata) = (rest.next(), format!(r#""resourceVersion":"{version}""#));
    if let Some(next) = next {
        let _ = write!(metadata, r#","continue":"{version}-{}""#, next.name);
    }
    (format!(r#"{{"kind":"List","metadata":{{{metadata}}},"items":[{items}]}}"#), next.is_none())
}

fn get(kind: Kind, name: usize, object: Option<Object>) -> Reply {
    let (name, plural) = (NAMES[name], kind.plural());
    match object {
        Some(object) => json(200, object.json(kind)),
        None => json(
            404,
            format!(
                r#"{{"kind":"Status","status":"Failure","code":404,"reason":"NotFound","message":"{plural} \"{name}\" not found","details":{{"name":"{name}","kind":"{plural}"}}}}"#
            ),
        ),
    }
}
