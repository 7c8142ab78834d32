//! What the record of a drill means.

mod diagnosis;
mod summary;

pub use summary::{Summary, Verdict};
