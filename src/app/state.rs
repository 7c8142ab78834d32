//! The values that routers share with their handlers.

use std::sync::Arc;

use http::Extensions;

/// One router's values, by type. Whether the app gives or asks for `T` or `Arc<T>` makes no difference.
#[derive(Clone, Default)]
pub(crate) struct States(Extensions);

/// Holds a value that was given as `T`, for a handler that asks for `Arc<T>`.
#[derive(Clone)]
struct Rewrapped<T>(T);

impl States {
    /// Returns false if there was a value of this type already.
    pub(super) fn insert<T: Send + Sync + 'static>(&mut self, value: T) -> bool {
        let value = Arc::new(value);
        self.0.insert(Rewrapped(Arc::new(value.clone())));
        self.0.insert(value).is_none()
    }

    pub(super) fn get<T: Send + Sync + 'static>(&self) -> Option<Arc<T>> {
        let given_in_arc = || self.0.get::<Arc<Arc<T>>>().map(|outer| &**outer);
        let given_without_arc = || self.0.get::<Rewrapped<Arc<T>>>().map(|found| &found.0);
        self.0.get::<Arc<T>>().or_else(given_in_arc).or_else(given_without_arc).cloned()
    }
}
