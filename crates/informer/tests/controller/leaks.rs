//! Secret values are planted in objects that do not fit their types, in writes that the server refuses, and in a
//! plugin's standard error. None may reach the operator's log, errors, probes or metrics.

use std::collections::BTreeMap;
use std::future::pending;

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::Api;
use kube::api::{ObjectMeta, Patch, PatchParams};
use kube::config::{AuthInfo, AuthProviderConfig, ExecConfig};
use kube_informer::{Action, Cluster, Context, Controller, Key, Manager};
use kube_informer_testkit::Fault;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};

use crate::operator_process::{OperatorProcess, orders};
use crate::support::{World, nothing, page, until};

/// Each key of `data` fails in its own way.
#[derive(Clone, Debug, Deserialize, kube::Resource)]
#[resource(inherit = ConfigMap)]
#[expect(dead_code, reason = "it is only decoded")]
struct Fussy {
    metadata: ObjectMeta,
    data: Option<Data>,
}

const FIELDS: [&str; 10] = [
    "number",
    "list",
    "letter",
    "variant",
    "no_variants",
    "untagged",
    "flattened",
    "own_words",
    "embedded",
    "panics",
];

#[derive(Clone, Debug, Deserialize)]
#[expect(dead_code, reason = "it is only decoded")]
struct Data {
    number: Option<u8>,
    list: Option<Vec<String>>,
    letter: Option<char>,
    variant: Option<Colour>,
    no_variants: Option<Never>,
    untagged: Option<Untagged>,
    #[serde(flatten)]
    rest: BTreeMap<String, bool>,
    own_words: Option<OwnWords<0>>,
    embedded: Option<OwnWords<1>>,
    panics: Option<OwnWords<2>>,
}

#[derive(Clone, Debug, Deserialize)]
enum Colour {
    Red,
}

#[derive(Clone, Debug, Deserialize)]
enum Never {}

#[derive(Clone, Debug, Deserialize)]
#[serde(untagged)]
#[expect(dead_code, reason = "it is only decoded")]
enum Untagged {
    Number(u8),
}

#[derive(Clone, Debug)]
struct OwnWords<const WAY: u8>;

impl<'de, const WAY: u8> Deserialize<'de> for OwnWords<WAY> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let text = String::deserialize(from)?;
        Err(match WAY {
            0 => D::Error::custom(format!("{text} is no URL")),
            1 => D::Error::custom(serde_json::from_str::<u8>(&json!(text).to_string()).unwrap_err()),
            _ => panic!("cannot read {text}"),
        })
    }
}

/// A mark that is easy to search for, and a value that has it among words and signs that could mislead a redaction.
fn plant(random: &mut fastrand::Rng) -> (String, String) {
    const AROUND: [&str; 10] = ["", " ", "\"", "`", "\\", ", expected ", "`, expected `", ": ", "]}", "é\n"];
    let mark: String = std::iter::repeat_with(|| random.lowercase()).take(16).collect();
    let mut around = || AROUND[random.usize(..AROUND.len())];
    let value = format!("{}{mark}{}{}{mark}{}", around(), around(), around(), around());
    (mark, value)
}

async fn reconcile(key: Key, context: Context<ConfigMap>, (): ()) -> anyhow::Result<Action> {
    let Some(map) = context.object() else { return Ok(Action::done()) };
    let (name, value) = (key.name(), map.data.iter().flatten().map(|(_, value)| value.clone()).next());
    let client = context.client();
    match name.split('-').next() {
        Some("fetch") => drop(context.fetch::<Fussy>(key.as_str()).await?),
        Some("get") => drop(Api::<Fussy>::default_namespaced(client).get(name).await?),
        Some("write") => {
            // A real server quotes the label, all of the object, and the field.
            let patch = match name {
                "write-0" => {
                    Patch::Merge(json!({"metadata": {"labels": {"copy": format!("!{}", value.unwrap())}}}))
                }
                "write-1" => Patch::Merge(json!({"immutable": "no boolean"})),
                _ => Patch::Apply(json!({"apiVersion": "v1", "kind": "ConfigMap", "immutable": value})),
            };
            Api::<ConfigMap>::default_namespaced(client)
                .patch(name, &PatchParams::apply("test"), &patch)
                .await?;
            anyhow::bail!("this server takes it");
        }
        _ => {}
    }
    Ok(Action::done())
}

async fn read_objects(orders: Value) {
    let file = kube::config::Kubeconfig::read_from(orders["kubeconfig"].as_str().unwrap()).unwrap();
    let config = kube::Config::from_custom_kubeconfig(file, &Default::default()).await.unwrap();
    let cluster = Cluster::from_config(config).unwrap();
    let fussy = || cluster.informer::<Fussy>().namespace("default");
    let informers = [fussy().start(), fussy().protobuf(false).start(), fussy().packed().start()];
    for informer in &informers {
        informer.synced().await.unwrap();
        informer.list();
        let status = informer.status();
        println!("{status}\n{status:#}\n{status:?}\nunreadable: {} objects", status.set_aside().len());
    }
    let maps = cluster.informer::<ConfigMap>().namespace("default").start();
    let manager = Manager::new(&cluster).serve("127.0.0.1:0").show_failures().shutdown_on(pending::<()>());
    manager.add(Controller::new(&maps).run_with((), reconcile)).run().await.unwrap();
}

async fn assert_hidden(operator: &OperatorProcess, marks: &[String], seed: u64) {
    let mut outputs = vec![operator.read("log")];
    for path in ["/healthz", "/readyz", "/metrics", "/failures"] {
        outputs.push(page(&operator.address, path).await.1);
    }
    assert!(outputs[3].contains("kube_informer_"), "there are no metrics: {}", outputs[3]);
    for line in outputs.iter().flat_map(|output| output.lines()) {
        assert!(!marks.iter().any(|mark| line.contains(mark)), "LEAKS_SEED={seed}: {line}");
    }
}

fn seed() -> u64 {
    std::env::var("LEAKS_SEED").map_or(1, |seed| seed.parse().unwrap())
}

#[tokio::test]
async fn no_value_of_an_object_gets_out() {
    values_stay_hidden(World::new()).await;
}

#[tokio::test]
#[ignore = "needs a real kube-apiserver: cargo xtask e2e"]
async fn no_value_of_an_object_gets_out_on_a_real_server() {
    values_stay_hidden(World::real()).await;
}

async fn values_stay_hidden(world: impl Future<Output = World>) {
    if let Some(orders) = orders() {
        return read_objects(orders).await;
    }
    let (world, mut random, mut marks) = (world.await, fastrand::Rng::with_seed(seed()), Vec::new());
    let mut names = Vec::new();
    for (way, count) in [("cache", 50), ("fetch", 10), ("get", 9), ("write", 3)] {
        for (number, field) in FIELDS.iter().cycle().take(count).enumerate() {
            let ((mark, value), name) = (plant(&mut random), format!("{way}-{number}"));
            let map = json!({"metadata": {"name": name}, "data": {*field: value}});
            world.maps.create(&Default::default(), &serde_json::from_value(map).unwrap()).await.unwrap();
            marks.push(mark);
            names.push(name);
        }
    }
    let operator = OperatorProcess::start(json!({"kubeconfig": world.server.kubeconfig()}), 256).await;
    until(async || page(&operator.address, "/failures").await.1.contains(": 22 failing")).await;
    assert_hidden(&operator, &marks, seed()).await;

    let log = operator.read("log");
    assert_eq!(log.matches(&format!("unreadable: {} objects", names.len())).count(), 3, "{log}");
    for words in
        ["data.number: invalid type: string, expected u8", "data.variant: unknown variant, expected `Red`"]
    {
        assert!(log.contains(words), "{log}");
    }
}

#[tokio::test]
async fn nothing_that_a_plugin_prints_gets_out_and_the_probe_has_no_foreign_words() {
    if let Some(orders) = orders() {
        let mut config = kube::Config::new(orders["server"].as_str().unwrap().parse().unwrap());
        let good = json!({"status": {"token": "good"}});
        std::fs::write("script", format!("echo '{good}'")).unwrap();
        let exec = ExecConfig {
            command: Some("sh".into()),
            args: Some(vec!["script".into()]),
            ..Default::default()
        };
        config.auth_info.exec = Some(exec);
        let cluster = Cluster::from_config(config.clone()).unwrap();

        std::fs::write("failing", orders["failing"].as_str().unwrap()).unwrap();
        let entries = [("cmd-path".into(), "sh".into()), ("cmd-args".into(), "failing".into())].into();
        let provider = AuthProviderConfig { name: "gcp".into(), config: entries, ..Default::default() };
        config.auth_info = AuthInfo { auth_provider: Some(provider), ..AuthInfo::default() };
        println!("{:?}", Cluster::from_config(config).unwrap_err());

        let controller = Controller::new(&cluster.informer::<Secret>().start()).run_with((), nothing);
        let manager = Manager::new(&cluster).serve("127.0.0.1:0").shutdown_on(pending::<()>());
        return manager.add(controller).run().await.unwrap();
    }
    let (world, (mark, _)) = (World::new().await, plant(&mut fastrand::Rng::with_seed(seed())));
    let failing = format!("echo {mark}; echo 'the password {mark} is wrong' >&2; exit 1");
    let operator =
        OperatorProcess::start(json!({"server": world.server.url(), "failing": failing}), 256).await;
    until(async || page(&operator.address, "/readyz").await.0 == 200).await;

    std::fs::write(operator.path("script"), failing).unwrap();
    for (code, kind) in [(403, "forbidden"), (401, "config")] {
        world.server.clear_faults();
        world.server.inject(Fault::status(code)).unwrap();
        world.server.close_watches().unwrap();
        let ending = format!(" s: secrets: {kind}\n");
        until(async || {
            let (code, text) = page(&operator.address, "/readyz").await;
            assert!(!text.contains(&mark), "{text}");
            code == 503 && text.strip_suffix(&ending).is_some_and(|start| start.split(' ').count() == 3)
        })
        .await;
    }
    until(async || operator.read("log").contains("the credential plugin sh failed (exit status: 1)")).await;
    assert!(operator.read("log").contains("auth-provider \"gcp\" gives no token"));
    // Like kubectl, we leave the plugin its standard error.
    assert!(operator.read("stderr").contains(&mark));
    assert_hidden(&operator, &[mark], seed()).await;
}
