use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use lameduck::http::{Method, StatusCode};
use lameduck::{Error, Lifecycle, Next, Probe, Request, Response, Result, Router, Server, State};

use crate::{says, send, serve};
use support::{App, Client, config, get};

/// Middleware that adds its name to a header on the way out.
fn mark(name: &'static str) -> impl Fn(&mut Request, Next<'_>) -> Result<Response> + Send + Sync {
    move |req, next| {
        let mut response = next.run(req);
        response.headers_mut().append("x-passed", name.parse()?);
        Ok(response)
    }
}

fn marks(app: &App, line: &str) -> (u16, String) {
    let reply = send(app.addr, line, &[], "");
    let marks = reply.headers.iter().filter(|(name, _)| name == "x-passed");
    (reply.status, marks.map(|(_, mark)| &**mark).collect::<Vec<_>>().join(" "))
}

/// Why start-up refuses these routes.
#[track_caller]
fn refusal(routes: Router) -> String {
    let life = Lifecycle::new(&config());
    let server = Server::bind(&config(), &life).unwrap();
    let error = server.serve(routes).unwrap_err();
    assert_eq!(life.state(), State::Starting);
    error.to_string()
}

#[test]
fn each_method_reaches_its_own_handler() {
    let routes = (Router::new().get("/", says("GET")).post("/", says("POST")))
        .put("/", says("PUT"))
        .patch("/", says("PATCH"))
        .delete("/", says("DELETE"))
        .route(Method::from_bytes(b"PURGE").unwrap(), "/", says("PURGE"));
    let app = serve(routes);
    for method in ["GET", "POST", "PUT", "PATCH", "DELETE", "PURGE"] {
        assert_eq!(send(app.addr, &format!("{method} /"), &[], "").text(), method);
    }
}

#[test]
fn a_get_route_answers_head_with_its_length_and_no_body() {
    let app = serve(Router::new().get("/", says("hello")));
    let mut client = Client::connect(app.addr);
    let head = client.send("HEAD / HTTP/1.1\r\nHost: test\r\n\r\n").unwrap().head().unwrap();
    assert_eq!((head.status, head.header("content-length")), (200, Some("5")));
    assert_eq!(client.get("/").unwrap().text(), "hello");
}

#[test]
fn an_unknown_path_gets_404_and_another_method_405_with_allow() {
    let app = serve(Router::new().get("/a/{id}", says("")).delete("/a/{id}", says("")));
    for path in ["/", "/a", "/a/", "/a/1/", "/a/1/2", "/A/1"] {
        assert_eq!(get(app.addr, path).status, 404, "{path}");
    }
    let refused = send(app.addr, "POST /a/1", &[], "body");
    assert_eq!((refused.status, refused.header("allow")), (405, Some("GET, DELETE, HEAD")));
}

#[test]
fn a_fixed_segment_wins_over_a_parameter() {
    let app = serve(Router::new().get("/a/{id}", says("any")).get("/a/new", says("fixed")));
    assert_eq!(get(app.addr, "/a/new").text(), "fixed");
    assert_eq!(get(app.addr, "/a/newer").text(), "any");
}

#[test]
fn a_path_matches_however_its_escapes_are_spelled() {
    let app = serve(Router::new().get("/café au lait", says("yes")).get("/a%2fb", says("yes")));
    for path in ["/caf%C3%A9%20au%20lait", "/caf%c3%a9%20au%20lait", "/café%20au%20lait", "/a%2Fb"]
    {
        assert_eq!(get(app.addr, path).text(), "yes", "{path}");
    }
    for path in ["/a/b", "/%", "/%a", "/%é"] {
        assert_eq!(get(app.addr, path).status, 404, "{path}");
    }
}

#[test]
fn nested_routers_join_their_prefixes_and_their_parameters() {
    let posts = Router::new().get("/", says("all")).get("/{post}", |req| {
        let (user, post): (String, u32) = (req.param("user")?, req.param("post")?);
        Ok(Response::text(format!("{user} {post} {}", req.route().unwrap())))
    });
    let users = Router::new().nest("/{user}/posts/", posts);
    let merged = Router::new().get("/", says("home"));
    let app = serve(Router::new().nest("/users", users).nest("/", merged));
    assert_eq!(get(app.addr, "/users/ada/posts").text(), "all");
    assert_eq!(get(app.addr, "/users/ada/posts/7").text(), "ada 7 /users/{user}/posts/{post}");
    assert_eq!(get(app.addr, "/").text(), "home");
}

#[test]
fn the_nearest_fallback_takes_unknown_paths_but_no_wrong_method() {
    let v1 = Router::new().fallback(says("v1"));
    let api = Router::new().get("/known", says("known")).nest("/v1", v1).fallback(says("api"));
    let app = serve(Router::new().nest("/api", api).fallback(says("outer")));
    for (path, fallback) in [
        ("/", "outer"),
        ("/apiary", "outer"),
        ("/api", "api"),
        ("/api/", "api"),
        ("/api/v10/x", "api"),
        ("/api/v1", "v1"),
        ("/api/v1/x/y", "v1"),
    ] {
        assert_eq!(get(app.addr, path).text(), fallback, "{path}");
    }
    assert_eq!(send(app.addr, "POST /api/known", &[], "").status, 405);
    assert_eq!(get(app.addr, "/livez").text(), "ok");
}

#[test]
fn middleware_wraps_its_own_router_first_added_outermost() {
    let inner = Router::new().wrap(mark("inner")).get("/", says(""));
    let routes = Router::new().get("/", says("")).wrap(mark("first")).nest("/in", inner);
    let app = serve(routes.wrap(mark("second")));
    assert_eq!(marks(&app, "GET /"), (200, "second first".into()));
    assert_eq!(marks(&app, "GET /in"), (200, "inner second first".into()));
    assert_eq!(marks(&app, "PUT /in"), (405, "inner second first".into()));
    assert_eq!(marks(&app, "GET /in/x"), (404, "second first".into()));
    assert_eq!(marks(&app, "GET /readyz"), (200, String::new()));
}

#[test]
fn middleware_sees_the_response_to_an_error_and_to_a_panic() {
    let routes = Router::new().get("/error", |_| Err("no".into())).get("/panic", |_| panic!("no"));
    let app = serve(routes.wrap(mark("seen")));
    assert_eq!(marks(&app, "GET /error"), (500, "seen".into()));
    assert_eq!(marks(&app, "GET /panic"), (500, "seen".into()));
}

#[test]
fn middleware_can_refuse_a_request_or_pass_a_value_on() {
    #[derive(Clone)]
    struct User(String);

    let routes = Router::new()
        .get("/", |req| Ok(Response::text(req.extensions().get::<User>().unwrap().0.clone())))
        .wrap(|req, next| {
            let user = req.header("x-user").ok_or(Error::new(StatusCode::UNAUTHORIZED, "who?"))?;
            let user = User(user.into());
            req.extensions_mut().insert(user);
            Ok(next.run(req))
        });
    let app = serve(routes);
    assert_eq!(get(app.addr, "/").status, 401);
    assert_eq!(send(app.addr, "GET /", &["X-User: ada"], "").text(), "ada");
}

#[test]
fn middleware_can_read_a_body_that_is_in_memory() {
    let routes = Router::new()
        .get("/stream", |_| Ok(Response::reader(&b"streamed"[..])))
        .get("/whole", says("whole"))
        .wrap(|req, next| {
            let response = next.run(req);
            let length = format!("{:?}", response.body().map(<[u8]>::len));
            response.with_header("x-length", length)
        });
    let app = serve(routes);
    assert_eq!(get(app.addr, "/whole").header("x-length"), Some("Some(5)"));
    assert_eq!(get(app.addr, "/stream").header("x-length"), Some("None"));
}

#[test]
fn routes_share_one_state_and_a_nested_router_may_have_its_own() {
    fn count(req: &mut Request) -> Result<Response> {
        Ok(Response::text(req.state::<AtomicU32>()?.fetch_add(1, Relaxed).to_string()))
    }
    let routes = Router::new()
        .get("/a", count)
        .nest("/b", Router::new().get("/", count))
        .nest("/own", Router::new().get("/", count).state(AtomicU32::new(100)))
        .get("/missing", |req| Ok(Response::text(req.state::<String>()?.to_string())))
        .fallback(count)
        .state(AtomicU32::new(0));
    let app = serve(routes);
    let counts = ["/a", "/b", "/own", "/other"].map(|path| get(app.addr, path).text().to_owned());
    assert_eq!(counts, ["0", "1", "100", "2"]);
    assert_eq!(get(app.addr, "/missing").status, 500);
}

#[test]
fn a_conflict_is_reported_at_start_up_by_name() {
    let one = |path| Router::new().get(path, says(""));
    let fallback = || Router::new().fallback(says(""));
    for (routes, names) in [
        (one("/a").get("/a", says("")), &["GET /a"][..]),
        (one("/a/b").nest("/a", one("/b")), &["GET /a/b"]),
        (one("/a/{id}").get("/a/{name}", says("")), &["/a/{id}", "/a/{name}"]),
        (one("/a/{id}").get("/a/{*rest}", says("")), &["/a/{id}", "/a/{*rest}"]),
        (Router::new().nest("/a/{id}", one("/b/{id}")), &["/a/{id}/b/{id}", "`id`"]),
        (Router::new().nest("/a", fallback()).nest("/a", fallback()), &["fallback under /a/"]),
        (fallback().nest("/", fallback()), &["fallback under /"]),
        (one("/a").state(1_u8).state(2_u8), &["two states of the type u8"]),
        (one("/users/<int:id>"), &["/users/<int:id>", "/users/{id}"]),
    ] {
        let message = refusal(routes);
        assert!(names.iter().all(|name| message.contains(name)), "{message}");
    }
}

#[test]
fn a_malformed_route_is_reported_at_start_up_by_name() {
    for path in ["a", "", "/:id", "/*", "/{}", "/{id", "/{id}.json", "/a?b", "/{*rest}/more"] {
        let message = refusal(Router::new().get(path, says("")));
        assert!(message.contains(path) && message.contains("not valid"), "{message}");
    }
    let many = |letter| (0..20).map(|n| format!("/{{{letter}{n}}}")).collect::<String>();
    let routes = Router::new().nest(&many('a'), Router::new().get(&many('b'), says("")));
    assert!(refusal(routes).contains("more than 24 parameters"));
}

#[test]
fn a_route_that_shadows_a_probe_is_reported_at_start_up_by_name() {
    for path in ["/livez", "/readyz", "/startupz"] {
        let message = refusal(Router::new().nest(path, Router::new().post("/", says(""))));
        assert!(message.contains(&format!("POST {path} shadows a probe")), "{message}");
    }
}

#[test]
fn probes_can_be_given_more_paths_or_other_ones() {
    let config = config()
        .probe_paths(Probe::Liveness, ["/livez", "/healthz"])
        .probe_paths(Probe::Readiness, ["/actuator/health/readiness"]);
    let routes = Router::new().get("/readyz", says("mine")).get("/{*any}", says("caught"));
    let app = App::start(config.clone(), routes);
    let gate = app.life.gate("cache");
    gate.shut("cold");
    for addr in [app.addr, app.admin] {
        assert_eq!(["/livez", "/healthz"].map(|path| get(addr, path).body), [b"ok"; 2]);
        assert_eq!(get(addr, "/actuator/health/readiness").status, 503);
    }
    assert_eq!(get(app.addr, "/readyz").text(), "mine");

    let server = Server::bind(&config, &Lifecycle::new(&config)).unwrap();
    let error = server.serve(Router::new().get("/healthz", says(""))).unwrap_err();
    assert!(error.to_string().contains("/healthz shadows a probe"));
}

#[test]
fn a_probe_path_that_is_malformed_or_taken_is_refused() {
    for path in ["healthz", "/health?full", "/readyz"] {
        let config = config().probe_paths(Probe::Liveness, [path]);
        let error = Server::bind(&config, &Lifecycle::new(&config)).unwrap_err();
        assert!(error.to_string().contains(path), "{error}");
    }
}

#[test]
fn routing_and_middleware_see_one_spelling_of_a_path() {
    let routes =
        Router::new().get("/~me/{*rest}", says("")).get("/%61", says("a")).wrap(|req, next| {
            let seen = format!("{} {}", req.path(), req.uri());
            next.run(req).with_header("x-seen", seen)
        });
    let app = serve(routes);
    let reply = get(app.addr, "/%7Em%65/%c3%a9%2f?%7e");
    assert_eq!(reply.status, 200);
    assert_eq!(reply.header("x-seen"), Some("/~me/%C3%A9%2F /~me/%C3%A9%2F?%7e"));
    assert_eq!(get(app.addr, "/a").text(), "a");
    assert_eq!(get(app.addr, "/live%7A").text(), "ok");
}

#[test]
fn options_for_the_whole_server_gets_200() {
    let own_404 = |_: &mut Request| Ok(Response::new(StatusCode::NOT_FOUND));
    for routes in [Router::new(), Router::new().fallback(own_404)] {
        let app = serve(routes);
        assert_eq!(send(app.addr, "OPTIONS *", &[], "").status, 200);
        assert_eq!(send(app.addr, "OPTIONS /x", &[], "").status, 404);
    }
}

#[test]
fn a_route_for_any_method_takes_those_that_have_none_of_their_own() {
    let app = serve(Router::new().any("/", says("any")).get("/", says("get")));
    for (method, route) in [("GET", "get"), ("POST", "any"), ("PROPFIND", "any")] {
        assert_eq!(send(app.addr, &format!("{method} /"), &[], "").text(), route);
    }
    assert!(refusal(Router::new().any("/", says("")).any("/", says(""))).contains("ANY /"));
}

#[test]
fn with_applies_to_the_route_before_it_and_to_no_other() {
    let routes = (Router::new().get("/", says("")).post("/", says("")))
        .with(|route| route.wrap(mark("own")))
        .put("/", says(""));
    let app = serve(Router::new().nest("/in", routes).wrap(mark("all")));
    assert_eq!(marks(&app, "POST /in"), (200, "own all".into()));
    assert_eq!(marks(&app, "GET /in"), (200, "all".into()));
    assert_eq!(marks(&app, "PUT /in"), (200, "all".into()));

    let two = || Router::new().get("/a", says("")).get("/b", says(""));
    for misplaced in [two().with(|it| it), two().nest("/c", two()), two().fallback(says(""))] {
        assert!(refusal(misplaced.with(|it| it)).contains("does not follow a route"));
    }
}

#[test]
fn middleware_can_change_the_headers_of_a_request() {
    let routes = Router::new().get("/", |req| Ok(Response::text(format!("{:?}", req.header("a")))));
    let app = serve(routes.wrap(|req, next| {
        req.headers_mut().remove("a");
        Ok(next.run(req))
    }));
    assert_eq!(send(app.addr, "GET /", &["A: forged"], "").text(), "None");
}

#[test]
fn a_hook_adds_headers_to_the_servers_own_refusals() {
    let routes = (Router::new().post("/", says("")).body_limit(4))
        .on_refusal(|_, _| panic!("on purpose"))
        .on_refusal(|req, headers| _ = headers.insert("x-for", req.path().parse().unwrap()));
    let app = serve(routes);
    let refused = send(app.addr, "POST /", &[], "12345");
    assert_eq!((refused.status, refused.header("x-for")), (413, Some("/")));
    assert_eq!(send(app.addr, "POST /", &[], "1234").header("x-for"), None);
}

#[test]
fn a_router_lists_its_routes_with_the_patterns_that_requests_see() {
    let pattern = |req: &mut Request| Ok(Response::text(req.route().unwrap().to_owned()));
    let orders = (Router::new().post("/", pattern).get("/", pattern).any("/{id}", pattern))
        .with(|route| route.concurrency_limit(1));
    let routes =
        Router::new().get("/", pattern).nest("/v1/", Router::new().nest("/orders", orders));
    let listed = routes.routes();
    let names = listed.iter().map(|(method, path)| format!("{method:?} {path}"));
    let expected =
        ["Some(GET) /", "Some(GET) /v1/orders", "Some(POST) /v1/orders", "None /v1/orders/{id}"];
    assert_eq!(Vec::from_iter(names), expected);
    let app = serve(routes);
    for (_, path) in listed {
        assert_eq!(get(app.addr, &path.replace("{id}", "7")).text(), path);
    }
}
