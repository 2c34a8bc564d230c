//! The search for the leader.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use ringfs_client::{Client, ClientOptions, ErrorKind, Route, Summary};
use ringfs_core::error;
use ringfs_rpc::Hello;
use ringfs_rpc::members::{ListMembers, Members};
use ringfs_rpc::name::{Mkdir, Once, Summarize, Ticket};
use tokio::time::sleep;

use crate::server::{self, Request, closed_port, eventually};

#[derive(Clone, Copy, Default, PartialEq)]
enum Mode {
    /// Takes every call, as the leader or for it.
    #[default]
    Serving,
    Dead,
    Frozen,
    /// Says that it leads in the first term, and completes no change.
    Deposed,
    /// Knows no leader.
    Alone,
    OfAnotherCluster,
}

#[derive(Default)]
struct Member {
    address: String,
    mode: Mode,
    is_removed: bool,
    tickets: Vec<Ticket>,
    reads: usize,
    requests: usize,
}

#[derive(Default)]
struct State {
    members: Vec<Member>,
    leader: usize,
    term: u64,
}

#[derive(Clone, Default)]
struct Group(Arc<Mutex<State>>);

impl Group {
    /// The first member leads.
    fn of(count: usize) -> Self {
        let group = Self::default();
        (0..count).for_each(|_| group.add());
        group
    }

    fn add(&self) {
        let (group, at) = (self.clone(), self.0.lock().members.len());
        let address = server::start(move |request| group.answer(at, request));
        self.0.lock().members.push(Member { address, ..Member::default() });
    }

    fn answer(&self, at: usize, request: &mut Request) -> Option<()> {
        let mut state = self.0.lock();
        let mode = state.members[at].mode;
        let (leader, term) = match mode {
            Mode::Deposed => (Some(at), 0),
            Mode::Alone => (None, state.term),
            _ => (Some(state.leader), state.term),
        };
        let addresses = state.members.iter().filter(|it| !it.is_removed);
        let view = Members {
            version: (0, state.members.len() as u64),
            addresses: addresses.map(|member| member.address.clone()).collect(),
            leader: leader.map(|leader| state.members[leader].address.clone()),
            term,
            is_leader: leader == Some(at),
        };
        let (member, mkdir) = (&mut state.members[at], request.is::<Once<Mkdir>>());
        member.requests += 1;
        member.tickets.extend(mkdir.iter().map(|mkdir| mkdir.ticket));
        drop(state);
        match mode {
            Mode::Dead => return None,
            Mode::Frozen => return Some(()),
            Mode::OfAnotherCluster => {
                request.is::<Hello>()?;
                request.reply::<Hello>(Err(error!(WrongPeer, "this is another cluster")));
            }
            _ => request.greet(None),
        }
        if request.is::<ListMembers>().is_some() {
            request.reply::<ListMembers>(Ok(view));
        } else if request.is::<Summarize>().is_some() {
            self.0.lock().members[at].reads += 1;
            request.reply::<Summarize>(Ok(Summary::default()));
        } else if let Some(mkdir) = mkdir.filter(|_| mode != Mode::Deposed) {
            let outcome = match &*mkdir.call.path {
                _ if mode == Mode::Alone => Err(error!(NotLeader, "this NameNode does not lead")),
                "/exists" => Err(error!(AlreadyExists, "/exists exists")),
                "/slow" => {
                    std::thread::sleep(Duration::from_millis(1500));
                    Ok(())
                }
                _ => Ok(()),
            };
            request.reply::<Once<Mkdir>>(outcome);
        }
        Some(())
    }

    fn set(&self, at: usize, mode: Mode) {
        self.0.lock().members[at].mode = mode;
    }

    fn elect(&self, at: usize) {
        let mut state = self.0.lock();
        (state.leader, state.term) = (at, state.term + 1);
    }

    fn each<T>(&self, fact: impl Fn(&Member) -> T) -> Vec<T> {
        self.0.lock().members.iter().map(fact).collect()
    }

    fn address(&self, at: usize) -> String {
        self.0.lock().members[at].address.clone()
    }

    /// A client whose URL names one member.
    async fn connect(&self, at: usize, route: Route) -> Client {
        let options = ClientOptions { route, ..ClientOptions::default() };
        Client::connect_with(&format!("ringfs://{}", self.address(at)), options).await.unwrap()
    }

    /// Makes changes until they go to this member.
    async fn await_use(&self, client: &Client, at: usize) {
        eventually("the client has moved", async || {
            client.mkdir("/a").await.unwrap();
            client.namenode() == self.address(at)
        })
        .await;
    }
}

#[tokio::test]
async fn a_call_in_flight_leaves_a_lost_leader_with_its_ticket() {
    for mode in [Mode::Dead, Mode::Frozen, Mode::Deposed] {
        let group = Group::of(3);
        let client = group.connect(0, Route::Leader).await;
        group.await_use(&client, 0).await;
        group.set(0, mode);
        group.elect(2);
        client.mkdir("/b").await.unwrap();
        let last = group.each(|member| member.tickets.last().copied());
        assert!(last[0].is_some() && last[1..].contains(&last[0]), "{last:?}");
        group.await_use(&client, 2).await;
    }
}

#[tokio::test]
async fn a_follower_serves_while_only_it_can_be_reached() {
    let group = Group::of(2);
    let client = group.connect(1, Route::Leader).await;
    group.await_use(&client, 0).await;
    group.set(0, Mode::Frozen);
    group.await_use(&client, 1).await;
    group.connect(1, Route::Leader).await.mkdir("/b").await.unwrap();
    group.set(0, Mode::Serving);
    group.await_use(&client, 0).await;
}

#[tokio::test]
async fn a_client_outlives_every_member_that_it_first_knew() {
    let group = Group::of(2);
    let client = group.connect(0, Route::Leader).await;
    for old in 0..3 {
        group.add();
        group.elect(old + 1);
        group.await_use(&client, old + 1).await;
        group.0.lock().members[old].is_removed = true;
        group.set(old, Mode::Dead);
    }
    assert_eq!(client.members().await.unwrap().addresses, [3, 4].map(|at| group.address(at)));
}

#[tokio::test]
async fn neither_a_long_call_nor_a_starved_client_causes_a_move() {
    let group = Group::of(3);
    let client = group.connect(0, Route::Leader).await;
    let starve = async {
        for _ in 0..2 {
            sleep(Duration::from_millis(160)).await;
            std::thread::sleep(Duration::from_millis(500));
        }
    };
    tokio::join!(client.mkdir("/slow"), starve).0.unwrap();
    assert_eq!(group.each(|member| member.tickets.len()), [1, 0, 0]);
}

#[tokio::test]
async fn an_idle_client_falls_silent() {
    let group = Group::of(3);
    let client = group.connect(0, Route::Leader).await;
    client.mkdir("/a").await.unwrap();
    eventually("the client asks nothing", async || {
        let before = group.each(|member| member.requests);
        sleep(Duration::from_millis(2500)).await;
        group.each(|member| member.requests) == before
    })
    .await;
}

#[tokio::test]
async fn reads_go_to_a_follower_while_there_is_one() {
    let group = Group::of(2);
    let client = group.connect(0, Route::FollowerReads).await;
    eventually("the follower gets a read", async || {
        client.summarize("/").await.unwrap();
        group.each(|member| member.reads)[1] > 0
    })
    .await;
    client.mkdir("/a").await.unwrap();
    assert_eq!(group.each(|member| member.tickets.len()), [1, 0]);

    let before = group.each(|member| member.reads)[0];
    group.set(1, Mode::Frozen);
    client.summarize("/").await.unwrap();
    assert!(group.each(|member| member.reads)[0] > before);
}

#[tokio::test]
async fn a_pinned_client_calls_no_other_member_and_gives_up_in_the_end() {
    for (mode, cause) in [(Mode::Alone, "does not lead"), (Mode::Frozen, "answered nothing")] {
        let group = Group::of(3);
        let url = format!("ringfs://{}", group.address(1));
        let patience = Duration::from_millis(300);
        let options = ClientOptions { route: Route::Pinned, patience, ..Default::default() };
        let client = Client::connect_with(&url, options).await.unwrap();
        group.set(1, mode);
        let error = client.mkdir("/a").await.unwrap_err();
        assert_eq!(error.kind, ErrorKind::Unavailable);
        assert!(error.message.contains(&url) && error.message.contains(cause), "{error}");
        assert_eq!(group.each(|member| member.requests > 0), [false, true, false]);
    }
}

#[tokio::test]
async fn a_refusal_is_not_retried() {
    let group = Group::of(1);
    let client = group.connect(0, Route::Leader).await;
    assert_eq!(client.mkdir("/exists").await, Err(error!(AlreadyExists, "/exists exists")));
    assert_eq!(group.each(|member| member.tickets.len()), [1]);
    group.set(0, Mode::OfAnotherCluster);
    assert_eq!(client.mkdir("/a").await.unwrap_err().kind, ErrorKind::WrongPeer);
}

#[tokio::test]
async fn a_missing_cluster_names_the_cause_and_the_cure() {
    let (_held, dead) = closed_port();
    let error = Client::connect(&format!("ringfs://{dead}")).await.unwrap_err();
    assert_eq!(error.kind, ErrorKind::Unavailable);
    for part in [&dead.to_string(), "refused", "ringfs up"] {
        assert!(error.message.contains(part), "{error}");
    }
    let url = format!("ringfs://{dead},{}", Group::of(1).address(0));
    Client::connect(&url).await.unwrap().mkdir("/a").await.unwrap();
}
