//! What can announce a secret, and whether the value that follows is one.

use super::name::{Suspicion, suspicion};
use super::shape::{is_plain_setting, looks_random};

/// Flags that take `user:password` in curl and its like.
const USER_FLAGS: &[&str] = &["-u", "-U", "--user", "--proxy-user"];
/// Programs whose `login` takes the key itself as an argument.
const LOGS_IN_BY_KEY: &[&str] = &["wandb", "swanlab"];

#[derive(Clone, Copy)]
pub enum Cue {
    /// The name of a flag, variable or key.
    Name(Suspicion),
    /// One of `USER_FLAGS`.
    UserAndPassword,
    /// A `login` subcommand. It bears on each argument that follows.
    Login { takes_key: bool },
}

impl Cue {
    pub fn of_name(name: &str) -> Option<Self> {
        if USER_FLAGS.contains(&name) {
            Some(Self::UserAndPassword)
        } else {
            suspicion(name).map(Self::Name)
        }
    }

    /// The cue of a word that is a flag whose value is the next word.
    pub fn of_flag(word: &str) -> Option<Self> {
        let is_flag = word.starts_with('-') && !word.contains(['=', ' ']);
        // A flag that turns something off, such as `--no-auth`, takes no value.
        if is_flag && !word.starts_with("--no-") {
            Self::of_name(word)
        } else {
            None
        }
    }

    /// The cue of two words in a row, such as `wandb login`.
    pub fn of_subcommand(program: &str, word: &str) -> Option<Self> {
        let file_name = program.rsplit('/').next()?;
        let takes_key = LOGS_IN_BY_KEY.contains(&file_name);
        (word == "login").then_some(Self::Login { takes_key })
    }

    /// Where in `value` the secret starts, if it has one. It runs to the value's end.
    pub fn secret_start(self, value: &str) -> Option<usize> {
        let is_secret = match self {
            _ if value.is_empty() => false,
            Self::Name(Suspicion::Certain) => true,
            Self::Name(Suspicion::Likely) => !is_plain_setting(value),
            Self::Name(Suspicion::Possible) => looks_random(value),
            Self::UserAndPassword => return password_start(value),
            // Flags and servers are not keys.
            Self::Login { .. } if value.starts_with('-') || value.contains("://") => false,
            Self::Login { takes_key } => takes_key || (looks_random(value) && !value.contains('.')),
        };
        is_secret.then_some(0)
    }
}

/// `-u` means other things too: `docker run -u 1000:1000`, `python -u /a/b:c` and `-u http://host`.
fn password_start(value: &str) -> Option<usize> {
    let (user, password) = value.split_once(':')?;
    let is_user = user.parse::<u32>().is_err() && !user.contains('/');
    let is_password = !password.is_empty() && !password.starts_with("//");
    (is_user && is_password).then_some(user.len() + 1)
}
