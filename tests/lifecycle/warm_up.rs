//! Requests that come between `bind` and `serve` wait, within the limits of the queue.

use lameduck::{Config, Lifecycle, Response, Router, Server};
use support::{Client, config, eventually, get, ms};

fn bind(config: Config) -> (Lifecycle, Server) {
    let life = Lifecycle::new(&config);
    let server = Server::bind(&config, &life).unwrap();
    (life, server)
}

/// Sends a POST, and returns once the server lists it as the `nth` that waits.
fn enqueue(server: &Server, nth: usize) -> Client {
    let mut client = Client::connect(server.local_addr());
    client.send("POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 5\r\n\r\nearly").unwrap();
    let waiting =
        || get(server.admin_addr().unwrap(), "/requests").text().matches("queued").count();
    eventually("the request waits", || waiting() == nth);
    client
}

fn echo() -> Router {
    Router::new().post("/", |req| Ok(Response::text(req.text()?.to_owned())))
}

#[test]
fn a_request_waits_until_the_server_is_ready_and_probes_do_not() {
    let (_life, server) = bind(config());
    let mut client = enqueue(&server, 1);
    let probes = ["/livez", "/readyz"].map(|path| get(server.local_addr(), path).status);
    assert_eq!(probes, [200, 503]);
    server.serve(echo()).unwrap();
    assert_eq!(client.reply().unwrap().text(), "early");
}

#[test]
fn no_more_requests_wait_than_the_queue_holds() {
    let (_life, server) = bind(config().max_queued(2));
    let waiting = [1, 2].map(|nth| enqueue(&server, nth));
    let refused = get(server.local_addr(), "/");
    assert_eq!((refused.status, refused.header("retry-after")), (503, Some("1")));
    server.serve(echo()).unwrap();
    waiting.into_iter().for_each(|mut client| assert_eq!(client.reply().unwrap().status, 200));
}

#[test]
fn a_request_waits_no_longer_than_the_queue_timeout() {
    let (_life, server) = bind(config().queue_timeout(ms(50)));
    let reply = get(server.local_addr(), "/");
    assert_eq!(reply.status, 503);
    assert!(reply.text().contains("starting"), "{}", reply.text());
}

#[test]
fn a_stop_during_the_warm_up_refuses_the_requests_that_wait() {
    let (life, server) = bind(config());
    let mut client = enqueue(&server, 1);
    life.drain();
    assert_eq!(client.reply().unwrap().status, 503);
    drop(client);
    assert!(life.wait().is_clean());
}
