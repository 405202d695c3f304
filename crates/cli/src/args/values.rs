//! The values that flags take.

use std::time::Duration;

use jiff::{Span, SpanRelativeTo};
use kube_informer::Shard;
use kube_informer_recording::Keep;

pub(super) fn duration(text: &str) -> Result<Duration, String> {
    const CENTURY: Duration = Duration::from_secs(100 * 365 * 86_400);
    if text == "0" {
        return Ok(Duration::ZERO);
    }
    let with_days = || text.parse::<Span>().ok()?.to_duration(SpanRelativeTo::days_are_24_hours()).ok();
    let parsed = text
        .parse::<jiff::SignedDuration>()
        .ok()
        .or_else(with_days)
        .and_then(|signed| Duration::try_from(signed).ok());
    parsed
        .map(|length| length.min(CENTURY))
        .ok_or_else(|| "expected a duration such as 500ms, 4s, 1h30m or 1d".into())
}

pub(super) fn seconds_or_duration(text: &str) -> Result<Duration, String> {
    duration(text).or_else(|error| duration(&format!("{text}s")).map_err(|_| error))
}

fn bytes(text: &str) -> Option<u64> {
    let (number, unit) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let factor: u64 = match unit.trim_start().trim_end_matches('B') {
        "" => 1,
        "k" | "K" => 1_000,
        "M" => 1_000_000,
        "G" => 1_000_000_000,
        "T" => 1_000_000_000_000,
        "Ki" => 1 << 10,
        "Mi" => 1 << 20,
        "Gi" => 1 << 30,
        "Ti" => 1 << 40,
        _ => return None,
    };
    Some((number.parse::<f64>().ok()? * factor as f64) as u64)
}

pub(super) fn size(text: &str) -> Result<usize, String> {
    let bytes = bytes(text).filter(|bytes| (1 << 10..=1 << 30).contains(bytes));
    bytes.map(|bytes| bytes as usize).ok_or_else(|| "expected a size from 1Ki to 1Gi".into())
}

/// As in Kubernetes, `500M` is a size and `500m` is an age. But whoever types `6M` may mean months, and would lose them.
pub(super) fn keep(text: &str) -> Result<Keep, String> {
    let is_bare_number = !text.contains(char::is_alphabetic);
    match (bytes(text), duration(text)) {
        (Some(..100_000_000), _) if text.ends_with('M') => {
            Err("M could be megabytes, minutes or months; write MB, m, or a number of days such as 90d"
                .into())
        }
        (Some(bytes @ 1_000_000..), _) if !is_bare_number => Ok(Keep { bytes: Some(bytes), age: None }),
        (None, Ok(age)) if !is_bare_number && age.as_secs() > 0 => Ok(Keep { age: Some(age), bytes: None }),
        _ => Err("expected an age such as 12h or 7d, or a size of 1MB or more, such as 500Mi or 2Gi".into()),
    }
}

pub(super) fn shard(text: &str) -> Result<Shard, String> {
    let numbers = text.split_once('/').and_then(|(index, count)| index.parse().ok().zip(count.parse().ok()));
    let (index, count) = numbers.ok_or("expected a shard and their number, such as 0/4")?;
    Shard::new(index, count).map_err(|error| error.to_string())
}

pub(super) fn namespace(text: &str) -> Result<String, String> {
    // The server answers any other name with an empty list, and the watch would look merely quiet.
    if text.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-')) {
        Ok(text.to_owned())
    } else {
        Err("expected one name of lower-case letters, digits and hyphens; -A is for all namespaces".into())
    }
}

#[test]
fn durations_and_sizes_need_a_known_unit() {
    assert_eq!(duration("1m30s"), Ok(Duration::from_secs(90)));
    assert_eq!(duration("0.5s"), Ok(Duration::from_millis(500)));
    assert_eq!(duration("1d2h"), Ok(Duration::from_secs(26 * 3600)));
    assert!(duration("4").is_err() && duration("-4s").is_err());
    assert_eq!(size("64Mi"), Ok(64 << 20));
    assert!(size("64x").is_err() && size("0").is_err() && size("99999999999999Gi").is_err());
}

#[test]
fn a_limit_is_an_age_or_a_size_and_never_a_guess() {
    let read = |text| keep(text).ok().map(|it| (it.age.map(|age| age.as_secs()), it.bytes));
    assert_eq!([read("7d"), read("1w")], [Some((Some(7 * 86_400), None)); 2]);
    assert_eq!([read("10m"), read("500M")], [Some((Some(600), None)), Some((None, Some(500_000_000)))]);
    assert_eq!([read("1.5Gi"), read("1536MiB")], [Some((None, Some(3 << 29))); 2]);
    for wrong in ["7", "7000000", "0", "0s", "100ms", "-1d", "2gi", "10Ki", "1mo", "1M", "24M", "10:00", ""] {
        assert_eq!(read(wrong), None, "{wrong}");
    }
}
