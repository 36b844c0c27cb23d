//! Values of `CUDA_VISIBLE_DEVICES` on eight cards, with what NVIDIA's libcuda and gpurun make of each.
//!
//! `cuda.rs` holds both columns against the real library. Plain `cargo test` holds gpurun's against the stand-in.

use crate::rig::{Run, uuid};

/// The cards that CUDA shows, in its order, and whether gpurun goes along.
pub enum Reading {
    /// CUDA reads every entry, and gpurun takes the same cards.
    Agreed(&'static [usize]),
    /// It is a usual way to ask for no GPU. CUDA shows none, and gpurun says so.
    NoGpu,
    /// CUDA drops something, so gpurun refuses with this cause.
    #[allow(dead_code, reason = "only the real library is asked for the cards")]
    Refused(&'static [usize], &'static str),
}

const NO_ID: &str = "is neither a GPU index nor a UUID";
const NO_MATCH: &str = "matches no GPU here";
const OUT_OF_RANGE: &str = "is out of range";
const REPEATED: &str = "names a GPU a second time";
const SPACE: &str = "has a space beside the UUID";
const MIXED: &str = "mixes indices and UUIDs";

/// In a mask, `<N>` stands for the whole UUID of card N. That of card 3 starts with `GPU-3f1c0003-8d3e`.
const MASKS: &[(&str, Reading)] = {
    use Reading::{Agreed, NoGpu, Refused};
    &[
        ("", NoGpu),
        ("-1", NoGpu),
        ("NoDevFiles", NoGpu),
        ("3,1", Agreed(&[3, 1])),
        ("4,", Agreed(&[4])),
        (" 4 , 2", Agreed(&[4, 2])),
        ("07,00", Agreed(&[7, 0])),
        ("+3", Agreed(&[3])),
        ("<3>,<1>", Agreed(&[3, 1])),
        ("<3>,", Agreed(&[3])),
        ("GPU-3", Agreed(&[3])),
        ("GPU-3f1c0003-8", Agreed(&[3])),
        ("GPU-3F1C0003-8D3E", Agreed(&[3])),
        ("GPU-3f1c00038d3e", Agreed(&[3])),
        ("GPU-3-f1c-", Agreed(&[3])),
        // An entry that names no card ends the list.
        ("4,-1,2", Refused(&[4], NO_ID)),
        ("4,-1,4", Refused(&[4], NO_ID)),
        ("4,x,2", Refused(&[4], NO_ID)),
        ("4,,2", Refused(&[4], NO_ID)),
        ("4,99,2", Refused(&[4], OUT_OF_RANGE)),
        ("010", Refused(&[], OUT_OF_RANGE)),
        (",4", Refused(&[], NO_ID)),
        (" ", Refused(&[], NO_ID)),
        ("all", Refused(&[], NO_ID)),
        ("\"1\"", Refused(&[], NO_ID)),
        ("[0, 1]", Refused(&[], NO_ID)),
        ("GPU-", Refused(&[], NO_ID)),
        ("GPU--3", Refused(&[], NO_ID)),
        ("gpu-3f1c", Refused(&[], NO_ID)),
        ("GPU-3e", Refused(&[], NO_MATCH)),
        ("GPU-3,GPU-ff,GPU-1", Refused(&[3], NO_MATCH)),
        ("GPU-ff,GPU-1", Refused(&[], NO_MATCH)),
        (" <3>", Refused(&[], SPACE)),
        ("GPU-3, GPU-1", Refused(&[3], SPACE)),
        // So does an entry of another kind than the first.
        ("GPU-3,2", Refused(&[3], MIXED)),
        ("2,GPU-3", Refused(&[2], MIXED)),
        // CUDA reads as much of an entry as looks like a number or a UUID.
        ("0-3", Refused(&[0], NO_ID)),
        ("1 2", Refused(&[1], NO_ID)),
        ("4abc,2x", Refused(&[4, 2], NO_ID)),
        ("0x1", Refused(&[0], NO_ID)),
        ("3f1c0003", Refused(&[3], NO_ID)),
        ("4294967297", Refused(&[1], NO_ID)),
        ("<3>junk", Refused(&[3], NO_MATCH)),
        ("<3>0", Refused(&[3], NO_MATCH)),
        ("GPU-3fzz", Refused(&[3], NO_MATCH)),
        // A repeat keeps CUDA from starting.
        ("4,4", Refused(&[], REPEATED)),
        ("4,2,04", Refused(&[], REPEATED)),
        ("GPU-3,<3>", Refused(&[], REPEATED)),
    ]
};

pub fn all() -> impl Iterator<Item = (String, &'static Reading)> {
    let spell_out = |mask: &str| {
        (0..8).fold(mask.to_owned(), |mask, card| {
            mask.replace(&format!("<{card}>"), &uuid(card))
        })
    };
    MASKS
        .iter()
        .map(move |(mask, reading)| (spell_out(mask), reading))
}

impl Reading {
    /// `run` is `gpurun -n all -- env` under the mask.
    #[track_caller]
    pub fn check(&self, mask: &str, run: Run) {
        match self {
            Self::Agreed(cards) => {
                let uuids: Vec<String> = cards.iter().map(|&card| uuid(card)).collect();
                run.has("GPURUN_UUIDS", Some(&uuids.join(",")))
            }
            Self::NoGpu => run.refuses(122, "leaves no GPU"),
            Self::Refused(_, cause) => run
                .refuses(125, &format!("\"{mask}\" is malformed"))
                .says(cause),
        };
    }
}
