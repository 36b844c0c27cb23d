//! Changing many of this process's variables at once. `setenv` searches the whole list for each.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_char};
use std::os::unix::ffi::OsStrExt;
use std::ptr;

use crate::environment::Changes;

unsafe extern "C" {
    static mut environ: *const *const c_char;
}

/// Runs `work` with the variables changed, and then puts them back. The process must have one thread.
pub(super) fn with_changes<T>(changes: &Changes, work: impl FnOnce() -> T) -> T {
    let entries = changed(&own_entries(), changes);
    let mut list: Vec<*const c_char> = entries.iter().map(|entry| entry.as_ptr()).collect();
    list.push(ptr::null());
    // SAFETY: no other thread reads the list, and the new one outlives its use.
    unsafe {
        let before = environ;
        environ = list.as_ptr();
        let result = work();
        environ = before;
        result
    }
}

/// Unlike `std::env::vars_os`, this has the entries with no equals sign too, which `env` passes on.
fn own_entries() -> Vec<&'static CStr> {
    let mut entries = Vec::new();
    // SAFETY: the list is null, or C strings up to a null pointer, and nothing changes it meanwhile.
    unsafe {
        let mut next = environ;
        while !next.is_null() && !(*next).is_null() {
            entries.push(CStr::from_ptr(*next));
            next = next.add(1);
        }
    }
    entries
}

/// As with `setenv`, a variable keeps its place and new ones go last. A changed variable has only
/// one entry, since a stale second one would win in any program that reads the list from its end.
fn changed(inherited: &[&CStr], changes: &Changes) -> Vec<CString> {
    let mut unplaced: BTreeMap<&[u8], Option<CString>> = BTreeMap::new();
    for (name, value) in changes.iter() {
        let entry = value.map(|value| [name.as_bytes(), b"=", value.as_bytes()].concat());
        // A profile with a NUL in a variable has been refused.
        unplaced.insert(
            name.as_bytes(),
            entry.and_then(|entry| CString::new(entry).ok()),
        );
    }
    let mut entries = Vec::new();
    for &entry in inherited {
        match name_of(entry).and_then(|name| unplaced.get_mut(name)) {
            Some(replacement) => entries.extend(replacement.take()),
            None => entries.push(entry.into()),
        }
    }
    for (name, _) in changes.iter() {
        entries.extend(unplaced.remove(name.as_bytes()).flatten());
    }
    entries
}

fn name_of(entry: &CStr) -> Option<&[u8]> {
    let bytes = entry.to_bytes();
    Some(&bytes[..bytes.iter().position(|&byte| byte == b'=')?])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_not_changed_stays_as_it_was() {
        let mut changes = Changes::default();
        changes.set("Z", "new");
        changes.set("A", "a=b");
        changes.set("C", "");
        changes.put("B", None);
        let inherited = [c"A=1", c"B=1", c"B", c"K=1", c"A=2", c"B=2", c"K=2"];
        let expected = [c"A=a=b", c"B", c"K=1", c"K=2", c"Z=new", c"C="];
        assert_eq!(changed(&inherited, &changes), expected.map(CString::from));
    }
}
