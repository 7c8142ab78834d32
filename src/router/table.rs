//! A router, flattened and checked.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use http::{Extensions, Method, StatusCode};

use super::builder::{Route, Router};
use super::middleware::{Handler, Middleware, Next, RefusalHook};
use super::pattern::{as_sent, check, check_parameters, parameters, upper_case_escapes};
use crate::config::invalid;
use crate::message::{Error, Request, Response, RouteInfo};
use crate::sync::contain;

/// Every endpoint of an app: its routes, fallbacks, 405s and the 404.
pub(crate) struct Table {
    paths: matchit::Router<Resource>,
    /// Consulted only when `paths` has nothing.
    fallbacks: matchit::Router<EndpointId>,
    endpoints: Vec<Endpoint>,
    concurrency_groups: usize,
}

/// What [`Table::find`] chose for a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct EndpointId(usize);

impl EndpointId {
    /// Its place in [`Table::patterns`].
    pub fn index(self) -> usize {
        self.0
    }
}

/// The 404 of the outermost router, or its fallback.
const NOT_FOUND: EndpointId = EndpointId(0);

/// The limits of one endpoint, which the server enforces.
#[derive(Clone, Debug, Default)]
pub(crate) struct RouteLimits {
    /// If this is set, the body is streamed to the handler under this limit, and `body` is unused.
    pub upload: Option<u64>,
    /// Replaces the server's `MAX_BODY`.
    pub body: Option<u64>,
    pub timeout: Option<Duration>,
    /// A request needs a place in each of these. The innermost router's comes first, so a request
    /// that waits for it holds no place in a wider group. Indices fall along the list.
    pub concurrency: Vec<ConcurrencyLimit>,
}

/// A limit that all the endpoints of one router share.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ConcurrencyLimit {
    /// Below [`Table::concurrency_groups`].
    pub group: usize,
    /// At least 1.
    pub max: usize,
}

struct Endpoint {
    info: RouteInfo,
    refusal_hooks: Vec<RefusalHook>,
    middleware: Vec<Middleware>,
    handler: Handler,
    limits: RouteLimits,
}

/// The routes that share a pattern.
struct Resource {
    methods: Vec<(Method, EndpointId)>,
    not_allowed: EndpointId,
}

/// What a router has from those around it, and from itself.
#[derive(Clone, Default)]
struct Scope {
    prefix: String,
    middleware: Vec<Middleware>,
    refusal_hooks: Vec<RefusalHook>,
    state: Extensions,
    limits: RouteLimits,
    /// A router around this one has a fallback for the same prefix.
    fallback_taken: bool,
}

impl Scope {
    /// The scope of a 404 or a 405, which need not wait for a place among the real routes.
    fn without_concurrency_limits(&self) -> Self {
        let mut scope = self.clone();
        scope.limits.concurrency.clear();
        scope
    }
}

type Patterns = BTreeMap<String, Vec<(Route, Scope)>>;

impl Table {
    /// Fails on a bad pattern, a conflict, or a route at one of the `reserved` paths of the probes.
    pub fn new(router: Router, reserved: &[&str]) -> io::Result<Self> {
        let (paths, fallbacks) = (matchit::Router::new(), matchit::Router::new());
        let mut table = Self { paths, fallbacks, endpoints: Vec::new(), concurrency_groups: 0 };
        let mut patterns = Patterns::new();
        table.flatten(router, Scope::default(), &mut patterns).map_err(invalid)?;
        for (pattern, routes) in patterns {
            if reserved.contains(&&*pattern) {
                return Err(invalid(format!(
                    "the route {} {pattern} shadows a probe; rename it, or move the probe with \
                     `Config::probe_paths`",
                    routes[0].0.method
                )));
            }
            table.add_resource(&pattern, routes).map_err(invalid)?;
        }
        Ok(table)
    }

    fn flatten(
        &mut self,
        router: Router,
        mut scope: Scope,
        into: &mut Patterns,
    ) -> Result<(), String> {
        scope.middleware.extend(router.middleware);
        scope.refusal_hooks.extend(router.refusal_hooks);
        scope.state.extend(router.state);
        scope.limits.body = router.body_limit.or(scope.limits.body);
        scope.limits.timeout = router.timeout.or(scope.limits.timeout);
        if router.concurrency_limit == Some(0) || router.timeout == Some(Duration::ZERO) {
            return Err(format!(
                "a concurrency limit or timeout under {}/ is zero, so no request could be served",
                scope.prefix
            ));
        }
        if let Some(max) = router.concurrency_limit {
            let limit = ConcurrencyLimit { group: self.concurrency_groups, max };
            scope.limits.concurrency.insert(0, limit);
            self.concurrency_groups += 1;
        }
        if router.fallback.is_some() && scope.fallback_taken {
            return Err(format!("the fallback under {}/ is given twice", scope.prefix));
        }
        scope.fallback_taken |= router.fallback.is_some();
        if self.endpoints.is_empty() {
            let not_found: Handler =
                Arc::new(|_| Err(Error::new(StatusCode::NOT_FOUND, "no route has this path")));
            match router.fallback {
                Some(fallback) => self.add_endpoint(None, &scope, fallback, None),
                None => {
                    self.add_endpoint(None, &scope.without_concurrency_limits(), not_found, None)
                }
            };
        } else if let Some(fallback) = router.fallback {
            self.add_fallback(&scope, fallback)?;
        }
        for route in router.routes {
            check(&route.path)?;
            let pattern = match &*route.path {
                "/" if !scope.prefix.is_empty() => scope.prefix.clone(),
                path => format!("{}{path}", scope.prefix),
            };
            check_parameters(&pattern)?;
            into.entry(pattern).or_default().push((route, scope.clone()));
        }
        for (prefix, inner) in router.nested {
            check(&prefix)?;
            let prefix = format!("{}{}", scope.prefix, prefix.trim_end_matches('/'));
            check_parameters(&prefix)?;
            let fallback_taken = scope.fallback_taken && prefix == scope.prefix;
            self.flatten(inner, Scope { prefix, fallback_taken, ..scope.clone() }, into)?;
        }
        Ok(())
    }

    fn add_fallback(&mut self, scope: &Scope, handler: Handler) -> Result<(), String> {
        let (id, prefix) = (self.add_endpoint(None, scope, handler, None), &scope.prefix);
        let patterns = [prefix.clone(), format!("{prefix}/"), format!("{prefix}/{{*fallback}}")];
        self.endpoints[id.0].info.parameters = parameters(&patterns[2]);
        (patterns.iter().filter(|pattern| !pattern.is_empty()))
            .try_for_each(|pattern| self.fallbacks.insert(as_sent(pattern), id))
            .map_err(|_| format!("the fallback under {prefix}/ conflicts with another"))
    }

    fn add_resource(&mut self, pattern: &str, routes: Vec<(Route, Scope)>) -> Result<(), String> {
        let first_scope = routes[0].1.without_concurrency_limits();
        let mut methods: Vec<(Method, EndpointId)> = Vec::new();
        for (Route { method, handler, upload_limit, .. }, scope) in routes {
            if methods.iter().any(|(other, _)| *other == method) {
                return Err(format!("the route {method} {pattern} is given twice"));
            }
            methods.push((method, self.add_endpoint(Some(pattern), &scope, handler, upload_limit)));
        }
        let served =
            |wanted| methods.iter().find(|(method, _)| method == wanted).map(|(_, id)| *id);
        if let (Some(get), None) = (served(Method::GET), served(Method::HEAD)) {
            methods.push((Method::HEAD, get));
        }

        let allow =
            methods.iter().map(|(method, _)| method.as_str()).collect::<Vec<_>>().join(", ");
        let refuse: Handler = Arc::new(move |_| {
            let error =
                Error::new(StatusCode::METHOD_NOT_ALLOWED, format!("this path takes {allow}"));
            error.response().with_header(http::header::ALLOW, &allow)
        });
        let not_allowed = self.add_endpoint(Some(pattern), &first_scope, refuse, None);
        let inserted = self.paths.insert(as_sent(pattern), Resource { methods, not_allowed });
        inserted.map_err(|error| match error {
            matchit::InsertError::Conflict { with } => {
                format!("the route {pattern} conflicts with {with}; a path could mean either")
            }
            _ => format!("the route {pattern} is not valid; {{*name}} must come last"),
        })
    }

    fn add_endpoint(
        &mut self,
        pattern: Option<&str>,
        scope: &Scope,
        handler: Handler,
        upload: Option<u64>,
    ) -> EndpointId {
        let info = RouteInfo {
            pattern: pattern.map(Into::into),
            parameters: pattern.map(parameters).unwrap_or_default(),
            state: scope.state.clone(),
            body_limit: upload.or(scope.limits.body),
        };
        self.endpoints.push(Endpoint {
            info,
            refusal_hooks: scope.refusal_hooks.clone(),
            middleware: scope.middleware.clone(),
            handler,
            limits: RouteLimits { upload, ..scope.limits.clone() },
        });
        EndpointId(self.endpoints.len() - 1)
    }

    /// Chooses the endpoint, and records it in the request. Runs no user code.
    pub fn find(&self, request: &mut Request) -> EndpointId {
        let id = self.lookup(request);
        request.set_route(id.0);
        id
    }

    fn lookup(&self, request: &Request) -> EndpointId {
        let path = upper_case_escapes(request.path());
        let Ok(found) = self.paths.at(&path) else {
            return self.fallbacks.at(&path).map_or(NOT_FOUND, |found| *found.value);
        };
        let Resource { methods, not_allowed } = found.value;
        let served = methods.iter().find(|(method, _)| method == request.method());
        served.map_or(*not_allowed, |(_, id)| *id)
    }

    /// What `Peer::route` returns.
    pub fn route(&self, index: usize) -> &RouteInfo {
        &self.endpoints[index].info
    }

    /// The pattern of each endpoint, in the order of their indices. A fallback has none.
    /// Its `len()` is the number of endpoints.
    pub fn patterns(&self) -> impl ExactSizeIterator<Item = Option<&str>> {
        self.endpoints.iter().map(|endpoint| endpoint.info.pattern.as_deref())
    }

    pub fn limits(&self, id: EndpointId) -> &RouteLimits {
        &self.endpoints[id.0].limits
    }

    /// The number of routers that have a concurrency limit.
    pub fn concurrency_groups(&self) -> usize {
        self.concurrency_groups
    }

    /// Lets the app add headers to a response with which the server refuses `request`, whether or
    /// not that has been routed. It does not panic.
    ///
    /// It is called on the event loop, which is why `Router::on_refusal` forbids hooks to block.
    pub fn run_refusal_hooks(&self, request: &Request, response: &mut Response) {
        let index = request.route_index().unwrap_or_else(|| self.lookup(request).0);
        for hook in &self.endpoints[index].refusal_hooks {
            if let Err(panic) = contain(|| hook(request, response.headers_mut())) {
                log::error!("a hook for refusals {}", panic.escape_debug());
            }
        }
    }

    /// Runs the middleware and the handler. It does not panic.
    pub fn run(&self, id: EndpointId, request: &mut Request) -> Response {
        let Endpoint { middleware, handler, .. } = &self.endpoints[id.0];
        Next { middleware, handler }.run(request)
    }
}
