//! Both servers must refuse the same selectors, and select the same objects with the rest.

use std::collections::BTreeMap;

use fastrand::Rng;
use kube_informer_model::{FieldSelector, FieldTerm, LabelSelector};
use kube_informer_testkit::Server;
use serde_json::json;

use crate::support::*;

const MAPS: &str = "/api/v1/namespaces/selected/configmaps";
/// Of each language.
const RANDOM_SELECTORS: usize = 1500;

/// Well-formed terms, as tokens.
const LABEL_TERMS: &str = "a|! a|a = x|a == x|a != x|a =|in in ( in , x )|a notin ( x , )|a in ( )|a in ( , , x )\
    |a in ( x , , , )|n > 4|n < 6|b.io/c = in";
const FIELD_TERMS: &str = r"metadata.name = p|metadata.name == q|metadata.name != p|metadata.name !=|=
    |metadata.namespace = selected|metadata.name != p \, q|metadata.name != \\ \=|metadata.name != ( p )";
/// What is put in among their tokens.
const NOISE: [&str; 24] = [
    " ",
    "\t",
    "\n",
    "\u{c}",
    "\u{a0}",
    ",",
    ",",
    "(",
    ")",
    "=",
    "!",
    "<",
    ">",
    "\\",
    "/",
    "-",
    "+",
    ".",
    "é",
    "in",
    "A",
    "9223372036854775808",
    "0",
    "xxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxx",
];

/// Fields that some kind can be selected by, and a few that none can. Only a real server has a Pod's `spec.host` and
/// `status.podIPs`.
const FIELDS: &str =
    "metadata.name metadata.namespace metadata.uid name type reason source reportingComponent
    reportingController involvedObject.kind involvedObject.uid regarding.kind regarding.uid spec.nodeName
    spec.restartPolicy spec.schedulerName spec.serviceAccountName spec.hostNetwork spec.clusterIP spec.type
    spec.unschedulable spec.driver spec.signerName spec.replicas status.phase status.podIP
    status.nominatedNodeName status.replicas status.successful status.succeeded";

#[tokio::test]
#[ignore = "needs a real kube-apiserver: cargo xtask e2e"]
async fn both_servers_read_selectors_alike() {
    let servers = [Server::real().await.unwrap(), Server::embedded().await.unwrap()];
    for (plural, kind, scope) in [("widgets", "Widget", "Namespaced"), ("gadgets", "Gadget", "Cluster")] {
        let mut definition = super::kinds::definition();
        definition["metadata"]["name"] = format!("{plural}.example.com").into();
        definition["spec"]["names"] = json!({"kind": kind, "plural": plural});
        definition["spec"]["scope"] = scope.into();
        for server in &servers {
            server.install_crd(&serde_json::from_value(definition.clone()).unwrap()).await.unwrap();
        }
    }
    let both = servers.each_ref().map(|server| Http::new(server.config()));
    for http in &both {
        http.post("/api/v1/namespaces", named("selected")).await.ok();
        for (name, labels) in [
            ("p", json!({"a": "x", "n": "5"})),
            ("q", json!({"a": "", "n": "x", "in": "in"})),
            ("r", json!({"a": "y", "n": "40", "b.io/c": "in"})),
            ("s", json!({})),
        ] {
            http.post(MAPS, json!({"metadata": {"name": name, "labels": labels}})).await.ok();
        }
    }
    let mut differences = differences_in_syntax(&both, "labelSelector", LABEL_TERMS).await;
    differences.extend(differences_in_syntax(&both, "fieldSelector", FIELD_TERMS).await);
    differences.extend(differences_in_fields(&both).await);
    assert!(differences.is_empty(), "{}", differences.join("\n"));
    negations_select_the_rest(&both[0]).await;
}

/// The selected names, or the code of the refusal.
async fn select(http: &Http, path: &str, option: &str, selector: &str) -> Result<String, u16> {
    let query = form_urlencoded::Serializer::new(String::new()).append_pair(option, selector).finish();
    let reply = http.get(&format!("{path}?{query}")).await;
    if reply.code == 200 { Ok(names(&reply.body).concat()) } else { Err(reply.code) }
}

fn random_selector(random: &mut Rng, terms: &str, gaps: &[&str]) -> String {
    let terms: Vec<&str> = terms.split('|').collect();
    let chosen = Vec::from_iter((0..random.usize(1..=2)).map(|_| terms[random.usize(..terms.len())]));
    let chosen = chosen.join(" , ");
    let mut tokens: Vec<&str> = chosen.split_whitespace().collect();
    for _ in 0..random.usize(..3) {
        match random.usize(..3) {
            0 if !tokens.is_empty() => _ = tokens.remove(random.usize(..tokens.len())),
            _ => tokens.insert(random.usize(..=tokens.len()), NOISE[random.usize(..NOISE.len())]),
        }
    }
    tokens.join(gaps[random.usize(..gaps.len())])
}

async fn differences_in_syntax([real, embedded]: &[Http; 2], option: &str, terms: &str) -> Vec<String> {
    let gaps: &[&str] = if option == "labelSelector" { &[" ", " ", ""] } else { &[""] };
    let (mut random, mut differences, mut taken) = (Rng::with_seed(1), Vec::new(), 0);
    let made = Vec::from_iter((0..RANDOM_SELECTORS).map(|_| random_selector(&mut random, terms, gaps)));
    for selector in made.iter().map(String::as_str).chain(NOISE) {
        let expected = select(real, MAPS, option, selector).await;
        let got = select(embedded, MAPS, option, selector).await;
        taken += usize::from(expected.is_ok());
        // Newer servers take this, and we refuse what any server refuses.
        let is_stricter = got.is_err() && selector.split_whitespace().collect::<String>().contains(",,)");
        if got != expected && !is_stricter {
            differences.push(format!("{option}={selector:?}: real {expected:?}, embedded {got:?}"));
        }
    }
    assert!(
        (RANDOM_SELECTORS / 5..RANDOM_SELECTORS * 4 / 5).contains(&taken),
        "{option}: {taken} were valid"
    );
    differences
}

/// Asks for each field of each kind that both have.
async fn differences_in_fields([real, embedded]: &[Http; 2]) -> Vec<String> {
    let groups = embedded.get("/apis").await.ok();
    let versions =
        groups["groups"].as_array().unwrap().iter().map(|it| &it["preferredVersion"]["groupVersion"]);
    let roots = versions.map(|version| format!("/apis/{}", version.as_str().unwrap()));
    let (mut differences, mut kinds) = (BTreeMap::<String, Vec<String>>::new(), 0);
    for root in roots.chain(["/api/v1".to_owned()]) {
        for resource in embedded.get(&root).await.ok()["resources"].as_array().unwrap() {
            let plural = resource["name"].as_str().unwrap();
            let path = format!("{root}/{plural}");
            if plural.contains('/') || real.get(&path).await.code == 404 {
                continue;
            }
            kinds += 1;
            for field in FIELDS.split_whitespace() {
                let selector = format!("{field}=nothing");
                let expected = select(real, &path, "fieldSelector", &selector).await;
                if select(embedded, &path, "fieldSelector", &selector).await != expected {
                    differences.entry(path.clone()).or_default().push(format!("{field} {expected:?}"));
                }
            }
        }
    }
    assert!(kinds > 40, "only {kinds} kinds were compared");
    differences.iter().map(|(path, fields)| format!("{path}: real {fields:?}")).collect()
}

async fn negations_select_the_rest(real: &Http) {
    let mut pairs = Vec::new();
    for term in LABEL_TERMS.split('|') {
        let negations = LabelSelector::parse(term).unwrap().negations().into_iter().flatten();
        pairs.extend(negations.map(|negation| ("labelSelector", term.to_owned(), negation)));
    }
    for term in FIELD_TERMS.split('|').map(|term| term.split_whitespace().collect::<String>()) {
        let selector = FieldSelector::parse(&term).unwrap();
        pairs.extend(selector.terms().map(FieldTerm::negation).map(|it| ("fieldSelector", term.clone(), it)));
    }
    for (option, term, negation) in pairs {
        let selected = select(real, MAPS, option, &term).await.unwrap();
        let all = select(real, MAPS, option, "").await.unwrap();
        let rest: String = all.chars().filter(|name| !selected.contains(*name)).collect();
        assert_eq!(select(real, MAPS, option, &negation).await, Ok(rest), "{term} and {negation}");
    }
}
