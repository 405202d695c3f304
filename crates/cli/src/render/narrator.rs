//! Tells each Pop in the chosen format, for `watch` and `replay` alike.

use std::sync::Arc;

use anyhow::Result;
use jiff::Timestamp;
use kube_informer::DeltaKind;
use kube_informer_recording::Resource;
use parking_lot::Mutex;
use xxhash_rust::xxh3::xxh3_64;

use super::fold::Folder;
use super::html::{Coverage, Page};
use super::summary::Summary;
use super::{brief, change, json, pop_lines};
use crate::args::{Format, Replay, View};
use crate::field_path::FieldPath;
use crate::stderr::say;
use crate::stdout::print;
use crate::text::Colours;
use crate::timeline::pop::Pop;
use crate::timeline::shown::ShownFields;
use crate::timeline::step::{ChangeFilter, Step};

pub(crate) struct Narrator {
    format: Format,
    paint: Colours,
    change_filter: ChangeFilter,
    show_noise: bool,
    show_managed_fields: bool,
    /// Whether the output can leave out a part of a change.
    pub(crate) narrows_fields: bool,
    /// Whether a `POP` line must say which type it is about.
    pub(crate) several_types: bool,
    /// The day whose lines in `-o brief` need no date: that on which a watch began, or a replay's only one.
    pub(crate) undated_day: Option<jiff::civil::Date>,
    /// The paths of `--focus` and `--ignore` that no object has had yet.
    unmatched: Mutex<Vec<(FieldPath, ShownFields)>>,
    /// The names of `--by` and `--not-by` that no change has had yet.
    unknown_writers: Mutex<Vec<String>>,
    pub(crate) summary: Arc<Mutex<Summary>>,
    /// Those that it has had a Pop of.
    types: Mutex<Vec<Resource>>,
    /// Only a replay folds, since a watch must print each change when it comes.
    folder: Option<Mutex<Folder>>,
    page: Option<Mutex<Page>>,
}

impl Narrator {
    pub(crate) fn new(view: &View) -> Self {
        let fields = ShownFields::new(&view.focus, &view.ignore, view.show_noise, view.show_managed_fields);
        let change_filter = ChangeFilter { fields, by: view.by.clone(), not_by: view.not_by.clone() };
        let alone =
            |path: &FieldPath| (path.clone(), ShownFields::new(std::slice::from_ref(path), &[], true, true));
        let unmatched: Vec<(FieldPath, ShownFields)> =
            view.focus.iter().chain(&view.ignore).map(alone).collect();
        let format = view.format();
        Self {
            format,
            paint: Colours::for_stdout(view.color),
            narrows_fields: change_filter.selects_writers()
                || (matches!(format, Format::Diff | Format::Brief) && !unmatched.is_empty()),
            change_filter,
            show_noise: view.show_noise,
            show_managed_fields: view.show_managed_fields,
            several_types: false,
            undated_day: Some(jiff::tz::Offset::UTC.to_datetime(jiff::Timestamp::now()).date()),
            unmatched: Mutex::new(unmatched),
            unknown_writers: Mutex::new([&view.by[..], &view.not_by].concat()),
            summary: Arc::default(),
            types: Mutex::default(),
            folder: None,
            page: None,
        }
    }

    /// Makes it hold back what it can tell better later. [`Self::finish`] prints that.
    pub(crate) fn for_replay(
        mut self,
        args: &Replay,
        namespace: Option<&str>,
        period: [Timestamp; 2],
    ) -> Result<Self> {
        self.folder = (self.format == Format::Brief && !self.show_noise).then(Mutex::default);
        if self.format == Format::Html {
            self.page = Some(Mutex::new(Page::new(args, namespace, period)?));
        }
        Ok(self)
    }

    /// Says what the recording could not see. A page says it too.
    pub(crate) fn notice(&self, words: impl Into<String>) {
        let words = words.into();
        self.page.iter().for_each(|page| page.lock().notice(&words));
        say(words);
    }

    /// After an error there is no `coverage`, and then no page.
    pub(crate) fn finish(&mut self, coverage: Option<Coverage>) -> Result<()> {
        if let Some(folder) = self.folder.take() {
            print(&folder.into_inner().release(Timestamp::MAX))?;
        }
        let Some((page, coverage)) = self.page.take().zip(coverage) else { return Ok(()) };
        let html = page.into_inner().finish(&self.summary.lock(), coverage)?;
        print(&html)
    }

    pub(crate) fn steps<'a>(&'a self, pop: &'a Pop, resource: &Resource) -> Vec<Step<'a>> {
        let mut unmatched = self.unmatched.lock();
        for change in &pop.changes {
            if !unmatched.is_empty() {
                let object = change.object.value();
                unmatched.retain(|(_, fields)| !fields.root().finds(&object));
            }
        }
        Step::all(pop, Some(resource), &self.change_filter)
    }

    /// Whether it gets any output.
    pub(crate) fn prints(&self, step: &Step<'_>) -> bool {
        let hides_noise = match self.format {
            Format::Diff => step.change.kind != DeltaKind::Sync,
            format => matches!(format, Format::Brief | Format::Html),
        };
        step.is_wanted() && !(hides_noise && !self.show_noise && step.is_noise())
    }

    /// Says whether it has printed anything.
    pub(crate) fn tell(&self, pop: &Pop, resource: &Resource, mut steps: Vec<Step<'_>>) -> Result<bool> {
        let has_written = |name: &String| steps.iter().any(|step| step.all_writers().contains(name));
        self.unknown_writers.lock().retain(|name| !has_written(name));
        steps.retain(Step::is_wanted);
        let findings = self.summary.lock().add(pop, resource, &steps);
        let printed = steps.into_iter().zip(findings.loops).filter(|(step, _)| self.prints(step));
        let (steps, loops): (Vec<Step<'_>>, Vec<Option<u64>>) = printed.unzip();
        if let Some(page) = &self.page {
            page.lock().add(pop, resource, &steps)?;
        }
        let (key, paint) = (&pop.key, self.paint);
        let text: String = match self.format {
            _ if steps.is_empty() => String::new(),
            Format::Pop | Format::Yaml => {
                pop_lines(key, &steps, self.several_types.then_some(resource), paint)
            }
            Format::Json => json::line(pop, resource, &steps, self.show_managed_fields),
            Format::Brief => steps
                .iter()
                .zip(loops)
                .map(|(step, of_loop)| self.brief(key, resource, step, of_loop))
                .collect(),
            Format::Html => String::new(),
            Format::Diff => steps.iter().map(|step| change::section(key, resource, step, paint)).collect(),
        };
        if !text.is_empty() {
            print(&text)?;
        }
        let is_news = |step: &Step<'_>| !step.is_repeat() && (!step.is_first_list || step.follows_a_state);
        self.summary.lock().has_printed_a_change |= steps.iter().any(is_news);
        findings.news.into_iter().for_each(say);
        Ok(!text.is_empty())
    }

    fn brief(&self, key: &str, resource: &Resource, step: &Step<'_>, of_loop: Option<u64>) -> String {
        let mut types = self.types.lock();
        if !types.contains(resource) {
            types.push(resource.clone());
        }
        let line = brief::date(step, self.undated_day, self.paint)
            + &brief::line(key, resource, step, &types, self.paint);
        let Some(folder) = &self.folder else { return line };
        let of_event = step.is_event_again().then(|| xxh3_64(key.as_bytes()));
        folder.lock().add(step.time, line, of_loop.or(of_event))
    }

    /// At the end, since a manager need not own anything before its first write.
    pub(crate) fn report_unmatched(&self) {
        self.report_unmatched_paths();
        for name in self.unknown_writers.lock().drain(..) {
            say(format!("no change is known to be by {name}"));
        }
    }

    /// Says it once for each path.
    pub(crate) fn report_unmatched_paths(&self) {
        for (path, _) in self.unmatched.lock().drain(..) {
            say(format!("the path {path} has matched nothing in any object"));
        }
    }
}
