//! The headlines' CPU and memory as a bar chart. Each group of bars has a scale of its own.

use std::fmt::Write;

use super::docs::Headline;
use super::report::amount;

const COLUMNS: [(&str, &str); 3] = [("kube-informer", "#1f6fd1"), ("Go", "#8c959f"), ("kube-rs", "#c9cfd6")];
const LEFT: f64 = 290.0;
const LONGEST_BAR: f64 = 320.0;
const LINE: f64 = 16.0;

pub(super) fn svg(headlines: &[Headline<'_>]) -> String {
    let (mut bars, mut y) = (String::new(), 44.0);
    for (words, cells) in
        headlines.iter().filter(|(words, cells)| cells[1].is_some() && !words.ends_with("requests"))
    {
        let most = cells.iter().flatten().map(|series| series.median()).fold(0.0, f64::max);
        let _ =
            writeln!(bars, r#"<text x="{}" y="{}" text-anchor="end">{words}</text>"#, LEFT - 10.0, y + 11.0);
        for (series, (who, colour)) in
            cells.iter().zip(COLUMNS).filter_map(|(cell, column)| Some(((*cell)?, column)))
        {
            let width = (LONGEST_BAR * series.median() / most).max(1.0);
            let _ = writeln!(
                bars,
                r#"<rect x="{LEFT}" y="{y}" width="{width:.1}" height="13" fill="{colour}"/>"#
            );
            let (x, baseline) = (LEFT + width + 6.0, y + 11.0);
            let _ = writeln!(
                bars,
                r#"<text x="{x:.1}" y="{baseline}" font-size="12">{who}: {}</text>"#,
                amount(series)
            );
            y += LINE;
        }
        y += LINE;
    }
    format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="860" height="{y}" font-family="sans-serif" font-size="13" fill="#1f2328">
<rect width="100%" height="100%" fill="#fff"/>
<text x="16" y="26" font-size="16" font-weight="bold">CPU and peak memory for the same work. Shorter is better.</text>
{bars}</svg>
"##
    )
}
