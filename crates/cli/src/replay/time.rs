//! The period that `--at`, `--since` and `--until` ask for. Both of its ends are part of it.

use anyhow::{Result, ensure};
use jiff::tz::{AmbiguousOffset, TimeZone};
use jiff::{SignedDuration, Timestamp, civil};
use kube_informer_recording::Recording;

use crate::args::{Moment, Replay, Time, UsageError};

pub(super) fn period(args: &Replay, recording: &Recording) -> Result<[Timestamp; 2]> {
    let resolve = |time: &Option<Time>| time.as_ref().map(|it| resolve(&it.moment, recording)).transpose();
    if let Some(at) = resolve(&args.at)? {
        return Ok([Timestamp::MIN, at]);
    }
    let (since, until) = (resolve(&args.since)?.unwrap_or(Timestamp::MIN), resolve(&args.until)?);
    let Some((until, typed)) = until.zip(args.until.as_ref()) else { return Ok([since, Timestamp::MAX]) };
    // What is printed as 10:02:30 happened after 10:02:30.000. From 10:02 until 10:02 is that minute.
    let is_a_day = typed.length > SignedDuration::from_mins(1);
    let length = if since == until || is_a_day {
        typed.length
    } else {
        typed.length.min(SignedDuration::from_secs(1))
    };
    let until = until.max(until.saturating_add(length - SignedDuration::from_nanos(1))?);
    ensure!(since <= until, UsageError("--since is later than --until".into()));
    Ok([since, until])
}

/// The day in UTC, if all that the recording has of the period lies within one.
pub(super) fn only_day([since, until]: [Timestamp; 2], recording: &Recording) -> Result<Option<civil::Date>> {
    let Some([first, last]) = recording.span()? else { return Ok(None) };
    let ends = [since.max(first.try_into()?), until.min(last.try_into()?)];
    let [first_day, last_day] = ends.map(|it| TimeZone::UTC.to_datetime(it).date());
    Ok((first_day == last_day).then_some(first_day))
}

/// A time of day is the one on the recording's day. Over several days it is the one that lies within the recording.
fn resolve(moment: &Moment, recording: &Recording) -> Result<Timestamp> {
    let (of_day, zone) = match moment {
        Moment::Exact(exact) => return Ok(*exact),
        Moment::OfDay(of_day, zone) => (*of_day, zone),
    };
    let needs_a_date = "a recording that comes through a pipe needs a time with its date, or - as its name";
    ensure!(!recording.is_pipe(), UsageError(needs_a_date.into()));
    let Some([first, last]) = recording.span()? else { return Ok(Timestamp::UNIX_EPOCH) };
    Ok(within(of_day, zone, Timestamp::try_from(first)?, Timestamp::try_from(last)?)?)
}

fn within(
    time: civil::Time,
    zone: &TimeZone,
    first: Timestamp,
    last: Timestamp,
) -> Result<Timestamp, UsageError> {
    let [first_day, last_day] = [first, last].map(|it| zone.to_datetime(it).date());
    let days = first_day.series(jiff::Span::new().days(1)).take_while(|day| *day <= last_day.max(first_day));
    // When the clocks change, a day has a time twice or not at all.
    let on = |day: civil::Date| {
        let offsets = match zone.to_ambiguous_timestamp(day.to_datetime(time)).offset() {
            AmbiguousOffset::Unambiguous { offset } => vec![offset],
            AmbiguousOffset::Fold { before, after } => vec![before, after],
            AmbiguousOffset::Gap { .. } => Vec::new(),
        };
        offsets.into_iter().filter_map(move |offset| offset.to_timestamp(day.to_datetime(time)).ok())
    };
    // 10:02 is within a recording that began at 10:02:30.
    let is_within = |it: &Timestamp| it.duration_until(first) < SignedDuration::from_mins(1) && *it <= last;
    let mut candidates: Vec<Timestamp> = days.flat_map(on).collect();
    if candidates.len() > 1 {
        candidates.retain(is_within);
    }
    match candidates[..] {
        [only] => Ok(only),
        _ => Err(UsageError(format!(
            "{time} is ambiguous, since the recording goes from {first:.0} to {last:.0}: add the date, as in {last:.0}"
        ))),
    }
}

#[test]
fn a_time_of_day_is_ambiguous_only_if_the_recording_has_it_twice_or_on_none_of_its_days() {
    let at = |time: &str, first: &str, last: &str| {
        let [first, last] = [first, last].map(|it| format!("2026-10-2{it}:00Z").parse().unwrap());
        let Moment::OfDay(time, zone) = time.parse::<Time>().unwrap().moment else { panic!() };
        within(time, &zone, first, last).map(|it| it.to_string()).ok()
    };
    assert_eq!(at("09:00", "5T10:00", "5T11:00").unwrap(), "2026-10-25T09:00:00Z");
    assert_eq!(at("00:05", "5T23:50", "6T00:10").unwrap(), "2026-10-26T00:05:00Z");
    assert_eq!(at("23:55:30", "5T23:50", "6T00:10").unwrap(), "2026-10-25T23:55:30Z");
    assert_eq!((at("12:00", "5T23:50", "6T00:10"), at("10:30", "5T10:00", "6T11:00")), (None, None));
    // It is the next day in Berlin, where the clocks went back at 01:00Z on the 25th.
    assert_eq!(at("00:55[Europe/Berlin]", "6T23:50", "6T23:59").unwrap(), "2026-10-26T23:55:00Z");
    assert_eq!(at("02:30[Europe/Berlin]", "5T01:10", "5T03:00").unwrap(), "2026-10-25T01:30:00Z");
    assert_eq!(at("02:30[Europe/Berlin]", "5T00:10", "5T03:00"), None);
}
