//! Where results go, and the files that they must not harm.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::process::Command;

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
fn a_model_is_never_overwritten() {
    let folder = tempfile::tempdir().unwrap();
    let header = br#"{"w":{"dtype":"F32","shape":[1,1],"data_offsets":[0,4]}}"#;
    let model = [&(header.len() as u64).to_le_bytes()[..], header, &[0; 4]].concat();
    fs::write(folder.path().join("m.safetensors"), &model).unwrap();
    let mut command = warploom(&["gemm", "m.safetensors:w", "m.safetensors:w", "-o", "m.safetensors"]);
    assert!(error_of(command.current_dir(&folder)).contains("only read"));
    assert_eq!(fs::read(folder.path().join("m.safetensors")).unwrap(), model);
}

#[test]
fn a_full_standard_error_is_no_panic() {
    let full = File::options().write(true).open("/dev/full").unwrap();
    assert_eq!(warploom(&["layout", "eval", "("]).stderr(full).status().unwrap().code(), Some(1));
}
