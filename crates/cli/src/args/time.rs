//! The TIME of `--at`, `--since` and `--until`, as it is typed. Nothing that it says is dropped.

use std::str::FromStr;

use jiff::{
    SignedDuration, Timestamp, Zoned, civil,
    fmt::temporal::DateTimeParser,
    tz::{Disambiguation, TimeZone},
};

const EXPECTED: &str =
    "expected 10:02 or 10:02:30 in UTC, 11:02:30[Europe/Berlin], or a time such as 2026-01-05T10:02:30Z";

/// A moment of a recording.
#[derive(Clone, Debug)]
pub(crate) struct Time {
    pub(crate) moment: Moment,
    /// How long it lasts: a minute for `10:02`, a second for `10:02:30`, and nothing with a fraction.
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
        let (plain, annotations) = text.split_at(text.find('[').unwrap_or(text.len()));
        let has_date = plain.bytes().take(4).filter(u8::is_ascii_digit).count() == 4;
        let clock = if has_date { plain.split_once(['T', 't', ' ']).ok_or(EXPECTED)?.1 } else { plain };
        let (clock, offset) = clock.split_at(clock.find(['Z', 'z', '+', '-']).unwrap_or(clock.len()));
        let moment = if !has_date {
            let (hour, rest) = clock.split_once(':').ok_or(EXPECTED)?;
            let time = format!("{hour:0>2}:{rest}").parse().map_err(|_| EXPECTED)?;
            Moment::OfDay(time, zone(offset, annotations)?)
        } else if annotations.is_empty() {
            Moment::Exact(text.parse().map_err(|_| EXPECTED)?)
        } else {
            // A time that a change of the clocks skips or repeats needs its offset.
            let parser = DateTimeParser::new().disambiguation(Disambiguation::Reject);
            let zoned: Zoned = parser.parse_zoned(text).map_err(|error| error.to_string())?;
            Moment::Exact(zoned.timestamp())
        };
        let length = match clock.matches(':').count() {
            _ if clock.contains(['.', ',']) => SignedDuration::ZERO,
            1 => SignedDuration::from_mins(1),
            _ => SignedDuration::from_secs(1),
        };
        Ok(Self { moment, length })
    }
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
        "2026-01-05T10:02:30",
        "2026-01-05T10:02:30+05:00[Europe/Berlin]",
        "2026-10-25T02:30[Europe/Berlin]",
        "é:é[",
    ] {
        assert_eq!(exact(text), None, "{text}");
    }
}
