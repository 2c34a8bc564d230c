//! The clients of one round. Each has a thread and a runtime, so that it can die alone.

use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use fastrand::Rng;
use ringfs_cli::cluster::{LocalCluster, Node};
use ringfs_client::{Client, ClientOptions, Error, Route};
use tokio::sync::Notify;

use crate::clock::Moment;
use crate::ledger::{Ledger, Tracked};
use crate::worker::{Job, PAUSE_MS, Worker};

/// A client's job, and how it goes about it.
pub struct Post {
    pub id: u32,
    pub job: Job,
    /// It has the default patience, so that a fault which ringfs masks must not fail its calls.
    /// The others drop a call after a moment, and so leave its outcome unknown.
    pub is_patient: bool,
    pub progress: Arc<Progress>,
    route: Route,
    /// The only NameNode that it calls.
    pinned: Option<Node>,
    url: String,
}

impl Post {
    pub fn timeout(&self) -> Duration {
        match self.job {
            _ if self.is_patient => Duration::from_secs(90),
            Job::Rival => Duration::from_secs(5),
            _ => Duration::from_millis(400),
        }
    }

    fn describe(&self) -> String {
        let at = self.pinned.map_or(String::new(), |node| format!(" to {node}"));
        format!("client {} ({:?}, {:?}{at})", self.id, self.job, self.route)
    }
}

/// When the last step that succeeded began.
#[derive(Default)]
pub struct Progress(AtomicI64);

impl Progress {
    pub fn note(&self, start: Moment) {
        self.0.fetch_max(start.0, Relaxed);
    }
}

/// A call that gave an error which says nothing about its outcome.
#[derive(Clone)]
pub struct Failure {
    pub at: Moment,
    pub client: String,
    pub is_patient: bool,
    pub error: Error,
}

impl std::fmt::Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} got at {} {:?}: {}", self.client, self.at, self.error.kind, self.error)
    }
}

pub struct Shared {
    pub ledger: Arc<Ledger>,
    pub contested: Mutex<Option<Arc<Tracked>>>,
    failures: Mutex<Vec<Failure>>,
    is_stopping: AtomicBool,
    rush_until: AtomicI64,
    writers_die: Notify,
    all_die: Notify,
}

impl Shared {
    pub fn is_stopping(&self) -> bool {
        self.is_stopping.load(Relaxed)
    }

    pub fn is_rushing(&self) -> bool {
        Moment::now().0 < self.rush_until.load(Relaxed)
    }

    pub fn note_failure(&self, post: &Post, error: Error) {
        let (at, client, is_patient) = (Moment::now(), post.describe(), post.is_patient);
        self.failures.lock().unwrap().push(Failure { at, client, is_patient, error });
    }
}

pub struct Crew {
    shared: Arc<Shared>,
    members: Vec<(Arc<Post>, JoinHandle<()>)>,
}

impl Crew {
    pub fn start(cluster: &LocalCluster, ledger: Arc<Ledger>, rng: &mut Rng) -> Self {
        let (contested, failures, is_stopping, rush_until, writers_die, all_die) =
            Default::default();
        let shared =
            Shared { ledger, contested, failures, is_stopping, rush_until, writers_die, all_die };
        let mut crew = Self { shared: Arc::new(shared), members: Vec::new() };
        let roaming = [
            (Job::Names, true, Route::default()),
            (Job::Names, true, Route::FollowerReads),
            (Job::Author, true, Route::default()),
            (Job::Logger, true, Route::default()),
            (Job::Reader, true, Route::FollowerReads),
            (Job::Reader, false, Route::default()),
            (Job::Rival, false, Route::default()),
            (Job::Rival, false, Route::FollowerReads),
        ];
        let roaming = roaming.map(|(job, is_patient, route)| (job, is_patient, route, None));
        let pinned = cluster.namenodes().into_iter();
        let pinned = pinned.map(|node| (Job::Names, false, Route::Pinned, Some(node)));
        let of_rivals = Arc::<Progress>::default();
        for ((job, is_patient, route, pinned), id) in roaming.into_iter().chain(pinned).zip(1..) {
            let url =
                pinned.map_or(cluster.url(), |it| format!("ringfs://{}", cluster.address(it)));
            let progress =
                if matches!(job, Job::Rival) { of_rivals.clone() } else { Arc::default() };
            let post = Arc::new(Post { id, job, is_patient, progress, route, pinned, url });
            let (shared, own, mut rng) = (crew.shared.clone(), post.clone(), rng.fork());
            let thread = thread::spawn(move || {
                while !shared.is_stopping() {
                    live(&shared, &own, rng.fork());
                }
            });
            crew.members.push((post, thread));
        }
        crew
    }

    /// Has the clients work without pauses for a moment, and returns in the middle of it. So a
    /// fault meets calls under way, although the load is light.
    pub fn rush(&self) {
        let lead = Duration::from_millis(PAUSE_MS);
        self.shared.rush_until.store(Moment::now().0 + 3 * lead.as_nanos() as i64 / 2, Relaxed);
        thread::sleep(lead);
    }

    /// Ends the writers as SIGKILL would, in the middle of a call. Others take their posts.
    pub fn kill_writers(&self) {
        self.shared.writers_die.notify_waiters();
    }

    /// Fails if a client has not finished a step that it began after `since`.
    pub fn has_progressed(
        &self,
        since: Moment,
        cluster: &LocalCluster,
        only_patient: bool,
    ) -> Result<(), String> {
        let mut posts = self.members.iter().map(|(post, _)| post).filter(|post| {
            let has_member = post.pinned.is_none_or(|node| cluster.nodes().contains(&node));
            has_member && (post.is_patient || !only_patient)
        });
        let stuck = posts.find(|post| post.progress.0.load(Relaxed) <= since.0);
        stuck.map_or(Ok(()), |post| Err(format!("{} is stuck since {since}", post.describe())))
    }

    /// Lets each client finish its call and close its file.
    pub fn stop(&mut self) -> Result<(), String> {
        self.shared.is_stopping.store(true, Relaxed);
        let mut outcome = Ok(());
        for (post, thread) in self.members.drain(..) {
            outcome = outcome.and(thread.join().map_err(|_| post.describe() + " panicked"));
        }
        outcome
    }

    pub fn failures(&self) -> Vec<Failure> {
        self.shared.failures.lock().unwrap().clone()
    }
}

impl Drop for Crew {
    fn drop(&mut self) {
        self.shared.is_stopping.store(true, Relaxed);
        self.shared.all_die.notify_waiters();
        let _ = self.stop();
    }
}

/// One life of a client. If it is killed, its runtime ends before it can tell anybody.
fn live(shared: &Shared, post: &Post, rng: Rng) {
    let work = async {
        let options = ClientOptions { route: post.route, ..ClientOptions::default() };
        let Ok(client) = Client::connect_with(&post.url, options).await else {
            return tokio::time::sleep(Duration::from_millis(50)).await;
        };
        let mut worker = Worker { shared, post, client, rng };
        worker.work().await;
        // The member of a pinned client may have been removed.
        let _ = tokio::time::timeout(Duration::from_millis(200), worker.client.close()).await;
    };
    let is_writer = matches!(post.job, Job::Author | Job::Logger | Job::Rival);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async {
        tokio::select! {
            () = work => {}
            () = shared.writers_die.notified(), if is_writer => {}
            () = shared.all_die.notified() => {}
        }
    });
}
