//! Where results go, and the files that they must not harm.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::Command;
use std::thread;
use std::time::Duration;

use crate::gemm::{Folder, npy, safetensors};
use crate::{error_of, output_of, warploom};

fn draw(output: impl AsRef<Path>) -> Command {
    let mut command = warploom(&["layout", "draw", "(2,2)", "-o"]);
    command.arg(output.as_ref());
    command
}

#[test]
fn standard_output_is_added_to() {
    let (folder, picture) = (tempfile::tempdir().unwrap(), output_of(&mut draw("-")));
    let log = folder.path().join("log");
    for name in ["-", "/dev/stdout", "/dev/fd/1"] {
        fs::write(&log, "earlier").unwrap();
        output_of(draw(name).stdout(File::options().append(true).open(&log).unwrap()));
        assert_eq!(fs::read_to_string(&log).unwrap(), format!("earlier{picture}"));
    }
}

#[test]
fn a_replaced_file_keeps_its_permissions_and_its_links() {
    let folder = tempfile::tempdir().unwrap();
    let [file, link, lost] = ["file.svg", "link.svg", "none/lost.svg"].map(|name| folder.path().join(name));
    symlink(&file, &link).unwrap();
    assert!(error_of(&mut draw(&link)).contains("a link to a file that does not exist"));
    assert!(error_of(&mut draw(&lost)).contains("its folder does not exist"));
    File::create(&file).unwrap().set_permissions(Permissions::from_mode(0o666)).unwrap();
    output_of(&mut draw(&link));
    assert!(link.is_symlink() && fs::read_to_string(&file).unwrap().contains("<svg"));
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o666);
}

#[test]
fn an_output_named_as_or_holding_another_format_is_refused() {
    let (array, model) = (npy((2, 2), "<f4", false), safetensors());
    let text = b"%%MatrixMarket matrix array real general\n1 1\n1\n";
    let files = [
        ("w.npy", &array[..]),
        ("array", &array),
        ("m.safetensors", &model),
        ("model", &model),
        ("text", text),
        ("picture", b"<svg />"),
    ];
    let folder = Folder::with(&files);
    symlink("w.npy", folder.0.path().join("link.mtx")).unwrap();
    let command = |args: &[&str], output| {
        let mut command = warploom(args);
        command.args(["-o", output]).current_dir(&folder.0);
        command
    };
    let (gemm, prune) = (&["gemm", "w.npy", "w.npy"][..], &["prune", "w.npy", "--percent", "50"][..]);
    for (args, output, words) in [
        (prune, "w.npy", "the name says .npy, but this command writes Matrix Market; name the file \"w.mtx\""),
        (prune, "new.NPY", "the name says .npy"),
        (prune, "new.mtx.gz", "the name says .gz"),
        (prune, "link.mtx", "it is a link to"),
        (prune, "array", "it holds .npy data"),
        (gemm, "c.mtx", "the name says Matrix Market"),
        (gemm, "c.mm", "the name says Matrix Market"),
        (gemm, "c.txt", "the name says .txt"),
        (gemm, "picture", "it holds .svg data"),
        (gemm, "c.csv", "the name says .csv"),
        (gemm, "m.safetensors", "the name says .safetensors"),
        (gemm, "m.safetensors:layer.0.weight", "the name says .safetensors"),
        (gemm, "model", "it holds .safetensors data"),
        (&["layout", "draw", "(2,2)"], "text", "it holds Matrix Market data"),
    ] {
        let message = error_of(&mut command(args, output));
        assert!(message.contains(words), "expected {words:?} in {message}");
    }
    assert!(files.iter().all(|(name, bytes)| fs::read(folder.0.path().join(name)).unwrap() == *bytes));
    assert_eq!(folder.0.path().read_dir().unwrap().count(), files.len() + 1);
    output_of(&mut command(gemm, "tmp.Xk3p9"));
    output_of(&mut command(prune, "text"));
    output_of(&mut command(prune, "entries.txt"));
}

#[test]
fn an_interrupt_leaves_the_old_file_and_no_other() {
    // A product over no terms takes no time to compute, and long to write.
    let (a, b) = (npy((1200, 0), "<f4", false), npy((0, 1200), "<f4", false));
    let folder = Folder::with(&[("a.npy", &a), ("b.npy", &b), ("c.npy", b"old")]);
    let sizes = || folder.0.path().read_dir().unwrap().filter_map(|file| Some(file.ok()?.metadata().ok()?.len()));
    for signal in [libc::SIGINT, libc::SIGTERM] {
        let mut command = folder.gemm(&["a.npy", "b.npy", "--dtype", "f32"]);
        let heed = move || {
            // SAFETY: it only undoes what a shell does to a job in the background.
            unsafe { libc::signal(signal, libc::SIG_DFL) };
            Ok(())
        };
        // SAFETY: `signal` may be called after a fork.
        let mut child = unsafe { command.pre_exec(heed) }.spawn().unwrap();
        while sizes().all(|size| size < 1000) {
            assert!(child.try_wait().unwrap().is_none());
            thread::sleep(Duration::from_micros(200));
        }
        // SAFETY: the process is our child, and has not been waited for.
        unsafe { libc::kill(child.id() as i32, signal) };
        let status = child.wait().unwrap();
        let left = fs::read(folder.0.path().join("c.npy")).unwrap();
        assert_eq!(sizes().count(), 3);
        // On a busy machine the write may end first.
        assert!(left.len() > 4 * 1200 * 1200 || (left == b"old" && status.signal() == Some(signal)));
        fs::write(folder.0.path().join("c.npy"), "old").unwrap();
    }
}

#[test]
fn a_full_standard_error_is_no_panic() {
    let full = File::options().write(true).open("/dev/full").unwrap();
    assert_eq!(warploom(&["layout", "eval", "("]).stderr(full).status().unwrap().code(), Some(1));
}
