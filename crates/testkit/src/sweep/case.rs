//! The faults of a sweep, one for each run.

use std::ops::RangeInclusive;

use super::point::Point;
use super::script::Script;

/// In the order in which they are reported.
pub(super) const KINDS: [&str; 18] = [
    "role",
    "crash",
    "lost",
    "refused",
    "lag",
    "outage",
    "down",
    "conflict",
    "read",
    "restart",
    "stale",
    "delete",
    "edit",
    "twin",
    "namespace",
    "direct",
    "upgrade",
    "race",
];

pub(super) struct Case {
    /// Its kind, a dash, and what tells it from the others.
    pub(super) name: String,
    pub(super) fault: Fault,
}

pub(super) enum Fault {
    /// Nothing but that the controller has only the rights of its Role.
    Role,
    Write(WriteFault, Point),
    Read(Point),
    /// Of the watches of this type.
    Lag(String),
    /// During these steps.
    Outage(RangeInclusive<usize>),
    /// The controller does not run during this step.
    Down(usize),
    /// At the rest after this step. The run ends with it.
    AtRest(usize, Probe),
    /// The controller starts only after this step.
    Direct(usize),
    /// An older controller runs up to the rest after this step.
    Upgrade(usize),
    /// No fault. These steps are not called but their writes repeated, to learn whether they do more than write.
    Repeat(RangeInclusive<usize>),
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum WriteFault {
    Crash,
    LostAnswer,
    Refusal,
    Conflict,
    /// This step comes just before it.
    Race(usize),
}

/// Objects are named by their aliases.
pub(super) enum Probe {
    Restart,
    /// A restart, whose first lists are from the time of this step.
    Stale(usize),
    Delete(String),
    Edit(String),
    Twin {
        of: String,
        elsewhere: bool,
    },
    Namespace(String),
}

pub(super) fn kind_of(name: &str) -> &str {
    name.split_once('-').map_or(name, |(kind, _)| kind)
}

impl Fault {
    /// The steps that it makes at another time than the user wrote them for, by repeating their writes.
    pub(super) fn repeated_steps(&self) -> Option<RangeInclusive<usize>> {
        match self {
            Self::Write(WriteFault::Race(early), point) => Some(point.step() + 1..=*early),
            Self::Outage(steps) if steps.start() < steps.end() => Some(steps.start() + 1..=*steps.end()),
            Self::Direct(step) | Self::Upgrade(step) => Some(1..=*step),
            _ => None,
        }
    }

    pub(super) fn sentence(&self, script: &Script<'_>) -> String {
        let step = |step: &usize| script.title(*step);
        match self {
            Self::Role => "the controller had only the rights of its Role".to_owned(),
            Self::Write(fault, point) => fault.sentence(&point.made.description, script),
            Self::Read(point) => format!(
                "after {}, the server refused the read \"{}\" once, with HTTP 500",
                step(&point.step()),
                point.made.description
            ),
            Self::Lag(type_name) => {
                format!(
                    "each change to {type_name} reached the controller's watch late, so its cache was behind"
                )
            }
            Self::Outage(steps) => {
                let (first, last) = (step(steps.start()), step(steps.end()));
                let when =
                    if first == last { format!("during {first}") } else { format!("from {first} to {last}") };
                format!(
                    "the controller's watches were down {when}, so it missed those events and had to list again"
                )
            }
            Self::Down(during) => {
                format!("the controller was stopped before {}, and started after it", step(during))
            }
            Self::AtRest(after, probe) => format!("at rest after {}, {}", step(after), probe.clause(script)),
            Self::Direct(last) => {
                format!(
                    "the controller was started only after {}, so it never saw what came before",
                    step(last)
                )
            }
            Self::Upgrade(last) => {
                format!("the older controller ran through {}, and this one took over", step(last))
            }
            Self::Repeat(_) => "the writes of some steps were repeated in their place".to_owned(),
        }
    }
}

impl WriteFault {
    pub(super) fn sentence(self, write: &str, script: &Script<'_>) -> String {
        match self {
            Self::Crash => {
                format!("the controller crashed right after its write \"{write}\", and was started again")
            }
            Self::LostAnswer => {
                format!(
                    "the server carried out the write \"{write}\", but the connection broke before the answer"
                )
            }
            Self::Refusal => format!("the server refused the write \"{write}\" once, with HTTP 500"),
            Self::Conflict => {
                format!("the object got a new resourceVersion just before the write \"{write}\"")
            }
            Self::Race(step) => format!("{} came just before the write \"{write}\"", script.title(step)),
        }
    }
}

impl Probe {
    fn clause(&self, script: &Script<'_>) -> String {
        match self {
            Self::Restart => "the controller was restarted".to_owned(),
            Self::Stale(from) => format!(
                "the controller was restarted, and its lists with resourceVersion=0 showed the time of {}",
                script.title(*from)
            ),
            Self::Delete(child) => format!("someone deleted {child}"),
            Self::Edit(child) => format!("someone edited {child}"),
            Self::Twin { of, elsewhere } => {
                let how = if *elsewhere { "in another namespace" } else { "under another name" };
                format!("a twin of {of} was made {how}, and deleted again")
            }
            Self::Namespace(name) => {
                format!(
                    "the namespace {name} was deleted: all in it went at once, and nothing new could be made there"
                )
            }
        }
    }
}
