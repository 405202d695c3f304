//! Seeded: values are planted in every kind, and sought in every output, log and file.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use fastrand::Rng;
use kube::Discovery;
use kube::discovery::Scope;
use kube_informer_testkit::Server;
use serde_json::{Value, json};

use super::unpacked;
use crate::harness::{Running, World};

/// The kinds that get values in their own fields: the root of the URL, the kind, and the plural.
const KINDS: [(&str, &str, &str); 7] = [
    ("api/v1", "ConfigMap", "configmaps"),
    ("api/v1", "Event", "events"),
    ("api/v1", "Secret", "secrets"),
    ("api/v1", "ServiceAccount", "serviceaccounts"),
    ("apis/apps/v1", "Deployment", "deployments"),
    ("apis/batch/v1", "CronJob", "cronjobs"),
    ("apis/example.com/v1", "Widget", "widgets"),
];

struct Planter {
    random: Rng,
    /// The values of the Secret `source`, also those that it no longer has.
    known: Vec<String>,
    /// Every value that must not get out.
    planted: Vec<String>,
}

impl Planter {
    fn word(&mut self, length: usize) -> String {
        let word = format!("Z9{}", String::from_iter((2..length).map(|_| self.random.alphanumeric())));
        self.planted.push(word.clone());
        word
    }

    fn password(&mut self) -> String {
        let value = match self.random.u8(..3) {
            0 => self.word(20),
            1 => format!("{} /\"é&{}", self.word(10), self.word(10)),
            _ => format!("{}\n{}", self.word(30), self.word(30)),
        };
        self.known.push(value.clone());
        value
    }

    /// A copy of a known value, or a credential that only its form gives away.
    fn text(&mut self) -> String {
        let known = self.random.choice(&self.known).unwrap().clone();
        match self.random.u8(..11) {
            0 => format!("the login with {known} has failed"),
            1 => format!("config:\n  text: |\n    {}\n", known.replace('\n', "\n    ")),
            2 => json!({"outer": json!({"inner": known}).to_string()}).to_string(),
            3 => STANDARD.encode(format!("{}{known}", &"me:"[self.random.usize(..3)..])),
            4 => format!(
                "https://x/?q={}",
                percent_encoding::utf8_percent_encode(&known, percent_encoding::NON_ALPHANUMERIC)
            ),
            5 => format!("postgres://me:{}@db/shop", self.word(12)),
            6 => format!("Authorization: Bearer {}", self.word(24)),
            7 => format!("-----BEGIN PRIVATE KEY-----\n{}\n-----END PRIVATE KEY-----\n", self.word(64)),
            8 => format!("[db]\npassword = {}\n", self.word(9)),
            _ => known,
        }
    }

    fn object(&mut self, kind: &str, namespace: &str, step: &str) -> Value {
        let env = json!([{"name": "A", "value": self.text()}, {"name": "AWS_SECRET_ACCESS_KEY", "value": self.word(40)}]);
        let pod = json!({"containers": [{"name": "c", "image": "postgres:16", "env": env, "args": ["-v", self.text()]}]});
        let mut object = match kind {
            "ConfigMap" => {
                json!({"data": {"a": self.text()}, "binaryData": {"b": STANDARD.encode(self.text())}})
            }
            "Event" => json!({"message": self.text(), "involvedObject": {"namespace": namespace}}),
            "Secret" => json!({"data": {"own": STANDARD.encode(self.word(16))}}),
            "Deployment" => json!({"spec": {
                "selector": {"matchLabels": {"a": "b"}}, "template": {"metadata": {"labels": {"a": "b"}}, "spec": pod},
            }}),
            "CronJob" => {
                let pod = json!({"restartPolicy": "Never", "containers": pod["containers"]});
                json!({"spec": {"schedule": "@daily", "jobTemplate": {"spec": {"template": {"spec": pod}}}}})
            }
            "Widget" => {
                let key = self.known[0].clone();
                json!({"spec": {"deep": [{"list": [self.text()]}], "password": self.word(8), key: true}})
            }
            _ => json!({}),
        };
        let applied = object.to_string();
        object["metadata"] = json!({
            "name": "copy", "labels": {"step": step, "copy": self.known[0]},
            "annotations": {"note": self.text(), "kubectl.kubernetes.io/last-applied-configuration": applied},
        });
        object["kind"] = kind.into();
        object
    }

    async fn plant(
        &mut self,
        world: &World,
        namespace: &str,
        (root, kind, plural): (&str, &str, &str),
        step: &str,
    ) {
        let mut object = self.object(kind, namespace, step);
        object["apiVersion"] = root.split_once('/').unwrap().1.into();
        let path = format!("/{root}/namespaces/{namespace}/{plural}/copy?fieldManager=planter&force=true");
        world.send("PATCH", &path, "apply-patch+yaml", &object).await;
    }

    /// The embedded server validates nothing, so it takes an object of any kind.
    async fn plant_in_all_other_kinds(&mut self, world: &World, namespace: &str) -> usize {
        let discovery = Discovery::new(world.server.client()).run().await.unwrap();
        let kinds = discovery.groups().flat_map(|group| group.recommended_resources());
        let kinds = kinds
            .filter(|(it, can)| can.scope == Scope::Namespaced && KINDS.iter().all(|own| own.1 != it.kind));
        let kinds = Vec::from_iter(kinds.map(|(resource, _)| resource));
        for resource in &kinds {
            let mut object = self.object(&resource.kind, namespace, "first");
            (object["apiVersion"], object["spec"]) =
                (resource.api_version.clone().into(), json!({"text": self.text()}));
            object["metadata"]["namespace"] = namespace.into();
            world.server.load(&object).unwrap();
        }
        kinds.len()
    }

    async fn rotate(&mut self, world: &World, namespace: &str, step: &str) {
        let data =
            json!({"password": STANDARD.encode(self.password()), "first": STANDARD.encode(&self.known[0])});
        let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "source", "labels": {"step": step}}, "data": data});
        let path = format!("/api/v1/namespaces/{namespace}/secrets/source?fieldManager=rotator");
        world.send("PATCH", &path, "apply-patch+yaml", &secret).await;
    }
}

async fn until_all_show(watches: &[Running], step: &str) {
    for running in watches {
        running.until_out(step).await;
    }
}

async fn nothing_gets_out(world: &World, seed: u64) {
    let (namespace, mut planter) = (
        format!("n{seed}"),
        Planter { random: Rng::with_seed(seed), known: Vec::new(), planted: Vec::new() },
    );
    world.send("POST", "/api/v1/namespaces", "json", &json!({"metadata": {"name": namespace}})).await;
    let first = planter.word(20);
    planter.known.push(first);
    planter.rotate(world, &namespace, "first").await;
    for kind in KINDS {
        planter.plant(world, &namespace, kind, "first").await;
    }
    if !world.server.is_real() {
        assert!(planter.plant_in_all_other_kinds(world, &namespace).await >= 20);
    }

    let watch = |name: &str, flags: &str| {
        format!("watch * -n {namespace} {flags} --state {namespace}-{name} --record {namespace}-{name}.rec")
    };
    let mut watches = Vec::new();
    for format in ["brief", "diff", "json"] {
        let line = watch(format, &format!("-o {format} --show-noise --show-managed-fields -v=9"));
        watches.push(Running::start(&mut world.command(&line)));
    }
    watches.push(Running::start(&mut world.command(&watch("open", "-o json --show-secrets"))));
    for running in &watches {
        running.until_err("listed ").await;
    }
    for round in 0..3 {
        let step = format!("rotation-{round}");
        planter.rotate(world, &namespace, &step).await;
        until_all_show(&watches, &step).await;
        for kind in KINDS {
            planter.plant(world, &namespace, kind, &format!("round-{round}")).await;
        }
    }
    for (root, _, plural) in KINDS {
        let (path, step) =
            (format!("/{root}/namespaces/{namespace}/{plural}/copy"), format!("last-of-{plural}"));
        world
            .send("PATCH", &path, "merge-patch+json", &json!({"metadata": {"labels": {"step": step}}}))
            .await;
    }
    for (.., plural) in KINDS {
        until_all_show(&watches, &format!("last-of-{plural}")).await;
    }
    let open = watches.pop().unwrap().stop().await.out;
    let mut texts: Vec<(String, String)> = Vec::new();
    for running in watches {
        let ended = running.stop().await;
        texts.push(("a watch".into(), ended.out + &ended.err));
    }
    assert!(texts[1].1.contains("*** (after)") && texts[1].1.contains("postgres:16"), "{}", texts[1].1);

    // The next run sees none of the rotated values, and their copies are still there.
    planter.rotate(world, &namespace, "later").await;
    let touch = json!({"metadata": {"labels": {"step": "later"}}});
    for (root, _, plural) in KINDS {
        world
            .send(
                "PATCH",
                &format!("/{root}/namespaces/{namespace}/{plural}/copy"),
                "merge-patch+json",
                &touch,
            )
            .await;
    }
    let replays =
        ["-o diff --show-noise", "configmaps,widgets -o json", "-o brief --net", "--at 2999-01-01T00:00:00Z"];
    let replays = replays.map(|flags| format!("replay {namespace}-open.rec {flags}"));
    for line in replays.into_iter().chain([watch("json", "-o json --show-managed-fields --until-synced")]) {
        let ended = world.run(&line).await.success();
        assert!(ended.out.contains("copy"), "{line}: {ended:?}");
        texts.push((line, ended.out + &ended.err));
    }
    for name in ["brief", "diff", "json", "open"].map(|name| format!("{namespace}-{name}")) {
        texts.push((name.clone(), unpacked(&world.read(&name))));
        assert!(texts.last().unwrap().1.contains("Widget"));
        let recording = String::from_utf8(world.read(&format!("{name}.rec"))).unwrap();
        texts.extend((!name.ends_with("open")).then(|| (format!("{name}.rec"), recording)));
    }

    assert!(
        planter.planted.iter().filter(|value| spellings(value).iter().any(|it| open.contains(it))).count()
            > 30
    );
    for (place, text) in &texts {
        for spelling in planter.planted.iter().flat_map(|value| spellings(value)) {
            let found =
                text.find(&spelling).map(|at| &text[text.floor_char_boundary(at.saturating_sub(200))..at]);
            assert_eq!(found, None, "seed {seed}: {spelling} is in {place}");
        }
    }
}

/// Plain, and at each offset in base64.
fn spellings(value: &str) -> [String; 4] {
    let inside = |offset: usize| STANDARD.encode(&value[offset..offset + (value.len() - offset) / 3 * 3]);
    [value.to_owned(), inside(0), inside(1), inside(2)]
}

async fn try_seeds(world: World, count: u64) {
    world.install("Widget", &["v1"]).await;
    for seed in 0..std::env::var("SECRET_SEEDS").map_or(count, |count| count.parse().unwrap()) {
        nothing_gets_out(&world, seed).await;
    }
}

#[tokio::test]
async fn values_that_are_planted_in_every_kind_appear_nowhere() {
    try_seeds(World::new().await, 2).await;
}

#[tokio::test]
#[ignore = "needs a real kube-apiserver: cargo xtask e2e"]
async fn values_that_are_planted_in_every_kind_of_a_real_server_appear_nowhere() {
    try_seeds(World::on(Server::real().await.unwrap()), 2).await;
}
