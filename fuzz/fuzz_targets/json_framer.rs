#![no_main]

use kube_informer_wire::Encoding;

libfuzzer_sys::fuzz_target!(|data: &[u8]| kube_informer_fuzz::chunks_do_not_matter(Encoding::Json, data));
