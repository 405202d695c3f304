//! `replay`: a recording through the filters and outputs of `watch`, whole or for some time.

mod coverage;
mod moments;
mod secrets;
mod selection;
mod selector;
mod time;

use std::{
    collections::{BTreeSet, HashSet},
    time::{Duration, Instant, SystemTime},
};

use anyhow::{Result, ensure};
use jiff::Timestamp;
use kube_informer::DeltaKind;
use kube_informer_recording::{Note, Reader, Record, Resource};

use self::{coverage::Coverage, moments::Moments, selection::Selection};
use crate::{
    args::{Connection, Format, Replay, UsageError},
    render::{list::print_list, narrator::Narrator},
    stderr::{self, Progress, say},
    stop::{self, Stop, Worker},
    timeline::{mask::Masker, object::stack_for, pop::Pop},
    types::full_name,
};

const GOES_ON: &str = ", and begins again with the next run";

/// Says whether a change was printed.
pub(crate) async fn run(args: Replay, connection: Connection) -> Result<bool> {
    let signalled = stop::signalled()?;
    let (view, targets) = (&args.view, args.targets()?);
    let [since, until] =
        [args.since, args.at.or(args.until)].map(|it| it.map(|it| time::resolve(it, &args.file)).transpose());
    let period = [since?.unwrap_or(Timestamp::MIN), until?.unwrap_or(Timestamp::MAX)];
    ensure!(period[0] <= period[1], UsageError("--since is later than --until".into()));
    let (time_is_up, stack, narrator) =
        (stop::after(view.run_for), stack_for(view.max_depth), Narrator::new(view));
    let (summary, is_moment) = (narrator.summary.clone(), args.at.is_some());
    let player = Player {
        selection: Selection::new(targets, connection.namespace, view)?,
        narrator,
        masker: Masker::default(),
        period,
        coverage: Coverage::of(if is_moment { [period[1]; 2] } else { period }),
        moments: (is_moment || args.net).then(|| Moments::new(args.net)),
        run: Run::default(),
        last_scope: None,
        last_listed: BTreeSet::new(),
        args,
    };
    let asked_to_stop = async {
        tokio::select! {
            () = signalled => Ok(()),
            () = time_is_up => Ok(()),
        }
    };
    Worker::spawn(stack, |stop| player.play(stop))?.run_until(asked_to_stop).await?;
    let summary = summary.lock();
    summary.lines(None).into_iter().filter(|_| !is_moment).for_each(say);
    Ok(summary.has_printed_a_change)
}

struct Player {
    args: Replay,
    selection: Selection,
    narrator: Narrator,
    masker: Masker,
    period: [Timestamp; 2],
    coverage: Coverage,
    moments: Option<Moments>,
    run: Run,
    /// `None` before the first run, and empty after one without notes.
    last_scope: Option<String>,
    /// The types that the last run has listed.
    last_listed: BTreeSet<String>,
}

#[derive(Default)]
struct Run {
    /// By position, the names of the types that are wanted.
    types: Vec<Option<String>>,
    /// The time of its first record.
    started: Option<Timestamp>,
    has_notes: bool,
    is_resumed: bool,
    /// It selects what the last one did.
    continues: bool,
    listed: BTreeSet<String>,
}

fn timestamp(time: SystemTime) -> Timestamp {
    Timestamp::try_from(time).unwrap_or_default()
}

impl Player {
    fn play(mut self, mut stop: Stop) -> Result<()> {
        if !self.args.view.show_secrets {
            secrets::learn(&self.masker, &self.args.file, self.args.view.max_depth, &stop);
        }
        let mut reader = Reader::open(&self.args.file)?;
        let (mut progress, mut damage, mut has_printed) =
            (Progress::new(), Vec::<String>::new(), Instant::now());
        while let Some(record) = reader.next() {
            match record {
                _ if stop.is_asked() => return Ok(()),
                Ok(Record::Run(_)) if self.args.view.until_synced && self.last_scope.is_some() => break,
                Ok(record) => {
                    if let (Record::Run(_), Some(last)) = (&record, damage.last_mut())
                        && !last.ends_with(GOES_ON)
                    {
                        *last += GOES_ON;
                    }
                    if self.take(record, &mut stop)? {
                        has_printed = Instant::now();
                    }
                }
                Err(error) => {
                    damage.push(format!("{error}; what could be read ends {}", self.end()));
                    reader.skip_damaged_run();
                }
            }
            if has_printed.elapsed() > Duration::from_secs(1) {
                progress.show(|| Some(format!("reading: {:.0}%", reader.progress()? * 100.0)));
            } else {
                progress.erase();
            }
        }
        progress.erase();
        self.end_run();
        self.print_moments(&mut stop)?;

        let end = self.end();
        if self.period != [Timestamp::MIN, Timestamp::MAX] {
            let tells_each_change = self.args.at.is_none() && !self.args.net;
            self.coverage.notices(tells_each_change).into_iter().for_each(say);
        }
        if reader.is_cut_off() {
            say(format!(
                "{}: its last record is cut off, and was left out; it ends {end}",
                self.args.file.display()
            ));
        }
        if let Some(last) = damage.pop() {
            damage.into_iter().for_each(say);
            anyhow::bail!(last);
        }
        self.narrator.report_unmatched();
        self.selection.finish()
    }

    fn end(&self) -> String {
        self.coverage.end().map_or("before any record".to_owned(), |end| format!("at {end:.3}"))
    }

    /// Says whether it has printed anything.
    fn take(&mut self, record: Record, stop: &mut Stop) -> Result<bool> {
        match record {
            Record::Run(resources) => {
                self.end_run();
                self.coverage.start_run();
                self.selection.start_run();
                self.set_types(resources);
            }
            Record::Types(time, resources) => {
                self.set_types(resources);
                self.coverage.expect(self.run.types.iter().flatten(), timestamp(time));
            }
            Record::Note(time, position, note) => self.note(timestamp(time), position, &note),
            Record::Pop(recorded) => {
                self.pass(timestamp(recorded.time), "");
                // The first lists of several types lie among the changes of the quicker ones.
                if self.args.view.until_synced && !recorded.initial {
                    return Ok(false);
                }
                let pops = self.selection.take(recorded).into_iter();
                return Ok(pops
                    .map(|pop| self.show(pop, stop))
                    .collect::<Result<Vec<bool>>>()?
                    .contains(&true));
            }
        }
        Ok(false)
    }

    fn set_types(&mut self, resources: Vec<Resource>) {
        self.selection.set_types(resources);
        self.run.types = self.selection.types();
        self.narrator.several_types = self.run.types.iter().flatten().collect::<HashSet<&String>>().len() > 1;
    }

    /// A run's first record tells when it began.
    fn pass(&mut self, time: Timestamp, scope: &str) {
        self.coverage.pass(time);
        if self.run.started.is_none() {
            let is_alike = |last: String| last == scope || last.is_empty() || scope.is_empty();
            let is_like_the_last = self.last_scope.replace(scope.to_owned()).map(is_alike);
            (self.run.started, self.run.continues) = (Some(time), is_like_the_last == Some(true));
            if let Some(moments) = self.moments.as_mut().filter(|_| time <= self.period[1]) {
                if is_like_the_last == Some(false) {
                    say(format!("from {time:.3} on, the recording has another namespace, selector or shard"));
                }
                moments.start_run(self.run.continues);
            }
        }
    }

    fn note(&mut self, time: Timestamp, position: usize, note: &Note) {
        self.pass(time, if let Note::Started { scope, .. } = note { scope } else { "" });
        let name = self.run.types[position].as_ref();
        self.coverage.note(time, name, note);
        match note {
            Note::Started { resumed, .. } => {
                (self.run.has_notes, self.run.is_resumed) = (true, *resumed);
                self.coverage.expect(self.run.types.iter().flatten(), time);
            }
            Note::Listed if time <= self.period[1] => self.run.listed.extend(name.cloned()),
            _ => {}
        }
    }

    fn end_run(&mut self) {
        let Run { types, started, has_notes, listed, .. } = std::mem::take(&mut self.run);
        if let Some((moments, started)) =
            self.moments.as_mut().zip(started.filter(|it| *it <= self.period[1]))
        {
            let listed = if has_notes { listed } else { types.into_iter().flatten().collect() };
            moments.end_run(&listed, Some(started).filter(|it| *it >= self.period[0]));
            self.last_listed = listed;
        }
    }

    fn show(&mut self, mut pop: Pop, stop: &mut Stop) -> Result<bool> {
        let (view, resource) = (&self.args.view, &self.selection.resources[pop.source]);
        // `--at` masks only the objects that it prints.
        if !view.show_secrets && self.args.at.is_none() {
            self.masker.pop(&mut pop, resource);
        }
        // Without notes, only a tombstone or a hidden start shows that there was one.
        let shows_state = pop.changes.first().is_some_and(|first| first.tombstone || first.hidden);
        pop.follows_a_state = if self.run.has_notes { self.run.is_resumed } else { shows_state };
        let (first_list, started) = (pop.first_list_length(), self.run.started.unwrap_or(pop.time));
        let continues = self.run.continues && self.last_listed.contains(&full_name(resource));
        for (at, time) in pop.times().into_iter().enumerate() {
            let change = &mut pop.changes[at];
            // A slow consumer pops a first list late, and nothing is known of a run from before its start.
            let time = if at < first_list && !self.run.has_notes { started } else { time.max(started) };
            let is_baseline = at < first_list && !continues && (change.hidden || !pop.follows_a_state);
            change.hidden |= time < self.period[0] || time > self.period[1];
            if let Some(moments) = self.moments.as_mut().filter(|_| time <= self.period[1]) {
                moments.apply(
                    resource,
                    &pop.key,
                    change,
                    Some(time).filter(|time| *time >= self.period[0] && !is_baseline),
                );
            }
            if change.kind == DeltaKind::Replaced && !view.emit_replaced {
                change.kind = DeltaKind::Sync;
            }
        }
        if self.moments.is_some() {
            return Ok(false);
        }
        if view.watch_only {
            pop.hide_first_list();
        }
        self.tell(&pop, resource, stop)
    }

    fn tell(&self, pop: &Pop, resource: &Resource, stop: &mut Stop) -> Result<bool> {
        let mut steps = self.narrator.steps(pop, resource);
        steps.retain(|step| !self.args.net || !step.is_noise());
        let has_printed = self.narrator.tell(pop, resource, steps)?;
        if let Some(delay) = self.args.view.pop_delay.filter(|_| pop.shown().next().is_some()) {
            stop.sleep(delay);
        }
        Ok(has_printed)
    }

    fn print_moments(&mut self, stop: &mut Stop) -> Result<()> {
        let Some(moments) = self.moments.take() else { return Ok(()) };
        stderr::flush();
        let view = &self.args.view;
        if !self.args.net {
            let mask = |(is_secret, object)| {
                if view.show_secrets { object } else { self.masker.object(&object, is_secret) }
            };
            return print_list(
                moments.into_objects().map(mask).map(secrets::guard_against_apply),
                view.output.unwrap_or(Format::Yaml),
                view.show_managed_fields,
            );
        }
        for (resource, pop) in moments.into_net() {
            self.tell(&pop, &resource, stop)?;
        }
        Ok(())
    }
}
