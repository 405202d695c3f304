//! The start, the certificate, the limits and the shutdown.

use std::fs;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use k8s_openapi::api::core::v1::{Pod, Secret};
use kube::ResourceExt;
use kube::core::admission::AdmissionRequest;
use kube_informer::{Action, Cluster, Controller, ErrorKind, Manager, Webhooks};
use kube_informer_testkit::{Fault, Server};
use parking_lot::Mutex;
use tokio::net::TcpStream;
use tokio::sync::{Semaphore, mpsc};
use tokio::time::sleep;

use crate::common::{free_address, until};
use crate::tls::{Tls, ask, is_ready};
use crate::{Operator, VALIDATE, allow, creation, pod};

/// controller-runtime#1685 and #2322: the first list needs a webhook, which was not reached before that list.
#[tokio::test]
async fn it_is_ready_and_goes_on_trying_while_its_first_list_fails() {
    let server = Server::embedded().await.unwrap();
    server.inject(Fault::status(403).resource("secrets")).unwrap();
    let cluster = Cluster::from_config(server.config()).unwrap();
    let controller = Controller::new(&cluster.informer::<Secret>().start()).start_timeout(Duration::ZERO);
    let (note, mut terms) = mpsc::unbounded_channel();
    let manager = Manager::new(&cluster)
        .leader_election("operator")
        .leader_task("note", move || std::future::ready(note.send(())))
        .add(controller.run(async |_, _| Ok(Action::done())));
    let operator = Operator::of(manager, |webhooks| webhooks.validate(allow)).await;

    let tries = || server.requests().unwrap().iter().filter(|it| it.resource() == Some("secrets")).count();
    until(async || tries() >= 4 || operator.running.is_finished()).await;
    let (code, page) = ask(TcpStream::connect(&operator.probes).await.unwrap(), "GET /readyz", "").await;
    assert_eq!((code, page.as_str()), (200, "ok\nblocked: secrets: forbidden\n"));
    assert_eq!(operator.response(VALIDATE, &creation(pod("web"))).await["allowed"], true);
    assert!(terms.is_empty());
    server.clear_faults();
    assert_eq!(terms.recv().await, Some(()));
}

#[tokio::test]
async fn the_operators_own_check_still_decides_readiness() {
    let (server, is_well) = (Server::embedded().await.unwrap(), Arc::new(Mutex::new(true)));
    let seen = is_well.clone();
    let manager = Manager::new(&Cluster::from_config(server.config()).unwrap())
        .ready_when("database", move || *seen.lock());
    let operator = Operator::of(manager, |webhooks| webhooks.validate(allow)).await;
    *is_well.lock() = false;
    assert!(!is_ready(&operator.probes).await);
}

/// certman#2 and windows-gmsa#178: the first swap of a Secret's symlink ended the watch.
#[tokio::test]
async fn each_renewal_of_a_mounted_secret_is_served() {
    let operator = Operator::start(|webhooks| webhooks.validate(allow)).await;
    for _ in 0..3 {
        assert_eq!(operator.tls.renew(), operator.tls.served(&operator.address).await);
    }
}

/// controller-runtime#1719: once the files had been missing, they were never read again.
#[tokio::test]
async fn a_pair_that_is_missing_or_half_written_leaves_the_last_one_in_use() {
    let Operator { tls, address, stop: _stop, .. } =
        Operator::start(|webhooks| webhooks.validate(allow)).await;
    let (old, new) = (tls.served(&address).await, tls.issue());
    let (certificate, key) = (tls.folder().join("tls.crt"), tls.folder().join("tls.key"));
    fs::remove_file(&certificate).unwrap();
    assert_eq!(tls.served(&address).await, old);
    for (file, text) in
        [(&certificate, &new.certificate[..200]), (&certificate, &new.certificate), (&key, "")]
    {
        fs::write(file, text).unwrap();
        assert_eq!(tls.served(&address).await, old);
    }
    fs::write(&key, &new.key).unwrap();
    assert_eq!(tls.served(&address).await, new.der);
}

#[tokio::test]
async fn it_does_not_start_without_a_whole_pair() {
    let (server, tls) = (Server::embedded().await.unwrap(), Tls::new());
    fs::write(tls.folder().join("tls.key"), tls.issue().key).unwrap();
    for (folder, words) in [
        (tls.folder().to_owned(), "not the key of tls.crt"),
        (tls.folder().join("none"), "cannot read tls.crt"),
    ] {
        let manager = Manager::new(&Cluster::from_config(server.config()).unwrap()).shutdown_on(async {});
        let error = manager.webhooks(Webhooks::new(free_address(), folder)).run().await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Config);
        assert!(error.to_string().contains(words), "{error}");
    }
}

#[tokio::test]
async fn bad_requests_and_bad_functions_get_a_clear_answer() {
    let (_release, released) = std::sync::mpsc::channel::<()>();
    let released = Mutex::new(released);
    let check = async move |pod: Pod, _: AdmissionRequest<Pod>| {
        match pod.name_any().as_str() {
            "panics" => panic!("sesame"),
            "waits" => std::future::pending().await,
            "blocks" => _ = released.lock().recv(),
            _ => {}
        }
        Ok::<_, String>(())
    };
    let operator = Operator::start(|webhooks| webhooks.validate(check)).await;
    let (post, hurried) = (format!("POST {VALIDATE}?timeout=30s"), format!("POST {VALIDATE}?timeout=2s"));
    let review = |name| creation(pod(name)).to_string();
    for (request, body, code, words) in [
        (post.as_str(), review("panics"), 500, "has panicked"),
        (&hurried, review("waits"), 500, "has not finished after 1s"),
        (&hurried, review("blocks"), 500, "has not finished after 1s"),
        (&post, " ".repeat(9 << 20), 413, "larger than 8 MiB"),
        (&post, "{".to_owned(), 400, "no AdmissionReview"),
        (&post, "[".repeat(100_000), 400, "no AdmissionReview"),
        (&post, r#"{"request":{}}"#.to_owned(), 400, "no request.uid"),
        ("POST /other", review("web"), 404, "no webhook"),
        ("GET /validate--v1-pod", String::new(), 405, "only POST"),
        (&post, review("web"), 200, r#""allowed":true"#),
    ] {
        let answer = operator.ask(request, &body).await;
        assert!(
            answer.0 == code && answer.1.contains(words) && !answer.1.contains("sesame"),
            "{words}: {answer:?}"
        );
    }
    let (_, metrics) = ask(TcpStream::connect(&operator.probes).await.unwrap(), "GET /metrics", "").await;
    let line = r#"controller_runtime_webhook_requests_total{webhook="/validate--v1-pod",code="413"} 1"#;
    assert!(metrics.contains(line), "{metrics}");
}

/// An operator whose function tells when it is called for the Pod `slow`, and then waits for a permit.
async fn with_a_slow_function(delay: Duration) -> (Operator, mpsc::UnboundedReceiver<()>, Arc<Semaphore>) {
    let ((note, calls), gate) = (mpsc::unbounded_channel(), Arc::new(Semaphore::new(0)));
    let permits = gate.clone();
    let check = async move |pod: Pod, _: AdmissionRequest<Pod>| {
        if pod.name_any() == "slow" {
            note.send(())?;
            drop(permits.acquire().await?);
        }
        anyhow::Ok(())
    };
    (Operator::start(|webhooks| webhooks.validate(check).shutdown_delay(delay)).await, calls, gate)
}

#[tokio::test]
async fn a_crowd_of_silent_connections_pushes_out_no_request() {
    let (operator, mut calls, gate) = with_a_slow_function(Duration::ZERO).await;
    let (slow, quick) = (creation(pod("slow")), creation(pod("quick")));
    let behind_a_crowd = async {
        calls.recv().await;
        let _crowd = join_all((0..150).map(|_| TcpStream::connect(&operator.address))).await;
        let response = operator.response(VALIDATE, &quick).await;
        gate.add_permits(1);
        response
    };
    let (slow, quick) = tokio::join!(operator.response(VALIDATE, &slow), behind_a_crowd);
    assert_eq!([&slow["allowed"], &quick["allowed"]], [true, true]);
}

/// controller-runtime#3113: the port was closed at the signal, while the Service still routed to it.
#[tokio::test]
async fn an_unready_replica_still_takes_requests_for_its_delay() {
    let (mut operator, ..) = with_a_slow_function(Duration::from_secs(60)).await;
    operator.stop = None;
    until(async || !is_ready(&operator.probes).await).await;
    sleep(Duration::from_millis(100)).await;
    assert_eq!(operator.response(VALIDATE, &creation(pod("web"))).await["allowed"], true);
}

/// openchoreo#3723: each upgrade reset the calls under way.
#[tokio::test]
async fn a_shutdown_answers_the_requests_under_way() {
    let (mut operator, mut calls, gate) = with_a_slow_function(Duration::ZERO).await;
    let (stop, slow) = (operator.stop.take(), creation(pod("slow")));
    let shut_down = async {
        calls.recv().await;
        drop(stop);
        until(async || TcpStream::connect(&operator.address).await.is_err()).await;
        assert!(!operator.running.is_finished());
        gate.add_permits(1);
    };
    assert_eq!(tokio::join!(operator.response(VALIDATE, &slow), shut_down).0["allowed"], true);
    operator.running.await.unwrap().unwrap();
}
