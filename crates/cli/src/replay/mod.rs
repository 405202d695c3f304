//! `replay`: a recording through the filters and outputs of `watch`.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use anyhow::Result;
use kube_informer::DeltaKind;
use kube_informer_recording::{Reader, Record, Resource};
use parking_lot::Mutex;

use crate::{
    args::{Connection, Replay, Target},
    render::{Printer, summary::Summary},
    selector::Selector,
    stderr::say,
    stdout::print,
    stop::{self, Stop, Worker},
    timeline::{
        mask,
        object::{Object, stack_for},
        pop::Pop,
        record::from_recorded,
    },
    types::{Catalog, CatalogEntry, full_name, is_secret},
};

pub(crate) async fn run(args: Replay, connection: Connection) -> Result<()> {
    let signalled = stop::signalled()?;
    let view = &args.view;
    let targets = view.targets(&args.targets)?;
    let [labels, fields] = [&view.selector, &view.field_selector].map(|it| it.as_deref().unwrap_or_default());
    let (time_is_up, stack) = (stop::after(view.run_for), stack_for(view.max_depth));
    let summary = Arc::new(Mutex::new(Summary::default()));
    let player = Player {
        selector: Selector::parse(labels, fields)?,
        namespace: connection.namespace.filter(|name| !name.is_empty() && !view.all_namespaces),
        printer: Printer::new(view),
        summary: summary.clone(),
        known: HashMap::new(),
        fields_never_seen: None,
        targets,
        args,
    };
    let asked_to_stop = async {
        tokio::select! {
            () = signalled => Ok(()),
            () = time_is_up => Ok(()),
        }
    };
    Worker::spawn(stack, |stop| player.play(stop))?.run_until(asked_to_stop).await?;
    summary.lock().lines(None).into_iter().for_each(say);
    Ok(())
}

struct Player {
    args: Replay,
    targets: Vec<Target>,
    namespace: Option<String>,
    selector: Selector,
    printer: Printer,
    summary: Arc<Mutex<Summary>>,
    /// The selected objects of the current run.
    known: HashMap<(usize, String), Object>,
    fields_never_seen: Option<Vec<String>>,
}

impl Player {
    fn play(mut self, mut stop: Stop) -> Result<()> {
        let mut reader = Reader::open(&self.args.file)?;
        let mut resources = Vec::new();
        let mut wanted = Vec::new();
        // A type may be missing from one run and present in the next, so this is an error only at the end.
        let mut unresolved: HashMap<usize, Option<anyhow::Error>> = HashMap::new();
        for record in reader.by_ref() {
            match record? {
                _ if stop.is_asked() => return Ok(()),
                Record::Run(_) if self.args.view.until_synced && !resources.is_empty() => break,
                Record::Run(run) => {
                    wanted = self.start_run(&run, &mut unresolved);
                    resources = run;
                }
                // The first lists of several types lie among the changes of the quicker ones.
                Record::Pop(pop) if self.args.view.until_synced && !pop.initial => {}
                Record::Pop(pop) => {
                    let resource = &resources[pop.resource];
                    let (namespace, name) = pop.key.split_once('/').unwrap_or(("", &pop.key));
                    let is_wanted = |(it, only): &(String, Option<String>)| {
                        *it == full_name(resource) && only.as_ref().is_none_or(|only| only == name)
                    };
                    if wanted.iter().any(is_wanted)
                        && (!resource.namespaced
                            || self.namespace.as_ref().is_none_or(|only| only == namespace))
                    {
                        self.show(from_recorded(pop, self.args.view.max_depth), resource, &mut stop)?;
                    }
                }
            }
        }
        if reader.is_cut_off() {
            say(format!("{}: its last record is cut off, and was left out", self.args.file.display()));
        }
        for field in self.fields_never_seen.unwrap_or_default() {
            say(format!("no recorded object has the field {field}"));
        }
        unresolved.into_values().flatten().next().map_or(Ok(()), Err)
    }

    /// The types of a run that are wanted, each with its one wanted name.
    fn start_run(
        &mut self,
        run: &[Resource],
        unresolved: &mut HashMap<usize, Option<anyhow::Error>>,
    ) -> Vec<(String, Option<String>)> {
        let entry = |it: &Resource| CatalogEntry {
            resource: it.clone(),
            categories: vec!["all".into()],
            watchable: true,
        };
        let catalog = Catalog { entries: run.iter().map(entry).collect(), unavailable: Vec::new() };
        let everything = [Target { type_name: "all".into(), name: None }];
        let mut wanted = Vec::new();
        for (at, target) in
            (if self.targets.is_empty() { &everything[..] } else { &self.targets }).iter().enumerate()
        {
            match catalog.resolve(&target.type_name, "the recording") {
                Ok(found) => {
                    wanted.extend(found.iter().map(|it| (full_name(it), target.name.clone())));
                    unresolved.insert(at, None);
                }
                Err(error) => _ = unresolved.entry(at).or_insert(Some(error)),
            }
        }
        self.printer.several_types = wanted.iter().map(|(it, _)| it).collect::<HashSet<_>>().len() > 1;
        self.known.clear();
        wanted
    }

    fn show(&mut self, mut pop: Pop, resource: &Resource, stop: &mut Stop) -> Result<()> {
        let id = (pop.source, pop.key.clone());
        pop.previous = self.known.remove(&id);
        if !self.selector.is_empty() {
            self.select(&mut pop);
        }
        let now = pop.changes.last().map_or(pop.previous.as_ref(), |change| change.outcome());
        self.known.extend(now.map(|object| (id, object.clone())));

        let view = &self.args.view;
        if is_secret(resource) && !view.show_secrets {
            mask::pop(&mut pop);
        }
        if view.watch_only {
            pop.hide_first_list();
        }
        for change in
            pop.changes.iter_mut().filter(|it| it.kind == DeltaKind::Replaced && !view.emit_replaced)
        {
            change.kind = DeltaKind::Sync;
        }
        print(&self.printer.render(&pop, resource))?;
        self.summary.lock().add(&pop, resource);
        if let Some(delay) = view.pop_delay.filter(|_| pop.shown().next().is_some()) {
            stop.sleep(delay);
        }
        Ok(())
    }

    /// As on a server, an object that comes into the selection is added and one that leaves it is deleted.
    fn select(&mut self, pop: &mut Pop) {
        let mut held = pop.previous.clone();
        pop.changes.retain_mut(|change| {
            let value = change.object.value();
            let absent = self.selector.absent_fields(&value);
            self.fields_never_seen
                .get_or_insert_with(|| absent.clone())
                .retain(|field| absent.contains(field));
            match (self.selector.matches(&value), held.take()) {
                (true, None) if change.kind == DeltaKind::Updated => change.kind = DeltaKind::Added,
                (true, _) => {}
                (false, Some(last)) => {
                    change.tombstone |= change.is_listed();
                    (change.kind, change.object) = (DeltaKind::Deleted, last);
                    change.changed_values.clear();
                }
                (false, None) => return false,
            }
            held = change.outcome().cloned();
            true
        });
    }
}
