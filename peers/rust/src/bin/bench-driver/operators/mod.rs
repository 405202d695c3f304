//! The trials of whole operators. The driver sees them only from outside: by `/proc`, the audit log and their metrics.
//!
//! Each has a new server, on which it goes through these phases:
//!
//! 1. `create`: the WebApps are created, and once all are rolling out, their Deployments become ready.
//! 2. `restart`: a new process reconciles every WebApp, and must write nothing.
//! 3. `change`: the status of each Deployment changes, and then that of each Service. It must write nothing.
//! 4. `rest`: nothing happens for a minute.

mod audit;
mod objects;
mod operator;
mod outcome;
mod stage;

use std::thread;
use std::time::Duration;

use anyhow::Result;
use http::Method;

use self::operator::Operator;
pub(super) use self::outcome::Outcome;
use self::stage::Stage;
use crate::contender::Entry;
use crate::jobs::WE;
use crate::plan::{JobRun, Workload};
use crate::trials::Trials;

const REST: Duration = Duration::from_secs(60);
/// Others have this many Deployments, and as many Secrets, for each WebApp.
const CROWD: usize = 10;

impl Trials<'_> {
    pub(super) fn operator(&mut self, job_run @ (job, entry): JobRun) -> Result<()> {
        let apps = self.workload.apps * job.times;
        let mut stage = Stage::start(self.assets, Workload { apps, ..self.workload })?;
        let first = self.roll_out(&mut stage, entry)?;
        self.add(job_run, "cpu", first.process.cpu()?);
        self.add(job_run, "rss", first.process.peak()?);
        self.add(job_run, "requests", stage.audit.end_phase(entry, "create")?);
        drop(first);
        let outcome = Outcome::read(&stage)?;
        outcome.compare(entry, self.outcomes.entry(apps).or_insert_with(|| outcome.clone()))?;
        if !["restart_", "change_", "rest_"].iter().any(|phase| self.plan.wants(job, phase)) {
            return Ok(());
        }

        let (mut second, reconciles) = self.restart(&mut stage, entry, "restart")?;
        let cpu = second.process.cpu()?;
        self.add(job_run, "restart_cpu", cpu);
        self.add(job_run, "restart_requests", stage.audit.end_phase_without_writes(entry, "restart")?);
        if self.plan.wants(job, "change_") {
            second.profile(self.perf, "change")?;
            let mut reached = reconciles;
            for change in [objects::deployment_change, objects::service_change] {
                stage.plane.send_all(Method::PATCH, (0..apps).map(change))?;
                reached = second.settle(reached + apps)?;
            }
            self.add(job_run, "change_cpu", second.process.cpu()? - cpu);
            self.add(job_run, "change_reconciles", (reached - reconciles) as f64);
            stage.audit.end_phase_without_writes(entry, "change")?;
        }
        if self.plan.wants(job, "rest_") {
            thread::sleep(REST);
            self.add(job_run, "rest_requests", stage.audit.end_phase_without_writes(entry, "rest")?);
        }
        Ok(())
    }

    /// All restart on one server, where ours has made the children.
    pub(super) fn crowded(&mut self, job_runs: &[JobRun]) -> Result<()> {
        let mut stage = Stage::start(self.assets, self.workload)?;
        drop(self.roll_out(&mut stage, WE)?);
        stage.audit.end_phase(WE, "create")?;
        let (count, seed) = (self.workload.apps * CROWD, self.workload.seed);
        eprintln!("Loading {count} Deployments and {count} Secrets of others");
        stage.plane.send_all(Method::POST, objects::other_deployments(count, seed)?)?;
        stage.plane.send_all(Method::POST, (0..count).map(|number| objects::other_secret(number, seed)))?;
        self.each(job_runs, |trials, job_run @ (_, entry)| {
            let (operator, _) = trials.restart(&mut stage, entry, "crowded")?;
            trials.add(job_run, "rss", operator.process.peak()?);
            stage.audit.end_phase_without_writes(entry, "crowded").map(drop)
        })
    }

    fn roll_out(&self, stage: &mut Stage, entry: Entry) -> Result<Operator> {
        let (mut operator, apps) = (Operator::start(entry, stage)?, stage.apps);
        operator.profile(self.perf, "create")?;
        for resource in ["webapps.example.com", "deployments.apps", "services"] {
            operator.wait_for(&format!("a watch of {resource}"), 1, || {
                stage.audit.count(&format!("watch {resource} 200"))
            })?;
        }
        // Each new condition is followed by an Event.
        const EVENT: &str = "create events.events.k8s.io 201";
        stage.plane.send_all(Method::POST, (0..apps).map(objects::app))?;
        operator.wait_for("the Events of a rollout's start", apps, || stage.audit.count(EVENT))?;
        stage.plane.send_all(Method::PATCH, (0..apps).map(objects::deployment_ready))?;
        operator.wait_for("the Events of a rollout's end", 2 * apps, || stage.audit.count(EVENT))?;
        operator.settle(apps)?;
        Ok(operator)
    }

    /// Also gives the number of its reconciles.
    fn restart(&self, stage: &mut Stage, entry: Entry, phase: &str) -> Result<(Operator, usize)> {
        stage.free_lease()?;
        stage.audit.clear()?;
        let mut operator = Operator::start(entry, stage)?;
        operator.profile(self.perf, phase)?;
        let reconciles = operator.settle(stage.apps)?;
        Ok((operator, reconciles))
    }
}
