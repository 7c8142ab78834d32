//! The progress bar, and the signals that interrupt a drill.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use crate::error::Result;

/// The user's side of a drill: a progress bar if stderr is a terminal, and Ctrl-C.
#[derive(Debug)]
pub struct Console {
    pub bar: ProgressBar,
    interrupted: Arc<AtomicBool>,
}

impl Console {
    pub fn new() -> Result<Self> {
        let interrupted = Arc::default();
        for signal in [SIGHUP, SIGINT, SIGTERM] {
            signal_hook::flag::register(signal, Arc::clone(&interrupted))?;
        }
        let style = ProgressStyle::with_template("{spinner} {bar:20} {elapsed:>3} {prefix}{msg}")?;
        let bar = ProgressBar::new(1).with_style(style).with_finish(ProgressFinish::AndClear);
        Ok(Self { bar, interrupted })
    }

    pub fn is_interrupted(&self) -> bool {
        // The flag guards no other data, so it needs no ordering.
        self.interrupted.load(Ordering::Relaxed)
    }
}
