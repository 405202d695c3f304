//! A model server with ConfigMaps and any number of Leases. In an upgrade, each request may or may not be cut.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use http::{Method, Request};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Bytes, Frame};
use kube::client::Body;
use kube_informer_model::ShardRange;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::network::{self, Reply, refuse, reset, respond};

/// The longest that a request or an answer is on its way.
pub(super) const SLOWEST: Duration = Duration::from_millis(1500);

pub(super) struct Server {
    rng: Rng,
    /// The chance that a request reaches a server that cuts.
    pub(super) cutting: f32,
    pub(super) is_stormy: bool,
    /// For each process, until when it reaches no server.
    pub(super) cut_off: HashMap<usize, Instant>,
    pub(super) objects: HashMap<String, Value>,
    /// The position of each is its resourceVersion less 2.
    events: Vec<(&'static str, Value)>,
    /// A watch from before this resourceVersion has expired.
    oldest: usize,
    leases: HashMap<String, Value>,
}

pub(super) type Shared = Arc<Mutex<Server>>;

impl Server {
    pub(super) fn new(rng: Rng, cutting: f32) -> Shared {
        let (cut_off, objects, events, leases) = Default::default();
        Arc::new(Mutex::new(Self {
            rng,
            cutting,
            is_stormy: true,
            cut_off,
            objects,
            events,
            oldest: 0,
            leases,
        }))
    }

    fn version(&self) -> usize {
        self.events.len() + 1
    }

    fn record(&mut self, event: &'static str, mut object: Value) -> Value {
        object["metadata"]["resourceVersion"] = (self.version() + 1).to_string().into();
        self.events.push((event, object.clone()));
        object
    }

    pub(super) fn put(&mut self, key: &str) {
        let ((namespace, name), uid) = (key.split_once('/').unwrap(), format!("{:032x}", self.rng.u128(..)));
        let object = match self.objects.remove(key) {
            Some(object) => self.record("MODIFIED", object),
            None => self
                .record("ADDED", json!({ "metadata": { "namespace": namespace, "name": name, "uid": uid } })),
        };
        self.objects.insert(key.to_owned(), object);
    }

    pub(super) fn delete(&mut self, key: &str) {
        self.objects.remove(key).map(|object| self.record("DELETED", object));
    }

    pub(super) fn compact(&mut self) {
        self.oldest = self.version();
    }

    fn is_cut_off(&self, process: usize) -> bool {
        self.cut_off.get(&process).is_some_and(|until| Instant::now() < *until)
    }

    fn delay(&mut self) -> Duration {
        if self.is_stormy && self.rng.u8(..12) == 0 {
            SLOWEST.mul_f32(self.rng.f32())
        } else {
            Duration::ZERO
        }
    }

    fn lease(&mut self, method: &Method, last_segment: &str, body: &[u8]) -> Reply {
        let mut sent: Value = serde_json::from_slice(body).unwrap_or_default();
        let name = sent["metadata"]["name"].as_str().unwrap_or(last_segment).to_owned();
        match (method, self.leases.get(&name)) {
            (&Method::GET, Some(stored)) => return network::json(200, stored.to_string()),
            (&Method::GET | &Method::PUT, None) => return refuse(404),
            (_, Some(stored)) if stored["metadata"] != sent["metadata"] => return refuse(409),
            _ => sent["metadata"]["resourceVersion"] = self.rng.u64(..).to_string().into(),
        }
        network::json(200, self.leases.entry(name).insert_entry(sent).get().to_string())
    }
}

pub(super) fn client(server: &Shared, process: usize) -> kube::Client {
    let server = server.clone();
    // A task, so that a request takes effect even if its sender has given up.
    let serve = move |request| tokio::spawn(serve(server.clone(), process, request));
    let serve = move |request| futures::FutureExt::map(serve(request), |reply| reply?);
    kube::Client::new(tower::service_fn(serve), "default")
}

async fn serve(server: Shared, process: usize, request: Request<Body>) -> Reply {
    let (head, body) = request.into_parts();
    let body = body.collect_bytes().await.map_err(|_| reset())?;
    let [there, back] = [(); 2].map(|()| server.lock().delay());
    sleep(there).await;
    let reply = match head.uri.path() {
        _ if server.lock().is_cut_off(process) => Err(reset()),
        path if path.contains("/leases") => {
            server.lock().lease(&head.method, path.rsplit('/').next().unwrap(), &body)
        }
        path => read(&server, process, path, head.uri.query().unwrap_or_default()),
    };
    sleep(back).await;
    reply
}

fn read(shared: &Shared, process: usize, path: &str, query: &str) -> Reply {
    let (mut server, query) =
        (shared.lock(), HashMap::<_, _>::from_iter(form_urlencoded::parse(query.as_bytes())));
    let cuts = server.rng.f32() < server.cutting;
    let shard =
        query.get("shardSelector").filter(|_| cuts).map(|it| ShardRange::parse(it).unwrap().remove(0));
    let name = query.get("fieldSelector").map(|it| it.trim_start_matches("metadata.name=").to_owned());
    let namespace = path.split('/').nth(4).map(str::to_owned);
    let matches = move |object: &Value| {
        let [its_namespace, its_name, uid] =
            ["namespace", "name", "uid"].map(|it| object["metadata"][it].as_str().unwrap());
        shard.as_ref().is_none_or(|shard| shard.matches(its_namespace, uid))
            && namespace.as_ref().is_none_or(|it| it == its_namespace)
            && name.as_ref().is_none_or(|it| it == its_name)
    };
    let Some(seconds) = query.get("timeoutSeconds").map(|it| it.parse().unwrap()) else {
        let mut items = Vec::from_iter(server.objects.iter().filter(|(_, object)| matches(object)));
        items.sort_by_key(|(key, _)| *key);
        let (items, version) =
            (Vec::from_iter(items.into_iter().map(|it| it.1)), server.version().to_string());
        return network::json(
            200,
            json!({ "metadata": { "resourceVersion": version }, "items": items }).to_string(),
        );
    };
    let from: usize = query["resourceVersion"].parse().unwrap();
    if from < server.oldest {
        return refuse(410);
    }
    let (shared, ends) = (shared.clone(), Instant::now() + Duration::from_secs(seconds));
    let events =
        futures::stream::unfold((from, shared, matches), move |(from, shared, matches)| async move {
            let lag = shared.lock().delay();
            sleep(lag + Duration::from_millis(200)).await;
            let (lines, version) = {
                let server = shared.lock();
                if server.is_cut_off(process) || Instant::now() >= ends {
                    return None;
                }
                let events = server.events[from - 1..].iter().filter(|(_, object)| matches(object));
                let line = |(event, object): &(&str, Value)| {
                    format!("{}\n", json!({ "type": event, "object": object }))
                };
                (events.map(line).collect::<String>(), server.version())
            };
            Some((Ok(Frame::data(Bytes::from(lines))), (version, shared, matches)))
        });
    respond(200, StreamBody::new(events).boxed_unsync())
}
