use std::{fmt, path::Path, sync::Arc, time::Duration};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{
        TcpStream,
        tcp::{ReadHalf, WriteHalf},
    },
    sync::{mpsc, watch},
    time::{Instant, sleep_until},
};

use crate::{
    endpoint::Endpoint,
    error::Result,
    listener::{Command, Listener},
};

/// A network that can be broken, between some clients and a [`Server`](crate::Server).
///
/// It forwards TCP, so TLS and HTTP/2 pass through. Give the code under test [`config`](Self::config) and make the
/// test's own writes through the server's client. Dropping it closes its port and its connections.
pub struct Proxy {
    endpoint: Endpoint,
    network: Arc<watch::Sender<Network>>,
    listener: Listener,
}

#[derive(Default)]
struct Network {
    accepted: u64,
    downloaded: u64,
    stalled: bool,
    /// Connections numbered below this never carry anything again.
    lost_below: u64,
    lag: Duration,
    cut_after: Option<usize>,
}

impl Proxy {
    pub(crate) async fn start(server: &Endpoint) -> Result<Self> {
        let network = Arc::new(watch::Sender::new(Network::default()));
        let (shared, upstream) = (network.clone(), server.port);
        let listener = Listener::start(0, move |client| forward(client, upstream, shared.clone()))?;
        let endpoint = Endpoint::new(listener.port, server.credentials.clone()).await?;
        Ok(Self { endpoint, network, listener })
    }

    /// A new client that goes through the proxy. Panics outside a tokio runtime.
    pub fn client(&self) -> kube::Client {
        self.endpoint.client()
    }

    /// The server's configuration, with the proxy's address.
    pub fn config(&self) -> kube::Config {
        self.endpoint.config.clone()
    }

    /// The server's kubeconfig file, with the proxy's address. It is removed with the proxy.
    pub fn kubeconfig(&self) -> &Path {
        self.endpoint.kubeconfig()
    }

    /// The proxy's address, such as `http://127.0.0.1:40123`.
    pub fn url(&self) -> &str {
        &self.endpoint.url
    }

    /// How many connections the proxy has accepted since it started.
    pub fn connections(&self) -> u64 {
        self.network.borrow().accepted
    }

    /// How many bytes it has passed from the server to its clients.
    pub fn downloaded(&self) -> u64 {
        self.network.borrow().downloaded
    }

    /// Closes every open connection. New ones work.
    pub async fn drop_connections(&self) -> Result<()> {
        self.listener.send(Command::DropConnections).await
    }

    /// Closes every open connection and refuses new ones until [`heal`](Self::heal).
    pub async fn refuse(&self) -> Result<()> {
        self.listener.send(Command::Close).await
    }

    /// Holds back every byte, both ways, on open and new connections, until [`heal`](Self::heal) lets them flow.
    pub fn stall(&self) {
        self.network.send_modify(|network| network.stalled = true);
    }

    /// The open connections go silent for good without closing, as behind a load balancer that forgot them.
    /// New ones work.
    pub fn silence_connections(&self) {
        self.network.send_modify(|network| network.lost_below = network.accepted);
    }

    /// Passes this many more bytes from the server, then closes the connection that carried the last of them. Once.
    pub fn cut_after(&self, bytes: usize) {
        self.network.send_modify(|network| network.cut_after = Some(bytes));
    }

    /// Delays everything from the server by this long, in order, until [`heal`](Self::heal).
    pub fn lag(&self, delay: Duration) {
        self.network.send_modify(|network| network.lag = delay);
    }

    /// Ends refusing, stalling and lagging, and forgets a cut that has not happened yet.
    pub async fn heal(&self) -> Result<()> {
        self.network.send_modify(|network| {
            (network.stalled, network.lag, network.cut_after) = Default::default();
        });
        self.listener.send(Command::Open).await
    }
}

impl fmt::Debug for Proxy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Proxy").field("url", &self.url()).finish_non_exhaustive()
    }
}

async fn forward(mut client: TcpStream, upstream: u16, network: Arc<watch::Sender<Network>>) {
    let mut number = 0;
    network.send_modify(|network| {
        number = network.accepted;
        network.accepted += 1;
    });
    let Ok(mut server) = TcpStream::connect(("127.0.0.1", upstream)).await else { return };
    _ = server.set_nodelay(true);
    let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
    let link = Link { number, network };
    tokio::select! {
        () = link.requests(from_client, to_server) => {}
        () = link.responses(from_server, to_client) => {}
    }
}

struct Link {
    number: u64,
    network: Arc<watch::Sender<Network>>,
}

impl Link {
    fn is_lost(&self) -> bool {
        self.number < self.network.borrow().lost_below
    }

    async fn flowing(&self) {
        _ = self.network.subscribe().wait_for(|now| !now.stalled && self.number >= now.lost_below).await;
    }

    async fn requests(&self, mut from: ReadHalf<'_>, mut to: WriteHalf<'_>) {
        let mut buffer = vec![0; 16 << 10];
        while let Ok(length @ 1..) = from.read(&mut buffer).await {
            // Reading on is how a silenced connection learns that its client has left.
            let unstalled = self.network.subscribe().wait_for(|now| !now.stalled).await.is_ok();
            if unstalled && !self.is_lost() && to.write_all(&buffer[..length]).await.is_err() {
                return;
            }
        }
    }

    async fn responses(&self, mut from: ReadHalf<'_>, mut to: WriteHalf<'_>) {
        // Reading runs ahead of writing, so that a lag delays each chunk once and does not add up.
        let (chunks, mut queue) = mpsc::channel(1024);
        let read = async move {
            let mut buffer = vec![0; 16 << 10];
            while let Ok(length @ 1..) = from.read(&mut buffer).await {
                _ = chunks.send((Instant::now(), buffer[..length].to_vec())).await;
            }
            drop(chunks);
            std::future::pending().await
        };
        let write = async {
            while let Some((arrived, chunk)) = queue.recv().await {
                self.delay(arrived).await;
                self.flowing().await;
                let cut = self.spend(chunk.len());
                if to.write_all(&chunk[..cut.unwrap_or(chunk.len())]).await.is_err() || cut.is_some() {
                    return;
                }
            }
            // The server's close is held back like its bytes.
            self.flowing().await;
        };
        tokio::select! {
            () = read => {}
            () = write => {}
        }
    }

    async fn delay(&self, arrived: Instant) {
        let mut network = self.network.subscribe();
        loop {
            let lag = network.borrow_and_update().lag;
            if arrived.elapsed() >= lag {
                return;
            }
            tokio::select! {
                () = sleep_until(arrived + lag.min(Duration::from_secs(1 << 30))) => {}
                _ = network.changed() => {}
            }
        }
    }

    /// Counts a chunk against the pending cut, and says where in the chunk it falls, if it does.
    fn spend(&self, length: usize) -> Option<usize> {
        let mut cut = None;
        self.network.send_if_modified(|network| {
            match network.cut_after {
                Some(left) if left <= length => cut = network.cut_after.take(),
                Some(left) => network.cut_after = Some(left - length),
                None => {}
            }
            network.downloaded += cut.unwrap_or(length) as u64;
            false
        });
        cut
    }
}
