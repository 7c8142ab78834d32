//! What the record of a drill means. Nothing here does I/O or reads a clock.

mod conclusion;
mod diagnosis;
mod finding;
mod summary;
mod warnings;

pub use conclusion::Conclusion;
pub use summary::{Summary, Verdict};
