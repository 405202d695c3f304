//! Keeps the loaded server up, for a contender that is run by hand.

use anyhow::Result;
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::mpsc,
};

use super::cluster::Cluster;

pub(super) fn run(mut cluster: Cluster) -> Result<()> {
    let entered = cluster.runtime.enter();
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    drop(entered);
    let (sender, mut lines) = mpsc::unbounded_channel();
    std::thread::spawn(move || {
        std::io::stdin().lines().map_while(Result::ok).try_for_each(|line| sender.send(line))
    });
    println!("{}", cluster.kubeconfig().display());
    eprintln!(
        "Type `update` or `replace` to change the Pods, or `apps` to load the custom resources. Ctrl-C stops."
    );
    // The end of the input does not stop it, so that it can run in the background.
    while let Some(line) = cluster.runtime.block_on(async {
        tokio::select! {
            Some(line) = lines.recv() => Some(line),
            _ = interrupt.recv() => None,
            _ = terminate.recv() => None,
        }
    }) {
        let written = match line.trim() {
            command @ ("update" | "replace") => cluster.command(command).map(|made| made.written),
            "apps" => cluster.load_apps(),
            other => Err(anyhow::anyhow!("{other:?} is not update, replace or apps")),
        };
        match written {
            Ok(count) => eprintln!("Wrote {count} objects"),
            Err(error) => eprintln!("{error:#}"),
        }
    }
    Ok(())
}
