//! The public builder of routes. It only collects them; the table checks them.

use std::any::type_name;
use std::error::Error as StdError;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use http::{HeaderMap, Method};

use super::middleware::{Catcher, Handler, Middleware, Next, RefusalHook};
use super::pattern::join;
use super::problem::{Formatter, Problem};
use super::state::States;
use crate::app::{Request, Response, Result};

/// The routes of an app. A handler may block for as long as it likes.
///
/// In a path, `{name}` stands for one segment, and a final `{*name}` for all that is left, which
/// can't be nothing. A fixed segment wins over a parameter. A GET route answers HEAD too. An unknown
/// path gets 404, and a known one with another method 405.
/// Routes that conflict are reported by [`Server::serve`](crate::Server::serve).
///
/// ```
/// use lameduck::{Response, Router};
///
/// let users = Router::new().get("/{id}", |req| {
///     let id: u64 = req.param("id")?;
///     Ok(Response::text(format!("user {id}")))
/// });
/// let app = Router::new().nest("/users", users).wrap(lameduck::access_log);
/// ```
#[derive(Default)]
#[must_use]
pub struct Router {
    pub(super) routes: Vec<Route>,
    pub(super) nested: Vec<(String, Router)>,
    pub(super) fallback: Option<Handler>,
    pub(super) middleware: Vec<Middleware>,
    pub(super) refusal_hooks: Vec<RefusalHook>,
    pub(super) catchers: Vec<Catcher>,
    pub(crate) formatter: Option<Formatter>,
    pub(super) states: States,
    /// The name of a type for which `state` was called more than once.
    pub(super) repeated_state: Option<&'static str>,
    pub(super) concurrency_limit: Option<usize>,
    pub(super) timeout: Option<Duration>,
    pub(super) body_limit: Option<u64>,
    /// Whether `with` may be called: the last thing that was added is a route.
    ends_with_route: bool,
    pub(super) has_misplaced_with: bool,
}

pub(super) struct Route {
    /// `None` stands for every method that has no route of its own.
    pub method: Option<Method>,
    pub path: String,
    pub handler: Handler,
    /// The limit of the body, if it is streamed to the handler.
    pub upload_limit: Option<u64>,
}

impl Route {
    pub fn method_name(&self) -> &str {
        self.method.as_ref().map_or("ANY", Method::as_str)
    }
}

impl Router {
    /// A router with no routes.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a route for GET and HEAD.
    pub fn get<H>(self, path: &str, handler: H) -> Self
    where
        H: Fn(&mut Request) -> Result<Response> + Send + Sync + 'static,
    {
        self.route(Method::GET, path, handler)
    }

    /// Adds a route for POST.
    pub fn post<H>(self, path: &str, handler: H) -> Self
    where
        H: Fn(&mut Request) -> Result<Response> + Send + Sync + 'static,
    {
        self.route(Method::POST, path, handler)
    }

    /// Adds a route for PUT.
    pub fn put<H>(self, path: &str, handler: H) -> Self
    where
        H: Fn(&mut Request) -> Result<Response> + Send + Sync + 'static,
    {
        self.route(Method::PUT, path, handler)
    }

    /// Adds a route for PATCH.
    pub fn patch<H>(self, path: &str, handler: H) -> Self
    where
        H: Fn(&mut Request) -> Result<Response> + Send + Sync + 'static,
    {
        self.route(Method::PATCH, path, handler)
    }

    /// Adds a route for DELETE.
    pub fn delete<H>(self, path: &str, handler: H) -> Self
    where
        H: Fn(&mut Request) -> Result<Response> + Send + Sync + 'static,
    {
        self.route(Method::DELETE, path, handler)
    }

    /// Adds a route for the given method.
    pub fn route<H>(self, method: Method, path: &str, handler: H) -> Self
    where
        H: Fn(&mut Request) -> Result<Response> + Send + Sync + 'static,
    {
        self.add(Some(method), path, None, Arc::new(handler))
    }

    /// Adds a route for every method that has no route of its own at this path.
    pub fn any<H>(self, path: &str, handler: H) -> Self
    where
        H: Fn(&mut Request) -> Result<Response> + Send + Sync + 'static,
    {
        self.add(None, path, None, Arc::new(handler))
    }

    /// Adds a route whose handler starts with the head, and reads a body of up to `limit` bytes
    /// from [`Request::body`] as it comes. `LAMEDUCK_MAX_BODY` does not apply.
    ///
    /// It holds a worker while the client sends. A client that waits for `100 Continue` gets it at
    /// the first read, so the handler can refuse the body before it is sent.
    pub fn upload<H>(self, method: Method, path: &str, limit: u64, handler: H) -> Self
    where
        H: Fn(&mut Request) -> Result<Response> + Send + Sync + 'static,
    {
        self.add(Some(method), path, Some(limit), Arc::new(handler))
    }

    fn add(
        mut self,
        method: Option<Method>,
        path: &str,
        upload_limit: Option<u64>,
        handler: Handler,
    ) -> Self {
        self.routes.push(Route { method, path: path.into(), handler, upload_limit });
        self.ends_with_route = true;
        self
    }

    /// Gives middleware, limits or state to the route that was just added, and to no other.
    /// `configure` gets a router that holds only that route.
    ///
    /// ```
    /// # use lameduck::{Response, Router};
    /// let app = Router::new()
    ///     .get("/", |_| Ok(Response::text("quick")))
    ///     .get("/report", |_| Ok(Response::text("slow")))
    ///     .with(|route| route.concurrency_limit(4).wrap(lameduck::access_log));
    /// ```
    ///
    /// If it does not follow a route, start-up fails.
    pub fn with(mut self, configure: impl FnOnce(Router) -> Router) -> Self {
        let Some(route) = self.routes.pop_if(|_| self.ends_with_route) else {
            self.has_misplaced_with = true;
            return self;
        };
        self.nest("/", configure(Self { routes: vec![route], ..Self::new() }))
    }

    /// Serves the routes of `inner` under `prefix`, where its `/` is the prefix itself. They get
    /// this router's middleware and state as well as their own. The prefix `/` merges two routers.
    pub fn nest(mut self, prefix: &str, inner: Router) -> Self {
        self.nested.push((prefix.into(), inner));
        self.ends_with_route = false;
        self
    }

    /// Sets the handler for paths that no route has. In a nested router, it takes those under the
    /// prefix, and the parameter `fallback` holds what follows the prefix, if anything does.
    pub fn fallback<H>(mut self, handler: H) -> Self
    where
        H: Fn(&mut Request) -> Result<Response> + Send + Sync + 'static,
    {
        self.fallback = Some(Arc::new(handler));
        self.ends_with_route = false;
        self
    }

    /// Runs `middleware` around every route of this router, whether that was added before or after,
    /// and around its 405s and its fallback. The first that was added is the outermost. A 404
    /// passes through that of the outermost router only, and probes through none.
    ///
    /// ```
    /// # use lameduck::Router;
    /// let app = Router::new().wrap(|req, next| next.run(req).with_header("x-frame-options", "deny"));
    /// ```
    pub fn wrap<M>(mut self, middleware: M) -> Self
    where
        M: Fn(&mut Request, Next<'_>) -> Result<Response> + Send + Sync + 'static,
    {
        self.middleware.push(Arc::new(middleware));
        self
    }

    /// Chooses the response for errors of the type `E` that a handler or middleware returns with
    /// `?`, in place of the bare 500. If that response is a 5xx, the error is still logged.
    ///
    /// An error's sources are searched too, outermost first, and a nested router's choice wins.
    /// Return an `Err` from `respond`, and it gets the [app's format](Self::format_errors).
    ///
    /// ```
    /// use lameduck::{Error, Response, Router, http::StatusCode, testing::Client};
    /// use std::num::ParseIntError;
    ///
    /// let app = Router::new()
    ///     .post("/", |req| Ok(Response::text((req.text()?.parse::<u8>()? / 2).to_string())))
    ///     .catch(|error: &ParseIntError| Err(Error::new(StatusCode::BAD_REQUEST, error.to_string())));
    /// assert_eq!(Client::new(app)?.post("/", "ten").status(), 400);
    /// # std::io::Result::Ok(())
    /// ```
    pub fn catch<E, F>(mut self, respond: F) -> Self
    where
        E: StdError + 'static,
        F: Fn(&E) -> Result<Response> + Send + Sync + 'static,
    {
        self.catchers.push(Arc::new(move |error| error.downcast_ref().map(&respond)));
        self
    }

    /// Makes the body of every error: the app's own [`Error`](crate::Error)s, bad input, 404, 405,
    /// panics, and the server's refusals such as 413, 431, 503 and 504. A nested router's own
    /// formatter replaces this one. With the feature `json`, `problem_json` is a ready one.
    ///
    /// The response gives the body, which must be in memory, and its headers. The error keeps its
    /// status and its own headers, and gets an `X-Request-Id`.
    ///
    /// ```
    /// use lameduck::{Response, Router, testing::Client};
    ///
    /// let app = Router::new().format_errors(|problem| {
    ///     Ok(Response::text(format!("E{}: {}", problem.status().as_u16(), problem.message())))
    /// });
    /// assert_eq!(Client::new(app)?.get("/").body(), b"E404: no route has this path");
    /// # std::io::Result::Ok(())
    /// ```
    ///
    /// If `format` fails or panics, that is logged and the error is sent as plain text. For
    /// refusals it runs on a thread of its own, so it works when every worker is stuck. A refusal is
    /// plain text too if `format` has not made it within 250 ms, or a drain has run out of time.
    pub fn format_errors<F>(mut self, format: F) -> Self
    where
        F: Fn(&Problem<'_>) -> Result<Response> + Send + Sync + 'static,
    {
        self.formatter = Some(Formatter { format: Arc::new(format), may_block: true });
        self
    }

    /// Shares `value` with every route, through [`Request::state`]. It may be in an `Arc` or not.
    ///
    /// A router has one value of each type, and a second stops start-up. A nested router's own
    /// value replaces this one.
    pub fn state<T: Send + Sync + 'static>(mut self, value: T) -> Self {
        if !self.states.insert(value) {
            self.repeated_state = Some(type_name::<T>());
        }
        self
    }

    /// Lets at most `max` requests to this router's routes, taken together, be under way at once.
    /// A request counts until its response has been sent. The others wait without holding a
    /// worker. Use it to protect what the routes depend on, such as a database.
    ///
    /// The limits of the routers around this one apply as well.
    pub fn concurrency_limit(mut self, max: usize) -> Self {
        self.concurrency_limit = Some(max);
        self
    }

    /// Answers the client with a 504 if a handler of this router has not returned within
    /// `timeout`. A thread can't be stopped, so the handler runs on; it can watch
    /// [`Request::deadline`]. A nested router's own timeout replaces this one.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = Some(timeout);
        self
    }

    /// Replaces `LAMEDUCK_MAX_BODY` for this router's routes. Their bodies still arrive whole, and
    /// count toward `LAMEDUCK_MAX_BUFFERED`. A nested router's own limit replaces this one, and an
    /// [`upload`](Self::upload) keeps its own.
    pub fn body_limit(mut self, bytes: u64) -> Self {
        self.body_limit = Some(bytes);
        self
    }

    /// Lets `hook` add headers when the server itself refuses a request, as with a 413 or a 503.
    /// No middleware sees those responses, and a browser hides them from a page of another origin
    /// unless they have CORS headers. A request whose head can't be parsed reaches no hook.
    ///
    /// The hook runs on the event loop, so it must not block.
    pub fn on_refusal<H>(mut self, hook: H) -> Self
    where
        H: Fn(&Request, &mut HeaderMap) + Send + Sync + 'static,
    {
        self.refusal_hooks.push(Arc::new(hook));
        self
    }

    /// The method and the whole pattern of each route, with those of nested routers, sorted by
    /// pattern and then by method. A test can compare them with an OpenAPI description.
    ///
    /// A route of [`any`](Self::any) has no method. Fallbacks are left out, and so is the HEAD that
    /// each GET route answers.
    ///
    /// ```
    /// use lameduck::{Response, Router, http::Method};
    ///
    /// let users = Router::new().get("/{id}", |_| Ok(Response::text("a user")));
    /// let app = Router::new().nest("/users", users);
    /// assert_eq!(app.routes(), [(Some(Method::GET), "/users/{id}".into())]);
    /// ```
    #[must_use]
    pub fn routes(&self) -> Vec<(Option<Method>, String)> {
        let own = self.routes.iter().map(|route| (route.method.clone(), route.path.clone()));
        let nested = self.nested.iter().flat_map(|(prefix, inner)| {
            let prefix = prefix.trim_end_matches('/');
            inner.routes().into_iter().map(move |(method, path)| (method, join(prefix, &path)))
        });
        let mut routes = Vec::from_iter(own.chain(nested));
        routes.sort_by_cached_key(|(method, path)| {
            (path.clone(), method.as_ref().map(Method::to_string))
        });
        routes
    }
}

impl fmt::Debug for Router {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let routes = self.routes.iter().map(|route| (route.method_name(), &route.path));
        f.debug_list().entries(routes).entries(&self.nested).finish()
    }
}
