//! The benchmark's Rust contenders. `peers/rust/src/bin/bench-driver/contender.rs` describes how they are driven.

mod agreement;
mod floor;
mod in_memory;
mod kube_rs;
mod lazy;
mod objects;
mod ours;
#[cfg(feature = "full")]
mod parsers;
mod session;

use anyhow::{Result, bail};
use clap::Parser;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{DynamicObject, PartialObjectMeta};

use crate::objects::{App, SlimPod, pod_resource};

/// The size of every contender's pages.
const PAGE: u32 = 500;

#[derive(Parser)]
struct Args {
    /// ours or kube-rs
    who: String,
    /// pods, slim, metadata, dynamic, apps or reads; for ours also packed, lazy, agreement, floor, fifo, informer and parsers
    what: String,
    /// How many objects the first sync brings
    #[arg(long, default_value_t = 20_000)]
    objects: u64,
    /// A paged list, not a streaming one
    #[arg(long)]
    paged: bool,
    /// One list without pages, not a streaming one
    #[arg(long, conflicts_with = "paged")]
    list: bool,
    /// Accept gzip
    #[arg(long)]
    gzip: bool,
    /// Also run a controller of the ReplicaSets that own the Pods
    #[arg(long)]
    owns: bool,
    /// A watch for each namespace of Pods
    #[arg(long)]
    per_namespace: bool,
    /// Only this shard by uid, of as many as --shards says
    #[arg(long, requires = "shards")]
    shard: Option<u32>,
    #[arg(long)]
    shards: Option<u32>,
    /// Read no commands, and exit after the first report
    #[arg(long)]
    exit: bool,
    /// tokio's current-thread runtime
    #[arg(long)]
    one_thread: bool,
}

/// Runs the contender that the command line names.
pub fn main() -> Result<()> {
    let args = Args::parse();
    if args.exit {
        session::exit_after_first_report();
    }
    let mut builder = match args.one_thread {
        true => tokio::runtime::Builder::new_current_thread(),
        false => tokio::runtime::Builder::new_multi_thread(),
    };
    let runtime = builder.enable_all().build()?;
    match (args.who.as_str(), args.what.as_str()) {
        ("ours", "pods" | "packed") => runtime.block_on(ours::run::<Pod>(&args)),
        ("ours", "lazy") => runtime.block_on(lazy::run::<Pod>(&args, ())),
        ("ours", "dynamic") => runtime.block_on(lazy::run::<DynamicObject>(&args, pod_resource())),
        ("ours", "metadata") => runtime.block_on(ours::run::<PartialObjectMeta<Pod>>(&args)),
        ("ours", "slim") => runtime.block_on(ours::run::<SlimPod>(&args)),
        ("ours", "apps") => runtime.block_on(ours::run::<App>(&args)),
        ("ours", "agreement") => runtime.block_on(agreement::run(&args)),
        ("ours", "floor") => runtime.block_on(floor::run(&args)),
        ("ours", "fifo") => runtime.block_on(in_memory::fifo()),
        ("ours", "informer") => runtime.block_on(in_memory::informer()),
        ("ours", "reads") => in_memory::our_reads(),
        #[cfg(feature = "full")]
        ("ours", "parsers") => runtime.block_on(parsers::run()),
        ("kube-rs", "pods") => runtime.block_on(kube_rs::run::<Pod>(&args, ())),
        ("kube-rs", "dynamic") => runtime.block_on(kube_rs::run::<DynamicObject>(&args, pod_resource())),
        ("kube-rs", "metadata") => runtime.block_on(kube_rs::run::<PartialObjectMeta<Pod>>(&args, ())),
        ("kube-rs", "slim") => runtime.block_on(kube_rs::run::<SlimPod>(&args, ())),
        ("kube-rs", "apps") => runtime.block_on(kube_rs::run::<App>(&args, ())),
        ("kube-rs", "reads") => in_memory::kube_rs_reads(),
        (who, what) => bail!("{who} has no scenario {what}"),
    }
}
