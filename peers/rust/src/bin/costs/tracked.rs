//! What tracked reads cost. Each key reads three objects by name, one selector and one value of an index.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use kube::core::Selector;
use kube_informer::{Action, Context, Controller, Index, Informer, Key};

use crate::meter::{Sample, live_bytes, per_step, settle};
use crate::server::{Answer, Server, events, list, object};

/// The keys that read one object.
const DEPENDENTS: usize = 10;
const STEPS: usize = 5_000;
/// Each case has a process of its own.
static RECONCILES: AtomicUsize = AtomicUsize::new(0);

#[derive(Clone)]
struct Settings {
    informer: Informer<ConfigMap>,
    by_group: Index<ConfigMap, String>,
}

/// Each group of keys has a namespace with three Settings. Only the first has the group's label.
fn setting(group: usize, number: usize, version: usize) -> String {
    let labels = if number == 0 { format!(r#""app":"web","group":"{group}""#) } else { String::new() };
    let identity = format!(r#""namespace":"team-{group}","name":"{number}","uid":"{group}-{number}""#);
    format!(
        r#"{{"metadata":{{{identity},"resourceVersion":"{version}","labels":{{{labels}}},"generation":{version}}}}}"#
    )
}

async fn reconcile(key: Key, ctx: Context<ConfigMap>, settings: Settings) -> Result<Action> {
    if ctx.object().is_some() {
        let group = key.name().trim_start_matches("object-").parse::<usize>()? / DEPENDENTS;
        let (namespace, group) = (format!("team-{group}"), group.to_string());
        for name in ["0", "1", "2"] {
            ensure!(ctx.get(&settings.informer, (&namespace, name)).await?.is_some());
        }
        let selector =
            Selector::from_iter([("app".to_owned(), "web".to_owned()), ("group".to_owned(), group.clone())]);
        ensure!(ctx.matching(&settings.informer, Some(&namespace), &selector).await?.len() == 1);
        ensure!(ctx.indexed(&settings.by_group, &group).await?.len() == 1);
    }
    RECONCILES.fetch_add(1, Relaxed);
    Ok(Action::done())
}

/// Gives the servers of the keys and of the Settings. There are no keys yet.
async fn start(keys: usize) -> [Server; 2] {
    let servers = [Server::default(), Server::default()];
    let all =
        (0..keys.div_ceil(DEPENDENTS)).flat_map(|group| (0..3).map(move |number| setting(group, number, 1)));
    servers[1].answer("", Answer::List(list(1, all)));
    let informer = servers[1].informer::<ConfigMap>().start();
    let by_group = informer.index("group", |setting| setting.labels().get("group").cloned());
    let controller = Controller::new(&servers[0].informer::<ConfigMap>().start());
    tokio::spawn(controller.run_with(Settings { informer: informer.clone(), by_group }, reconcile));
    settle(|| servers.iter().all(|server| server.watches() == 1)).await;
    // The index of labels and the decoded Settings outlast the keys, and are no part of what those cost.
    informer.matching(&Selector::from_iter([("app", "web")]));
    informer.list();
    servers
}

async fn send_all(server: &Server, kind: &str, keys: usize) {
    let before = RECONCILES.load(Relaxed);
    server.send("", events(kind, (0..keys).map(|number| object("lab", number, 2 + before + number))));
    settle(|| RECONCILES.load(Relaxed) >= before + keys).await;
}

pub(crate) async fn change(keys: usize) -> Result<Sample> {
    let servers = start(keys).await;
    send_all(&servers[0], "ADDED", keys).await;
    let groups = (keys / DEPENDENTS).max(1);
    let changes =
        (0..STEPS).map(|step| events("MODIFIED", [setting(step * 7919 % groups, 0, 2 + step)])).collect();
    let mut expected = keys;
    let sample = per_step(changes, async |_, change| {
        servers[1].send("", change);
        expected += DEPENDENTS.min(keys);
        settle(|| RECONCILES.load(Relaxed) >= expected).await;
    })
    .await;
    ensure!(RECONCILES.load(Relaxed) == expected, "a change woke more than its dependents");
    Ok(sample)
}

pub(crate) async fn heap(keys: usize) -> Result<Sample> {
    let servers = start(keys).await;
    let before = live_bytes();
    send_all(&servers[0], "ADDED", keys).await;
    let most_held = live_bytes() - before;
    send_all(&servers[0], "DELETED", keys).await;
    Ok(Sample { value: (live_bytes() - before).max(0.0), most_held })
}
