//! How an app's own errors choose their responses.

use std::io;

use anyhow::Context;
use lameduck::http::{Method, StatusCode};
use lameduck::testing::Client;
use lameduck::{Error, Response, Result, Router, WrappedError};

use crate::serve;

#[derive(Debug, thiserror::Error)]
enum ShopError {
    #[error("no such order")]
    NotFound,
    #[error("the store failed")]
    Store(#[from] io::Error),
    #[error(transparent)]
    Http(#[from] WrappedError),
}

fn respond(error: &ShopError) -> Result<Response> {
    match error {
        ShopError::NotFound => Err(Error::new(StatusCode::NOT_FOUND, error.to_string())),
        _ => Ok(Response::text("sorry").with_status(StatusCode::BAD_GATEWAY)),
    }
}

fn busy() -> Error {
    Error::new(StatusCode::SERVICE_UNAVAILABLE, "busy").with_header("retry-after", 30)
}

#[test]
fn a_router_maps_an_error_type_once_for_handlers_and_middleware() {
    let inner = Router::new().get("/", |_| Err(ShopError::NotFound.into()));
    let routes = Router::new()
        .get("/plain", |_| Err(ShopError::NotFound.into()))
        .get("/outermost", |_| Err(ShopError::Store(io::ErrorKind::NotFound.into()).into()))
        .get("/source", |_| Ok(Err(ShopError::NotFound).context("loading")?))
        .get("/anyhow", |_| Err(anyhow::Error::from(ShopError::NotFound).into()))
        .get("/chosen", |_| Err(busy().with_cause(ShopError::NotFound)))
        .get("/wrapped", |_| Err(io::Error::other(Error::from("x").into_std()).into()))
        .get("/other", |_| Err("other".into()))
        .get("/middleware", |_| unreachable!())
        .with(|route| route.wrap(|_, _| Err(ShopError::NotFound.into())))
        .nest("/inner", inner.catch(|_: &ShopError| Ok(Response::new(StatusCode::GONE))))
        .catch(respond)
        .catch(|_: &io::Error| Ok(Response::new(StatusCode::CONFLICT)))
        .wrap(|req, next| {
            let response = next.run(req);
            let status = response.status();
            response.with_header("x-seen", status.as_u16())
        });
    let client = Client::new(routes).unwrap();
    for (path, status) in [
        ("/plain", "404"),
        ("/outermost", "502"),
        ("/source", "404"),
        ("/anyhow", "404"),
        ("/chosen", "503"),
        ("/wrapped", "409"),
        ("/other", "500"),
        ("/middleware", "404"),
        ("/inner", "410"),
    ] {
        assert_eq!(client.get(path).headers()["x-seen"], status, "{path}");
    }
}

#[test]
fn an_error_keeps_its_status_message_and_headers_through_other_error_types() {
    let passages: [fn() -> Error; 6] = [
        busy,
        || busy().into_std().into(),
        || anyhow::Error::from(busy().into_std()).into(),
        || anyhow::Error::from(busy().into_std()).context("secret").into(),
        || anyhow::Error::from(io::Error::other(busy().into_std())).into(),
        || ShopError::from(busy().into_std()).into(),
    ];
    for passage in passages {
        assert_eq!(passage().status(), 503);
        let reply = Client::new(Router::new().get("/", move |_| Err(passage()))).unwrap().get("/");
        assert_eq!((reply.status().as_u16(), &reply.body()[..]), (503, &b"busy\n"[..]));
        assert_eq!(Vec::from_iter(reply.headers().get_all("retry-after")), ["30"]);
    }
}

#[test]
fn an_internal_error_stays_internal_and_keeps_its_cause() {
    let error = Error::from(anyhow::Error::from(Error::from("the disk is full").into_std()));
    assert_eq!(error.status(), 500);
    assert!(error.to_string().ends_with("the disk is full"), "{error}");
    assert_eq!(busy().with_header("a", "line\nbreak").status(), 500);
}

#[test]
fn an_upload_that_is_too_large_is_a_413_through_anyhow_too() {
    let app = serve(Router::new().upload(Method::PUT, "/", 4, |req| {
        Ok(Response::text(io::read_to_string(req.body()).map_err(anyhow::Error::from)?))
    }));
    let request = "PUT / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n5\r\n12345\r\n";
    let reply = support::Client::connect(app.addr).send(request).unwrap().reply().unwrap();
    assert_eq!(reply.status, 413);
}

#[test]
fn a_state_is_found_whether_or_not_it_is_given_or_asked_for_in_an_arc() {
    use std::sync::Arc;
    let both = |req: &mut lameduck::Request| {
        Ok(Response::text(format!("{} {}", req.state::<u8>()?, req.state::<Arc<u8>>()?)))
    };
    let routes = (Router::new().get("/bare", both).state(1_u8))
        .nest("/arc", Router::new().get("/", both).state(Arc::new(2_u8)));
    let client = Client::new(routes).unwrap();
    assert_eq!(client.get("/bare").body(), b"1 1");
    assert_eq!(client.get("/arc").body(), b"2 2");
}
