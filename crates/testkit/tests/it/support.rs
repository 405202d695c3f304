//! A raw HTTP view of a server: the tests are about bytes that a typed client would hide.

use std::time::Duration;

use http_body_util::BodyExt;
use kube::Client;
use kube::client::Body;
use kube_informer_testkit::Server;
use serde_json::{Value, json};

pub(crate) const TEST_TIMEOUT: Duration = Duration::from_secs(90);
pub(crate) const MERGE: &str = "application/merge-patch+json";
pub(crate) const STRATEGIC: &str = "application/strategic-merge-patch+json";
pub(crate) const APPLY: &str = "application/apply-patch+yaml";
pub(crate) const STREAMING: &str =
    "sendInitialEvents=true&resourceVersionMatch=NotOlderThan&allowWatchBookmarks=true";

#[derive(Clone)]
pub(crate) struct Http(Client);

#[derive(Debug)]
pub(crate) struct Reply {
    pub(crate) code: u16,
    pub(crate) headers: http::HeaderMap,
    /// A body that is not JSON is a string.
    pub(crate) body: Value,
}

impl Reply {
    #[track_caller]
    pub(crate) fn ok(self) -> Value {
        assert!(self.code < 300, "{}: {}", self.code, self.body);
        self.body
    }

    #[track_caller]
    pub(crate) fn fails(self, code: u16, reason: &str) -> Value {
        assert_eq!((self.code, self.body["reason"].as_str()), (code, Some(reason)), "{}", self.body);
        self.body
    }
}

impl Http {
    pub(crate) fn new(mut config: kube::Config) -> Self {
        config.default_retry = false;
        Self(config.try_into().unwrap())
    }

    pub(crate) async fn open(
        &self,
        method: &str,
        path: &str,
        header: (&str, &str),
        body: String,
    ) -> kube::Result<http::Response<Body>> {
        let request = http::Request::builder().method(method).uri(path).header(header.0, header.1);
        self.0.send(request.body(body.into_bytes().into()).unwrap()).await
    }

    pub(crate) async fn call(&self, method: &str, path: &str, header: (&str, &str), body: String) -> Reply {
        let (head, body) = self.open(method, path, header, body).await.unwrap().into_parts();
        let bytes = body.collect_bytes().await.unwrap();
        let body = serde_json::from_slice(&bytes).unwrap_or_else(|_| String::from_utf8_lossy(&bytes).into());
        Reply { code: head.status.as_u16(), headers: head.headers, body }
    }

    pub(crate) async fn send(&self, method: &str, path: &str, body: &Value) -> Reply {
        self.call(method, path, ("content-type", "application/json"), body.to_string()).await
    }

    pub(crate) async fn get(&self, path: &str) -> Reply {
        self.get_as(path, "application/json").await
    }

    /// Waits out the 429 of a watch cache that is still filling.
    pub(crate) async fn get_as(&self, path: &str, accept: &str) -> Reply {
        loop {
            let reply = self.call("GET", path, ("accept", accept), String::new()).await;
            if !reply.body["message"].as_str().is_some_and(|message| message.contains("initializing")) {
                return reply;
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }

    pub(crate) async fn post(&self, path: &str, object: Value) -> Reply {
        self.send("POST", path, &object).await
    }

    pub(crate) async fn patch(&self, path: &str, content_type: &str, patch: Value) -> Reply {
        self.call("PATCH", path, ("content-type", content_type), patch.to_string()).await
    }

    pub(crate) async fn apply(&self, path: &str, manager: &str, object: Value) -> Reply {
        self.patch(&format!("{path}?fieldManager={manager}"), APPLY, object).await
    }

    pub(crate) async fn delete(&self, path: &str) -> Reply {
        self.send("DELETE", path, &json!({})).await
    }

    /// Asks until the answer is as wanted, for what a real control plane does in its own time.
    pub(crate) async fn until(&self, path: &str, wanted: impl Fn(&Reply) -> bool) -> Value {
        let deadline = std::time::Instant::now() + TEST_TIMEOUT;
        loop {
            let reply = self.get(path).await;
            if wanted(&reply) {
                return reply.body;
            }
            assert!(std::time::Instant::now() < deadline, "{path} stays {}", reply.body);
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }

    pub(crate) async fn until_gone(&self, path: &str) {
        self.until(path, |reply| reply.code == 404).await;
    }

    pub(crate) async fn watch(&self, path: &str, query: &str) -> Watch {
        self.watch_as(path, query, "application/json").await
    }

    pub(crate) async fn watch_as(&self, path: &str, query: &str, accept: &str) -> Watch {
        let path = format!("{path}?watch=1&{query}");
        for _ in 0..300 {
            let response = self.open("GET", &path, ("accept", accept), String::new()).await.unwrap();
            if response.status() != 429 {
                assert_eq!(response.status(), 200);
                return Watch { body: response.into_body(), buffer: Vec::new() };
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        panic!("{path} keeps answering 429");
    }

    pub(crate) async fn watch_from(&self, path: &str, object: &Value) -> Watch {
        self.watch(path, &format!("resourceVersion={}", version(object))).await
    }
}

pub(crate) struct Watch {
    body: Body,
    buffer: Vec<u8>,
}

impl Watch {
    /// None at a clean end, an error at a cut.
    pub(crate) async fn try_next(&mut self) -> kube::Result<Option<Value>> {
        loop {
            if let Some(end) = self.buffer.iter().position(|&byte| byte == b'\n') {
                let line: Vec<u8> = self.buffer.drain(..=end).collect();
                return Ok(Some(serde_json::from_slice(&line).unwrap()));
            }
            let frame =
                tokio::time::timeout(TEST_TIMEOUT, self.body.frame()).await.expect("the watch is silent");
            let Some(frame) = frame else { return Ok(None) };
            self.buffer.extend(frame?.into_data().unwrap_or_default());
        }
    }

    /// The next event's object, which must have this type and name.
    pub(crate) async fn expect(&mut self, kind: &str, object_name: &str) -> Value {
        let mut event = self.try_next().await.unwrap().expect("the watch ended");
        assert_eq!((event["type"].as_str().unwrap(), name(&event["object"])), (kind, object_name), "{event}");
        event["object"].take()
    }

    pub(crate) async fn expect_end(&mut self) {
        assert_eq!(self.try_next().await.unwrap(), None);
    }

    pub(crate) async fn expect_error(&mut self, code: u16) -> Value {
        let status = self.expect("ERROR", "").await;
        assert_eq!(status["code"], code, "{status}");
        self.expect_end().await;
        status
    }

    pub(crate) async fn expect_silence(&mut self) {
        let next = tokio::time::timeout(Duration::from_millis(400), self.try_next()).await;
        assert!(next.is_err(), "{next:?}");
    }
}

/// A new namespace, and the path of its ConfigMaps.
pub(crate) async fn scene(server: &Server) -> (Http, String) {
    let http = Http::new(server.config());
    let namespace =
        http.post("/api/v1/namespaces", json!({"metadata": {"generateName": "test-"}})).await.ok();
    (http, format!("/api/v1/namespaces/{}/configmaps", name(&namespace)))
}

pub(crate) fn named(name: &str) -> Value {
    json!({"metadata": {"name": name}})
}

pub(crate) fn deployment(name: &str) -> Value {
    let template =
        json!({"metadata": {"labels": {"a": "b"}}, "spec": {"containers": [{"name": "c", "image": "i"}]}});
    let spec = json!({"selector": {"matchLabels": {"a": "b"}}, "template": template});
    json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": spec})
}

pub(crate) fn name(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap_or_default()
}

pub(crate) fn version(object: &Value) -> &str {
    object["metadata"]["resourceVersion"].as_str().unwrap()
}

pub(crate) fn names(list: &Value) -> Vec<&str> {
    list["items"].as_array().unwrap().iter().map(name).collect()
}

pub(crate) fn token(list: &Value) -> &str {
    list["metadata"]["continue"].as_str().unwrap()
}

/// Makes each `async fn(&Server)` a test of the embedded server, and all of them one test of a real one.
macro_rules! on_both_servers {
    ($($case:ident),+ $(,)?) => {
        on_both_servers!(kube_informer_testkit::Server::builder() => $($case),+);
    };
    ($builder:expr => $($case:ident),+ $(,)?) => {
        fn builder() -> kube_informer_testkit::Builder {
            $builder
        }

        mod embedded {
            $(#[tokio::test]
            async fn $case() {
                super::$case(&super::builder().real(false).start().await.unwrap()).await;
            })+
        }

        #[tokio::test]
        #[ignore = "needs a real kube-apiserver: cargo xtask e2e"]
        async fn the_real_server_does_the_same() {
            use futures::FutureExt;
            let server = builder().real(true).start().await.unwrap();
            let mut failed = Vec::new();
            $(if std::panic::AssertUnwindSafe($case(&server)).catch_unwind().await.is_err() {
                failed.push(stringify!($case));
            })+
            assert!(failed.is_empty(), "failed: {failed:?}");
        }
    };
}
pub(crate) use on_both_servers;
