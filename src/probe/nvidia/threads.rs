//! Making calls to the driver at the same time.

use std::thread;

/// Runs two things at once or, where threads are rationed, in turn.
pub fn both<A, B: Send>(here: impl FnOnce() -> A, beside: impl Fn() -> B + Sync) -> (A, B) {
    thread::scope(|scope| {
        let helper = thread::Builder::new().spawn_scoped(scope, &beside);
        let first = here();
        let second = helper.ok().and_then(|helper| helper.join().ok());
        (first, second.unwrap_or_else(&beside))
    })
}
