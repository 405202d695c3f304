//! The TIME of `--at`, `--since` and `--until`, as it is typed. Nothing that it says is dropped.

use std::str::FromStr;

use jiff::fmt::temporal::DateTimeParser;
use jiff::tz::{Disambiguation, TimeZone};
use jiff::{SignedDuration, Timestamp, civil};

use super::values::duration;

const EXPECTED: &str = "expected 10:02 or 10:02:30 in UTC, 11:02:30[Europe/Berlin], 2026-01-05, 2026-01-05 10:02:30, \
                        2026-01-05T10:02:30Z, 5m for five minutes ago, or now";

/// A moment of a recording.
#[derive(Clone, Debug)]
pub(crate) struct Time {
    pub(crate) moment: Moment,
    /// How long it lasts: a day for a date, a minute for `10:02`, a second for `10:02:30`, and nothing with a fraction.
    pub(crate) length: SignedDuration,
}

#[derive(Clone, Debug)]
pub(crate) enum Moment {
    Exact(Timestamp),
    OfDay(civil::Time, TimeZone),
}

impl FromStr for Time {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim();
        if let Some(time) = before_now(text) {
            return Ok(Self { moment: Moment::Exact(time), length: SignedDuration::ZERO });
        }
        let (plain, annotations) = text.split_at(text.find('[').unwrap_or(text.len()));
        // Go, `date` and git put a space before the zone.
        let (plain, utc) = plain.strip_suffix(" UTC").map_or((plain, ""), |plain| (plain, "Z"));
        let has_date = plain.bytes().take(4).filter(u8::is_ascii_digit).count() == 4;
        let (date, clock) = match plain.split_once(['T', 't', ' ']) {
            _ if !has_date => (None, plain),
            Some((date, clock)) => (Some(date), clock),
            None => return whole_day(plain, &zone(utc, annotations)?),
        };
        let (clock, offset) = clock.split_at(clock.find(['Z', 'z', '+', '-']).unwrap_or(clock.len()));
        let (clock, offset) = (clock.trim(), if offset.is_empty() { utc } else { offset });
        let moment = match date {
            None => {
                let (hour, rest) = clock.split_once(':').ok_or(EXPECTED)?;
                let time = format!("{hour:0>2}:{rest}").parse().map_err(|_| EXPECTED)?;
                Moment::OfDay(time, zone(offset, annotations)?)
            }
            Some(date) => {
                let pad = if clock.find(':') == Some(1) { "0" } else { "" };
                Moment::Exact(exact(&format!("{date}T{pad}{clock}"), offset, annotations)?)
            }
        };
        let length = match clock.matches(':').count() {
            _ if clock.contains(['.', ',']) => SignedDuration::ZERO,
            1 => SignedDuration::from_mins(1),
            _ => SignedDuration::from_secs(1),
        };
        Ok(Self { moment, length })
    }
}

/// `now`, `5m`, `-5m` or `5m ago`.
fn before_now(text: &str) -> Option<Timestamp> {
    if text.eq_ignore_ascii_case("now") {
        return Some(Timestamp::now());
    }
    let length = text.strip_suffix(" ago").or(text.strip_prefix('-')).unwrap_or(text);
    // A duration can be spelled `10:02:30` too.
    let has_a_unit = length.starts_with(char::is_numeric) && length.ends_with(char::is_alphabetic);
    Timestamp::now().checked_sub(duration(length).ok().filter(|_| has_a_unit)?).ok()
}

fn whole_day(date: &str, zone: &TimeZone) -> Result<Time, String> {
    let start = date.parse::<civil::Date>().and_then(|it| it.to_zoned(zone.clone())).map_err(|_| EXPECTED)?;
    let end = start.tomorrow().and_then(|it| it.start_of_day()).map_err(|_| EXPECTED)?;
    Ok(Time { moment: Moment::Exact(start.timestamp()), length: start.duration_until(&end) })
}

fn exact(date_and_time: &str, offset: &str, annotations: &str) -> Result<Timestamp, String> {
    if annotations.is_empty() {
        let offset = if offset.is_empty() { "Z" } else { offset };
        return format!("{date_and_time}{offset}").parse().map_err(|_| EXPECTED.into());
    }
    // A time that a change of the clocks skips or repeats needs its offset.
    let parser = DateTimeParser::new().disambiguation(Disambiguation::Reject);
    let zoned = parser.parse_zoned(format!("{date_and_time}{offset}{annotations}"));
    zoned.map(|it| it.timestamp()).map_err(|error| error.to_string())
}

fn zone(offset: &str, annotation: &str) -> Result<TimeZone, String> {
    let name = match (offset, annotation) {
        ("" | "Z" | "z", "") => return Ok(TimeZone::UTC),
        (offset, "") => offset,
        ("", annotation) => annotation[1..].strip_suffix(']').ok_or(EXPECTED)?,
        _ => return Err("a time of day takes an offset or a zone, and not both".into()),
    };
    DateTimeParser::new().parse_time_zone(name).map_err(|_| format!("no time zone is known as {name}"))
}

#[test]
fn a_zone_is_used_or_refused_and_never_dropped() {
    let exact = |text: &str| match text.parse::<Time>().ok()?.moment {
        Moment::Exact(time) => Some(time.to_string()),
        Moment::OfDay(time, zone) => {
            Some(zone.to_timestamp(civil::date(2026, 1, 5).to_datetime(time)).ok()?.to_string())
        }
    };
    for text in [
        "9:02:30",
        "09:02:30Z",
        "10:02:30[Europe/Berlin]",
        "04:02:30[America/Port-au-Prince]",
        "04:02:30-05:00",
        "2026-01-05T09:02:30Z",
        "2026-01-05T09:02:30",
        "2026-01-05 9:02:30",
        "2026-01-05 09:02:30 UTC",
        "2026-01-05 09:02:30 +0000 UTC",
        "2026-01-05 10:02:30 +0100",
        "2026-01-05 10:02:30+01:00",
        "2026-01-05T10:02:30[Europe/Berlin]",
    ] {
        assert_eq!(exact(text).as_deref(), Some("2026-01-05T09:02:30Z"), "{text}");
    }
    for text in [
        "10:02[Europe/Berlinn]",
        "10:02[Europe/Berlin",
        "10:02Z[Europe/Berlin]",
        "10:02[u-ca=hebrew]",
        "2026-01-05 10:02:30 CET",
        "2026-01-32",
        "01/05/2026",
        "5",
        "+5m",
        "2026-01-05T10:02:30+05:00[Europe/Berlin]",
        "2026-10-25T02:30[Europe/Berlin]",
        "é:é[",
    ] {
        assert_eq!(exact(text), None, "{text}");
    }
}

#[test]
fn a_duration_counts_back_from_now_and_a_date_lasts_its_day() {
    let read = |text: &str| match text.parse().unwrap() {
        Time { moment: Moment::Exact(time), length } => (time, length.as_hours()),
        other => panic!("{other:?}"),
    };
    for (text, minutes) in
        [("now", 0), ("5m", 5), ("-5m", 5), ("5 minutes ago", 5), ("1h30m", 90), ("2d", 2880)]
    {
        let (before, time) = (Timestamp::now(), read(text).0 + SignedDuration::from_mins(minutes));
        assert!((before..=Timestamp::now()).contains(&time), "{text}");
    }
    assert_eq!(read("2026-01-05"), ("2026-01-05T00:00Z".parse().unwrap(), 24));
    assert_eq!(read("2026-10-25[Europe/Berlin]"), ("2026-10-24T22:00Z".parse().unwrap(), 25));
}
