use rustix::process::Signal;
use serde_json::json;

use crate::harness::{Running, World, first_byte, unread_pipe};

#[tokio::test]
async fn a_closed_pipe_ends_the_watch_quietly_even_if_nothing_changes() {
    let world = World::new().await;
    world.put("a", "1").await;
    let (reader, pipe) = unread_pipe();
    let running = Running::start(world.command("watch cm").stdout(pipe));
    drop(first_byte(reader).await);
    assert_eq!(running.end().await.success().err, "listed configmaps in namespace default: 1 object\n");
}

#[tokio::test]
async fn a_signal_ends_a_watch_whose_reader_has_stopped_and_loses_nothing() {
    let world = World::new().await;
    world.put("a", &"x".repeat(900_000)).await;
    let (reader, pipe) = unread_pipe();
    let running = Running::start(world.command("watch cm -o json --state s").stdout(pipe));
    let _reader = first_byte(reader).await;
    running.signal(Signal::INT);
    assert!(running.end().await.success().err.contains("standard output is blocked"));
    assert_eq!(world.run("watch cm --state s --until-synced").await.success().pops().len(), 1);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn output_that_cannot_be_written_is_a_failure() {
    let world = World::new().await;
    world.put("a", "1").await;
    let full = std::fs::OpenOptions::new().write(true).open("/dev/full").unwrap();
    Running::start(world.command("watch cm").stdout(full))
        .end()
        .await
        .fails(1, "cannot write to standard output");
}

#[tokio::test]
async fn no_control_character_reaches_either_stream() {
    let world = World::new().await;
    let hostile = "a\u{1b}[2J\u{9b}\u{202e}\u{7f}\rb";
    let metadata = json!({"name": hostile, "namespace": "default", "managedFields": [{"manager": hostile, "fieldsV1": {"f:data": {}}}]});
    let object = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {hostile: format!("1\n{hostile}")}});
    let mut watches = Vec::new();
    for format in ["pop", "diff", "json"] {
        watches.push(world.watch(&format!("cm -v=9 -o {format} --record {format}")).await);
    }
    world.server.load(&object).unwrap();
    let mut all = String::new();
    for running in watches {
        running.until_out("Added").await;
        let ended = running.stop().await;
        all += &(ended.out + &ended.err);
    }
    let refused =
        Running::start(world.command("watch cm --field-selector").arg(format!("{hostile}=1"))).end().await;
    all += &(refused.fails(1, "2J").err + str::from_utf8(&world.read("json")).unwrap());
    assert!(!all.contains(|c: char| (c.is_control() && c != '\n') || c == '\u{202e}'), "{all:?}");
}

#[tokio::test]
async fn help_has_examples_and_completions_know_the_flags() {
    let world = World::new().await;
    assert!(world.run("watch --help").await.success().out.contains("Examples:"));
    for shell in ["bash", "zsh", "fish", "powershell"] {
        assert!(world.run(&format!("completions {shell}")).await.success().out.contains("pop-delay"));
    }
}
