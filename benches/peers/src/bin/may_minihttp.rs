//! may_minihttp, on stackful coroutines. It has no router, no header map and no timeouts, so it
//! shows how little a server that parses HTTP can cost. It has only two routes.

use std::io;

use may_minihttp::{HttpService, HttpServiceFactory, Request, Response};
use peers::Settings;
use peers::routes::HELLO;

struct Hello;

impl HttpService for Hello {
    fn call(&mut self, request: Request, response: &mut Response) -> io::Result<()> {
        match (request.method(), request.path()) {
            ("GET", "/") => response.header("Content-Type: text/plain; charset=utf-8").body(HELLO),
            ("GET", "/agent") => {
                let mut fields = request.headers().iter();
                let agent = fields.find(|field| field.name.eq_ignore_ascii_case("user-agent"));
                let agent = agent.ok_or(io::ErrorKind::InvalidInput)?.value.to_vec();
                response.header("Content-Type: text/plain; charset=utf-8").body_vec(agent)
            }
            _ => response.status_code(404, "Not Found").body(""),
        }
        Ok(())
    }
}

/// A factory, unlike `HttpServer`, keeps each connection on one thread.
impl HttpServiceFactory for Hello {
    type Service = Self;

    fn new_service(&self, _: usize) -> Self {
        Self
    }
}

fn main() -> io::Result<()> {
    let settings = Settings::from_env()?;
    // Pinned, its one worker could not move away from the load generator.
    may::config().set_workers(settings.threads).set_worker_pin(false);
    Hello.start(settings.addr)?.join().map_err(|_| io::Error::other("the acceptor panicked"))
}
