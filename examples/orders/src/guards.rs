//! Middleware that decides who may call, and how often.

use std::net::{IpAddr, Ipv6Addr};
use std::num::NonZeroU32;

use governor::clock::Clock;
use governor::{Quota, RateLimiter};
use lameduck::http::StatusCode;
use lameduck::{Error, Next, Request, Response, Result};
use subtle::ConstantTimeEq;

/// Past this many clients, those whose allowance is full again are forgotten.
const MANY_CLIENTS: usize = 100_000;

/// Asks for `Authorization: Bearer TOKEN`, if there is a token.
pub fn bearer(token: Option<String>) -> impl Fn(&mut Request, Next) -> Result<Response> {
    move |req, next| {
        let Some(token) = &token else { return Ok(next.run(req)) };
        let given = req.header("authorization").and_then(|value| value.split_once(' '));
        let given = given.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        if given.is_some_and(|(_, given)| given.trim().as_bytes().ct_eq(token.as_bytes()).into()) {
            return Ok(next.run(req));
        }
        let error = Error::new(StatusCode::UNAUTHORIZED, "send a valid bearer token");
        Err(error.with_header("www-authenticate", "Bearer"))
    }
}

/// Gives each client `per_second` requests a second on this replica.
pub fn rate_limit(per_second: NonZeroU32) -> impl Fn(&mut Request, Next) -> Result<Response> {
    let limiter = RateLimiter::keyed(Quota::per_second(per_second));
    move |req, next| {
        if limiter.len() > MANY_CLIENTS {
            limiter.retain_recent();
        }
        let Err(refused) = limiter.check_key(&req.client_ip().map(network)) else {
            return Ok(next.run(req));
        };
        let seconds = refused.wait_time_from(limiter.clock().now()).as_secs() + 1;
        let error = Error::new(StatusCode::TOO_MANY_REQUESTS, "too many requests; slow down");
        Err(error.with_header("retry-after", seconds))
    }
}

/// One IPv6 client can choose among all the addresses of a /64.
fn network(ip: IpAddr) -> IpAddr {
    match ip {
        IpAddr::V4(_) => ip,
        IpAddr::V6(ip) => Ipv6Addr::from_bits(ip.to_bits() >> 64 << 64).into(),
    }
}
