//! kube-rs against a server. Its store has no indexes. The subscriber reads straight from the reflector's
//! stream, which is cheaper than a shared stream.

use std::fmt::Debug;
use std::hash::Hash;
use std::pin::pin;

use anyhow::{Context, Result, ensure};
use futures::StreamExt;
use kube::runtime::watcher::{self, Event};
use kube::runtime::{WatchStreamExt, reflector};
use kube::{Api, Client};
use serde::de::DeserializeOwned;
use serde_json::json;

use crate::Args;
use crate::objects::Subject;
use crate::session::{self, Command, report};

pub(crate) async fn run<K>(args: &Args, dynamic_type: K::DynamicType) -> Result<()>
where
    K: Subject<DynamicType: Clone + Eq + Hash> + Clone + Debug + DeserializeOwned,
{
    ensure!(!args.per_namespace, "only ours has --per-namespace");
    let mut commands = session::commands();
    let api = Api::<K>::all_with(Client::try_default().await?, &dynamic_type);
    let options = watcher::Config::default().streaming_lists();
    let mut writer = reflector::store::Writer::new(dynamic_type);
    let store = writer.as_reader();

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
                    Command::Relist => break,
                    Command::Digest => session::report_digest(store.state().into_iter()),
                    Command::Scan => anyhow::bail!("only our own store is scanned"),
                },
            }
        }
    }
}
