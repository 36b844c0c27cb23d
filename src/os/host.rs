//! Who, where and when.

use std::sync::OnceLock;
use std::time::{SystemTime, UNIX_EPOCH};

use nix::sys::utsname::uname;
use nix::unistd::{User, getpid, getuid};

pub fn name() -> Option<String> {
    Some(uname().ok()?.nodename().to_string_lossy().into())
}

pub fn kernel_release() -> Option<String> {
    Some(uname().ok()?.release().to_string_lossy().into())
}

/// `None` for a uid with no account, as in many containers.
pub fn user_name() -> Option<&'static str> {
    static NAME: OnceLock<Option<String>> = OnceLock::new();
    NAME.get_or_init(|| {
        User::from_uid(getuid())
            .ok()
            .flatten()
            .map(|user| user.name)
    })
    .as_deref()
}

/// "ana", or "uid 1234" where there is no account.
pub fn user_or_uid() -> String {
    user_name().map_or_else(|| format!("uid {}", getuid()), String::from)
}

pub fn unix_time() -> u64 {
    SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap_or_default()
        .as_secs()
}

pub fn timestamp() -> String {
    humantime::format_rfc3339_millis(SystemTime::now().max(UNIX_EPOCH)).to_string()
}

pub fn new_run_id() -> String {
    let mut bytes = [0; 16];
    if getrandom::fill(&mut bytes).is_err() {
        // In a sandbox with no randomness, the clock and the pid still tell this host's launches apart.
        let nanoseconds = SystemTime::now()
            .duration_since(UNIX_EPOCH)
            .unwrap_or_default()
            .as_nanos();
        bytes = (nanoseconds << 24 | getpid().as_raw() as u128).to_le_bytes();
    }
    hex::encode(bytes)
}
