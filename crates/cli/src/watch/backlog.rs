//! What has been recorded and not printed yet. Adding to it never waits for the output.
//!
//! A few megabytes wait in memory. The rest waits compressed in a file without a name, which goes with the process.

use std::{
    collections::VecDeque,
    fs::File,
    io::{self, BufRead, BufReader, Seek, Write},
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, ensure};
use kube_informer::DeltaKind;
use kube_informer_recording::{self as recording, Resource};
use parking_lot::{Condvar, Mutex};
use serde::{Deserialize, Serialize};

use crate::{
    stderr::say,
    timeline::{
        pop::{Change, Pop},
        record::{from_recorded, to_recorded},
    },
};

/// In bytes of JSON.
const MOST_IN_MEMORY: usize = 4 << 20;
/// After compression. Beyond this the output is given up, since the recording needs the disk.
const MOST_ON_DISK: u64 = 1 << 30;

/// One piece of work for the printer.
#[derive(Serialize, Deserialize)]
pub(super) enum Job<P = Pop> {
    /// All of them. Each keeps its position.
    Types(Vec<Resource>),
    Pops(Vec<P>),
    /// The first lists are complete.
    Synced {
        has_objects: bool,
    },
}

enum Entry {
    InMemory(Job, usize),
    /// A line for each job.
    OnDisk(zstd::Encoder<'static, File>),
    Failed(anyhow::Error),
}

#[derive(Default)]
struct Queue {
    entries: VecDeque<Entry>,
    bytes_in_memory: usize,
    is_closed: bool,
}

#[derive(Default)]
struct Shared {
    queue: Mutex<Queue>,
    changed: Condvar,
}

/// The recorder's end. Dropping it lets the other one run out.
pub(super) struct Sender {
    shared: Arc<Shared>,
    folder: PathBuf,
}

/// The printer's end.
pub(super) struct Receiver {
    shared: Arc<Shared>,
    file: Option<Box<dyn BufRead + Send>>,
}

/// The file lies beside the recording, since the folder for temporary files is often in memory.
pub(super) fn beside(recording: &Path) -> (Sender, Receiver) {
    let (shared, mut folder) = (Arc::<Shared>::default(), recording.canonicalize().unwrap_or_default());
    if !(folder.is_file() && folder.pop()) {
        folder = std::env::temp_dir();
    }
    (Sender { shared: shared.clone(), folder }, Receiver { shared, file: None })
}

impl Sender {
    /// `size` is that of the job's objects.
    pub(super) fn send(&self, job: Job, size: usize) {
        let (mut queue, size) = (self.shared.queue.lock(), size + size_of::<Pop>());
        if queue.is_closed {
            return;
        }
        let is_spilling = matches!(queue.entries.back(), Some(Entry::OnDisk(_)));
        if !is_spilling && queue.bytes_in_memory < MOST_IN_MEMORY {
            queue.bytes_in_memory += size;
            queue.entries.push_back(Entry::InMemory(job, size));
        } else if let Err(error) = self.spill(&mut queue.entries, job) {
            let error =
                error.context("the output fell too far behind, and the rest is only in the recording");
            say(format!("{error:#}"));
            queue.entries.pop_back_if(|last| matches!(last, Entry::OnDisk(_)));
            queue.entries.push_back(Entry::Failed(error));
            queue.is_closed = true;
        }
        self.shared.changed.notify_one();
    }

    fn spill(&self, entries: &mut VecDeque<Entry>, job: Job) -> Result<()> {
        if !matches!(entries.back(), Some(Entry::OnDisk(_))) {
            // A recording can be writable in a folder that is not.
            let file = tempfile::tempfile_in(&self.folder).or_else(|_| tempfile::tempfile())?;
            entries.push_back(Entry::OnDisk(zstd::Encoder::new(file, 1)?));
        }
        if let Some(Entry::OnDisk(file)) = entries.back_mut() {
            let mut line = serde_json::to_vec(&job.try_map(Stored::new)?)?;
            line.push(b'\n');
            file.write_all(&line)?;
            ensure!(file.get_ref().metadata()?.len() < MOST_ON_DISK, "1 GiB of it was waiting on disk");
        }
        Ok(())
    }
}

impl Drop for Sender {
    fn drop(&mut self) {
        self.shared.queue.lock().is_closed = true;
        self.shared.changed.notify_one();
    }
}

impl Receiver {
    /// Waits for the next job. `None` when there will be no more.
    pub(super) fn receive(&mut self) -> Result<Option<Job>> {
        const UNREADABLE: &str = "cannot read back the output that waited on disk";
        loop {
            if let Some(job) = self.read().context(UNREADABLE)? {
                return Ok(Some(job));
            }
            let mut queue = self.shared.queue.lock();
            self.shared.changed.wait_while(&mut queue, |it| it.entries.is_empty() && !it.is_closed);
            match queue.entries.pop_front() {
                Some(Entry::InMemory(job, size)) => {
                    queue.bytes_in_memory -= size;
                    return Ok(Some(job));
                }
                Some(Entry::OnDisk(file)) => self.file = Some(reopen(file).context(UNREADABLE)?),
                Some(Entry::Failed(error)) => return Err(error),
                None => return Ok(None),
            }
        }
    }

    fn read(&mut self) -> Result<Option<Job>> {
        let (Some(file), mut line) = (&mut self.file, Vec::new()) else { return Ok(None) };
        if file.read_until(b'\n', &mut line)? == 0 {
            self.file = None;
            return Ok(None);
        }
        serde_json::from_slice::<Job<Stored>>(&line)?.try_map(|stored| Ok(stored.into_pop())).map(Some)
    }
}

fn reopen(written: zstd::Encoder<'static, File>) -> io::Result<Box<dyn BufRead + Send>> {
    let mut file = written.finish()?;
    file.rewind()?;
    Ok(Box::new(BufReader::new(zstd::Decoder::new(file)?)))
}

impl<P> Job<P> {
    fn try_map<Q>(self, convert: impl Fn(P) -> Result<Q>) -> Result<Job<Q>> {
        Ok(match self {
            Self::Types(types) => Job::Types(types),
            Self::Pops(pops) => Job::Pops(pops.into_iter().map(convert).collect::<Result<_>>()?),
            Self::Synced { has_objects } => Job::Synced { has_objects },
        })
    }
}

/// A Pop as a recording has it, and what a recording leaves to its other lines.
#[derive(Serialize, Deserialize)]
struct Stored {
    pop: recording::Pop,
    begins_with_previous: bool,
    follows_a_state: bool,
}

impl Stored {
    fn new(mut pop: Pop) -> Result<Self> {
        let previous = pop.previous.take().map(|object| Change::new(DeltaKind::Replaced, object));
        let begins_with_previous = previous.is_some();
        pop.changes.splice(..0, previous);
        Ok(Self { pop: to_recorded(&pop)?, begins_with_previous, follows_a_state: pop.follows_a_state })
    }

    fn into_pop(self) -> Pop {
        // The Reflectors have applied the limit.
        let mut pop = Pop { follows_a_state: self.follows_a_state, ..from_recorded(self.pop, usize::MAX) };
        if self.begins_with_previous && !pop.changes.is_empty() {
            pop.previous = Some(pop.changes.remove(0).object);
        }
        pop
    }
}

#[test]
fn memory_holds_only_the_start_of_a_backlog_and_all_comes_back_in_order() {
    use crate::timeline::object::Object;
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("r"), "").unwrap();
    let (sender, mut receiver) = beside(&folder.path().join("r"));
    let object = |n: usize| Object::from_json(format!(r#"{{"metadata":{{"uid":"{n}"}}}}"#), false);
    let send = |n: usize| {
        let changes = vec![Change::new(DeltaKind::Updated, object(n + 1))];
        sender.send(Job::Pops(vec![Pop { previous: Some(object(n)), changes, ..Pop::default() }]), 1 << 20);
    };
    let mut expect = |n: usize| {
        let Some(Job::Pops(pops)) = receiver.receive().unwrap() else { panic!("{n} is missing") };
        let uids = Vec::from_iter(pops[0].shown().map(|(old, new)| [old.unwrap().uid(), new.object.uid()]));
        assert_eq!(uids, [[n.to_string(), (n + 1).to_string()]]);
    };
    (0..100).for_each(send);
    assert_eq!(sender.shared.queue.lock().entries.len(), 5, "four in memory, and one file");
    (0..50).for_each(&mut expect);
    (100..200).for_each(send);
    drop(sender);
    (50..200).for_each(&mut expect);
    assert!(receiver.receive().unwrap().is_none());
    assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 1);
}
