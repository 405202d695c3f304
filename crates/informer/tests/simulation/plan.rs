//! The choices that hold for a whole run: how the operator is set up, and which fault outlasts the storm.

use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;

use crate::faults::Fault;
use crate::objects::{Kind, NAMESPACES, USED_NAMES};
use crate::reports::SLOW;
use crate::world::ticks;

/// How Parts and Settings wake a key.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Wiring {
    /// By `owns` and a mapper.
    Sources,
    /// By tracked reads of informers that the controller was given.
    Reads,
    /// By tracked reads of informers that it was not given.
    UndeclaredReads,
    SourcesAndReads,
}

/// The namespaces that are in use.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Scope {
    Default,
    Both,
    /// A `NamespaceSet`, which the tenant's namespace joins and leaves.
    Changing,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Plan {
    /// Two replicas and a Lease, or else one replica and none.
    pub(crate) elects: bool,
    /// Whether a manager runs the controller, beside a second one whose primary is the Settings.
    pub(crate) has_manager: bool,
    /// `None` leaves the default, here and in the next field.
    pub(crate) workers: Option<usize>,
    pub(crate) reconcile_timeout: Option<Duration>,
    pub(crate) scope: Scope,
    /// For each kind, whether its informer has one watch for all namespaces.
    pub(crate) cluster_wide: [bool; 3],
    /// Whether the primary has a label selector.
    pub(crate) selects: bool,
    /// Whether the reconcile uses `ctx.finalizer`.
    pub(crate) finalizes: bool,
    /// For each kind, whether its source has a filter.
    pub(crate) filters: [bool; 3],
    /// Whether filters and mappers use up their task's budget, and so fall behind the watch.
    pub(crate) busy: bool,
    pub(crate) is_protobuf: bool,
    pub(crate) wiring: Wiring,
    /// If set, an App's Setting is read with `fetch`, which may have this many watches.
    pub(crate) fetch_watches: Option<usize>,
    /// Whether writes go around `ctx.client()`, and are noted with `ctx.wrote` and `ctx.deleted`.
    pub(crate) notes_by_hand: bool,
    /// The chance that a reconcile does not simply succeed.
    pub(crate) mishaps: f32,
    /// The chance that a user's write is unreadable.
    pub(crate) unreadable: f32,
    pub(crate) fault: Option<Fault>,
}

impl Plan {
    pub(crate) fn new(seed: u64, rng: &mut Rng) -> Self {
        use Wiring::{Reads, Sources, SourcesAndReads, UndeclaredReads};
        let mut plan = Self {
            elects: rng.u8(..3) > 0,
            has_manager: rng.u8(..4) == 0,
            workers: rng.choice([None, Some(1), Some(2), Some(3)]).unwrap(),
            reconcile_timeout: rng.choice([None, None, Some(3), Some(50)]).unwrap().map(Duration::from_secs),
            scope: rng.choice([Scope::Default, Scope::Default, Scope::Default, Scope::Changing]).unwrap(),
            cluster_wide: Kind::ALL.map(|_| rng.bool()),
            selects: rng.u8(..3) == 0,
            finalizes: seed % 9 == 5,
            filters: Kind::ALL.map(|_| rng.u8(..4) > 0),
            busy: rng.bool(),
            is_protobuf: seed.is_multiple_of(4),
            wiring: rng.choice([Sources, Sources, Sources, Reads, UndeclaredReads, SourcesAndReads]).unwrap(),
            fetch_watches: rng.choice([None, None, None, Some(0), Some(1), Some(256)]).unwrap(),
            notes_by_hand: rng.u8(..3) == 0,
            mishaps: rng.choice([0.0, 0.1, 0.4]).unwrap(),
            unreadable: rng.choice([0.0, 0.05, 0.2]).unwrap(),
            fault: None,
        };
        if rng.u8(..4) == 0 {
            plan.fault = Some(plan.choose_fault(rng));
        }
        if plan.finalizes {
            (plan.selects, plan.unreadable) = (rng.u8(..4) > 0, 0.0);
            // The faults of a key would keep its delete waiting by right.
            plan.fault = plan.fault.filter(|fault| {
                matches!(fault, Fault::TenantForbidden(_) | Fault::KindMissing(_) | Fault::ReplicaCannotWatch)
            });
        }
        if plan.scope != Scope::Default {
            plan.cluster_wide[Kind::App as usize] = false;
        }
        if plan.tracks() {
            // A tracked read fails for as long as an object is unreadable.
            plan.unreadable = 0.0;
        } else {
            plan.fetch_watches = None;
        }
        plan
    }

    /// Also sets up the operator so that the fault can show.
    fn choose_fault(&mut self, rng: &mut Rng) -> Fault {
        let (name, kind) = (rng.usize(..USED_NAMES), rng.choice(Kind::ALL).unwrap());
        let fault = match rng.u8(..10) {
            0 => Fault::KeyHangs(name),
            1 => Fault::TenantHangs,
            2 => Fault::KeyLoops(name),
            3 => Fault::KeyFails(name),
            4 => Fault::KeyGivesUp { name, by_policy: rng.bool() },
            5 | 6 => Fault::TenantForbidden(kind),
            7 | 8 => Fault::KindMissing(kind),
            _ => Fault::ReplicaCannotWatch,
        };
        match fault {
            // Only the timeout frees a worker that the user has counted.
            Fault::KeyHangs(_) if self.workers == Some(1) || rng.bool() => {
                (self.workers, self.reconcile_timeout) = (Some(1), Some(SLOW + Duration::from_secs(5)));
            }
            Fault::KeyHangs(_) => {}
            Fault::TenantHangs => (self.scope, self.workers) = (Scope::Both, None),
            // A filter would drop the echoes, and a poll would wake the key while its reconciles are counted.
            Fault::KeyLoops(_) | Fault::KeyFails(_) | Fault::KeyGivesUp { .. } => {
                (self.filters[Kind::App as usize], self.fetch_watches) = (false, None);
            }
            Fault::TenantForbidden(_) => {
                self.scope = if rng.bool() { Scope::Both } else { Scope::Changing };
                self.cluster_wide[kind as usize] = false;
            }
            Fault::KindMissing(_) => self.has_manager = rng.bool(),
            Fault::ReplicaCannotWatch => self.elects = true,
        }
        fault
    }

    pub(crate) fn namespaces(&self) -> Range<usize> {
        0..if self.scope == Scope::Default { 1 } else { NAMESPACES.len() }
    }

    pub(crate) fn has_sources(&self) -> bool {
        matches!(self.wiring, Wiring::Sources | Wiring::SourcesAndReads)
    }

    pub(crate) fn tracks(&self) -> bool {
        self.wiring != Wiring::Sources
    }

    /// The kinds whose informers the Apps' controller is given.
    pub(crate) fn declared(&self) -> &'static [Kind] {
        if self.wiring == Wiring::UndeclaredReads { &[Kind::App] } else { &Kind::ALL }
    }

    /// Whether at least one controller has no informer of which `is_down` holds.
    pub(crate) fn has_working_controller(&self, is_down: impl Fn(Kind) -> bool) -> bool {
        !self.declared().iter().any(|kind| is_down(*kind)) || (self.has_manager && !is_down(Kind::Setting))
    }

    /// A run with a lasting fault takes minutes, which renewals and retries at a slower pace keep cheap.
    pub(crate) fn lease_duration(&self) -> Duration {
        Duration::from_secs(if self.fault.is_some() { 15 } else { 4 })
    }

    /// How long it may take, after a change, until all is as promised.
    pub(crate) fn settle_timeout(&self) -> Duration {
        Duration::from_secs(match (self.fault, self.workers) {
            // The last echo of a loop may wait for five minutes, and any step for the timeout of the only worker.
            (Some(Fault::KeyLoops(_)), _) | (Some(Fault::KeyHangs(_)), Some(1)) => 420,
            // Longer than a watch's longest backoff twice over, and than a replica that cannot work keeps its Lease.
            // Shorter than the wait for a write, and than the default timeout of a reconcile.
            _ => 120,
        })
    }

    pub(crate) fn longest_backoff(&self) -> Duration {
        if self.fault.is_some() { Duration::from_secs(10) } else { ticks(32) }
    }
}
