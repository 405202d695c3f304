//! Compressed files and segments: what a kill, damage, a limit or another program's file does to them.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use kube_informer_recording::{
    ClusterId, Delta, Keep, Note, Pop, Reader, Record, Recording, Resource, Writer,
};
use serde_json::json;
use serde_json::value::to_raw_value;
use tempfile::TempDir;

const DAY: Duration = Duration::from_secs(86_400);
const ALL: Keep = Keep { age: None, bytes: None };
const A_WEEK: Keep = Keep { age: Some(Duration::from_secs(7 * 86_400)), bytes: None };

fn cluster() -> ClusterId {
    ClusterId { uid: Some("one".into()), address: "https://a".into(), authority: String::new() }
}

fn folder() -> (TempDir, PathBuf) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("r.zst");
    (folder, path)
}

/// Sorted, which puts the closed segments first and in order.
fn files(folder: &TempDir) -> Vec<PathBuf> {
    let mut files = Vec::from_iter(fs::read_dir(folder).unwrap().map(|it| it.unwrap().path()));
    files.sort();
    files
}

/// With that many bytes that hardly compress.
fn pop(time: SystemTime, key: &str, size: usize) -> Record {
    let text = String::from_iter((0..size).map(|_| fastrand::alphanumeric()));
    let object = to_raw_value(&json!({"apiVersion": "v1", "kind": "ConfigMap", "text": text})).unwrap();
    let mut pop = Pop::new(time, 0, key);
    pop.deltas.push(Delta::new("Added", object));
    Record::Pop(pop)
}

fn start(time: SystemTime) -> [Record; 2] {
    let (scope, cluster) = ("all".into(), Some(cluster()));
    let started = Note::Started { scope, resumed: false, cluster, undiscovered: Vec::new(), masked: true };
    [
        Record::Run(vec![Resource::new("", "v1", "ConfigMap", "configmaps", true)]),
        Record::Note(time, 0, started),
    ]
}

fn begin(path: &Path, keep: Keep, time: SystemTime) -> Writer {
    let mut writer = Writer::append_within(path, &cluster(), keep).unwrap();
    start(time).iter().for_each(|record| writer.write(record).unwrap());
    writer
}

fn add(writer: &mut Writer, key: &str) {
    writer.write(&pop(SystemTime::now(), key, 10)).unwrap();
    writer.flush().unwrap();
}

fn rotate(writer: &mut Writer, time: SystemTime) {
    let mut snapshot = start(time).into_iter().chain([pop(time, "snapshot", 10)]);
    writer.next_segment(time, |writer| snapshot.try_for_each(|it| writer.write_for_rotation(&it))).unwrap();
}

/// A segment for each key.
fn in_segments(path: &Path, keep: Keep, keys: &[&str]) -> Writer {
    let mut writer = begin(path, keep, SystemTime::now());
    for (at, key) in keys.iter().enumerate() {
        if at > 0 {
            std::thread::sleep(Duration::from_millis(2));
            rotate(&mut writer, SystemTime::now());
        }
        add(&mut writer, key);
    }
    writer
}

/// `run` for each run, the key of each Pop, and `lost` for damage.
fn story(records: Reader) -> String {
    let word = |record| match record {
        Record::Run(_) => Some("run".to_owned()),
        Record::Pop(pop) => Some(pop.key),
        Record::Damaged(_) => Some("lost".to_owned()),
        _ => None,
    };
    Vec::from_iter(records.map(Result::unwrap).filter_map(word)).join(" ")
}

fn read(path: &Path) -> String {
    story(Reader::open(path).unwrap())
}

fn make_old(path: &Path, age: Duration) {
    File::options().append(true).open(path).unwrap().set_modified(SystemTime::now() - age).unwrap();
}

/// In sist2app/sist2#334, a crash leaves a zstd file with which no later run can go on.
#[test]
fn a_file_cut_at_any_byte_keeps_each_whole_write_and_is_continued_as_valid_zstd() {
    let (_folder, path) = folder();
    let (mut writer, mut ends) = (begin(&path, ALL, SystemTime::now()), Vec::new());
    for key in ["a", "b", "c"] {
        add(&mut writer, key);
        ends.push((key, fs::metadata(&path).unwrap().len() as usize));
        if key == "b" {
            writer.close().unwrap();
        }
    }
    drop(writer);
    let whole = fs::read(&path).unwrap();
    for length in 0..=whole.len() {
        fs::write(&path, &whole[..length]).unwrap();
        let kept =
            Vec::from_iter(ends.iter().filter(|(_, end)| *end <= length).map(|(key, _)| *key)).join(" ");
        let before = if kept.is_empty() { String::new() } else { format!("run {kept} ") };
        if !kept.is_empty() {
            assert_eq!(read(&path), before.trim_end(), "cut at {length}");
        }
        add(&mut begin(&path, ALL, SystemTime::now()), "d");
        assert_eq!(read(&path), format!("{before}run d"), "cut at {length}");
        let text = zstd::decode_all(File::open(&path).unwrap()).unwrap();
        assert!(text.starts_with(br#"{"format":"#) && text.ends_with(b"\n"), "cut at {length}");
    }
}

#[test]
fn a_cut_amid_a_line_of_several_blocks_costs_that_line() {
    let (_folder, path) = folder();
    let mut writer = begin(&path, ALL, SystemTime::now());
    add(&mut writer, "a");
    writer.write(&pop(SystemTime::now(), "large", 400_000)).unwrap();
    drop(writer);
    File::options().write(true).open(&path).unwrap().set_len(250_000).unwrap();
    let mut reader = Reader::open(&path).unwrap();
    assert_eq!((reader.by_ref().count(), reader.is_cut_off(), reader.is_unclosed()), (3, true, true));
    add(&mut begin(&path, ALL, SystemTime::now()), "b");
    assert_eq!(read(&path), "run a run b");
    zstd::decode_all(File::open(&path).unwrap()).unwrap();
}

#[test]
fn a_bad_byte_is_reported_and_costs_no_other_frame() {
    let (_folder, path) = folder();
    let (mut writer, mut ends) = (begin(&path, ALL, SystemTime::now()), Vec::new());
    for key in ["a", "b", "c"] {
        add(&mut writer, key);
        writer.close().unwrap();
        ends.push(fs::metadata(&path).unwrap().len() as usize);
    }
    let whole = fs::read(&path).unwrap();
    for at in ends[0]..ends[1] {
        let mut damaged = whole.clone();
        damaged[at] ^= 0x55;
        fs::write(&path, damaged).unwrap();
        let story = read(&path);
        let is_told = story.contains("lost") || story == "run a b c";
        assert!(story.starts_with("run a ") && story.ends_with(" c") && is_told, "byte {at}: {story}");
    }
}

#[test]
fn an_open_frame_that_another_file_was_put_after_loses_nothing() {
    let (_folder, path) = folder();
    let mut writer = begin(&path, ALL, SystemTime::now());
    add(&mut writer, "a");
    let open = fs::read(&path).unwrap();
    drop(writer);
    fs::write(&path, [open, fs::read(&path).unwrap()].concat()).unwrap();
    assert_eq!(read(&path), "run a lost run a");
}

/// Others have read only the first member of a gzip file (101arrowz/fflate#102), and have not known a zstd file that
/// begins with a skippable frame, as those of pzstd do (LibtraceTeam/wandio#18).
#[test]
fn what_other_programs_have_compressed_is_read_whatever_its_name() {
    let (folder, _) = folder();
    let path = folder.path().join("plain");
    let times = [1, 2].map(|days| SystemTime::UNIX_EPOCH + DAY * days);
    begin(&path, ALL, times[0]).write(&pop(times[1], "a", 10)).unwrap();
    let text = fs::read(&path).unwrap();
    let gzip = |text: &[u8]| {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), Default::default());
        encoder.write_all(text).unwrap();
        encoder.finish().unwrap()
    };
    let mut long = zstd::Encoder::new(Vec::new(), 1).unwrap();
    long.window_log(28).unwrap();
    long.write_all(&text).unwrap();
    let (one, other) = text.split_at(100);
    let frame = |text| zstd::bulk::compress(text, 3).unwrap();
    for bytes in [
        [gzip(one), gzip(other)].concat(),
        [b"\x50\x2a\x4d\x18\x04\0\0\0size".to_vec(), frame(one), frame(other)].concat(),
        long.finish().unwrap(),
        text.clone(),
    ] {
        fs::write(&path, &bytes).unwrap();
        for recording in [Recording::open(&path), Recording::from_stream("-".as_ref(), &bytes[..])] {
            let recording = recording.unwrap();
            assert_eq!((&*story(recording.records()), recording.span().unwrap()), ("run a", Some(times)));
        }
    }
    for foreign in [gzip(&text), frame(b"my notes"), frame(&text)[..30].to_vec()] {
        fs::write(&path, &foreign).unwrap();
        Writer::append(&path, &cluster()).unwrap_err();
        assert_eq!(fs::read(&path).unwrap(), foreign);
    }
}

#[test]
fn segments_read_as_one_run_and_each_stands_by_itself() {
    for name in ["r.zst", "r"] {
        let (folder, _) = folder();
        let path = folder.path().join(name);
        drop(in_segments(&path, A_WEEK, &["a", "b", "c"]));
        assert_eq!(read(&path), "run a b c");
        let closed = Vec::from_iter(files(&folder).into_iter().filter(|it| *it != path));
        assert_eq!([read(&closed[0]), read(&closed[1])], ["run a", "run snapshot b"]);
        let all = [&closed[0], &closed[1], &path].map(|it| fs::read(it).unwrap()).concat();
        assert_eq!(story(Recording::from_stream("-".as_ref(), &all[..]).unwrap().records()), "run a b c");

        // The snapshot makes up for what is damaged or missing.
        let bytes = fs::read(&closed[1]).unwrap();
        fs::write(&closed[1], &bytes[..bytes.len() - 30]).unwrap();
        assert_eq!(read(&path), "run a b lost run snapshot c");
        fs::remove_file(&closed[1]).unwrap();
        assert_eq!(read(&path), "run a run snapshot c");
    }
}

#[test]
fn a_period_needs_only_its_segments() {
    let (_folder, path) = folder();
    let day = |days: u32| SystemTime::UNIX_EPOCH + DAY * days;
    let mut writer = begin(&path, A_WEEK, day(0));
    for days in 0..6 {
        writer.write(&pop(day(days), &days.to_string(), 10)).unwrap();
        rotate(&mut writer, day(days + 1));
    }
    let (recording, noon) = (Recording::open(&path).unwrap(), |days| Some(day(days) + DAY / 2));
    let between = |since, until| story(recording.between(since, until).unwrap().records());
    assert_eq!(between(noon(2), noon(2)), "run snapshot 2 3");
    assert_eq!(between(noon(4), None), "run snapshot 4 5");
    assert_eq!(between(None, noon(0)), "run 0 1");
}

#[test]
fn a_kill_at_any_step_of_a_rotation_leaves_one_recording() {
    for step in ["half a draft", "a whole draft", "one rename"] {
        let (folder, path) = folder();
        drop(in_segments(&path, A_WEEK, &["a", "b", "never"]));
        let (draft, closed) = (folder.path().join("r.zst.deltas-new"), files(&folder).remove(1));
        let bytes = fs::read(&path).unwrap();
        fs::remove_file(&path).unwrap();
        fs::write(&draft, &bytes[..if step == "half a draft" { 20 } else { bytes.len() }]).unwrap();
        if step != "one rename" {
            fs::rename(closed, &path).unwrap();
        }
        assert_eq!(read(&path), "run a b", "{step}");
        drop(in_segments(&path, A_WEEK, &["c", "d"]));
        assert_eq!((&*read(&path), draft.exists()), ("run a b run c d", false), "{step}");
    }
}

/// In natefinch/lumberjack#34, two rotations within a millisecond give one name, and the first file is lost.
#[test]
fn no_segment_replaces_another_when_the_clock_stands_or_goes_back() {
    let (_folder, path) = folder();
    let now = SystemTime::now();
    let mut writer = begin(&path, A_WEEK, now);
    for (key, time) in [("a", now), ("b", now), ("c", now - DAY), ("d", now - DAY * 2)] {
        add(&mut writer, key);
        rotate(&mut writer, time);
    }
    assert_eq!(read(&path), "run a b c d");
}

#[test]
fn a_size_holds_after_each_write_and_a_reader_keeps_what_it_has_opened() {
    const BOUND: u64 = 200_000;
    let (folder, path) = folder();
    let mut writer = begin(&path, Keep { bytes: Some(BOUND), age: None }, SystemTime::now());
    add(&mut writer, "first");
    let (early, mut length) = (Recording::open(&path).unwrap(), 0);
    for n in 0..200 {
        if writer.is_segment_full(SystemTime::now()) {
            rotate(&mut writer, SystemTime::now());
        }
        writer.write(&pop(SystemTime::now(), &n.to_string(), 4000)).unwrap();
        writer.flush().unwrap();
        length = files(&folder).iter().map(|it| it.metadata().unwrap().len()).sum();
        assert!(length <= BOUND, "{length} bytes after {n}");
    }
    assert!(length > BOUND * 8 / 10, "only {length} bytes are kept");
    assert!(read(&path).starts_with("run snapshot ") && read(&path).ends_with(" 198 199"));
    assert_eq!((&*story(early.records()), early.has_a_writer()), ("run first", true));
}

/// In gabime/spdlog#2366 and natefinch/lumberjack#12, old files stay unless one process lives through a rotation.
#[test]
fn a_start_deletes_what_is_too_old_but_only_under_a_limit() {
    let (folder, path) = folder();
    drop(in_segments(&path, A_WEEK, &["a", "b", "c"]));
    let closed = files(&folder);
    make_old(&closed[0], DAY * 8);
    make_old(&closed[1], DAY * 6);
    add(&mut begin(&path, ALL, SystemTime::now()), "d");
    assert_eq!(read(&path), "run a b c run d");
    add(&mut begin(&path, A_WEEK, SystemTime::now()), "e");
    assert_eq!(read(&path), "run snapshot b c run d run e");
}

#[test]
fn a_file_from_before_the_limit_becomes_the_first_segment_and_ages_by_itself() {
    for (days, expected) in [(3, "run old run new"), (30, "run new")] {
        let (_folder, path) = folder();
        add(&mut begin(&path, ALL, SystemTime::now() - DAY * days), "old");
        make_old(&path, DAY * days);
        add(&mut begin(&path, A_WEEK, SystemTime::now()), "new");
        assert_eq!(read(&path), expected);
    }
}

#[test]
fn no_file_of_another_recording_is_read_or_deleted_whatever_its_name() {
    let (folder, path) = folder();
    let other = folder.path().join("r.other.zst");
    add(&mut begin(&other, ALL, SystemTime::now() - DAY), "other");
    drop(in_segments(&path, A_WEEK, &["a", "b", "c"]));
    let [first, second, ..] = &files(&folder)[..] else { panic!() };
    let named = |name: &str| folder.path().join(name);
    fs::copy(&other, named("r.20200101T000000.000Z.zst")).unwrap();
    fs::write(named("r.20200102T000000.000Z.zst"), "my notes").unwrap();
    fs::create_dir(named("r.20200103T000000.000Z.zst")).unwrap();
    for backup in ["r.1.zst", "r.zst.bak", "r.20200101.zst"] {
        fs::copy(first, named(backup)).unwrap();
    }
    let recording = Recording::open(&path).unwrap();
    assert_eq!((&*story(recording.records()), recording.notices().len()), ("run a b c", 2));

    // One takes a segment's name while the writer runs.
    let size = |path: &Path| path.metadata().unwrap().len();
    let keep = Keep { bytes: Some(size(first) + size(second) + size(&path) + 1000), age: None };
    let mut writer = begin(&path, keep, SystemTime::now());
    fs::write(second, "my notes").unwrap();
    let mut strangers = files(&folder);
    strangers
        .retain(|it| it != first && (it == second || !it.to_string_lossy().ends_with("Z.zst") || it < first));
    writer.write(&pop(SystemTime::now(), "large", 100_000)).unwrap();
    assert_eq!(files(&folder), strangers);
}

#[test]
fn a_start_needs_no_room_beside_a_file_that_is_over_the_limit_and_minds_no_strange_draft() {
    let (folder, path) = folder();
    let mut writer = in_segments(&path, A_WEEK, &["a", "b"]);
    (0..200).for_each(|n| add(&mut writer, &format!("old-{n}")));
    drop(writer);
    fs::write(folder.path().join("r.zst.deltas-new"), [0; 100]).unwrap();
    let (before, limit) = (File::open(&path).unwrap(), fs::metadata(&path).unwrap().len() - 1);
    let writer = Writer::append_within(&path, &cluster(), Keep { age: None, bytes: Some(limit) }).unwrap();
    drop(writer);
    assert!(before.metadata().unwrap().len() < limit / 2, "its room is freed before anything is written");
    assert_eq!(files(&folder), [path]);
}

#[test]
fn a_recording_from_before_the_limit_is_not_deleted_for_being_over_it() {
    let (_folder, path) = folder();
    add(&mut begin(&path, ALL, SystemTime::now()), "precious");
    let before = fs::read(&path).unwrap();
    let keep = Keep { age: None, bytes: Some(before.len() as u64 - 1) };
    let error = Writer::append_within(&path, &cluster(), keep).unwrap_err();
    assert!(error.to_string().contains("larger than --keep"), "{error}");
    assert_eq!(fs::read(&path).unwrap(), before);
}

/// The first three share a millisecond.
fn waiting() -> Vec<Pop> {
    let now = SystemTime::now() + Duration::from_secs(1);
    let pops = [(0, "a"), (0, "b"), (0, "c"), (5, "a")]
        .map(|(ms, key)| pop(now + Duration::from_millis(ms), key, 10));
    Vec::from_iter(pops.into_iter().filter_map(|it| if let Record::Pop(pop) = it { Some(pop) } else { None }))
}

#[test]
fn held_pops_count_once_however_many_were_recorded_before_the_kill() {
    for (name, recorded) in ["r.zst", "r"].into_iter().flat_map(|name| (0..=4).map(move |n| (name, n))) {
        let (folder, pops) = (tempfile::tempdir().unwrap(), waiting());
        let path = folder.path().join(name);
        let mut writer = begin(&path, ALL, SystemTime::now());
        add(&mut writer, "first");
        writer.hold(&Vec::from_iter(&pops)).unwrap();
        assert_eq!(read(&path), "run first", "they may yet need masks");
        pops[..recorded].iter().for_each(|pop| writer.write(&Record::Pop(pop.clone())).unwrap());
        writer.write(&Record::Note(SystemTime::now(), 0, Note::Stale)).unwrap();
        drop(writer);
        assert_eq!(read(&path), "run first a b c a");
        drop(Writer::append(&path, &cluster()).unwrap());
        let mut next = Writer::append(&path, &cluster()).unwrap();
        next.take_left_held().into_iter().for_each(|pop| next.write(&Record::Pop(pop)).unwrap());
        next.hold(&[]).unwrap();
        assert_eq!((read(&path), files(&folder)), ("run first a b c a".into(), vec![path]));
    }
}

#[test]
fn held_pops_follow_a_rotation_and_join_no_other_recording() {
    let ((folder, path), pops) = (folder(), waiting());
    let mut writer = begin(&path, A_WEEK, SystemTime::now());
    writer.hold(&Vec::from_iter(&pops)).unwrap();
    pops[..3].iter().for_each(|pop| writer.write(&Record::Pop(pop.clone())).unwrap());
    rotate(&mut writer, pops[3].time);
    drop(writer);
    assert_eq!(read(&path), "run a b c a");

    let other = folder.path().join("other.zst");
    add(&mut begin(&other, ALL, SystemTime::now() - DAY), "other");
    fs::rename(other, &path).unwrap();
    assert_eq!(read(&path), "run other");
}

#[test]
fn held_pops_may_be_older_than_the_snapshot_of_a_file_that_another_program_has_rotated() {
    let ((_folder, path), pops) = (folder(), waiting());
    let (mut writer, later) = (Writer::append(&path, &cluster()).unwrap(), SystemTime::now() + DAY);
    start(later)
        .into_iter()
        .chain([pop(later, "snapshot", 10)])
        .for_each(|it| writer.write_for_rotation(&it).unwrap());
    writer.hold(&Vec::from_iter(&pops)).unwrap();
    drop(writer);
    assert_eq!(read(&path), "run snapshot a b c a");
}

#[test]
fn no_history_is_deleted_for_more_held_pops_than_a_segment_takes() {
    let (folder, path) = folder();
    let mut writer = in_segments(&path, Keep { age: None, bytes: Some(100_000) }, &["a", "b"]);
    let Record::Pop(large) = pop(SystemTime::now(), "large", 200_000) else { unreachable!() };
    assert!(writer.hold(&[&large]).unwrap_err().to_string().contains("too little room"));
    add(&mut writer, "c");
    assert_eq!((read(&path).as_str(), files(&folder).len()), ("run a b c", 2));
}
