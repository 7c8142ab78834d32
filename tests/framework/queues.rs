//! A queue's items are work that a drain waits for.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use lameduck::testing::Drain;
use lameduck::{Config, Lifecycle, Response, Router, Server};
use support::{Client, PATIENCE, await_refusal, config, get, ms};

fn life() -> Lifecycle {
    Lifecycle::new(&Config::default())
}

#[test]
fn an_item_that_the_last_handler_of_a_drain_sends_is_done_before_the_clean_up() {
    let life = Lifecycle::new(&config());
    let server = Server::bind(&config(), &life).unwrap();
    let (jobs, backlog) = life.queue("jobs", 1);
    let ((log, events), (go_on, may_go_on)) = (mpsc::channel(), crossbeam_channel::bounded(0));
    let (began, done) = (log.clone(), log.clone());
    life.on_stop("close", move |_| Ok(log.send("closed")?));
    let worker = thread::spawn(move || backlog.process(|job| done.send(job).unwrap()));
    let routes = Router::new().get("/", move |_| {
        began.send("began")?;
        may_go_on.recv()?;
        jobs.send("job")?;
        Ok(Response::text("accepted"))
    });
    server.serve(routes).unwrap();

    let mut client = Client::connect(server.local_addr());
    client.send_get("/").unwrap();
    assert_eq!(events.recv(), Ok("began"));
    life.drain();
    await_refusal(server.local_addr());
    go_on.send(()).unwrap();
    assert_eq!(client.reply().unwrap().text(), "accepted");
    drop(client);
    assert!(life.wait().is_clean());
    worker.join().unwrap();
    assert_eq!(Vec::from_iter(events.try_iter()), ["job", "closed"]);
}

#[test]
fn a_hold_and_an_item_can_still_send_and_then_idle_receivers_end() {
    let life = life();
    let (first, first_backlog) = life.queue("first", 1);
    let (second, second_backlog) = life.queue("second", 1);
    let (late, (done, results)) = (second.clone(), mpsc::channel());
    let workers = [
        thread::spawn(move || first_backlog.process(|n: u32| second.send(n + 1).unwrap())),
        thread::spawn(move || second_backlog.process(|n| done.send(n).unwrap())),
    ];
    let hold = life.hold("producer");
    let drain = Drain::start(&life);
    first.send(1).unwrap();
    drop(hold);
    assert!(drain.finish().is_clean());
    workers.into_iter().for_each(|worker| worker.join().unwrap());
    assert_eq!(Vec::from_iter(results), [2]);
    assert!(late.send(3).unwrap_err().to_string().contains("has ended"));
}

#[test]
fn a_full_queue_gives_a_503_and_owes_nothing_for_that_item() {
    let life = life();
    let (jobs, backlog) = life.queue("jobs", 1);
    let routes = Router::new().get("/", move |_| jobs.send(()).map(|()| Response::text("ok")));
    let client = lameduck::testing::Client::new(routes).unwrap();
    assert_eq!(client.get("/").status(), 200);
    let refused = client.get("/");
    assert_eq!(refused.status(), 503);
    assert_eq!(refused.headers()["retry-after"], "1");
    assert!(backlog.process_for(Duration::ZERO, drop));
    assert!(Drain::start(&life).finish().is_clean());
}

#[test]
fn items_that_are_left_at_the_deadline_are_in_the_report_and_never_begin() {
    let life = life();
    let (jobs, backlog) = life.queue::<u32, ()>("jobs", 10);
    (0..3).for_each(|job| jobs.send(job).unwrap());
    let drain = Drain::start(&life);
    assert_eq!(drain.holds(), ["3 items of the queue `jobs`"]);
    assert_eq!(Vec::from_iter(drain.cut().abandoned()), ["3 items of the queue `jobs`"]);
    let mut begun = 0;
    backlog.process(|_| begun += 1);
    assert_eq!(begun, 0);
}

#[test]
fn items_that_panic_or_lose_their_receiver_are_in_the_report_and_do_not_hold_the_drain() {
    let life = life();
    let (jobs, backlog) = life.queue("jobs", 10);
    let mut done = Vec::new();
    (0..2).for_each(|job| jobs.send(job).unwrap());
    assert!(backlog.process_for(Duration::ZERO, |job: u32| {
        assert_ne!(job, 0, "this job panics");
        done.push(job);
    }));
    assert_eq!(done, [1]);
    jobs.send(2).unwrap();
    drop(backlog);
    assert_eq!(jobs.send(3).unwrap_err().status(), 503);

    let drain = Drain::start(&life);
    assert_eq!(drain.holds(), [""; 0]);
    assert_eq!(Vec::from_iter(drain.finish().abandoned()), ["2 items of the queue `jobs`"]);
}

#[test]
fn a_handler_calls_a_main_loop_whose_state_is_not_send() {
    let life = Lifecycle::new(&config());
    let server = Server::bind(&config(), &life).unwrap();
    let (calls, inbox) = life.queue("calls", 10);
    let routes = Router::new().get("/{n}", move |req| {
        let total: u32 = calls.call(req.param::<u32>("n")?, req.deadline())?;
        Ok(Response::text(total.to_string()))
    });
    server.serve(routes).unwrap();
    let (addr, stopper) = (server.local_addr(), life.clone());
    let client = thread::spawn(move || {
        let answers = ["/2", "/3"].map(|path| get(addr, path).text().to_owned());
        stopper.drain();
        answers
    });

    let total = Rc::new(Cell::new(0));
    inbox.process(|n| {
        total.set(total.get() + n);
        total.get()
    });
    assert_eq!(client.join().unwrap(), ["2", "5"]);
    assert!(life.wait().is_clean());
}

#[test]
fn a_call_that_is_late_says_whether_it_began() {
    let life = life();
    let (calls, inbox) = life.queue("calls", 10);
    let soon = || Some(Instant::now() + ms(20));
    assert_eq!(calls.call("withdrawn", soon()).unwrap_err().status(), 503);

    let (go_on, may_go_on) = mpsc::channel();
    let main_loop = thread::spawn(move || {
        let mut seen = Vec::new();
        inbox.process(|call| {
            assert_ne!(call, "panic");
            seen.push(call);
            may_go_on.recv_timeout(PATIENCE).unwrap()
        });
        seen
    });
    assert_eq!(calls.call("panic", None).unwrap_err().status(), 500);
    support::eventually("a call begins", || {
        calls.call("slow", soon()).unwrap_err().status() == 504
    });
    go_on.send(()).unwrap();
    assert!(Drain::start(&life).finish().is_clean());
    assert_eq!(main_loop.join().unwrap(), ["slow"]);
}

#[test]
fn a_busy_queue_does_not_keep_a_loop_from_its_other_work() {
    let (jobs, backlog) = life().queue("jobs", 10);
    (0..3).for_each(|_| jobs.send(()).unwrap());
    let mut done = 0;
    assert!(backlog.process_for(Duration::ZERO, |()| {
        done += 1;
        jobs.send(()).unwrap();
    }));
    assert_eq!(done, 3);
}
