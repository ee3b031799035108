//! The disk cache under edits, damage, crowds and crashes.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::sync::Barrier;
use std::thread;
use std::time::SystemTime;

use tempfile::tempdir;
use warploom_runtime::cache::Cache;
use warploom_runtime::nvrtc;

use crate::process::{assert_prints, compiling, outcome, source};

fn files(folder: &Path) -> Vec<PathBuf> {
    folder.read_dir().unwrap().map(|file| file.unwrap().path()).collect()
}

#[test]
fn another_helper_or_architecture_is_another_entry() {
    let directory = tempdir().unwrap();
    let cache = Cache::at(directory.path());
    let requests = [(1, "sm_90a"), (2, "sm_90a"), (1, "sm_80")];
    let [first, edited, older] = requests.map(|(value, arch)| cache.compile("store", &source(value), arch).unwrap());
    assert!(first.cubin() != edited.cubin() && first.cubin() != older.cubin());
    assert_eq!(cache.lookup(&source(1), "sm_90a").unwrap(), Some(first));
    assert_eq!(cache.lookup(&source(3), "sm_90a").unwrap(), None);
    assert_eq!((cache.counts().compiles, cache.counts().hits), (3, 1));
}

#[test]
fn the_next_process_neither_compiles_nor_loads_nvrtc_in_any_order() {
    let directory = tempdir().unwrap();
    assert_prints(&mut compiling("1 2 3", directory.path(), ""), "hits: 0, compiles: 3 }, NVRTC loaded: true");
    assert_prints(&mut compiling("3 1 2", directory.path(), ""), "hits: 3, compiles: 0 }, NVRTC loaded: false");
}

#[test]
fn eight_processes_share_a_cold_directory() {
    let directory = tempdir().unwrap();
    let cold = directory.path().join("not/made/yet");
    let children: Vec<_> = (0..8).map(|_| compiling("1 2", &cold, "").spawn().unwrap()).collect();
    for child in children {
        outcome(child).unwrap();
    }
    assert_eq!(files(&cold.join("kernels")).len(), 2);
    assert_prints(&mut compiling("1 2", &cold, ""), "hits: 2, compiles: 0");
}

#[test]
fn eight_threads_compile_once() {
    let directory = tempdir().unwrap();
    let (cache, start) = (Cache::at(directory.path()), Barrier::new(8));
    thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| {
                start.wait();
                cache.compile("store", &source(1), "sm_90a").unwrap()
            });
        }
    });
    assert_eq!(cache.counts().compiles, 1);
}

#[test]
fn a_damaged_entry_is_a_miss_and_is_replaced() {
    let directory = tempdir().unwrap();
    let cache = Cache::at(directory.path());
    let compile = || cache.compile("store", &source(1), "sm_90a").unwrap();
    let good = compile();
    let entry = files(&cache.folder().unwrap()).remove(0);
    let damages: [fn(&mut Vec<u8>); 3] = [Vec::clear, |bytes| bytes.truncate(900), |bytes| bytes[900] ^= 4];
    for (round, damage) in (1..).zip(damages) {
        let mut bytes = fs::read(&entry).unwrap();
        damage(&mut bytes);
        fs::write(&entry, bytes).unwrap();
        assert_eq!([compile().cubin(), compile().cubin()], [good.cubin(); 2]);
        assert_eq!((cache.counts().compiles, cache.counts().hits), (1 + round, round));
    }
}

#[test]
fn a_process_killed_in_mid_write_leaves_no_entry() {
    let directory = tempdir().unwrap();
    let folder = directory.path().join("kernels");
    // The kernel kills a process whose write passes the file size limit.
    let killed = compiling("1", directory.path(), "ulimit -c 0; ulimit -f 1").output().unwrap();
    assert_eq!(killed.status.signal(), Some(libc::SIGXFSZ), "{killed:?}");
    let [draft] = &files(&folder)[..] else { panic!("one partial file should be left") };
    assert!(draft.metadata().unwrap().len() > 0);
    assert_eq!(Cache::at(directory.path()).usage().unwrap().entries, 0);

    File::open(draft).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
    assert_prints(&mut compiling("1", directory.path(), ""), "hits: 0, compiles: 1");
    assert!(!draft.exists(), "an old draft is swept away");
}

#[test]
fn an_unusable_directory_only_costs_speed() {
    let directory = tempdir().unwrap();
    // With the signal ignored, writes fail part way, as on a full disk.
    assert_prints(&mut compiling("1 1", directory.path(), "trap '' XFSZ; ulimit -f 1"), "hits: 0, compiles: 2");
    assert_eq!(files(&directory.path().join("kernels")), [] as [PathBuf; 0]);

    // Permissions do not stop root; a file in the way does.
    let file = directory.path().join("file");
    fs::write(&file, "").unwrap();
    assert_prints(&mut compiling("1 1", &file, ""), "hits: 0, compiles: 2");
    assert!(Cache::at(&file).check_writable().unwrap_err().to_string().contains("WARPLOOM_CACHE_DIR"));
}

#[test]
fn a_read_only_directory_still_serves_its_entries() {
    let directory = tempdir().unwrap();
    let cache = Cache::at(directory.path());
    cache.compile("store", &source(1), "sm_90a").unwrap();
    let set_mode = |mode| fs::set_permissions(cache.folder().unwrap(), Permissions::from_mode(mode)).unwrap();
    set_mode(0o555);
    assert_prints(&mut compiling("1 2", directory.path(), ""), "hits: 1, compiles: 1");
    set_mode(0o755);
}

#[test]
fn the_least_recently_used_entry_is_evicted() {
    let directory = tempdir().unwrap();
    let unlimited = Cache::at(directory.path());
    for value in 1..=3 {
        unlimited.compile("store", &source(value), "sm_90a").unwrap();
    }
    let cache = Cache::at(directory.path()).with_limit(unlimited.usage().unwrap().bytes * 7 / 6);
    for value in [1, 4] {
        cache.compile("store", &source(value), "sm_90a").unwrap();
    }
    let kept = [1, 2, 3, 4].map(|value| cache.lookup(&source(value), "sm_90a").unwrap().is_some());
    assert_eq!(kept, [true, false, true, true]);
}

#[test]
fn the_default_directory_is_private_and_dumps_stay_in_theirs() {
    let home = tempdir().unwrap();
    let (default, dumps) = (home.path().join("warploom"), home.path().join("dumps"));
    fs::create_dir(&default).unwrap();
    fs::set_permissions(&default, Permissions::from_mode(0o777)).unwrap();
    let mut process = compiling("1", Path::new(""), "");
    process.env("XDG_CACHE_HOME", home.path()).env("WARPLOOM_DUMP_DIR", &dumps);
    assert_prints(process.env("WARPLOOM_NVRTC", nvrtc::toolchain().unwrap().path().unwrap()), "compiles: 1");
    assert_eq!(default.metadata().unwrap().permissions().mode() & 0o777, 0o700);
    assert_eq!(files(&default.join("kernels")).len(), 1);

    let dumped = files(&dumps);
    assert_eq!(dumped.len(), 3);
    assert_eq!(fs::read_to_string(dumped[0].with_extension("cu")).unwrap(), source(1));
}

/// A kernel whose statements stand on these lines of two Rust files.
fn source_at([first, second, third]: [u32; 3]) -> String {
    format!(
        "__device__ __forceinline__ float root(float x) {{ return sqrtf(x); }}\n\
         extern \"C\" __global__ void store(float *x) {{\n\
         #line {first} \"a.rs\"\nconst float y = x[1];\nx[2] = y + x[3];\n#line {second}\nx[0] = root(y);\n\
         #line {third} \"b.rs\"\nx[7] = x[9] * y;\n#line {first} \"a.rs\"\nx[17] = x[19] + y;\n}}\n"
    )
}

/// The line of each row of each table.
fn lines_in(cubin: &[u8]) -> Vec<Vec<Option<u64>>> {
    let file = elf::ElfBytes::<elf::endian::LittleEndian>::minimal_parse(cubin).unwrap();
    let sections = [".debug_line", ".nv.merc.debug_line"].map(|name| file.section_header_by_name(name).unwrap());
    let lines = |section| {
        let table = gimli::DebugLine::new(file.section_data(section).unwrap().0, gimli::LittleEndian);
        let mut rows = table.program(gimli::DebugLineOffset(0), 8, None, None).unwrap().rows();
        std::iter::from_fn(|| rows.next_row().unwrap().map(|(_, row)| row.line().map(u64::from))).collect()
    };
    sections.iter().flatten().map(lines).collect()
}

#[test]
fn moving_a_kernel_costs_no_compile_and_its_lines_stay_true() {
    for arch in ["sm_90a", "sm_120a"] {
        let directory = tempdir().unwrap();
        let cache = Cache::at(directory.path());
        for lines in [[10, 20, 30], [11, 400_000, 3], [9000, 5, 70]] {
            let (cached, direct) =
                (cache.compile("store", &source_at(lines), arch), nvrtc::compile(&source_at(lines), arch));
            let found = lines_in(cached.unwrap().cubin());
            assert!(lines.iter().all(|&line| found[0].contains(&Some(line.into()))), "{found:?}");
            assert_eq!(found, lines_in(direct.unwrap().cubin()));
        }
        assert!(cache.lookup(&source_at([1, 2, 3]), arch).unwrap().is_some());
        assert_eq!(cache.counts().compiles, 1);
        let error = cache.compile("store", &source_at([10, 20, 30]).replace("x[9]", "z"), arch).unwrap_err();
        assert!(error.to_string().contains("b.rs(30)"), "{error}");
    }
}
