//! How much a launch asks for, and how: the request keys, what they mean, and how flags combine
//! with a profile.
//!
//! Each key is declared here once, and from that follow its field in `Request` and in reports, its
//! profile key, its flag, its help and its entries in the man pages. A declaration has:
//! - a comment, whose first paragraph is the line in `--help`, and all of which is in the man pages
//! - clap's settings for the flag
//! - `in_profile`: the function that reads its TOML value, or `None` for a key that is only a flag
//! - `conflicts`: each `Conflict` that it takes part in
//! - `in_diff`: whether `report diff` counts a change in it as a `Difference` or a `Note`
//!
//! docs/architecture.md says how to regenerate the man pages after a change.

use clap::Arg;
use strum::VariantArray;
use toml::de::DeValue;

use super::syntax::{boolean, list, name, parsed, scalar};
use super::values::{
    Count, VisibleAs, Wait, parse_bool, parse_gpus_per_rank, parse_visible_as, parse_workers,
};
use super::{ProgramPattern, Rules};
use crate::gpu::{DeviceId, Size};
use crate::text::{Invalid, json};

/// Declares `Request`, with an optional field for each key, and `REQUEST_KEYS`, with a `RequestKey` for each.
macro_rules! request_keys {
    ($(
        $(#[$attribute:meta])*
        $name:ident: $type:ty {
            in_profile: $reader:expr,
            conflicts: [$($conflict:ident),*],
            in_diff: $weight:ident
        }
    )*) => {
        /// How much a launch asks for, and how. A key that was not given is left out.
        #[serde_with::skip_serializing_none]
        #[derive(Clone, Debug, Default, PartialEq)]
        #[derive(clap::Args, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        pub struct Request {
            $(
                $(#[$attribute])*
                #[arg(long)]
                pub $name: Option<$type>,
            )*
        }

        pub const REQUEST_KEYS: &[RequestKey] = &[$(
            RequestKey {
                name: stringify!($name),
                in_profiles: Option::<Reader<$type>>::is_some(&$reader),
                conflicts: &[$(Conflict::$conflict),*],
                in_diff: Weight::$weight,
                conflicting_value: <$type as Setting>::CONFLICTING_VALUE,
                read: |request, value| read_into(&mut request.$name, $reader, value),
                is_set: |request| request.$name.is_some(),
                is_in_force: |request| request.$name.as_ref().is_some_and(Setting::is_in_force),
                unset: |request| request.$name = None,
                apply_flag: |request, flags| apply_flag(&mut request.$name, &flags.$name),
            }
        ),*];
    };
}

// The headings of `--help`.
pub const WHICH_GPUS: &str = "Which GPUs";
const HOW_MUCH: &str = "How much";
pub const COMMAND_GETS: &str = "What the command gets";
const RARELY_NEEDED: &str = "Rarely needed";
const THE_RECORD: &str = "Report";

request_keys! {
    /// How many GPUs: N, MIN-MAX (as many as are free) or all [default: 1, and in a scheduler job all]
    #[arg(short = 'n', value_name = "COUNT", help_heading = HOW_MUCH)]
    gpus: Count { in_profile: Some(parsed), conflicts: [HowMany, HowManyEach], in_diff: Difference }

    /// Take exactly these, in this order: driver index, UUID or its prefix, or PCI address
    ///
    /// A MIG instance is also CARD:N.
    #[arg(short, value_name = "ID,...", value_delimiter = ',', help_heading = WHICH_GPUS)]
    device: Vec<DeviceId> { in_profile: None, conflicts: [HowMany, HowManyEach], in_diff: Note }

    /// Need SIZE on each GPU (such as 10GiB), and share it with whatever else fits
    #[arg(value_name = "SIZE", help_heading = HOW_MUCH)]
    memory: Size { in_profile: Some(parsed), conflicts: [Sharing], in_diff: Difference }

    /// Take the fewest unclaimed GPUs whose free memory adds up to SIZE; 0 takes them all
    #[arg(value_name = "SIZE", help_heading = RARELY_NEEDED)]
    combined_memory: Size {
        in_profile: Some(parsed),
        conflicts: [HowMany, HowManyEach, Sharing, WhoChooses, Room],
        in_diff: Difference
    }

    /// Take the GPU with the most free memory, whatever runs or is claimed there
    #[arg(switch(), help_heading = HOW_MUCH)]
    allow_busy: bool { in_profile: Some(boolean), conflicts: [Sharing, Room], in_diff: Difference }

    /// Take the fullest GPU that fits, rather than the emptiest
    #[arg(switch(), help_heading = HOW_MUCH)]
    pack: bool { in_profile: Some(boolean), conflicts: [Room], in_diff: Note }

    /// Queue until GPUs are free; --wait=30m sets a limit
    ///
    /// The user who holds the fewest GPUs goes first, and then the first to come. In place of a
    /// TIME, true means no limit.
    #[arg(true_if_bare(), value_name = "TIME", help_heading = HOW_MUCH)]
    wait: Wait { in_profile: Some(parsed), conflicts: [], in_diff: Note }

    /// Give each rank of srun, mpirun or torchrun one GPU
    ///
    /// A rank takes the qualifying GPU at its local rank modulo their count. It never waits.
    #[arg(switch(), help_heading = HOW_MUCH)]
    per_rank: bool { in_profile: Some(boolean), conflicts: [HowMany], in_diff: Difference }

    /// As --per-rank, with N consecutive GPUs for each rank
    #[arg(value_name = "N", value_parser = parse_gpus_per_rank, help_heading = HOW_MUCH)]
    gpus_per_rank: usize { in_profile: Some(gpus_per_rank), conflicts: [HowManyEach], in_diff: Difference }

    /// Pin the command to the CPUs nearest its GPUs
    ///
    /// It stays within the inherited CPU set.
    #[arg(switch(), help_heading = COMMAND_GETS)]
    bind_cpus: bool { in_profile: Some(boolean), conflicts: [], in_diff: Difference }

    /// How the masks name the GPUs: auto, index, uuid, or keep them as they are [default: auto]
    ///
    /// auto gives indices unless they could mislead; index and keep then refuse. keep changes no
    /// mask, and verifies every GPU that the command will see.
    #[arg(value_name = "HOW", value_parser = parse_visible_as, help_heading = COMMAND_GETS)]
    visible_as: VisibleAs { in_profile: Some(visible_as), conflicts: [WhoChooses], in_diff: Note }

    /// With no GPU hardware, or none granted, run on mps or cpu
    ///
    /// The flag cannot be added to a profile that has rules.
    #[arg(switch(), help_heading = HOW_MUCH)]
    fallback: bool { in_profile: Some(boolean), conflicts: [], in_diff: Difference }

    /// The length of GPURUN_DEVICES [default: one entry a GPU]
    #[arg(value_name = "N", value_parser = parse_workers, help_heading = RARELY_NEEDED)]
    workers: usize { in_profile: Some(workers), conflicts: [], in_diff: Difference }

    /// Keep this back from GPURUN_MAX_MEMORY on each GPU [default: 2GiB]
    #[arg(value_name = "SIZE", help_heading = RARELY_NEEDED)]
    headroom: Size { in_profile: Some(parsed), conflicts: [], in_diff: Difference }

    /// Keep this much more back on the first GPU [default: 3GiB]
    #[arg(value_name = "SIZE", help_heading = RARELY_NEEDED)]
    first_gpu_headroom: Size { in_profile: Some(parsed), conflicts: [], in_diff: Difference }

    /// These programs do not make a GPU busy; * is the only wildcard
    ///
    /// A NAME is a program's file name. The lists of the profile and of each use of the flag add up.
    #[arg(value_name = "NAME,...", value_delimiter = ',', help_heading = HOW_MUCH)]
    ignore_processes: Vec<ProgramPattern> { in_profile: Some(programs), conflicts: [], in_diff: Note }

    /// Start the command only if the CUDA driver shows exactly the chosen GPUs
    #[arg(switch(), help_heading = COMMAND_GETS)]
    check_cuda: bool { in_profile: Some(boolean), conflicts: [], in_diff: Note }

    /// Keep the command, and all that it starts, from opening any other GPU
    ///
    /// Its GPUs are then numbered from 0. It needs no root, and stops setuid programs such as sudo.
    #[arg(switch(), help_heading = COMMAND_GETS)]
    confine: bool { in_profile: Some(boolean), conflicts: [], in_diff: Note }

    /// Stay as the command's parent, and add to the report how it ended and what it used
    ///
    /// Signals, the terminal and the exit status pass through. It needs Linux.
    #[arg(switch(), help_heading = THE_RECORD)]
    watch: bool { in_profile: Some(boolean), conflicts: [], in_diff: Note }

    /// When the command ends, end the processes that it left behind; implies --watch
    ///
    /// They get SIGTERM, and after ten seconds SIGKILL. The claim is kept until they are gone.
    #[arg(switch(), help_heading = COMMAND_GETS)]
    clean_up: bool { in_profile: Some(boolean), conflicts: [], in_diff: Note }

    /// Add the git commit, the Python packages and the host's CPU to the report
    ///
    /// It never stops a launch: what cannot be known is null.
    #[arg(switch(), help_heading = THE_RECORD)]
    provenance: bool { in_profile: Some(boolean), conflicts: [], in_diff: Note }
}

fn visible_as(value: &DeValue) -> Result<VisibleAs, Invalid> {
    parse_visible_as(&scalar(value)?)
}

fn workers(value: &DeValue) -> Result<usize, Invalid> {
    parse_workers(&scalar(value)?)
}

fn gpus_per_rank(value: &DeValue) -> Result<usize, Invalid> {
    parse_gpus_per_rank(&scalar(value)?)
}

fn programs(value: &DeValue) -> Result<Vec<ProgramPattern>, Invalid> {
    list(value, name)
}

/// Settings that several flags share. `#[arg(switch())]` calls the method of that name.
trait FlagShape {
    /// `--flag` means `--flag=true`. A value needs its equals sign, or `--wait python` would take
    /// the command for one.
    fn true_if_bare(self) -> Self;

    /// A boolean flag, which `--flag=false` turns off again.
    fn switch(self) -> Self;
}

impl FlagShape for Arg {
    fn true_if_bare(self) -> Self {
        self.num_args(0..=1)
            .require_equals(true)
            .default_missing_value("true")
    }

    fn switch(self) -> Self {
        self.true_if_bare()
            .value_name("BOOL")
            .value_parser(parse_bool)
    }
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum RequestError {
    #[error("--{} and --{} conflict; give one of them", .0.replace('_', "-"), .1.replace('_', "-"))]
    Conflict(String, String),
    #[error("the profile has single_gpu_per_process = true, but {0} can ask for more than one GPU")]
    MoreThanOne(String),
    #[error("--device names GPU {0} twice")]
    RepeatedDevice(String),
    #[error(
        "--fallback would run without the hardware that {wanted} demands\n\
         drop the flag, or put fallback = true in a profile of your own"
    )]
    FallbackWithRules { wanted: String },
    #[error(
        "--per-rank needs a local rank, but {0}\n\
         start gpurun under srun, mpirun or torchrun, as in: srun gpurun --per-rank -- python train.py"
    )]
    NoRank(String),
}

/// Who else may be on a GPU that the launch takes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sharing {
    Nobody,
    /// Whatever leaves this much memory.
    Beside(Size),
    /// Processes, but no claims.
    Unclaimed,
    Anybody,
}

impl Request {
    pub fn sharing(&self) -> Sharing {
        if let Some(size) = self.memory {
            Sharing::Beside(size)
        } else if self.combined_memory.is_some() {
            Sharing::Unclaimed
        } else if self.allow_busy == Some(true) {
            Sharing::Anybody
        } else {
            Sharing::Nobody
        }
    }

    pub fn per_rank(&self) -> bool {
        self.per_rank == Some(true) || self.gpus_per_rank.is_some()
    }

    pub fn confines(&self) -> bool {
        self.confine == Some(true)
    }

    pub fn watches(&self) -> bool {
        self.watch == Some(true) || self.clean_up == Some(true)
    }

    pub fn visible_as(&self) -> VisibleAs {
        self.visible_as.unwrap_or(VisibleAs::Auto)
    }

    /// How long to queue. A rank never waits, because that would leave its siblings hanging in their first collective.
    pub fn wait(&self) -> Wait {
        self.wait.filter(|_| !self.per_rank()).unwrap_or(Wait::No)
    }

    /// One key and its value, for a person to read: `watch = true`.
    pub fn line(&self, key: &str) -> String {
        format!("{key} = {}", json::bare(&json::tree(self)[key]))
    }

    /// Whether gpurun, rather than the request, decides which GPUs go together.
    pub fn picks_several(&self) -> bool {
        self.combined_memory.is_some() || matches!(self.gpus, Some(Count::Between(_, 2..)))
    }

    /// The keys of this request that are in force and take part in `conflict`.
    fn keys_in_force(&self, conflict: Conflict) -> impl Iterator<Item = &'static RequestKey> {
        REQUEST_KEYS
            .iter()
            .filter(move |key| key.conflicts.contains(&conflict) && (key.is_in_force)(self))
    }

    /// The names of two keys that cannot be in force together, if this request has such a pair.
    pub(super) fn conflict(&self) -> Option<(String, String)> {
        Conflict::VARIANTS.iter().find_map(|&conflict| {
            let mut names = self
                .keys_in_force(conflict)
                .map(RequestKey::name_in_conflict);
            names.next().zip(names.next())
        })
    }

    /// Lays the flags over a profile's request. A flag also removes the keys that conflict with it.
    pub(super) fn overridden_by(mut self, flags: Self) -> Result<Self, RequestError> {
        if let Some((first, second)) = flags.conflict() {
            return Err(RequestError::Conflict(first, second));
        }
        for key in REQUEST_KEYS {
            let has_rival_flag = key
                .conflicts
                .iter()
                .any(|&conflict| flags.keys_in_force(conflict).next().is_some());
            if has_rival_flag && (key.is_in_force)(&self) {
                (key.unset)(&mut self);
            }
            (key.apply_flag)(&mut self, &flags);
        }
        Ok(self)
    }

    /// Fails if the request could take more GPUs than the rules allow.
    pub(super) fn check_against(&self, rules: &Rules) -> Result<(), RequestError> {
        match self.key_asking_for_several() {
            Some(key) if rules.single_gpu_per_process => Err(RequestError::MoreThanOne(key)),
            _ => Ok(()),
        }
    }

    /// The key that could take more than one GPU, as a message quotes it.
    fn key_asking_for_several(&self) -> Option<String> {
        if let Some(count) = self.gpus.filter(|&count| count != Count::ONE) {
            Some(format!("gpus = {count}"))
        } else if let Some(count @ 2..) = self.gpus_per_rank {
            Some(format!("gpus_per_rank = {count}"))
        } else if let Some(size) = self.combined_memory {
            Some(format!("combined_memory = {size}"))
        } else {
            let ids = self.device.as_ref().filter(|ids| ids.len() > 1)?;
            Some(format!("--device with {} ids", ids.len()))
        }
    }
}

/// One key of `Request`, for code that treats all keys alike.
pub struct RequestKey {
    /// Its name in profiles and reports. The flag has dashes for the underscores.
    pub name: &'static str,
    /// False for a key that only a flag can give.
    pub in_profiles: bool,
    pub conflicts: &'static [Conflict],
    pub in_diff: Weight,
    /// See `Setting::CONFLICTING_VALUE`.
    conflicting_value: Option<&'static str>,
    /// Sets the key from its value in a profile.
    pub read: fn(&mut Request, &DeValue) -> Result<(), Invalid>,
    pub is_set: fn(&Request) -> bool,
    is_in_force: fn(&Request) -> bool,
    unset: fn(&mut Request),
    /// Lays the key's value in the second request, the flags, over that in the first.
    pub(super) apply_flag: fn(&mut Request, &Request),
}

impl RequestKey {
    /// How a message about a conflict names it: "gpus", or "visible_as=keep".
    pub fn name_in_conflict(&self) -> String {
        match self.conflicting_value {
            Some(value) => format!("{}={value}", self.name),
            None => self.name.into(),
        }
    }
}

/// A question that several keys answer. Of those keys, at most one may be in force.
#[derive(Clone, Copy, PartialEq, strum::VariantArray)]
pub enum Conflict {
    /// How many GPUs does the launch take?
    HowMany,
    /// The same question, apart so that `per_rank` may stand beside `gpus_per_rank`.
    HowManyEach,
    /// Who else may be on them?
    Sharing,
    /// Does gpurun choose the set of GPUs, or do the inherited masks stay as they are?
    WhoChooses,
    /// Is the GPU with the most room the best, or that with the least?
    Room,
}

/// What `report diff` makes of a value that two runs do not share.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Weight {
    /// It could change results, so the exit status is 1.
    Difference,
    /// It tells the runs apart, and should not change results.
    Note,
}

/// The type of a key's value.
trait Setting: Clone {
    /// The one value that can conflict with other keys, where a message has to name it.
    const CONFLICTING_VALUE: Option<&str> = None;

    /// Whether this value can conflict with other keys. `allow_busy = false` cannot.
    fn is_in_force(&self) -> bool {
        true
    }

    /// The value when a profile has `self` and the command line has `flag`.
    fn with_flag(self, flag: Self) -> Self {
        flag
    }
}

impl Setting for Count {}
impl Setting for Size {}
impl Setting for Wait {}
impl Setting for usize {}

impl Setting for bool {
    fn is_in_force(&self) -> bool {
        *self
    }
}

impl Setting for VisibleAs {
    const CONFLICTING_VALUE: Option<&str> = Some("keep");

    fn is_in_force(&self) -> bool {
        *self == Self::Keep
    }
}

/// Lists add up: first the profile's entries, then the flag's.
impl<T: Clone> Setting for Vec<T> {
    fn with_flag(self, flag: Self) -> Self {
        [self, flag].concat()
    }
}

/// Reads a key's value from a profile.
type Reader<T> = fn(&DeValue) -> Result<T, Invalid>;

fn read_into<T>(
    field: &mut Option<T>,
    reader: Option<Reader<T>>,
    value: &DeValue,
) -> Result<(), Invalid> {
    *field = reader.map(|read| read(value)).transpose()?;
    Ok(())
}

fn apply_flag<T: Setting>(field: &mut Option<T>, flag: &Option<T>) {
    let both = field.take().into_iter().chain(flag.clone());
    *field = both.reduce(T::with_flag);
}
