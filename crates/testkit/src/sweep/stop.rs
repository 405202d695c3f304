//! Why a run did not get to its end, and what it only noted.

use super::STUCK_TIMEOUT;
use super::state::{Difference, Shape};
use crate::Error;

/// The checks that can be skipped in every case.
pub(super) const CHECKS: [&str; 2] = ["busy", "rejected"];
/// What a right controller may do too.
pub(super) const NOTES: [&str; 3] = ["surplus", "drift", "leftover"];
const DIFFERENCES_SHOWN: usize = 10;

pub(super) enum Stop {
    /// The heading is a sentence that ends in a colon.
    Differs {
        heading: String,
        differences: Vec<Difference>,
    },
    /// A step or an invariant of the user's.
    Failed {
        what: String,
        why: String,
    },
    SetupFailed {
        what: String,
        why: String,
    },
    Restless(String, Remedy),
    /// The requests that the Role does not allow.
    Forbidden(Vec<String>),
    Noted(Note),
    Ended(String),
    Stuck,
    /// The program has made no request.
    Silent,
    /// The controller changed nothing in the whole run.
    Idle,
    /// The case cannot be played, which says nothing of the controller.
    NotReached,
    Testkit(Error),
}

/// What would let a restless controller pass.
pub(super) enum Remedy {
    None,
    /// One of `CHECKS`.
    Skip(&'static str),
    /// A kind and a pointer.
    Ignore(String, String),
}

#[derive(Clone, PartialEq)]
pub(super) struct Note {
    /// One of `NOTES`.
    pub(super) kind: &'static str,
    pub(super) text: String,
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Testkit(error)
    }
}

impl Stop {
    /// No later case would tell more, or each would take a minute.
    pub(super) fn ends_the_sweep(&self) -> bool {
        matches!(self, Self::SetupFailed { .. } | Self::Stuck | Self::Testkit(_))
    }

    /// Equal for two cases that went wrong in the same way.
    pub(super) fn cause(&self) -> String {
        let without_numbers = |text: &str| text.replace(|c: char| c.is_ascii_digit(), "");
        match self {
            Self::Differs { differences, .. } => {
                let place =
                    |found: &Difference| format!("{} {:?} {}", found.alias, found.shape, found.pointer);
                differences.iter().map(place).collect()
            }
            Self::Failed { what, .. } => what.split(", checked").next().unwrap_or_default().to_owned(),
            other => without_numbers(&other.explanation()),
        }
    }

    pub(super) fn explanation(&self) -> String {
        match self {
            Self::Differs { heading, differences } => {
                list(heading, &Vec::from_iter(differences.iter().map(|found| found.sentence.clone())))
            }
            Self::Failed { what, why } | Self::SetupFailed { what, why } => format!("{what} failed: {why}"),
            Self::Restless(how, _) => format!("The controller never comes to rest: {how}."),
            Self::Forbidden(requests) => list("The Role does not let the controller:", requests),
            Self::Noted(note) => format!("You asked to fail on {}: {}.", note.kind, note.text),
            Self::Ended(how) => format!("The controller must keep running, but it {how}"),
            Self::Stuck => format!(
                "The controller never comes to rest: it has been busy for {STUCK_TIMEOUT:?} of real time. A task spins or \
                 blocks its thread, or a spawn_blocking has not returned (that one needs .real_time())."
            ),
            Self::Silent => format!(
                "The program has asked for no object in {STUCK_TIMEOUT:?}. It must read KUBECONFIG, and be built already."
            ),
            Self::Idle => "The controller changed nothing, so there is nothing to break.".to_owned(),
            Self::NotReached => "The case could not be played.".to_owned(),
            Self::Testkit(error) => format!("The sweep could not go on: {error}"),
        }
    }

    /// The kinds and pointers that would leave its differences out.
    pub(super) fn ignorable(&self, by_chance: bool) -> Vec<(&str, &str)> {
        let Self::Differs { differences, .. } = self else { return Vec::new() };
        let mut fields = Vec::new();
        for found in differences.iter().take(DIFFERENCES_SHOWN).filter(|found| found.is_ignorable) {
            match found.shape {
                Shape::Field => fields.push((found.kind.as_str(), found.pointer.as_str())),
                _ if by_chance => fields.push((found.kind.as_str(), "/metadata/name")),
                _ => return Vec::new(),
            }
        }
        fields.sort_unstable();
        fields.dedup();
        fields
    }
}

fn list(heading: &str, items: &[String]) -> String {
    let mut text = heading.to_owned();
    for item in items.iter().take(DIFFERENCES_SHOWN) {
        text += &format!("\n  - {item}");
    }
    if items.len() > DIFFERENCES_SHOWN {
        text += &format!("\n  - and {} more", items.len() - DIFFERENCES_SHOWN);
    }
    text
}
