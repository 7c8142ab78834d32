//! The memory limit of this process's cgroup, which is how containers and systemd set one.

use std::fs;
use std::path::Path;

/// The lowest limit of the cgroup and of those around it, in bytes. Version 1 shows a huge number where
/// there is no limit.
pub(crate) fn memory_limit() -> Option<usize> {
    lowest_limit(&fs::read_to_string("/proc/self/cgroup").ok()?, Path::new("/sys/fs/cgroup"))
}

fn lowest_limit(memberships: &str, mount: &Path) -> Option<usize> {
    let limit = |membership: &str| {
        let (controllers, group) = membership.split_once(':')?.1.split_once(':')?;
        let (root, file) = match controllers {
            "" => (mount.to_owned(), "memory.max"),
            "memory" => (mount.join("memory"), "memory.limit_in_bytes"),
            _ => return None,
        };
        // A container may see its own group at the root, and the last ancestor finds it there.
        let groups = Path::new(group.trim_start_matches('/')).ancestors();
        let read = |group| fs::read_to_string(root.join(group).join(file)).ok();
        groups.filter_map(|group| read(group)?.trim().parse().ok()).min()
    };
    memberships.lines().filter_map(limit).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lowest_limit_around_the_process_counts_in_either_version() {
        let mount = tempfile::tempdir().unwrap();
        for (file, text) in [
            ("pod/memory.max", "2000\n"),
            ("pod/app/memory.max", "max\n"),
            ("free/memory.max", "max\n"),
            ("memory/memory.limit_in_bytes", "3000\n"),
        ] {
            let file = mount.path().join(file);
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, text).unwrap();
        }
        let limit = |memberships| lowest_limit(memberships, mount.path());
        assert_eq!(limit("0::/pod/app\n"), Some(2000));
        assert_eq!(limit("0::/free\n"), None);
        assert_eq!(limit("5:cpu:/pod\n4:memory:/docker/abc\n0::/\n"), Some(3000));
    }
}
