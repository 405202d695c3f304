//! A real server, whatever `peers/go/front` puts before it, and the three clients.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Instant;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use kube_informer_testkit::{Builder, Server};
use secrecy::ExposeSecret;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use crate::harness::{Ended, Running, TEST_TIMEOUT, World, deltas, isolated};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Client {
    Kubectl,
    Command,
    Program,
}

pub(super) const OURS: [Client; 2] = [Client::Command, Client::Program];
pub(super) const ALL: [Client; 3] = [Client::Kubectl, Client::Command, Client::Program];

/// What is to come of a case. No output of ours may ever have the word "private", which every secret has.
#[derive(Clone, Copy)]
pub(super) enum Outcome<'a> {
    /// All three list the ConfigMaps, and each request to the gateway `k` shows this identity.
    As(&'a str),
    /// All three list them.
    Works,
    /// All three fail, and ours with these words.
    Fails(&'a str),
    /// kubectl works, and ours refuse on purpose with these words.
    Refused(&'a str),
    /// The kubectl of the tests is too old to show it.
    OursFail(&'a str),
    /// Ours take more than kubectl does.
    OursWork,
}

pub(super) struct Stage {
    pub(super) world: World,
    pub(super) environment: Vec<(String, String)>,
    /// The last gateway that was started.
    pub(super) port: u16,
    pub(super) servers: Vec<Child>,
    failures: Vec<String>,
}

fn program(variable: &str) -> PathBuf {
    std::env::var_os(variable).expect("cargo xtask e2e builds this program").into()
}

/// With these fields added or replaced.
pub(super) fn with(mut base: Value, more: Value) -> Value {
    base.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    base
}

pub(super) async fn until(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < TEST_TIMEOUT, "never: {what}");
        tokio::time::sleep(std::time::Duration::from_millis(20)).await;
    }
}

impl Stage {
    /// With the authority `ca`, its certificate `server`, and a gateway `k` that presents that.
    pub(super) async fn new() -> Self {
        Self::on(|_, builder| builder).await
    }

    pub(super) async fn on(options: impl FnOnce(&std::path::Path, Builder) -> Builder) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let hosts = ["127.0.0.1", "0.0.0.0", "cluster.test"];
        certify(folder.path(), json!({"name": "ca", "authority": true, "key": "rsa2048"}));
        certify(folder.path(), json!({"name": "server", "issuer": "ca", "hosts": hosts}));
        let server = options(folder.path(), Server::builder().real(true)).start().await.unwrap();
        let world = World { server, folder };
        world.put("proof", "").await;
        let mut stage =
            Self { world, environment: Vec::new(), port: 0, servers: Vec::new(), failures: Vec::new() };
        stage.gateway(json!({})).await;
        stage
    }

    pub(super) fn path(&self, file: &str) -> PathBuf {
        self.world.folder.path().join(file)
    }

    pub(super) fn write(&self, file: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(file).parent().unwrap()).unwrap();
        fs::write(self.path(file), content).unwrap();
    }

    pub(super) fn read(&self, file: &str) -> String {
        fs::read_to_string(self.path(file)).unwrap_or_default()
    }

    pub(super) fn remove(&self, file: &str) {
        drop(fs::remove_file(self.path(file)));
    }

    pub(super) fn base64(&self, file: &str) -> String {
        BASE64_STANDARD.encode(self.read(file))
    }

    pub(super) fn certify(&self, spec: Value) {
        certify(self.world.folder.path(), spec);
    }

    pub(super) fn set(&mut self, variables: &[(&str, &str)]) {
        self.environment =
            variables.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
    }

    /// Gives its port.
    pub(super) async fn serve(&mut self, kind: &str, spec: Value) -> u16 {
        let mut command = isolated(program("CONNECTING_FRONT"), self.world.folder.path());
        command.arg(kind).arg(spec.to_string()).stdin(Stdio::piped()).stderr(Stdio::inherit());
        let mut child = command.spawn().unwrap();
        let port = BufReader::new(child.stdout.take().unwrap()).lines().next_line().await.unwrap();
        self.servers.push(child);
        port.expect("it has started").parse().unwrap()
    }

    pub(super) async fn gateway(&mut self, spec: Value) -> u16 {
        let token = self.world.server.config().auth_info.token.unwrap();
        let usual = json!({"name": "k", "chain": ["server"], "upstream": self.world.server.url(), "token": token.expose_secret()});
        self.port = self.serve("gateway", with(usual, spec)).await;
        self.port
    }

    /// For the last gateway, unless `cluster` says otherwise.
    pub(super) fn kubeconfig(&self, cluster: Value, user: Value) -> Value {
        let usual =
            json!({"server": format!("https://127.0.0.1:{}", self.port), "certificate-authority": "ca.crt"});
        json!({
            "current-context": "c",
            "clusters": [{"name": "k", "cluster": with(usual, cluster)}],
            "users": [{"name": "u", "user": user}],
            "contexts": [{"name": "c", "context": {"cluster": "k", "user": "u"}}],
        })
    }

    pub(super) fn configure(&self, cluster: Value, user: Value) {
        self.write("config", self.kubeconfig(cluster, user).to_string());
    }

    /// With the token `private`.
    pub(super) fn configure_cluster(&self, cluster: Value) {
        self.configure(cluster, json!({"token": "private"}));
    }

    pub(super) fn command(&self, client: Client, follows: bool) -> Command {
        let folder = self.world.folder.path();
        let mut command = match client {
            Client::Kubectl => isolated("kubectl", folder),
            Client::Command => deltas(folder, if follows { "watch cm" } else { "watch cm --until-synced" }),
            Client::Program => isolated(program("CONNECTING_OUTSIDER"), folder),
        };
        match client {
            Client::Kubectl => command.args(["get", "cm", "-o", "name"]).args(follows.then_some("--watch")),
            Client::Command => &mut command,
            Client::Program => command.args(follows.then_some("follow")),
        };
        command.env("KUBECONFIG", "config").envs(self.environment.iter().cloned());
        command
    }

    pub(super) async fn list(&self, client: Client) -> Ended {
        Running::start(&mut self.command(client, false)).end().await
    }

    pub(super) fn start(&self, client: Client) -> Running {
        Running::start(&mut self.command(client, true))
    }

    /// Once it has listed.
    pub(super) async fn follow(&self, client: Client) -> Running {
        let running = self.start(client);
        running.until_out("proof").await;
        running
    }

    /// Cuts the watches through the gateway `k`.
    pub(super) async fn cut(&self, meanwhile: impl Future<Output = ()>) {
        self.write("k.down", "");
        tokio::time::sleep(std::time::Duration::from_millis(500)).await;
        meanwhile.await;
        self.remove("k.down");
    }

    /// One column of a gateway's log: the identities, the protocols or the paths.
    pub(super) fn logged(&self, gateway: &str, column: usize) -> Vec<String> {
        self.read(&format!("{gateway}.log"))
            .lines()
            .map(|line| line.split('\t').nth(column).unwrap().into())
            .collect()
    }

    pub(super) async fn expect(&mut self, case: &str, outcome: Outcome<'_>) {
        for client in ALL {
            self.expect_of(client, case, outcome).await;
        }
    }

    pub(super) async fn expect_of(&mut self, client: Client, case: &str, outcome: Outcome<'_>) -> Ended {
        self.remove("k.log");
        let ended = self.list(client).await;
        let works = ended.code == Some(0) && ended.out.contains("proof");
        let identities = BTreeSet::from_iter(self.logged("k", 0));
        let is_right = match (outcome, client) {
            (Outcome::As(who), _) => works && identities.iter().eq([who]),
            (Outcome::Works, _) | (Outcome::Refused(_), Client::Kubectl) => works,
            (Outcome::Fails(_), Client::Kubectl) => !works,
            (Outcome::OursFail(_) | Outcome::OursWork, Client::Kubectl) => true,
            (Outcome::OursWork, _) => works,
            (Outcome::Fails(words) | Outcome::Refused(words) | Outcome::OursFail(words), _) => {
                ended.code == Some(1) && ended.err.contains(words)
            }
        };
        if !is_right || (client != Client::Kubectl && ended.err.contains("private")) {
            self.failures
                .push(format!("{case}: {client:?} gave {:?} as {identities:?}: {}", ended.code, ended.err));
        }
        ended
    }
}

/// A test goes through all its cases, and then fails with every one that went wrong.
impl Drop for Stage {
    fn drop(&mut self) {
        let failures = self.failures.join("\n");
        if std::thread::panicking() {
            return eprintln!("{failures}");
        }
        assert!(failures.is_empty(), "{failures}");
    }
}

pub(super) fn certify(folder: &std::path::Path, spec: Value) {
    let mut command = std::process::Command::new(program("CONNECTING_FRONT"));
    assert!(command.current_dir(folder).arg("certificate").arg(spec.to_string()).status().unwrap().success());
}
