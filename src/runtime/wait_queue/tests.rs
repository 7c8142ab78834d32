//! Puts the queue in front of some workers, in virtual time, and judges it by what its clients see.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::*;

const SECOND: Duration = Duration::from_secs(1);

/// The default of `MAX_QUEUED`.
const ROOM: usize = 1024;

/// As in the overload benchmark, goodput is counted from the end of a warm-up.
const WARM_UP: Duration = Duration::from_secs(2);

fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

#[derive(Clone, Copy, Debug)]
struct Server {
    workers: usize,
    handler_time: Duration,
    /// If not, the queue is never told that a client gave up, and so keeps the order of arrival.
    records_give_ups: bool,
}

fn server(workers: usize, handler_ms: u64) -> Server {
    Server { workers, handler_time: ms(handler_ms), records_give_ups: true }
}

#[derive(Clone, Copy)]
struct Client {
    starts_after: Duration,
    patience: Option<Duration>,
    /// Like a connection of a pool, it sends its next request as soon as the last has ended.
    sends_again: bool,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    Send { client: usize },
    GiveUp { request: usize },
    Finish { request: usize },
}

struct Request {
    client: usize,
    arrival: Arrival,
    has_ended: bool,
}

#[derive(Debug)]
struct Seen {
    /// The answers that came in time, as a share of the capacity.
    goodput: f64,
    /// The longest that a client with endless patience went without its answer.
    longest_patient_wait: Duration,
}

impl Server {
    fn capacity(self) -> f64 {
        self.workers as f64 / self.handler_time.as_secs_f64()
    }

    /// Clients that each send once, at a fixed rate of `load` times the capacity.
    fn open_load(
        self,
        load: f64,
        length: Duration,
        mut patience: impl FnMut(usize) -> Option<Duration>,
    ) -> Vec<Client> {
        let rate = load * self.capacity();
        let client = |index| Client {
            starts_after: Duration::from_secs_f64(index as f64 / rate),
            patience: patience(index),
            sends_again: false,
        };
        (0..(rate * length.as_secs_f64()) as usize).map(client).collect()
    }

    fn serve(self, clients: &[Client], length: Duration) -> Seen {
        let start = Instant::now();
        let first_send = |(client, it): (usize, &Client)| {
            Reverse((start + it.starts_after, Event::Send { client }))
        };
        let mut events: BinaryHeap<_> = clients.iter().enumerate().map(first_send).collect();
        let (mut queue, mut requests) = (WaitQueue::default(), Vec::new());
        let (mut idle_workers, mut answers) = (self.workers, 0);
        let mut longest_patient_wait = Duration::ZERO;
        while let Some(Reverse((now, event))) = events.pop() {
            let is_loaded = now < start + length;
            match event {
                Event::Send { .. } if queue.len() == ROOM => {}
                Event::Send { client } => {
                    let request = requests.len();
                    let arrival = queue.push(request, now);
                    requests.push(Request { client, arrival, has_ended: false });
                    let give_up = |patience| Reverse((now + patience, Event::GiveUp { request }));
                    events.extend(clients[client].patience.map(give_up));
                }
                Event::GiveUp { request } | Event::Finish { request } => {
                    let is_answer = event == Event::Finish { request };
                    idle_workers += usize::from(is_answer);
                    let Request { client, arrival, has_ended } = &mut requests[request];
                    if !std::mem::replace(has_ended, true) {
                        queue.remove(*arrival);
                        if !is_answer && self.records_give_ups {
                            queue.record_give_up(*arrival, now);
                        }
                        answers += usize::from(is_answer && is_loaded && now >= start + WARM_UP);
                        if clients[*client].patience.is_none() {
                            longest_patient_wait = longest_patient_wait.max(now - arrival.at);
                        }
                        if clients[*client].sends_again && is_loaded {
                            events.push(Reverse((now, Event::Send { client: *client })));
                        }
                    }
                }
            }
            while idle_workers > 0
                && let Some((_, request)) = queue.pop()
            {
                idle_workers -= 1;
                events.push(Reverse((now + self.handler_time, Event::Finish { request })));
            }
        }
        let goodput = answers as f64 / (self.capacity() * (length - WARM_UP).as_secs_f64());
        Seen { goodput, longest_patient_wait }
    }

    fn serve_in_order(self, clients: &[Client], length: Duration) -> Seen {
        Self { records_give_ups: false, ..self }.serve(clients, length)
    }

    /// The longest wait of a patient client, as a multiple of that in order of arrival.
    fn unfairness(self, clients: &[Client], length: Duration) -> f64 {
        let in_order = self.serve_in_order(clients, length).longest_patient_wait;
        self.serve(clients, length).longest_patient_wait.div_duration_f64(in_order)
    }
}

fn pool_of(size: usize, patience: impl Fn(usize) -> Option<Duration>) -> Vec<Client> {
    let client = |index| Client {
        starts_after: ms(index as u64),
        patience: patience(index),
        sends_again: true,
    };
    (0..size).map(client).collect()
}

#[test]
fn a_pool_of_patient_clients_is_served_in_order_of_arrival() {
    for (size, server, one_round) in [(10, server(4, 200), 600), (64, server(2, 5), 160)] {
        let seen = server.serve(&pool_of(size, |_| None), 10 * SECOND);
        assert!(seen.longest_patient_wait <= ms(one_round), "{server:?}: {seen:?}");
    }
}

#[test]
fn goodput_holds_under_overload_from_clients_that_give_up() {
    // The last has a full queue that is so short that its clients give up only during their turns.
    for server in [server(16, 50), server(256, 250), server(1, 5), server(1, 10), server(256, 220)]
    {
        for load in [2.0, 5.0] {
            let clients = server.open_load(load, 5 * SECOND, |_| Some(SECOND));
            let seen = server.serve(&clients, 5 * SECOND);
            assert!(seen.goodput >= 0.95, "{server:?} at {load}: {seen:?}");
            assert!(server.serve_in_order(&clients, 5 * SECOND).goodput < 0.5, "{server:?}");
        }
    }
}

#[test]
fn goodput_holds_when_the_clients_differ_in_their_patience() {
    let (server, mut random) = (server(16, 50), fastrand::Rng::with_seed(1));
    for load in [2.0, 5.0] {
        let clients = server.open_load(load, 10 * SECOND, |_| Some(ms(random.u64(200..2000))));
        let seen = server.serve(&clients, 10 * SECOND);
        assert!(seen.goodput >= 0.9, "at {load}: {seen:?}");
    }
}

#[test]
fn a_few_impatient_clients_in_a_pool_delay_the_others_at_most_threefold() {
    for (size, server) in [(10, server(4, 200)), (64, server(2, 20)), (200, server(16, 50))] {
        for one_in in [5, 10, 50] {
            for patience in [50, 250, 400, 550, 600, 700, 1000].map(ms) {
                let clients = pool_of(size, |index| (index % one_in == 0).then_some(patience));
                let unfairness = server.unfairness(&clients, 10 * SECOND);
                assert!(unfairness <= 3.0, "{server:?}, 1 in {one_in}, {patience:?}: {unfairness}");
            }
        }
    }
}

#[test]
fn a_flood_of_impatient_clients_delays_a_patient_one_at_most_threefold() {
    let server = server(16, 50);
    for load in [2.0, 5.0] {
        let clients =
            server.open_load(load, 10 * SECOND, |index| (index % 20 > 0).then_some(SECOND));
        let unfairness = server.unfairness(&clients, 10 * SECOND);
        assert!(unfairness <= 3.0, "at {load}: {unfairness}");
        assert!(server.serve(&clients, 10 * SECOND).goodput >= 0.95);
    }
}

#[test]
fn an_entry_can_be_removed_only_while_it_waits() {
    let (mut queue, now) = (WaitQueue::default(), Instant::now());
    let [_, b, _] = ['a', 'b', 'c'].map(|item| queue.push(item, now));
    assert_eq!((queue.remove(b), queue.remove(b)), (Some('b'), None));
    assert_eq!(String::from_iter(std::iter::from_fn(|| queue.pop()).map(|(_, item)| item)), "ac");
}
