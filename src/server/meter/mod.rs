//! Counts and times requests for `/metrics`. Nothing that a client sends becomes a label.

#[cfg(feature = "metrics")]
mod local;
#[cfg(not(feature = "metrics"))]
mod off;
#[cfg(feature = "metrics")]
mod series;

#[cfg(feature = "metrics")]
pub(super) use local::Meter;
#[cfg(not(feature = "metrics"))]
pub(super) use off::{Meter, Series};
#[cfg(feature = "metrics")]
pub(super) use series::{Series, UNMATCHED};
