use std::fs;

use serde_json::json;

use super::*;

fn scope() -> Scope {
    let [name, namespace, labels, fields] = Default::default();
    Scope {
        cluster: ClusterId { uid: Some("one".into()), address: "https://a".into(), authority: "ca".into() },
        watches: vec![Selection { resource: "configmaps".into(), name, namespace, labels, fields }],
        groups: None,
        shard: None,
    }
}

fn open(path: &Path) -> State {
    let mut state = State::open(path, scope(), 128, Default::default(), false).unwrap();
    state.add_source(&scope().watches[0]);
    state.prepare().unwrap();
    state
}

/// Every object has the same resourceVersion, as after a restore.
fn object(uid: &str, data: &str) -> Object {
    let object = json!({"metadata": {"name": "a", "uid": uid, "resourceVersion": "7"}, "data": data});
    Object::from_json(object.to_string(), false)
}

fn pop(changes: Vec<Change>) -> Pop {
    Pop {
        time: jiff::Timestamp::UNIX_EPOCH,
        source: 0,
        key: "a".into(),
        initial: true,
        changes,
        ..Pop::default()
    }
}

fn tell(state: &mut State, kind: DeltaKind, object: Object, confirm: bool) {
    let pop = pop(vec![Change::new(kind, object)]);
    state.prepare().unwrap();
    state.note(&pop).unwrap();
    state.commit().unwrap();
    if confirm {
        state.confirm(&pop).unwrap();
    }
}

/// What a restart prints if the server then has `listed`.
fn restart(path: &Path, listed: Option<Object>) -> Vec<String> {
    let mut state = open(path);
    let known = state.known().unwrap()[0].1.list().pop().map(Object::Packed);
    let change = listed.map(|it| Change::new(DeltaKind::Replaced, it)).or(known.map(Change::tombstone));
    let mut pop = pop(change.into_iter().collect());
    state.catch_up(&mut pop).unwrap();
    pop.shown()
        .map(|(_, it)| {
            format!("{} {} {}", it.kind, it.object.uid(), it.object.value()["data"].as_str().unwrap())
        })
        .collect()
}

#[test]
fn a_restart_prints_a_changed_object_even_under_the_same_resource_version() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("s");
    tell(&mut open(&path), DeltaKind::Added, object("u1", "x"), true);
    assert!(restart(&path, Some(object("u1", "x"))).is_empty());
    assert_eq!(restart(&path, Some(object("u1", "y"))), ["Replaced u1 y"]);
    assert_eq!(restart(&path, Some(object("u2", "x"))), ["Deleted u1 x", "Replaced u2 x"]);
    assert_eq!(restart(&path, None), ["Deleted u1 x"]);
}

#[test]
fn whatever_may_have_been_printed_before_a_crash_is_put_right() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("s");
    tell(&mut open(&path), DeltaKind::Added, object("u1", "x"), false);
    assert_eq!(restart(&path, None), ["Deleted u1 x"]);
    assert_eq!(restart(&path, Some(object("u1", "x"))), ["Replaced u1 x"]);

    tell(&mut open(&path), DeltaKind::Replaced, object("u1", "x"), true);
    tell(&mut open(&path), DeltaKind::Updated, object("u1", "y"), false);
    assert_eq!(restart(&path, Some(object("u1", "x"))), ["Replaced u1 x"]);

    tell(&mut open(&path), DeltaKind::Added, object("u2", "z"), false);
    assert_eq!(restart(&path, None), ["Deleted u1 y", "Deleted u2 z"]);

    tell(&mut open(&path), DeltaKind::Deleted, object("u2", "z"), true);
    assert!(restart(&path, None).is_empty());
}

#[test]
fn a_diff_has_no_start_if_the_reader_may_have_a_version_in_between() {
    let version = |version: &str, data: &str| {
        let object = json!({"metadata": {"name": "a", "uid": "u", "resourceVersion": version}, "data": data});
        Object::from_json(object.to_string(), false)
    };
    for (pending, start) in [(&[("3", "x")][..], Some("1")), (&[("2", "y"), ("3", "x")], None)] {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("s");
        tell(&mut open(&path), DeltaKind::Added, version("1", "x"), true);
        for (number, data) in pending {
            tell(&mut open(&path), DeltaKind::Updated, version(number, data), false);
        }
        let mut pop = pop(vec![Change::new(DeltaKind::Replaced, version("3", "x"))]);
        open(&path).catch_up(&mut pop).unwrap();
        assert_eq!(pop.shown().next().unwrap().0.map(Object::resource_version), start);
    }
}

#[test]
fn an_unchanged_object_writes_nothing_and_its_next_change_is_noted() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("s");
    tell(&mut open(&path), DeltaKind::Added, object("u1", "x"), true);
    let (mut state, before) = (open(&path), fs::read(&path).unwrap());
    let mut listed = pop(vec![Change::new(DeltaKind::Replaced, object("u1", "x"))]);
    state.catch_up(&mut listed).unwrap();
    state.note(&listed).unwrap();
    state.commit().unwrap();
    state.confirm(&listed).unwrap();
    assert_eq!(fs::read(&path).unwrap(), before);
    tell(&mut state, DeltaKind::Updated, object("u1", "y"), false);
    drop(state);
    assert_eq!(restart(&path, None), ["Deleted u1 y"]);
}

#[test]
fn a_changed_byte_costs_one_record_a_cut_file_is_refused_and_a_torn_append_is_not() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("s");
    let mut state = open(&path);
    let scope_end = fs::read(&path).unwrap().len();
    for key in ["b", "a", "c"] {
        let pop = Pop { key: key.into(), ..pop(vec![Change::new(DeltaKind::Added, object("u1", "x"))]) };
        state.note(&pop).unwrap();
        state.confirm(&pop).unwrap();
    }
    state.close().unwrap();
    let good = fs::read(&path).unwrap();
    let try_open = |content: &[u8]| {
        fs::write(&path, content).unwrap();
        let state = State::open(&path, scope(), 128, Default::default(), false);
        assert_eq!(fs::read(&path).unwrap(), content);
        state
    };
    for at in 0..good.len() {
        assert!(try_open(&good[..at.max(1)]).is_err(), "cut at {at}");
        let mut flipped = good.clone();
        flipped[at] ^= 1;
        match try_open(&flipped) {
            Ok(state) => {
                let whole = state.entries.values().filter(|entry| entry.confirmed.is_some()).count();
                assert!(state.damage().is_some() && whole == if at < scope_end { 3 } else { 2 }, "byte {at}");
            }
            Err(error) => assert!(at < scope_end && format!("{error:#}").contains("its scope"), "byte {at}"),
        }
    }

    fs::write(&path, &good).unwrap();
    tell(&mut open(&path), DeltaKind::Updated, object("u1", "y"), false);
    let appended = fs::read(&path).unwrap().split_off(good.len());
    for length in 0..appended.len() {
        fs::write(&path, [&good, &appended[..length]].concat()).unwrap();
        assert!(restart(&path, Some(object("u1", "x"))).is_empty());
    }
}

#[test]
fn compaction_bounds_the_file_and_keeps_the_lock_and_what_is_pending() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("s");
    let mut state = open(&path);
    let noise = |round: u32| {
        (0..2000).map(|at| format!("{:x}", xxh3_128(&(round * 2000 + at).to_le_bytes()))).collect::<String>()
    };
    for round in 0..40 {
        tell(&mut state, DeltaKind::Updated, object("u1", &noise(round)), true);
    }
    assert!(fs::metadata(&path).unwrap().len() < 3 * SLACK);
    tell(&mut state, DeltaKind::Updated, object("u1", "x"), true);
    tell(&mut state, DeltaKind::Added, object("u2", "y"), false);
    state.rewrite(false).unwrap();
    assert!(
        format!("{:#}", State::open(&path, scope(), 128, Default::default(), false).err().unwrap())
            .contains("in use")
    );
    drop(state);
    assert_eq!(restart(&path, None), ["Deleted u1 x", "Deleted u2 y"]);
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
}

#[test]
fn a_cluster_is_known_by_its_uid_and_only_failing_that_by_address_and_authority() {
    let accepts = |uid: Option<&str>, address: &str, authority: &str| {
        let cluster =
            ClusterId { uid: uid.map(Into::into), address: address.into(), authority: authority.into() };
        scope().check_is(&Scope { cluster, ..scope() }).is_ok()
    };
    assert!(accepts(Some("one"), "https://moved", "renewed"));
    assert!(!accepts(Some("rebuilt"), "https://a", "ca"));
    assert!(accepts(None, "https://a", "ca"));
    assert!(!accepts(None, "https://b", "ca") && !accepts(None, "https://a", "rebuilt"));
}

#[test]
fn a_file_that_masked_only_secrets_loses_its_credentials_and_tells_no_false_change() {
    let folder = tempfile::tempdir().unwrap();
    let (path, id) = (folder.path().join("s"), (0, "a".to_owned()));
    let url = |password: &str| object("u1", &format!("db://me:{password}@db"));
    Log::write_new(&path, false, |log| {
        log.append(&FirstRecord { scope: scope(), masks_every_kind: false }.to_bytes()?)?;
        for password in ["dead", "live"] {
            log.append(&pending_record(&id, &url(password).json(false), &mut Compressor::new(1)?)?)?;
            log.append(&record(CONFIRMED, &id))?;
        }
        Ok(())
    })
    .unwrap();
    let holds = |text: &str| {
        let (mut log, mut objects) = (Log::lock(&path, false).unwrap().unwrap(), Vec::new());
        log.scan(|_, record| {
            let compressed = parse(record).filter(|(tag, ..)| *tag == b'P').map(|(.., rest)| &rest[16..]);
            objects.extend(compressed.map(zstd::decode_all).transpose()?.unwrap_or_default());
            Ok(())
        })
        .unwrap();
        String::from_utf8(objects).unwrap().contains(text)
    };
    assert!(holds("dead@") && holds("live@"));
    let (mut state, mut listed) = (open(&path), pop(vec![Change::new(DeltaKind::Replaced, url("live"))]));
    state.catch_up(&mut listed).unwrap();
    state.close().unwrap();
    assert_eq!(listed.shown().count(), 0);
    assert!(holds("***@") && !holds("dead@") && !holds("live@"));
}
