//! Tells a controller that has come to rest after a step from one that never will. All times are by its clock.

use std::{
    collections::{HashMap, VecDeque},
    time::Duration,
};

/// How often one object may be changed in a step, and one request be repeated within `WINDOW`.
const TOO_OFTEN: usize = 200;
const WINDOW: Duration = Duration::from_secs(20);
const MARKING_TIME: usize = 10;
/// Of any objects, for a loop that makes up new names.
const TOO_MANY: usize = 1000;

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
}

impl Rest {
    pub(super) fn disturb(&mut self, until: Duration) {
        self.since = self.since.max(until);
        self.repeats.clear();
        self.suspect.clear();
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
