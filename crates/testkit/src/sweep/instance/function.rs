//! A controller that is a function.
//!
//! It has a thread and a runtime of its own, so that a crash takes every task with it. The port that it takes for the
//! API server is served on that same thread, and only passes requests to the run. So when the runtime has nothing to
//! do, every request that the controller has made is in the run's hands.

use std::io::{self, Read, Write};
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use std::{net, thread};

use futures::FutureExt;
use futures::future::LocalBoxFuture;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use kube::Config;
use tokio::net::TcpListener;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep, timeout};

use super::Advanced;
use crate::error::{IoContext, Result};
use crate::sweep::api::{self, PendingRequest};
use crate::sweep::{STUCK_TIMEOUT, panic_message};

/// Runs the controller, and gives what it returned.
pub(in crate::sweep) type Function = Arc<dyn Fn(Config) -> LocalBoxFuture<'static, String> + Send + Sync>;

/// As much as a main thread has.
const STACK_BYTES: usize = 8 << 20;
/// A paused clock jumps to the next timer even when a socket has just become ready. A timer this near keeps a
/// request's way to the port from using up its timeout.
const TICK: Duration = Duration::from_millis(100);
/// From an answer to the next connection or request, bytes cross a socket at most three times.
const CALM_ROUNDS: u32 = 5;

pub(in crate::sweep) struct Thread {
    orders: std::sync::mpsc::Sender<Order>,
    pub(super) requests: mpsc::UnboundedReceiver<PendingRequest>,
    /// Dropping it ends a controller that is too busy to take an order.
    kill: oneshot::Sender<()>,
    ended: oneshot::Receiver<String>,
}

struct Order {
    time: Duration,
    done: oneshot::Sender<Duration>,
}

impl Thread {
    pub(super) fn start(controller: Function, namespace: &str, real_time: bool) -> Result<Self> {
        let (listener, echo) = sockets().context("open a port for the controller")?;
        let address = listener.local_addr().context("read the listener's address")?;
        let mut config = Config::new(format!("http://{address}").parse().expect("an address makes a URL"));
        // Plain HTTP needs no roots, and the system's are slow to load or missing.
        config.root_cert = Some(Vec::new());
        config.default_namespace = namespace.to_owned();

        let (orders, inbox) = std::sync::mpsc::channel();
        let (ask, requests) = mpsc::unbounded_channel();
        let (kill, killed) = oneshot::channel();
        let (end, ended) = oneshot::channel();
        let live = async move || {
            let traffic = Arc::new(Traffic::default());
            let listener = TcpListener::from_std(listener)?;
            tokio::spawn(serve(listener, ask, traffic.clone()));
            let tick = if real_time { Duration::from_millis(5) } else { TICK };
            let pacing = tokio::spawn(Pacer { echo, traffic, tick }.obey(inbox));
            tokio::select! {
                biased;
                _ = killed => Ok("was killed".to_owned()),
                paced = pacing => paced?.map(|()| "was killed".to_owned()),
                outcome = AssertUnwindSafe(async { controller(config).await }).catch_unwind() => Ok(match outcome {
                    Ok(returned) => format!("returned {returned}"),
                    Err(panic) => format!("panicked: {}", panic_message(&*panic)),
                }),
            }
        };
        let body = move || {
            let mut runtime = tokio::runtime::Builder::new_current_thread();
            let outcome = runtime.enable_all().start_paused(!real_time).build().and_then(|runtime| {
                let outcome = runtime.block_on(live());
                runtime.shutdown_background();
                outcome
            });
            _ = end.send(outcome.unwrap_or_else(|error: io::Error| format!("lost its runtime: {error}")));
        };
        let thread = thread::Builder::new().name("controller".into()).stack_size(STACK_BYTES);
        thread.spawn(body).context("start the controller's thread")?;
        Ok(Self { orders, requests, kill, ended })
    }

    pub(super) async fn advance(&mut self, time: Duration) -> Advanced {
        let (done, took) = oneshot::channel();
        _ = self.orders.send(Order { time, done });
        let advance = async {
            match took.await {
                Ok(took) => Advanced::Took(took),
                Err(_) => Advanced::Ended((&mut self.ended).await.unwrap_or_else(|_| "panicked".into())),
            }
        };
        timeout(STUCK_TIMEOUT + time, advance).await.unwrap_or(Advanced::Stuck)
    }

    /// Returns once the controller's tasks are dropped. It gets no answer meanwhile.
    pub(super) async fn crash(self) {
        drop((self.kill, self.orders));
        if !self.ended.is_terminated() {
            _ = timeout(STUCK_TIMEOUT, self.ended).await;
        }
    }
}

fn sockets() -> io::Result<(net::TcpListener, Echo)> {
    let listener = net::TcpListener::bind("127.0.0.1:0")?;
    let near = net::TcpStream::connect(listener.local_addr()?)?;
    let far = loop {
        let (far, from) = listener.accept()?;
        if from == near.local_addr()? {
            break far;
        }
    };
    near.set_nodelay(true)?;
    listener.set_nonblocking(true)?;
    Ok((listener, Echo { near, far }))
}

#[derive(Default)]
struct Traffic {
    connections: AtomicU64,
    requests: AtomicU64,
}

impl Traffic {
    fn total(&self) -> u64 {
        self.connections.load(Relaxed) + self.requests.load(Relaxed)
    }
}

async fn serve(listener: TcpListener, run: mpsc::UnboundedSender<PendingRequest>, traffic: Arc<Traffic>) {
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            sleep(TICK).await;
            continue;
        };
        traffic.connections.fetch_add(1, Relaxed);
        _ = stream.set_nodelay(true);
        let (run, traffic) = (run.clone(), traffic.clone());
        let service = service_fn(move |request| {
            traffic.requests.fetch_add(1, Relaxed);
            api::ask(run.clone(), request)
        });
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
    }
}

/// A busy kernel may put off loopback traffic. It keeps the order, so once a byte has gone round, what this thread
/// sent before has arrived too.
struct Echo {
    near: net::TcpStream,
    far: net::TcpStream,
}

impl Echo {
    fn flush(&mut self) -> io::Result<()> {
        self.near.write_all(&[0])?;
        self.far.read_exact(&mut [0])
    }
}

struct Pacer {
    echo: Echo,
    traffic: Arc<Traffic>,
    tick: Duration,
}

impl Pacer {
    async fn obey(mut self, orders: std::sync::mpsc::Receiver<Order>) -> io::Result<()> {
        // This blocks the thread on purpose: between turns, the controller and its clock stand still.
        while let Ok(Order { time, done }) = orders.recv() {
            let (began, requests) = (Instant::now(), self.traffic.requests.load(Relaxed));
            let mut ticks = 0_u64;
            while began.elapsed() < time && self.traffic.requests.load(Relaxed) == requests {
                sleep(self.tick.min(time.saturating_sub(began.elapsed()))).await;
                ticks += 1;
                if ticks.is_multiple_of(5) {
                    self.echo.flush()?;
                }
            }
            self.calm().await?;
            _ = done.send(began.elapsed());
        }
        Ok(())
    }

    /// On a paused clock a sleep ends only when no task can run and no blocking task is left.
    async fn calm(&mut self) -> io::Result<()> {
        let mut calm = 0;
        // A controller that never stops asking must not keep the turn.
        for _ in 0..20 * CALM_ROUNDS {
            let before = self.traffic.total();
            sleep(Duration::from_millis(1)).await;
            self.echo.flush()?;
            calm = if self.traffic.total() == before { calm + 1 } else { 0 };
            if calm == CALM_ROUNDS {
                break;
            }
        }
        Ok(())
    }
}
