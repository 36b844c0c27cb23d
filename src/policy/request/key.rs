//! What the declaration of a request key says, and the macro that turns the declarations into code.

use toml::de::DeValue;

use super::{Count, Request, VisibleAs, Wait};
use crate::gpu::Size;
use crate::text::Invalid;

/// One key of `Request`, for code that treats all keys alike.
pub struct Key {
    /// Its name in profiles and reports. The flag has dashes for the underscores.
    pub name: &'static str,
    /// False for a key that only a flag can give.
    pub in_profiles: bool,
    pub conflicts: &'static [Conflict],
    pub in_diff: Weight,
    /// See `Setting::CONFLICTING_VALUE`.
    pub(super) conflicting_value: Option<&'static str>,
    /// Sets the key from its value in a profile.
    pub read: fn(&mut Request, &DeValue) -> Result<(), Invalid>,
    pub(super) is_in_force: fn(&Request) -> bool,
    pub(super) unset: fn(&mut Request),
    /// Lays the key's value in the second request, the flags, over that in the first.
    pub(super) apply_flag: fn(&mut Request, &Request),
}

impl Key {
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
pub(super) trait Setting: Clone {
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
pub(super) type Reader<T> = fn(&DeValue) -> Result<T, Invalid>;

pub(super) fn read_into<T>(
    field: &mut Option<T>,
    reader: Option<Reader<T>>,
    value: &DeValue,
) -> Result<(), Invalid> {
    *field = reader.map(|read| read(value)).transpose()?;
    Ok(())
}

pub(super) fn apply_flag<T: Setting>(field: &mut Option<T>, flag: &Option<T>) {
    let both = field.take().into_iter().chain(flag.clone());
    *field = both.reduce(T::with_flag);
}

/// Declares `Request`, with an optional field for each key, and `REQUEST_KEYS`, with a `Key` for each.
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

        pub const REQUEST_KEYS: &[key::Key] = &[$(
            key::Key {
                name: stringify!($name),
                in_profiles: Option::<key::Reader<$type>>::is_some(&$reader),
                conflicts: &[$(key::Conflict::$conflict),*],
                in_diff: key::Weight::$weight,
                conflicting_value: <$type as key::Setting>::CONFLICTING_VALUE,
                read: |request, value| key::read_into(&mut request.$name, $reader, value),
                is_in_force: |request| request.$name.as_ref().is_some_and(key::Setting::is_in_force),
                unset: |request| request.$name = None,
                apply_flag: |request, flags| key::apply_flag(&mut request.$name, &flags.$name),
            }
        ),*];
    };
}

pub(super) use request_keys;
