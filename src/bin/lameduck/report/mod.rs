//! The HTML report.

mod chart;
mod page;

pub use page::Page;
