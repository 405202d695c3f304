use std::io::Write;

use kube_informer_wire::*;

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
