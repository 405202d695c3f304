//! Three JSON parsers on the custom resources, as our decoder hands them over: without `managedFields`.

use std::hint::black_box;
use std::time::Instant;

use anyhow::Result;
use kube::Resource;
use kube_informer::Cluster;
use serde_json::{Value, json};

use crate::objects::App;
use crate::session::report;

pub(crate) async fn run() -> Result<()> {
    let request = http::Request::get(App::url_path(&(), None)).body(Vec::new())?;
    let mut list: Value = Cluster::infer().await?.client().request(request).await?;
    let mut texts = Vec::new();
    let mut bytes = 0;
    for item in list["items"].as_array_mut().into_iter().flatten() {
        bytes += item.to_string().len();
        item["metadata"].as_object_mut().and_then(|metadata| metadata.remove("managedFields"));
        texts.push(item.to_string());
    }
    let time = |parse: &mut dyn FnMut(&mut [u8]) -> App| {
        let mut passes = [0; 5].map(|_| {
            let start = Instant::now();
            texts.iter().for_each(|text| drop(black_box(parse(&mut text.clone().into_bytes()))));
            start.elapsed()
        });
        passes.sort();
        passes[2].as_secs_f64() / texts.len() as f64
    };
    let mut buffers = simd_json::Buffers::default();
    report(json!({
        "bytes": bytes / texts.len(),
        "kept_bytes": texts.iter().map(String::len).sum::<usize>() / texts.len(),
        "serde_json": time(&mut |text| serde_json::from_str(str::from_utf8(text).expect("UTF-8")).expect("an App")),
        "sonic-rs": time(&mut |text| sonic_rs::from_slice(text).expect("an App")),
        "simd-json": time(&mut |text| simd_json::serde::from_slice_with_buffers(text, &mut buffers).expect("an App")),
    }));
    Ok(())
}
