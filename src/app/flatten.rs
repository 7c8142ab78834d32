//! Turns a tree of routers into flat lists, in which each route knows all that it inherits.

use std::collections::BTreeMap;
use std::time::Duration;

use super::middleware::{Catcher, Handler, Middleware, RefusalHook};
use super::pattern::{check_parameters, check_syntax, join};
use super::problem::Formatter;
use super::router::{Route, Router};
use super::state::States;

/// The limits of one endpoint, which the server enforces.
#[derive(Clone, Debug, Default)]
pub(crate) struct RouteLimits {
    /// If this is set, the body is streamed to the handler under this limit, and `body` is unused.
    pub upload: Option<u64>,
    /// Replaces the server's `MAX_BODY`.
    pub body: Option<u64>,
    pub timeout: Option<Duration>,
    /// A request needs a place in each of these, which are indices into `Table::concurrency_limits`.
    pub concurrency: Vec<usize>,
}

impl RouteLimits {
    /// Whether a whole request can go straight to its handler, and needs no watching while that runs.
    pub fn never_make_a_request_wait(&self) -> bool {
        self.upload.is_none() && self.timeout.is_none() && self.concurrency.is_empty()
    }
}

/// What the routes of a router get from it and from the routers around it. In each list, the
/// outermost router's entries come first.
#[derive(Clone, Default)]
pub(super) struct Scope {
    pub prefix: String,
    pub middleware: Vec<Middleware>,
    pub catchers: Vec<Catcher>,
    pub refusal_hooks: Vec<RefusalHook>,
    pub formatter: Option<Formatter>,
    pub states: Vec<States>,
    pub limits: RouteLimits,
}

#[derive(Default)]
pub(super) struct Flattened {
    /// The scope of the outermost router.
    pub root: Scope,
    pub root_fallback: Option<Handler>,
    pub nested_fallbacks: Vec<(Handler, Scope)>,
    /// The routes, by their full pattern.
    pub routes: BTreeMap<String, Vec<(Route, Scope)>>,
    pub concurrency_limits: Vec<usize>,
}

impl Flattened {
    pub fn new(mut router: Router) -> Result<Self, String> {
        let mut flat = Self { root_fallback: router.fallback.take(), ..Self::default() };
        flat.root = flat.add(router, Scope::default())?;
        Ok(flat)
    }

    /// Adds a router whose surroundings are `scope`, and returns its own scope.
    fn add(&mut self, router: Router, mut scope: Scope) -> Result<Scope, String> {
        check_router(&router, &scope.prefix)?;
        scope.middleware.extend(router.middleware);
        scope.catchers.extend(router.catchers);
        scope.refusal_hooks.extend(router.refusal_hooks);
        scope.formatter = router.formatter.or(scope.formatter);
        scope.states.push(router.states);
        scope.limits.body = router.body_limit.or(scope.limits.body);
        scope.limits.timeout = router.timeout.or(scope.limits.timeout);
        if let Some(max) = router.concurrency_limit {
            scope.limits.concurrency.push(self.concurrency_limits.len());
            self.concurrency_limits.push(max);
        }

        if let Some(fallback) = router.fallback {
            if self.has_fallback(&scope.prefix) {
                return Err(format!("the fallback under {}/ is given twice", scope.prefix));
            }
            self.nested_fallbacks.push((fallback, scope.clone()));
        }
        for route in router.routes {
            check_syntax(&route.path)?;
            let pattern = join(&scope.prefix, &route.path);
            check_parameters(&pattern)?;
            self.routes.entry(pattern).or_default().push((route, scope.clone()));
        }
        for (prefix, inner) in router.nested {
            check_syntax(&prefix)?;
            let prefix = format!("{}{}", scope.prefix, prefix.trim_end_matches('/'));
            check_parameters(&prefix)?;
            self.add(inner, Scope { prefix, ..scope.clone() })?;
        }
        Ok(scope)
    }

    fn has_fallback(&self, prefix: &str) -> bool {
        (prefix.is_empty() && self.root_fallback.is_some())
            || self.nested_fallbacks.iter().any(|(_, scope)| scope.prefix == prefix)
    }
}

fn check_router(router: &Router, prefix: &str) -> Result<(), String> {
    if let Some(name) = router.repeated_state {
        return Err(format!(
            "the router at {prefix}/ was given two states of the type {name}; wrap each in a type \
             of its own"
        ));
    }
    if router.has_misplaced_with {
        return Err(format!(
            "a `with` in the router at {prefix}/ does not follow a route; call it once, straight \
             after the route that it is for"
        ));
    }
    if router.concurrency_limit == Some(0) || router.timeout == Some(Duration::ZERO) {
        return Err(format!(
            "a concurrency limit or timeout under {prefix}/ is zero, so no request could be served"
        ));
    }
    Ok(())
}
