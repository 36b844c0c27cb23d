//! Asking several cards at once. Waking one can take seconds, and they can be woken together.

use std::sync::Mutex;
use std::thread::{self, Scope};

const MOST_HELPERS: usize = 16;

/// Maps `items`, keeping their order. This thread does `meanwhile` first, and then joins in.
pub fn side_by_side<T: Send, R: Send>(
    items: Vec<T>,
    work: impl Fn(T) -> R + Sync,
    meanwhile: impl FnOnce(),
) -> Vec<R> {
    let helpers = if items.len() > 1 { MOST_HELPERS } else { 0 };
    let (queue, results) = (
        Mutex::new(items.into_iter().enumerate()),
        Mutex::new(Vec::new()),
    );
    let next = || queue.lock().ok()?.next();
    let drain = || {
        while let Some((at, item)) = next() {
            let result = work(item);
            let _ = results.lock().map(|mut results| results.push((at, result)));
        }
    };
    let has_work = || queue.lock().is_ok_and(|queue| queue.len() > 0);
    thread::scope(|scope| {
        recruit(scope, helpers, &has_work, &drain);
        meanwhile();
        drain();
    });
    let mut results = results.into_inner().unwrap_or_default();
    results.sort_by_key(|(at, _)| *at);
    results.into_iter().map(|(_, result)| result).collect()
}

/// Each helper starts the next only while work remains, so a quick driver costs few threads. Where threads are
/// rationed, those that did start do the work of the rest.
fn recruit<'scope>(
    scope: &'scope Scope<'scope, '_>,
    helpers: usize,
    has_work: &'scope (dyn Fn() -> bool + Sync),
    drain: &'scope (dyn Fn() + Sync),
) {
    if helpers > 0 && has_work() {
        let _ = thread::Builder::new().spawn_scoped(scope, move || {
            recruit(scope, helpers - 1, has_work, drain);
            drain();
        });
    }
}
