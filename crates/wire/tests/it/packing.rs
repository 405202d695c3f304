use std::io::Write;

use kube_informer_wire::*;
use serde_json::{Value, json};

use crate::support::decoder;

#[test]
fn packed_objects_decode_alike_before_and_after_training() {
    let decoder = decoder("v1", "ConfigMap");
    let mut packer = Packer::new(decoder.clone());
    let mut random = fastrand::Rng::with_seed(1);
    let shared: String = std::iter::repeat_with(|| random.alphanumeric()).take(1000).collect();
    let packed: Vec<(Packed, Value)> = (0..400)
        .map(|n| {
            let text = json!({"metadata": {"name": n.to_string(), "managedFields": [n]}, "data": shared})
                .to_string();
            let object = Object::parse(Encoding::Json, text.as_bytes(), Limits::default()).unwrap();
            (packer.pack(&object).unwrap(), decoder.decode(&object).unwrap())
        })
        .collect();
    drop(packer);
    for (packed, expected) in &packed {
        assert_eq!(&packed.decode::<Value>().unwrap(), expected);
    }
    assert!(packed[399].0.size() * 4 < packed[0].0.size(), "the dictionary is in use");
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn gzip_members_inflate_in_bounded_pieces() {
    let members = [b"first".to_vec(), Vec::new(), vec![b'x'; 1 << 20], b"last".to_vec()];
    let body: Vec<u8> = members.iter().flat_map(|member| gzip(member)).collect();
    for chunk in [1, 100, usize::MAX] {
        let (mut inflater, mut output) = (Inflater::new(), Vec::new());
        for mut chunk in body.chunks(chunk) {
            while let Some(piece) = inflater.next(&mut chunk).unwrap() {
                assert!(piece.len() <= 128 << 10);
                output.extend_from_slice(piece);
            }
            assert!(chunk.is_empty());
        }
        assert!(output == members.concat());
    }
    assert!(Inflater::new().next(&mut &b"this is not gzip"[..]).is_err());
}
