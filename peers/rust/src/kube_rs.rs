//! kube-rs against a server. Its store has no indexes. The subscriber reads straight from the reflector's
//! stream, which is cheaper than a shared stream.

use std::pin::pin;

use anyhow::{Context, Result};
use futures::StreamExt;
use kube::runtime::watcher::{self, Event};
use kube::runtime::{WatchStreamExt, reflector};
use kube::{Api, Client, Config};
use serde_json::json;

use crate::Args;
use crate::objects::Subject;
use crate::session::{self, Command, report};

pub(crate) async fn run<K: Subject>(args: &Args) -> Result<()> {
    let mut commands = session::commands();
    let mut config = Config::infer().await?;
    config.disable_compression = !args.gzip;
    let api = Api::<K>::all(Client::try_from(config)?);
    let options =
        if args.paged { watcher::Config::default() } else { watcher::Config::default().streaming_lists() };
    let (store, mut writer) = reflector::store();

    // A new watcher on the old store does what a watcher does after a 410.
    loop {
        let events = watcher::watcher(api.clone(), options.clone());
        let mut events = pin!(events.modify(|object| object.meta_mut().managed_fields = None));
        loop {
            tokio::select! {
                biased;
                event = events.next() => {
                    let event = event.context("the watcher ended")??;
                    writer.apply_watcher_event(&event);
                    match event {
                        Event::Apply(object) | Event::InitApply(object) => session::observe(&object),
                        Event::InitDone => report(json!({})),
                        Event::Init | Event::Delete(_) => {}
                    }
                }
                Some(command) = commands.recv() => match command {
                    Command::Expect(events) => {
                        session::expect(events);
                        report(json!({}));
                    }
                    Command::Relist => break,
                    Command::Digest => session::report_digest(store.state().into_iter()),
                    Command::Scan => anyhow::bail!("only our own store is scanned"),
                },
            }
        }
    }
}
