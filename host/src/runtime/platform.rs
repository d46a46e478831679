//! Every call that only Linux has, each with a form beside it that works on any Unix.

#[cfg(target_os = "linux")]
pub(crate) use self::linux::*;
#[cfg(not(target_os = "linux"))]
pub(crate) use self::portable::*;

#[cfg(target_os = "linux")]
mod linux {
    use std::path::Path;
    use std::time::{Duration, SystemTime};
    use std::{fs, io, thread};

    use rustix::fs::{Advice, CWD, RenameFlags};
    use rustix::thread::{CpuSet, sched_setaffinity};
    use rustix::time::{ClockId, clock_gettime};

    /// The program that opens an address in a browser.
    pub const OPENER: &str = "xdg-open";

    /// The installed memory, or the least limit of the control groups that this process is in.
    pub fn usable_memory() -> u64 {
        let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
        super::portable::usable_memory().min(group_limit(Path::new("/sys/fs/cgroup"), &groups))
    }

    /// A container's limit is at the top of its tree, and that of a Slurm job or a systemd unit further down.
    pub(super) fn group_limit(mount: &Path, groups: &str) -> u64 {
        let mut least = u64::MAX;
        for (controllers, group) in groups.lines().filter_map(|line| line.split_once(':')?.1.split_once(":/")) {
            let (top, names) = match controllers {
                // Above `memory.high` a process is not killed, but slowed until it is of no use.
                "" => (mount.to_path_buf(), vec!["memory.max", "memory.high"]),
                _ if controllers.split(',').any(|name| name == "memory") => {
                    (mount.join("memory"), vec!["memory.limit_in_bytes"])
                }
                _ => continue,
            };
            for folder in Path::new(group).ancestors().map(|group| top.join(group)) {
                let read = |name: &&str| fs::read_to_string(folder.join(name)).ok()?.trim().parse::<u64>().ok();
                least = names.iter().filter_map(read).fold(least, u64::min);
            }
        }
        least
    }

    /// The cores that this process could use if nothing had bound it to some. Its control group still limits them.
    pub fn cores_without_binding() -> usize {
        let count = || {
            let mut all = CpuSet::new();
            (0..CpuSet::MAX_CPU).for_each(|core| all.set(core));
            // The system keeps those that the control group allows. A refusal leaves the binding as it was.
            sched_setaffinity(None, &all).ok();
            super::portable::cores_without_binding()
        };
        // A binding belongs to a thread, so this one's is not touched.
        let counted = thread::Builder::new().spawn(count).ok().and_then(|thread| thread.join().ok());
        counted.unwrap_or_else(super::portable::cores_without_binding)
    }

    /// The earliest time that a file could get if it were changed now. It lags the true time by a few milliseconds.
    pub fn file_clock() -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::try_from(clock_gettime(ClockId::RealtimeCoarse)).unwrap_or_default()
    }

    /// Flushes the file system that holds `file`.
    pub fn sync_file_system(file: &fs::File) -> io::Result<()> {
        Ok(rustix::fs::syncfs(file)?)
    }

    /// Keeps the system from reading beyond what is asked of `file`.
    pub fn expect_random_reads(file: &fs::File) {
        rustix::fs::fadvise(file, 0, None, Advice::Random).ok();
    }

    /// Puts the folder `new` in the place of `old`, in one step if the file system can. NFS cannot.
    /// The old folder ends up at `new` or at `aside`.
    pub fn replace_folder(new: &Path, old: &Path, aside: &Path) -> io::Result<()> {
        rustix::fs::renameat_with(CWD, new, CWD, old, RenameFlags::EXCHANGE)
            .or_else(|_| super::portable::replace_folder(new, old, aside))
    }

    /// glibc returns freed memory to the system once there is twice as much as the largest block freed so far,
    /// and a sample's working pictures then fault in every page anew. One large block, never touched, prevents that.
    pub fn keep_freed_memory() {
        drop(std::hint::black_box(Vec::<u8>::with_capacity(30 << 20)));
    }
}

/// Linux compiles these too, so that they cannot rot.
#[cfg_attr(target_os = "linux", allow(dead_code))]
mod portable {
    use std::path::Path;
    use std::time::SystemTime;
    use std::{fs, io};

    pub const OPENER: &str = if cfg!(target_os = "macos") { "open" } else { "xdg-open" };

    #[allow(unsafe_code)]
    pub fn usable_memory() -> u64 {
        // SAFETY: `sysconf` takes no pointer, and gives -1 for a name that it does not know.
        let pages = unsafe { libc::sysconf(libc::_SC_PHYS_PAGES) };
        u64::try_from(pages).unwrap_or(0).saturating_mul(rustix::param::page_size() as u64)
    }

    pub fn cores_without_binding() -> usize {
        std::thread::available_parallelism().map_or(1, usize::from)
    }

    pub fn file_clock() -> SystemTime {
        SystemTime::now()
    }

    pub fn sync_file_system(_: &fs::File) -> io::Result<()> {
        rustix::fs::sync();
        Ok(())
    }

    pub fn expect_random_reads(_: &fs::File) {}

    /// A kill between the two steps leaves the old folder at `aside`.
    pub fn replace_folder(new: &Path, old: &Path, aside: &Path) -> io::Result<()> {
        fs::rename(old, aside)?;
        fs::rename(new, old).or_else(|error| fs::rename(aside, old).and(Err(error)))
    }

    pub fn keep_freed_memory() {}
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::fs;

    use super::{linux, portable};

    #[test]
    fn the_least_limit_on_the_way_up_counts_in_both_versions() {
        let mount = tempfile::tempdir().unwrap();
        for (file, text) in [
            ("memory.max", "900\n"),
            ("job/memory.max", "500\n"),
            ("job/step/memory.max", "max\n"),
            ("other/memory.max", "1\n"),
            ("unit/memory.high", "700\n"),
            ("memory/job/memory.limit_in_bytes", "300\n"),
        ] {
            fs::create_dir_all(mount.path().join(file).with_file_name("")).unwrap();
            fs::write(mount.path().join(file), text).unwrap();
        }
        let limit = |groups| linux::group_limit(mount.path(), groups);
        assert_eq!([limit("0::/job/step\n"), limit("0::/\n"), limit("0::/hidden/from/a/container")], [500, 900, 900]);
        assert_eq!([limit("5:cpu:/other\n4:memory,hugetlb:/job/step\n"), limit("")], [300, u64::MAX]);
        assert_eq!(limit("0::/unit/service\n"), 700);
    }

    #[test]
    fn the_portable_count_of_memory_is_the_kernel_s() {
        let listed = fs::read_to_string("/proc/meminfo").unwrap();
        let kilobytes: u64 = listed.split_whitespace().nth(1).unwrap().parse().unwrap();
        // A container may list less than the machine has.
        assert!(portable::usable_memory() >= 1024 * kilobytes);
        assert!(portable::usable_memory() >= linux::usable_memory());
    }

    #[test]
    fn both_forms_replace_a_folder_or_leave_it_whole() {
        for replace_folder in [linux::replace_folder, portable::replace_folder] {
            let top = tempfile::tempdir().unwrap();
            let [new, old, aside] = ["new", "old", "aside"].map(|name| top.path().join(name));
            fs::create_dir_all(old.join("before")).unwrap();
            assert!(replace_folder(&new, &old, &aside).is_err());
            assert!(old.join("before").exists());
            fs::create_dir_all(new.join("after")).unwrap();
            replace_folder(&new, &old, &aside).unwrap();
            assert_eq!([old.join("before").exists(), old.join("after").exists()], [false, true]);
        }
    }
}
