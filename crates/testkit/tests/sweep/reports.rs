//! What a sweep leaves for its user: the report, the recording and the JUnit file.

use std::fs;

use k8s_openapi::api::core::v1::Secret;
use kube::api::{Patch, PatchParams};
use kube::{Api, ResourceExt};
use kube_informer_testkit::recording::Playback;
use kube_informer_testkit::{Server, Sweep};
use quick_xml::Reader;
use quick_xml::events::Event;
use serde_json::json;

use crate::app::{apply, fails, maps, set_note, upgrade};
use crate::cases::{of, right};

/// It drops the errors of both its writes.
fn careless() -> Sweep<'static> {
    of(async |client, app| {
        if app.note() != app.spec.version {
            _ = apply(&client, &app.child(&app.name_any())).await;
            _ = set_note(&client, &app, &app.spec.version).await;
        }
        Ok(())
    })
}

#[tokio::test]
async fn all_failing_cases_are_reported_by_cause() {
    let sweep = careless().skip("conflict");
    let error =
        fails(sweep, &["case refused-1", "ConfigMap default/web is missing", "The same came of delete-1"])
            .await;
    assert!(error.is_finding());
    assert_eq!(error.cases(), ["refused-1", "delete-1"]);
    assert!(error.to_string().contains("failed on the embedded server, for 1 cause"));
    assert!(error.to_string().contains(r#"add .skip("refused-1"), or .skip("refused")"#));
    careless().skip("refused-1").skip("delete").run().await.unwrap();
}

#[tokio::test]
async fn the_line_that_a_report_gives_makes_the_sweep_pass() {
    let keeps_errors = || {
        of(async |client, app| match apply(&client, &app.child(&app.name_any())).await {
            Ok(_) => Ok(()),
            Err(error) => set_note(&client, &app, "it failed once").await.and(Err(error)),
        })
        .only("refused")
    };
    fails(keeps_errors(), &[r#"If that is meant, add .ignore("App", "/status/note")"#]).await;
    keeps_errors().ignore("App", "/status/note").run().await.unwrap();
}

#[tokio::test]
async fn the_recording_of_a_failing_run_has_its_changes() {
    let folder = tempfile::tempdir().unwrap();
    let recording = folder.path().join("refused-3.rec");
    let sweep = careless().step(upgrade).only("refused-3").save_to(folder.path());
    fails(sweep, &[&format!("kubectl deltas replay {}", recording.display())]).await;

    let server = Server::embedded().await.unwrap();
    let mut playback = Playback::start(&server, recording).unwrap();
    // The App, its child and its status; then the upgrade and the status, without the child.
    assert_eq!(playback.remaining(), 5);
    while playback.step().unwrap() {}
    assert_eq!(maps(&server.client()).get("web").await.unwrap().data.unwrap()["version"], "1");
}

#[tokio::test]
async fn junit_has_each_case_of_each_sweep_and_is_xml_whatever_the_messages_hold() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("new/results.xml");
    of(right).only("crash").junit(&file).run().await.unwrap();
    fails(careless().only("refused").junit(&file), &[]).await;
    fails(of(right).step(async |_| Err::<(), _>("<b>&\"\u{1b}[2J]]>")).junit(&file), &[]).await;

    let text = fs::read_to_string(file).unwrap();
    assert!(text.contains("&lt;b&gt;&amp;") && !text.contains('\u{1b}'), "{text}");
    let (mut reader, mut elements) = (Reader::from_str(&text), Vec::new());
    loop {
        match reader.read_event().unwrap() {
            Event::Eof => break,
            Event::Start(element) | Event::Empty(element) => {
                let tag = element.to_string();
                let mut words = tag.split([' ', '"']);
                elements.extend(match words.next() {
                    Some("testcase") => words.nth(1).map(str::to_owned),
                    other => other.map(str::to_owned),
                });
            }
            _ => {}
        }
    }
    let expected = "testsuites testsuite crash-1 crash-2 testsuite refused-1 failure refused-2 testsuite clean-1 failure";
    assert_eq!(elements.join(" "), expected);
}

#[tokio::test]
async fn a_secrets_values_are_in_no_report_and_no_recording() {
    let folder = tempfile::tempdir().unwrap();
    let random = of(async |client, app| {
        // In base64, each begins with aHVudGVy.
        let data = json!({"password": format!("hunter{}", fastrand::u64(..))});
        let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": app.name_any()}, "stringData": data});
        let secrets = Api::<Secret>::default_namespaced(client);
        secrets
            .patch(&app.name_any(), &PatchParams::apply("controller"), &Patch::Apply(secret))
            .await
            .map(drop)
    });
    let words = "Secret default/web: /data/password is ***, which is not the expected value";
    let error = fails(random.step(upgrade).save_to(folder.path()), &[words]).await;
    let recording = fs::read_to_string(folder.path().join("clean-1.rec")).unwrap();
    assert!(recording.contains(r#""changedValues":["data.password"]"#), "{recording}");
    assert!(!error.to_string().contains("aHVudGVy") && !recording.contains("aHVudGVy"));
}

#[tokio::test]
async fn nor_is_a_copy_of_one() {
    let folder = tempfile::tempdir().unwrap();
    let copying = of(async |client, app| {
        let (name, password) = (app.name_any(), format!("hunter{}", fastrand::u64(1000..)));
        let metadata = json!({"name": name, "annotations": {"copy": format!("log in with {password}")}});
        let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {"password": password}});
        let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata});
        let params = PatchParams::apply("controller");
        Api::<Secret>::default_namespaced(client.clone())
            .patch(&name, &params, &Patch::Apply(secret))
            .await?;
        maps(&client).patch(&name, &params, &Patch::Apply(map)).await.map(drop)
    });
    let error = fails(copying.save_to(folder.path()), &["log in with ***"]).await;
    let recording = fs::read_to_string(folder.path().join("clean-1.rec")).unwrap();
    assert!(recording.contains("log in with ***"), "{recording}");
    assert!(!error.to_string().contains("hunter") && !recording.contains("hunter"), "{error}");
}
