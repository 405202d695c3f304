//! A loopback port served from a thread of its own, so that a test may block its runtime (to run kubectl, say).

use std::net::SocketAddr;
use std::time::Duration;
use std::{io, thread};

use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;

use crate::error::{IoContext, Result};

/// Parsing and dropping JSON recurse, and a server takes 10,000 levels. Only touched pages cost memory.
const STACK_BYTES: usize = 128 << 20;

/// Time for the caller's runtime to see that its pooled connections are gone before it sends on one.
const SETTLE: Duration = Duration::from_millis(25);

#[derive(Clone, Copy)]
pub(crate) enum Command {
    DropConnections,
    /// Drops the connections and refuses new ones.
    Close,
    Open,
}

type Envelope = (Command, oneshot::Sender<io::Result<()>>);

pub(crate) struct Listener {
    pub(crate) port: u16,
    commands: Option<mpsc::UnboundedSender<Envelope>>,
    thread: Option<thread::JoinHandle<()>>,
}

impl Listener {
    pub(crate) fn start<F>(port: u16, serve: impl Fn(TcpStream) -> F + Send + 'static) -> Result<Self>
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let socket = bind(port).context(format_args!("listen on 127.0.0.1:{port}"))?;
        let port = socket.local_addr().context("read the listener's address")?.port();
        let (commands, inbox) = mpsc::unbounded_channel();
        let (report, started) = std::sync::mpsc::channel();
        let body = move || match tokio::runtime::Builder::new_current_thread().enable_all().build() {
            Err(error) => _ = report.send(Err(error)),
            Ok(runtime) => runtime.block_on(async {
                match socket.listen(1024) {
                    Err(error) => _ = report.send(Err(error)),
                    Ok(listener) => {
                        _ = report.send(Ok(()));
                        run(port, listener, inbox, serve).await;
                    }
                }
            }),
        };
        let thread = thread::Builder::new().name("testkit".into()).stack_size(STACK_BYTES).spawn(body);
        let thread = thread.context("start the testkit's thread")?;
        started
            .recv()
            .unwrap_or_else(|_| Err(ended()))
            .context(format_args!("listen on 127.0.0.1:{port}"))?;
        Ok(Self { port, commands: Some(commands), thread: Some(thread) })
    }

    pub(crate) async fn send(&self, command: Command) -> Result<()> {
        let (reply, done) = oneshot::channel();
        if let Some(commands) = &self.commands {
            _ = commands.send((command, reply));
        }
        done.await
            .unwrap_or_else(|_| Err(ended()))
            .context(format_args!("control 127.0.0.1:{}", self.port))?;
        if !matches!(command, Command::Open) {
            tokio::time::sleep(SETTLE).await;
        }
        Ok(())
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.commands = None;
        if let Some(thread) = self.thread.take() {
            _ = thread.join();
        }
    }
}

fn ended() -> io::Error {
    io::Error::other("the testkit's thread has ended")
}

fn bind(port: u16) -> io::Result<TcpSocket> {
    let socket = TcpSocket::new_v4()?;
    socket.set_reuseaddr(cfg!(unix))?;
    socket.bind(SocketAddr::from(([127, 0, 0, 1], port)))?;
    Ok(socket)
}

async fn run<F>(
    port: u16,
    listener: TcpListener,
    mut inbox: mpsc::UnboundedReceiver<Envelope>,
    serve: impl Fn(TcpStream) -> F,
) where
    F: Future<Output = ()> + Send + 'static,
{
    let mut listener = Some(listener);
    // Bound but not listening: connections are refused, and nobody else is handed the port meanwhile.
    let mut reserved = None;
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            Some(accepted) = async { Some(listener.as_ref()?.accept().await) } => match accepted {
                Ok((stream, _)) => {
                    _ = stream.set_nodelay(true);
                    connections.spawn(serve(stream));
                }
                Err(error) => {
                    tracing::warn!(%error, "the testkit cannot accept a connection");
                    tokio::time::sleep(Duration::from_millis(50)).await;
                }
            },
            Some(_) = connections.join_next() => {}
            next = inbox.recv() => {
                let Some((command, reply)) = next else { return };
                let mut outcome = Ok(());
                match command {
                    Command::DropConnections => connections.shutdown().await,
                    Command::Close => {
                        if listener.take().is_some() {
                            reserved = bind(port).ok();
                        }
                        connections.shutdown().await;
                    }
                    Command::Open if listener.is_none() => {
                        let socket = reserved.take().map_or_else(|| bind(port), Ok);
                        outcome = socket.and_then(|socket| socket.listen(1024)).map(|open| listener = Some(open));
                    }
                    Command::Open => {}
                }
                _ = reply.send(outcome);
            }
        }
    }
}
