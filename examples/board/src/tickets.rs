//! Listing, opening and closing tickets.

use lameduck::http::StatusCode;
use lameduck::{Error, Request, Response, Result};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use crate::store::{NewTicket, Store};
use crate::{pages, session};

pub fn list(req: &mut Request) -> Result<Response> {
    let tickets = req.state::<Store>()?.newest()?;
    Response::html(pages::board(session::user(req)?, &tickets))
        .with_header("cache-control", "no-store")
}

pub fn create(req: &mut Request) -> Result<Response> {
    let ticket: NewTicket = req.form_as()?;
    if !(1..=200).contains(&ticket.title.trim().chars().count()) {
        return Err(Error::new(StatusCode::BAD_REQUEST, "`title` has 1 to 200 characters"));
    }
    req.state::<Store>()?.create(session::user(req)?, &ticket)?;
    Ok(Response::redirect("/"))
}

pub fn close(req: &mut Request) -> Result<Response> {
    req.state::<Store>()?.close(req.param("id")?)?;
    Ok(Response::redirect("/"))
}

/// It is always a download, so that an uploaded page can't run as part of the board.
pub fn attachment(req: &mut Request) -> Result<Response> {
    let (name, file) = req.state::<Store>()?.attachment(req.param("id")?)?;
    let name = utf8_percent_encode(&name, NON_ALPHANUMERIC);
    Response::file(file)?
        .with_header("content-disposition", format!("attachment; filename*=UTF-8''{name}"))
}
