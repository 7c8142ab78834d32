//! The admin listener's router.

use std::sync::Arc;

use http::StatusCode;

use super::requests;
use crate::app::{Error, Router};
use crate::config::{Limits, Secret};
use crate::lifecycle::Lifecycle;
use crate::server::frontend::Frontend;
use crate::server::meter::Series;

/// The pages that describe `app`.
#[cfg_attr(not(feature = "metrics"), expect(unused_variables))]
pub(in crate::server) fn routes(
    app: Arc<Frontend>,
    series: Arc<Series>,
    limits: Limits,
    life: Lifecycle,
    token: Option<Secret>,
) -> Router {
    #[cfg(feature = "metrics")]
    let router = Router::new().get("/metrics", {
        let (app, life) = (app.clone(), life.clone());
        move |_| Ok(super::metrics::page(&app, &series, &limits, &life))
    });
    #[cfg(not(feature = "metrics"))]
    let router = Router::new().get("/metrics", |_| {
        Err(Error::new(
            StatusCode::NOT_FOUND,
            "this server was built without lameduck's feature `metrics`",
        ))
    });
    router
        .get("/requests", move |request| requests::page(request, token.as_ref(), &app, &life))
        .fallback(|_| Err(Error::new(StatusCode::NOT_FOUND, "the admin listener has no such path")))
}
