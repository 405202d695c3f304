//! What is measured, at which size, and what is expected of it.

use anyhow::Result;
use futures::future::LocalBoxFuture;

use crate::meter::Sample;
use crate::slices::Phase;
use crate::{heap, lists, slices, status, tracked, waiters};

pub(crate) struct Case {
    pub(crate) name: &'static str,
    pub(crate) what: &'static str,
    pub(crate) size: usize,
    pub(crate) kind: Kind,
    pub(crate) measure: fn(usize) -> LocalBoxFuture<'static, Result<Sample>>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    /// CPU seconds for a job that grows with the size.
    Total,
    /// CPU seconds for a job that is the same at any size.
    Step,
    /// Bytes of a text that says the same at any size.
    Text,
    /// Bytes of heap that should have come back.
    Left,
    /// CPU seconds, which are only reported.
    TimeSlice,
}

pub(crate) const CASES: &[Case] = &[
    Case {
        name: "lists",
        what: "CPU to list N namespaces of 300 objects, with an index and a subscriber",
        size: 30,
        kind: Kind::Total,
        measure: |size| Box::pin(lists::namespaces(size)),
    },
    Case {
        name: "many-lists",
        what: "The same",
        size: 300,
        kind: Kind::Total,
        measure: |size| Box::pin(lists::namespaces(size)),
    },
    Case {
        name: "wrote",
        what: "CPU per unrelated event while N keys wait in `ctx.wrote`",
        size: 10_000,
        kind: Kind::Step,
        measure: |size| Box::pin(waiters::on_writes(size)),
    },
    Case {
        name: "work-queue",
        what: "CPU per key with N idle callers of `WorkQueue::pop`",
        size: 1_000,
        kind: Kind::Step,
        measure: |size| Box::pin(waiters::on_a_work_queue(size)),
    },
    Case {
        name: "delta-fifo",
        what: "CPU per key with N idle callers of `DeltaFifo::pop`",
        size: 1_000,
        kind: Kind::Step,
        measure: |size| Box::pin(waiters::on_a_fifo(size)),
    },
    Case {
        name: "new-namespace",
        what: "CPU per new namespace while N cluster-scoped keys wait for one of N",
        size: 1_000,
        kind: Kind::Step,
        measure: |size| Box::pin(waiters::on_a_namespace(size)),
    },
    Case {
        name: "status-text",
        what: "The status as text, with N forbidden namespaces",
        size: 1_000,
        kind: Kind::Text,
        measure: |size| Box::pin(status::text(size)),
    },
    Case {
        name: "set-aside",
        what: "CPU per further object with N set aside, and a reader of `status_changes`",
        size: 50_000,
        kind: Kind::Step,
        measure: |size| Box::pin(status::set_aside(size)),
    },
    Case {
        name: "requeues",
        what: "Heap left by N short-lived keys with `requeue_after`",
        size: 200_000,
        kind: Kind::Left,
        measure: |size| Box::pin(heap::requeues(size)),
    },
    Case {
        name: "subscribers",
        what: "Heap left in N subscribers after their 1,000 objects went",
        size: 1_000,
        kind: Kind::Left,
        measure: |size| Box::pin(heap::subscribers(size)),
    },
    Case {
        name: "tracked-change",
        what: "CPU per change with ten dependents, among N keys of five tracked reads each",
        size: 10_000,
        kind: Kind::Step,
        measure: |size| Box::pin(tracked::change(size)),
    },
    Case {
        name: "tracked-heap",
        what: "Heap left after those keys went",
        size: 10_000,
        kind: Kind::Left,
        measure: |size| Box::pin(tracked::heap(size)),
    },
    time_slice("slice-sync", "The longest time slice while N objects sync", |size| {
        Box::pin(slices::longest(Phase::Sync, size))
    }),
    time_slice("slice-relist", "The same in a relist that changes them all", |size| {
        Box::pin(slices::longest(Phase::Relist, size))
    }),
    time_slice("slice-subscribe", "The same for a new subscriber", |size| {
        Box::pin(slices::longest(Phase::Subscribe, size))
    }),
    time_slice("slice-resync", "The same in a resync", |size| Box::pin(slices::longest(Phase::Resync, size))),
];

const fn time_slice(
    name: &'static str,
    what: &'static str,
    measure: fn(usize) -> LocalBoxFuture<'static, Result<Sample>>,
) -> Case {
    Case { name, what, size: 100_000, kind: Kind::TimeSlice, measure }
}
