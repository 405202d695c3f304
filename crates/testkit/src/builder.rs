use std::{env, path::PathBuf, time::Duration};

use crate::{Error, Server, error::Result};

/// How a server answers a watch with `sendInitialEvents=true`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum StreamingLists {
    /// The objects, then the bookmark that ends them. A real server needs etcd 3.5.13 or later for this.
    Accept,
    /// HTTP 422, as when the `WatchList` feature gate is off.
    GateOff,
    /// HTTP 200 and then an `ERROR` event with code 500, as on an etcd older than 3.5.13.
    OldEtcd,
    /// The objects, but never the bookmark that ends them. Embedded only.
    NeverEnd,
}

/// Options for a [`Server`]. One that the chosen kind of server cannot honour fails [`start`](Self::start).
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Builder {
    pub(crate) real: Option<bool>,
    pub(crate) port: u16,
    pub(crate) streaming_lists: Option<StreamingLists>,
    pub(crate) bookmark_every: Option<Duration>,
    pub(crate) history: Option<usize>,
    pub(crate) data_dir: Option<PathBuf>,
    pub(crate) programs: Option<(PathBuf, PathBuf)>,
    pub(crate) flags: Vec<String>,
}

impl Builder {
    /// Runs a real etcd and kube-apiserver (`true`) or the embedded server (`false`), whatever the environment
    /// says. Without this, it is real when `KUBE_TESTKIT=real` and else embedded.
    ///
    /// The programs are looked for in `KUBEBUILDER_ASSETS`, then on `PATH`. `KUBE_TESTKIT_ETCD` lists further etcd
    /// programs, separated as in `PATH`, which come first.
    pub fn real(mut self, real: bool) -> Self {
        self.real = Some(real);
        self
    }

    /// Listens on this loopback port instead of a free one.
    pub fn port(mut self, port: u16) -> Self {
        self.port = port;
        self
    }

    /// By default the embedded server accepts streaming lists, and a real one does if a new enough etcd is found.
    pub fn streaming_lists(mut self, answer: StreamingLists) -> Self {
        self.streaming_lists = Some(answer);
        self
    }

    /// How often a watch that allows bookmarks gets one; 60 s by default. Embedded only.
    pub fn bookmark_every(mut self, period: Duration) -> Self {
        self.bookmark_every = Some(period);
        self
    }

    /// How many changes of each resource a watch can resume across; 10,000 by default. Embedded only.
    pub fn history(mut self, changes: usize) -> Self {
        self.history = Some(changes);
        self
    }

    /// Keeps etcd's data, the certificates and the logs in this folder, which outlives the server. Real only.
    pub fn data_dir(mut self, folder: impl Into<PathBuf>) -> Self {
        self.data_dir = Some(folder.into());
        self
    }

    /// Runs these two programs instead of looking for them. Real only.
    pub fn programs(mut self, api_server: impl Into<PathBuf>, etcd: impl Into<PathBuf>) -> Self {
        self.programs = Some((api_server.into(), etcd.into()));
        self
    }

    /// Adds a kube-apiserver flag, such as `--watch-cache=false`. Real only.
    pub fn flag(mut self, flag: impl Into<String>) -> Self {
        self.flags.push(flag.into());
        self
    }

    /// Starts the server and waits until it answers.
    pub async fn start(self) -> Result<Server> {
        let real = match self.real {
            Some(real) => real,
            None => real_by_environment()?,
        };
        let misfits = [
            (real && self.bookmark_every.is_some(), "bookmark_every"),
            (real && self.history.is_some(), "history"),
            (real && self.streaming_lists == Some(StreamingLists::NeverEnd), "StreamingLists::NeverEnd"),
            (!real && self.data_dir.is_some(), "data_dir"),
            (!real && self.programs.is_some(), "programs"),
            (!real && !self.flags.is_empty(), "flag"),
        ];
        if let Some((_, option)) = misfits.iter().find(|(set, _)| *set) {
            let needed = if real { "the embedded server" } else { "a real control plane" };
            return Err(Error::Unsupported(format!("the option {option} needs {needed}")));
        }
        if self.bookmark_every == Some(Duration::ZERO) {
            return Err(Error::Invalid("bookmark_every must be longer than zero".into()));
        }
        if real { Server::launch(&self).await } else { Server::embed(&self).await }
    }
}

fn real_by_environment() -> Result<bool> {
    match env::var_os("KUBE_TESTKIT").unwrap_or_default().to_string_lossy().as_ref() {
        "" | "embedded" => Ok(false),
        "real" => Ok(true),
        other => {
            Err(Error::Invalid(format!("KUBE_TESTKIT is {other:?}; it must be \"embedded\" or \"real\"")))
        }
    }
}
