//! Signing in. The team shares one password, and a signed cookie names each member's session.
//!
//! Sessions are kept in the database, so signing out ends one for every copy of its cookie.

use std::time::Duration;

use lameduck::http::StatusCode;
use lameduck::web::{Cookie, CookieKey};
use lameduck::{Error, Next, Request, Response, Result};
use subtle::ConstantTimeEq;

use crate::pages;
use crate::store::Store;

const COOKIE: &str = "session";
const LIFETIME: Duration = Duration::from_secs(12 * 3600);

pub struct Secrets {
    key: CookieKey,
    password: String,
}

impl Secrets {
    pub fn new(secret: &str, password: String) -> Result<Self> {
        CookieKey::new(secret).map_err(|why| format!("BOARD_SECRET: {why}"))?;
        // The password is part of the key, so a new password ends every session.
        Ok(Self { key: CookieKey::new(format!("{secret}\0{password}"))?, password })
    }
}

#[derive(Clone)]
pub struct Session {
    pub id: String,
    name: String,
}

/// The request's session, unless it has none or that has ended.
pub fn current(req: &Request) -> Result<Option<Session>> {
    let Some(id) = req.signed_cookie(COOKIE, &req.state::<Secrets>()?.key) else { return Ok(None) };
    Ok(req.state::<Store>()?.session_name(&id)?.map(|name| Session { id, name }))
}

/// Whether `static/forms.js` sent the request. It stays on its page, and so wants no redirect.
pub fn is_from_script(req: &Request) -> bool {
    req.header("x-requested-with").is_some()
}

pub fn require_user(req: &mut Request, next: Next) -> Result<Response> {
    match current(req)? {
        Some(session) => {
            req.extensions_mut().insert(session);
            Ok(next.run(req))
        }
        None if is_from_script(req) => Err(Error::new(StatusCode::FORBIDDEN, "Sign in first.")),
        None => Ok(Response::redirect("/sign-in")),
    }
}

/// The member's name, on a route behind [`require_user`].
pub fn user(req: &Request) -> Result<&str> {
    Ok(&req.extensions().get::<Session>().ok_or("the route lacks `require_user`")?.name)
}

pub fn sign_in_page(req: &mut Request) -> Result<Response> {
    Ok(match current(req)? {
        Some(_) => Response::redirect("/"),
        None => Response::html(pages::sign_in("", None)),
    })
}

pub fn sign_in(req: &mut Request) -> Result<Response> {
    let (name, password): (String, String) = (req.form("name")?, req.form("password")?);
    let (name, secrets) = (name.trim(), req.state::<Secrets>()?);
    let refuse =
        |status, why| Ok(Response::html(pages::sign_in(name, Some(why))).with_status(status));
    if !(1..=40).contains(&name.chars().count()) {
        return refuse(StatusCode::BAD_REQUEST, "A name has 1 to 40 characters.");
    }
    if !bool::from(password.as_bytes().ct_eq(secrets.password.as_bytes())) {
        return refuse(StatusCode::FORBIDDEN, "That is not the team's password.");
    }
    // The new cookie replaces the old one, whose session could then never be signed out.
    end(req)?;
    let id = req.state::<Store>()?.start_session(name, LIFETIME)?;
    // The cookie is `SameSite=Lax`, so no other site can post a form as this member.
    let cookie = Cookie::new(COOKIE, id).max_age(LIFETIME).signed(&secrets.key);
    Response::redirect("/").with_cookie(cookie)
}

pub fn sign_out(req: &mut Request) -> Result<Response> {
    end(req)?;
    Response::redirect("/sign-in").with_cookie(Cookie::removal(COOKIE))
}

fn end(req: &Request) -> Result<()> {
    if let Some(session) = current(req)? {
        req.state::<Store>()?.end_session(&session.id)?;
    }
    Ok(())
}
