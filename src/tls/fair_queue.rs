//! A queue in which clients take turns, so that one with many entries does not hold up another.

use std::collections::{HashMap, VecDeque};
use std::net::{IpAddr, Ipv6Addr};

/// The peers of a Unix socket have no address, and count as one client.
type Source = Option<IpAddr>;

pub(super) struct FairQueue<T> {
    /// No list is empty.
    entries: HashMap<Source, VecDeque<T>>,
    /// Each key of `entries`, in the order of their next turns.
    turns: VecDeque<Source>,
}

impl<T> FairQueue<T> {
    pub fn new() -> Self {
        Self { entries: HashMap::new(), turns: VecDeque::new() }
    }

    pub fn push(&mut self, client: Option<IpAddr>, entry: T) {
        let source = client.map(network);
        let list = self.entries.entry(source).or_default();
        if list.is_empty() {
            self.turns.push_back(source);
        }
        list.push_back(entry);
    }

    pub fn pop(&mut self) -> Option<T> {
        let source = self.turns.pop_front()?;
        let list = self.entries.get_mut(&source)?;
        let entry = list.pop_front();
        if list.is_empty() {
            self.entries.remove(&source);
        } else {
            self.turns.push_back(source);
        }
        entry
    }

    pub fn is_empty(&self) -> bool {
        self.turns.is_empty()
    }
}

/// An IPv6 host can use any address of its /64.
fn network(ip: IpAddr) -> IpAddr {
    match ip {
        IpAddr::V4(_) => ip,
        IpAddr::V6(ip) => Ipv6Addr::from_bits(ip.to_bits() >> 64 << 64).into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_client_waits_for_one_entry_of_each_other_client() {
        let mut queue = FairQueue::new();
        let clients = ["2001:db8::1", "2001:db8::2", "10.0.0.1", "10.0.0.1", "10.0.0.2"];
        for (index, client) in clients.iter().enumerate() {
            queue.push(client.parse().ok(), index);
        }
        let order: Vec<_> = std::iter::from_fn(|| queue.pop()).collect();
        assert_eq!(order, [0, 2, 4, 1, 3]);
        assert!(queue.is_empty() && queue.entries.is_empty());
    }
}
