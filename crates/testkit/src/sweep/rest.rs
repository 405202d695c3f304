//! Tells a controller that has come to rest after a step from one that never will. All times are by its clock.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::time::Duration;

/// How often one object may be changed in a step, and one request be repeated within `WINDOW`.
const TOO_OFTEN: usize = 200;
const WINDOW: Duration = Duration::from_secs(20);
const MARKING_TIME: usize = 10;
/// Of any objects, for a loop that makes up new names.
const TOO_MANY: usize = 1000;
/// A write that comes this many times in a row, each within `BUSY_PERIOD` of the last, is no heartbeat.
const BUSY_WRITES: usize = 4;
const BUSY_PERIOD: Duration = Duration::from_millis(1500);
/// What the controller does within this long of a change is a reaction to that. Later it is a timer's doing.
const REACTION: Duration = Duration::from_secs(1);
/// Of the writes that change only ignored fields, this many of a sort count as changes in each step.
const IGNORED_WRITES: usize = 3;

#[derive(Default)]
pub(super) struct Rest {
    /// When the controller last got, or will have got, something new to react to.
    pub(super) since: Duration,
    changes: HashMap<String, usize>,
    total: usize,
    /// The requests since then.
    repeats: HashMap<String, VecDeque<Duration>>,
    /// A sentence on the last write since then that made a new version, and no change that is compared.
    suspect: String,
    /// When each write was accepted since then, for the last few times.
    accepted: BTreeMap<String, VecDeque<Duration>>,
    /// The writes that were rejected, and have not been accepted since.
    rejected: BTreeMap<String, Rejected>,
    ignored_writes: HashMap<String, usize>,
}

struct Rejected {
    times: usize,
    last: Duration,
    answer: String,
    /// A right controller meets a few of these, and then finds that it need not write.
    is_conflict: bool,
}

impl Rest {
    pub(super) fn disturb(&mut self, until: Duration) {
        self.since = self.since.max(until);
        self.repeats.clear();
        self.suspect.clear();
        self.accepted.clear();
    }

    pub(super) fn is_reacting(&self, now: Duration) -> bool {
        now <= self.since + REACTION
    }

    /// Whether a write that changed only ignored fields counts as a change. A heartbeat makes them without end.
    pub(super) fn counts_ignored_write(&mut self, action: &str) -> bool {
        let count = self.ignored_writes.entry(action.to_owned()).or_default();
        *count += 1;
        *count <= IGNORED_WRITES
    }

    pub(super) fn count_accepted(&mut self, write: &str, now: Duration) {
        self.rejected.remove(write);
        let times = self.accepted.entry(write.to_owned()).or_default();
        times.push_back(now);
        times.drain(..times.len().saturating_sub(BUSY_WRITES));
    }

    /// The sweep has made the controller try again, so the writes that it now repeats do not show it to be busy.
    pub(super) fn excuse_retry(&mut self) {
        self.accepted.clear();
    }

    /// To create what exists and to delete what does not are common ways to make sure.
    pub(super) fn count_rejected(&mut self, write: &str, code: u16, answer: &str, now: Duration) {
        if code != 404 && !answer.ends_with("AlreadyExists") {
            let times = self.rejected.get(write).map_or(0, |rejected| rejected.times) + 1;
            let rejected = Rejected { times, last: now, answer: answer.to_owned(), is_conflict: code == 409 };
            self.rejected.insert(write.to_owned(), rejected);
        }
    }

    /// A write that the controller still retries in vain, although nothing changes any more. A delay that doubles has
    /// its last try in the second half of any time, so one that has none after the first quarter has given up.
    pub(super) fn rejected_write(&self, now: Duration) -> Option<String> {
        let recently = self.since + REACTION.max(now.saturating_sub(self.since) / 4);
        let (write, Rejected { times, answer, .. }) = self.rejected.iter().find(|(_, rejected)| {
            rejected.times > if rejected.is_conflict { 2 } else { 1 } && rejected.last > recently
        })?;
        Some(format!("it has tried \"{write}\" {times} times, and still {answer}"))
    }

    /// A write that it still makes about once a second, or more often.
    pub(super) fn busy_write(&self, now: Duration) -> Option<String> {
        let is_busy = |times: &VecDeque<Duration>| {
            let next = times.iter().skip(1).chain([&now]);
            times.len() == BUSY_WRITES
                && times.back().is_some_and(|&last| !self.is_reacting(last))
                && times.iter().zip(next).all(|(time, next)| *next - *time <= BUSY_PERIOD)
        };
        let (write, _) = self.accepted.iter().find(|(_, times)| is_busy(times))?;
        Some(format!(
            "it goes on to \"{write}\" every second or faster, and changes nothing but times or ignored fields"
        ))
    }

    pub(super) fn suspect(&mut self, write: &str, field: Option<&str>) {
        let field = field.map(|field| format!(" at {field}")).unwrap_or_default();
        self.suspect = format!(". Its write \"{write}\" makes a new version{field}, which may wake it again");
    }

    pub(super) fn count_change(&mut self, object: &str, field: Option<&str>) -> Result<(), String> {
        let count = self.changes.entry(object.to_owned()).or_default();
        *count += 1;
        self.total += 1;
        if *count > TOO_OFTEN {
            let field = field.map(|field| format!(", most recently at {field}")).unwrap_or_default();
            return Err(format!("it has changed {object} {TOO_OFTEN} times in one step{field}"));
        }
        if self.total > TOO_MANY {
            return Err(format!("it has made {TOO_MANY} changes in one step, most recently to {object}"));
        }
        Ok(())
    }

    /// True if the controller only marks time until a lagging watch catches up. That is no fault of its own, but
    /// waiting it out would show nothing more.
    pub(super) fn count_request(&mut self, request: &str, now: Duration) -> Result<bool, String> {
        let times = self.repeats.entry(request.to_owned()).or_default();
        times.push_back(now);
        if now < self.since && times.len() >= MARKING_TIME {
            times.clear();
            return Ok(true);
        }
        if times.len() == TOO_OFTEN
            && let Some(first) = times.pop_front()
            && now - first < WINDOW
        {
            let took = (now - first).as_secs_f64();
            return Err(format!(
                "it has sent \"{request}\" {TOO_OFTEN} times in {took:.1} s, and changed nothing but times or ignored fields{}",
                self.suspect
            ));
        }
        Ok(false)
    }
}
