//! Read locks on single bytes of a file. They belong to the open file, so they pass through fork and
//! exec. Only Linux has them.

use std::fs::File;
use std::ops::Range;

use nix::errno::Errno;
use nix::libc;

#[derive(Clone, Copy)]
enum Command {
    Lock,
    Unlock,
    /// Finds one lock in a range, in no particular order.
    Test,
}

pub fn lock_byte(file: &File, offset: u64) -> Result<(), Errno> {
    call(file, Command::Lock, offset..offset + 1).map(drop)
}

/// Also for every other process that has this open file.
pub fn unlock_all(file: &File) {
    // A length of 0 reaches past any end.
    let _ = call(file, Command::Unlock, 0..0);
}

/// The bytes in `range` that others have locked one by one.
pub fn locked_bytes(file: &File, range: Range<u64>) -> Vec<u64> {
    let mut found = Vec::new();
    let mut unsearched = vec![range];
    while let Some(range) = unsearched.pop() {
        // A longer lock is some other program's, and hides whatever is under it.
        if !range.is_empty()
            && let Ok(lock) = call(file, Command::Test, range.clone())
            && lock.l_type != libc::F_UNLCK as libc::c_short
            && lock.l_len == 1
        {
            let offset = lock.l_start as u64;
            found.push(offset);
            unsearched.extend([range.start..offset, offset + 1..range.end]);
        }
    }
    found
}

#[cfg(target_os = "linux")]
fn call(file: &File, command: Command, range: Range<u64>) -> Result<libc::flock, Errno> {
    use nix::fcntl::{FcntlArg, fcntl};

    let kind = match command {
        Command::Lock => libc::F_RDLCK,
        Command::Unlock => libc::F_UNLCK,
        // A write lock is what every other lock would be in the way of.
        Command::Test => libc::F_WRLCK,
    };
    let mut lock = libc::flock {
        l_type: kind as libc::c_short,
        l_whence: libc::SEEK_SET as libc::c_short,
        l_start: range.start as libc::off_t,
        l_len: (range.end - range.start) as libc::off_t,
        l_pid: 0,
    };
    match command {
        Command::Lock | Command::Unlock => fcntl(file, FcntlArg::F_OFD_SETLK(&lock))?,
        Command::Test => fcntl(file, FcntlArg::F_OFD_GETLK(&mut lock))?,
    };
    Ok(lock)
}

#[cfg(not(target_os = "linux"))]
fn call(_: &File, _: Command, _: Range<u64>) -> Result<libc::flock, Errno> {
    Err(Errno::ENOSYS)
}
