use std::env;
use std::path::PathBuf;
use std::time::Duration;

use super::Server;
use crate::error::Result;
use crate::options::Options;
use crate::{Error, StreamingLists};

/// Options for a [`Server`]. One that the chosen kind of server cannot honour fails [`start`](Self::start).
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Builder {
    options: Options,
}

impl Builder {
    /// Runs a real etcd and kube-apiserver (`true`) or the embedded server (`false`), whatever the environment
    /// says. Without this, it is real when `KUBE_TESTKIT=real` and else embedded.
    ///
    /// The programs are looked for in `KUBEBUILDER_ASSETS`, then on `PATH`. `KUBE_TESTKIT_ETCD` lists further etcd
    /// programs, separated as in `PATH`, which come first.
    pub fn real(mut self, real: bool) -> Self {
        self.options.real = Some(real);
        self
    }

    /// Listens on this loopback port instead of a free one.
    pub fn port(mut self, port: u16) -> Self {
        self.options.port = port;
        self
    }

    /// By default the embedded server accepts streaming lists, and a real one does if a new enough etcd is found.
    pub fn streaming_lists(mut self, answer: StreamingLists) -> Self {
        self.options.streaming_lists = Some(answer);
        self
    }

    /// How often a watch that allows bookmarks gets one; 60 s by default. Embedded only.
    pub fn bookmark_every(mut self, period: Duration) -> Self {
        self.options.bookmark_every = Some(period);
        self
    }

    /// How many changes of each resource a watch can resume across; 10,000 by default. Embedded only.
    pub fn history(mut self, changes: usize) -> Self {
        self.options.history = Some(changes);
        self
    }

    /// Has no effect: both servers always keep `managedFields`.
    #[doc(hidden)]
    pub fn managed_fields(self, _: bool) -> Self {
        self
    }

    /// Whether objects whose owners are gone are deleted, as in a cluster. On by default.
    ///
    /// Turn it off for objects whose owner references are made up. On a real control plane nothing then plays the part
    /// of kube-controller-manager, so the delete of a namespace, of a claim, in the foreground or with orphans never ends.
    pub fn garbage_collection(mut self, collect: bool) -> Self {
        self.options.garbage_collection = collect;
        self
    }

    /// Makes the embedded server speak TLS, and admit only the token of its [`config`](Server::config) and its
    /// [`kubeconfig`](Server::kubeconfig), as a real one always does. Needs the feature `authentication`.
    ///
    /// A [`relay`](Server::relay) still admits anyone.
    #[cfg(feature = "authentication")]
    pub fn authentication(mut self, require: bool) -> Self {
        self.options.authentication = require;
        self
    }

    /// Runs kube-controller-manager with all its default controllers, in place of the testkit's own garbage collector,
    /// and kube-scheduler. There is still no kubelet. Real only.
    ///
    /// The two are looked for beside kube-apiserver, and then where that is looked for.
    pub fn controllers(mut self, run: bool) -> Self {
        self.options.controllers = run;
        self
    }

    /// Keeps etcd's data, the certificates and the logs in this folder, which outlives the server. Real only.
    pub fn data_dir(mut self, folder: impl Into<PathBuf>) -> Self {
        self.options.data_dir = Some(folder.into());
        self
    }

    /// Runs these two programs instead of looking for them. Real only.
    pub fn programs(mut self, api_server: impl Into<PathBuf>, etcd: impl Into<PathBuf>) -> Self {
        self.options.programs = Some((api_server.into(), etcd.into()));
        self
    }

    /// Adds a kube-apiserver flag, such as `--watch-cache=false`. Real only.
    pub fn flag(mut self, flag: impl Into<String>) -> Self {
        self.options.flags.push(flag.into());
        self
    }

    /// Honours `shardSelector`, which is else ignored. A real server must have the feature gate `ShardedListAndWatch`.
    pub fn server_side_sharding(mut self, honour: bool) -> Self {
        self.options.server_side_sharding = honour;
        self
    }

    pub(crate) fn options(&self) -> &Options {
        &self.options
    }

    pub(crate) fn is_real(&self) -> Result<bool> {
        self.options.real.map_or_else(real_by_environment, Ok)
    }

    /// Starts the server and waits until it answers.
    pub async fn start(self) -> Result<Server> {
        let real = self.is_real()?;
        let Self { options } = self;
        let misfits = [
            (real && options.bookmark_every.is_some(), "bookmark_every"),
            (real && options.history.is_some(), "history"),
            (real && options.streaming_lists == Some(StreamingLists::NeverEnd), "StreamingLists::NeverEnd"),
            (!real && options.data_dir.is_some(), "data_dir"),
            (!real && options.programs.is_some(), "programs"),
            (!real && options.controllers, "controllers"),
            (!real && !options.flags.is_empty(), "flag"),
        ];
        if let Some((_, option)) = misfits.iter().find(|(set, _)| *set) {
            let needed = if real { "the embedded server" } else { "a real control plane" };
            return Err(Error::Unsupported(format!("the option {option} needs {needed}")));
        }
        if options.bookmark_every == Some(Duration::ZERO) {
            return Err(Error::Invalid("bookmark_every must be longer than zero".into()));
        }
        if real { Server::launch(&options).await } else { Server::embed(&options).await }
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
