//! The ratios against the peers as a bar chart.

use std::fmt::Write;

use super::{
    keys::Against,
    report::{Row, digits},
};

const WIDTH: f64 = 860.0;
const LEFT: f64 = 310.0;
const BARS: f64 = 400.0;
const TOP: f64 = 64.0;
const ROW: f64 = 28.0;

pub(super) fn svg(rows: &[Row]) -> String {
    let rows: Vec<_> = rows
        .iter()
        .filter(|row| matches!(row.claim.against, Against::Peers(..)))
        .filter_map(|row| Some((row, row.ratio?)))
        .collect();
    let unit = BARS / rows.iter().fold(1.0, |longest: f64, (_, (ratio, _))| longest.max(*ratio));
    let height = TOP + ROW * rows.len() as f64 + 12.0;
    let mut svg = format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" font-family="sans-serif" font-size="13" fill="#1f2328">
<rect width="100%" height="100%" fill="#fff"/>
<text x="16" y="26" font-size="16" font-weight="bold">kube-informer's cost as a share of its peer's</text>
<text x="16" y="46" fill="#59636e">Grey is the peer in its better configuration, blue is kube-informer, and the mark is the goal. Shorter is better.</text>
"##
    );
    for (index, (row, (ratio, against))) in rows.iter().enumerate() {
        let y = TOP + ROW * index as f64;
        let (baseline, bar, label) = (y + 14.0, (unit * ratio).max(1.0), LEFT + BARS + 10.0);
        let _ = writeln!(
            svg,
            r##"<text x="{}" y="{baseline}" text-anchor="end">{}</text>
<rect x="{LEFT}" y="{y}" width="{unit:.1}" height="19" fill="#e1e5ea"/>
<rect x="{LEFT}" y="{}" width="{bar:.1}" height="13" fill="#1f6fd1"/>
<text x="{label}" y="{baseline}"><tspan font-weight="bold">{}</tspan> of {against}</text>"##,
            LEFT - 10.0,
            row.claim.words,
            y + 3.0,
            digits(*ratio),
        );
        if let Some(goal) = row.claim.goal {
            let _ =
                writeln!(svg, r#"<rect x="{:.1}" y="{y}" width="2" height="19"/>"#, LEFT + unit * goal - 1.0);
        }
    }
    svg + "</svg>\n"
}
