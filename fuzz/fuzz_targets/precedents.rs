#![no_main]

use k8s_openapi::api::core::v1::{Pod, Service};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube_informer_fuzz::{decoder, envelope};
use kube_informer_wire::*;
use serde::de::DeserializeOwned;

/// Teaches the quick check each payload that decodes, and holds it to the later ones.
fn judge<K: k8s_openapi::Resource, T: DeserializeOwned>(payloads: &[&[u8]]) {
    let decoder = decoder(K::API_VERSION, K::KIND, false);
    let precedents = Precedents::new(&decoder);
    for payload in payloads {
        let bytes = envelope(K::API_VERSION, K::KIND, payload);
        let Ok(object) = Object::parse(Encoding::Protobuf, &bytes, Limits::default()) else { continue };
        let Ok(plain) = decoder.keep(&object) else { continue };
        match (precedents.vouch_for(&plain), plain.decode::<T>().is_ok()) {
            (true, decodes) => assert!(decodes),
            (false, true) => precedents.learn_from(&plain),
            (false, false) => {}
        }
    }
}

// An input is a run of payloads with a byte 0xff between them, so that a saved one fails by itself.
libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let payloads: Vec<&[u8]> = input.split(|byte| *byte == 0xff).collect();
    judge::<Pod, Pod>(&payloads);
    judge::<Pod, serde_json::Value>(&payloads);
    judge::<Service, Service>(&payloads);
    judge::<PodDisruptionBudget, PodDisruptionBudget>(&payloads);
});
