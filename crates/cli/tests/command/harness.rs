//! Runs the binary, and writes to the server that it watches.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use kube::api::{Api, ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams, PostParams};
use kube_informer_testkit::Server;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::process::{Child, Command};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

pub(crate) const BINARY: &str = env!("CARGO_BIN_EXE_kubectl-deltas");
pub(crate) const TEST_TIMEOUT: Duration = Duration::from_secs(120);

/// A server, and a folder for the command to work in.
pub(crate) struct World {
    pub(crate) server: Server,
    pub(crate) folder: TempDir,
}

pub(crate) struct Running {
    pub(crate) child: Child,
    streams: [Arc<Mutex<Vec<u8>>>; 2],
    readers: Vec<JoinHandle<()>>,
}

#[derive(Debug)]
pub(crate) struct Ended {
    pub(crate) code: Option<i32>,
    pub(crate) out: String,
    pub(crate) err: String,
}

/// A program that can find no cluster but one that the test gives it.
pub(crate) fn isolated(program: impl AsRef<OsStr>, folder: &Path) -> Command {
    let mut command = Command::new(program);
    command
        .current_dir(folder)
        .env_clear()
        .env("HOME", folder)
        .env("PATH", std::env::var_os("PATH").unwrap());
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    command
}

pub(crate) fn deltas(folder: &Path, line: &str) -> Command {
    let mut command = isolated(BINARY, folder);
    command.args(line.split_whitespace());
    command
}

/// In `example.com` and the category `all`. It takes any content, and stores the last version.
pub(crate) fn crd(kind: &str, versions: &[&str]) -> Value {
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let version = |name| json!({"name": name, "served": true, "storage": Some(name) == versions.last(), "schema": schema});
    let plural = format!("{}s", kind.to_lowercase());
    json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.example.com")},
        "spec": {
            "group": "example.com", "scope": "Namespaced", "versions": Vec::from_iter(versions.iter().map(version)),
            "names": {"kind": kind, "plural": plural, "categories": ["all"]},
        },
    })
}

impl World {
    pub(crate) async fn new() -> Self {
        Self::on(Server::embedded().await.unwrap())
    }

    pub(crate) fn on(server: Server) -> Self {
        Self { server, folder: tempfile::tempdir().unwrap() }
    }

    pub(crate) fn command(&self, line: &str) -> Command {
        let mut command = deltas(self.folder.path(), line);
        command.env("KUBECONFIG", self.server.kubeconfig());
        command
    }

    /// Starts a watch, and waits until it has listed.
    pub(crate) async fn watch(&self, line: &str) -> Running {
        let running = Running::start(&mut self.command(&format!("watch {line}")));
        running.until_err("listed ").await;
        running
    }

    pub(crate) async fn run(&self, line: &str) -> Ended {
        Running::start(&mut self.command(line)).end().await
    }

    pub(crate) fn read(&self, file: &str) -> Vec<u8> {
        std::fs::read(self.folder.path().join(file)).unwrap()
    }

    /// The real one.
    pub(crate) async fn kubectl(&self, line: &str) -> String {
        let assets =
            std::env::var_os("KUBEBUILDER_ASSETS").map(|folder| PathBuf::from(folder).join("kubectl"));
        let mut command =
            isolated(assets.filter(|path| path.exists()).unwrap_or("kubectl".into()), self.folder.path());
        command.arg("--kubeconfig").arg(self.server.kubeconfig()).args(line.split_whitespace());
        Running::start(&mut command).end().await.success().out
    }

    pub(crate) async fn kubectl_with(&self, line: &str, manifest: &Value) -> String {
        std::fs::write(self.folder.path().join("manifest.json"), manifest.to_string()).unwrap();
        self.kubectl(&format!("{line} --validate=false -f manifest.json")).await
    }

    /// Any request, of which the path may have a query.
    pub(crate) async fn send(&self, method: &str, path: &str, format: &str, body: &Value) -> Value {
        let request = http::Request::builder().method(method).uri(path);
        let request = request.header("Content-Type", format!("application/{format}"));
        let request = request.body(if body.is_null() { Vec::new() } else { body.to_string().into_bytes() });
        self.server
            .client()
            .request(request.unwrap())
            .await
            .unwrap_or_else(|it| panic!("{method} {path}: {it}"))
    }

    pub(crate) async fn install(&self, kind: &str, versions: &[&str]) {
        self.server.install_crd(&serde_json::from_value(crd(kind, versions)).unwrap()).await.unwrap();
    }

    /// A merge patch by a field manager.
    pub(crate) async fn patch_as(&self, manager: &str, kind: &str, name: &str, patch: Value) {
        let params = PatchParams { field_manager: Some(manager.into()), ..PatchParams::default() };
        self.api(kind).patch(name, &params, &Patch::Merge(patch)).await.unwrap();
    }

    pub(crate) fn api(&self, kind: &str) -> Api<DynamicObject> {
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk("", "v1", kind));
        Api::namespaced_with(self.server.client(), "default", &resource)
    }

    pub(crate) async fn create(&self, kind: &str, name: &str, mut object: Value) {
        (object["apiVersion"], object["kind"]) = ("v1".into(), kind.into());
        object["metadata"]["name"] = name.into();
        self.api(kind)
            .create(&PostParams::default(), &serde_json::from_value(object).unwrap())
            .await
            .unwrap();
    }

    pub(crate) async fn patch(&self, kind: &str, name: &str, patch: Value) {
        self.api(kind).patch(name, &PatchParams::default(), &Patch::Merge(patch)).await.unwrap();
    }

    /// Creates or changes a ConfigMap.
    pub(crate) async fn put(&self, name: &str, value: &str) {
        let data = json!({"data": {"value": value}});
        match self.api("ConfigMap").get_opt(name).await.unwrap() {
            Some(_) => self.patch("ConfigMap", name, data).await,
            None => self.create("ConfigMap", name, data).await,
        }
    }

    pub(crate) async fn delete(&self, name: &str) {
        self.api("ConfigMap").delete(name, &Default::default()).await.unwrap();
    }
}

impl Running {
    pub(crate) fn start(command: &mut Command) -> Self {
        fn collect(
            mut from: impl AsyncRead + Unpin + Send + 'static,
            into: &Arc<Mutex<Vec<u8>>>,
        ) -> JoinHandle<()> {
            let into = into.clone();
            tokio::spawn(async move {
                let mut chunk = vec![0; 1 << 16];
                while let Ok(length @ 1..) = from.read(&mut chunk).await {
                    into.lock().unwrap().extend(&chunk[..length]);
                }
            })
        }
        let mut child = command.spawn().unwrap();
        let streams: [Arc<Mutex<Vec<u8>>>; 2] = Default::default();
        let out = child.stdout.take().map(|out| collect(out, &streams[0]));
        let err = child.stderr.take().map(|err| collect(err, &streams[1]));
        Self { child, streams, readers: out.into_iter().chain(err).collect() }
    }

    pub(crate) fn text(&self, stream: usize) -> String {
        String::from_utf8_lossy(&self.streams[stream].lock().unwrap()).into_owned()
    }

    async fn until(&self, stream: usize, wanted: &str) {
        let start = Instant::now();
        while !self.text(stream).contains(wanted) {
            assert!(start.elapsed() < TEST_TIMEOUT, "no {wanted:?} in\n{}\n{}", self.text(0), self.text(1));
            sleep(Duration::from_millis(10)).await;
        }
    }

    pub(crate) async fn until_out(&self, wanted: &str) {
        self.until(0, wanted).await;
    }

    pub(crate) async fn until_err(&self, wanted: &str) {
        self.until(1, wanted).await;
    }

    pub(crate) fn signal(&self, signal: Signal) {
        kill_process(Pid::from_raw(self.child.id().unwrap() as i32).unwrap(), signal).unwrap();
    }

    pub(crate) async fn stop(self) -> Ended {
        self.signal(Signal::TERM);
        self.end().await.success()
    }

    pub(crate) async fn end(mut self) -> Ended {
        let status = timeout(TEST_TIMEOUT, self.child.wait()).await;
        let status = status.unwrap_or_else(|_| panic!("it did not end:\n{}", self.text(1))).unwrap();
        futures::future::join_all(std::mem::take(&mut self.readers)).await;
        Ended { code: status.code(), out: self.text(0), err: self.text(1) }
    }
}

impl Ended {
    #[track_caller]
    pub(crate) fn success(self) -> Self {
        assert_eq!(self.code, Some(0), "{}", self.err);
        self
    }

    #[track_caller]
    pub(crate) fn fails(self, code: i32, words: &str) -> Self {
        assert!(
            self.code == Some(code) && self.err.contains(words),
            "expected {code} and {words:?}: {self:?}"
        );
        self
    }

    /// The lines that begin with `POP`.
    pub(crate) fn pops(&self) -> Vec<&str> {
        self.out.lines().filter_map(|line| line.strip_prefix("POP  ")).collect()
    }

    /// The lines of `-o brief`, without their times.
    pub(crate) fn brief(&self) -> Vec<&str> {
        // A test that runs over midnight gets dates.
        self.out.lines().map(|line| line[line.find(':').unwrap()..].split_once(' ').unwrap().1).collect()
    }

    #[track_caller]
    pub(crate) fn says(self, words: &str) -> Self {
        assert!(self.err.contains(words), "no {words:?} in {self:#?}");
        self
    }

    /// The whole lines of `-o json`.
    pub(crate) fn json(&self) -> Vec<Value> {
        let whole = self.out.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        whole.map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// Applies the printed deltas as a reader would that goes by uid, and so needs every delete.
    pub(crate) fn apply_to(&self, objects: &mut BTreeMap<String, Value>) {
        for delta in self.json().iter().flat_map(|pop| pop["deltas"].as_array().unwrap()) {
            let uid = delta["object"]["metadata"]["uid"].as_str().unwrap().to_owned();
            if delta["type"] == "Deleted" {
                objects.remove(&uid);
            } else {
                objects.insert(uid, delta["object"].clone());
            }
        }
    }
}

/// A pipe whose reader has stopped: it is full once `reader` has given its first byte and the writer has more.
pub(crate) fn unread_pipe() -> (std::io::PipeReader, Stdio) {
    let (reader, writer) = std::io::pipe().unwrap();
    (reader, writer.into())
}

pub(crate) async fn first_byte(mut reader: std::io::PipeReader) -> std::io::PipeReader {
    let read = move || std::io::Read::read_exact(&mut reader, &mut [0]).map(|()| reader);
    tokio::task::spawn_blocking(read).await.unwrap().unwrap()
}
