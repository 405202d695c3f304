//! Samples on each side of each rule of validation, and of each thing that a server adds to an object.
//!
//! Both servers must give a sample the verdict that its line has. They must also agree in every field of what they
//! accept, and in the field and the reason of each cause for which they refuse. The lines of a file:
//!
//! | Line | Meaning |
//! |---|---|
//! | `let NAME TEXT` | `$NAME` stands for the text from here on. `<a*64>` always stands for 64 times `a` |
//! | `kind COLLECTION FIELDS` | The samples that follow are edits of this object, such as `pods` with `kind: Pod, ...` |
//! | `ok EDITS`, `no EDITS` | A create that is accepted, or refused. `no~` does not compare the causes |
//! | `ok EDITS \| STEP EDITS ...` | Further requests. The verdict is the last one's, and the others must be accepted |
//!
//! Edits are the inside of a YAML map from dotted paths to values, in which null removes. The steps are `edit` and
//! `status`, which update the stored object, `anew`, which replaces it with an edit of the kind's object, and `get`.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use futures::StreamExt;
use kube_informer_testkit::Server;
use regex::Regex;
use serde_json::{Value, json};

use super::compare;
use crate::support::*;

const FILES: [(&str, &str); 4] = [
    ("workloads.txt", include_str!("workloads.txt")),
    ("others.txt", include_str!("others.txt")),
    ("custom.txt", include_str!("custom.txt")),
    ("definitions.txt", include_str!("definitions.txt")),
];

#[tokio::test]
async fn the_embedded_server_gives_each_sample_its_verdict() {
    let (_server, http) = start(false).await;
    let mut wrong = Vec::new();
    for sample in samples() {
        wrong.extend(sample.wrong_verdict("embedded", &sample.send(&http).await));
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[tokio::test]
#[ignore = "needs a real kube-apiserver: cargo xtask e2e"]
async fn both_servers_answer_each_sample_alike() {
    let ((_real, real), (_embedded, embedded), samples) = (start(true).await, start(false).await, samples());
    let differences = futures::stream::iter(&samples).map(async |sample| {
        let (real, embedded) = (sample.send(&real).await, sample.send(&embedded).await);
        sample.wrong_verdict("real", &real).or_else(|| sample.difference(&real, &embedded))
    });
    let differences: Vec<String> = differences.buffered(4).filter_map(async |found| found).collect().await;
    println!(
        "{} samples, of which {} are refused",
        samples.len(),
        samples.iter().filter(|it| it.verdict != "ok").count()
    );
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}

async fn start(real: bool) -> (Server, Http) {
    let server = Server::builder().real(real).garbage_collection(false).start().await.unwrap();
    for definition in serde_saphyr::from_multiple::<Value>(include_str!("definitions.yaml")).unwrap() {
        server.install_crd(&serde_json::from_value(definition).unwrap()).await.unwrap();
    }
    let http = Http::new(server.config());
    let class = json!({"metadata": {"name": "growing"}, "provisioner": "example.com/disk", "allowVolumeExpansion": true});
    http.post("/apis/storage.k8s.io/v1/storageclasses", class).await.ok();
    (server, http)
}

struct Sample {
    /// Its file, line and text.
    title: String,
    verdict: String,
    collection: String,
    object: Value,
    /// Each with its edits.
    steps: Vec<(String, Value)>,
}

fn samples() -> Vec<Sample> {
    let mut samples = Vec::new();
    for (file, text) in FILES {
        let (mut names, mut kind) = (Vec::<(String, String)>::new(), (String::new(), String::new()));
        for (index, line) in
            text.lines().enumerate().filter(|(_, line)| !line.is_empty() && !line.starts_with('#'))
        {
            let title = format!("{file}:{}: {line}", index + 1);
            let expanded =
                names.iter().rev().fold(repeat(line), |line, (name, text)| line.replace(name, text));
            let (word, rest) = split_word(&expanded);
            let yaml = |edits: &str| {
                let edits = format!("{{{}}}", edits.replace("$N", &format!("s{}", samples.len())));
                serde_saphyr::from_str(&edits).unwrap_or_else(|error| panic!("{title}: {error}"))
            };
            match word.as_str() {
                "let" => names.push((format!("${}", split_word(&rest).0), split_word(&rest).1)),
                "kind" => kind = split_word(&rest),
                _ => {
                    let steps = format!("create {rest}");
                    let steps = steps
                        .split(" | ")
                        .map(split_word)
                        .map(|(step, edits)| (step, yaml(&edits)))
                        .collect();
                    let object = edited(&edited(&json!({}), &yaml("metadata.name: $N")), &yaml(&kind.1));
                    samples.push(Sample { title, verdict: word, collection: kind.0.clone(), object, steps });
                }
            }
        }
    }
    samples
}

fn split_word(text: &str) -> (String, String) {
    let (word, rest) = text.trim().split_once(' ').unwrap_or((text.trim(), ""));
    (word.to_owned(), rest.to_owned())
}

fn repeat(line: &str) -> String {
    static REPETITION: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"<([a-zA-Z]+)\*([0-9]+)>").unwrap());
    REPETITION
        .replace_all(line, |found: &regex::Captures<'_>| found[1].repeat(found[2].parse().unwrap()))
        .into()
}

fn edited(object: &Value, edits: &Value) -> Value {
    let mut object = object.clone();
    for (path, value) in edits.as_object().unwrap() {
        let (above, last) = path.rsplit_once('.').unwrap_or(("", path));
        let parent =
            above.split_terminator('.').fold(&mut object, |value, step| match step.parse::<usize>() {
                Ok(index) => &mut value[index],
                Err(_) => &mut value[step],
            });
        parent[last] = value.clone();
        parent.as_object_mut().unwrap().retain(|name, _| name != last || !value.is_null());
    }
    object
}

impl Sample {
    fn is_definition(&self) -> bool {
        self.collection == "customresourcedefinitions"
    }

    fn collection_of(&self, object: &Value) -> String {
        let api_version = object["apiVersion"].as_str().unwrap();
        format!("/{}/{api_version}/{}", if api_version == "v1" { "api" } else { "apis" }, self.collection)
    }

    /// Gives the last answer.
    async fn send(&self, http: &Http) -> Reply {
        let object = edited(&self.object, &self.steps[0].1);
        // A definition costs a real server much more than a dry run of it.
        let options = if self.is_definition() && self.steps.len() == 1 { "&dryRun=All" } else { "" };
        let mut reply =
            http.post(&format!("{}?fieldManager=ann{options}", self.collection_of(&object)), object).await;
        for (step, edits) in &self.steps[1..] {
            assert!(reply.code < 300, "{}: {}", self.title, reply.body["message"]);
            let path = format!("{}/{}", self.collection_of(&edited(&reply.body, edits)), name(&reply.body));
            if self.is_definition() {
                let is_established =
                    |reply: &Reply| reply.body["status"]["conditions"][1]["status"] == "True";
                reply.body = http.until(&path, is_established).await;
            }
            let (door, base) = match step.as_str() {
                "edit" | "get" => ("", &reply.body),
                "status" => ("/status", &reply.body),
                "anew" => ("", &self.object),
                other => panic!("{}: no step is called {other}", self.title),
            };
            let mut object = edited(base, edits);
            object["metadata"]["resourceVersion"] = version(&reply.body).into();
            reply = match step.as_str() {
                "get" => http.get(&path).await,
                _ => http.send("PUT", &format!("{path}{door}?fieldManager=ann"), &object).await,
            };
        }
        reply
    }

    fn wrong_verdict(&self, server: &str, reply: &Reply) -> Option<String> {
        let is_right = if self.verdict == "ok" { reply.code < 300 } else { matches!(reply.code, 400 | 422) };
        let message: String = reply.body["message"].to_string().chars().take(500).collect();
        (!is_right)
            .then(|| format!("{}\n  => the {server} server answers {} {message}", self.title, reply.code))
    }

    fn difference(&self, real: &Reply, embedded: &Reply) -> Option<String> {
        let [of_real, of_embedded] = [real, embedded].map(causes);
        let difference = if real.code == embedded.code && of_real != of_embedded && self.verdict == "no" {
            Some(format!("the real server's causes are {of_real:?}, and the embedded one's {of_embedded:?}"))
        } else if real.code == embedded.code && self.is_definition() {
            // A real server establishes one a moment later.
            None
        } else {
            // The embedded server does not keep each version's managers apart.
            let [real, embedded] = [real, embedded].map(|reply| {
                let is_custom = self.object["apiVersion"].as_str().unwrap().contains("example.com");
                let unmanaged = (is_custom && reply.code < 300)
                    .then(|| edited(&reply.body, &json!({"metadata.managedFields": null})));
                Reply {
                    body: unmanaged.unwrap_or_else(|| reply.body.clone()),
                    headers: reply.headers.clone(),
                    ..*reply
                }
            });
            compare::replies(&real, &embedded)
        };
        difference.map(|difference| {
            format!("{}\n  => {}", self.title, difference.chars().take(700).collect::<String>())
        })
    }
}

/// Less the real server's remark that some rules were not checked.
fn causes(reply: &Reply) -> BTreeSet<String> {
    let causes = reply.body["details"]["causes"].as_array().into_iter().flatten();
    let causes =
        causes.filter(|cause| !cause["message"].as_str().unwrap().contains("rules were not checked"));
    causes.map(|cause| format!("{} {}", cause["field"], cause["reason"]).replace('"', "")).collect()
}
