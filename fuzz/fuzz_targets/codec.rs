#![no_main]

use kube_informer_fuzz::{decoder, envelope};
use kube_informer_wire::*;

// The input is cut into ConfigMaps at each 0xfe. A piece's first byte chooses its family, and how much of the piece
// before it comes first, so that siblings are alike.
libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    thread_local!(static DECODER: Decoder = decoder("v1", "ConfigMap", false));
    let (packer, mut payload, mut all) = (Packer::default(), Vec::new(), Vec::new());
    for piece in data.split(|byte| *byte == 0xfe) {
        let Some((choice, piece)) = piece.split_first() else { continue };
        let at = (usize::from(*choice) * 4).min(payload.len());
        payload
            .splice(at..payload.len().min(at + piece.len() + usize::from(choice % 3)), piece.iter().copied());
        let name = b'a' + choice % 4;
        let bytes = envelope(
            "v1",
            "ConfigMap",
            &[&[0x0a, 9, 0x0a, 1, name, 0x1a, 0, 0x2a, 0, 0x32, 0], &*payload].concat(),
        );
        let object = Object::parse(Encoding::Protobuf, &bytes, Limits::default()).unwrap();
        let plain = DECODER.with(|decoder| decoder.keep(&object)).unwrap();
        all.push((packer.pack(&object.meta, &plain), plain));
    }
    for (packed, plain) in all.iter().rev() {
        assert_eq!(packed.head().get().name(), plain.head().unwrap().name());
        assert!(packed.unpack() == *plain);
    }
});
