#![no_main]

use k8s_openapi::api::core::v1::ConfigMap;
use kube_informer_fuzz::{decoder, delimited, envelope};
use kube_informer_wire::*;

libfuzzer_sys::fuzz_target!(|metadata: &[u8]| {
    thread_local!(static DECODER: Decoder = decoder("v1", "ConfigMap", false));
    let bytes = envelope("v1", "ConfigMap", &delimited(1, metadata));
    let Ok(object) = Object::parse(Encoding::Protobuf, &bytes, Limits::default()) else { return };
    let Ok(plain) = DECODER.with(|decoder| decoder.keep(&object)) else { return };
    let Some(head) = plain.head() else { return };
    let identity = [head.name(), head.namespace(), head.uid(), head.resource_version()];
    let (labels, finalizers): (Vec<(&str, &str)>, Vec<&str>) =
        (head.labels().collect(), head.finalizers().collect());
    let (owners, numbers) =
        (head.owners().collect::<Vec<Owner>>(), (head.generation(), head.deletion_time()));

    let Ok(ConfigMap { metadata: meta, .. }) = plain.decode() else { return };
    assert_eq!(
        identity,
        [meta.name, meta.namespace, meta.uid, meta.resource_version].map(Option::unwrap_or_default)
    );
    assert_eq!(
        numbers,
        (meta.generation.unwrap_or(0), meta.deletion_timestamp.map(|time| time.0.as_second()))
    );
    assert!(meta.labels.iter().flatten().map(|(name, value)| (&**name, &**value)).eq(labels));
    assert_eq!(finalizers, meta.finalizers.unwrap_or_default());
    let decoded = meta.owner_references.iter().flatten().map(|owner| {
        let texts = [&owner.api_version, &owner.kind, &owner.name, &owner.uid].map(String::as_str);
        owner_of(texts, [owner.controller, owner.block_owner_deletion])
    });
    assert!(decoded.eq(owners));
});
