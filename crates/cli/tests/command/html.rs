//! What the file of `-o html` holds, and when there is none. `page/test` drives it in a browser.

use std::io::Read;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::json;

use crate::harness::World;
use crate::story::Story;

/// All the data of a page, unpacked.
fn data(html: &str) -> String {
    let mut data = String::new();
    for line in html.lines().filter(|line| line.starts_with("<script type=\"application/gzip\"")) {
        let packed = STANDARD.decode(line.split(['>', '<']).nth(2).unwrap()).unwrap();
        flate2::read::GzDecoder::new(&packed[..]).read_to_string(&mut data).unwrap();
    }
    data
}

#[tokio::test]
async fn a_page_is_masked_and_holds_nothing_that_a_filter_leaves_out() {
    let (mut story, password) = (Story::new(), "k3x9Qm27vLp0");
    story.write(0, "helm", "Secret/db", json!({"data": {"password": STANDARD.encode(password)}}));
    story.write(
        1,
        "helm",
        "ConfigMap/app",
        json!({"data": {"note": format!("try {password}"), "mode": "calm"}}),
    );
    story.write(2, "helm", "ConfigMap/other", json!({"data": {"mode": "elsewhere"}}));
    story.write(3, "alice", "ConfigMap/app", json!({"data": {"mode": "later"}}));
    let page = async |flags: &str| data(&story.replay(&format!("-o html {flags}")).await.success().out);
    let (masked, open) = (page("").await, page("--show-secrets").await);
    for secret in [password, &STANDARD.encode(password)] {
        assert!(open.contains(secret) && !masked.contains(secret), "{masked}");
    }
    for (flags, left_out) in [
        ("configmaps/app", "elsewhere"),
        ("--until 10:00:02", "later"),
        ("--since 10:00:03", "elsewhere"),
        ("--not-by alice", "later"),
        ("--ignore data.mode", "calm"),
        ("--exclude secrets", "shop/db"),
    ] {
        let narrowed = page(flags).await;
        assert!(masked.contains(left_out) && !narrowed.contains(left_out), "{flags}: {narrowed}");
        assert!(narrowed.contains("shop/app"), "{flags}: {narrowed}");
    }
}

#[tokio::test]
async fn a_page_that_is_too_large_is_refused_with_advice_that_works() {
    let mut story = Story::new();
    story.write(0, "helm", "Deployment/web", json!({"spec": {"replicas": 1}}));
    for second in 1..9 {
        story.write(
            second,
            "helm",
            "ConfigMap/big",
            json!({"data": {"text": format!("{second} ").repeat(1000)}}),
        );
    }
    let refused = story.replay("-o html --max-page-bytes 8Ki").await.fails(1, "would hold more than 8 KiB");
    assert_eq!(refused.says("--since and --until").says("which --exclude configmaps leaves out").out, "");
    let narrowed = story.replay("-o html --max-page-bytes 8Ki --exclude configmaps").await.success();
    assert!(data(&narrowed.out).contains("shop/web"));
}

#[tokio::test]
async fn only_a_replay_of_changes_makes_a_page() {
    World::new().await.run("watch cm -o html").await.fails(2, "-o html is for replay");
    Story::new().replay("-o html --at 10:00").await.fails(2, "--at needs");
}

#[tokio::test]
async fn whoever_steps_in_between_two_rounds_of_a_fight_is_no_part_of_it() {
    let mut story = Story::new();
    for day in [0, 4] {
        for (second, (writer, replicas)) in (0..8).zip([("gitops", 2), ("autoscaler", 4)].into_iter().cycle())
        {
            story.write(
                day * 86_400 + second,
                writer,
                "Deployment/web",
                json!({"spec": {"replicas": replicas}}),
            );
        }
        if day == 0 {
            story.write(2 * 86_400, "kubectl", "Deployment/web", json!({"spec": {"replicas": 0}}));
        }
    }
    let data = data(&story.replay("-o html").await.success().out);
    let index: serde_json::Value =
        serde_json::Deserializer::from_str(&data).into_iter().last().unwrap().unwrap();
    let entries = index["entries"].as_array().unwrap();
    let theirs = entries.iter().position(|it| it["writers"] == json!(["kubectl"])).unwrap();
    let fought = index["findings"][0]["entries"].as_array().unwrap();
    assert!(fought.contains(&json!(theirs - 1)) && !fought.contains(&json!(theirs)), "{index}");
}
