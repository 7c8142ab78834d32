//! The HTML. maud escapes every value that goes into it.

use maud::{DOCTYPE, Markup, html};

use crate::store::{Filter, Listing, Ticket};

pub const MAX_ATTACHMENT: u64 = 20 << 20;

pub fn attachment_limit() -> String {
    format!("An attachment can have at most {} MiB.", MAX_ATTACHMENT >> 20)
}

pub fn sign_in(name: &str, problem: Option<&str>) -> String {
    page(html! {
        form #sign-in .card method="post" action="/sign-in" {
            h1 { "Board" }
            @if let Some(problem) = problem { p role="alert" { (problem) } }
            label {
                "Your name"
                input name="name" value=(name) required maxlength="40" autofocus[name.is_empty()];
            }
            label {
                "Team password"
                input name="password" type="password" required autofocus[!name.is_empty()];
            }
            button { "Sign in" }
        }
    })
}

pub fn board(user: &str, filter: &Filter, listing: &Listing) -> String {
    page(html! {
        header {
            h1 { "Board" }
            a href="/tickets.csv" { "Export CSV" }
            bdi #user { (user) }
            form #sign-out method="post" action="/sign-out" { button .quiet { "Sign out" } }
        }
        (new_ticket(listing.version))
        nav {
            a href="/" aria-current=[(!filter.open).then_some("true")] { "All" }
            a href="/?open=true" aria-current=[filter.open.then_some("true")] { "Open" }
            @if let Some(id) = filter.before { span { "Older than #" (id) } }
        }
        ul #tickets aria-live="polite" data-version=(listing.version) data-open[filter.open]
            data-before=[filter.before] data-oldest=[listing.older]
        {
            @for each in &listing.tickets { (ticket(each)) }
        }
        @if let Some(id) = listing.older {
            nav { a #older href={ "/?open=" (filter.open) "&before=" (id) } { "Older tickets" } }
        }
        footer {
            p #problem role="alert" {}
            p #offline role="status" hidden { "Offline. The board will catch up when it reconnects." }
        }
        script type="module" src="/static/forms.js" {}
    })
}

/// Every new ticket changes the board's version, so that serves as the key if no script runs.
fn new_ticket(version: i64) -> Markup {
    html! {
        form #new .card method="post" action="/tickets" enctype="multipart/form-data" {
            input name="idempotency_key" type="hidden" value=(version);
            label .wide { "New ticket" input name="title" required pattern=".*\\S.*" maxlength="200"; }
            input name="attachment" type="file" aria-label="Attachment" title=(attachment_limit())
                data-limit=(MAX_ATTACHMENT);
            label .check { input name="urgent" type="checkbox"; "Urgent" }
            button { "Add" }
            p #message .wide role="status" {}
            a #sign-in-again href="/sign-in" hidden { "Sign in again" }
        }
    }
}

pub fn ticket(ticket: &Ticket) -> Markup {
    let (action, label) = if ticket.closed { ("reopen", "Reopen") } else { ("close", "Close") };
    html! {
        li .card .closed[ticket.closed] data-id=(ticket.id) data-version=(ticket.version) {
            div {
                span .title { (ticket.title) }
                @if ticket.urgent { " " span .urgent { "urgent" } }
                small {
                    "#" (ticket.id) " by " bdi { (ticket.author) }
                    @if ticket.closed { " · closed" }
                    @if let Some(name) = &ticket.attachment {
                        " · " a href={ "/tickets/" (ticket.id) "/attachment" } { (name) }
                    }
                }
            }
            form method="post" action={ "/tickets/" (ticket.id) "/" (action) } {
                button .quiet { (label) }
            }
        }
    }
}

fn page(content: Markup) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { "Board" }
                link rel="icon" href="/static/icon.svg";
                link rel="stylesheet" href="/static/board.css";
            }
            body { (content) }
        }
    };
    page.into_string()
}
