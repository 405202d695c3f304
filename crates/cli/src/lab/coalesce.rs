//! A slow consumer gets one key's changes in one Pop.

use std::time::Duration;

use anyhow::{Result, ensure};

use super::fixture::{Fixture, count_of, expect};
use crate::stdout::print;

const SLEEP: Duration = Duration::from_secs(1);
const PATCHES: u32 = 4;

pub(super) async fn run(fixture: &Fixture) -> Result<()> {
    fixture.title("Coalesce: a slow consumer gets one key's changes in one Pop")?;
    let (slow, quick) = (fixture.probe(true, true).await?, fixture.probe(true, true).await?);

    fixture.step("Reflector -> DeltaFifo -> consumer -> Indexer, on ConfigMaps. busy is created.")?;
    fixture.create("busy").await?;
    let first = slow.drain().await?;
    fixture.show(&first)?;
    expect(&first, &["busy [Added]"])?;
    expect(&quick.drain().await?, &["busy [Added]"])?;

    fixture.step("The consumer sleeps. Meanwhile busy is patched four times and quiet is created.")?;
    let sleep = tokio::time::sleep(SLEEP);
    let mut kept_up = Vec::new();
    for count in 1..=PATCHES {
        fixture.set_count("busy", count).await?;
        kept_up.push(quick.pop().await?);
    }
    fixture.create("quiet").await?;
    kept_up.push(quick.pop().await?);
    sleep.await;
    // A slow network must not turn the experiment into a race. quiet comes last on the watch.
    slow.wait_until("see quiet arrive", |probe| probe.fifo.len() == 2).await?;

    let pops = slow.drain().await?;
    fixture.show(&pops)?;
    expect(&pops, &["busy [Updated Updated Updated Updated]", "quiet [Added]"])?;
    expect(&kept_up, &[&["busy [Updated]"; PATCHES as usize][..], &["quiet [Added]"]].concat())?;
    let counts: Vec<_> = pops[0].changes.iter().map(|change| count_of(&change.object)).collect();
    ensure!(
        counts == ["1", "2", "3", "4"],
        "the experiment failed: the deltas of busy hold the counts {counts:?}"
    );

    let (plain, ours) = (kept_up.len(), pops.len());
    print(&format!(
        "
A plain FIFO would have delivered {plain} items, and so cost {plain} sleeps where these Pops cost {ours}.
Under load its backlog grows with every write, and quiet waits behind all of busy's.
A DeltaFifo queues each key once, with its deltas in order: count={counts}.

A consumer that keeps up always gets n=1: a second one here got {plain} Pops, each with n=1.
Most consumers need only deltas.newest(), here count={newest}.
",
        newest = counts[counts.len() - 1],
        counts = counts.join(", "),
    ))?;
    fixture.passed("four changes in one Pop, in order, and no key merged with another.")
}
