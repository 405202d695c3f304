//! Rights and credentials change under a running informer.

use std::{
    fs,
    time::{Duration, SystemTime},
};

use k8s_openapi::api::{core::v1::ServiceAccount, rbac::v1::RoleBinding};
use kube::{Api, api::PostParams, config::AuthInfo};
use kube_informer::{Cluster, ErrorKind, State};
use kube_informer_testkit::{Fault, Server, Verb};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use crate::scene::{Scene, object};

fn config_as(scene: &Scene, user: &AuthInfo) -> kube::Config {
    let mut config = scene.proxy.config();
    config.auth_info = user.clone();
    config
}

async fn grant(scene: &Scene, user: &str) {
    let binding = json!({
        "metadata": {"name": "reader"},
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "cluster-admin"},
        "subjects": [{"kind": "User", "name": user}],
    });
    bindings(scene).create(&PostParams::default(), &object(binding)).await.unwrap();
}

fn bindings(scene: &Scene) -> Api<RoleBinding> {
    Api::default_namespaced(scene.server.client())
}

fn new_authority(file: &str) -> CertifiedIssuer<'static, KeyPair> {
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
    fs::write(file, authority.pem()).unwrap();
    authority
}

/// Writes an administrator's certificate and its key.
fn issue_until(authority: &CertifiedIssuer<'_, KeyPair>, files: &[String; 2], end: SystemTime) {
    let (mut certificate, key) = (CertificateParams::default(), KeyPair::generate().unwrap());
    certificate.distinguished_name.push(DnType::OrganizationName, "system:masters");
    certificate.not_after = end.into();
    fs::write(&files[0], certificate.signed_by(&key, authority).unwrap().pem()).unwrap();
    fs::write(&files[1], key.serialize_pem()).unwrap();
}

/// Rights and tokens pass through the server's caches, so a change takes a moment to act.
async fn until_answered(scene: &Scene, user: &AuthInfo, code: u16) {
    let answered = async {
        loop {
            let client = kube::Client::try_from(config_as(scene, user)).unwrap();
            let request = http::Request::get("/api/v1/namespaces/default/configmaps").body(Vec::new().into());
            if client.send(request.unwrap()).await.unwrap().status() == code {
                return;
            }
            sleep(Duration::from_millis(250)).await;
        }
    };
    timeout(Duration::from_secs(120), answered).await.unwrap();
}

#[tokio::test]
#[ignore = "needs a real kube-apiserver: cargo xtask e2e"]
async fn revoked_rights_are_reported_once_and_mend_when_restored() {
    let scene = Scene::new(true).await;
    let nobody = scene.server.nobody().unwrap();
    grant(&scene, "nobody").await;
    until_answered(&scene, &nobody, 200).await;
    let witness = scene.witness_on(&Cluster::from_config(config_as(&scene, &nobody)).unwrap()).await;

    bindings(&scene).delete("reader", &Default::default()).await.unwrap();
    until_answered(&scene, &nobody, 403).await;
    // An open watch outlives its rights.
    scene.set("still", "seen").await;
    witness.converges().await;
    scene.proxy.drop_connections().await.unwrap();
    witness.reports(State::Blocked, ErrorKind::Forbidden).await;
    assert!(format!("{:#}", witness.informer.status()).contains("cannot list resource \"configmaps\""));
    scene.disturb().await;
    sleep(Duration::from_secs(3)).await;
    grant(&scene, "nobody").await;
    witness.mends("revoked rights").await;
    assert!(witness.was_tombstone("doomed"));
    assert_eq!(witness.times_reported(ErrorKind::Forbidden), 1);
}

#[tokio::test]
#[ignore = "needs a real kube-apiserver: cargo xtask e2e"]
async fn a_rotated_token_is_picked_up() {
    let scene = Scene::new(true).await;
    let accounts = Api::<ServiceAccount>::default_namespaced(scene.server.client());
    let file = tempfile::NamedTempFile::new().unwrap();
    let new_account_and_token = async || {
        let options = PostParams::default();
        accounts.create(&options, &object(json!({"metadata": {"name": "robot"}}))).await.unwrap();
        let issued: Value =
            accounts.create_subresource("token", "robot", &options, &json!({"spec": {}})).await.unwrap();
        fs::write(file.path(), issued["status"]["token"].as_str().unwrap()).unwrap();
    };
    new_account_and_token().await;
    grant(&scene, "system:serviceaccount:default:robot").await;
    let robot = AuthInfo { token_file: Some(file.path().display().to_string()), ..AuthInfo::default() };
    until_answered(&scene, &robot, 200).await;
    let witness = scene.witness_on(&Cluster::from_config(config_as(&scene, &robot)).unwrap()).await;

    accounts.delete("robot", &Default::default()).await.unwrap();
    until_answered(&scene, &robot, 401).await;
    scene.proxy.drop_connections().await.unwrap();
    witness.reports(State::Blocked, ErrorKind::Unauthorized).await;
    scene.disturb().await;
    new_account_and_token().await;
    witness.mends("a rotated token").await;
    assert!(!witness.was_tombstone("doomed"));
    assert_eq!(witness.times_reported(ErrorKind::Unauthorized), 1);
}

#[tokio::test]
#[ignore = "needs a real kube-apiserver: cargo xtask e2e"]
async fn a_renewed_client_certificate_is_picked_up() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name).display().to_string();
    let (authority, files) = (new_authority(&path("ca.crt")), [path("user.crt"), path("user.key")]);
    let issue = |lifetime: Duration| issue_until(&authority, &files, SystemTime::now() + lifetime);
    let scene =
        Scene::on(Server::builder().real(true).flag(format!("--client-ca-file={}", path("ca.crt")))).await;
    let user = AuthInfo {
        client_certificate: Some(path("user.crt")),
        client_key: Some(path("user.key")),
        ..AuthInfo::default()
    };
    issue(Duration::from_secs(15));
    let witness = scene.witness_on(&Cluster::from_config(config_as(&scene, &user)).unwrap()).await;

    until_answered(&scene, &user, 401).await;
    // The connection stays open, and goes on presenting the certificate that has expired.
    witness.relist();
    witness.reports(State::Blocked, ErrorKind::Unauthorized).await;
    scene.disturb().await;
    issue(Duration::from_secs(3600));
    witness.mends("a renewed certificate").await;
    assert!(witness.was_tombstone("doomed"));
    assert_eq!(witness.times_reported(ErrorKind::Unauthorized), 1);
}

/// The clock is set forward while the cluster has no connection, whose pings that would disturb.
async fn be_quiet_for(time: Duration) {
    tokio::time::pause();
    tokio::time::advance(time).await;
    tokio::time::resume();
}

#[tokio::test]
async fn the_first_requests_after_a_quiet_time_have_the_rotated_token() {
    let (server, file) = (Server::embedded().await.unwrap(), tempfile::NamedTempFile::new().unwrap());
    let mut config = server.config();
    config.auth_info.token_file = Some(file.path().display().to_string());
    fs::write(file.path(), "old").unwrap();
    let client = Cluster::from_config(config).unwrap().client();
    fs::write(file.path(), "new").unwrap();
    be_quiet_for(Duration::from_secs(130)).await;
    futures::future::try_join_all((0..4).map(|_| client.apiserver_version())).await.unwrap();
    let requests = server.requests().unwrap();
    assert_eq!(
        Vec::from_iter(requests.iter().filter_map(|it| it.header("authorization"))),
        ["Bearer new"; 4]
    );
}

#[tokio::test]
#[ignore = "needs a real kube-apiserver: cargo xtask e2e"]
async fn no_request_after_a_quiet_time_is_refused_for_a_rotated_file() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name).display().to_string();
    let authority = new_authority(&path("ca.crt"));
    let builder = Server::builder().real(true).flag(format!("--client-ca-file={}", path("ca.crt")));
    let server = builder.start().await.unwrap();
    let files = [path("user.crt"), path("user.key")];
    issue_until(&authority, &files, SystemTime::now() - Duration::from_secs(3600));
    fs::write(path("token"), "lapsed").unwrap();
    let [client_certificate, client_key] = files.clone().map(Some);
    let apis = [
        AuthInfo { token_file: Some(path("token")), ..AuthInfo::default() },
        AuthInfo { client_certificate, client_key, ..AuthInfo::default() },
    ]
    .map(|user| {
        let mut config = server.config();
        config.auth_info = user;
        Api::<ServiceAccount>::all(Cluster::from_config(config).unwrap().client())
    });

    let accounts = Api::<ServiceAccount>::default_namespaced(server.client());
    accounts.create(&PostParams::default(), &object(json!({"metadata": {"name": "robot"}}))).await.unwrap();
    let issued: Value = accounts
        .create_subresource("token", "robot", &PostParams::default(), &json!({"spec": {}}))
        .await
        .unwrap();
    fs::write(path("token"), issued["status"]["token"].as_str().unwrap()).unwrap();
    issue_until(&authority, &files, SystemTime::now() + Duration::from_secs(3600));
    be_quiet_for(Duration::from_secs(130)).await;
    // The robot has no rights, but the server knows who it is.
    let refusal = apis[0].list(&Default::default()).await.unwrap_err().to_string();
    assert!(refusal.contains("system:serviceaccount:default:robot"), "{refusal}");
    apis[1].list(&Default::default()).await.unwrap();
}

/// Each error, for as long as it lasts, is one piece of news and a handful of requests.
async fn is_reported_once_and_retried_gently(fault: Fault, state: State, kind: ErrorKind) {
    let scene = Scene::new(false).await;
    let witness = scene.witness().await;
    let (before, start) = (scene.server.requests().unwrap().len(), std::time::Instant::now());
    scene.server.inject(fault).unwrap();
    scene.server.close_watches().unwrap();
    witness.reports(state, kind).await;
    sleep(Duration::from_secs(4)).await;
    let (requests, conditions) = (scene.server.requests().unwrap().len() - before, witness.conditions());
    // Two wirings, up to three requests a round, and rounds that come ever more slowly.
    let allowed = 2 * 3 * (4 + start.elapsed().as_secs().ilog2() as usize);
    assert!(requests <= allowed, "{kind:?}: {requests} requests");
    let mut since: Vec<_> = conditions.iter().skip_while(|(_, cause)| *cause != Some(kind)).collect();
    // A relist is announced too, with the same condition.
    since.dedup();
    assert_eq!(since, [&(state, Some(kind))]);
    scene.disturb().await;
    scene.server.clear_faults();
    witness.converges().await;
}

#[tokio::test]
async fn lasting_errors_are_reported_once_and_retried_gently() {
    let cases = [
        (401, State::Blocked, ErrorKind::Unauthorized),
        (403, State::Blocked, ErrorKind::Forbidden),
        (404, State::Blocked, ErrorKind::NotFound),
        (429, State::Stale, ErrorKind::Busy),
        (500, State::Stale, ErrorKind::Server),
        (503, State::Stale, ErrorKind::Busy),
    ];
    let each = cases.map(|(code, state, kind)| {
        is_reported_once_and_retried_gently(Fault::status(code).verbs([Verb::List, Verb::Watch]), state, kind)
    });
    futures::future::join_all(each).await;
}

#[tokio::test]
async fn a_list_that_works_does_not_make_a_refused_watch_look_live() {
    let cases = [
        (403, State::Blocked, ErrorKind::Forbidden),
        (405, State::Blocked, ErrorKind::Invalid),
        (500, State::Stale, ErrorKind::Server),
    ];
    let each = cases.map(|(code, state, kind)| {
        is_reported_once_and_retried_gently(Fault::status(code).verbs([Verb::Watch]), state, kind)
    });
    futures::future::join_all(each).await;
}
