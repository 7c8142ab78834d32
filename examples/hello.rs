//! Run it, `curl localhost:8080/hello/you`, and send it SIGTERM to watch the drain.

use lameduck::{Report, Response, Router};

fn main() -> lameduck::Result<Report> {
    let app = Router::new().get("/", |_| Ok(Response::text("Hello, World!"))).get(
        "/hello/{name}",
        |req| {
            let name: String = req.param("name")?;
            Ok(Response::text(format!("Hello, {name}!")))
        },
    );
    Ok(lameduck::run(app)?)
}
