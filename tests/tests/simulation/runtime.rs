//! An executor with a virtual clock and one random generator, on the calling thread.

use std::cell::{Cell, RefCell};
use std::cmp::Ordering;
use std::collections::{BTreeMap, BinaryHeap, VecDeque};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};

use futures_util::future::{Either, LocalBoxFuture, poll_fn, select};

/// In virtual time. A client that is refused for ever would otherwise fill the memory.
const LONGEST_RUN_MS: u64 = 2 * 3600 * 1000;

/// What a run did. Two runs of one seed give equal traces.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Trace {
    pub counts: BTreeMap<&'static str, u64>,
    /// Of every poll, device operation and log entry, with its time.
    pub digest: u64,
}

/// Tasks that stop, pause and lose the network together. The harness is the default one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Process(usize);

/// A machine's own idea of the time.
#[derive(Clone, Copy, Debug, Default)]
pub struct Clock {
    pub offset_ms: u64,
    /// How much faster it runs than true time, in thousandths.
    pub drift: i64,
    /// From the steady clock to the wall clock. It can jump.
    pub epoch_ms: u64,
}

impl Clock {
    pub fn steady_ms(self) -> u64 {
        (self.offset_ms + now_ms()).saturating_add_signed(now_ms() as i64 * self.drift / 1000)
    }
}

#[derive(Default)]
struct Condition {
    clock: Clock,
    is_dead: bool,
    isolated_until_ms: u64,
    /// The processes that it cannot send to, and until when.
    unreachable: Vec<(Process, u64)>,
    tasks: Vec<usize>,
    /// While it is paused, the tasks that have woken.
    held: Option<Vec<usize>>,
}

struct Timer {
    due_ms: u64,
    serial: u64,
    waker: Waker,
}

/// The earliest is the greatest.
impl Ord for Timer {
    fn cmp(&self, other: &Self) -> Ordering {
        other.due_ms.cmp(&self.due_ms).then(other.serial.cmp(&self.serial))
    }
}

impl PartialOrd for Timer {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Timer {
    fn eq(&self, other: &Self) -> bool {
        self.serial == other.serial
    }
}

impl Eq for Timer {}

#[derive(Default)]
struct Runtime {
    now_ms: u64,
    rng: fastrand::Rng,
    serial: u64,
    current: Process,
    processes: Vec<Condition>,
    /// By id. One that has ended leaves a gap.
    tasks: Vec<Option<(Process, Waker, LocalBoxFuture<'static, ()>)>>,
    ready: VecDeque<usize>,
    timers: BinaryHeap<Timer>,
    trace: Trace,
    is_verbose: bool,
}

impl Runtime {
    fn wake_at(&mut self, due_ms: u64, waker: Waker) {
        self.serial += 1;
        self.timers.push(Timer { due_ms, serial: self.serial, waker });
    }

    fn digest(&mut self, fact: u64) {
        let mixed = (self.trace.digest ^ fact).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        self.trace.digest = mixed.rotate_left(29).wrapping_add(self.now_ms);
    }
}

thread_local! {
    static RUNTIME: RefCell<Runtime> = RefCell::default();
}

fn with<T>(action: impl FnOnce(&mut Runtime) -> T) -> T {
    RUNTIME.with_borrow_mut(action)
}

struct TaskId(usize);

impl Wake for TaskId {
    fn wake(self: Arc<Self>) {
        with(|it| it.ready.push_back(self.0));
    }
}

/// Drops the tasks while the runtime still exists, also after a failed check.
struct Teardown;

impl Drop for Teardown {
    fn drop(&mut self) {
        drop(with(|it| std::mem::take(&mut it.tasks)));
    }
}

/// Runs until `main` ends.
pub fn run(seed: u64, is_verbose: bool, main: impl Future<Output = ()> + 'static) -> Trace {
    let (rng, processes) = (fastrand::Rng::with_seed(seed), vec![Condition::default()]);
    RUNTIME.set(Runtime { rng, processes, is_verbose, ..Runtime::default() });
    let (_teardown, is_done) = (Teardown, std::rc::Rc::new(Cell::new(false)));
    let done = is_done.clone();
    spawn(async move {
        main.await;
        done.set(true);
    });
    while !is_done.get() {
        if let Some(task) = with(|it| it.ready.pop_front()) {
            poll(task);
        } else {
            let timer = with(|it| it.timers.pop().inspect(|timer| it.now_ms = timer.due_ms));
            timer.expect("a deadlock").waker.wake();
            assert!(now_ms() < LONGEST_RUN_MS, "the scenario does not end");
        }
    }
    with(|it| it.trace.clone())
}

fn poll(id: usize) {
    let runnable = with(|it| {
        it.current = it.tasks[id].as_ref()?.0;
        it.digest(id as u64);
        let Some(held) = &mut it.processes[it.current.0].held else { return it.tasks[id].take() };
        held.push(id);
        None
    });
    let Some((process, waker, mut task)) = runnable else { return };
    if task.as_mut().poll(&mut Context::from_waker(&waker)).is_pending() {
        with(|it| it.tasks[id] = Some((process, waker, task)));
    }
}

impl Process {
    pub fn new() -> Self {
        with(|it| {
            it.processes.push(Condition::default());
            Self(it.processes.len() - 1)
        })
    }

    pub fn current() -> Self {
        with(|it| it.current)
    }

    /// Tasks start in the order of their times, and then of these calls.
    pub fn spawn_at(self, due_ms: u64, task: impl Future<Output = ()> + 'static) {
        if self.is_dead() {
            return;
        }
        with(|it| {
            let waker = Waker::from(Arc::new(TaskId(it.tasks.len())));
            it.wake_at(due_ms, waker.clone());
            it.processes[self.0].tasks.push(it.tasks.len());
            it.tasks.push(Some((self, waker, Box::pin(task))));
        });
    }

    pub fn kill(self) {
        let tasks: Vec<_> = with(|it| {
            it.processes[self.0].is_dead = true;
            it.processes[self.0].tasks.iter().filter_map(|&id| it.tasks[id].take()).collect()
        });
        drop(tasks);
    }

    pub fn pause(self, ms: u64) {
        with(|it| _ = it.processes[self.0].held.get_or_insert_default());
        Self::default().spawn_at(now_ms() + ms, async move {
            with(|it| it.ready.extend(it.processes[self.0].held.take().unwrap_or_default()));
        });
    }

    pub fn isolate(self, ms: u64) {
        with(|it| it.processes[self.0].isolated_until_ms = it.now_ms + ms);
    }

    pub fn clock(self) -> Clock {
        with(|it| it.processes[self.0].clock)
    }

    pub fn set_clock(self, clock: Clock) {
        with(|it| it.processes[self.0].clock = clock);
    }

    pub fn is_dead(self) -> bool {
        with(|it| it.processes[self.0].is_dead)
    }

    /// Its messages to `other` are lost for a while. Those that come back are not.
    pub fn cut_link(self, other: Self, ms: u64) {
        with(|it| it.processes[self.0].unreachable.push((other, it.now_ms + ms)));
    }

    pub fn reaches(self, other: Self) -> bool {
        with(|it| {
            let (from, to) = (&it.processes[self.0], &it.processes[other.0]);
            it.now_ms >= from.isolated_until_ms.max(to.isolated_until_ms)
                && !from.unreachable.iter().any(|cut| cut.0 == other && it.now_ms < cut.1)
        })
    }

    pub fn is_responsive(self) -> bool {
        !self.is_dead() && self.reaches(self) && with(|it| it.processes[self.0].held.is_none())
    }
}

pub fn spawn(task: impl Future<Output = ()> + 'static) {
    Process::current().spawn_at(now_ms(), task);
}

pub fn now_ms() -> u64 {
    with(|it| it.now_ms)
}

pub async fn sleep(ms: u64) {
    let (due_ms, mut is_set) = (now_ms() + ms, false);
    poll_fn(|context| {
        if std::mem::replace(&mut is_set, true) {
            return if now_ms() >= due_ms { Poll::Ready(()) } else { Poll::Pending };
        }
        with(|it| it.wake_at(due_ms, context.waker().clone()));
        Poll::Pending
    })
    .await;
}

pub async fn until<T>(deadline_ms: u64, future: impl Future<Output = T>) -> Option<T> {
    match select(pin!(future), pin!(sleep(deadline_ms.saturating_sub(now_ms())))).await {
        Either::Left((output, _)) => Some(output),
        Either::Right(_) => None,
    }
}

pub fn random(range: Range<u64>) -> u64 {
    with(|it| it.rng.u64(range))
}

/// From 1 to `most`, and as often small as large.
pub fn skewed(most: u64) -> u64 {
    1 + random(0..most.min(2 << random(0..u64::from(most.ilog2()) + 1)))
}

pub fn one_in(times: u64) -> bool {
    random(0..times) == 0
}

pub fn pick<T>(choices: &[T]) -> &T {
    &choices[random(0..choices.len() as u64) as usize]
}

pub fn random_bytes(len: u64) -> Vec<u8> {
    let mut bytes = vec![0; len as usize];
    with(|it| it.rng.fill(&mut bytes));
    bytes
}

/// Adds a fact to the digest.
pub fn record(fact: impl Hash) {
    let mut hasher = DefaultHasher::new();
    fact.hash(&mut hasher);
    with(|it| it.digest(hasher.finish()));
}

pub fn count(event: &'static str) {
    with(|it| *it.trace.counts.entry(event).or_default() += 1);
    note(format_args!("{event}"));
}

/// Prints a line of the story, when one seed is replayed.
pub fn note(line: std::fmt::Arguments) {
    if with(|it| it.is_verbose) {
        println!("{:>7} ms, process {:>3}: {line}", now_ms(), Process::current().0);
    }
}
