//! One test for each recovery rule.

use kube_informer_wire::{ApiStatus, StatusCause};

use super::*;

/// A machine with a clock, and a server that answers as each test says.
struct Run {
    machine: Machine,
    now: Instant,
    delay: Duration,
}

impl Run {
    fn with(options: WatchOptions) -> Self {
        Self { machine: Machine::new(&options, 0.5).0, now: Instant::now(), delay: Duration::ZERO }
    }

    fn new() -> Self {
        Self::with(WatchOptions::default())
    }

    fn paging() -> Self {
        Self::with(WatchOptions { streaming_list: false, ..WatchOptions::default() })
    }

    /// In a watch from resourceVersion 10.
    fn watching(pinged: bool) -> Self {
        let mut run = Self::paging();
        run.machine.opened(run.now, pinged);
        run.last_page("10");
        run.machine.opened(run.now, pinged);
        run
    }

    fn end(&mut self, end: End) -> Request {
        let Step { delay, request } = self.machine.ended(end, self.now, 0.5);
        (self.delay, self.now) = (delay, self.now + delay);
        request
    }

    fn page(&mut self, version: &str, token: Option<&str>) -> Request {
        self.end(End::Page { resource_version: version.into(), token: token.map(Into::into) })
    }

    fn last_page(&mut self, version: &str) -> Request {
        if self.machine.takes_list_at(version) {
            self.machine.listed(version, self.now);
        }
        self.page(version, None)
    }

    fn code(&mut self, code: u16) -> Request {
        self.status(ApiStatus { code, ..ApiStatus::default() })
    }

    fn status(&mut self, status: ApiStatus) -> Request {
        self.end(End::Failed(RequestError::from_status(&status)))
    }

    fn error(&mut self, kind: ErrorKind) -> Request {
        self.end(End::Failed(RequestError::new(kind, "test")))
    }

    /// Stays silent until the machine gives up on the response, and says how long that took.
    fn silence(&mut self) -> (End, u64) {
        let began = self.now;
        loop {
            self.now = self.machine.deadline().unwrap();
            if let Some(end) = self.machine.expire(self.now) {
                return (end, (self.now - began).as_secs());
            }
        }
    }

    /// Plays a server on which nothing changes, and gives the seconds at which it was listed.
    fn idle(&mut self, time: Duration, breaks_after: Option<Duration>) -> Vec<u64> {
        let (began, mut lists) = (self.now, Vec::new());
        while self.now < began + time {
            self.machine.opened(self.now, self.machine.pinged);
            let Some(timeout) = self.machine.request().timeout() else {
                if self.machine.is_listing() {
                    lists.push((self.now - began).as_secs());
                }
                self.last_page("10");
                continue;
            };
            let ends = self.now + breaks_after.unwrap_or(timeout);
            let mut end = None;
            while end.is_none() && self.now < ends {
                self.now = self.machine.deadline().unwrap().clamp(self.now, ends);
                end = self.machine.expire(self.now);
            }
            self.end(end.unwrap_or(End::Closed));
        }
        lists
    }

    fn state(&self) -> State {
        self.machine.health().0
    }
}

const FIRST_PAGE: Request = Request::List { limit: Some(500), token: None };

fn is_streaming(request: Request) -> bool {
    matches!(request, Request::StreamingList { .. })
}

fn watches_from(request: Request, version: &str) -> bool {
    matches!(request, Request::Watch { from, .. } if from == version)
}

#[test]
fn a_streaming_list_becomes_the_watch() {
    let mut run = Run::new();
    assert!(is_streaming(run.machine.request().clone()));
    run.machine.opened(run.now, true);
    assert_eq!(run.state(), State::Syncing);
    run.machine.listed("10", run.now);
    run.machine.advanced("12", true);
    assert_eq!(run.state(), State::Live);
    run.now += run.machine.request().timeout().unwrap();
    assert!(watches_from(run.end(End::Closed), "12"));
    assert_eq!((run.delay, run.state()), (Duration::ZERO, State::Live));
}

#[test]
fn a_refusal_to_stream_is_for_good_and_a_fault_is_tried_again_ever_more_seldom() {
    for (code, expected) in [(422, "s........"), (500, "ss.s...s.")] {
        let (mut run, mut tried) = (Run::new(), String::new());
        for _ in expected.chars() {
            let streams = is_streaming(run.machine.request().clone());
            tried.push(if streams { 's' } else { '.' });
            if streams {
                assert_eq!(
                    (run.code(code), run.delay, run.machine.health().1),
                    (FIRST_PAGE, Duration::ZERO, None)
                );
            }
            run.last_page("10");
            run.end(End::Relist(RelistCause::Requested));
        }
        assert_eq!(tried, expected);
    }
}

#[test]
fn new_objects_do_not_keep_a_streaming_list_without_its_marker_alive() {
    let lasts = |version: fn(u64) -> u64, each_time: u64| {
        let mut run = Run::new();
        run.machine.opened(run.now, true);
        (1..=20).find(|time| {
            run.now += seconds(3);
            (0..each_time).for_each(|at| run.machine.staged(&version(time * each_time + at).to_string()));
            run.machine.heard(run.now);
            run.machine.expire(run.now).is_some()
        })
    };
    assert_eq!(lasts(|count| count, 1), Some(4));
    // A snapshot that is slow, and one whose names happen to be in the order of their versions.
    assert_eq!((lasts(|count| 100 - count, 1), lasts(|count| count, 500)), (None, None));
}

#[test]
fn versions_without_an_order_are_never_behind_and_ours_never_goes_back() {
    let mut run = Run::paging();
    run.last_page("101/7");
    assert_eq!(run.error(ErrorKind::Disconnected), Request::Probe);
    assert!(watches_from(run.page("99/8", None), "101/7"));

    let mut run = Run::watching(true);
    run.machine.advanced("3", true);
    assert_eq!(run.machine.resource_version(), "10");
}

#[test]
fn a_fault_that_the_plain_list_shares_is_no_refusal_to_stream() {
    let mut run = Run::new();
    run.code(500);
    assert!(is_streaming(run.code(500)));
}

#[test]
fn a_429_repeats_the_request_after_retry_after() {
    let busy = || ApiStatus { code: 429, retry_after_seconds: Some(7), ..ApiStatus::default() };
    let mut run = Run::new();
    assert!(is_streaming(run.status(busy())));
    assert_eq!((run.delay, run.state()), (seconds(7), State::Syncing));

    let mut run = Run::paging();
    let second_page = run.page("10", Some("next"));
    assert_eq!(run.status(busy()), second_page);

    assert!(watches_from(Run::watching(true).status(busy()), "10"));
}

#[test]
fn an_absurd_retry_after_is_capped() {
    let mut run = Run::new();
    run.status(ApiStatus { code: 503, retry_after_seconds: Some(u32::MAX), ..ApiStatus::default() });
    assert_eq!(run.delay, seconds(120));
}

#[test]
fn a_streaming_list_without_its_marker_falls_back() {
    let mut run = Run::new();
    run.machine.opened(run.now, true);
    let (end, waited) = run.silence();
    assert_eq!((waited, run.end(end)), (10, FIRST_PAGE));

    let mut run = Run::new();
    run.machine.opened(run.now, true);
    assert_eq!(run.end(End::Closed), FIRST_PAGE);
    assert!(!run.machine.is_synced());
}

#[test]
fn an_expired_token_starts_over_and_then_gives_up_paging() {
    let mut run = Run::paging();
    run.page("10", Some("next"));
    assert_eq!(run.code(410), FIRST_PAGE);
    run.page("11", Some("next"));
    assert_eq!(run.code(410), Request::List { limit: None, token: None });
    run.last_page("12");
    assert_eq!(run.code(410), FIRST_PAGE);
}

#[test]
fn a_list_that_cannot_end_is_given_up() {
    // How many tokens there are, how many objects a page has, and the page at which it stops.
    for (tokens, objects, last) in [(1, 500, 2), (2, 500, 3), (usize::MAX, 0, 200), (usize::MAX, 1, 10_000)] {
        let mut run = Run::paging();
        let began = run.now;
        let pages = (1..).find(|page| {
            (0..objects).for_each(|_| run.machine.staged("1"));
            run.page("10", Some(&(page % tokens).to_string())) == FIRST_PAGE
        });
        assert_eq!(pages, Some(last));
        assert!(run.delay > Duration::ZERO && run.machine.health().1.is_some());
        assert!(last < 1000 || run.now - began > seconds(400));
    }
}

#[test]
fn the_first_relist_after_a_410_is_prompt_even_after_an_outage() {
    let mut run = Run::watching(true);
    for _ in 0..10 {
        run.error(ErrorKind::Unreachable);
    }
    run.page("20", None);
    assert_eq!(run.code(410), FIRST_PAGE);
    assert_eq!((run.delay, run.state()), (Duration::ZERO, State::Stale));
    run.last_page("20");
    run.code(410);
    assert!(run.delay > Duration::ZERO, "a second 410 straight after the relist has to wait");
}

#[test]
fn a_too_large_version_and_reason_gone_both_relist() {
    let cause = StatusCause {
        reason: "ResourceVersionTooLarge".into(),
        field: String::new(),
        message: String::new(),
    };
    let ahead = ApiStatus { code: 504, causes: vec![cause], ..ApiStatus::default() };
    for status in [ahead, ApiStatus { reason: "Gone".into(), ..ApiStatus::default() }] {
        assert_eq!(Run::watching(true).status(status), FIRST_PAGE);
    }
}

#[test]
fn after_a_broken_connection_a_server_that_is_behind_is_noticed() {
    let mut run = Run::watching(true);
    assert_eq!(run.error(ErrorKind::Disconnected), Request::Probe);
    assert!(watches_from(run.page("10", Some("more")), "10"));
    run.error(ErrorKind::Disconnected);
    assert_eq!(run.page("9", None), FIRST_PAGE);
    assert_eq!((run.machine.relist_cause(), run.machine.resource_version()), (RelistCause::Restored, ""));
}

#[test]
fn a_watch_that_lacked_its_bookmark_or_ended_early_is_followed_by_a_probe() {
    let mut run = Run::watching(true);
    run.machine.advanced("10", false);
    run.now += run.machine.request().timeout().unwrap();
    assert!(watches_from(run.end(End::Closed), "10"));
    run.machine.opened(run.now, true);
    run.now += run.machine.request().timeout().unwrap();
    assert_eq!((run.end(End::Closed), run.state()), (Request::Probe, State::Live));

    let mut run = Run::watching(true);
    run.machine.advanced("11", true);
    run.now += seconds(20);
    assert_eq!((run.end(End::Closed), run.state()), (Request::Probe, State::Live));
    assert!(run.delay > Duration::ZERO);
}

#[test]
fn an_accepted_watch_counts_as_live_only_once_it_has_settled() {
    let mut run = Run::watching(true);
    run.error(ErrorKind::Disconnected);
    run.page("10", None);
    run.machine.opened(run.now, true);
    assert_eq!((run.machine.expire(run.now), run.state()), (None, State::Stale));
    assert_eq!((run.machine.expire(run.now + SETTLING), run.state()), (None, State::Live));
}

#[test]
fn without_pings_silence_is_noticed_within_a_minute() {
    let mut run = Run::watching(false);
    let (end, waited) = run.silence();
    run.end(end);
    assert!(waited <= 45 && run.state() == State::Stale);

    // A streaming list asks for a long timeout, so its silence is checked by a probe.
    let mut run = Run::new();
    run.machine.opened(run.now, false);
    run.machine.listed("10", run.now);
    let (end, waited) = run.silence();
    assert_eq!((run.end(end), run.state()), (Request::Probe, State::Live));
    assert!(waited + run.machine.response_timeout().as_secs() <= 60);
}

#[test]
fn a_watch_that_overstays_its_timeout_is_dropped() {
    let mut run = Run::watching(true);
    let timeout = run.machine.request().timeout().unwrap().as_secs();
    assert!(matches!(run.silence(), (End::Failed(_), waited) if waited == timeout + 5));
}

#[test]
fn a_slow_server_gets_more_time() {
    let mut run = Run::paging();
    let waits = [(); 5].map(|()| {
        let timeout = run.machine.response_timeout().as_secs();
        run.error(ErrorKind::Timeout);
        timeout
    });
    assert_eq!(waits, [30, 60, 120, 240, 240]);
}

#[test]
fn backoff_grows_to_30_seconds_and_health_undoes_it() {
    for jitter in [0.0, 0.999] {
        let mut backoff = Backoff::default();
        let waits: Vec<Duration> = (0..100).map(|_| backoff.next(jitter)).collect();
        assert!(
            waits.is_sorted() && waits[0] <= seconds(1) && (seconds(15)..=seconds(30)).contains(&waits[99])
        );
        backoff.was_healthy_for(seconds(12));
        assert_eq!(backoff.next(jitter), waits[0]);
    }
}

#[test]
fn a_cause_that_needs_a_person_blocks_and_is_reported_once() {
    for code in [401, 403, 404] {
        let mut run = Run::watching(true);
        run.code(code);
        let first = run.machine.health().1.cloned();
        for _ in 0..10 {
            run.code(code);
            assert_eq!(run.machine.health(), (State::Blocked, first.as_ref()));
        }
        assert!(run.delay >= seconds(15));
    }
}

#[test]
fn a_first_list_that_keeps_failing_stops_being_waited_for() {
    let mut run = Run::paging();
    run.code(503);
    assert_eq!(run.state(), State::Syncing);
    run.now += FIRST_SYNC_TIMEOUT;
    run.code(503);
    assert_eq!(run.state(), State::Blocked);
}

#[test]
fn a_version_that_the_server_chokes_on_is_given_up() {
    let mut run = Run::watching(true);
    for _ in 1..MOST_FAILED_WATCHES {
        assert_eq!(run.code(500), Request::Probe);
        run.page("10", None);
    }
    assert_eq!(run.code(500), FIRST_PAGE);
}

#[test]
fn a_server_without_versions_whose_watch_fails_in_any_way_is_polled() {
    for kind in [ErrorKind::Server, ErrorKind::Timeout] {
        let mut run = Run::paging();
        run.last_page("");
        assert_eq!(run.error(kind), FIRST_PAGE);
        assert!(matches!(run.last_page(""), Request::WatchAhead { .. }));
        assert!(run.machine.is_synced() && run.state() == State::Stale && run.delay > Duration::ZERO);
    }
}

#[test]
fn a_long_relist_is_not_live() {
    let mut run = Run::watching(true);
    run.end(End::Relist(RelistCause::Periodic));
    for (page, state) in [("a", State::Live), ("b", State::Stale)] {
        run.machine.opened(run.now, true);
        run.now += seconds(6);
        run.page("11", Some(page));
        assert_eq!(run.state(), state);
    }
    run.last_page("11");
    assert_eq!(run.state(), State::Live);
}

#[test]
fn a_list_without_a_version_is_made_again_behind_a_watch_or_else_polled() {
    for version in ["", "0"] {
        let mut run = Run::paging();
        assert!(matches!(run.last_page(version), Request::WatchAhead { .. }) && !run.machine.is_synced());
        assert_eq!(run.end(End::Ahead), FIRST_PAGE);
        assert!(matches!(run.last_page(version), Request::CatchUp { .. }));
        run.machine.opened(run.now, true);
        run.now += seconds(300);
        assert!(matches!(run.end(End::Closed), Request::WatchAhead { .. }));
        assert_eq!((run.delay, run.state()), (Duration::ZERO, State::Live));

        assert_eq!(run.code(405), FIRST_PAGE);
        assert!(matches!(run.last_page(version), Request::WatchAhead { .. }));
        assert!(run.state() == State::Blocked && run.delay > Duration::ZERO);
    }
}

#[test]
fn a_periodic_relist_comes_a_period_after_the_list() {
    let mut run = Run::with(WatchOptions { relist_every: Some(seconds(20)), ..WatchOptions::default() });
    run.machine.opened(run.now, true);
    run.machine.listed("10", run.now);
    assert_eq!(run.silence(), (End::Relist(RelistCause::Periodic), 20));
}

/// A server that gives one fixed answer to each kind of request, instantly, in every combination.
#[test]
fn nothing_ever_loops_hot() {
    // 200 works, and 1 to 3 are a 200 that then closes: at once, after a bookmark, or cut short.
    const ANSWERS: [u16; 11] = [200, 1, 2, 3, 400, 401, 403, 404, 410, 429, 500];
    for (combination, version) in (0..ANSWERS.len().pow(4)).flat_map(|it| [(it, "10"), (it, "")]) {
        let answers = [0, 1, 2, 3].map(|kind| ANSWERS[combination / ANSWERS.len().pow(kind) % ANSWERS.len()]);
        let mut run = Run::new();
        let began = run.now;
        for _ in 0..60 {
            let request = run.machine.request().clone();
            let kind = match request {
                Request::StreamingList { .. } => 0,
                Request::List { .. } => 1,
                Request::Probe => 2,
                Request::Watch { .. } | Request::WatchAhead { .. } | Request::CatchUp { .. } => 3,
            };
            if answers[kind] <= 200 {
                run.machine.opened(run.now, true);
            }
            match (answers[kind], kind) {
                (200 | 2, 0) => {
                    run.machine.listed("10", run.now);
                    if answers[kind] == 200 { run.code(410) } else { run.end(End::Closed) }
                }
                (200, 1) => run.last_page(version),
                (..=200, 3) if matches!(request, Request::WatchAhead { .. }) => run.end(End::Ahead),
                (200, 2) => run.page("10", None),
                (1 | 2, 2) => run.page("9", None),
                (200 | 2, 3) => {
                    run.machine.advanced("10", false);
                    run.end(End::Closed)
                }
                (1, 0 | 3) => run.end(End::Closed),
                (1..=3, _) => run.error(ErrorKind::Disconnected),
                (code, _) => run.code(code),
            };
        }
        assert!(run.now - began > seconds(60), "60 requests in {:?} for {answers:?}", run.now - began);
    }
}

#[test]
fn a_list_does_not_vouch_for_a_watch_that_keeps_failing() {
    let mut run = Run::watching(true);
    assert_eq!(run.code(405), FIRST_PAGE);
    assert!(watches_from(run.last_page("11"), "11"));
    assert_eq!(run.state(), State::Blocked);
    run.machine.opened(run.now, true);
    assert_eq!((run.machine.expire(run.now + SETTLING), run.state()), (None, State::Live));
}

#[test]
fn a_relist_is_live_only_while_it_was_asked_for_and_is_getting_on() {
    let mut run = Run::new();
    run.machine.opened(run.now, true);
    run.machine.listed("10", run.now);
    run.end(End::Relist(RelistCause::Requested));
    assert_eq!(run.state(), State::Live);
    assert_eq!((run.error(ErrorKind::Disconnected), run.state()), (FIRST_PAGE, State::Stale));

    let mut run = Run::watching(true);
    assert_eq!((run.end(End::Relist(RelistCause::Encoding)), run.state()), (FIRST_PAGE, State::Stale));
}

#[test]
fn a_server_that_never_answers_blocks_the_first_list() {
    let mut run = Run::new();
    run.error(ErrorKind::Timeout);
    assert!(matches!(run.machine.health(), (State::Syncing, Some(_))));
    run.error(ErrorKind::Timeout);
    assert_eq!(run.state(), State::Blocked);
}

#[test]
fn a_forbidden_probe_tries_the_selectors_and_then_a_list_before_it_counts() {
    let mut run = Run::watching(true);
    assert_eq!((run.end(End::Abandoned), run.machine.selects()), (Request::Probe, false));
    assert_eq!((run.code(403), run.machine.selects()), (Request::Probe, true));
    assert_eq!((run.code(403), run.state()), (FIRST_PAGE, State::Live));
    run.code(403);
    assert_eq!(run.state(), State::Blocked);
}

#[test]
fn a_relist_on_a_silent_network_does_not_stretch_the_bound() {
    let mut run = Run::watching(false);
    run.now += seconds(35);
    assert_eq!((run.end(End::Relist(RelistCause::Requested)), run.state()), (FIRST_PAGE, State::Live));
    assert_eq!(run.machine.response_timeout(), seconds(20));
    run.error(ErrorKind::Timeout);
    assert_eq!((run.state(), run.machine.response_timeout()), (State::Stale, seconds(60)));
}

#[test]
fn a_quiet_watch_of_a_server_without_bookmarks_is_only_renewed() {
    let mut run = Run::watching(false);
    for _ in 0..100 {
        run.now += run.machine.request().timeout().unwrap();
        assert!(watches_from(run.end(End::Closed), "10"));
        run.machine.opened(run.now, false);
    }
}

#[test]
fn a_server_that_ignores_the_limit_gets_no_further_probe() {
    let mut run = Run::watching(true);
    assert_eq!(run.error(ErrorKind::Disconnected), Request::Probe);
    assert!(watches_from(run.end(End::IgnoresLimit), "10"));
    assert!(watches_from(run.error(ErrorKind::Disconnected), "10"));

    let mut run = Run::paging();
    (0..501).for_each(|_| run.machine.staged("1"));
    run.last_page("10");
    assert!(watches_from(run.error(ErrorKind::Disconnected), "10"));
}

#[test]
fn an_outage_of_any_length_is_followed_by_one_list_a_while_after_its_end() {
    for failures in [1, 100] {
        let mut run = Run::watching(true);
        (0..failures).for_each(|_| _ = run.error(ErrorKind::Unreachable));
        assert_eq!(run.idle(seconds(86_400), None), [25]);
        assert_eq!((run.machine.relist_cause(), run.state()), (RelistCause::Recheck, State::Live));
    }
}

#[test]
fn clients_that_lost_one_server_spread_their_lists_by_what_a_list_takes() {
    let waits = |list_time: u64| {
        [0.0, 0.5, 1.0].map(|jitter| {
            let (mut recheck, now) = (Recheck::default(), Instant::now());
            recheck.listed(false, seconds(list_time), now);
            recheck.watch_broke(jitter);
            recheck.watch_opened(now);
            (recheck.due().unwrap() - now).as_secs()
        })
    };
    assert_eq!((waits(1), waits(60)), ([10, 25, 40], [10, 310, 610]));
}

#[test]
fn a_network_that_breaks_every_watch_costs_about_one_list_an_hour() {
    let lists = Run::watching(true).idle(seconds(86_400), Some(seconds(60)));
    let gaps: Vec<u64> = lists.windows(2).map(|pair| (pair[1] - pair[0]) / 60).collect();
    assert_eq!(gaps[..6], [5, 10, 20, 40, 60, 60]);
    assert!(gaps[6..].iter().all(|minutes| *minutes == 60), "{gaps:?}");
}

#[test]
fn a_streaming_list_that_falls_silent_is_rechecked_once_within_the_hour() {
    let mut run = Run::new();
    run.machine.opened(run.now, false);
    run.machine.listed("10", run.now);
    let (end, _) = run.silence();
    run.end(end);
    assert_eq!(run.idle(seconds(86_400), None), [2700]);
}

#[test]
fn a_recheck_that_fails_gives_way_to_the_watch_and_comes_again_later() {
    for code in [410, 429, 500] {
        let mut run = Run::watching(true);
        run.error(ErrorKind::Disconnected);
        run.page("10", None);
        run.machine.opened(run.now, true);
        let (end, _) = run.silence();
        assert_eq!((run.end(end), run.code(code)), (FIRST_PAGE, Request::Probe));
        assert_eq!((run.idle(seconds(86_400), None), run.state()), (vec![324], State::Live));
    }
}
