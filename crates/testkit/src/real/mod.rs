//! A real etcd and kube-apiserver on loopback.

mod controllers;
mod process;
mod programs;
mod stand_in;
pub(crate) mod watchdog;

use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use kube::{Client, Config};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::time::{Instant, sleep, timeout};

use self::controllers::Controllers;
use self::process::Process;
use self::stand_in::StandIn;
use self::watchdog::Watchdog;
use crate::endpoint::{Credentials, Endpoint};
use crate::error::{IoContext, Result};
use crate::options::Options;
use crate::{Error, StreamingLists};

/// A start takes seconds, but minutes on a machine that is also compiling.
pub(crate) const START_TIMEOUT: Duration = Duration::from_secs(300);
/// etcd's HTTP gateway gives gRPC's codes.
const GRPC_OUT_OF_RANGE: u16 = 11;

pub(crate) struct ControlPlane {
    // The processes come first, so that they are dead before their folder is removed.
    controllers: Option<Controllers>,
    stand_in: Mutex<Option<StandIn>>,
    api: Mutex<Option<Process>>,
    etcd: Mutex<Option<Process>>,
    api_program: PathBuf,
    etcd_program: PathBuf,
    flags: Vec<String>,
    wants_stand_in: bool,
    /// `None` leaves the gate alone, which an older server does not have.
    sharding: Mutex<Option<bool>>,
    api_port: u16,
    etcd_port: u16,
    peer_port: u16,
    admin_token: String,
    nobody_token: String,
    folder: PathBuf,
    _temporary: Option<(TempDir, Watchdog)>,
}

impl ControlPlane {
    pub(crate) async fn start(options: &Options) -> Result<Self> {
        let (api_program, etcd_program) = match &options.programs {
            Some(given) => given.clone(),
            None => (programs::api_server()?, programs::etcd(options.streaming_lists).await?),
        };
        let (folder, temporary) = match &options.data_dir {
            Some(folder) => (folder.clone(), None),
            None => {
                let temporary =
                    TempDir::with_prefix("control-plane-").context("create a temporary folder")?;
                let watchdog = Watchdog::of_folder(temporary.path())?;
                (temporary.path().to_owned(), Some((temporary, watchdog)))
            }
        };
        fs::create_dir_all(&folder).context(format_args!("create {}", folder.display()))?;
        let mut flags = options.flags.clone();
        let has_new_defaults = programs::minor_version(&api_program).await >= Some(38);
        match options.streaming_lists {
            Some(StreamingLists::GateOff) if has_new_defaults => {
                let why = "from 1.38 on, kube-apiserver cannot have streaming lists turned off";
                return Err(Error::Unsupported(why.into()));
            }
            Some(StreamingLists::GateOff) => flags.push("--feature-gates=WatchList=false".into()),
            Some(_) => flags.push("--feature-gates=WatchList=true".into()),
            None => {}
        }
        let token = || std::iter::repeat_with(fastrand::alphanumeric).take(32).collect::<String>();
        let plane = Self {
            controllers: options.controllers.then(|| Controllers::find(&api_program, &folder)).transpose()?,
            stand_in: Mutex::default(),
            wants_stand_in: options.garbage_collection && !options.controllers,
            api: Mutex::default(),
            etcd: Mutex::default(),
            api_program,
            etcd_program,
            flags,
            sharding: Mutex::new(Some(options.server_side_sharding).filter(|on| *on || has_new_defaults)),
            api_port: if options.port == 0 { free_port()? } else { options.port },
            etcd_port: free_port()?,
            peer_port: free_port()?,
            admin_token: token(),
            nobody_token: token(),
            folder,
            _temporary: temporary,
        };
        let users =
            format!("{},admin,1,system:masters\n{},nobody,2\n", plane.admin_token, plane.nobody_token);
        fs::write(plane.folder.join("tokens.csv"), users).context("write the server's users")?;
        plane.start_etcd().await?;
        plane.restart().await?;
        Ok(plane)
    }

    pub(crate) async fn endpoint(&self) -> Result<Endpoint> {
        let credentials = Credentials {
            authority_pem: fs::read(self.folder.join("certs/apiserver.crt"))
                .context("read the server's certificate")?,
            admin_token: self.admin_token.clone(),
            nobody_token: Some(self.nobody_token.clone()),
        };
        Endpoint::new(self.api_port, Some(credentials)).await
    }

    async fn start_etcd(&self) -> Result<()> {
        let [client, peer] = [self.etcd_port, self.peer_port].map(|port| format!("http://127.0.0.1:{port}"));
        let flags = [
            format!("--data-dir={}", self.folder.join("etcd").display()),
            format!("--listen-client-urls={client}"),
            format!("--advertise-client-urls={client}"),
            format!("--listen-peer-urls={peer}"),
            format!("--initial-advertise-peer-urls={peer}"),
            format!("--initial-cluster=default={peer}"),
            "--quota-backend-bytes=8589934592".into(),
        ];
        *self.etcd.lock() = Some(Process::spawn(&self.etcd_program, &flags, self.folder.join("etcd.log"))?);
        until_ready("etcd", &self.etcd, || self.revision()).await
    }

    pub(crate) async fn stop(&self) -> Result<()> {
        self.controllers.iter().for_each(Controllers::stop);
        drop(self.stand_in.lock().take());
        drop(self.api.lock().take());
        // Lets the caller's runtime see that its pooled connections are gone.
        sleep(Duration::from_millis(25)).await;
        Ok(())
    }

    pub(crate) async fn restart(&self) -> Result<()> {
        self.stop().await?;
        let folder = self.folder.display();
        let mut flags = vec![
            format!("--etcd-servers=http://127.0.0.1:{}", self.etcd_port),
            format!("--secure-port={}", self.api_port),
            format!("--cert-dir={folder}/certs"),
            format!("--token-auth-file={folder}/tokens.csv"),
            // The server makes this key for its own certificate before it reads these two flags.
            format!("--service-account-key-file={folder}/certs/apiserver.key"),
            format!("--service-account-signing-key-file={folder}/certs/apiserver.key"),
        ];
        let fixed = [
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--authorization-mode=RBAC",
            "--allow-privileged=true",
            "--service-account-issuer=https://localhost",
            "--service-cluster-ip-range=10.96.0.0/16",
            // No controller makes the default service accounts that this plugin demands of Pods.
            "--disable-admission-plugins=ServiceAccount",
        ];
        flags.extend(fixed.map(String::from));
        flags.extend(self.sharding.lock().map(|on| format!("--feature-gates=ShardedListAndWatch={on}")));
        flags.extend(self.flags.iter().cloned());
        *self.api.lock() = Some(Process::spawn(&self.api_program, &flags, self.folder.join("api.log"))?);
        until_ready("kube-apiserver", &self.api, || self.probe()).await?;
        if self.wants_stand_in {
            let config = self.endpoint().await?.config;
            *self.stand_in.lock() = Some(StandIn::start(config)?);
        }
        self.restart_controllers().await
    }

    pub(crate) async fn set_sharding(&self, on: bool) -> Result<()> {
        let is_known = on || self.sharding.lock().is_some();
        *self.sharding.lock() = is_known.then_some(on);
        self.restart().await
    }

    pub(crate) async fn restart_controllers(&self) -> Result<()> {
        let Some(controllers) = &self.controllers else { return Ok(()) };
        let endpoint = self.endpoint().await?;
        controllers.restart(endpoint.kubeconfig(), endpoint.client()).await
    }

    async fn probe(&self) -> Result<()> {
        // kube would log each refused connection as an error.
        tokio::net::TcpStream::connect(("127.0.0.1", self.api_port))
            .await
            .context("connect to kube-apiserver")?;
        let mut config = self.endpoint().await?.config;
        config.default_retry = false;
        let client = Client::try_from(config)?;
        // The default namespace is made a moment after the server says that it is ready.
        for path in ["/readyz", "/api/v1/namespaces/default"] {
            let request = http::Request::get(path).body(Vec::new()).map_err(kube::Error::HttpError)?;
            let response = client.send(request.map(Into::into)).await?;
            if !response.status().is_success() {
                return Err(Error::Launch(format!("{path} answers {}", response.status())));
            }
        }
        Ok(())
    }

    pub(crate) fn set_frozen(&self, frozen: bool) -> Result<()> {
        set_frozen(&self.api, frozen)
    }

    pub(crate) async fn compact(&self) -> Result<()> {
        let cached = !self.flags.iter().any(|flag| flag == "--watch-cache=false");
        let revision = self.revision().await?;
        match self.call_etcd("compaction", json!({"revision": revision, "physical": true})).await {
            // It is compacted that far already.
            Err(Error::Kube(kube::Error::Api(status))) if status.code == GRPC_OUT_OF_RANGE => {}
            outcome => _ = outcome?,
        }
        if cached && self.api.lock().is_some() { self.restart().await } else { Ok(()) }
    }

    /// etcd recovers from a copy of its frozen files as it does from a power cut.
    pub(crate) async fn backup(&self) -> Result<TempDir> {
        let backup = TempDir::with_prefix("etcd-backup-").context("create a temporary folder")?;
        set_frozen(&self.etcd, true)?;
        let copied = copy_folder(&self.folder.join("etcd"), backup.path());
        set_frozen(&self.etcd, false)?;
        copied.context("copy etcd's data").map(|()| backup)
    }

    pub(crate) async fn restore(&self, backup: &Path) -> Result<()> {
        self.stop().await?;
        drop(self.etcd.lock().take());
        let data = self.folder.join("etcd");
        fs::remove_dir_all(&data)
            .and_then(|()| copy_folder(backup, &data))
            .context("put back etcd's data")?;
        self.start_etcd().await?;
        self.restart().await
    }

    async fn revision(&self) -> Result<Value> {
        Ok(self.call_etcd("range", json!({"key": "AA=="})).await?["header"]["revision"].take())
    }

    async fn call_etcd(&self, method: &str, arguments: Value) -> Result<Value> {
        let invalid = |cause: http::Error| kube::Error::HttpError(cause);
        let url = http::Uri::try_from(format!("http://127.0.0.1:{}", self.etcd_port));
        let mut config = Config::new(url.map_err(|cause| invalid(cause.into()))?);
        config.root_cert = Some(Vec::new());
        config.default_retry = false;
        let request =
            http::Request::post(format!("/v3/kv/{method}")).body(arguments.to_string().into_bytes());
        Ok(Client::try_from(config)?.request(request.map_err(invalid)?).await?)
    }
}

fn set_frozen(process: &Mutex<Option<Process>>, frozen: bool) -> Result<()> {
    process.lock().as_mut().ok_or_else(|| Error::Invalid("the server is stopped".into()))?.set_frozen(frozen)
}

async fn until_ready<T, F>(name: &str, process: &Mutex<Option<Process>>, probe: impl Fn() -> F) -> Result<()>
where
    F: Future<Output = Result<T>>,
{
    let deadline = Instant::now() + START_TIMEOUT;
    loop {
        let cause = match timeout(Duration::from_secs(10), probe()).await {
            Ok(Ok(_)) => return Ok(()),
            Ok(Err(error)) => error.to_string(),
            Err(_) => "no answer".to_owned(),
        };
        {
            let mut process = process.lock();
            let process =
                process.as_mut().ok_or_else(|| Error::Launch(format!("{name} was stopped meanwhile")))?;
            if process.has_exited() {
                return Err(process.failure(&format!("{name} exited")));
            }
            if Instant::now() > deadline {
                return Err(
                    process.failure(&format!("{name} is not ready after {START_TIMEOUT:?} ({cause})"))
                );
            }
        }
        sleep(Duration::from_millis(200)).await;
    }
}

/// Below the range that the system hands out, so that no other socket is given the port during a restart.
fn free_port() -> Result<u16> {
    static GIVEN: Mutex<Vec<u16>> = Mutex::new(Vec::new());
    let mut given = GIVEN.lock();
    let mut candidates = std::iter::repeat_with(|| fastrand::u16(12_000..30_000)).take(1000);
    let port =
        candidates.find(|&port| !given.contains(&port) && TcpListener::bind(("127.0.0.1", port)).is_ok());
    given.extend(port);
    port.ok_or_else(|| Error::Launch("cannot find a free loopback port".into()))
}

fn copy_folder(from: &Path, to: &Path) -> io::Result<()> {
    fs::create_dir_all(to)?;
    fs::set_permissions(to, fs::metadata(from)?.permissions())?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let (source, target) = (entry.path(), to.join(entry.file_name()));
        if entry.file_type()?.is_dir() {
            copy_folder(&source, &target)?;
        } else if source.extension().is_none_or(|extension| extension != "tmp") {
            fs::copy(source, target)?;
        }
    }
    Ok(())
}
