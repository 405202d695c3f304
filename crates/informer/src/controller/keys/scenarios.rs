//! Plays `scenarios.txt`, whose first lines explain its commands.

use std::time::Duration;

use tokio::time::Instant;

use super::{
    Attempt, Cause, Keys, Next, Options, Outcome, Presence, Retry, Stamp, UnseenWrite, Verb, Wake, Written,
};
use crate::key::Key;
use crate::queue::Priority;

const DAY: Duration = Duration::from_secs(24 * 3600);

struct Player {
    keys: Keys<String>,
    now: Instant,
    changes: u32,
    mark: Option<std::sync::Arc<str>>,
}

fn duration(text: &str) -> Duration {
    text.parse::<k8s_openapi::jiff::SignedDuration>().unwrap().unsigned_abs()
}

/// From `object@version`.
fn written(text: &str) -> Written {
    let (object, version) = text.split_once('@').unwrap();
    let stamp = Stamp::of_put(&object.into(), "uid", version).unwrap();
    Written { stamp, object: Stamp::of_name("things", &object.into()), answer: None }
}

fn change(of: &str, verb: Verb, stamp: Stamp) -> Wake {
    Wake::Urgent(Cause::Change { resource: "things".into(), key: of.into(), verb, stamp: Some(stamp) })
}

impl Player {
    fn new(words: &[&str]) -> Self {
        let option = |name: &str| words.iter().find_map(|word| word.strip_prefix(name));
        let workers = option("workers=").map(|count| count.parse().unwrap());
        let mut options = Options::default();
        options.debounce = option("debounce=").map_or(options.debounce, duration);
        if let Some(workers) = workers {
            (options.workers, options.replaces_slow_workers) = (workers, false);
        }
        Self { keys: Keys::new(options), now: Instant::now(), changes: 0, mark: None }
    }

    /// What happens next, and after how long, unless nothing does by `limit`.
    fn next(&mut self, limit: Duration) -> Option<(String, Duration)> {
        let began = self.now;
        loop {
            let happens = match self.keys.next(self.now) {
                Next::Begin(key, why) => format!("begins {key}: {why}"),
                Next::Report(key, stall) => format!("reports {key}: {}", stall.label()),
                Next::Wait(Some(time)) if time <= began + limit => {
                    self.now = self.now.max(time);
                    continue;
                }
                Next::Wait(_) => {
                    self.now = began + limit;
                    return None;
                }
            };
            return Some((happens, self.now - began));
        }
    }

    /// Gives what came of a command, in the words of the file.
    fn play(&mut self, words: &[&str]) -> String {
        let (key, now) = (Key::from(*words.get(1).unwrap_or(&"")), self.now);
        self.changes += 1;
        let anothers = written(&format!("other@{}", self.changes)).stamp;
        match words {
            ["options", options @ ..] => *self = Self::new(options),
            ["list", ..] => words[1..].iter().for_each(|key| self.keys.wake(&(*key).into(), &Wake::Low, now)),
            ["trigger", _] => self.keys.wake(&key, &Wake::Urgent(Cause::Stream), now),
            ["change", name] => {
                self.keys.wake_own(&key, &change(name, Verb::Updated, anothers), Presence::Exists, now)
            }
            ["delete", name, mark @ ..] => {
                let presence = Presence::HasLeft(mark.first().map(|mark| (*mark).into()));
                self.keys.wake_own(&key, &change(name, Verb::Deleted, anothers), presence, now);
            }
            ["mark", _] => {
                self.mark = self.keys.mark(&key);
                return self.mark.as_deref().unwrap_or("none").to_owned();
            }
            ["restored", _] => self.keys.forget_mark(&key, self.mark.as_ref().unwrap()),
            ["event", _, write] => {
                self.keys.wake(&key, &change(write, Verb::Updated, written(write).stamp), now)
            }
            ["departed", _, live] => return self.keys.take_departure(&key, *live == "live").to_string(),
            ["claimed", _] => return self.keys.has_claim(&key, now).to_string(),
            ["next"] => {
                return self.next(DAY).map_or("nothing".to_owned(), |(happens, after)| {
                    match after.is_zero() {
                        true => happens,
                        false => format!("after {after:?} {happens}"),
                    }
                });
            }
            ["wait", time] => {
                return self.next(duration(time)).map(|(happens, _)| happens).unwrap_or_default();
            }
            ["finish", _, rest @ ..] => return self.finish(&key, rest),
            ["release", _, rest @ ..] => {
                let unseen = rest.iter().find_map(|word| word.strip_prefix("unseen="));
                let unseen = unseen.map(|write| UnseenWrite::Vanished(written(write).stamp));
                return if self.keys.release(&key, unseen, rest.contains(&"merged"), now) {
                    "warns"
                } else {
                    ""
                }
                .into();
            }
            ["sift", age] => {
                self.now += duration(age);
                let (time, is_gone) =
                    (self.now - Duration::from_secs(600), |key: &Key| key.name().starts_with("gone"));
                for _ in 0..self.keys.queued(Priority::Normal) {
                    self.keys.sift(Priority::Normal, time, is_gone);
                }
            }
            ["memory"] => {
                let Keys { records, reads, overdue, expiring, stalled, .. } = &self.keys;
                let count = records.len()
                    + reads.len()
                    + overdue.len()
                    + expiring.len()
                    + stalled.iter().sum::<usize>();
                return if count == 0 { "empty" } else { "in use" }.to_owned();
            }
            ["failures"] => {
                return self.keys.failures().map(|(key, it, _)| format!("{key} {}", it.count)).collect();
            }
            _ => panic!("there is no such command"),
        }
        String::new()
    }

    fn finish(&mut self, key: &Key, words: &[&str]) -> String {
        let values = |name: &'static str| words.iter().filter_map(move |word| word.strip_prefix(name));
        let delay = values("after=").next().map(duration);
        let failed = |retry: Retry| Outcome::Failed { error: values("error=").collect(), retry };
        let outcome = match words[0] {
            "ok" => Outcome::Succeeded { requeue: delay },
            "failed" => failed(delay.map_or(Retry::WithBackoff, Retry::After)),
            "failed-for-good" => failed(Retry::OnChange),
            "terminal" => failed(Retry::Terminal),
            "unreadable" => failed(Retry::Unreadable),
            "skipped" => Outcome::Skipped,
            "interrupted" => Outcome::Interrupted,
            "overtaken" => Outcome::Overtaken,
            "unclaimed" => Outcome::Unclaimed,
            other => panic!("there is no outcome {other}"),
        };
        let attempt = Attempt {
            outcome,
            is_gone: words.contains(&"gone"),
            is_cleaning_up: words.contains(&"cleanup"),
            reads: values("read=").map(str::to_owned).collect(),
            writes: values("wrote=").map(written).collect(),
        };
        let mut plan = self.keys.finish(key, attempt, self.now);
        if !words.contains(&"held") {
            self.keys.release(key, None, false, self.now);
        }
        plan.unneeded_reads.sort();
        let drops = plan.unneeded_reads.iter().map(|read| format!("drops {read}"));
        Vec::from_iter(drops.chain(plan.report.map(|stall| format!("reports {}", stall.label())))).join(", ")
    }
}

/// The commands of a line. A `repeat` has several, with the count from 1 in place of `$`.
fn commands(line: &str) -> Vec<String> {
    let Some((count, body)) = line.strip_prefix("repeat ").and_then(|rest| rest.split_once(": ")) else {
        return vec![line.to_owned()];
    };
    let round = |round: u32| body.split("; ").map(move |command| command.replace('$', &round.to_string()));
    (1..=count.parse().unwrap()).flat_map(round).collect()
}

#[test]
fn each_scenario_plays_as_it_is_written() {
    // It has no player once a scenario has failed.
    let (mut player, mut failures): (Option<Player>, Vec<String>) = (None, Vec::new());
    for (number, line) in (1..).zip(include_str!("scenarios.txt").lines()) {
        if line.starts_with("## ") {
            player = Some(Player::new(&[]));
        }
        for command in commands(line).iter().filter(|line| !line.is_empty() && !line.starts_with('#')) {
            let (words, expected) = command.split_once(" => ").unwrap_or((command, ""));
            let Some(result) = player.as_mut().map(|it| it.play(&Vec::from_iter(words.split_whitespace())))
            else {
                break;
            };
            if !expected.strip_suffix('*').map_or(result == expected, |start| result.starts_with(start)) {
                failures.push(format!(
                    "scenarios.txt:{number}: `{words}` gives {result:?}, and not {expected:?}"
                ));
                player = None;
            }
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}
