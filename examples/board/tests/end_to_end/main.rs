//! The board as a process, over HTTP and in a real browser.

mod board;
mod browser;
mod http;
mod migration;
mod webdriver;
