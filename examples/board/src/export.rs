//! Every ticket as CSV, written while the database's cursor moves.

use lameduck::{Request, Response, Result};

use crate::store::Store;

pub fn csv(req: &mut Request) -> Result<Response> {
    let store = req.state::<Store>()?;
    let response = Response::writer(move |out| {
        // Excel reads a file as UTF-8 only if it begins with a byte order mark.
        out.write_all("\u{feff}".as_bytes())?;
        let mut csv = csv::Writer::from_writer(out);
        csv.write_record(["id", "title", "author", "urgent", "closed", "attachment"])?;
        store.for_each(|ticket| -> Result<()> {
            let (title, author) = (as_text(ticket.title), as_text(ticket.author));
            let attachment = ticket.attachment.map(as_text);
            Ok(csv.serialize((
                ticket.id,
                title,
                author,
                ticket.urgent,
                ticket.closed,
                attachment,
            ))?)
        })?;
        Ok(csv.flush()?)
    });
    response
        .with_header("content-type", "text/csv; charset=utf-8")?
        .with_header("content-disposition", "attachment; filename=tickets.csv")
}

/// A spreadsheet would run a cell that begins with one of these as a formula.
fn as_text(cell: String) -> String {
    if cell.trim_start().starts_with(['=', '+', '-', '@']) { format!("'{cell}") } else { cell }
}
