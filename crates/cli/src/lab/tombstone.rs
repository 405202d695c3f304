//! A delete that the watch missed is found by the next list.

use anyhow::{Result, ensure};

use super::fixture::{Fixture, Probe, brief, count_of, expect, with_timeout};
use crate::stdout::print;
use crate::text::escape;
use crate::timeline::pop::Pop;

pub(super) async fn run(fixture: &Fixture) -> Result<()> {
    fixture.title("Tombstone: a delete that the watch missed is found by the next list")?;
    fixture.step("busy and quiet exist, and the probe lists them.")?;
    fixture.create("busy").await?;
    fixture.create("quiet").await?;
    let probes = [
        fixture.probe(true, true).await?,
        fixture.probe(false, true).await?,
        fixture.probe(true, false).await?,
    ];
    let [listed, listed_as_sync, _] = drain(&probes).await?;
    fixture.show(&listed)?;
    expect(&listed, &["busy [Replaced]", "quiet [Replaced]"])?;
    expect(&listed_as_sync, &["busy [Sync]", "quiet [Sync]"])?;

    miss_a_delete(fixture, &probes).await?;
    let [replaced, sync, unknowing] = drain(&probes).await?;
    fixture.show(&replaced)?;
    expect(&replaced, &["busy [Replaced]", "quiet [tombstone]"])?;
    fixture.step("The same outage, seen by a second probe with emit_replaced off:")?;
    fixture.show(&sync)?;
    expect(&sync, &["busy [Sync]", "quiet [tombstone]"])?;
    expect(&unknowing, &["busy [Replaced]"])?;

    let (key, last_known) = (&replaced[1].key, &replaced[1].changes[0].object);
    let as_listed = listed[1].changes[0].object.value();
    ensure!(
        last_known.value() == as_listed,
        "the experiment failed: the tombstone is not quiet as it was listed"
    );
    let holds_quiet = probes.each_ref().map(|probe| probe.indexer.get(key.as_str()).is_some());
    ensure!(
        holds_quiet == [false, false, true],
        "the experiment failed: the Indexers hold quiet: {holds_quiet:?}"
    );

    let row =
        |name: &str, cells: [String; 3]| format!("  {name:<9}{:<22}{:<22}{}\n", cells[0], cells[1], cells[2]);
    let pops =
        |at: usize| [&replaced, &sync, &unknowing].map(|pops| pops.get(at).map_or("nothing".into(), brief));
    let table = [
        row("", ["emit_replaced on", "emit_replaced off", "no known objects"].map(String::from)),
        row("Pop 1", pops(0)),
        row("Pop 2", pops(1)),
        row("Indexer", holds_quiet.map(|holds| if holds { "busy, quiet (a ghost)" } else { "busy" }.into())),
    ];
    print(&format!(
        "
{table}
With the flag off, Replaced reads Sync and nothing else differs, so a relist looks like
a periodic resync: a handler that skips Sync as \"nothing new\" misses real changes.

The tombstone, a DeletedFinalStateUnknown, holds the key and the last known object:
{key}, resourceVersion {version}, count={count}. It may have changed again before it went.
Replace finds it among the known objects. Without known objects there is no tombstone.

A handler needs this match, and cannot crash on a tombstone:

  match deltas.newest() {{
      Delta::Deleted(gone) => forget(gone.key(), gone.last_known()), // tombstones too
      Delta::Added(it) | Delta::Updated(it) | Delta::Replaced(it) | Delta::Sync(it) => keep(it),
  }}
",
        table = table.concat(),
        key = escape(key),
        version = escape(last_known.resource_version()),
        count = escape(&count_of(last_known)),
    ))?;
    fixture.passed("the missed delete arrived with its last known state, and quiet left the Indexer.")
}

async fn drain([a, b, c]: &[Probe; 3]) -> Result<[Vec<Pop>; 3]> {
    Ok([a.drain().await?, b.drain().await?, c.drain().await?])
}

async fn miss_a_delete(fixture: &Fixture, probes: &[Probe]) -> Result<()> {
    for probe in probes {
        probe.reflector.pause().await;
    }
    if let Some(server) = &fixture.embedded {
        fixture.step("The probe is frozen. busy is patched, the API server restarts, quiet is deleted.")?;
        // A restart forgets history. Without a write that the probe has not seen, its watch could resume.
        fixture.set_count("busy", 1).await?;
        with_timeout("restart the server", server.restart()).await?;
        fixture.delete("quiet").await?;
        fixture.step("The probe thaws. Its watch gets 410 Expired, so the Reflector lists again.")?;
    } else {
        fixture.step("The lab cannot restart your API server, so it pauses its watch instead.")?;
        fixture.set_count("busy", 1).await?;
        fixture.delete("quiet").await?;
        fixture.step(
            "busy is patched and quiet is deleted. The lab forces the relist that a 410 would cause.",
        )?;
        for probe in probes {
            probe.reflector.relist();
        }
    }
    probes.iter().for_each(|probe| probe.reflector.resume());
    Ok(())
}
