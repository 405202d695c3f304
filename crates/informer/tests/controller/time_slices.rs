//! A controller gives the thread back between slow objects.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use k8s_openapi::api::core::v1::Secret;
use kube_informer::Controller;
use serde_json::json;

use crate::bystander::{Bystander, slow_step};
use crate::support::{Journal, World, object, until};

#[tokio::test]
async fn a_slow_mapper_is_called_in_short_turns() {
    let world = World::new().await;
    for n in 0..100 {
        let secret: Secret = object(json!({ "namespace": "default", "name": format!("secret-{n}") }));
        world.server.load(&secret).unwrap();
    }
    let ((maps, secrets), calls) = (world.informers(), Arc::new(AtomicUsize::new(0)));
    let (made, counted) = (calls.clone(), calls.clone());
    let bystander = Bystander::counting(move || counted.load(SeqCst));
    Journal::of(Controller::new(&maps).watches(&secrets, move |_| {
        slow_step();
        made.fetch_add(1, SeqCst);
        None::<String>
    }));
    until(async || calls.load(SeqCst) == 100).await;
    bystander.expect_short_turns().await;
}
