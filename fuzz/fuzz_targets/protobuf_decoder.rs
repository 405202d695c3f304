#![no_main]

use std::collections::BTreeMap;

use kube_informer_fuzz::decoder;
use kube_informer_wire::*;
use serde::Deserialize;
use serde_json::Value;

/// Between them these have every type and shape of the field table.
const KINDS: [(&str, &str); 8] = [
    ("v1", "Pod"),
    ("v1", "Secret"),
    ("v1", "Event"),
    ("apps/v1", "ControllerRevision"),
    ("apps/v1", "StatefulSet"),
    ("certificates.k8s.io/v1", "CertificateSigningRequest"),
    ("admissionregistration.k8s.io/v1", "ValidatingAdmissionPolicy"),
    ("scheduling.k8s.io/v1alpha3", "Workload"),
];

#[derive(Debug, PartialEq, Deserialize)]
struct Slim {
    metadata: Option<Metadata>,
    spec: Option<Spec>,
}

#[derive(Debug, PartialEq, Deserialize)]
struct Metadata {
    labels: Option<BTreeMap<String, String>>,
    generation: Option<u8>,
}

#[derive(Debug, PartialEq, Deserialize)]
struct Spec {
    containers: Option<[Metadata; 1]>,
    volumes: Option<Vec<Value>>,
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    thread_local!(static DECODERS: Vec<Decoder> = {
        KINDS.iter().flat_map(|(api_version, kind)| [true, false].map(|keep| decoder(api_version, kind, keep))).collect()
    });
    let Ok(object) = Object::parse(Encoding::Protobuf, data, Limits::default()) else { return };
    DECODERS.with(|decoders| {
        for decoder in decoders {
            let (whole, slim) = (decoder.decode::<Value>(&object), decoder.decode::<Slim>(&object));
            if let Ok(whole) = whole {
                assert_eq!(decoder.keep(&object).unwrap().decode(), Ok(whole));
            }
            if let Ok(slim) = slim {
                assert_eq!(decoder.keep(&object).unwrap().decode(), Ok(slim));
            }
        }
    });
});
