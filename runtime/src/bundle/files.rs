//! A bundle's folder.

use std::collections::hash_map::{Entry, HashMap};
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Exported;
use crate::plan::Plan;
use crate::stored;

const VERSION: u64 = 1;
const DESCRIPTION: &str = "bundle.json";
pub(super) const MAX_KERNELS: usize = 2048;
const MAX_FILE_MIB: u64 = 64;
/// Of the cubins together.
const MAX_CODE_MIB: u64 = 1024;

#[derive(Serialize, Deserialize)]
struct Description {
    version: u64,
    kernels: Vec<Described>,
}

#[derive(Serialize, Deserialize)]
struct Described {
    name: String,
    arch: String,
    /// Of the source and the launch: how a typed call finds its code.
    digest: String,
    cubin: String,
    /// Of the cubin. Python's standard library has this checksum too.
    crc32: u32,
    plan: Plan,
}

pub(super) fn write(folder: &Path, kernels: &[Exported]) -> io::Result<()> {
    stored::within_limit(kernels.iter().map(|kernel| kernel.cubin.len()).sum(), MAX_CODE_MIB)?;
    fs::create_dir_all(folder)?;
    let _turn = take_turn(folder, File::lock);
    ensure_replaceable(folder)?;
    let mut description = Description { version: VERSION, kernels: Vec::new() };
    for Exported { name, arch, digest, cubin, plan } in kernels {
        // Named by its contents, so that it cannot replace a file of the bundle that is still in force.
        let stem: String = name.chars().take(48).map(|c| if c.is_ascii_alphanumeric() { c } else { '_' }).collect();
        let file = format!("{stem}-{arch}{}", name_ending(cubin));
        replace(folder, &file, cubin)?;
        description.kernels.push(Described {
            name: name.clone(),
            arch: arch.to_string(),
            digest: digest.to_string(),
            cubin: file,
            crc32: crc32fast::hash(cubin),
            plan: Plan::clone(plan),
        });
    }
    replace(folder, DESCRIPTION, (serde_json::to_string_pretty(&description)? + "\n").as_bytes())?;
    remove_stale_cubins(folder, &description)
}

/// Keeps one process from removing the cubins that another is writing or reading, where a folder can be locked.
fn take_turn(folder: &Path, lock: fn(&File) -> io::Result<()>) -> Option<File> {
    // The dot refuses a pipe, which would block.
    let folder = File::open(folder.join(".")).ok()?;
    lock(&folder).ok().map(|()| folder)
}

fn ensure_replaceable(folder: &Path) -> io::Result<()> {
    if fs::symlink_metadata(folder.join(DESCRIPTION)).is_err() {
        return Ok(());
    }
    let json = stored::read(&folder.join(DESCRIPTION), MAX_FILE_MIB);
    match json.and_then(|json| stored::parse::<Description>(&json, VERSION)) {
        Ok(_) => Ok(()),
        Err(cause) => Err(io::Error::other(format!(
            "its {DESCRIPTION} is not one that Warploom can replace ({cause}); choose another folder, or remove that file"
        ))),
    }
}

fn name_ending(cubin: &[u8]) -> String {
    format!("-{}.cubin", &blake3::hash(cubin).to_hex()[..16])
}

/// A cubin is ours if it is named by its contents, even one that a save left when it was cut off.
fn remove_stale_cubins(folder: &Path, kept: &Description) -> io::Result<()> {
    for name in folder.read_dir()?.flatten().filter_map(|entry| entry.file_name().into_string().ok()) {
        let is_stale = name.ends_with(".cubin") && kept.kernels.iter().all(|kernel| kernel.cubin != name);
        if is_stale && read_file(folder, &name).is_ok_and(|cubin| name.ends_with(&name_ending(&cubin))) {
            fs::remove_file(folder.join(&name)).map_err(|cause| about(&name, cause))?;
        }
    }
    Ok(())
}

fn replace(folder: &Path, name: &str, contents: &[u8]) -> io::Result<()> {
    stored::within_limit(contents.len(), MAX_FILE_MIB).map_err(|cause| about(name, cause))?;
    let mut draft = stored::draft_in(folder)?;
    draft.write_all(contents)?;
    draft.persist(folder.join(name))?;
    Ok(())
}

pub(super) fn read(folder: &Path) -> io::Result<Vec<Exported>> {
    let _turn = take_turn(folder, File::lock_shared);
    let json = read_file(folder, DESCRIPTION)?;
    let description: Description = stored::parse(&json, VERSION).map_err(|cause| about(DESCRIPTION, cause))?;
    if description.kernels.len() > MAX_KERNELS {
        return Err(damaged(DESCRIPTION, format!("it lists over {MAX_KERNELS} kernels")));
    }
    // Each file is read once, however often it is named.
    let mut cubins = HashMap::<String, (Arc<[u8]>, u32)>::new();
    let mut code_bytes = 0;
    let export = |Described { name, arch, digest, cubin: file, crc32, plan }| {
        if Path::new(&file).file_name() != Some(file.as_ref()) {
            return Err(damaged(DESCRIPTION, format!("{file:?} is not a file name")));
        }
        let (cubin, found) = match cubins.entry(file.clone()) {
            Entry::Occupied(entry) => entry.get().clone(),
            Entry::Vacant(entry) => {
                let cubin = read_file(folder, &file)?;
                entry.insert((cubin[..].into(), crc32fast::hash(&cubin))).clone()
            }
        };
        code_bytes += cubin.len();
        stored::within_limit(code_bytes, MAX_CODE_MIB)?;
        if found != crc32 {
            return Err(damaged(&file, "its checksum is wrong"));
        }
        plan.validate().map_err(|cause| damaged(DESCRIPTION, cause))?;
        let arch = arch.parse().map_err(|_| damaged(DESCRIPTION, format!("{arch:?} is no known architecture")))?;
        let digest = digest.parse().map_err(|cause| damaged(DESCRIPTION, cause))?;
        Ok(Exported { name, arch, digest, cubin, plan: Arc::new(plan) })
    };
    description.kernels.into_iter().map(export).collect()
}

fn read_file(folder: &Path, name: &str) -> io::Result<Vec<u8>> {
    stored::read(&folder.join(name), MAX_FILE_MIB).map_err(|cause| about(name, cause))
}

fn about(name: &str, cause: io::Error) -> io::Error {
    io::Error::other(format!("{name:?}: {cause}"))
}

fn damaged(name: &str, cause: impl std::fmt::Display) -> io::Error {
    io::Error::other(format!("{name:?} is damaged: {cause}"))
}
