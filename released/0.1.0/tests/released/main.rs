//! What users of the release have written still builds and passes, and what they ran still prints the same.

mod printed;
mod program;

#[allow(dead_code)]
#[path = "../../examples"]
#[rustfmt::skip]
mod copies {
    mod custom_resource;
    mod events;
    mod guide;
    mod metrics;
    mod mirror;
    #[path = "operator/main.rs"]
    mod operator;
    mod pods_by_node;
    mod probe;
    mod readme;
}

// The operator's tests name it `crate::pool`.
#[path = "../../examples/operator/pool.rs"]
#[rustfmt::skip]
mod pool;

#[tokio::test]
async fn the_outage_example_passes() {
    let output = program::example(env!("CARGO_PKG_NAME"), "outage-0-1-0").await.output().await.unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}
