use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32};

use futures::FutureExt;
use proptest::prelude::*;
use tokio::task::coop::unconstrained;
use tokio::time::advance;

use super::*;

const MS: Duration = Duration::from_millis(1);
const SECOND: Duration = Duration::from_secs(1);

fn try_pop(queue: &WorkQueue) -> Option<Work> {
    unconstrained(queue.pop()).now_or_never().flatten()
}

fn finish_all(queue: &WorkQueue) -> Vec<String> {
    std::iter::from_fn(|| try_pop(queue))
        .map(|work| {
            let key = work.key().to_string();
            work.done();
            key
        })
        .collect()
}

/// The next key, and how long it took to come.
async fn timed_pop(queue: &WorkQueue) -> (Work, Duration) {
    let start = Instant::now();
    (queue.pop().await.unwrap(), start.elapsed())
}

#[tokio::test(start_paused = true)]
async fn a_key_whose_work_outlasts_its_backoff_still_backs_off() {
    let queue = WorkQueue::builder().backoff(SECOND, SECOND).build();
    queue.add("a");
    try_pop(&queue).unwrap().retry();
    queue.add("a");
    let work = try_pop(&queue).unwrap();
    advance(2 * SECOND).await;
    assert!(try_pop(&queue).is_none());
    work.retry();
    assert_eq!(timed_pop(&queue).await.1, SECOND);
}

#[tokio::test(start_paused = true)]
async fn a_success_calls_off_the_retry_and_keeps_a_delayed_add() {
    let queue = WorkQueue::new();
    queue.add_after("a", 9 * SECOND);
    queue.add_after("a", 3 * SECOND);
    queue.add_after("a", Duration::MAX);
    queue.add("a");
    queue.pop().await.unwrap().retry();
    queue.add("a");
    queue.pop().await.unwrap().done();
    let (work, waited) = timed_pop(&queue).await;
    assert_eq!(waited, 3 * SECOND);
    work.done();
    advance(3600 * SECOND).await;
    assert!(queue.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_waiting_worker_hears_of_an_earlier_delay() {
    let queue = WorkQueue::new();
    queue.add_after("late", 60 * SECOND);
    let ((work, waited), ()) = tokio::join!(timed_pop(&queue), async {
        sleep(SECOND).await;
        queue.add_after("soon", SECOND);
    });
    assert_eq!((work.key().as_str(), waited), ("soon", 2 * SECOND));
}

#[tokio::test]
async fn a_real_change_goes_ahead_of_a_resync_of_ten_thousand() {
    let queue = WorkQueue::new();
    (0..10_000).for_each(|n| queue.add_low_priority(n.to_string()));
    queue.add("changed");
    queue.add("9999");
    queue.add_low_priority("changed");
    let order = finish_all(&queue);
    assert_eq!(order[..3], ["changed", "9999", "0"]);
    assert_eq!(order.len(), 10_001);
}

#[tokio::test]
async fn steady_changes_do_not_starve_low_priority_keys() {
    let queue = WorkQueue::new();
    (0..5).for_each(|n| queue.add_low_priority(format!("initial/{n}")));
    let low_turns: Vec<u32> = (1..=50)
        .filter(|turn| {
            queue.add(format!("busy/{turn}"));
            let work = try_pop(&queue).unwrap();
            let low = work.key().namespace() == Some("initial");
            work.done();
            low
        })
        .collect();
    assert_eq!(low_turns, [10, 20, 30, 40, 50]);
}

#[tokio::test(start_paused = true)]
async fn the_rate_limit_allows_a_burst_and_then_paces() {
    let queue = WorkQueue::builder().rate_limit(2.0, 3).build();
    for _ in 0..2 {
        (0..5).for_each(|n| queue.add(n.to_string()));
        for expected in [0, 0, 0, 500, 500] {
            let (work, waited) = timed_pop(&queue).await;
            assert_eq!(waited, expected * MS);
            work.done();
        }
        advance(60 * SECOND).await;
    }
}

#[tokio::test(start_paused = true)]
async fn retries_are_paced_together_and_do_not_hold_up_changes() {
    let queue = WorkQueue::new();
    (0..1000).for_each(|n| queue.add(n.to_string()));
    std::iter::from_fn(|| try_pop(&queue)).for_each(Work::retry);
    advance(5 * MS).await;
    let failing_again = Vec::from_iter(std::iter::from_fn(|| try_pop(&queue)));
    assert_eq!(failing_again.len(), 100);
    queue.add("changed");
    assert_eq!(finish_all(&queue), ["changed"]);
    assert_eq!(timed_pop(&queue).await.1, 100 * MS);
}

#[test]
#[should_panic(expected = "a rate limit must be above zero")]
fn a_rate_of_zero_is_refused() {
    let _ = WorkQueue::builder().rate_limit(0.0, 1);
}

#[tokio::test(start_paused = true)]
async fn drain_waits_for_what_was_accepted_and_accepts_no_more() {
    let queue = WorkQueue::new();
    queue.add("in-work");
    let work = queue.pop().await.unwrap();
    queue.add("in-work");
    queue.add("queued");
    queue.add_after("delayed", SECOND);
    let mut drain = std::pin::pin!(queue.drain());
    assert!(drain.as_mut().now_or_never().is_none());

    queue.add("too-late");
    assert_eq!(finish_all(&queue), ["queued"]);
    assert!(queue.pop().now_or_never().is_none(), "a worker left while a key was still to come");
    work.done();
    let again = queue.pop().await.unwrap();
    assert!(queue.pop().await.is_none() && drain.as_mut().now_or_never().is_none());
    again.retry();
    drain.await;
}

#[tokio::test(start_paused = true)]
async fn a_thousand_keys_that_failed_in_an_outage_recover_within_a_second_of_its_end() {
    let (queue, began) = (WorkQueue::new(), Instant::now());
    (0..1000).for_each(|n| queue.add(n.to_string()));
    let mut tries = 0;
    while began.elapsed() < 5 * SECOND {
        queue.pop().await.unwrap().retry();
        tries += 1;
    }
    assert!(tries <= 1000 + 100 + 50 + 1, "{tries}");
    for _ in 0..1000 {
        queue.pop().await.unwrap().done();
    }
    assert!(began.elapsed() < 6 * SECOND, "{:?}", began.elapsed());
}

#[tokio::test(start_paused = true)]
async fn a_key_that_fails_once_goes_ahead_of_thousands_that_always_do_and_those_still_get_turns() {
    let queue = WorkQueue::new();
    (0..2000).for_each(|n| queue.add(format!("broken/{n}")));
    std::iter::from_fn(|| try_pop(&queue)).for_each(Work::retry);
    for _ in 0..300 {
        queue.pop().await.unwrap().retry();
    }
    queue.add("healthy");
    try_pop(&queue).unwrap().retry();
    let mut tried = Vec::new();
    for _ in 0..30_000 {
        tried.push(queue.pop().await.unwrap().key().to_string());
    }
    assert!(tried[..2].contains(&"healthy".to_owned()));
    assert_eq!(BTreeSet::from_iter(tried).len(), 2001);
}

#[tokio::test(start_paused = true)]
async fn a_key_or_a_timer_wakes_few_idle_workers_and_the_timer_outlives_its_keeper() {
    let (queue, polls) = (WorkQueue::new(), Arc::new(AtomicU32::new(0)));
    let spawn = |_| {
        let (queue, polls) = (queue.clone(), polls.clone());
        tokio::spawn(async move {
            let mut pop = pin!(queue.pop());
            let counted = std::future::poll_fn(|context| {
                polls.fetch_add(1, SeqCst);
                pop.as_mut().poll(context)
            });
            counted.await.unwrap().done();
        })
    };
    queue.add_after("later", 10 * SECOND);
    let workers: Vec<_> = (0..500).map(spawn).collect();
    sleep(SECOND).await;
    workers[..100].iter().for_each(|worker| worker.abort());
    sleep(SECOND).await;
    polls.store(0, SeqCst);
    queue.add("now");
    sleep(20 * SECOND).await;
    assert_eq!(workers[100..].iter().filter(|worker| worker.is_finished()).count(), 2);
    assert!(polls.load(SeqCst) < 10, "{polls:?}");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn parallel_workers_never_share_a_key_and_see_its_last_change() {
    #[derive(Default)]
    struct Object {
        version: AtomicU32,
        seen: AtomicU32,
        in_work: AtomicBool,
    }
    let (queue, objects) = (WorkQueue::new(), Arc::new(<[Object; 5]>::default()));
    let mut workers = tokio::task::JoinSet::new();
    for _ in 0..8 {
        let (queue, objects) = (queue.clone(), objects.clone());
        workers.spawn(async move {
            while let Some(work) = queue.pop().await {
                let object = &objects[work.key().name().parse::<usize>().unwrap()];
                assert!(!object.in_work.swap(true, SeqCst));
                object.seen.store(object.version.load(SeqCst), SeqCst);
                tokio::task::yield_now().await;
                object.in_work.store(false, SeqCst);
                work.done();
            }
        });
    }
    for change in 0..20_000 {
        objects[change % 5].version.fetch_add(1, SeqCst);
        queue.add((change % 5).to_string());
    }
    queue.drain().await;
    workers.join_all().await;
    assert!(objects.iter().all(|object| object.seen.load(SeqCst) == 4000));
}

#[derive(Clone, Debug)]
enum Step {
    Add(u8),
    AddLow(u8),
    AddAfter(u8, u32),
    Pop,
    Done(usize),
    Retry(usize),
    Requeue(usize, u32),
    Wait(u32),
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let step = prop_oneof![
        2 => (0..6u8).prop_map(Step::Add),
        1 => (0..6u8).prop_map(Step::AddLow),
        1 => (0..6u8, 0..50u32).prop_map(|(key, delay)| Step::AddAfter(key, delay)),
        4 => Just(Step::Pop),
        1 => (0..4usize).prop_map(Step::Done),
        2 => (0..4usize).prop_map(Step::Retry),
        1 => (0..4usize, 0..50u32).prop_map(|(which, delay)| Step::Requeue(which, delay)),
        2 => (0..30u32).prop_map(Step::Wait),
    ];
    prop::collection::vec(step, 0..150)
}

/// What the queue owes, told from its documentation alone.
#[derive(Default)]
struct Model {
    owed: BTreeSet<String>,
    delayed: BTreeMap<String, Instant>,
    retries: BTreeMap<String, Instant>,
    failures: BTreeMap<String, u32>,
}

impl Model {
    fn delay(&mut self, key: String, millis: u32) {
        let due = Instant::now() + millis * MS;
        if millis == 0 {
            self.owed.insert(key);
        } else {
            self.delayed.entry(key).and_modify(|other| *other = due.min(*other)).or_insert(due);
        }
    }

    fn fail(&mut self, key: String) {
        if !self.retries.contains_key(&key) {
            let failures = self.failures.entry(key.clone()).or_default();
            self.retries.insert(key, Instant::now() + (5 << (*failures).min(4)) * MS);
            *failures += 1;
        }
    }

    fn succeed(&mut self, key: &str) {
        self.retries.remove(key);
        self.failures.remove(key);
    }

    fn advance(&mut self, in_work: &[Work]) {
        let now = Instant::now();
        self.owed.extend(self.delayed.extract_if(.., |_, due| *due <= now).map(|(key, _)| key));
        let retries = self.retries.extract_if(.., |_, due| *due <= now).map(|(key, _)| key);
        // Work under way counts as the retry.
        self.owed.extend(retries.filter(|key| in_work.iter().all(|work| work.key() != key.as_str())));
    }
}

async fn play(steps: Vec<Step>) {
    let queue = WorkQueue::builder().backoff(5 * MS, 80 * MS).retry_limit(f64::INFINITY, 1).build();
    let (mut model, mut in_work) = (Model::default(), Vec::<Work>::new());
    for step in steps {
        match step {
            Step::Add(key) | Step::AddLow(key) => {
                let add =
                    if matches!(step, Step::Add(_)) { WorkQueue::add } else { WorkQueue::add_low_priority };
                add(&queue, key.to_string());
                model.owed.insert(key.to_string());
            }
            Step::AddAfter(key, millis) => {
                queue.add_after(key.to_string(), millis * MS);
                model.delay(key.to_string(), millis);
            }
            Step::Pop => match try_pop(&queue) {
                Some(work) => {
                    assert!(model.owed.remove(work.key().as_str()), "{work:?} was not due");
                    assert!(in_work.iter().all(|other| other.key() != work.key()), "{work:?} is in work");
                    assert_eq!(
                        work.failures(),
                        model.failures.get(work.key().as_str()).copied().unwrap_or(0)
                    );
                    in_work.push(work);
                }
                None => assert!(queue.is_empty()),
            },
            Step::Done(_) | Step::Retry(_) | Step::Requeue(..) if in_work.is_empty() => {}
            Step::Done(which) => {
                let work = in_work.remove(which % in_work.len());
                model.succeed(work.key().as_str());
                work.done();
            }
            Step::Retry(which) => model.fail(in_work.remove(which % in_work.len()).key().to_string()),
            Step::Requeue(which, millis) => {
                let work = in_work.remove(which % in_work.len());
                model.succeed(work.key().as_str());
                model.delay(work.key().to_string(), millis);
                work.requeue_after(millis * MS);
            }
            Step::Wait(millis) => advance(millis * MS).await,
        }
        model.advance(&in_work);
        let free = |key: &&String| in_work.iter().all(|work| work.key() != key.as_str());
        assert_eq!(queue.len(), model.owed.iter().filter(free).count());
    }
    queue.close();
    in_work.into_iter().for_each(Work::done);
    let mut rest = finish_all(&queue);
    rest.sort();
    assert_eq!(rest, Vec::from_iter(model.owed));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1000, failure_persistence: None, ..Default::default() })]

    #[test]
    fn every_key_comes_exactly_when_it_is_owed_and_to_one_worker(steps in steps()) {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
        runtime.unwrap().block_on(play(steps));
    }
}
