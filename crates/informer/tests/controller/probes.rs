//! The manager's probes, while other clients of its address hold connections or send too much.

use std::fs::File;
use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use kube_informer::{Controller, Manager};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::operator_process::{OperatorProcess, orders};
use crate::support::{World, free_address, nothing, page, soon, until};

/// All that the server sends until it closes the connection, or resets it.
async fn rest_of(mut stream: TcpStream) -> String {
    let mut bytes = Vec::new();
    drop(soon(stream.read_to_end(&mut bytes)).await);
    String::from_utf8(bytes).unwrap()
}

async fn sending(address: &str, text: &str) -> TcpStream {
    let mut stream = soon(TcpStream::connect(address)).await.unwrap();
    drop(soon(stream.write_all(text.as_bytes())).await);
    stream
}

#[tokio::test]
async fn a_connection_gets_one_small_request_and_a_short_time() {
    let (world, address) = (World::new().await, free_address());
    tokio::spawn(Manager::new(&world.cluster).serve(&address).shutdown_on(pending::<()>()).run());
    until(async || page(&address, "/healthz").await.0 == 200).await;
    let (silent, unfinished) =
        (sending(&address, "").await, sending(&address, "GET /healthz HTTP/1.1\r\n").await);

    let with_filler =
        |bytes: usize| format!("GET /healthz HTTP/1.1\r\nCookie: {}\r\n\r\n", "x".repeat(bytes));
    let too_large = rest_of(sending(&address, &with_filler(100_000)).await).await;
    assert!(too_large.is_empty() || too_large.starts_with("HTTP/1.1 431"), "{too_large}");
    // A prober that keeps connections is told not to, and so never sends on one that is about to time out.
    let answer = rest_of(sending(&address, &with_filler(10_000)).await).await;
    assert!(answer.contains("connection: close") && answer.ends_with("\r\n\r\nok\n"), "{answer}");
    for (request, start) in [("HEAD /readyz?verbose", "200"), ("POST /healthz", "405"), ("GET /other", "404")]
    {
        let answer = rest_of(sending(&address, &format!("{request} HTTP/1.1\r\n\r\n")).await).await;
        assert!(answer.starts_with(&format!("HTTP/1.1 {start}")) && answer.ends_with("\r\n\r\n"), "{answer}");
    }
    assert_eq!([rest_of(silent).await, rest_of(unfinished).await], ["", ""]);
}

/// The operator keeps `held` files open. On the way to `/healthz` there are 300 connections that say nothing.
async fn probes_answer_behind_a_crowd(most_files: usize, held: usize) -> OperatorProcess {
    if orders().is_some() {
        let world = World::new().await;
        let _held = Vec::from_iter((0..held).map(|_| File::open("log").unwrap()));
        let opens_a_file = async {
            loop {
                if let Err(error) = File::open("log") {
                    println!("the operator cannot open a file: {error}");
                }
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
        };
        Manager::new(&world.cluster).serve("127.0.0.1:0").shutdown_on(opens_a_file).run().await.unwrap();
    }
    let operator = OperatorProcess::start(json!({}), most_files).await;
    let mut crowd = Vec::new();
    for _ in 0..3 {
        for _ in 0..100 {
            crowd.push(sending(&operator.address, "").await);
        }
        for probe in ["/healthz", "/readyz"] {
            assert_eq!(soon(page(&operator.address, probe)).await, (200, "ok\n".into()));
        }
    }
    operator
}

#[tokio::test]
async fn idle_connections_stop_no_probe_and_leave_the_operator_its_file_descriptors() {
    let log = probes_answer_behind_a_crowd(64, 0).await.read("log");
    assert!(!log.contains("cannot open a file"), "{log}");
}

#[tokio::test]
async fn the_probes_answer_while_the_operator_holds_nearly_all_file_descriptors() {
    let log = probes_answer_behind_a_crowd(256, 220).await.read("log");
    assert!(log.contains("cannot open a file"), "they never ran out: {log}");
}

#[tokio::test]
async fn the_operators_own_checks_and_metrics_are_on_the_pages() {
    let (world, address, health) = (World::new().await, free_address(), Arc::new(AtomicU8::new(0)));
    world.create("a", "1").await;
    let database = health.clone();
    let manager = Manager::new(&world.cluster)
        .leader_election("lock")
        .add(Controller::new(&world.informers().0).run_with((), nothing))
        .ready_when("database", move || [false, true][usize::from(database.load(Relaxed))])
        .metrics(|| "# HELP orders Taken.\n# TYPE orders gauge\norders 3\n# EOF\n".to_owned());
    tokio::spawn(manager.serve(&address).shutdown_on(pending::<()>()).run());
    for (state, answer) in
        [(0, (503, "database: not ready\n")), (1, (200, "ok\n")), (2, (503, "database: not ready\n"))]
    {
        health.store(state, Relaxed);
        until(async || page(&address, "/readyz").await == (answer.0, answer.1.to_owned())).await;
    }

    let host = world.server.url().split('/').nth(2).unwrap();
    let requests = format!(r#"rest_client_requests_total{{code="201",host="{host}",method="POST"}}"#);
    until(async || page(&address, "/metrics").await.1.contains(&requests)).await;
    let text = page(&address, "/metrics").await.1;
    assert!(text.contains("\norders 3\n") && !text.contains("# EOF"), "{text}");
    assert_eq!(text.contains("\nprocess_resident_memory_bytes "), cfg!(target_os = "linux"), "{text}");
    for name in text.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next()) {
        assert_eq!(text.matches(&format!("# HELP {name} ")).count(), 1, "{name}");
    }
}
