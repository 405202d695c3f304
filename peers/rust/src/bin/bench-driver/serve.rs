//! Keeps the loaded server up, for a contender that is run by hand.

use anyhow::Result;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;

use super::cluster::Cluster;

pub(super) fn run(mut cluster: Cluster) -> Result<()> {
    let entered = cluster.plane.runtime.enter();
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    drop(entered);
    let (sender, mut lines) = mpsc::unbounded_channel();
    std::thread::spawn(move || {
        std::io::stdin().lines().map_while(Result::ok).try_for_each(|line| sender.send(line))
    });
    println!("{}", cluster.kubeconfig().display());
    eprintln!("Type `update`, `trickle` or `replace` to change the Pods. Ctrl-C stops.");
    // The end of the input does not stop it, so that it can run in the background.
    while let Some(line) = cluster.plane.runtime.block_on(async {
        tokio::select! {
            Some(line) = lines.recv() => Some(line),
            _ = interrupt.recv() => None,
            _ = terminate.recv() => None,
        }
    }) {
        let written = match line.trim() {
            command @ ("update" | "trickle" | "replace") => cluster.command(command).map(|made| made.written),
            other => Err(anyhow::anyhow!("{other:?} is not update, trickle or replace")),
        };
        match written {
            Ok(count) => eprintln!("Wrote {count} objects"),
            Err(error) => eprintln!("{error:#}"),
        }
    }
    Ok(())
}
