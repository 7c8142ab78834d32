//! A fleet that scales in under load, for this benchmark and for the tests, which include it by
//! its path.

pub mod consumer;
pub mod scenario;
