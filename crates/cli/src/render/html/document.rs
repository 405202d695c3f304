//! The file: markup, style, script and data in one.
//!
//! Text from a cluster is in it only as compressed JSON in base64, which no parser can take for markup. The
//! Content-Security-Policy admits this one script and this one style, no request, and no markup made from a string.

use std::io::Write;

use anyhow::Result;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use flate2::Compression;
use flate2::write::GzEncoder;
use sha2::{Digest, Sha256};

use super::Index;

const BODY: &str = include_str!("../../../page/src/body.html");
const STYLE: &str = include_str!("../../../page/src/style.css");
/// Each comes after those that it imports.
const MODULES: [&str; 11] = [
    include_str!("../../../page/src/data.js"),
    include_str!("../../../page/src/dom.js"),
    include_str!("../../../page/src/time.js"),
    include_str!("../../../page/src/model.js"),
    include_str!("../../../page/src/filter.js"),
    include_str!("../../../page/src/words.js"),
    include_str!("../../../page/src/overview.js"),
    include_str!("../../../page/src/row.js"),
    include_str!("../../../page/src/timeline.js"),
    include_str!("../../../page/src/details.js"),
    include_str!("../../../page/src/main.js"),
];

/// A click unpacks one part, which has about this many bytes.
const PART: usize = 1 << 20;

/// `histories` has the JSON of each lane's.
pub(super) fn write(mut index: Index, histories: Vec<String>) -> Result<String> {
    let (mut data, mut members, mut bytes, mut part) = (String::new(), Vec::new(), 0, 0);
    let count = histories.len();
    for (at, history) in histories.into_iter().enumerate() {
        index.lanes[at].part = part;
        bytes += history.len();
        members.push(format!("\"{at}\":{history}"));
        if bytes >= PART || at + 1 == count {
            data += &packed(&format!("part-{part}"), &format!("{{{}}}", members.join(",")))?;
            (members, bytes, part) = (Vec::new(), 0, part + 1);
        }
    }
    data += &packed("index", &serde_json::to_string(&index)?)?;

    // The modules become one, in which they need not import each other. Each import has one line.
    let lines = MODULES.iter().flat_map(|module| module.lines()).filter(|line| !line.starts_with("import "));
    let script = Vec::from_iter(lines).join("\n");
    let [script_hash, style_hash] = [&script, STYLE].map(|text| STANDARD.encode(Sha256::digest(text)));
    Ok(format!(
        "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n\
         <meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; script-src 'sha256-{script_hash}'; \
         style-src 'sha256-{style_hash}'; base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'\">\n\
         <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n<title>kubectl deltas</title>\n\
         <style>{STYLE}</style>\n{BODY}{data}<script type=\"module\">{script}</script>\n</html>\n"
    ))
}

fn packed(id: &str, json: &str) -> Result<String> {
    let mut gzip = GzEncoder::new(Vec::new(), Compression::default());
    gzip.write_all(json.as_bytes())?;
    Ok(format!(
        "<script type=\"application/gzip\" id=\"{id}\">{}</script>\n",
        STANDARD.encode(gzip.finish()?)
    ))
}
