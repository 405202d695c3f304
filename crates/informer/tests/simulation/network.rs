//! The model server's HTTP: it routes a process's requests, delays or fails them, and answers lists.

use std::fmt::Write;
use std::io;
use std::time::Duration;

use http::header::CONTENT_TYPE;
use http::{Request, Response};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::Bytes;
use kube::client::Body;
use tokio::time::Instant;

use crate::coverage::Case;
use crate::objects::{Kind, NAMESPACE, Object, Objects, SELECTOR, name_of};
use crate::watch::Watch;
use crate::world::{Shared, World, ticks, wait};
use crate::{lease, ledger};

pub(crate) type Reply = io::Result<Response<UnsyncBoxBody<Bytes, io::Error>>>;

pub(crate) fn client(world: &Shared, process: usize) -> kube::Client {
    let world = world.clone();
    kube::Client::new(tower::service_fn(move |request| serve(world.clone(), process, request)), NAMESPACE)
}

pub(crate) fn respond(code: u16, body: UnsyncBoxBody<Bytes, io::Error>) -> Reply {
    Ok(Response::builder().status(code).header(CONTENT_TYPE, "application/json").body(body).unwrap())
}

pub(crate) fn json(code: u16, body: impl Into<Bytes>) -> Reply {
    respond(code, Full::new(body.into()).map_err(|never| match never {}).boxed_unsync())
}

pub(crate) fn status(code: u16, reason: &str) -> String {
    format!(
        r#"{{"kind":"Status","status":"Failure","code":{code},"reason":"{reason}","message":"{reason}"}}"#
    )
}

pub(crate) fn refuse(code: u16, reason: &str) -> Reply {
    json(code, status(code, reason))
}

pub(crate) fn reset() -> io::Error {
    io::ErrorKind::ConnectionReset.into()
}

/// What a list or a watch asks for.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Query {
    /// Set for a watch.
    pub(crate) timeout: Option<Duration>,
    pub(crate) from: Option<u32>,
    pub(crate) selects: bool,
    name: Option<usize>,
    /// A limit of one. Without a name, it only asks for the resourceVersion.
    single: bool,
}

impl Query {
    fn parse(query: &str) -> Result<Self, String> {
        let mut parsed = Self::default();
        for (parameter, value) in form_urlencoded::parse(query.as_bytes()) {
            match (&*parameter, &*value) {
                ("timeoutSeconds", seconds) => parsed.timeout = seconds.parse().ok().map(Duration::from_secs),
                ("resourceVersion", version) => parsed.from = version.parse().ok(),
                ("labelSelector", SELECTOR) => parsed.selects = true,
                ("fieldSelector", fields) if fields.starts_with("metadata.name=") => {
                    parsed.name = fields.split_once('=').map(|(_, name)| name_of(name));
                }
                ("limit", limit) => parsed.single = limit == "1",
                ("watch" | "allowWatchBookmarks" | "sendInitialEvents" | "resourceVersionMatch", _) => {}
                _ => return Err(format!("the model does not know {parameter}={value}")),
            }
        }
        match parsed.timeout.is_none() && parsed.from.is_some() {
            true => Err(format!("promise 5: the list {query} is not a consistent read")),
            false => Ok(parsed),
        }
    }

    pub(crate) fn matches(&self, object: &Object) -> bool {
        !(self.selects && object.hidden) && self.name.is_none_or(|name| name == object.name)
    }
}

async fn serve(world: Shared, process: usize, request: Request<Body>) -> Reply {
    let Some(kind) = request.uri().path().rsplit('/').next().and_then(Kind::served_as) else {
        return lease::serve(world, process, request).await;
    };
    let query = Query::parse(request.uri().query().unwrap_or_default()).map_err(|why| {
        world.lock().fail(why);
        reset()
    })?;
    let (fate, version, objects) = {
        let mut world = world.lock();
        let fate = fate(&mut world, process, kind, &query);
        world.trace(format_args!("process {process} asks for {kind:?}s, {query:?}: {fate:?}"));
        let objects = world.server.now(kind).map(|object| object.filter(|object| query.matches(object)));
        (fate, world.server.version, objects)
    };
    let asked = Instant::now();
    match fate {
        Fate::Answered(delay) => wait(delay).await,
        Fate::Refused(code) => return refuse(code, "InternalError"),
        Fate::Lost(delay) => {
            wait(delay).await;
            return Err(reset());
        }
    }
    if query.timeout.is_some() {
        return Watch::open(world, process, kind, query, (version, objects));
    }
    match query.name {
        Some(_) if kind != Kind::App => {}
        Some(name) => ledger::answered(&mut world.lock(), process, name, objects[name], asked),
        None if query.single => return list(kind, version, &Objects::default()),
        None if kind == Kind::App => ledger::listed(&mut world.lock(), process, &objects),
        None => {}
    }
    list(kind, version, &objects)
}

#[derive(Debug)]
enum Fate {
    /// With the state at the time of the request, but only after this long.
    Answered(Duration),
    Refused(u16),
    /// The connection breaks after this long.
    Lost(Duration),
}

fn fate(world: &mut World, process: usize, kind: Kind, query: &Query) -> Fate {
    let process = &mut world.processes[process];
    let cut_off_for = process.cut_off_until.saturating_duration_since(Instant::now());
    let link = &mut process.links[kind as usize];
    let fate = match query.name {
        _ if !cut_off_for.is_zero() => Fate::Lost(cut_off_for * link.rng.u32(..2)),
        Some(_) if !world.stormy => Fate::Answered(Duration::ZERO),
        Some(name) => {
            let rng = &mut process.records[name].rng;
            match rng.u8(..10) {
                0 => Fate::Refused(500),
                1 => Fate::Lost(ticks(rng.u32(..10))),
                2..=4 => Fate::Answered(ticks(rng.u32(..30))),
                _ => Fate::Answered(Duration::ZERO),
            }
        }
        None if link.refusals > 0 => {
            link.refusals -= 1;
            Fate::Refused(if link.rng.bool() { 500 } else { 503 })
        }
        None => Fate::Answered(link.lag * link.rng.u32(..2) / 2),
    };
    world
        .coverage
        .count_if(query.name.is_some() && !matches!(fate, Fate::Answered(_)), Case::ConfirmationFailed);
    world.coverage.count_if(matches!(fate, Fate::Refused(_)), Case::ServerError);
    fate
}

fn list(kind: Kind, version: u32, objects: &Objects) -> Reply {
    let mut body = String::with_capacity(1024);
    let _ = write!(body, r#"{{"kind":"List","metadata":{{"resourceVersion":"{version}"}},"items":["#);
    for (position, object) in objects.iter().flatten().enumerate() {
        body.push_str(if position == 0 { "" } else { "," });
        object.write_json(kind, &mut body);
    }
    json(200, body + "]}")
}
