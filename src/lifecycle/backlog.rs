//! What the lifecycle knows of its queues: how many items of each are not done.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use crossbeam_channel::{Receiver, Sender, bounded};

use super::messages;
use super::shared::Shared;

/// The backlogs of all the queues of one lifecycle.
pub(super) struct Backlogs {
    /// Only a queue with an item that is unfinished or lost has an entry.
    by_name: BTreeMap<Arc<str>, Backlog>,
    /// Nothing is ever sent. Closing the queues drops this, which wakes whoever waits on `closed`.
    keep_open: Option<Sender<()>>,
    pub closed: Receiver<()>,
}

struct Backlog {
    unfinished: usize,
    /// When `unfinished` last rose from zero.
    since: Instant,
    /// The items that were accepted and will never be done.
    lost: usize,
}

/// Counts one item as work until it is dropped.
pub(super) struct Ticket {
    shared: Arc<Shared>,
    name: Arc<str>,
    /// Whether the report would have to name the item if this were dropped now.
    pub is_owed: bool,
}

impl Backlogs {
    pub fn new() -> Self {
        let (keep_open, closed) = bounded(0);
        Self { by_name: BTreeMap::new(), keep_open: Some(keep_open), closed }
    }

    pub fn is_empty(&self) -> bool {
        self.by_name.values().all(|backlog| backlog.unfinished == 0)
    }

    /// A phrase for each queue that has unfinished items, and since when it has had some.
    pub fn unfinished(&self) -> impl Iterator<Item = (String, Instant)> {
        let busy = self.by_name.iter().filter(|(_, backlog)| backlog.unfinished > 0);
        busy.map(|(name, backlog)| (describe(backlog.unfinished, name), backlog.since))
    }

    /// Ends every queue, and returns a phrase for each that has items which were never done.
    pub fn close(&mut self) -> Vec<String> {
        self.keep_open = None;
        let undone = self.by_name.iter();
        undone.map(|(name, backlog)| describe(backlog.unfinished + backlog.lost, name)).collect()
    }
}

fn describe(items: usize, name: &str) -> String {
    format!("{} of the queue `{name}`", messages::count(items, "item"))
}

impl Ticket {
    /// The queues close under the same lock, so either the drain sees the item or it has no ticket.
    pub fn issue(shared: &Arc<Shared>, name: &Arc<str>, now: Instant) -> Option<Self> {
        let backlogs = &mut shared.lock().backlogs;
        backlogs.keep_open.as_ref()?;
        let new = Backlog { unfinished: 0, since: now, lost: 0 };
        let backlog = backlogs.by_name.entry(name.clone()).or_insert(new);
        if backlog.unfinished == 0 {
            backlog.since = now;
        }
        backlog.unfinished += 1;
        Some(Self { shared: shared.clone(), name: name.clone(), is_owed: false })
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let mut inner = self.shared.lock();
        let Some(backlog) = inner.backlogs.by_name.get_mut(&self.name) else { return };
        backlog.unfinished -= 1;
        backlog.lost += usize::from(self.is_owed);
        if backlog.unfinished > 0 {
            return;
        }
        if backlog.lost == 0 {
            inner.backlogs.by_name.remove(&self.name);
        }
        if self.shared.is_draining() {
            self.shared.notify(&mut inner);
        }
    }
}
