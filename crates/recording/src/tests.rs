use std::{fs, path::Path, time::SystemTime};

use serde_json::{json, value::RawValue};

use crate::{ClusterId, Delta, Error, Note, Pop, Reader, Record, Resource, Writer};

const TIME: SystemTime = SystemTime::UNIX_EPOCH;

fn cluster(uid: &str) -> ClusterId {
    ClusterId { uid: Some(uid.into()), address: "https://a".into(), authority: String::new() }
}

fn pop(position: usize, kind: &str, key: &str) -> Record {
    let object = serde_json::to_string_pretty(&json!({"apiVersion": "v1", "kind": kind, "a": "é"})).unwrap();
    let mut pop = Pop::new(TIME, position, key);
    pop.deltas.push(Delta::new("Added", RawValue::from_string(object).unwrap()));
    Record::Pop(pop)
}

fn begin(path: &Path, kind: &str) -> Writer {
    let mut writer = Writer::append(path, &cluster("one")).unwrap();
    let started = Note::Started {
        scope: "all".into(),
        resumed: false,
        cluster: Some(cluster("one")),
        undiscovered: Vec::new(),
        masked: false,
    };
    writer.write(&Record::Run(vec![resource(kind)])).unwrap();
    writer.write(&Record::Note(TIME, 0, started)).unwrap();
    writer
}

fn resource(kind: &str) -> Resource {
    Resource::new("", "v1", kind, &format!("{}s", kind.to_lowercase()), true)
}

fn record(path: &Path, keys: &[&str]) {
    let mut writer = begin(path, "ConfigMap");
    keys.iter().for_each(|key| writer.write(&pop(0, "ConfigMap", key)).unwrap());
}

/// Each Pop's key, and the words about each damaged line.
fn keys(path: &Path) -> Result<Vec<String>, Error> {
    let records = Reader::open(path)?.collect::<Result<Vec<_>, _>>()?;
    let words = |record| match record {
        Record::Pop(Pop { key: words, .. }) | Record::Damaged(words) => Some(words),
        _ => None,
    };
    Ok(records.into_iter().filter_map(words).collect())
}

#[test]
fn a_last_record_cut_at_any_byte_loses_nothing_else() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("r");
    record(&path, &["a", "b"]);
    let whole = fs::read(&path).unwrap();
    let last = whole[..whole.len() - 1].iter().rposition(|&byte| byte == b'\n').unwrap() + 1;
    for length in last..whole.len() {
        fs::write(&path, &whole[..length]).unwrap();
        let mut expected = if length == whole.len() - 1 { vec!["a", "b"] } else { vec!["a"] };
        assert_eq!(keys(&path).unwrap(), expected);
        record(&path, &["c"]);
        expected.push("c");
        assert_eq!(keys(&path).unwrap(), expected);
    }
}

#[test]
fn a_header_cut_at_any_byte_is_started_afresh() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("r");
    record(&path, &["a"]);
    let whole = fs::read(&path).unwrap();
    for length in 0..=whole.iter().position(|&byte| byte == b'\n').unwrap() {
        fs::write(&path, &whole[..length]).unwrap();
        record(&path, &["b"]);
        assert_eq!(keys(&path).unwrap(), ["b"]);
    }
}

#[test]
fn a_damaged_line_is_named_and_the_next_is_read() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("r");
    record(&path, &["a", "b"]);
    let whole = fs::read_to_string(&path).unwrap();
    for (from, to) in [("\"key\":\"a", "key\":\"a"), ("0,\"key\":\"a", "1,\"key\":\"a"), ("Added", "Addled")]
    {
        fs::write(&path, whole.replacen(from, to, 1)).unwrap();
        let read = keys(&path).unwrap();
        assert!(read[0].starts_with("line 4 is damaged") && read[1..] == ["b"], "{read:?}");
    }
}

/// Two runs with other types at the same position, of which the first gains a type.
#[test]
fn a_bad_byte_anywhere_costs_at_most_its_own_pop_and_changes_no_type_or_run() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("r");
    let mut writer = begin(&path, "ConfigMap");
    let both = Record::Types(TIME, vec![resource("ConfigMap"), resource("Pod")]);
    let stopped = Record::Note(TIME, 0, Note::Stopped);
    for record in [pop(0, "ConfigMap", "a"), both, pop(1, "Pod", "b"), pop(0, "ConfigMap", "c"), stopped] {
        writer.write(&record).unwrap();
    }
    drop(writer);
    begin(&path, "Secret").write(&pop(0, "Secret", "d")).unwrap();
    let whole = fs::read(&path).unwrap();
    for (at, byte) in (0..whole.len() - 1).flat_map(|at| [(at, 0), (at, 0xff)]) {
        let mut damaged = whole.clone();
        damaged[at] = byte;
        fs::write(&path, damaged).unwrap();
        let (mut runs, mut types, mut read, mut notices) = (0, Vec::new(), Vec::new(), 0);
        for record in Reader::open(&path).unwrap() {
            match record.unwrap() {
                Record::Run(resources) => (runs, types) = (runs + 1, resources),
                Record::Types(_, resources) => types = resources,
                Record::Pop(pop) => read.push(format!("{runs} {} {}", types[pop.resource].plural, pop.key)),
                Record::Damaged(_) => notices += 1,
                Record::Note(..) => {}
            }
        }
        let start = whole[..at].iter().rposition(|&byte| byte == b'\n').map_or(0, |it| it + 1);
        let line = whole[start..].split(|&byte| byte == b'\n').next().unwrap();
        let line = if whole[at] == b'\n' { "" } else { str::from_utf8(line).unwrap() };
        let mut expected = vec!["1 configmaps a", "1 pods b", "1 configmaps c", "2 secrets d"];
        expected.retain(|it| !line.contains(&format!("\"key\":\"{}\"", &it[it.len() - 1..])));
        assert!(read == expected && notices == 1, "byte {at} as {byte}: {read:?}, {notices} notices");
    }
}

#[test]
fn a_foreign_newer_or_busy_file_is_refused_and_left_as_it_is() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("r");
    let newer = "{\"format\":\"kubectl-deltas-recording\",\"version\":2}\n{";
    for (content, cause) in [("my notes", "not a file written by"), (newer, "version 2")] {
        fs::write(&path, content).unwrap();
        assert!(Writer::append(&path, &cluster("one")).unwrap_err().to_string().contains(cause));
        assert!(Reader::open(&path).unwrap_err().to_string().contains(cause));
        assert_eq!(fs::read_to_string(&path).unwrap(), content);
    }
    let busy = folder.path().join("busy");
    let _first = Writer::append(&busy, &cluster("one")).unwrap();
    assert!(Writer::append(&busy, &cluster("one")).unwrap_err().to_string().contains("in use"));
}

#[test]
fn a_line_that_was_written_just_after_a_truncation_does_not_stand_before_the_header() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("r");
    let mut writer = begin(&path, "ConfigMap");
    assert_eq!(writer.rotation(), None);
    fs::write(&path, "").unwrap();
    writer.write(&pop(0, "ConfigMap", &"long".repeat(1000))).unwrap();
    assert_eq!(writer.rotation(), Some(crate::Rotation::Truncated));
    writer.reopen().unwrap();
    assert_eq!(
        fs::read_to_string(&path).unwrap(),
        "{\"format\":\"kubectl-deltas-recording\",\"version\":1}\n"
    );
    assert_eq!(writer.rotation(), None);
}
