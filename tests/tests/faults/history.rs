//! What clients asked and heard about one object, and its check by Porcupine.

use std::fmt::{self, Debug};
use std::hash::Hash;
use std::marker::PhantomData;
use std::path::Path;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use porcupine_rs::{CheckResult, Model, Operation};

use crate::clock::Moment;

const SEARCH_TIMEOUT: Duration = Duration::from_secs(60);

/// The state of something that must behave as if calls took effect one at a time.
pub trait Object: Clone + Debug + Default + Eq + Hash + Send + Sync {
    type Call: Clone + Debug + Send + Sync;
    type Reply: Clone + Debug + Send + Sync;

    /// Takes a call, and says whether it can have had this reply. Without one, says whether the
    /// call can have taken effect.
    fn accepts(&mut self, call: &Self::Call, reply: Option<&Self::Reply>) -> bool;

    /// Whether others could notice this call although its caller never heard the reply.
    fn matters_unanswered(call: &Self::Call) -> bool;

    /// Whether this reply tells a client that its earlier calls can no longer take effect.
    fn settles(reply: &Self::Reply) -> bool;
}

#[derive(Clone, Debug)]
pub struct Event<O: Object> {
    pub client: u32,
    pub call: O::Call,
    pub start: Moment,
    /// Without it, the call may take effect until its client has settled it, or never.
    pub answer: Option<(Moment, O::Reply)>,
}

#[derive(Default)]
pub struct History<O: Object>(Mutex<Vec<Event<O>>>);

/// A call that is recorded, and so far has no reply.
pub struct Pending<'a, O: Object>(&'a History<O>, usize);

impl<O: Object> Pending<'_, O> {
    pub fn answer(self, reply: O::Reply) {
        self.0.0.lock().unwrap()[self.1].answer = Some((Moment::now(), reply));
    }
}

impl<O: Object> History<O> {
    /// Records a call, before it is made.
    pub fn begin(&self, client: u32, call: O::Call) -> Pending<'_, O> {
        let mut events = self.0.lock().unwrap();
        events.push(Event { client, call, start: Moment::now(), answer: None });
        Pending(self, events.len() - 1)
    }

    /// When the last call began.
    pub fn last_start(&self) -> Option<Moment> {
        self.0.lock().unwrap().last().map(|event| event.start)
    }

    /// All calls, and those without a reply.
    pub fn count(&self) -> (usize, usize) {
        let events = self.0.lock().unwrap();
        (events.len(), events.iter().filter(|event| event.answer.is_none()).count())
    }

    pub fn events(&self) -> Vec<Event<O>> {
        self.0.lock().unwrap().clone()
    }
}

impl<O: Object> fmt::Display for Event<O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} client {} {:?}", self.start, self.client, self.call)?;
        match &self.answer {
            Some((end, reply)) => write!(f, " gave {reply:?} at {end}"),
            None => write!(f, " had no reply"),
        }
    }
}

/// Fails unless the events are linearizable. It then draws them into the HTML file `picture`.
pub fn check<O: Object>(events: &[Event<O>], picture: Option<&Path>) -> Result<(), String> {
    let (operations, started) = (operations(events), Instant::now());
    if porcupine_rs::check_operations_timeout(&operations, SEARCH_TIMEOUT) == CheckResult::Ok {
        return Ok(());
    }
    if started.elapsed() >= SEARCH_TIMEOUT {
        return Err(format!("no order of its calls was found in {SEARCH_TIMEOUT:?}"));
    }
    let (_, info) = porcupine_rs::check_operations_info_timeout(&operations, SEARCH_TIMEOUT);
    if let Some(picture) = picture {
        porcupine_rs::visualize_path(&info, picture).map_err(|cause| cause.to_string())?;
    }
    let longest = info.partial_linearizations[0].iter().max_by_key(|order| order.len());
    let is_left = |at: &usize| longest.is_none_or(|order| !order.contains(at));
    let left = (0..operations.len()).filter(is_left).map(|at| &operations[at]);
    let stuck = left.min_by_key(|it| it.return_time).and_then(|it| Some(&it.op.as_ref()?.event));
    Err(format!("not linearizable; the search got no further than: {}", stuck.unwrap()))
}

/// The events, and a last operation after which those that never took effect can be placed.
fn operations<O: Object>(events: &[Event<O>]) -> Vec<Operation<Specification<O>>> {
    let end = i64::MAX - 1;
    let operation = |client_id, call_time, return_time, op| Operation {
        client_id,
        call_time,
        return_time,
        op,
        metadata: None,
    };
    let mut operations = vec![operation(None, end, end, None)];
    for (at, event) in events.iter().enumerate() {
        let (return_time, deadline) = match &event.answer {
            Some((moment, _)) => (moment.0, *moment),
            None if O::matters_unanswered(&event.call) => {
                let later = events[at..].iter().filter(|later| later.client == event.client);
                let settled = later.flat_map(|it| &it.answer).find(|(_, it)| O::settles(it));
                (end + 1, settled.map_or(Moment(end), |(moment, _)| *moment))
            }
            None => continue,
        };
        let step = Step { event: event.clone(), deadline };
        operations.push(operation(Some(event.client), event.start.0, return_time, Some(step)));
    }
    operations
}

#[derive(Clone)]
struct Specification<O>(PhantomData<O>);

#[derive(Clone, Debug)]
struct Step<O: Object> {
    event: Event<O>,
    /// It cannot take effect after a call that began later than this.
    deadline: Moment,
}

/// In both the state and the operation, `None` is the end of the history.
impl<O: Object> Model for Specification<O> {
    /// With the latest start of a call that has taken effect.
    type State = Option<(O, Moment)>;
    type Op = Option<Step<O>>;
    type Metadata = ();

    fn init() -> Self::State {
        Some((O::default(), Moment(0)))
    }

    fn step(state: &Self::State, step: &Self::Op) -> (bool, Self::State) {
        let (Some((before, now)), Some(Step { event, deadline })) = (state, step) else {
            return (true, None);
        };
        if now > deadline {
            return (false, None);
        }
        let (mut after, reply) = (before.clone(), event.answer.as_ref().map(|(_, reply)| reply));
        // An unanswered call that changes nothing here waits for the end, which narrows the search.
        let fits = after.accepts(&event.call, reply) && (reply.is_some() || after != *before);
        (fits, Some((after, event.start.max(*now))))
    }
}
