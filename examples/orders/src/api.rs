//! The HTTP side.

use std::num::NonZeroU32;

use lameduck::http::StatusCode;
use lameduck::{Error, Request, Response, Result, Router};
use serde::Deserialize;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityRequirement, SecurityScheme};
use utoipa::{OpenApi, ToSchema};

use crate::guards;
use crate::store::{Order, Store};

#[derive(OpenApi)]
#[openapi(paths(place, show))]
struct Api;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewOrder {
    item: String,
    #[schema(minimum = 1, maximum = 1000)]
    quantity: u32,
}

/// The limit comes before the token, so that it slows down guessing too.
pub fn routes(store: Store, token: Option<String>, rate: NonZeroU32) -> Router {
    let mut description = Api::openapi();
    if token.is_some() {
        let scheme = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
        description.components.get_or_insert_default().add_security_scheme("token", scheme);
        description.security = Some(vec![SecurityRequirement::new("token", [""; 0])]);
    }
    let orders = Router::new().post("/", place).get("/{id}", show);
    Router::new()
        .get("/openapi.json", move |_| Response::json(&description))
        .nest("/orders", orders.state(store).wrap(guards::bearer(token)))
        .wrap(lameduck::access_log)
        .wrap(guards::rate_limit(rate))
        .problem_json()
}

/// Places an order.
///
/// The 201 comes after the commit, so it is a promise that outlives this process.
#[utoipa::path(post, path = "/orders", request_body = NewOrder, responses(
    (status = 201, description = "The order is stored.", body = Order),
    (status = "default", description = "An error.", content_type = "application/problem+json"),
))]
fn place(req: &mut Request) -> Result<Response> {
    let NewOrder { item, quantity } = req.json()?;
    let invalid = |field, why| Error::new(StatusCode::BAD_REQUEST, why).with_field(field);
    if !(1..=200).contains(&item.trim().len()) {
        return Err(invalid("item", "`item` must have 1 to 200 bytes"));
    }
    if !(1..=1000).contains(&quantity) {
        return Err(invalid("quantity", "`quantity` must be from 1 to 1000"));
    }
    let order = req.state::<Store>()?.place(item.trim(), quantity)?;
    Response::json(&order)?
        .with_status(StatusCode::CREATED)
        .with_header("location", format!("/orders/{}", order.id))
}

/// Shows an order.
#[utoipa::path(get, path = "/orders/{id}", params(("id" = i64, Path)), responses(
    (status = 200, description = "The order.", body = Order),
    (status = "default", description = "An error.", content_type = "application/problem+json"),
))]
fn show(req: &mut Request) -> Result<Response> {
    match req.state::<Store>()?.order(req.param("id")?)? {
        Some(order) => Response::json(&order),
        None => Err(Error::new(StatusCode::NOT_FOUND, "there is no such order")),
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use lameduck::http::{self, header::CONTENT_TYPE};
    use lameduck::testing::Client;

    use super::*;

    fn app(token: Option<&str>, rate: u32) -> Router {
        routes(Store::open(":memory:").unwrap(), token.map(Into::into), rate.try_into().unwrap())
    }

    fn client() -> Client {
        Client::new(app(None, 1000)).unwrap()
    }

    fn json(response: &http::Response<Vec<u8>>) -> serde_json::Value {
        serde_json::from_slice(response.body()).unwrap()
    }

    fn place(client: &Client, json: &str) -> http::Response<Vec<u8>> {
        let request = http::Request::post("/orders").header(CONTENT_TYPE, "application/json");
        client.send(request.body(json).unwrap())
    }

    #[test]
    fn a_new_order_is_found_at_its_location() {
        let client = client();
        let placed = place(&client, r#"{"item": "duck", "quantity": 2}"#);
        assert_eq!(placed.status(), 201);
        let shown = client.get(placed.headers()["location"].to_str().unwrap());
        assert_eq!(shown.body(), br#"{"id":1,"item":"duck","quantity":2,"shipped":false}"#);
        assert_eq!(client.get("/orders/2").status(), 404);
    }

    #[test]
    fn a_bad_order_is_refused_by_the_name_of_its_field() {
        for (json, field) in [
            (r#"{"item": " ", "quantity": 1}"#, "item"),
            (r#"{"item": "duck", "quantity": 0}"#, "quantity"),
            (r#"{"item": "duck", "quantity": "two"}"#, "quantity"),
        ] {
            let refused = place(&client(), json);
            assert_eq!(refused.status(), 400);
            assert_eq!(refused.headers()[CONTENT_TYPE], "application/problem+json");
            assert_eq!(self::json(&refused)["field"], field, "{json}");
        }
    }

    #[test]
    fn the_openapi_description_has_exactly_the_routes_that_are_served() {
        let description = json(&client().get("/openapi.json"));
        let mut described = vec![(Some(http::Method::GET), "/openapi.json".to_owned())];
        for (path, operations) in description["paths"].as_object().unwrap() {
            for method in operations.as_object().unwrap().keys() {
                described.push((method.to_uppercase().parse().ok(), path.clone()));
            }
        }
        let served = app(None, 1).routes();
        assert_eq!(HashSet::<_>::from_iter(described), HashSet::from_iter(served));
    }

    #[test]
    fn a_token_guards_the_orders_and_not_their_description() {
        let client = || Client::new(app(Some("s3cret"), 1000)).unwrap();
        assert_eq!(client().get("/orders/1").headers()["www-authenticate"], "Bearer");
        for (value, status) in
            [("Bearer s3cre", 401), ("Basic s3cret", 401), ("bearer s3cret", 404)]
        {
            assert_eq!(client().header("authorization", value).get("/orders/1").status(), status);
        }
        let description = json(&client().get("/openapi.json"));
        assert_eq!(description["components"]["securitySchemes"]["token"]["scheme"], "bearer");
    }

    #[test]
    fn a_client_that_is_too_quick_gets_429_and_no_other_does() {
        let client = Client::new(app(None, 1)).unwrap().peer(([192, 0, 2, 1], 1));
        let refused = (0..100).map(|_| client.get("/orders/1")).find(|it| it.status() == 429);
        assert!(refused.unwrap().headers().contains_key("retry-after"));
        assert_eq!(client.peer(([192, 0, 2, 2], 1)).get("/orders/1").status(), 404);
    }
}
