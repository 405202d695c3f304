//! The benchmark's Rust contenders. `peers/rust/src/bin/bench-driver/contender.rs` describes how they are driven.

mod in_memory;
mod kube_rs;
mod objects;
mod ours;
#[cfg(feature = "full")]
mod parsers;
mod session;

use anyhow::{Result, bail};
use clap::Parser;
use k8s_openapi::api::core::v1::Pod;

use crate::objects::{App, SlimPod};

#[derive(Parser)]
struct Args {
    who: String,
    what: String,
    /// How many objects the first sync brings
    #[arg(long, default_value_t = 0)]
    objects: u64,
    /// A paged list, not a streaming one
    #[arg(long)]
    paged: bool,
    #[arg(long)]
    gzip: bool,
    #[arg(long)]
    packed: bool,
    /// tokio's current-thread runtime
    #[arg(long)]
    one_thread: bool,
}

/// Runs the contender that the command line names.
pub fn main() -> Result<()> {
    let args = Args::parse();
    let mut builder = match args.one_thread {
        true => tokio::runtime::Builder::new_current_thread(),
        false => tokio::runtime::Builder::new_multi_thread(),
    };
    let runtime = builder.enable_all().build()?;
    match (args.who.as_str(), args.what.as_str()) {
        ("ours", "pods") => runtime.block_on(ours::run::<Pod>(&args)),
        ("ours", "slim") => runtime.block_on(ours::run::<SlimPod>(&args)),
        ("ours", "apps") => runtime.block_on(ours::run::<App>(&args)),
        ("ours", "floor") => runtime.block_on(ours::floor()),
        ("ours", "fifo") => runtime.block_on(in_memory::fifo()),
        ("ours", "informer") => runtime.block_on(in_memory::informer()),
        ("ours", "reads") => in_memory::our_reads(),
        #[cfg(feature = "full")]
        ("ours", "parsers") => runtime.block_on(parsers::run()),
        ("kube-rs", "pods") => runtime.block_on(kube_rs::run::<Pod>(&args)),
        ("kube-rs", "slim") => runtime.block_on(kube_rs::run::<SlimPod>(&args)),
        ("kube-rs", "apps") => runtime.block_on(kube_rs::run::<App>(&args)),
        ("kube-rs", "reads") => in_memory::kube_rs_reads(),
        (who, what) => bail!("{who} has no scenario {what}"),
    }
}
