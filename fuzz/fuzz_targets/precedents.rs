#![no_main]

use k8s_openapi::api::core::v1::{Pod, Service};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube_informer_fuzz::{decoder, envelope};
use kube_informer_wire::*;
use serde::de::DeserializeOwned;

/// The precedents last for the whole run, as they do for an informer.
struct Kind(&'static str, &'static str, Decoder, Precedents, fn(&Plain) -> bool);

fn kind<K: k8s_openapi::Resource, T: DeserializeOwned>() -> Kind {
    let decoder = decoder(K::API_VERSION, K::KIND, false);
    Kind(K::API_VERSION, K::KIND, decoder.clone(), Precedents::new(&decoder), |plain| {
        plain.decode::<T>().is_ok()
    })
}

libfuzzer_sys::fuzz_target!(|payload: &[u8]| {
    thread_local!(static KINDS: [Kind; 4] = [
        kind::<Pod, Pod>(),
        kind::<Pod, serde_json::Value>(),
        kind::<Service, Service>(),
        kind::<PodDisruptionBudget, PodDisruptionBudget>(),
    ]);
    KINDS.with(|kinds| {
        for Kind(api_version, kind, decoder, precedents, decodes) in kinds {
            let bytes = envelope(api_version, kind, payload);
            let Ok(object) = Object::parse(Encoding::Protobuf, &bytes, Limits::default()) else { continue };
            let Ok(plain) = decoder.keep(&object) else { continue };
            match (precedents.vouch_for(&plain), decodes(&plain)) {
                (true, decodes) => assert!(decodes),
                (false, true) => precedents.learn_from(&plain),
                (false, false) => {}
            }
        }
    });
});
