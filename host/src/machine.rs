//! The memory that this process may use. The standard library already does the same for cores.

use std::path::Path;
use std::{env, fs};

use once_cell::race::OnceBox;

/// The installed memory, or the least limit of the control groups that this process is in.
pub(crate) fn machine_memory() -> u64 {
    static BYTES: OnceBox<u64> = OnceBox::new();
    *BYTES.get_or_init(|| {
        let system = rustix::system::sysinfo();
        let installed = (system.totalram as u64).saturating_mul(system.mem_unit.into());
        let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
        Box::new(installed.min(group_limit(Path::new("/sys/fs/cgroup"), &groups)).max(1 << 28))
    })
}

/// How many ranks share the machine, if torchrun or Open MPI has said.
pub(crate) fn local_ranks() -> usize {
    let stated = |name| env::var(name).ok()?.parse().ok();
    ["LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE"].into_iter().find_map(stated).unwrap_or(1).max(1)
}

/// A container's limit is at the top of its tree, and that of a Slurm job or a systemd unit further down.
fn group_limit(mount: &Path, groups: &str) -> u64 {
    let own = groups.lines().filter_map(|line| {
        let (controllers, group) = line.split_once(':')?.1.split_once(":/")?;
        match controllers {
            "" => Some((mount.into(), group, "memory.max")),
            _ => controllers
                .split(',')
                .any(|name| name == "memory")
                .then(|| (mount.join("memory"), group, "memory.limit_in_bytes")),
        }
    });
    let files =
        own.flat_map(|(top, group, file)| Path::new(group).ancestors().map(move |group| top.join(group).join(file)));
    files.filter_map(|file| fs::read_to_string(file).ok()?.trim().parse().ok()).min().unwrap_or(u64::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_least_limit_on_the_way_up_counts_in_both_versions() {
        let mount = tempfile::tempdir().unwrap();
        for (file, text) in [
            ("memory.max", "900\n"),
            ("job/memory.max", "500\n"),
            ("job/step/memory.max", "max\n"),
            ("other/memory.max", "1\n"),
            ("memory/job/memory.limit_in_bytes", "300\n"),
        ] {
            fs::create_dir_all(mount.path().join(file).with_file_name("")).unwrap();
            fs::write(mount.path().join(file), text).unwrap();
        }
        let limit = |groups| group_limit(mount.path(), groups);
        assert_eq!([limit("0::/job/step\n"), limit("0::/\n"), limit("0::/hidden/from/a/container")], [500, 900, 900]);
        assert_eq!([limit("5:cpu:/other\n4:memory,hugetlb:/job/step\n"), limit("")], [300, u64::MAX]);
    }
}
