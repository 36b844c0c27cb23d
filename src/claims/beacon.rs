//! How a claim reaches launches that have another default folder, as under systemd's `PrivateTmp`.
//!
//! Beside its file, a claim holds a *beacon* for each GPU: a read lock on one byte of /dev/null, which
//! every user can test from any mount namespace, and which ends with its last descriptor. The byte's
//! offset is all that it can say, so that has the GPU, the launch and its share packed into it.

use std::collections::BTreeSet;
use std::fs::File;
use std::ops::Range;
use std::time::{Duration, Instant};

use sha2::{Digest, Sha256};

use super::folder::{Folder, is_at_default};
use super::record::Name;
use crate::environment::RUN_ID;
use crate::gpu::GpuIdentity;
use crate::os::byte_locks;
use crate::select::{Booking, Bookings, Launch};

const COMMON_FILE: &str = "/dev/null";

// The fields of an offset, from its highest bits down. Other releases read them, so they are a stored format.
const GPU_BITS: u32 = 20;
const RUN_BITS: u32 = 16;
const GROUP_BITS: u32 = 12;
const SHARE_BITS: u32 = 14;
const MIB_PER_STEP_OF_SHARE: u64 = 64;

/// A beacon of one GPU. All but the share are hashes.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Beacon {
    run: u64,
    /// Of the ranks that share its GPUs. It is 0 for a launch that has no siblings.
    group: u64,
    /// It is 0 for the whole GPU.
    share: u64,
}

impl Beacon {
    fn of(booking: &Booking) -> Self {
        let group = (booking.sibling.as_ref()).map(|rank| hash(&rank.group, GROUP_BITS).max(1));
        let steps = (booking.memory_mib).map(|mib| mib.div_ceil(MIB_PER_STEP_OF_SHARE));
        Self {
            run: hash(&booking.run_id, RUN_BITS),
            group: group.unwrap_or(0),
            share: steps.map_or(0, |steps| steps.clamp(1, (1 << SHARE_BITS) - 1)),
        }
    }

    fn offset(self, gpu: &GpuIdentity) -> u64 {
        offsets_of(gpu).start + ((self.run << GROUP_BITS | self.group) << SHARE_BITS | self.share)
    }

    fn at(offset: u64) -> Self {
        let field = |shift: u32, bits: u32| offset >> shift & ((1 << bits) - 1);
        Self {
            run: field(GROUP_BITS + SHARE_BITS, RUN_BITS),
            group: field(SHARE_BITS, GROUP_BITS),
            share: field(0, SHARE_BITS),
        }
    }

    /// As a claim that may never end, since no waiter can watch for that.
    fn booking(self, gpu: &GpuIdentity) -> Booking {
        Booking {
            run_id: format!("unseen-{}", self.run),
            gpus: vec![gpu.clone()],
            memory_mib: (self.share > 0).then_some(self.share * MIB_PER_STEP_OF_SHARE),
            attached: true,
            is_unseen: true,
            ..Booking::default()
        }
    }
}

fn hash(text: &str, bits: u32) -> u64 {
    let [a, b, c, d, ..]: [u8; 32] = Sha256::digest(text).into();
    u64::from(u32::from_be_bytes([a, b, c, d]) >> (32 - bits))
}

fn offsets_of(gpu: &GpuIdentity) -> Range<u64> {
    let width = 1 << (RUN_BITS + GROUP_BITS + SHARE_BITS);
    let start = hash(gpu.as_str(), GPU_BITS) * width;
    start..start + width
}

fn beacons_on(gpu: &GpuIdentity, file: &File) -> BTreeSet<Beacon> {
    let offsets = byte_locks::locked_bytes(file, offsets_of(gpu));
    offsets.into_iter().map(Beacon::at).collect()
}

/// Whoever names a folder has said whom to share with.
pub(super) fn are_for(launch: &Launch) -> bool {
    is_at_default(&launch.env) && !launch.is_simulated()
}

/// The file that holds a claim's beacons. `None` where they cannot be had, which leaves the claim as good as ever.
pub(super) fn light(claim: &Booking) -> Option<File> {
    let file = File::open(COMMON_FILE).ok()?;
    for gpu in &claim.gpus {
        byte_locks::lock_byte(&file, Beacon::of(claim).offset(gpu)).ok()?;
    }
    Some(file)
}

/// Gives the keeper of a claim that has been withdrawn the time to notice.
pub(super) fn await_end(claim: &Booking, patience: Duration) {
    let (Ok(file), Some(gpu)) = (File::open(COMMON_FILE), claim.gpus.first()) else {
        return;
    };
    let started = Instant::now();
    while beacons_on(gpu, &file).contains(&Beacon::of(claim)) && started.elapsed() < patience {
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// The claims on `gpus` that are not in this launch's folder, and that could count against it.
/// `me` is its own booking, and `known` is what it has read in that folder.
pub fn unseen_claims(
    gpus: &[GpuIdentity],
    launch: &Launch,
    me: &Booking,
    known: &Bookings,
) -> Vec<Booking> {
    let Some(file) = are_for(launch)
        .then(|| File::open(COMMON_FILE).ok())
        .flatten()
    else {
        return Vec::new();
    };
    let own = Beacon::of(me);
    let known: BTreeSet<u64> = known.claims.iter().map(|it| Beacon::of(it).run).collect();
    let enclosing = launch.env.get(RUN_ID).map(|run_id| hash(&run_id, RUN_BITS));
    let mut unseen = Vec::new();
    for gpu in gpus {
        let mut beacons = beacons_on(gpu, &file);
        beacons.retain(|it| it.run != own.run && !known.contains(&it.run));
        // Inside an unseen claim, any of the others may be one that encloses that in its turn.
        if beacons.iter().any(|it| Some(it.run) == enclosing) {
            continue;
        }
        beacons.retain(|it| own.group == 0 || it.group != own.group);
        unseen.extend(beacons.into_iter().map(|beacon| (gpu, beacon)));
    }
    if !unseen.is_empty() {
        // A claim in this folder may be newer than the reading. It has its file for as long as its
        // beacons, so one that is lit both before and after a listing is in that listing.
        let listed = listed_runs(launch);
        unseen.retain(|(gpu, it)| !listed.contains(&it.run) && beacons_on(gpu, &file).contains(it));
    }
    let bookings = unseen.iter().map(|(gpu, beacon)| beacon.booking(gpu));
    bookings.collect()
}

fn listed_runs(launch: &Launch) -> BTreeSet<u64> {
    let folder = Folder::open(&launch.env, false).ok().flatten();
    let names = folder.and_then(|folder| folder.names().ok());
    let runs = names.iter().flatten().filter_map(|name| match name {
        Name::Claim(run_id) => Some(hash(run_id, RUN_BITS)),
        _ => None,
    });
    runs.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_offset_keeps_its_stored_form() {
        let claim = Booking {
            run_id: "2fa6f5d010c8".into(),
            memory_mib: Some(10_000),
            ..Booking::default()
        };
        let gpu: GpuIdentity = serde_json::from_str("\"GPU-0\"").unwrap();
        let offset = Beacon::of(&claim).offset(&gpu);
        assert_eq!(offset, 2_092_301_903_953_133_725);
        assert_eq!(Beacon::at(offset).booking(&gpu).memory_mib, Some(10_048));
    }
}
