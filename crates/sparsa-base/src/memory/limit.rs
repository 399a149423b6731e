//! How much memory the process may use: the machine's, or less in a cgroup or a Windows job.
//!
//! With overcommit the allocator grants more than that, and the process is killed later. The
//! `sysinfo` crate cannot replace this module: it does not know Windows jobs, and its releases for
//! our oldest Rust read only the root cgroup.
#![allow(unsafe_code)]

use std::fs;
use std::path::Path;
use std::sync::LazyLock;

/// The limit in bytes, as it was at the first call.
pub fn limit() -> f64 {
    static LIMIT: LazyLock<f64> = LazyLock::new(|| {
        let [groups, mounts] = ["/proc/self/cgroup", "/proc/self/mountinfo"]
            .map(|path| String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned());
        let limits = system_limits().into_iter().chain(cgroup_limit(&groups, &mounts));
        limits.filter(|&bytes| bytes > 0.0).fold(isize::MAX as f64, f64::min)
    });
    *LIMIT
}

/// The least limit of the process's cgroups and their ancestors, of either version. The arguments are
/// the contents of `cgroup` and `mountinfo` in `/proc/self`.
fn cgroup_limit(groups: &str, mounts: &str) -> Option<f64> {
    let names_memory = |list: &str| list.split(',').any(|name| name == "memory");
    let limit_in = |mount: &str| {
        let (place, source) = mount.split_once(" - ")?;
        let (file, is_unified) = match source.split(' ').collect::<Vec<_>>()[..] {
            ["cgroup2", ..] => ("memory.max", true),
            ["cgroup", _, options] if names_memory(options) => ("memory.limit_in_bytes", false),
            _ => return None,
        };
        let group = groups.lines().find_map(|line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
            (if is_unified { controllers.is_empty() } else { names_memory(controllers) })
                .then_some(path)
        })?;
        let mut paths = place.split(' ').skip(3);
        // The kernel escapes these two characters, and systemd has backslashes in names.
        let mut path = || Some(paths.next()?.replace("\\040", " ").replace("\\134", "\\"));
        // A container sees only the hierarchy from `root` down.
        let (root, mount_point) = (path()?, path()?);
        let visible = Path::new(group).strip_prefix(root).ok()?.ancestors();
        let read = |group| fs::read_to_string(Path::new(&mount_point).join(group).join(file)).ok();
        visible.filter_map(|group| read(group)?.trim().parse().ok()).reduce(f64::min)
    };
    mounts.lines().filter_map(limit_in).reduce(f64::min)
}

/// The machine's memory, or 0 if that is unknown.
#[cfg(unix)]
fn system_limits() -> [f64; 1] {
    // SAFETY: `sysconf` only reads its integer argument.
    let [pages, size] =
        [libc::_SC_PHYS_PAGES, libc::_SC_PAGESIZE].map(|n| unsafe { libc::sysconf(n) }.max(0));
    [pages as f64 * size as f64]
}

/// The machine's memory, and the job's limits for one process and for all. Each is 0 if there is none.
#[cfg(windows)]
fn system_limits() -> [f64; 3] {
    use windows_sys::Win32::System::JobObjects::{
        JOB_OBJECT_LIMIT_JOB_MEMORY, JOB_OBJECT_LIMIT_PROCESS_MEMORY,
        JOBOBJECT_EXTENDED_LIMIT_INFORMATION, JobObjectExtendedLimitInformation,
        QueryInformationJobObject,
    };
    use windows_sys::Win32::System::SystemInformation::{GlobalMemoryStatusEx, MEMORYSTATUSEX};

    let mut machine =
        MEMORYSTATUSEX { dwLength: size_of::<MEMORYSTATUSEX>() as u32, ..Default::default() };
    let mut job = JOBOBJECT_EXTENDED_LIMIT_INFORMATION::default();
    // SAFETY: each call fills a structure whose size it is told, or fails and leaves its zeros. The
    // null handle stands for this process's job.
    unsafe {
        GlobalMemoryStatusEx(&raw mut machine);
        QueryInformationJobObject(
            std::ptr::null_mut(),
            JobObjectExtendedLimitInformation,
            (&raw mut job).cast(),
            size_of_val(&job) as u32,
            std::ptr::null_mut(),
        );
    }
    let flags = job.BasicLimitInformation.LimitFlags;
    let if_set = |flag, bytes: usize| if flags & flag == 0 { 0.0 } else { bytes as f64 };
    [
        machine.ullTotalPhys as f64,
        if_set(JOB_OBJECT_LIMIT_PROCESS_MEMORY, job.ProcessMemoryLimit),
        if_set(JOB_OBJECT_LIMIT_JOB_MEMORY, job.JobMemoryLimit),
    ]
}

#[cfg(not(any(unix, windows)))]
fn system_limits() -> [f64; 0] {
    []
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    /// The limit of a process in `groups`, when a hierarchy with these files is mounted from `root`.
    fn found(groups: &str, (root, source): (&str, &str), files: &[(&str, &str)]) -> Option<f64> {
        let folder = tempfile::Builder::new().prefix("a b").tempdir().unwrap();
        for (name, contents) in files {
            let path = folder.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{contents}\n")).unwrap();
        }
        let place = folder.path().to_str().unwrap().replace(' ', "\\040");
        let mounts = format!(
            "1 0 8:1 / / rw - ext4 /dev/sda1 rw\n2 1 0:2 {root} {place} rw shared:4 - {source}\n"
        );
        cgroup_limit(groups, &mounts)
    }

    const UNIFIED: &str = "cgroup2 cgroup2 rw";
    const LEGACY: &str = "cgroup cgroup rw,cpu,memory";

    #[test]
    fn the_least_limit_of_all_ancestors_counts() {
        let files = [
            ("slurm/memory.max", "9000"),
            ("slurm/job:1/memory.max", "2000"),
            ("slurm/job:1/step/memory.max", "max"),
            ("slurm/other/memory.max", "1000"),
        ];
        assert_eq!(found("0::/slurm/job:1/step\n", ("/", UNIFIED), &files), Some(2000.0));
        assert_eq!(found("0::/user\n", ("/", UNIFIED), &files), None);
    }

    #[test]
    fn version_one_follows_the_memory_controller() {
        let files = [
            ("memory.limit_in_bytes", "9223372036854771712"),
            ("job/memory.limit_in_bytes", "3000"),
            ("other/memory.limit_in_bytes", "1000"),
        ];
        let groups = "5:pids:/other\n4:cpu,memory:/job/task\n0::/other\n";
        assert_eq!(found(groups, ("/", LEGACY), &files), Some(3000.0));
    }

    #[test]
    fn a_container_sees_its_own_part_of_the_hierarchy() {
        let files = [("memory.max", "5000"), ("inner/memory.max", "4000")];
        assert_eq!(found("0::/\n", ("/", UNIFIED), &files), Some(5000.0));
        let mount = ("/pod\\134x2d1", UNIFIED);
        assert_eq!(found("0::/pod\\x2d1/inner\n", mount, &files), Some(4000.0));
        assert_eq!(found("0::/elsewhere\n", mount, &files), None);
    }
}
