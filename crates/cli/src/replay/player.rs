//! Goes through a recording's records, prints what is asked for, and says what the recording could not see.
//!
//! A run's first list is told as the difference from the run before, as far as the `Inventory` finds that the two
//! can be compared.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, ensure};
use jiff::Timestamp;
use kube_informer::DeltaKind;
use kube_informer_recording::{
    self as recording, Before, Break, Id, Identity, Inventory, Note, Reader, Record, Recording, Resource,
};

use super::coverage::Coverage;
use super::limits::{Limits, Requested};
use super::net::NetChanges;
use super::selection::Selection;
use super::{restore, secrets, time};
use crate::args::{Format, Replay};
use crate::render::list::print_list;
use crate::render::narrator::Narrator;
use crate::run_scope::{RunScope, can_be_left};
use crate::stderr::{self, Progress};
use crate::stop::Stop;
use crate::text::count;
use crate::timeline::mask::{self, Masker};
use crate::timeline::object::Object;
use crate::timeline::pop::{Change, Pop, UNKNOWN_VALUES};
use crate::types::{full_name, is_secret};

/// Further damaged lines are only counted.
const MOST_DAMAGE_NOTICES: u64 = 20;

pub(super) struct Player {
    args: Replay,
    recording: Recording,
    asked: Requested,
    selection: Selection,
    narrator: Narrator,
    masker: Masker,
    /// The changes that count. For `--at` it has no start.
    period: [Timestamp; 2],
    coverage: Coverage,
    inventory: Inventory<Object>,
    net: Option<NetChanges>,
    /// The types of all runs, by name.
    resources: BTreeMap<String, Resource>,
    run: Run,
    has_had_a_run: bool,
    /// Those of the runs that the period touches.
    limits: BTreeSet<Limits>,
    damaged_lines: u64,
}

#[derive(Default)]
struct Run {
    /// By position, the names of the types that are wanted.
    types: Vec<Option<String>>,
    /// The time of its first record.
    started: Option<Timestamp>,
    has_notes: bool,
    is_resumed: bool,
    scope: RunScope,
    /// After a lost line, the objects that have had a change since.
    seen_since_damage: Option<HashSet<Id>>,
}

fn timestamp(time: SystemTime) -> Timestamp {
    Timestamp::try_from(time).unwrap_or_default()
}

impl Identity for Object {
    fn uid(&self) -> &str {
        self.uid()
    }

    fn resource_version(&self) -> &str {
        self.resource_version()
    }

    fn created(&self) -> Option<SystemTime> {
        self.value()["metadata"]["creationTimestamp"].as_str()?.parse::<Timestamp>().ok().map(Into::into)
    }
}

impl Player {
    pub(super) fn new(
        args: Replay,
        recording: Recording,
        namespace: Option<String>,
        narrator: Narrator,
    ) -> Result<Self> {
        let (targets, period) = (args.targets()?, time::period(&args, &recording)?);
        let narrator = narrator.for_replay(&args, namespace.as_deref(), period)?;
        Ok(Self {
            asked: Requested::new(&targets, namespace.as_deref(), &args.view),
            selection: Selection::new(targets, namespace, &args.view)?,
            narrator,
            masker: Masker::default(),
            period,
            coverage: Coverage::of(
                if args.at.is_some() { [period[1]; 2] } else { period },
                recording.lacks_first_segment(),
            ),
            inventory: Inventory::default(),
            net: args.net.then(NetChanges::default),
            resources: BTreeMap::new(),
            run: Run::default(),
            has_had_a_run: false,
            limits: BTreeSet::new(),
            damaged_lines: 0,
            args,
            recording,
        })
    }

    pub(super) fn play(mut self, mut stop: Stop) -> Result<()> {
        self.recording.notices().iter().for_each(|notice| self.narrator.notice(notice));
        let replayed = self.segments()?;
        // An empty list would say that nothing existed then.
        if self.args.at.is_some() && self.recording.lacks_first_segment() {
            let first = self.recording.span()?.map_or(Timestamp::MIN, |[first, _]| timestamp(first));
            ensure!(
                first <= self.period[1],
                "that moment is no longer kept: the recording begins at {first:.3}"
            );
        }
        if self.args.view.format() == Format::Brief {
            self.narrator.undated_day = time::only_day(self.period, &replayed)?;
        }
        if !self.args.view.show_secrets {
            secrets::learn(&self.masker, [&replayed, &self.recording], self.args.view.max_depth, &stop);
        }
        let mut reader = replayed.records();
        let read = self.read(&mut reader, &mut stop);
        let is_whole = read.is_ok() && !stop.is_asked();
        let printed = read.and_then(|()| if is_whole { self.print_end(&mut stop) } else { Ok(()) });

        // Also after an error, and for a reader who has left.
        let end = self.coverage.end();
        let quiet = self.coverage.extend_to_now(|| is_whole && self.recording.has_a_writer());
        let mut notices = self.coverage.notices(is_whole);
        let file = self.args.file.display();
        // While it is written, its end is open by right.
        if (reader.is_cut_off() || reader.is_unclosed()) && !self.recording.has_a_writer() {
            let is_asked_for = end.is_none_or(|end| end <= self.period[1]);
            let end = end.map_or("before any record".to_owned(), |end| format!("at {end:.3}"));
            if reader.is_cut_off() {
                notices.push(format!("{file}: its last record is cut off, and was left out; it ends {end}"));
            } else if is_asked_for {
                notices.push(format!(
                    "{file} was not closed, as after a kill or in a copy of a running one; it ends {end}"
                ));
            }
        }
        let is_limited = self.limits.iter().any(|it| it.may_hide_a_change);
        self.narrator.summary.lock().may_lack_a_change |= !notices.is_empty() || is_limited || !is_whole;
        self.limits.iter().for_each(|it| self.narrator.notice(&it.words));
        notices.into_iter().chain(quiet).for_each(|it| self.narrator.notice(it));
        let finished = self.narrator.finish(printed.is_ok().then(|| self.coverage.for_page(is_whole)));
        printed.and(finished)?;
        let damaged = count(self.damaged_lines, "place");
        ensure!(self.damaged_lines == 0, "recording {file} is damaged in {damaged}; all else was read");
        if !is_whole {
            return Ok(());
        }
        self.narrator.report_unmatched();
        self.selection.finish()
    }

    /// Those that the period needs.
    fn segments(&self) -> Result<Recording> {
        let [since, until] =
            self.period.map(|it| (it != Timestamp::MIN && it != Timestamp::MAX).then(|| it.into()));
        let since = if self.args.at.is_some() { until } else { since };
        Ok(self.recording.between(since, until)?)
    }

    fn read(&mut self, reader: &mut Reader, stop: &mut Stop) -> Result<()> {
        let (mut progress, mut has_printed) = (Progress::new(), Instant::now());
        while let Some(record) = reader.next().transpose()?.filter(|_| !stop.is_asked()) {
            if matches!(record, Record::Run(_)) && self.args.view.until_synced && self.has_had_a_run {
                break;
            }
            if self.take(record, stop)? {
                has_printed = Instant::now();
            }
            if has_printed.elapsed() > Duration::from_secs(1) {
                progress.show(|| Some(format!("reading: {:.0}%", reader.progress()? * 100.0)));
            } else {
                progress.erase();
            }
        }
        progress.erase();
        Ok(())
    }

    /// Says whether it has printed anything.
    fn take(&mut self, record: Record, stop: &mut Stop) -> Result<bool> {
        let time = record.time().map(timestamp);
        if let Some(time) = time {
            self.coverage.pass(time);
            self.run.started.get_or_insert(time);
            self.has_had_a_run = true;
        }
        let counts_from = match record {
            Record::Run(_) => None,
            Record::Note(..) => time.max(self.run.started),
            _ => self.run.started,
        };
        let mut has_printed = false;
        if counts_from.is_none_or(|time| time <= self.period[1]) {
            let gone = self.inventory.observe(&record);
            has_printed = self.bury(gone, stop)?;
        }
        match record {
            Record::Run(resources) => {
                self.run = Run::default();
                self.coverage.start_run();
                self.selection.start_run();
                self.set_types(resources);
            }
            Record::Types(time, resources) => {
                self.set_types(resources);
                self.coverage.expect(self.run.types.iter().flatten(), timestamp(time));
            }
            Record::Note(time, position, note) => self.note(timestamp(time), position, &note),
            Record::Damaged(words) => self.damage(&words),
            // The first lists of several types lie among the changes of the quicker ones.
            Record::Pop(recorded) if self.args.view.until_synced && !recorded.initial => {}
            Record::Pop(recorded) => has_printed |= self.take_pop(recorded, stop)?,
        }
        Ok(has_printed)
    }

    fn set_types(&mut self, resources: Vec<Resource>) {
        self.resources.extend(resources.iter().map(|it| (full_name(it), it.clone())));
        self.selection.set_types(resources);
        self.run.types = self.selection.types();
        self.narrator.several_types = self.run.types.iter().flatten().collect::<HashSet<&String>>().len() > 1;
    }

    fn note(&mut self, time: Timestamp, position: usize, note: &Note) {
        if matches!(note, Note::SetAside { key } if !self.selection.may_want(position, key)) {
            return;
        }
        self.coverage.note(time, self.run.types.get(position).and_then(Option::as_ref), note);
        if let Note::Started { resumed, scope, undiscovered, .. } = note {
            (self.run.has_notes, self.run.is_resumed) = (true, *resumed);
            self.run.scope = RunScope::decode(scope).unwrap_or_default();
            self.coverage.expect(self.run.types.iter().flatten(), time);
            if time <= self.period[1] {
                if time <= self.period[0] || self.args.at.is_some() {
                    self.limits.clear();
                }
                self.limits.extend(self.asked.limits_of(&self.run.scope));
                self.limits.extend(self.asked.undiscovered(undiscovered));
            }
        }
    }

    fn damage(&mut self, words: &str) {
        self.coverage.damage();
        self.run.seen_since_damage = Some(HashSet::new());
        self.damaged_lines += 1;
        if self.damaged_lines <= MOST_DAMAGE_NOTICES {
            let after = self.coverage.end().map(|end| format!(" (after {end:.3})")).unwrap_or_default();
            self.narrator.notice(format!("{}: {words}{after}", self.args.file.display()));
        }
    }

    fn take_pop(&mut self, mut recorded: recording::Pop, stop: &mut Stop) -> Result<bool> {
        let [labels, fields] = &self.run.scope.selectors;
        for delta in recorded.deltas.iter_mut().filter(|it| it.kind == "Deleted" && !it.left) {
            delta.may_have_left.get_or_insert_with(|| can_be_left(labels, fields));
        }
        let mut has_printed = false;
        for pop in self.selection.take(recorded) {
            has_printed |= self.show(pop, stop)?;
        }
        Ok(has_printed)
    }

    fn show(&mut self, mut pop: Pop, stop: &mut Stop) -> Result<bool> {
        let resource = &self.selection.resources[pop.source];
        let id: Id = (full_name(resource), pop.key.clone());
        // `--at` masks only the objects that it prints.
        if !self.args.view.show_secrets && self.args.at.is_none() {
            self.masker.pop(&mut pop, resource);
        }
        // Without notes, only a tombstone or a hidden start shows that there was one.
        let shows_state = pop.changes.first().is_some_and(|first| first.tombstone || first.hidden);
        pop.follows_a_state = if self.run.has_notes { self.run.is_resumed } else { shows_state };
        self.allow_for_damage(&id, &mut pop);
        let (first_list, started) = (pop.first_list_length(), self.run.started.unwrap_or(pop.time));
        let mut is_news_of_a_pause = false;
        for (at, time) in pop.times().into_iter().enumerate() {
            // A slow consumer pops a first list late, and nothing is known of a run from before its start.
            let time = if at < first_list && !self.run.has_notes { started } else { time.max(started) };
            let change = &mut pop.changes[at];
            if change.kind == DeltaKind::Replaced && !self.args.view.emit_replaced {
                change.kind = DeltaKind::Sync;
            }
            if time > self.period[1] {
                change.hidden = true;
                continue;
            }
            if change.arrived.is_some() || change.outcome().is_none() {
                self.coverage.see(&id, time);
            }
            let before = self.inventory.apply(&id, change.outcome().cloned());
            let is_untold = at < first_list && (change.hidden || !pop.follows_a_state);
            let is_baseline = is_untold && matches!(before, Before::Unknown);
            let differs = match &before {
                Before::Earlier(old) => {
                    if mask::may_have_changed(old, &change.object) && (is_untold || self.net.is_some()) {
                        change.changed_values.push(UNKNOWN_VALUES.to_owned());
                    }
                    (old.uid(), old.resource_version())
                        != (change.object.uid(), change.object.resource_version())
                }
                Before::Nothing => true,
                Before::Live(_) | Before::Unknown => false,
            };
            // A restart prints its first list, but that is no answer to what has changed since.
            // A tombstone in that list has the earlier version too, and is news.
            let is_listed = at < first_list && change.outcome().is_some();
            let is_repeat = is_listed && matches!(before, Before::Earlier(_)) && !differs;
            change.hidden |= is_repeat && self.period[0] != Timestamp::MIN;
            let before = match before {
                Before::Live(object) | Before::Earlier(object) => Some(object),
                Before::Nothing | Before::Unknown => None,
            };
            if differs && is_untold && first_list == 1 {
                (is_news_of_a_pause, change.hidden, pop.previous) = (true, false, before.clone());
            }
            change.hidden |= time < self.period[0];
            self.say_breaks();
            if let Some(net) = self.net.as_mut().filter(|_| time >= self.period[0] && !is_baseline) {
                net.add(id.clone(), before, Change { arrived: Some(time), ..change.clone() })?;
            }
        }
        pop.follows_a_state |= is_news_of_a_pause;
        if self.args.view.watch_only && !is_news_of_a_pause {
            pop.hide_first_list();
        }
        self.tell_now(&id.0, &pop, stop)
    }

    /// A lost line may have been this object's last change, or its place in the first list.
    fn allow_for_damage(&mut self, id: &Id, pop: &mut Pop) {
        let Some((seen, first)) = self.run.seen_since_damage.as_mut().zip(pop.changes.first_mut()) else {
            return;
        };
        if seen.insert(id.clone()) {
            first.is_net = true;
            if first.is_listed() && pop.previous.is_none() && !pop.initial {
                (pop.initial, pop.follows_a_state) = (true, false);
            }
        }
    }

    /// Tells of the objects that went between two runs.
    fn bury(&mut self, gone: Vec<(Id, Object)>, stop: &mut Stop) -> Result<bool> {
        self.say_breaks();
        let Some(time) = self.run.started.filter(|it| *it >= self.period[0]) else { return Ok(false) };
        let mut has_printed = false;
        for (id, last) in gone {
            let RunScope { selectors: [labels, fields], children, .. } = &self.run.scope;
            let left = self.selection.keeps_out(&id, last.uid());
            let may_have_left = !left && (*children || can_be_left(labels, fields));
            let change =
                Change { left, may_have_left, arrived: Some(time), ..Change::tombstone(last.clone()) };
            if let Some(net) = &mut self.net {
                net.add(id.clone(), Some(last.clone()), change.clone())?;
            }
            let (key, previous, changes) = (id.1, Some(last), vec![change]);
            let pop =
                Pop { time, key, initial: true, follows_a_state: true, previous, changes, ..Pop::default() };
            has_printed |= self.tell_now(&id.0, &pop, stop)?;
        }
        Ok(has_printed)
    }

    fn say_breaks(&mut self) {
        for (time, why) in self.inventory.take_breaks() {
            let time = timestamp(time);
            let words = match why {
                Break::Scope => "has another namespace, selector or shard".to_owned(),
                Break::Cluster => "is of another cluster, or of a restored one".to_owned(),
                Break::Damage => "may select other objects".to_owned(),
                Break::Unproven(_) if self.args.at.is_some() || time < self.period[0] => continue,
                Break::Unproven(lacking) => {
                    format!(
                        "lacks {}, which may mean a delete or another cluster",
                        count(lacking as u64, "object")
                    )
                }
            };
            self.net.iter_mut().filter(|_| why == Break::Cluster).for_each(NetChanges::close);
            self.narrator.summary.lock().may_lack_a_change |= time >= self.period[0];
            self.narrator.notice(format!("from {time:.3} on, the recording {words}"));
        }
    }

    /// `--at` and `--net` print only at the end.
    fn tell_now(&self, type_name: &str, pop: &Pop, stop: &mut Stop) -> Result<bool> {
        if self.args.at.is_some() || self.args.net { Ok(false) } else { self.tell(type_name, pop, stop) }
    }

    fn tell(&self, type_name: &str, pop: &Pop, stop: &mut Stop) -> Result<bool> {
        let resource = &self.resources[type_name];
        let mut steps = self.narrator.steps(pop, resource);
        steps.retain(|step| !self.args.net || !step.is_noise());
        let has_printed = self.narrator.tell(pop, resource, steps)?;
        if let Some(delay) = self.args.view.pop_delay.filter(|_| pop.shown().next().is_some()) {
            stop.sleep(delay);
        }
        Ok(has_printed)
    }

    fn print_end(&mut self, stop: &mut Stop) -> Result<()> {
        let gone = self.inventory.end_run();
        self.bury(gone, stop)?;
        stderr::flush();
        let view = &self.args.view;
        if self.args.at.is_some() {
            let mask = |((name, _), object): (Id, Object)| match view.show_secrets {
                true => object,
                false => self.masker.object(&object, is_secret(&self.resources[&name])),
            };
            let (objects, format) =
                (std::mem::take(&mut self.inventory).into_objects(), view.output.unwrap_or(Format::Yaml));
            if self.args.restore {
                return restore::print(
                    objects.map(|(id, object)| (id.clone(), mask((id, object)))).collect(),
                    format,
                );
            }
            return print_list(
                objects.map(mask).map(secrets::guard_against_apply),
                format,
                view.show_managed_fields,
            );
        }
        for changed in self.net.take().unwrap_or_default().into_pops() {
            let (name, pop) = changed?;
            self.tell(&name, &pop, stop)?;
        }
        Ok(())
    }
}
