//! The faults of a sweep, one for each run.

use std::collections::{HashMap, HashSet};
use std::fmt;

pub(super) struct Case {
    pub(super) name: String,
    pub(super) fault: Fault,
}

pub(super) enum Fault {
    Write(WriteFault, FaultPoint),
    /// Of the watches of this type.
    Lag(String),
    /// During this step.
    Outage(usize),
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum WriteFault {
    Crash,
    LostAnswer,
    Refusal,
}

/// What a write was for. Steps count from 1, and 0 is the controller's start.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Intent {
    pub(super) step: usize,
    /// The verb, the type and the subresource.
    pub(super) action: String,
    pub(super) object: String,
}

/// A write that the controller tried.
pub(super) struct Write {
    pub(super) intent: Intent,
    pub(super) changed: bool,
    pub(super) description: String,
}

/// Finds a write again in another run, where writes to other objects may come in another order.
#[derive(Clone)]
pub(super) struct FaultPoint {
    intent: Intent,
    /// The object's name is new in each run.
    any_object: bool,
    /// How many such writes come first.
    pub(super) skip: usize,
    description: String,
}

impl FaultPoint {
    pub(super) fn step(&self) -> usize {
        self.intent.step
    }

    pub(super) fn matches(&self, intent: &Intent) -> bool {
        (self.intent.step, &self.intent.action) == (intent.step, &intent.action)
            && (self.any_object || self.intent.object == intent.object)
    }
}

impl Case {
    /// From the writes of two runs without faults. A write that changed nothing is no case: a controller that
    /// resyncs makes them without end.
    pub(super) fn of_writes(first: &[Write], second: &[Write]) -> Vec<Self> {
        let repeated: HashSet<&Intent> = second.iter().map(|write| &write.intent).collect();
        let (mut by_object, mut by_action) = (HashMap::new(), HashMap::new());
        let mut points = Vec::new();
        for Write { intent, changed, description } in first {
            let same_object: &mut usize = by_object.entry(intent).or_default();
            let same_action: &mut usize = by_action.entry((intent.step, &intent.action)).or_default();
            if *changed {
                let any_object = !repeated.contains(intent);
                let skip = if any_object { *same_action } else { *same_object };
                points.push(FaultPoint {
                    intent: intent.clone(),
                    any_object,
                    skip,
                    description: description.clone(),
                });
            }
            *same_object += 1;
            *same_action += 1;
        }
        let mut cases = Vec::new();
        for (word, write_fault) in
            [("crash", WriteFault::Crash), ("lost", WriteFault::LostAnswer), ("refused", WriteFault::Refusal)]
        {
            cases.extend(points.iter().zip(1..).map(|(point, number)| Self {
                name: format!("{word}-{number}"),
                fault: Fault::Write(write_fault, point.clone()),
            }));
        }
        cases
    }

    pub(super) fn lag(type_name: &str) -> Self {
        Self { name: format!("lag-{type_name}"), fault: Fault::Lag(type_name.to_owned()) }
    }

    pub(super) fn outage(step: usize) -> Self {
        Self { name: format!("outage-{step}"), fault: Fault::Outage(step) }
    }
}

impl WriteFault {
    pub(super) fn sentence(self, write: &str) -> String {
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
        }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Write(write_fault, point) => f.write_str(&write_fault.sentence(&point.description)),
            Self::Lag(type_name) => {
                write!(
                    f,
                    "each change to {type_name} reached the controller's watch late, so its cache was behind"
                )
            }
            Self::Outage(step) => write!(
                f,
                "the controller's watches were down during step {step}, so it missed those events and had to list again"
            ),
        }
    }
}
