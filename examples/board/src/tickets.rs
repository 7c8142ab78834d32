//! Listing, opening and closing tickets.

use std::io;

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
    let store = req.state::<Store>()?;
    let mut attachment = None;
    let ticket: NewTicket = req.form_with_files(|file| {
        let mut saved = store.temporary_file()?;
        io::copy(file, &mut saved)?;
        attachment = Some((file.file_name().chars().take(200).collect(), saved));
        Ok(())
    })?;
    if !(1..=200).contains(&ticket.title.trim().chars().count()) {
        return Err(Error::new(StatusCode::BAD_REQUEST, "`title` has 1 to 200 characters"));
    }
    store.create(session::user(req)?, &ticket, attachment)?;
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
