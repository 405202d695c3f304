//! The model server's one Lease, and the ways in which a request for it goes wrong.

use std::time::Duration;

use fastrand::Rng;
use http::Method;
use hyper::body::Bytes;
use tokio::time::Instant;

use crate::coverage::Case;
use crate::network::{Reply, json, lose, refuse};
use crate::world::{Shared, World, ticks, wait};

/// A replica gives up its Lease after a minute in which it cannot work. Noticing that, and a late request, take the rest.
const LONGEST_IDLE_HOLD: Duration = Duration::from_secs(85);

#[derive(Default)]
pub(crate) struct Lease {
    /// `None` until it is created.
    stored: Option<Bytes>,
    version: u32,
    pub(crate) holder: Option<usize>,
    /// The process of each term so far.
    terms: Vec<usize>,
}

/// The way between one candidate and the server.
pub(crate) struct LeaseLink {
    rng: Rng,
    /// Requests that are made before then hang.
    pub(crate) hangs_until: Instant,
    /// The last moment at which one of its requests was failing or hanging.
    troubled_until: Option<Instant>,
}

impl LeaseLink {
    pub(crate) fn new(rng: Rng) -> Self {
        Self { rng, hangs_until: Instant::now(), troubled_until: None }
    }

    /// Whether the server has answered promptly for as long as a release may take.
    pub(crate) fn has_worked(&self, lease_duration: Duration) -> bool {
        self.troubled_until.is_none_or(|until| until + lease_duration / 3 < Instant::now())
    }
}

enum Fate {
    /// The delays on the way there and on the way back.
    Answered(Duration, Duration),
    Refused,
    Lost(Duration),
    /// It takes effect after this long, even if its sender has given up.
    Late(Duration),
}

fn fate(world: &mut World, process: usize) -> Fate {
    let (now, process) = (Instant::now(), &mut world.processes[process]);
    // A manager stands as soon as either of its controllers has started.
    if !world.plan.has_manager {
        process.started.get_or_insert(now);
    }
    let link = &mut process.lease_link;
    let [cut_off_for, hangs_for] =
        [process.cut_off_until, link.hangs_until].map(|until| until.saturating_duration_since(now));
    if cut_off_for.is_zero() && hangs_for.is_zero() {
        let mut delay = || ticks(if world.stormy && link.rng.u8(..4) == 0 { link.rng.u32(1..5) } else { 0 });
        return Fate::Answered(delay(), delay());
    }
    link.troubled_until = link.troubled_until.max(Some(now + cut_off_for.max(hangs_for)));
    if !cut_off_for.is_zero() {
        return Fate::Lost(cut_off_for * link.rng.u32(..2));
    }
    world.coverage.count(Case::HungLeaseRequest);
    match link.rng.u8(..5) {
        0 => Fate::Refused,
        1 => Fate::Lost(hangs_for),
        2 => Fate::Answered(Duration::ZERO, hangs_for),
        _ => Fate::Late(hangs_for),
    }
}

pub(crate) async fn serve(world: Shared, process: usize, method: Method, body: Bytes) -> Reply {
    let fate = fate(&mut world.lock(), process);
    match fate {
        Fate::Answered(there, back) => {
            wait(there).await;
            let reply = apply(&mut world.lock(), process, &method, &body);
            wait(back).await;
            reply
        }
        Fate::Refused => refuse(500),
        Fate::Lost(delay) => lose(delay).await,
        Fate::Late(delay) => {
            let arrival = async move {
                wait(delay).await;
                let mut world = world.lock();
                let before = world.lease.version;
                let reply = apply(&mut world, process, &method, &body);
                let written = world.lease.version != before;
                world.coverage.count_if(written, Case::LateLeaseWrite);
                reply
            };
            tokio::spawn(arrival).await?
        }
    }
}

/// Parsing the JSON would be much of a run's cost, so this goes by its text, in which the spec comes last.
fn apply(world: &mut World, process: usize, method: &Method, body: &[u8]) -> Reply {
    let (lease, text) = (&mut world.lease, str::from_utf8(body).unwrap());
    let field = |name: &str| Some(text.split_once(name)?.1.split_once('"')?.0);
    let replaces = || field(r#""resourceVersion":""#)?.parse::<u32>().ok();
    match (method, &lease.stored) {
        (&Method::GET, Some(stored)) => return json(200, stored.clone()),
        (&Method::GET | &Method::PUT, None) => return refuse(404),
        (&Method::POST, Some(_)) => return refuse(409),
        (&Method::PUT, Some(_)) if replaces().is_some_and(|version| version != lease.version) => {
            return refuse(409);
        }
        _ => lease.version += 1,
    }
    let (version, spec) = (lease.version, text.split_once(r#""spec":"#).expect("a Lease with a spec").1);
    let stored =
        Bytes::from(format!(r#"{{"metadata":{{"name":"lock","resourceVersion":"{version}"}},"spec":{spec}"#));
    lease.stored = Some(stored.clone());

    let holder = field(r#""holderIdentity":""#).filter(|holder| !holder.is_empty()).map(|_| process);
    if std::mem::replace(&mut lease.holder, holder) != holder {
        if holder.is_some() && lease.terms.last() != Some(&process) {
            world.coverage.count_if(!lease.terms.is_empty(), Case::Takeover);
            world.coverage.count_if(lease.terms.contains(&process), Case::SecondTerm);
            lease.terms.push(process);
        }
        world.coverage.count_if(holder.is_none(), Case::Release);
        world.trace(format_args!("server: the Lease's holder is {holder:?}"));
        (world.last_activity, world.reconciles_before_term) = (Instant::now(), world.reconciles);
    }
    // A holder that could not renew in time begins a new term too.
    if !world.processes[process].lease_link.has_worked(world.plan.lease_duration()) {
        world.reconciles_before_term = world.reconciles;
    }
    let is_overdue = world.lasting().is_some_and(|outage| outage.since.elapsed() > LONGEST_IDLE_HOLD);
    if holder.is_some() && is_overdue && !world.may_lead(process) {
        world.fail(format!("promise 14: process {process} holds the Lease, though it cannot work"));
    }
    json(200, stored)
}
