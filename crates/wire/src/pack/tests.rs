//! The codec's round trip, and what it keeps alive.

use std::collections::{HashMap, VecDeque};

use fastrand::Rng;

use super::*;
use crate::{DecoderOptions, Encoding, Limits, Object};

fn noise(rng: &mut Rng, len: usize) -> Vec<u8> {
    let alphabet = [1, 2, 16, 255][rng.usize(..4)];
    std::iter::repeat_with(|| rng.u8(..=alphabet)).take(len).collect()
}

/// Lengths on both sides of each limit of the format.
fn length(rng: &mut Rng) -> usize {
    [0, 30, 61, 126, 253, 3000][rng.usize(..6)] + rng.usize(..5)
}

fn edit(rng: &mut Rng, text: &mut Vec<u8>) {
    let (at, len) = (rng.usize(..=text.len()), length(rng));
    let end = text.len().min(at + len);
    let new = match rng.u8(..5) {
        0 => noise(rng, end - at),
        1 => noise(rng, len / 8),
        2 => text[rng.usize(..=at)..at].iter().take(len).copied().collect(),
        3 => vec![b'x'; len],
        _ => [&text[at..end], b"!"].concat(),
    };
    text.splice(at..end, new);
}

#[test]
fn every_text_comes_back_whole_and_its_head_alone() {
    for seed in 0..60 {
        let (mut rng, codec) = (Rng::with_seed(seed), Codec::new());
        let (mut texts, mut kept) = (vec![Vec::new(); 3], Vec::new());
        for _ in 0..200 {
            let (which, head) = (rng.usize(..texts.len()), length(&mut rng));
            let mut text = texts[which].clone();
            (0..rng.u8(..4)).for_each(|_| edit(&mut rng, &mut text));
            let family = (rng.u8(..10) > 0).then(|| Family::of(&(which + rng.usize(..2)).to_string(), ""));
            let head = head.min(text.len());
            kept.push((codec.compress(family, &text, head), text.clone(), head));
            let (compressed, expected, head) = &kept[rng.usize(..kept.len())];
            assert!(compressed.expand(false) == expected[..*head], "seed {seed}");
            texts[rng.usize(..3)] = text;
        }
        drop(codec);
        rng.shuffle(&mut kept);
        assert!(kept.iter().all(|(compressed, text, _)| compressed.expand(true) == *text), "seed {seed}");
    }
}

#[test]
fn a_text_too_large_to_be_a_source_comes_back_and_runs_are_small() {
    let (codec, mut text) = (Codec::new(), vec![b'x'; delta::LARGEST_SOURCE + 1]);
    text.extend(noise(&mut Rng::with_seed(1), 100));
    for compressed in [(); 2].map(|()| codec.compress(Some(Family::of("", "a")), &text, 10)) {
        assert!(compressed.size() < 200 && compressed.expand(true) == text);
    }
}

fn pack(packer: &Packer, decoder_kind: &str, kind: &str, name: &str, data: &str) -> Packed {
    let text = format!(r#"{{{kind}"metadata":{{"name":"{name}"}},"data":"{data}"}}"#);
    let object = Object::parse(Encoding::Json, text.as_bytes(), Limits::default()).unwrap();
    let decoder = Decoder::new(DecoderOptions { kind: decoder_kind.into(), ..DecoderOptions::default() });
    packer.pack(&object.meta, &decoder.keep(&object).unwrap())
}

fn words(rng: &mut Rng) -> String {
    std::iter::repeat_with(|| rng.alphanumeric()).take(3000).collect()
}

#[test]
fn siblings_and_strangers_share_bytes_and_secrets_share_none() {
    let data = words(&mut Rng::with_seed(1));
    let sizes = |decoder_kind: &str, kind: &str| {
        let packer = Packer::default();
        let all = ["a-1", "a-2", "b-1"].map(|name| pack(&packer, decoder_kind, kind, name, &data));
        all.iter().map(Packed::size).sum::<usize>() / 1000
    };
    assert_eq!(sizes("ConfigMap", ""), 3);
    assert_eq!([sizes("Secret", ""), sizes("", r#""kind": "Secret","#)], [9, 9]);

    // Neither is anything written against a Secret that came before.
    let packer = Packer::default();
    let secret = pack(&packer, "", r#""kind":"Secret","#, "a-1", &data);
    assert!(pack(&packer, "", "", "a-2", &data).size() > data.len() && secret.bytes.holds().is_empty());
}

#[test]
fn what_is_held_for_objects_that_have_gone_is_bounded_under_churn() {
    let (mut rng, packer) = (Rng::with_seed(1), Packer::default());
    let (mut live, mut survivors) = (VecDeque::new(), Vec::new());
    for owner in 0..30_000 {
        live.push_back(pack(&packer, "", "", &format!("o{owner}-a"), &words(&mut rng)));
        // A few stay for ever, and each keeps its dictionary.
        survivors.extend(live.pop_front_if(|_| owner >= 100).filter(|_| owner % 500 == 0));
    }
    let held: HashMap<usize, usize> =
        live.iter().chain(&survivors).flat_map(|packed| packed.bytes.holds()).collect();
    let (held, own) = (held.values().sum::<usize>(), (live.len() + survivors.len()) * 3100);
    assert!((own + (1 << 20)..own + (5 << 19)).contains(&held), "{held} bytes are held for {own}");
}

#[test]
fn an_object_that_shrinks_lets_go_of_its_large_version() {
    let (mut rng, packer) = (Rng::with_seed(1), Packer::default());
    let data: String = (0..100).map(|_| words(&mut rng)).collect();
    let large = pack(&packer, "", "", "a", &data);
    let small = pack(&packer, "", "", "a", &data[..1000]);
    drop(large);
    assert!(small.bytes.holds().iter().map(|(_, size)| size).sum::<usize>() < 2000);
}
