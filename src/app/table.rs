//! Finds the endpoint for a request, and runs it.

use std::io;
use std::sync::Arc;

use http::{Method, StatusCode};

use super::flatten::{Flattened, RouteLimits, Scope};
use super::middleware::{Catcher, Handler, Middleware, Next, RefusalHook};
use super::pattern::{as_sent, parameters};
use super::problem::Formatter;
use super::router::{Route, Router};
use crate::app::{Error, Request, Response, RouteInfo};
use crate::config::invalid;
use crate::logging;
use crate::sync::catch_panic;

/// Every endpoint of an app: its routes, its fallbacks, a 405 for each pattern, and the 404.
pub(crate) struct Table {
    paths: matchit::Router<Resource>,
    /// Consulted only when `paths` has no match.
    fallbacks: matchit::Router<EndpointId>,
    endpoints: Vec<Endpoint>,
    concurrency_limits: Vec<usize>,
}

/// What [`Table::find`] chose for a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct EndpointId(usize);

impl EndpointId {
    /// Its position in [`Table::patterns`].
    pub fn index(self) -> usize {
        self.0
    }
}

/// The 404 of the outermost router, or its fallback.
const NOT_FOUND: EndpointId = EndpointId(0);

struct Endpoint {
    info: RouteInfo,
    handler: Handler,
    middleware: Vec<Middleware>,
    catchers: Vec<Catcher>,
    refusal_hooks: Vec<RefusalHook>,
    formatter: Option<Formatter>,
    limits: RouteLimits,
}

/// The routes that share a pattern.
struct Resource {
    methods: Vec<(Method, EndpointId)>,
    /// The route for any method, or else the 405.
    other_methods: EndpointId,
}

impl Table {
    /// Fails on a bad pattern, a conflict, or a route at one of the `reserved` paths of the probes.
    pub fn new(router: Router, reserved: &[&str]) -> io::Result<Self> {
        let flat = Flattened::new(router).map_err(invalid)?;
        let mut table = Self {
            paths: matchit::Router::new(),
            fallbacks: matchit::Router::new(),
            endpoints: Vec::new(),
            concurrency_limits: flat.concurrency_limits,
        };
        table.add_not_found(flat.root_fallback, flat.root);
        for (handler, scope) in flat.nested_fallbacks {
            table.add_fallback(handler, scope).map_err(invalid)?;
        }
        for (pattern, routes) in flat.routes {
            if reserved.contains(&&*pattern) {
                return Err(invalid(format!(
                    "the route {} {pattern} shadows a probe; rename it, or move the probe with \
                     `Config::probe_paths`",
                    routes[0].0.method_name()
                )));
            }
            table.add_resource(&pattern, routes).map_err(invalid)?;
        }
        Ok(table)
    }

    /// Adds the endpoint for unknown paths. `OPTIONS *` arrives there too. It asks about the server
    /// and not about a path (RFC 9110 §9.3.7), so it gets 200 unless the fallback has an answer.
    fn add_not_found(&mut self, fallback: Option<Handler>, mut scope: Scope) {
        if fallback.is_none() {
            // A 404 need not wait for a place among the real routes.
            scope.limits.concurrency.clear();
        }
        let handler: Handler = Arc::new(move |request| {
            let result = match &fallback {
                Some(fallback) => fallback(request),
                None => Err(Error::new(StatusCode::NOT_FOUND, "no route has this path")),
            };
            let status = result.as_ref().map_or_else(Error::status, Response::status);
            let asks_server = request.method() == Method::OPTIONS && request.path() == "*";
            if asks_server && matches!(status.as_u16(), 404 | 405) {
                return Ok(Response::new(StatusCode::OK));
            }
            result
        });
        self.add_endpoint(None, handler, scope);
    }

    fn add_fallback(&mut self, handler: Handler, scope: Scope) -> Result<(), String> {
        let prefix = scope.prefix.clone();
        let with_rest = format!("{prefix}/{{*fallback}}");
        let id = self.add_endpoint(Some(&with_rest), handler, scope);
        let patterns = [prefix.clone(), format!("{prefix}/"), with_rest];
        (patterns.iter().filter(|pattern| !pattern.is_empty()))
            .try_for_each(|pattern| self.fallbacks.insert(as_sent(pattern), id))
            .map_err(|_| format!("the fallback under {prefix}/ conflicts with another"))
    }

    fn add_resource(&mut self, pattern: &str, routes: Vec<(Route, Scope)>) -> Result<(), String> {
        for (index, (route, _)) in routes.iter().enumerate() {
            if routes[..index].iter().any(|(other, _)| other.method == route.method) {
                return Err(format!("the route {} {pattern} is given twice", route.method_name()));
            }
        }
        let first_scope = routes[0].1.clone();
        let (mut methods, mut any_method) = (Vec::new(), None);
        for (route, mut scope) in routes {
            scope.limits.upload = route.upload_limit;
            let id = self.add_endpoint(Some(pattern), route.handler, scope);
            match route.method {
                Some(method) => methods.push((method, id)),
                None => any_method = Some(id),
            }
        }
        let served = |wanted| methods.iter().find(|(method, _)| method == wanted).map(|it| it.1);
        if let (Some(get), None) = (served(Method::GET), served(Method::HEAD)) {
            methods.push((Method::HEAD, get));
        }

        let other_methods =
            any_method.unwrap_or_else(|| self.add_not_allowed(pattern, &methods, first_scope));
        let inserted = self.paths.insert(as_sent(pattern), Resource { methods, other_methods });
        inserted.map_err(|error| match error {
            matchit::InsertError::Conflict { with } => {
                format!("the route {pattern} conflicts with {with}; a path could mean either")
            }
            _ => format!("the route {pattern} is not valid; {{*name}} must come last"),
        })
    }

    fn add_not_allowed(
        &mut self,
        pattern: &str,
        methods: &[(Method, EndpointId)],
        mut scope: Scope,
    ) -> EndpointId {
        let allow = Vec::from_iter(methods.iter().map(|(method, _)| method.as_str())).join(", ");
        let refuse: Handler = Arc::new(move |_| {
            let message = format!("this path takes {allow}");
            let error = Error::new(StatusCode::METHOD_NOT_ALLOWED, message);
            Err(error.with_header(http::header::ALLOW, &allow))
        });
        // A 405 need not wait for a place among the real routes.
        scope.limits.concurrency.clear();
        self.add_endpoint(Some(pattern), refuse, scope)
    }

    fn add_endpoint(
        &mut self,
        pattern: Option<&str>,
        handler: Handler,
        scope: Scope,
    ) -> EndpointId {
        let Scope { middleware, catchers, refusal_hooks, formatter, states, limits, .. } = scope;
        let info = RouteInfo {
            pattern: pattern.map(Into::into),
            parameters: pattern.map(parameters).unwrap_or_default(),
            states,
            body_limit: limits.body,
        };
        self.endpoints.push(Endpoint {
            info,
            handler,
            middleware,
            catchers,
            refusal_hooks,
            formatter,
            limits,
        });
        EndpointId(self.endpoints.len() - 1)
    }

    /// Chooses the endpoint, and records it in the request. Runs no user code.
    #[inline]
    pub fn find(&self, request: &mut Request) -> EndpointId {
        let id = self.lookup(request);
        request.set_route(id.0);
        id
    }

    fn lookup(&self, request: &Request) -> EndpointId {
        let path = request.path();
        let Ok(found) = self.paths.at(path) else {
            return self.fallbacks.at(path).map_or(NOT_FOUND, |found| *found.value);
        };
        let Resource { methods, other_methods } = found.value;
        let served = methods.iter().find(|(method, _)| method == request.method());
        served.map_or(*other_methods, |(_, id)| *id)
    }

    /// What `Peer::route` returns.
    pub fn route(&self, index: usize) -> &RouteInfo {
        &self.endpoints[index].info
    }

    /// The pattern of each endpoint, in the order of their indices. That for unknown paths has none.
    /// Its `len()` is the number of endpoints.
    pub fn patterns(&self) -> impl ExactSizeIterator<Item = Option<&str>> {
        self.endpoints.iter().map(|endpoint| endpoint.info.pattern.as_deref())
    }

    pub fn endpoints(&self) -> impl Iterator<Item = EndpointId> {
        (0..self.endpoints.len()).map(EndpointId)
    }

    pub fn limits(&self, id: EndpointId) -> &RouteLimits {
        &self.endpoints[id.0].limits
    }

    /// The limit of each router that has one. All the endpoints of that router share it.
    pub fn concurrency_limits(&self) -> &[usize] {
        &self.concurrency_limits
    }

    /// Lets the app add headers to a response with which the server refuses `request`, whether or
    /// not that has been routed. It does not panic.
    ///
    /// It is called on the event loop, which is why `Router::on_refusal` forbids hooks to block.
    pub fn run_refusal_hooks(&self, request: &Request, response: &mut Response) {
        for hook in &self.endpoint_of(request).refusal_hooks {
            if let Err(panic) = catch_panic(|| hook(request, response.headers_mut())) {
                logging::error!("a hook for refusals {}", panic.escape_debug());
            }
        }
    }

    /// The formatter for a refusal of `request`, or of a request whose head could not be read.
    pub fn formatter(&self, request: Option<&Request>) -> Option<&Formatter> {
        let unknown = &self.endpoints[NOT_FOUND.0];
        request.map_or(unknown, |request| self.endpoint_of(request)).formatter.as_ref()
    }

    fn endpoint_of(&self, request: &Request) -> &Endpoint {
        &self.endpoints[request.route_index().unwrap_or_else(|| self.lookup(request).0)]
    }

    /// Runs the middleware and the handler. It does not panic.
    #[inline]
    pub fn run(&self, id: EndpointId, request: &mut Request) -> Response {
        let Endpoint { middleware, handler, catchers, formatter, .. } = &self.endpoints[id.0];
        Next { middleware, handler, catchers, formatter: formatter.as_ref() }.run(request)
    }
}
