//! The budget of a node that names none.

use std::path::Path;

/// The tier takes one part of the memory in this many.
const PARTS: u64 = 5;

/// A share of the machine's memory, or of the limit of this process's cgroup if that is less.
pub fn default_budget() -> u64 {
    let system = rustix::system::sysinfo();
    let machine = system.totalram as u64 * u64::from(system.mem_unit);
    let groups = std::fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    cgroup_limit(Path::new("/sys/fs/cgroup"), &groups).map_or(machine, |it| it.min(machine)) / PARTS
}

/// The least limit of the `groups` and their parents, in either version of cgroups.
fn cgroup_limit(mount: &Path, groups: &str) -> Option<u64> {
    let limits = groups.lines().filter_map(|line| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        let files: &[&str] = match controllers {
            "" => &["memory.max", "memory.high"],
            _ if controllers.split(',').any(|it| it == "memory") => &["memory.limit_in_bytes"],
            _ => return None,
        };
        let folders = Path::new(group.trim_start_matches('/')).ancestors();
        let paths = folders.flat_map(|folder| files.iter().map(|file| folder.join(file)));
        let read = |path| std::fs::read_to_string(mount.join(controllers).join(path)).ok();
        paths.filter_map(|path| read(path)?.trim().parse().ok()).min()
    });
    limits.min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_least_limit_on_the_way_to_the_root_counts() {
        let mount = tempfile::tempdir().unwrap();
        for (path, limit) in [
            ("slice/node/memory.max", "max\n"),
            ("slice/memory.max", "700\n"),
            ("memory/memory.limit_in_bytes", "500\n"),
        ] {
            let path = mount.path().join(path);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, limit).unwrap();
        }
        let limit = |groups| cgroup_limit(mount.path(), groups);
        assert_eq!(limit("0::/slice/node\n"), Some(700));
        assert_eq!(limit("4:memory:/docker/abc\n1:cpu:/slice\n0::/\n"), Some(500));
        assert_eq!(limit("0::/other\n"), None);
    }
}
