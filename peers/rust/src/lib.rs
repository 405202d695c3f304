//! The benchmark's Rust contenders. `peers/rust/src/bin/bench-driver/contender.rs` describes how they are driven.

mod agreement;
mod kube_rs;
mod lazy;
mod objects;
mod ours;
mod reads;
mod session;

use anyhow::{Result, bail};
use clap::Parser;
use k8s_openapi::api::core::v1::Pod;
use kube::api::DynamicObject;

use crate::objects::{SlimPod, pod_resource};

#[derive(Parser)]
struct Args {
    /// ours or kube-rs
    who: String,
    /// pods, dynamic or reads; for ours also packed, slim, lazy, decoded and agreement
    what: String,
    /// How many objects the first sync brings
    #[arg(long, default_value_t = 20_000)]
    objects: u64,
    /// A watch for each namespace of Pods
    #[arg(long)]
    per_namespace: bool,
    /// Only this shard by uid, of as many as --shards says
    #[arg(long, requires = "shards")]
    shard: Option<u32>,
    #[arg(long)]
    shards: Option<u32>,
    /// Ask the server to compress
    #[arg(long)]
    gzip: bool,
    /// For lazy: ask the server to leave out managedFields
    #[arg(long)]
    opt_out: bool,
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
        ("ours", "slim") => runtime.block_on(ours::run::<SlimPod>(&args)),
        ("ours", "lazy" | "decoded") => runtime.block_on(lazy::run::<Pod>(&args, ())),
        ("ours", "dynamic") => runtime.block_on(lazy::run::<DynamicObject>(&args, pod_resource())),
        ("ours", "agreement") => runtime.block_on(agreement::run(&args)),
        ("ours", "reads") => reads::ours(),
        ("kube-rs", "pods") => runtime.block_on(kube_rs::run::<Pod>(&args, ())),
        ("kube-rs", "dynamic") => runtime.block_on(kube_rs::run::<DynamicObject>(&args, pod_resource())),
        ("kube-rs", "reads") => reads::kube_rs(),
        (who, what) => bail!("{who} has no scenario {what}"),
    }
}
