//! Listing, adding, closing and reopening tickets.

use lameduck::http::StatusCode;
use lameduck::{Error, Request, Response, Result};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use crate::store::{Filter, NewTicket, Store};
use crate::{pages, session};

pub fn list(req: &mut Request) -> Result<Response> {
    let filter: Filter = req.query_as()?;
    let listing = req.state::<Store>()?.page(&filter)?;
    Response::html(pages::board(session::user(req)?, &filter, &listing))
        .with_header("cache-control", "no-store")
}

pub fn create(req: &mut Request) -> Result<Response> {
    let ticket: NewTicket = req.form_as()?;
    if !(1..=200).contains(&ticket.title.trim().chars().count()) {
        return Err(Error::new(StatusCode::BAD_REQUEST, "A title has 1 to 200 characters."));
    }
    if ticket.idempotency_key.as_ref().is_some_and(|key| key.len() > 100) {
        return Err(Error::new(StatusCode::BAD_REQUEST, "`idempotency_key` is over 100 bytes."));
    }
    if ticket.attachment.as_ref().is_some_and(|file| file.size() > pages::MAX_ATTACHMENT) {
        return Err(Error::new(StatusCode::PAYLOAD_TOO_LARGE, pages::attachment_limit()));
    }
    let id = req.state::<Store>()?.create(session::user(req)?, &ticket)?;
    saved(req, id)
}

pub fn set_closed(req: &mut Request, closed: bool) -> Result<Response> {
    let id = req.param("id")?;
    req.state::<Store>()?.set_closed(id, closed)?;
    saved(req, id)
}

/// The page's script gets the ticket, to show it in place. A plain form gets the board again.
fn saved(req: &Request, id: i64) -> Result<Response> {
    if !session::is_from_script(req) {
        return Ok(Response::redirect("/"));
    }
    Ok(Response::html(pages::ticket(&req.state::<Store>()?.ticket(id)?).into_string()))
}

/// It is always a download, so that an uploaded page can't run as part of the board.
pub fn attachment(req: &mut Request) -> Result<Response> {
    let (name, file) = req.state::<Store>()?.attachment(req.param("id")?)?;
    let name = utf8_percent_encode(&name, NON_ALPHANUMERIC);
    Response::file(file)?
        .with_header("content-disposition", format!("attachment; filename*=UTF-8''{name}"))
}
