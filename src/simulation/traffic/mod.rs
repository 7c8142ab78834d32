//! How long a drain stays, for traffic that is written out and not drawn from a seed.

mod checked;
mod script;
mod uneven;
