//! Signing in. The team shares one password, and a signed cookie holds each member's name.

use std::time::Duration;

use lameduck::http::StatusCode;
use lameduck::web::{Cookie, CookieKey};
use lameduck::{Next, Request, Response, Result};
use subtle::ConstantTimeEq;

use crate::pages;

const COOKIE: &str = "user";
const SESSION: Duration = Duration::from_secs(12 * 3600);

pub struct Secrets {
    key: CookieKey,
    password: String,
}

impl Secrets {
    pub fn new(secret: &str, password: String) -> Result<Self> {
        let key = CookieKey::new(secret).map_err(|why| format!("BOARD_SECRET: {why}"))?;
        Ok(Self { key, password })
    }
}

#[derive(Clone)]
struct User(String);

pub fn require_user(req: &mut Request, next: Next) -> Result<Response> {
    let Some(name) = req.signed_cookie(COOKIE, &req.state::<Secrets>()?.key) else {
        return Ok(Response::redirect("/sign-in"));
    };
    req.extensions_mut().insert(User(name));
    Ok(next.run(req))
}

/// The member's name, on a route behind [`require_user`].
pub fn user(req: &Request) -> Result<&str> {
    Ok(&req.extensions().get::<User>().ok_or("the route lacks `require_user`")?.0)
}

pub fn sign_in(req: &mut Request) -> Result<Response> {
    let (name, password): (String, String) = (req.form("name")?, req.form("password")?);
    let (name, secrets) = (name.trim(), req.state::<Secrets>()?);
    let refuse = |status, why| Ok(Response::html(pages::sign_in(Some(why))).with_status(status));
    if !(1..=40).contains(&name.chars().count()) {
        return refuse(StatusCode::BAD_REQUEST, "A name has 1 to 40 characters.");
    }
    if !bool::from(password.as_bytes().ct_eq(secrets.password.as_bytes())) {
        return refuse(StatusCode::FORBIDDEN, "That is not the team's password.");
    }
    // The cookie is `SameSite=Lax`, so no other site can post a form as this member.
    let cookie = Cookie::new(COOKIE, name).max_age(SESSION).signed(&secrets.key);
    Response::redirect("/").with_cookie(cookie)
}

pub fn sign_out(_: &mut Request) -> Result<Response> {
    Response::redirect("/sign-in").with_cookie(Cookie::removal(COOKIE))
}
