//! `--record`: writes one run into whatever file the path leads to.
//!
//! Before each write, once a second and at SIGHUP, it looks whether the file is full under `--keep`, or was removed,
//! renamed or truncated. It then begins the run again in the new file, with a snapshot of the objects as they are, so
//! that each file stands by itself.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Once};
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use kube_informer::DeltaKind;
use kube_informer_recording::{self as recording, ClusterId, Keep, Note, Record, Resource, Rotation, Writer};
use parking_lot::Mutex;
use serde_json::value::RawValue;
use tokio::signal::unix::{Signal, SignalKind, signal};

use super::earlier::EarlierMasks;
use crate::stderr::say;
use crate::stop::Stop;
use crate::timeline::mask::Masker;
use crate::timeline::object::Object;
use crate::timeline::pop::{Change, Pop};
use crate::timeline::record::to_recorded;
use crate::types::is_secret;

const CHECK_EVERY: Duration = Duration::from_secs(1);
/// How long a record may wait to be compressed. With the half second that it may wait for Secrets, that is under one.
pub(super) const FLUSH_EVERY: Duration = Duration::from_millis(400);
/// How long logrotate may take to make the new file and hand it over. The changes wait in their queues.
const REOPEN_TIMEOUT: Duration = Duration::from_secs(5);

/// A type's position, and a key.
type Id = (usize, String);

/// What a run says of itself. [`Note::Started`] explains the fields.
#[derive(Clone)]
pub(super) struct Start {
    pub(super) cluster: ClusterId,
    pub(super) scope: String,
    pub(super) resumed: bool,
    pub(super) undiscovered: Vec<String>,
}

pub(super) struct Recorder {
    writer: Arc<Mutex<Writer>>,
    path: PathBuf,
    hangup: Signal,
    masker: Option<Arc<Masker>>,
    earlier: EarlierMasks,
    /// With the rest, all that a new file has to begin with.
    start: Start,
    types: Vec<Resource>,
    objects: BTreeMap<Id, Object>,
    set_aside: BTreeSet<Id>,
    listed: BTreeSet<usize>,
    stale: BTreeSet<usize>,
}

impl Recorder {
    /// Takes over SIGHUP. There is no masker with `--show-secrets`.
    pub(super) fn open(path: &Path, keep: Keep, start: Start, masker: Option<Arc<Masker>>) -> Result<Self> {
        let (types, objects, set_aside, listed, stale) = Default::default();
        let recorder = Self {
            hangup: signal(SignalKind::hangup())?,
            earlier: EarlierMasks::at(path),
            writer: Arc::new(Mutex::new(Writer::append_within(path, &start.cluster, keep)?)),
            path: path.to_owned(),
            masker,
            start,
            types,
            objects,
            set_aside,
            listed,
            stale,
        };
        recorder.make_private(&recorder.writer.lock())?;
        // On a thread, since the consumer can wait long for the Secrets. The next write reports a failure.
        let writer = Arc::downgrade(&recorder.writer);
        std::thread::Builder::new().name("flusher".into()).spawn(move || {
            while let Some(_outcome) = writer.upgrade().map(|it| it.lock().flush()) {
                std::thread::sleep(FLUSH_EVERY);
            }
        })?;
        Ok(recorder)
    }

    /// Records what a run that was killed had held, since the Secrets that it waited for may exist by now. `false` if
    /// the stop came before they were listed: then this run must record nothing.
    pub(super) fn take_over(&self, stop: &mut Stop) -> Result<bool> {
        let left = self.writer.lock().take_left_held();
        if !left.is_empty() && self.masker.as_ref().is_some_and(|masker| !masker.barrier.wait_for_list(stop))
        {
            return Ok(false);
        }
        for mut pop in left {
            if let Some(masker) = &self.masker {
                pop.deltas.iter_mut().try_for_each(|delta| mask_again(delta, masker))?;
            }
            self.writer.lock().write(&Record::Pop(pop))?;
        }
        self.hold(&[]);
        Ok(true)
    }

    /// Before a Pop is masked, tells the masker what an earlier run has masked in its object.
    pub(super) fn inherit_masks(&mut self, pop: &Pop) {
        if let (Some(masker), Some(first)) = (&self.masker, pop.changes.first())
            && let Some(earlier) = self.earlier.take(first.object.uid())
        {
            masker.inherit(&earlier, &first.object, is_secret(&self.types[pop.source]));
        }
    }

    /// All of them. The first call begins the run.
    pub(super) fn set_types(&mut self, types: Vec<Resource>) -> Result<()> {
        self.follow()?;
        if std::mem::replace(&mut self.types, types).is_empty() {
            let mut writer = self.writer.lock();
            self.begin(SystemTime::now(), |record| Ok(writer.write(record)?))?;
            return Ok(writer.flush()?);
        }
        Ok(self.writer.lock().write(&Record::Types(SystemTime::now(), self.types.clone()))?)
    }

    pub(super) fn note(&mut self, time: SystemTime, at: usize, note: Note) -> Result<()> {
        self.follow()?;
        match &note {
            Note::Listed => _ = (self.listed.insert(at), self.stale.remove(&at)),
            Note::Stale => _ = self.stale.insert(at),
            Note::Live => _ = self.stale.remove(&at),
            Note::SetAside { key } => _ = self.set_aside.insert((at, key.clone())),
            _ => {}
        }
        let (mut writer, is_last) = (self.writer.lock(), note == Note::Stopped);
        writer.write(&Record::Note(time, at, note))?;
        if is_last {
            writer.close()?;
            writer.take_notices().into_iter().for_each(say);
        }
        Ok(())
    }

    /// Gives the size of its objects.
    pub(super) fn pop(&mut self, pop: &Pop) -> Result<usize> {
        self.follow()?;
        self.rotate_if_full(pop.time.into())?;
        let id: Id = (pop.source, pop.key.clone());
        if pop.changes.iter().any(|change| change.arrived.is_some() || change.outcome().is_none()) {
            self.set_aside.remove(&id);
        }
        match pop.changes.last().map(Change::outcome) {
            Some(Some(object)) => _ = self.objects.insert(id, object.clone()),
            Some(None) => _ = self.objects.remove(&id),
            None => {}
        }
        let recorded = to_recorded(pop)?;
        let size = recorded.deltas.iter().map(|delta| delta.object.get().len()).sum();
        self.writer.lock().write(&Record::Pop(recorded))?;
        Ok(size)
    }

    /// Saves, in case of a kill, the Pops that wait to be recorded.
    pub(super) fn hold(&self, drafts: &[&recording::Pop]) {
        static NOTICE: Once = Once::new();
        if let Err(error) = self.writer.lock().hold(drafts) {
            NOTICE.call_once(|| {
                say(format!("{error}; a kill during a kubectl apply may cost more than a second"))
            });
        }
    }

    /// Ends when it is time to [`check`](Self::check).
    pub(super) async fn check_is_due(&mut self) {
        let _ = tokio::time::timeout(CHECK_EVERY, self.hangup.recv()).await;
    }

    /// What has to be done even while nothing changes. `next` is the first Pop that waits to be recorded.
    pub(super) fn check(&mut self, next: Option<&Pop>) -> Result<()> {
        self.follow()?;
        self.rotate_if_full(next.map_or_else(SystemTime::now, |pop| pop.time.into()))?;
        Ok(self.writer.lock().flush()?)
    }

    /// All up to `time` has been recorded. A later one would claim the changes that still wait for the Secrets.
    fn rotate_if_full(&self, time: SystemTime) -> Result<()> {
        let mut writer = self.writer.lock();
        if !self.types.is_empty() && writer.is_segment_full(time) {
            writer.next_segment(time, |writer| self.write_snapshot(writer, time))?;
        }
        writer.take_notices().into_iter().for_each(say);
        Ok(())
    }

    /// Goes on in a new file, if another program has rotated the old one.
    fn follow(&self) -> Result<()> {
        let mut writer = self.writer.lock();
        writer.rotation().map_or(Ok(()), |rotation| self.reopen(&mut writer, rotation))
    }

    fn reopen(&self, writer: &mut Writer, rotation: Rotation) -> Result<()> {
        let (now, deadline) = (SystemTime::now(), Instant::now() + REOPEN_TIMEOUT);
        if rotation == Rotation::Moved && !self.types.is_empty() {
            // The old file may have been moved because its disk is full.
            let _ = writer.write_for_rotation(&Record::Note(now, 0, Note::Stopped));
        }
        while let Err(error) = writer.reopen() {
            if Instant::now() >= deadline {
                return Err(anyhow::Error::new(error).context("cannot go on after a rotation"));
            }
            std::thread::sleep(Duration::from_millis(100));
        }
        self.make_private(writer)?;
        if !self.types.is_empty() {
            self.write_snapshot(writer, now)?;
            writer.flush()?;
        }
        let what = if rotation == Rotation::Moved { "moved or removed" } else { "truncated" };
        let (now, path) = (jiff::Timestamp::now(), self.path.display());
        say(format!("{now:.0} {path} was {what}; the recording begins there again"));
        Ok(())
    }

    fn write_snapshot(&self, writer: &mut Writer, time: SystemTime) -> Result<()> {
        self.begin(time, |record| Ok(writer.write_for_rotation(record)?))
    }

    fn begin(&self, time: SystemTime, mut write: impl FnMut(&Record) -> Result<()>) -> Result<()> {
        write(&Record::Run(self.types.clone()))?;
        let Start { cluster, scope, resumed, mut undiscovered } = self.start.clone();
        undiscovered
            .retain(|name| !self.types.iter().any(|it| *name == format!("{}/{}", it.group, it.version)));
        let masked = self.masker.is_some();
        let started = Note::Started { scope, resumed, cluster: Some(cluster), undiscovered, masked };
        write(&Record::Note(time, 0, started))?;
        for ((source, key), object) in &self.objects {
            // Once more, for the Secrets that have come since.
            let object = match &self.masker {
                Some(masker) => masker.object(object, is_secret(&self.types[*source])),
                None => object.clone(),
            };
            let changes = vec![Change { hidden: true, ..Change::new(DeltaKind::Replaced, object) }];
            let (time, source, key) = (time.try_into()?, *source, key.clone());
            let pop = Pop { time, source, key, initial: true, changes, ..Pop::default() };
            write(&Record::Pop(to_recorded(&pop)?))?;
        }
        let set_aside = self.set_aside.iter().map(|(at, key)| (*at, Note::SetAside { key: key.clone() }));
        let listed = self.listed.iter().map(|at| (*at, Note::Listed));
        for (at, note) in set_aside.chain(listed).chain(self.stale.iter().map(|at| (*at, Note::Stale))) {
            write(&Record::Note(time, at, note))?;
        }
        Ok(())
    }

    fn make_private(&self, writer: &Writer) -> Result<()> {
        match writer.make_private() {
            Ok(true) => {
                say(format!("{} was open to other users, and now has mode 0600", self.path.display()))
            }
            Ok(false) => {}
            Err(error) if self.masker.is_none() => return Err(error.into()),
            // It belongs to another user, who has chosen to share it.
            Err(error) => say(error.to_string()),
        }
        Ok(())
    }
}

fn mask_again(delta: &mut recording::Delta, masker: &Masker) -> Result<()> {
    let object = Object::from_json(delta.object.get().to_owned(), delta.masked);
    let value = object.value();
    let object = masker.object(&object, value["apiVersion"] == "v1" && value["kind"] == "Secret");
    (delta.object, delta.masked) = (RawValue::from_string(object.json(true))?, object.is_masked());
    Ok(())
}
