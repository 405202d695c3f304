//! Random objects after the field table, with random damage, for the two readers that stand in for a decode.

use fastrand::Rng;
use k8s_openapi::api::{apps, core, events, policy};
use kube::core::DynamicObject;
use serde::de::DeserializeOwned;

use super::reader::{write_delimited, write_number};
use super::schema::{Message, Shape, Type};
use crate::{Decoder, DecoderOptions, Encoding, Limits, Object, Plain, Precedents};

/// Each oddity comes once in this many chances.
struct Generator(Rng, u32);

impl Generator {
    fn is_odd(&mut self) -> bool {
        self.0.u32(..self.1) == 0
    }

    fn text(&mut self) -> &'static [u8] {
        if self.is_odd() {
            b"\xff"
        } else {
            [&b""[..], b"a", b"b", b"\"c\"", "é".as_bytes()][self.0.usize(..5)]
        }
    }

    fn message(&mut self, message: &'static Message, depth: u32) -> Vec<u8> {
        let mut out = Vec::new();
        for (number, field) in (0..).zip(&message.fields().by_number) {
            let is_wanted = |field: &super::schema::Field| depth == 0 || matches!(field.of, Type::Time);
            let Some(field) = field.filter(|field| is_wanted(field) || self.0.u32(..=depth) == 0) else {
                continue;
            };
            let repeats = matches!(field.shape, Shape::List | Shape::Map) || self.is_odd();
            for index in 0..if repeats { self.0.u8(1..3) } else { u8::from(!self.is_odd()) } {
                if field.shape == Shape::Map {
                    let (mut entry, key) = (Vec::new(), [b'a' + index]);
                    write_delimited(1, if self.is_odd() { self.text() } else { &key }, &mut entry);
                    self.value(2, field.of, depth, &mut entry);
                    write_delimited(number, &entry, &mut out);
                } else {
                    self.value(number, field.of, depth, &mut out);
                }
            }
        }
        if self.is_odd() {
            write_number(self.0.u64(1..70), 1, &mut out);
        }
        out
    }

    fn value(&mut self, number: u64, of: Type, depth: u32, out: &mut Vec<u8>) {
        let mut inner = Vec::new();
        match if self.is_odd() { [Type::Int64, Type::String, Type::Time][self.0.usize(..3)] } else { of } {
            Type::Bool | Type::Int32 | Type::Int64 => {
                return write_number(number, [0, 1, 1 << 40, u64::MAX][self.0.usize(..4)], out);
            }
            Type::Json | Type::Strings | Type::Unsupported => return,
            _ if self.is_odd() => {}
            Type::String | Type::Bytes => inner.extend(self.text()),
            Type::Time | Type::MicroTime => {
                for (number, most) in [(1, 1 << 37), (2, 999_999_999)] {
                    let value =
                        if self.is_odd() { self.0.u64(..) >> self.0.u32(..40) } else { self.0.u64(..most) };
                    write_number(number, value, &mut inner);
                }
            }
            Type::Quantity => write_delimited(1 + u64::from(self.is_odd()), self.text(), &mut inner),
            Type::IntOrString => {
                write_number(1, self.0.u64(..2) + u64::from(self.is_odd()), &mut inner);
                write_number(2, self.0.u64(..), &mut inner);
                write_delimited(3, self.text(), &mut inner);
            }
            Type::Message(message) => inner = self.message(message, depth + 1),
        }
        write_delimited(number, &inner, out);
    }
}

fn specimens(api_version: &str, kind: &str) -> (Decoder, impl Iterator<Item = (u64, Plain)> + use<>) {
    let options =
        DecoderOptions { api_version: api_version.into(), kind: kind.into(), ..DecoderOptions::default() };
    let (decoder, message) = (Decoder::new(options), Message::of_kind(api_version, kind).unwrap());
    let (mut type_meta, for_keeping) = (Vec::new(), decoder.clone());
    write_delimited(1, api_version.as_bytes(), &mut type_meta);
    write_delimited(2, kind.as_bytes(), &mut type_meta);
    let specimen = move |seed: u64| {
        let mut generator = Generator(Rng::with_seed(seed), 20 << (seed % 6));
        let (mut payload, mut bytes) = (generator.message(message, 0), super::MAGIC.to_vec());
        if seed.is_multiple_of(7) && !payload.is_empty() {
            let at = generator.0.usize(..payload.len());
            payload[at] ^= 1 << generator.0.u8(..8);
        }
        write_delimited(1, &type_meta, &mut bytes);
        write_delimited(2, &payload, &mut bytes);
        Some((
            seed,
            for_keeping.keep(&Object::parse(Encoding::Protobuf, &bytes, Limits::default()).ok()?).ok()?,
        ))
    };
    (decoder, (0..4000).filter_map(specimen))
}

fn vouches_only_for_what_decodes<K: DeserializeOwned>(api_version: &str, kind: &str) {
    let (decoder, specimens) = specimens(api_version, kind);
    let (precedents, mut vouched, mut refused) = (Precedents::new(&decoder), 0, 0);
    for (seed, object) in specimens {
        match (precedents.vouch_for(&object), object.decode::<K>()) {
            (true, Ok(_)) => vouched += 1,
            (true, Err(error)) => panic!("{kind} of seed {seed} was vouched for: {error}"),
            (false, Ok(_)) => precedents.learn_from(&object),
            (false, Err(_)) => refused += 1,
        }
    }
    assert!(vouched > 500 && refused > 200, "{kind}: {vouched} vouched for, {refused} refused");
}

#[test]
fn whatever_has_a_precedent_decodes() {
    vouches_only_for_what_decodes::<core::v1::Pod>("v1", "Pod");
    vouches_only_for_what_decodes::<core::v1::Secret>("v1", "Secret");
    vouches_only_for_what_decodes::<apps::v1::StatefulSet>("apps/v1", "StatefulSet");
    // These have times that must be there: in a condition, in a series, and as a map's values.
    vouches_only_for_what_decodes::<core::v1::Service>("v1", "Service");
    vouches_only_for_what_decodes::<events::v1::Event>("events.k8s.io/v1", "Event");
    vouches_only_for_what_decodes::<policy::v1::PodDisruptionBudget>("policy/v1", "PodDisruptionBudget");
    // This one takes no field that the table lacks.
    vouches_only_for_what_decodes::<DynamicObject>("v1", "Service");
}

#[test]
fn a_head_says_what_the_decoded_metadata_does_or_there_is_none() {
    let (mut compared, mut without) = (0, 0);
    for (seed, object) in specimens("v1", "ConfigMap").1 {
        let decoded = object.decode::<core::v1::ConfigMap>();
        let Some(head) = object.head() else {
            without += usize::from(decoded.is_ok());
            continue;
        };
        let identity = [head.name(), head.namespace(), head.uid(), head.resource_version()];
        let (labels, finalizers): (Vec<_>, Vec<_>) = (head.labels().collect(), head.finalizers().collect());
        let (owners, numbers): (Vec<_>, _) =
            (head.owners().collect(), (head.generation(), head.deletion_time()));
        let Ok(core::v1::ConfigMap { metadata: meta, .. }) = decoded else { continue };
        let texts =
            [meta.name, meta.namespace, meta.uid, meta.resource_version].map(Option::unwrap_or_default);
        assert_eq!(identity, texts, "seed {seed}");
        let deletion_time = meta.deletion_timestamp.map(|time| time.0.as_second());
        assert_eq!(numbers, (meta.generation.unwrap_or(0), deletion_time), "seed {seed}");
        assert!(
            meta.labels.iter().flatten().map(|(name, value)| (&**name, &**value)).eq(labels),
            "seed {seed}"
        );
        assert_eq!(finalizers, meta.finalizers.unwrap_or_default(), "seed {seed}");
        let decoded_owners = meta.owner_references.iter().flatten().map(|owner| {
            let texts = [&owner.api_version, &owner.kind, &owner.name, &owner.uid].map(String::as_str);
            crate::owner_of(texts, [owner.controller, owner.block_owner_deletion])
        });
        assert!(decoded_owners.eq(owners), "seed {seed}");
        compared += 1;
    }
    assert!(compared > 1000 && without > 20, "{compared} compared, {without} without a head");
}
