//! The app's own part in a drain: hooks, holds and warm-up.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, mpsc};

use lameduck::{Lifecycle, Response, Router, Server, State};

use crate::turnstile::Turnstile;
use support::{App, Client, PATIENCE, await_refusal, config, eventually, get, ms};

#[test]
fn a_slow_handler_is_done_with_a_pool_before_the_hook_closes_it() {
    let (turnstile, closed) = (Turnstile::default(), Arc::new(AtomicBool::new(false)));
    let (slow, pool) = (turnstile.clone(), closed.clone());
    let routes = Router::new().get("/", move |_| {
        slow.pass();
        if pool.load(SeqCst) { Err("closed".into()) } else { Ok(Response::text("row")) }
    });
    let app = App::start(config(), routes);
    let pool = closed.clone();
    app.life.on_stop("pool", move |_| {
        pool.store(true, SeqCst);
        Ok(())
    });
    let mut client = Client::connect(app.addr);
    client.send_get("/").unwrap();
    turnstile.await_arrivals(1);

    app.life.drain();
    await_refusal(app.addr);
    turnstile.open();
    assert_eq!(client.reply().unwrap().text(), "row");
    drop(client);
    assert!(app.life.wait().is_clean() && closed.load(SeqCst));
}

#[test]
fn a_drain_during_warm_up_never_becomes_ready_and_skips_the_wait() {
    let config = config().drain_min(PATIENCE * 2).drain_idle(PATIENCE * 2);
    let life = Lifecycle::new(&config);
    let server = Server::bind(&config, &life).unwrap();
    let _idle = Client::connect(server.local_addr());
    life.drain();
    assert!(!life.sleep(PATIENCE), "warm-up is interrupted");
    eventually("it stops", || life.state() == State::Stopped);

    server.serve(Router::new()).unwrap();
    assert_eq!(life.state(), State::Stopped);
    let (closed, was_closed) = mpsc::channel();
    life.on_stop("opened during warm-up", move |_| Ok(closed.send(())?));
    assert!(life.wait().is_clean() && was_closed.try_recv().is_ok());
}

#[test]
fn a_drain_before_bind_leaves_no_listener() {
    let config = config();
    let life = Lifecycle::new(&config);
    life.drain();
    life.wait();
    let server = Server::bind(&config, &life).unwrap();
    await_refusal(server.local_addr());
}

#[test]
fn the_admin_listener_answers_until_the_last_hook_is_done() {
    let (app, turnstile) = (App::start(config(), Router::new()), Turnstile::default());
    app.life.on_stop("slow", turnstile.hook());
    app.life.drain();
    turnstile.await_arrivals(1);
    await_refusal(app.addr);
    assert_eq!(["/livez", "/readyz"].map(|path| get(app.admin, path).status), [200, 503]);
    turnstile.open();
    assert!(app.life.wait().is_clean());
}

#[test]
fn announcements_run_side_by_side_and_their_faults_are_only_noted() {
    let life = Lifecycle::new(&config().grace(ms(4000)));
    let hung = Turnstile::default();
    let (told, was_told) = mpsc::channel();
    for name in ["hangs", "hangs too"] {
        life.on_drain(name, hung.hook());
        let told = told.clone();
        life.on_drain("works", move |_| Ok(told.send(())?));
    }
    life.on_drain("fails", |_| Err("refused".into()));
    // This way of panicking prints no backtrace, which could take all of the hook's time.
    life.on_drain("panics", |_| std::panic::resume_unwind(Box::new("on purpose")));
    life.drain();

    let report = life.wait();
    hung.open();
    assert!(report.is_clean() && was_told.try_iter().count() == 2);
    let mut notes: Vec<_> = report.notes().collect();
    notes.sort_unstable();
    let expected = [
        "the hook `fails` failed: refused",
        "the hook `hangs too` did not end in time",
        "the hook `hangs` did not end in time",
        "the hook `panics` panicked: on purpose",
    ];
    assert_eq!(notes, expected);
}

#[test]
fn clean_ups_run_last_first_and_a_fault_in_one_stops_no_other() {
    let life = Lifecycle::new(&config());
    let (ran, order) = mpsc::channel();
    for name in ["database", "broker", "cache"] {
        let ran = ran.clone();
        life.on_stop(name, move |_| {
            ran.send(name)?;
            if name == "broker" { panic!("on purpose") } else { Ok(()) }
        });
    }
    life.drain();
    assert_eq!(Vec::from_iter(life.wait().abandoned()), ["the hook `broker` panicked: on purpose"]);
    assert_eq!(Vec::from_iter(order.try_iter()), ["cache", "broker", "database"]);
}

#[test]
fn a_hold_and_a_clean_up_that_never_end_are_cut_and_named() {
    let (life, hung) = (Lifecycle::new(&config().grace(ms(500))), Turnstile::default());
    let _hold = life.hold("job 7");
    life.on_stop("broker", hung.hook());
    life.drain();
    let report = life.wait();
    hung.open();
    let lost: Vec<_> = report.abandoned().collect();
    assert!(
        lost.len() == 2 && lost[0] == "the hold `job 7`" && lost[1].contains("`broker`"),
        "{report}"
    );
}
