//! Steps from KUTTL's files. A function is the controller here, so that no test waits in real time.

use std::fs;
use std::path::Path;
use std::time::Duration;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{CustomResourceExt, ResourceExt};
use kube_informer::{Action, Cluster, Controller, Phase};
use kube_informer_testkit::Sweep;
use tempfile::TempDir;

use crate::app::{App, fails, set_note};

const APP: &str = "apiVersion: example.com/v1\nkind: App\nmetadata:\n  name: web\n";
const MAP: &str = "apiVersion: v1\nkind: ConfigMap\n";
const STEP: &str = "apiVersion: kuttl.dev/v1beta1\nkind: TestStep\n";
const ASSERT: &str = "apiVersion: kuttl.dev/v1beta1\nkind: TestAssert\n";

fn app(version: &str) -> String {
    format!("{APP}spec:\n  version: \"{version}\"\n")
}

fn folder(files: &[(&str, &str)]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    folder
}

/// The controller has a finalizer, and passes through the note `starting`.
fn sweep(steps: &Path) -> Sweep<'static> {
    let sweep = Sweep::new(async |config| {
        let cluster = Cluster::from_config(config)?;
        let (client, children) = (cluster.client(), cluster.informer::<ConfigMap>().start());
        let running = Controller::new(&cluster.informer::<App>().start()).run(async move |_, ctx| {
            let reconcile = async |phase: Phase<App>| {
                if let Phase::Apply(app) = phase {
                    if app.note().is_empty() {
                        set_note(&client, &app, "starting").await?;
                    }
                    let mut child = app.unowned(&app.name_any());
                    child.metadata.namespace = app.namespace();
                    ctx.apply(&children, child).await?;
                    set_note(&client, &app, "running").await?;
                }
                Ok(Action::done())
            };
            ctx.finalizer("example.com/cleanup", reconcile).await
        });
        running.await
    });
    sweep.crd(App::crd()).steps_from(steps).quiet_for(Duration::from_secs(10)).only("down")
}

#[tokio::test]
async fn a_kuttl_test_runs_unchanged() {
    let steps = folder(&[
        ("README.md", "Not a step."),
        ("00-create.yaml", &app("1")),
        ("00-create.yaml~", "An editor's backup: ["),
        (
            "00-assert.yaml",
            &format!(
                "{ASSERT}timeout: 5\ncollectors:\n- type: events\n---\n{APP}status:\n  note: starting\n"
            ),
        ),
        (
            "00-assert-child.yaml",
            &format!("{MAP}metadata:\n  labels:\n    app: web\ndata:\n  version: \"1\"\n"),
        ),
        ("2-upgrade.yaml", &format!("{STEP}apply:\n- files/upgrade.yaml\nerror:\n- files/old.yaml\n")),
        ("files/upgrade.yaml", &app("2")),
        ("files/old.yaml", &format!("{MAP}data:\n  version: \"1\"\n")),
        // The App's finalizer holds its name until the controller has run.
        (
            "10-replace/step.yaml",
            &format!("{STEP}delete:\n- {{apiVersion: example.com/v1, kind: App}}\n---\n{}", app("3")),
        ),
        (
            "10-replace/assert.yaml",
            &format!("{MAP}metadata:\n  name: web\n  namespace: shop\ndata:\n  version: \"3\"\n"),
        ),
        (
            "11-delete.yaml",
            &format!("{STEP}delete:\n- {{apiVersion: example.com/v1, kind: App, name: web}}\n"),
        ),
        ("11-errors.yaml", MAP),
    ]);
    let report = sweep(steps.path()).namespace("shop").run().await.unwrap();
    assert_eq!(report.passed(), ["down-1", "down-2", "down-3", "down-4", "down-5"]);
}

#[tokio::test]
async fn an_assert_or_errors_file_that_does_not_hold_is_a_finding_with_its_line() {
    for (name, text, words) in [
        (
            "00-assert.yaml",
            format!("# The note.\n{APP}status:\n  note: done\n"),
            r#"00-assert.yaml:2: App web: /status/note is "running", and should be "done""#,
        ),
        (
            "00-assert.yaml",
            format!("{APP}---\n{MAP}metadata:\n  name: other\n"),
            "00-assert.yaml:6: there is no ConfigMap other",
        ),
        ("00-assert.yaml", format!("{APP}  finalizers: []\n"), "/metadata/finalizers is"),
        (
            "01-errors.yaml",
            MAP.replace("Map", "map"),
            "01-errors.yaml:1: the kind is ConfigMap, and not Configmap",
        ),
        ("01-errors.yaml", MAP.to_owned(), "01-errors.yaml:1: ConfigMap web matches, and must not"),
    ] {
        let steps = folder(&[("00-create.yaml", &app("1")), (name, &text)]);
        assert!(fails(sweep(steps.path()), &[words]).await.is_finding());
    }
}

#[tokio::test]
async fn files_as_people_save_them_are_the_same_steps() {
    let clean = app("1");
    let utf_16: Vec<u8> = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let as_json = r#"{"apiVersion": "example.com/v1", "kind": "App", "metadata": {"name": "web"}, "spec": {"version": "1"}}"#;
    for (name, bytes) in [
        ("00-create.yaml", format!("\u{feff}{}", clean.replace('\n', "\r\n")).into_bytes()),
        ("00-create.yaml", utf_16),
        (
            "00-create.yaml",
            format!("---\n# Only a comment.\n---\n{}\n---\n...\n", clean.trim_end()).into_bytes(),
        ),
        (
            "00-create.yaml",
            format!("{{\"apiVersion\": \"v1\", \"kind\": \"List\", \"items\": [\n\t{as_json}\n]}}")
                .into_bytes(),
        ),
        ("00-Create App.YML", clean.clone().into_bytes()),
    ] {
        let steps = folder(&[
            ("00-assert.yaml", &format!("{MAP}data:\n  version: \"1\"\n")),
            ("._00-create.yaml", "\0"),
        ]);
        fs::write(steps.path().join(name), bytes).unwrap();
        assert_eq!(sweep(steps.path()).run().await.unwrap().passed(), ["down-1"], "{name}");
    }
}

#[tokio::test]
async fn a_broken_file_and_a_feature_that_is_lacking_are_named() {
    for (name, text, words) in [
        ("00-a.yaml", format!("{APP}spec:\n\tversion: 1\n"), "00-a.yaml:6: "),
        ("00-a.yaml", format!("{APP}---\nmetadata: {{}}\n"), "00-a.yaml:6: the object has no apiVersion"),
        ("00-a.yaml", "just words".to_owned(), "00-a.yaml:1: the object has no apiVersion"),
        ("00-a.yaml", format!("{APP}spec:\n  version: 1\n"), "is invalid: spec.version"),
        ("00-a.yaml", app("1").replace("App", "Ap"), "00-a.yaml:1: the server has no kind Ap"),
        ("00-a.yaml", app("1").replace("web", "../x?y"), "is no valid name"),
        (
            "00-a.yaml",
            format!("{STEP}commands:\n- command: helm init\n"),
            "00-a.yaml:1: commands in a TestStep is not supported",
        ),
        ("00-a.yaml", format!("{STEP}apply:\n- https://example.com/a.yaml\n"), "URLs and variables in apply"),
        ("00-a.yaml", format!("{STEP}apply:\n- missing.yaml\n"), "00-a.yaml:1: cannot read"),
        (
            "00-a.yaml",
            format!("{STEP}delete:\n- {{apiVersion: v1, kind: Pod, metadata: {{name: a}}}}\n"),
            "and not metadata",
        ),
        (
            "00-assert.yaml",
            format!("{ASSERT}assertAll:\n- celExpr: \"true\"\n"),
            "assertAll in a TestAssert is not supported",
        ),
        ("00-assert.yaml", format!("{ASSERT}timeout: soon\n"), "00-assert.yaml:1: in timeout"),
        ("00-a.gotmpl.yaml", app("1"), "templates (.gotmpl.yaml) are not supported"),
        ("01_assert.yaml", app("1"), "01_assert.yaml: it would be left out"),
        (
            "00-a.yaml",
            app("1").replace("name: web", "labels: {}"),
            "00-a.yaml:1: the object has no metadata.name",
        ),
        (
            "00-a.yaml",
            format!("{STEP}delete:\n- {{apiVersion: v1, kind: Pod, name: }}\n"),
            "a name in delete is empty",
        ),
        ("00-assert.yaml", ASSERT.replace("TestAssert", "Testassert"), "KUTTL's Testassert is not supported"),
        ("create.yaml", app("1"), "has no step, such as 00-create.yaml"),
    ] {
        let steps = folder(&[(name, &text)]);
        assert!(!fails(sweep(steps.path()), &[words]).await.is_finding(), "{words}");
    }
}
