//! An API server for one type that only hands out canned bytes, and so costs next to nothing.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::{Arc, Mutex, MutexGuard};

use bytes::Bytes;
use futures::stream::{self, BoxStream, StreamExt};
use http::{Request, Response};
use http_body::Frame;
use http_body_util::StreamBody;
use kube::Resource;
use kube_informer::{Cluster, InformerBuilder};
use serde::de::DeserializeOwned;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};

/// As HTTP/2 frames a response.
const FRAME: usize = 16 * 1024;

type Body = StreamBody<BoxStream<'static, Result<Frame<Bytes>, Infallible>>>;

#[derive(Clone)]
pub(crate) enum Answer {
    List(Bytes),
    Forbidden,
    Never,
}

/// By namespace, with "" for all of them. One without an answer is empty.
#[derive(Default)]
struct State {
    answers: HashMap<String, Answer>,
    watches: HashMap<String, UnboundedSender<Bytes>>,
}

#[derive(Clone, Default)]
pub(crate) struct Server(Arc<Mutex<State>>);

impl Server {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().expect("nothing panics under this lock")
    }

    pub(crate) fn informer<K>(&self) -> InformerBuilder<K>
    where
        K: Resource<DynamicType = ()> + DeserializeOwned + Send + Sync + 'static,
    {
        let server = self.clone();
        let service = tower::service_fn(move |request| {
            let response = server.respond(&request);
            async move {
                match response {
                    Some(response) => Ok::<_, Infallible>(response),
                    None => std::future::pending().await,
                }
            }
        });
        Cluster::from_client(kube::Client::new(service, "default")).informer().streaming_list(false)
    }

    pub(crate) fn answer(&self, namespace: &str, answer: Answer) {
        self.state().answers.insert(namespace.to_owned(), answer);
    }

    pub(crate) fn watches(&self) -> usize {
        self.state().watches.len()
    }

    pub(crate) fn send(&self, namespace: &str, events: Bytes) {
        let watch = self.state().watches[namespace].clone();
        frames(events).for_each(|frame| watch.send(frame).expect("the watch is open"));
    }

    fn respond(&self, request: &Request<kube::client::Body>) -> Option<Response<Body>> {
        let (path, query) = (request.uri().path(), request.uri().query().unwrap_or_default());
        let namespace = path.split_once("/namespaces/").and_then(|(_, rest)| rest.split_once('/'));
        let namespace = namespace.map_or("", |(namespace, _)| namespace);
        let mut state = self.state();
        let (code, chunks) = match state.answers.get(namespace).cloned() {
            Some(Answer::Never) => return None,
            Some(Answer::Forbidden) => (403, stream::iter([Bytes::from("it is forbidden")]).boxed()),
            _ if query.contains("watch=true") => {
                let (sender, mut events) = unbounded_channel();
                state.watches.insert(namespace.to_owned(), sender);
                (200, stream::poll_fn(move |context| events.poll_recv(context)).boxed())
            }
            Some(Answer::List(list)) => (200, stream::iter(frames(list)).boxed()),
            None => (200, stream::iter([list(1, [])]).boxed()),
        };
        let body = StreamBody::new(chunks.map(|chunk| Ok(Frame::data(chunk))).boxed());
        Response::builder().status(code).header("content-type", "application/json").body(body).ok()
    }
}

fn frames(bytes: Bytes) -> impl Iterator<Item = Bytes> {
    (0..bytes.len()).step_by(FRAME).map(move |start| bytes.slice(start..bytes.len().min(start + FRAME)))
}

/// It decodes as any type that needs only metadata. An empty namespace is none.
pub(crate) fn object(namespace: &str, number: usize, version: usize) -> String {
    let scope = if namespace.is_empty() { String::new() } else { format!(r#""namespace":"{namespace}","#) };
    let identity = format!(r#""name":"object-{number}","uid":"{namespace}-{number}""#);
    let labels = format!(r#""labels":{{"node":"node-{}"}}"#, number % 100);
    format!(r#"{{"metadata":{{{scope}{identity},"resourceVersion":"{version}",{labels}}}}}"#)
}

pub(crate) fn list(version: usize, objects: impl IntoIterator<Item = String>) -> Bytes {
    let items = objects.into_iter().collect::<Vec<String>>().join(",");
    format!(r#"{{"metadata":{{"resourceVersion":"{version}"}},"items":[{items}]}}"#).into()
}

pub(crate) fn events(kind: &str, objects: impl IntoIterator<Item = String>) -> Bytes {
    let event = |object| format!("{{\"type\":\"{kind}\",\"object\":{object}}}\n");
    objects.into_iter().map(event).collect::<String>().into()
}

/// A list of this many objects, all at one version.
pub(crate) fn filled(namespace: &str, objects: usize, version: usize) -> Answer {
    Answer::List(list(version, (0..objects).map(|number| object(namespace, number, version))))
}

pub(crate) fn namespaces(count: usize) -> Vec<String> {
    (0..count).map(|number| format!("team-{number}")).collect()
}
