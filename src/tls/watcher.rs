//! Notices when the certificate files change.
//!
//! It compares their contents. That works alike for a file that is rewritten, a rename, a swapped
//! symbolic link and a network file system, and does not depend on modification times.

use std::time::Duration;

use super::identity::{Identity, IdentitySource, Snapshot};
use crate::logging;

/// How often the files are read. A change takes effect within two intervals.
pub(super) const INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct Watcher {
    pub source: IdentitySource,
    /// What the last look found.
    seen: Result<Snapshot, String>,
    /// What was last loaded or refused.
    judged: Result<Snapshot, String>,
}

impl Watcher {
    /// Loads the files for the first time.
    pub fn new(source: IdentitySource) -> Result<(Self, Identity), String> {
        let files = source.read()?;
        let identity = source.load(&files)?;
        identity.log("the TLS certificate");
        Ok((Self { source, seen: Ok(files.clone()), judged: Ok(files) }, identity))
    }

    /// Returns the new identity if the files have changed and are good. They must be the same at two
    /// looks in a row, because a chain that is still being written can pass for a shorter one.
    pub fn look(&mut self) -> Option<Identity> {
        let before = std::mem::replace(&mut self.seen, self.source.read());
        if self.seen != before || self.seen == self.judged {
            return None;
        }
        self.judged = before;
        let files = self.judged.as_ref().map_err(String::clone);
        let loaded = files.and_then(|files| self.source.load(files));
        loaded.inspect_err(|fault| logging::warn!("keeping the old TLS certificate: {fault}")).ok()
    }
}
