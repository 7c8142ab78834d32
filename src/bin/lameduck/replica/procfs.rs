//! What Linux tells of processes in `/proc`. On other systems, nothing is found.

use std::collections::BTreeSet;
use std::fs;

/// The processes in any of the process groups `groups`, apart from zombies.
pub fn members_of(groups: &[u32]) -> BTreeSet<u32> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let processes = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    processes.filter(|pid| group_of(*pid).is_some_and(|group| groups.contains(&group))).collect()
}

fn group_of(pid: u32) -> Option<u32> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    // The name is in brackets and may hold anything. The state, the parent and the group follow.
    let mut fields = stat.rsplit_once(')')?.1.split_whitespace();
    fields.next().filter(|state| *state != "Z")?;
    fields.nth(1)?.parse().ok()
}

/// Whether a process catches, blocks or ignores `signal`.
pub fn handles(pid: u32, signal: i32) -> Option<bool> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let mask = |name| {
        let hex = status.lines().find_map(|line| line.strip_prefix(name))?;
        u128::from_str_radix(hex.trim(), 16).ok()
    };
    let handled = mask("SigCgt:")? | mask("SigBlk:")? | mask("SigIgn:")?;
    Some(handled & (1 << (signal - 1)) != 0)
}
