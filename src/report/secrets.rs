//! Finding credentials in command lines and other text. Reports get shared and published, so they
//! have `***` where the command has the real value.
//!
//! A value is masked only on evidence: a `Cue` before it, such as the name `--password`, a shape that
//! only credentials have, or a variable with a secret's name that holds the same. Everything else is
//! kept, because it is the record of the experiment.

use std::cmp::Reverse;
use std::ops::Range;
use std::sync::LazyLock;

use super::Text;

const MASK: &str = "***";

/// A program and its arguments, with their secrets masked.
pub fn mask_command(command: &[Text]) -> Vec<Text> {
    let mut masked = Vec::new();
    let (mut second_last, mut previous) = ("", "");
    let mut login = None;
    // The flag whose value the previous word was, if that was a secret.
    let mut secret_flag = None;
    for argument in command {
        let word = argument.as_str();
        let flag =
            Cue::of_flag(previous).or(secret_flag.filter(|_| is_another_key(previous, word)));
        let cue = flag
            .or(login)
            .or_else(|| Cue::of_pair(second_last, previous, word));
        let start = cue.and_then(|cue| cue.secret_start(word));
        let start = start.filter(|_| !word.starts_with("--"));
        let text = match start {
            Some(start) => masked_from(word, start),
            None if introduces_script(previous) => mask_text(word),
            None => mask_argument(word),
        };
        masked.push(argument.clone().masked_as(text));
        login = login.or(Cue::of_subcommand(previous, word));
        secret_flag = flag.filter(|_| start == Some(0));
        (second_last, previous) = (previous, word);
    }
    masked
}

/// The value of the variable or label called `name`.
pub fn mask_value(name: &str, value: &str) -> String {
    match Cue::of_name(name).and_then(|cue| cue.secret_start(value)) {
        Some(start) => masked_from(value, start),
        None => mask_text(value),
    }
}

/// Any text: a shell script, a line of Python, JSON, a URL or a message.
pub fn mask_text(text: &str) -> String {
    let text = OWN_SECRETS.mask(text);
    let mut masked = String::new();
    let mut copied = 0;
    for secret in find_secrets(&text) {
        masked += &text[copied..secret.start];
        masked += MASK;
        copied = secret.end;
    }
    masked + &text[copied..]
}

/// What is kept of a URL can have a password of its own.
fn masked_from(value: &str, start: usize) -> String {
    mask_text(&value[..start]) + MASK
}

/// The values of variables with a secret's name. A shell puts them wherever the user wrote `$NAME`, with no cue.
pub(super) struct KnownSecrets(Vec<String>);

/// They are read here, and not passed in, so that no caller can forget them.
static OWN_SECRETS: LazyLock<KnownSecrets> = LazyLock::new(|| {
    let variables = std::env::vars_os();
    KnownSecrets::among(
        variables.filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok())),
    )
});

impl KnownSecrets {
    pub fn among(variables: impl IntoIterator<Item = (String, String)>) -> Self {
        // Anything shorter turns up by chance, as does a password that is a plain word.
        const SHORTEST: usize = 6;
        let is_secret = |(name, value): &(String, String)| {
            let is_telling = value.len() >= SHORTEST && !is_plain(value) && !is_path(value);
            is_telling && Cue::of_name(name).is_some_and(|cue| cue.secret_start(value).is_some())
        };
        let secrets = variables.into_iter().filter(is_secret);
        let mut values: Vec<String> = secrets.map(|(_, value)| value).collect();
        // One secret can be the start of another.
        values.sort_by_key(|value| Reverse(value.len()));
        Self(values)
    }

    pub fn mask(&self, text: &str) -> String {
        let found = self.0.iter().filter(|secret| text.contains(*secret));
        found.fold(text.into(), |text, secret| text.replace(secret, MASK))
    }
}

/// Whether the next argument is code, as after `sh -c`, `bash -lc` or `python -c`.
fn introduces_script(argument: &str) -> bool {
    let Some(letters) = argument.strip_prefix('-') else {
        return false;
    };
    letters.ends_with('c') && letters.chars().all(|c| c.is_ascii_lowercase())
}

/// In an argument that is `NAME=VALUE`, the shell has already taken the quotes off, so spaces and
/// semicolons belong to the value. Only a further `,NAME=` ends it.
fn mask_argument(argument: &str) -> String {
    if let Some((name, rest)) = argument.split_once('=')
        && name.chars().all(is_name_character)
        && let (value, others) = rest.split_at(list_item_length(rest))
        && let Some(start) = Cue::of_name(name).and_then(|cue| cue.secret_start(value))
    {
        return format!("{name}={}{}", masked_from(value, start), mask_text(others));
    }
    mask_text(argument)
}

/// Flags that take `user:password` in curl and its like.
const USER_FLAGS: &[&str] = &["-u", "-U", "--user", "--proxy-user"];
/// Programs whose `login` takes the key itself as an argument.
const LOGS_IN_BY_KEY: &[&str] = &["wandb", "swanlab"];

/// Words after which a variable's name stands without its value, as in `docker run -e HF_TOKEN image`.
const TAKES_A_NAME: &[&str] = &[
    "-e", "--env", "-u", "--unset", "-x", "--export", "export", "unset",
];

/// What can announce a secret.
#[derive(Clone, Copy)]
enum Cue {
    /// The name of a flag, variable or key.
    Name(Suspicion),
    /// One of `USER_FLAGS`.
    UserAndPassword,
    /// A `login` subcommand. It bears on each argument that follows.
    Login { takes_key: bool },
}

impl Cue {
    fn of_name(name: &str) -> Option<Self> {
        if USER_FLAGS.contains(&name) {
            Some(Self::UserAndPassword)
        } else {
            suspicion(name).map(Self::Name)
        }
    }

    /// The cue of a word that is a flag whose value is the next word.
    fn of_flag(word: &str) -> Option<Self> {
        let is_flag = word.starts_with('-') && !word.contains(['=', ' ']);
        // A flag that turns something off, such as `--no-auth`, takes no value.
        if is_flag && !word.starts_with("--no-") {
            Self::of_name(word)
        } else {
            None
        }
    }

    /// The cue of a name that is no flag, as in `aws configure set aws_secret_access_key VALUE`. Most words that
    /// follow another are not its value, so this asks more of both.
    fn of_pair(before: &str, name: &str, value: &str) -> Option<Self> {
        let is_name = name.starts_with(char::is_alphabetic) && name.chars().all(is_name_character);
        let is_value = value.len() >= 4 && !value.starts_with('-') && !is_path(value);
        if !is_name
            || is_path(name)
            || !is_value
            || TAKES_A_NAME.contains(&before)
            || starts_with_assignment(value.trim_end_matches('='))
        {
            return None;
        }
        // A plain word, such as "token", can be part of a sentence.
        let is_identifier =
            name.trim_end_matches('.').contains(['_', '.']) || !name.contains(char::is_lowercase);
        match suspicion(name)? {
            found @ (Suspicion::Password | Suspicion::Credential) if is_identifier => {
                Some(Self::Name(found))
            }
            Suspicion::Service => None,
            found => looks_like_a_key(value).then_some(Self::Name(found)),
        }
    }

    /// The cue of two words in a row, such as `wandb login`.
    fn of_subcommand(program: &str, word: &str) -> Option<Self> {
        let file_name = program.rsplit('/').next()?;
        let takes_key = LOGS_IN_BY_KEY.contains(&file_name);
        (word == "login").then_some(Self::Login { takes_key })
    }

    /// Where in `value` the secret starts, if it has one. It runs to the value's end.
    fn secret_start(self, value: &str) -> Option<usize> {
        let is_secret = match self {
            _ if value.is_empty() => false,
            Self::Name(Suspicion::Password) => true,
            Self::Name(Suspicion::ShortForPassword) => !is_plain_setting(value),
            Self::Name(Suspicion::Credential) => !is_plain(value) && !is_path(value),
            Self::Name(Suspicion::Possible) => looks_random(value) && !is_path(value),
            Self::Name(Suspicion::Service) => looks_like_a_key(value) && value.len() >= RANDOM_RUN,
            Self::Name(Suspicion::Webhook) => {
                let (scheme, rest) = value.split_once("://")?;
                return Some(scheme.len() + "://".len() + key_in_path(rest)?);
            }
            Self::UserAndPassword => return password_start(value),
            // Flags and servers are not keys.
            Self::Login { .. } if value.starts_with('-') || value.contains("://") => false,
            Self::Login { takes_key } => (takes_key && !is_plain(value)) || looks_like_a_key(value),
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

/// How strongly a name suggests that its value is a credential.
#[derive(Clone, Copy, PartialEq)]
enum Suspicion {
    /// `--password`, `MYSQL_PWD`: people choose these, so even a word or a number can be one.
    Password,
    /// `DB_PASS`: usually a password, but `--pass 2` is not one.
    ShortForPassword,
    /// `HF_TOKEN`, `api_key`: services make these up, so `--class_token dog` is not one.
    Credential,
    /// `--use_wandb`: a switch in most programs, and the key in some.
    Service,
    /// `--webhook-url`: whoever has the whole URL can post there.
    Webhook,
    /// `--key`, `--sig`: usually about data, as in `--image_key pixel`.
    Possible,
}

/// A word that ends in one of these makes a name secret, wherever in the name it stands.
const PASSWORD_WORDS: &[&str] = &["password", "passwd", "passphrase"];
const CREDENTIAL_WORDS: &[&str] = &["secret", "apikey", "credential"];
/// Last words of a name that is only about a secret, such as `--password-file`.
const ABOUT_A_SECRET: &[&str] = &[
    "dim", "dir", "env", "file", "len", "length", "name", "path", "size", "stdin", "type",
];
/// Words before "key" that make it a credential.
const KINDS_OF_KEY: &[&str] = &[
    "access",
    "account",
    "admin",
    "api",
    "app",
    "auth",
    "client",
    "consumer",
    "deploy",
    "encryption",
    "license",
    "master",
    "private",
    "service",
    "signing",
    "storage",
    "subscription",
];
/// People use a service's name in place of "api", and even in place of "key".
const SERVICES: &[&str] = &[
    "anthropic",
    "aws",
    "azure",
    "clearml",
    "comet",
    "gemini",
    "github",
    "hf",
    "huggingface",
    "kaggle",
    "neptune",
    "openai",
    "roboflow",
    "slack",
    "swanlab",
    "wandb",
];
/// Words before "token", "key" or "pass" that show it to be about text, data or counting.
const HARMLESS: &[&str] = &[
    "backward",
    "bos",
    "cache",
    "cls",
    "end",
    "eos",
    "eot",
    "first",
    "forward",
    "image",
    "input",
    "label",
    "mask",
    "max",
    "metric",
    "n",
    "num",
    "output",
    "pad",
    "per",
    "placeholder",
    "prng",
    "rng",
    "second",
    "seed",
    "sep",
    "sort",
    "special",
    "start",
    "stop",
    "target",
    "text",
    "unk",
];

/// `None` for a name that suggests no secret. Short words count only at the end of a name:
/// `--hf-token` is a secret, and `--token-budget` is not.
fn suspicion(name: &str) -> Option<Suspicion> {
    let words = words_of(name);
    let (last, earlier) = words.split_last()?;
    let before = earlier.last().map_or("", String::as_str);
    let has_any = |endings: &[&str]| {
        let mut singulars = words
            .iter()
            .map(|word| word.strip_suffix('s').unwrap_or(word));
        singulars.any(|word| endings.iter().any(|ending| word.ends_with(ending)))
    };
    let names_a_kind = KINDS_OF_KEY.contains(&before) || SERVICES.contains(&before);
    Some(match last.as_str() {
        last if ABOUT_A_SECRET.contains(&last) => return None,
        _ if has_any(PASSWORD_WORDS) => Suspicion::Password,
        _ if has_any(CREDENTIAL_WORDS) => Suspicion::Credential,
        _ if has_any(&["webhook"]) => Suspicion::Webhook,
        "token" if HARMLESS.contains(&before) => Suspicion::Possible,
        _ if HARMLESS.contains(&before) => return None,
        last if last.ends_with("token") => Suspicion::Credential,
        "authorization" | "auth" | "pat" => Suspicion::Credential,
        "key" | "keys" | "tokens" if names_a_kind => Suspicion::Credential,
        // Alone and in capitals, it is the shell's working folder.
        "pwd" if name == "PWD" => return None,
        "pwd" => Suspicion::Password,
        "pass" | "pw" => Suspicion::ShortForPassword,
        "key" | "keys" | "tokens" | "sig" | "signature" => Suspicion::Possible,
        "api" | "login" if SERVICES.contains(&before) => Suspicion::Service,
        last if SERVICES.contains(&last) => Suspicion::Service,
        _ => return None,
    })
}

/// The words of a name in lower case, without numbers at their ends: `wandb.apiKey2` has "wandb",
/// "api" and "key".
fn words_of(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    let mut previous = ' ';
    for c in name.chars() {
        if previous.is_ascii_lowercase() && c.is_ascii_uppercase() {
            spaced.push(' ');
        }
        spaced.push(c.to_ascii_lowercase());
        previous = c;
    }
    spaced
        .split(|c: char| !c.is_ascii_alphanumeric())
        .map(|word| word.trim_end_matches(|c: char| c.is_ascii_digit()))
        .filter(|word| !word.is_empty())
        .map(String::from)
        .collect()
}

/// How well-known services' tokens begin.
const TOKEN_PREFIXES: &[&str] = &[
    "hf_",
    "sk-",
    "ghp_",
    "gho_",
    "github_pat_",
    "glpat-",
    "xoxb-",
    "AKIA",
];
/// An unbroken run of letters and digits this long is no word.
const RANDOM_RUN: usize = 20;

/// Model and file names can begin as these tokens do, but lack their long random run.
fn is_known_token(word: &str) -> bool {
    let has_prefix = TOKEN_PREFIXES.iter().any(|prefix| word.starts_with(prefix));
    // A JWT has three parts, of which two are JSON objects in base64.
    let is_jwt = word.starts_with("eyJ") && word.contains(".eyJ");
    is_jwt || (has_prefix && runs(word).any(|run| run.len() >= RANDOM_RUN))
}

/// Whether a value looks like a key or a password rather than a word or a number. `layer4` and
/// `conv2d` do not; `s3cr3t`, which keeps changing between letters and digits, does.
fn looks_random(value: &str) -> bool {
    runs(value).any(|run| run.len() >= RANDOM_RUN || changes_of_kind(run) >= 3)
}

/// The same, where the value could as well be the name of a file, a model or a server.
fn looks_like_a_key(value: &str) -> bool {
    let has_digit = value.contains(|c: char| c.is_ascii_digit());
    let is_one_word = !value.contains(['/', '.', ':', ' '])
        && !starts_with_assignment(value.trim_end_matches('='));
    is_one_word && !value.starts_with('-') && has_digit && looks_random(value)
}

/// Whether `value` is one more key after `key`, as in `--api-key KEY KEY`, and not the program's next argument.
fn is_another_key(key: &str, value: &str) -> bool {
    let start_alike = |length| {
        key.get(..length)
            .is_some_and(|start| value.starts_with(start))
    };
    let is_alike = start_alike(3) || (start_alike(1) && key.len() == value.len());
    looks_like_a_key(value)
        || (is_alike && !value.starts_with('-') && !is_plain(value) && !is_path(value))
}

/// Whether a value is a number, a short word, or a tokenizer's own word such as `<cat-toy>` or `[MASK]`.
fn is_plain(value: &str) -> bool {
    const LONGEST: usize = 12;
    let is_number = value.parse::<f64>().is_ok();
    let has_one_case =
        !value.contains(char::is_lowercase) || !value.chars().skip(1).any(char::is_uppercase);
    let is_word = has_one_case && value.chars().all(|c| c.is_alphabetic() || c == ' ');
    let is_marker = value.starts_with(['<', '['])
        && value.ends_with(['>', ']'])
        && !value.contains(['"', '\'', ',']);
    ((is_number || is_word) && value.chars().count() <= LONGEST)
        || (is_marker && !looks_random(value))
}

/// Whether a value names a file or a folder. A key in base64 can begin with a slash too.
fn is_path(value: &str) -> bool {
    const EXTENSIONS: &[&str] = &[
        ".csv", ".json", ".jsonl", ".pem", ".py", ".sh", ".toml", ".txt", ".yaml", ".yml",
    ];
    let is_relative = ["./", "../", "~/"]
        .iter()
        .any(|start| value.starts_with(start));
    let is_absolute = value.starts_with('/') && !value.contains(char::is_uppercase);
    let has_extension = EXTENSIONS.iter().any(|end| value.ends_with(end));
    is_relative || is_absolute || (has_extension && !value.contains("://"))
}

/// Whether a value is a count, a fraction or a boolean. A longer whole number may be a PIN.
fn is_plain_setting(value: &str) -> bool {
    let is_number = value.parse::<f64>().is_ok() && (value.len() <= 3 || value.contains('.'));
    let is_word = ["true", "false", "none", "null"]
        .iter()
        .any(|word| value.eq_ignore_ascii_case(word));
    is_number || is_word
}

/// Where the credential is in a URL, given what follows its `://`: the password, or a token that
/// stands in for the user.
fn url_credential(after_scheme: &str) -> Option<Range<usize>> {
    let url = after_scheme.split(char::is_whitespace).next()?;
    let authority = url.split('/').next()?;
    // People leave slashes in passwords unescaped. So where the text after a colon is no port, the
    // `@` may come after the first slash.
    let is_cut_short = authority
        .rsplit_once(':')
        .is_some_and(|(_, port)| port.parse::<u16>().is_err());
    let end = match authority.rfind('@') {
        None if is_cut_short => url.rfind('@')?,
        end => end?,
    };
    match url[..end].split_once(':') {
        Some((user, _)) if !is_known_token(user) => Some(user.len() + 1..end),
        _ if end >= RANDOM_RUN => Some(0..end),
        _ => None,
    }
}

/// Whether a URL is a webhook's or a stream's, whose path is all that it takes to post there.
fn grants_access(scheme: &str, after_scheme: &str) -> bool {
    const STREAMS: &[&str] = &["rtmp", "rtmps", "rtsp", "rtsps"];
    const MARKS: &[&str] = &[
        "hook", "hooks", "webhook", "webhooks", "hc-ping", "telegram",
    ];
    let mut parts = after_scheme.split(['/', '.']);
    STREAMS.contains(&scheme) || parts.any(|part| MARKS.contains(&part))
}

/// Where the first random-looking part of a URL's path starts, given what follows its `://`.
fn key_in_path(after_scheme: &str) -> Option<usize> {
    let path = after_scheme.split('?').next()?;
    let mut starts = path.match_indices('/').map(|(at, _)| at + 1);
    starts.find(|&start| {
        let part = path[start..].split('/').next().unwrap_or_default();
        // Stream keys and UUIDs come in groups that are too short to look random.
        let is_grouped =
            part.matches('-').count() >= 3 && part.contains(|c: char| c.is_ascii_digit());
        part.len() >= 8 && (looks_random(part) || is_grouped)
    })
}

fn runs(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_ascii_alphanumeric())
}

/// How often a digit follows a letter, or a letter a digit.
fn changes_of_kind(run: &str) -> usize {
    let pairs = run.as_bytes().windows(2);
    pairs
        .filter(|pair| pair[0].is_ascii_digit() != pair[1].is_ascii_digit())
        .count()
}

const QUOTES: [char; 2] = ['"', '\''];
/// What may stand before the credential in an `Authorization` header.
const SCHEMES: &[&str] = &[
    "apikey",
    "api-key",
    "basic",
    "bearer",
    "bot",
    "key",
    "negotiate",
    "token",
];
/// A value is judged by this many bytes of its start, which keeps the scan's time linear.
const JUDGED_BYTES: usize = 1024;

/// The places of the secrets in `text`, in order. Its language is unknown: it may be shell, Python,
/// JSON, a header or a sentence.
///
/// The scan goes from word to word. It looks at what stands between a word and the next value, such
/// as `=` or a space, and leaves it to `Cue` whether that value is secret.
fn find_secrets(text: &str) -> Vec<Range<usize>> {
    let mut secrets = Vec::new();
    let mut position = 0;
    let mut previous = "";
    while let Some(skipped) = text[position..].find(is_name_character) {
        let start = position + skipped;
        let word = leading_name(&text[start..]);
        position = start + word.len();
        let found = if is_known_token(word) {
            let token = start..start + word.trim_end_matches('.').len();
            vec![token]
        } else if let Some(after_scheme) = text[position..].strip_prefix("://") {
            secrets_in_url(word, text, after_scheme)
        } else {
            secrets_after(previous, word, text, position).unwrap_or_default()
        };
        position = found.last().map_or(position, |last| position.max(last.end));
        secrets.extend(found);
        previous = word;
    }
    secrets
}

fn is_name_character(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '_' | '-' | '.')
}

/// The length of the first value in `a,name=b`: up to a comma that a name and `=` follow.
fn list_item_length(text: &str) -> usize {
    let mut commas = text.match_indices(',').map(|(at, _)| at);
    commas
        .find(|&at| starts_with_assignment(&text[at + 1..]))
        .unwrap_or(text.len())
}

/// The places in `text` of a URL's password, and of the key in its path. `after_scheme` is an end of `text`.
fn secrets_in_url(scheme: &str, text: &str, after_scheme: &str) -> Vec<Range<usize>> {
    let credential = url_credential(head(after_scheme));
    let host = credential.as_ref().map_or(0, |credential| credential.end);
    let url = head(&after_scheme[host..]);
    let url = &url[..value_length(url)];
    let key = key_in_path(url).filter(|_| grants_access(scheme, url));
    let key = key.map(|start| host + start..host + url.len());
    let offset = text.len() - after_scheme.len();
    let places = credential.into_iter().chain(key);
    places
        .map(|place| offset + place.start..offset + place.end)
        .collect()
}

/// The secrets that `word` announces. The word ends at `end` in `text`.
fn secrets_after(previous: &str, word: &str, text: &str, end: usize) -> Option<Vec<Range<usize>>> {
    let rest = &text[end..];
    let secret = if let Some(cue) = Cue::of_subcommand(previous, word) {
        secret_among_arguments(cue, text, rest)
    } else if word == "Bearer" {
        secret_in_value(Cue::Name(Suspicion::Credential), text, after_spaces(rest)?)
    } else if let Some(value) = assigned_value(word, rest) {
        secret_in_value(Cue::of_name(word)?, text, without_scheme(word, value))
    } else if let Some(cue) = Cue::of_flag(word) {
        let first = secret_in_value(cue, text, flag_value(rest)?);
        return Some(std::iter::successors(first, |key| next_key(cue, text, key)).collect());
    } else {
        let value = after_spaces(rest)?;
        secret_in_value(
            Cue::of_pair(previous, word, leading_value(value))?,
            text,
            value,
        )
    };
    Some(vec![secret?])
}

/// The place of one more key after the one at `key`.
fn next_key(cue: Cue, text: &str, key: &Range<usize>) -> Option<Range<usize>> {
    let tail = after_spaces(&text[key.end..])?;
    let is_key = is_another_key(leading_value(&text[key.start..]), leading_value(tail));
    secret_in_value(cue, text, tail).filter(|_| is_key)
}

fn leading_value(text: &str) -> &str {
    text[..value_length(head(text))].trim_matches(QUOTES)
}

/// The text from the value on, in `name=value`, `name = value`, `"name":value` or `name: value`.
fn assigned_value<'a>(name: &str, rest: &'a str) -> Option<&'a str> {
    let unquoted = rest.trim_start_matches(['"', '\'', '\\', ']']);
    if let Some(value) = unquoted.strip_prefix(':') {
        // Without quotes or a space, only a header is a name and a value: `secret:latest` is not.
        let is_header = name.contains('-') || name.eq_ignore_ascii_case("authorization");
        let is_pair = is_header || unquoted != rest || value.starts_with(' ');
        return is_pair.then(|| value.trim_start_matches(' '));
    }
    let value = match unquoted.strip_prefix('=') {
        Some(value) => value,
        None => after_spaces(unquoted)?
            .strip_prefix('=')?
            .trim_start_matches(' '),
    };
    // `==` compares.
    (!value.starts_with('=')).then_some(value)
}

/// The text from the value on, in `--flag value` or Python's `"--flag", "value"`.
fn flag_value(rest: &str) -> Option<&str> {
    let after_quote = rest.strip_prefix(QUOTES).unwrap_or(rest);
    let value = match after_quote.strip_prefix(',') {
        Some(next) if after_quote != rest => next.trim_start(),
        _ => after_spaces(after_quote)?,
    };
    let is_another_flag = value.trim_start_matches(QUOTES).starts_with("--");
    (!is_another_flag).then_some(value)
}

/// Skips the word that names the kind of credential, as in `Authorization: token SECRET`.
fn without_scheme<'a>(name: &str, value: &'a str) -> &'a str {
    let unquoted = value.trim_start_matches(QUOTES);
    let first = leading_name(unquoted);
    let is_scheme = SCHEMES
        .iter()
        .any(|scheme| first.eq_ignore_ascii_case(scheme))
        || (name.eq_ignore_ascii_case("authorization") && first.chars().all(char::is_alphabetic));
    match unquoted[first.len()..].strip_prefix(' ') {
        Some(credential) if is_scheme && !credential.starts_with('-') => credential,
        _ => value,
    }
}

/// The first secret among the arguments that `rest` starts with, up to the end of their command.
fn secret_among_arguments(cue: Cue, text: &str, mut rest: &str) -> Option<Range<usize>> {
    const MOST_ARGUMENTS: usize = 8;
    for _ in 0..MOST_ARGUMENTS {
        let argument = after_spaces(rest)?;
        // A flag's value is judged by its own name, when the scan reaches that.
        if Cue::of_flag(leading_name(argument)).is_some() {
            return None;
        }
        if let Some(secret) = secret_in_value(cue, text, argument) {
            return Some(secret);
        }
        rest = &argument[value_length(head(argument))..];
    }
    None
}

/// The place in `text` of the secret in the value that `tail`, an end of `text`, starts with.
fn secret_in_value(cue: Cue, text: &str, tail: &str) -> Option<Range<usize>> {
    let judged = &tail[..value_length(head(tail))];
    if is_shell_expansion(judged) {
        return None;
    }
    let unquoted = judged.trim_start_matches(QUOTES);
    let opening_quotes = judged.len() - unquoted.len();
    let start = text.len() - tail.len();
    let kept = match cue.secret_start(unquoted.trim_end_matches(QUOTES))? {
        0 => 0,
        user_length => opening_quotes + user_length,
    };
    // The scan has passed what is kept, so a URL's password would go unseen there.
    let kept = if judged[..kept].contains('@') && judged.contains("://") {
        0
    } else {
        kept
    };
    let whole = &tail[..value_length(tail)];
    // Where the opening quote is kept, so is the closing one.
    let masked = if kept > 0 {
        whole.trim_end_matches(QUOTES)
    } else {
        whole
    };
    Some(start + kept..start + masked.len().max(kept))
}

/// `$HF_TOKEN` and `$(cat file)` say where a secret comes from, and do not hold it.
fn is_shell_expansion(value: &str) -> bool {
    let Some(rest) = value.trim_matches('"').strip_prefix('$') else {
        return false;
    };
    let name = rest.trim_matches(['{', '}']);
    rest.starts_with('(') || name.chars().all(|c| c.is_ascii_uppercase() || c == '_')
}

/// The length of the value that `text` starts with. Outside quotes it ends at a space, a shell's
/// operator, a closing bracket, the comma before another item, or the quote that closes around it.
/// A list in square brackets is one value.
fn value_length(text: &str) -> usize {
    if let Some(end) = text.strip_prefix('[').and_then(|list| list.find(']')) {
        return end + "[]".len();
    }
    let mut open_quote = None;
    let mut characters = text.char_indices();
    while let Some((at, c)) = characters.next() {
        let after = &text[at + c.len_utf8()..];
        let continues = after.starts_with(|next: char| next.is_alphanumeric());
        match (open_quote, c) {
            (None | Some('"'), '\\') => drop(characters.next()),
            (Some(quote), _) if c == quote => open_quote = None,
            (Some(_), _) => {}
            (None, '"' | '\'') if at == 0 || continues => open_quote = Some(c),
            (None, '"' | '\'' | ';' | '&' | '|') => return at,
            (None, ')' | ']' | '}') if !continues => return at,
            (None, ',') if !continues || starts_with_assignment(after) => return at,
            (None, _) if c.is_whitespace() => return at,
            (None, _) => {}
        }
    }
    text.len()
}

/// What follows the spaces, and the shell's line continuations, that `text` must start with.
fn after_spaces(text: &str) -> Option<&str> {
    let mut rest = text.trim_start_matches([' ', '\t']);
    while let Some(next_line) = rest.strip_prefix("\\\n") {
        rest = next_line.trim_start_matches([' ', '\t']);
    }
    (rest.len() < text.len()).then_some(rest)
}

fn starts_with_assignment(text: &str) -> bool {
    let name = leading_name(text);
    !name.is_empty() && text[name.len()..].starts_with('=')
}

fn leading_name(text: &str) -> &str {
    text.split(|c| !is_name_character(c))
        .next()
        .unwrap_or_default()
}

fn head(text: &str) -> &str {
    &text[..text.floor_char_boundary(JUDGED_BYTES)]
}
