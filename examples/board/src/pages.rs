//! The HTML. maud escapes every value that goes into it.

use maud::{DOCTYPE, Markup, html};

use crate::store::{Listing, Ticket};

pub fn sign_in(problem: Option<&str>) -> String {
    page(html! {
        form #sign-in .card method="post" action="/sign-in" {
            h1 { "Board" }
            @if let Some(problem) = problem { p role="alert" { (problem) } }
            label { "Your name" input name="name" required maxlength="40" autofocus; }
            label { "Team password" input name="password" type="password" required; }
            button { "Sign in" }
        }
    })
}

pub fn board(user: &str, listing: &Listing) -> String {
    page(html! {
        header {
            h1 { "Board" }
            a href="/tickets.csv" { "Export CSV" }
            span #user { (user) }
            form #sign-out method="post" action="/sign-out" { button .quiet { "Sign out" } }
        }
        form #new .card method="post" action="/tickets" enctype="multipart/form-data" {
            label .wide { "New ticket" input name="title" required pattern=".*\\S.*" maxlength="200"; }
            input name="attachment" type="file" aria-label="Attachment";
            label .check { input name="urgent" type="checkbox"; "Urgent" }
            button { "Add" }
        }
        ul #tickets data-version=(listing.version) aria-live="polite" {
            @for each in &listing.tickets { (ticket(each)) }
        }
        script src="/static/live.js" {}
    })
}

pub fn ticket(ticket: &Ticket) -> Markup {
    html! {
        li .card .closed[ticket.closed] data-id=(ticket.id) data-version=(ticket.version) {
            div {
                span .title { (ticket.title) }
                @if ticket.urgent { " " span .urgent { "urgent" } }
                small {
                    "#" (ticket.id) " by " bdi { (ticket.author) }
                    @if let Some(name) = &ticket.attachment {
                        " · " a href={ "/tickets/" (ticket.id) "/attachment" } { (name) }
                    }
                }
            }
            @if ticket.closed {
                small { "Closed" }
            } @else {
                form method="post" action={ "/tickets/" (ticket.id) "/close" } {
                    button .quiet { "Close" }
                }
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
