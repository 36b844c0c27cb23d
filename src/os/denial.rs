//! Making the kernel refuse certain files to this process, and to all that it starts, without root.
//!
//! Neither way can be undone, and a namespace can fail half made. So try one in a child first.

use std::error::Error;
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use landlock::{
    AccessFs, CompatLevel, Compatible, PathBeneath, PathFd, Ruleset, RulesetAttr, RulesetCreated,
    RulesetCreatedAttr,
};
use nix::libc::O_PATH;
use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};
use nix::unistd::{getegid, geteuid};

use super::{describe, shown};

/// It is immutable, so opening it for writing gives EPERM, as a device cgroup does.
const COVER: &str = "/proc/self/ns/uts";

/// Covers each file in a mount namespace of its own. The error says which step failed.
pub fn by_namespace(files: &[PathBuf]) -> Result<(), String> {
    // In a user namespace root would lose its rights over other users' files, so it first does without.
    if !geteuid().is_root() || unshare(CloneFlags::CLONE_NEWNS).is_err() {
        enter_user_namespace()?;
    }
    // The covers must not spread to the host, while its automounts must still arrive here.
    let slaves = MsFlags::MS_REC | MsFlags::MS_SLAVE;
    mount(None::<&str>, "/", None::<&str>, slaves, None::<&str>)
        .map_err(|errno| format!("mounting is not allowed in it: {}", errno.desc()))?;
    for file in files {
        cover(file)
            .map_err(|error| format!("cannot cover {}: {}", shown(file), describe(&error)))?;
    }
    Ok(())
}

fn enter_user_namespace() -> Result<(), String> {
    let (user, group) = (geteuid(), getegid());
    unshare(CloneFlags::CLONE_NEWUSER | CloneFlags::CLONE_NEWNS)
        .map_err(|errno| format!("none can be made: {}", errno.desc()))?;
    for (name, text) in [
        ("setgroups", "deny".to_owned()),
        ("uid_map", format!("{user} {user} 1")),
        ("gid_map", format!("{group} {group} 1")),
    ] {
        fs::write(format!("/proc/self/{name}"), text)
            .map_err(|error| format!("cannot write its {name}: {}", describe(&error)))?;
    }
    Ok(())
}

fn cover(path: &Path) -> std::io::Result<()> {
    // This finds the file, through any link, and does not open the device.
    let file = File::options().read(true).custom_flags(O_PATH).open(path)?;
    let target = format!("/proc/self/fd/{}", file.as_raw_fd());
    mount(
        Some(COVER),
        &*target,
        None::<&str>,
        MsFlags::MS_BIND,
        None::<&str>,
    )?;
    Ok(())
}

/// Refuses to open each file for writing, with EACCES.
pub fn by_landlock(files: &[PathBuf]) -> Result<(), String> {
    // Without `Refer`, which came with Linux 5.19, no file could be moved to another folder.
    let ruleset = Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .handle_access(AccessFs::WriteFile | AccessFs::Refer)
        .and_then(Ruleset::create)
        .map_err(|_| "it is missing, turned off, or older than Linux 5.19")?;
    restrict(ruleset, files).map_err(|error| error.to_string())
}

fn restrict(mut ruleset: RulesetCreated, files: &[PathBuf]) -> Result<(), Box<dyn Error>> {
    let denied: Vec<PathBuf> = (files.iter().map(fs::canonicalize)).collect::<Result<_, _>>()?;
    let root = Path::new("/");
    (&mut ruleset).add_rule(PathBeneath::new(PathFd::new(root)?, AccessFs::Refer))?;
    allow_all_but(&denied, root, &mut ruleset)?;
    ruleset.restrict_self()?;
    Ok(())
}

/// Landlock can only allow. So this allows every sibling on the way down to a denied file.
fn allow_all_but(
    denied: &[PathBuf],
    folder: &Path,
    ruleset: &mut RulesetCreated,
) -> std::io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let path = entry.path();
        // A rule that is made through a link such as /dev/char/195:1 would allow the file behind it.
        if entry.file_type()?.is_symlink() || denied.contains(&path) {
            continue;
        }
        if denied.iter().any(|file| file.starts_with(&path)) {
            allow_all_but(denied, &path, ruleset)?;
        } else if let Ok(sibling) = PathFd::new(&path) {
            // Some files take no rule, such as the covers of an outer namespace.
            let _ = ruleset.add_rule(PathBeneath::new(sibling, AccessFs::WriteFile));
        }
    }
    Ok(())
}
