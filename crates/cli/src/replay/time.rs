//! The TIME of `--at`, `--since` and `--until`.

use std::path::Path;

use anyhow::{Result, ensure};
use jiff::{SignedDuration, Timestamp, civil, tz::TimeZone};
use kube_informer_recording::Reader;

use crate::args::{Time, UsageError};

/// A time of day is the one on the recording's day. Over several days it is the one that lies within the recording.
pub(super) fn resolve(time: Time, file: &Path) -> Result<Timestamp> {
    let of_day = match time {
        Time::Exact(exact) => return Ok(exact),
        Time::OfDay(of_day) => of_day,
    };
    let is_pipe = file.metadata().is_ok_and(|it| !it.is_file());
    ensure!(!is_pipe, UsageError("a recording that comes through a pipe needs a time with its date".into()));
    let Some([first, last]) = Reader::span(file)? else { return Ok(Timestamp::UNIX_EPOCH) };
    Ok(within(of_day, Timestamp::try_from(first)?, Timestamp::try_from(last)?)?)
}

fn within(time: civil::Time, first: Timestamp, last: Timestamp) -> Result<Timestamp, UsageError> {
    let [first_day, last_day] = [first, last].map(|it| TimeZone::UTC.to_datetime(it).date());
    let days = first_day.series(jiff::Span::new().days(1)).take_while(|day| *day <= last_day.max(first_day));
    let candidates = days.filter_map(|day| TimeZone::UTC.to_timestamp(day.to_datetime(time)).ok());
    // 10:02 is within a recording that began at 10:02:30.
    let is_within = |it: &Timestamp| it.duration_until(first) < SignedDuration::from_mins(1) && *it <= last;
    match candidates.filter(|it| first_day >= last_day || is_within(it)).take(2).collect::<Vec<Timestamp>>()[..]
    {
        [only] => Ok(only),
        _ => Err(UsageError(format!(
            "{time} is ambiguous, since the recording goes from {first:.0} to {last:.0}: add the date, as in {last_day}T{time}Z"
        ))),
    }
}

#[test]
fn a_time_of_day_is_ambiguous_only_if_the_recording_has_it_twice_or_on_none_of_its_days() {
    let at = |time: &str, first: &str, last: &str| {
        let [first, last] = [first, last].map(|it| format!("2026-01-0{it}:00Z").parse().unwrap());
        within(time.parse().unwrap(), first, last).map(|it| it.to_string()).ok()
    };
    assert_eq!(at("09:00", "5T10:00", "5T11:00").unwrap(), "2026-01-05T09:00:00Z");
    assert_eq!(at("00:05", "5T23:50", "6T00:10").unwrap(), "2026-01-06T00:05:00Z");
    assert_eq!(at("23:55:30", "5T23:50", "6T00:10").unwrap(), "2026-01-05T23:55:30Z");
    assert_eq!((at("12:00", "5T23:50", "6T00:10"), at("10:30", "5T10:00", "6T11:00")), (None, None));
}
