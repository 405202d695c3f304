//! A controller that is another process. Its clock is the real one, and it goes on working while the run does.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;
use std::{env, net};

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use serde_json::json;
use tempfile::NamedTempFile;
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout};

use super::Advanced;
use crate::Error;
use crate::error::{IoContext, Result};
use crate::listener::Listener;
use crate::real::watchdog::Watchdog;
use crate::sweep::api::{self, PendingRequest};

const PORT: &str = "{port}";
/// Time for an event to get to the program before the answer that follows it.
const SHORTEST_WAIT: Duration = Duration::from_millis(2);
/// How often to look whether it has exited.
const LONGEST_WAIT: Duration = Duration::from_millis(100);

pub(in crate::sweep) struct Process {
    child: Child,
    watchdog: Watchdog,
    requests: mpsc::UnboundedReceiver<PendingRequest>,
    arrived: Option<PendingRequest>,
    /// Up to when the run knows how much time has passed.
    counted: Instant,
    _listener: Listener,
    _kubeconfig: NamedTempFile,
}

impl Process {
    pub(super) fn start(words: &[OsString], namespace: &str, log: &Path) -> Result<Self> {
        let Some((program, arguments)) = words.split_first() else {
            return Err(Error::Invalid("there is no program to run".into()));
        };
        let (run, requests) = mpsc::unbounded_channel();
        let listener = Listener::start(0, move |stream| {
            let run = run.clone();
            let service = service_fn(move |request| api::ask(run.clone(), request));
            async move { _ = http1::Builder::new().serve_connection(TokioIo::new(stream), service).await }
        })?;
        let kubeconfig = kubeconfig(listener.port, namespace).context("write a kubeconfig")?;
        let output = File::options().append(true).open(log).context("open the program's log")?;

        let mut command = Command::new(program);
        command.args(with_free_ports(arguments).context("find a free port")?);
        command
            .stdin(Stdio::null())
            .stdout(output.try_clone().context("open the program's log")?)
            .stderr(output);
        // In a Pod, these two would lead a client to the cluster that the Pod runs in.
        command.env_remove("KUBERNETES_SERVICE_HOST").env_remove("KUBERNETES_SERVICE_PORT");
        command.env("KUBECONFIG", kubeconfig.path());
        for name in ["NO_PROXY", "no_proxy"] {
            let others = env::var(name).map(|others| format!(",{others}")).unwrap_or_default();
            command.env(name, format!("127.0.0.1{others}"));
        }
        let watchdog = Watchdog::of_program(&mut command)?;
        let child = command.spawn().context(format_args!("run {}", program.display()))?;
        let counted = Instant::now();
        Ok(Self {
            child,
            watchdog,
            requests,
            arrived: None,
            counted,
            _listener: listener,
            _kubeconfig: kubeconfig,
        })
    }

    pub(super) async fn advance(&mut self, time: Duration) -> Advanced {
        if self.arrived.is_none() {
            let wait = time.clamp(SHORTEST_WAIT, LONGEST_WAIT);
            self.arrived = timeout(wait, self.requests.recv()).await.ok().flatten();
        }
        if let Ok(Some(status)) = self.child.try_wait() {
            return Advanced::Ended(format!("ended with {status}"));
        }
        Advanced::Took(self.take_elapsed())
    }

    pub(super) fn take_elapsed(&mut self) -> Duration {
        let before = std::mem::replace(&mut self.counted, Instant::now());
        self.counted - before
    }

    pub(super) fn next_request(&mut self) -> Option<PendingRequest> {
        self.arrived.take().or_else(|| self.requests.try_recv().ok())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.watchdog.fire();
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

fn kubeconfig(port: u16, namespace: &str) -> io::Result<NamedTempFile> {
    let document = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "sweep",
        "clusters": [{"name": "sweep", "cluster": {"server": format!("http://127.0.0.1:{port}")}}],
        "users": [{"name": "sweep", "user": {}}],
        "contexts": [{"name": "sweep", "context": {"cluster": "sweep", "user": "sweep", "namespace": namespace}}],
    });
    let mut file = NamedTempFile::with_prefix("kubeconfig-")?;
    writeln!(file, "{document:#}")?;
    Ok(file)
}

fn with_free_ports(arguments: &[OsString]) -> io::Result<Vec<OsString>> {
    // They stay bound until all are chosen, so that no two are the same.
    let mut held = Vec::new();
    let mut fill = |argument: &OsString| {
        let Some(mut text) = argument.to_str().map(str::to_owned) else { return Ok(argument.clone()) };
        while text.contains(PORT) {
            let socket = net::TcpListener::bind("127.0.0.1:0")?;
            text = text.replacen(PORT, &socket.local_addr()?.port().to_string(), 1);
            held.push(socket);
        }
        Ok(text.into())
    };
    arguments.iter().map(&mut fill).collect()
}
