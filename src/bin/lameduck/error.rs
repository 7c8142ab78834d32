//! The error that ends a drill before it has a result.

/// An error here means that the drill could not run. Its text is shown to the user.
pub type Result<T, E = Box<dyn std::error::Error>> = std::result::Result<T, E>;
