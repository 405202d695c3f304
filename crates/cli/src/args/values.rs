//! The values that flags take.

use std::time::Duration;

use jiff::{Span, SpanRelativeTo};
use kube_informer::Shard;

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

pub(super) fn size(text: &str) -> Result<usize, String> {
    let (digits, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let factor: Option<usize> = match unit.trim_end_matches('B') {
        "" => Some(1),
        "k" | "K" => Some(1_000),
        "M" => Some(1_000_000),
        "G" => Some(1_000_000_000),
        "Ki" => Some(1 << 10),
        "Mi" => Some(1 << 20),
        "Gi" => Some(1 << 30),
        _ => None,
    };
    let bytes = factor.and_then(|factor| factor.checked_mul(digits.parse().ok()?));
    bytes
        .filter(|bytes| (1 << 10..=1 << 30).contains(bytes))
        .ok_or_else(|| "expected a size from 1Ki to 1Gi".into())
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
