//! What the look of a value says about whether it is a credential.

use std::ops::Range;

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
pub fn is_known_token(word: &str) -> bool {
    TOKEN_PREFIXES.iter().any(|prefix| word.starts_with(prefix))
        && runs(word).any(|run| run.len() >= RANDOM_RUN)
}

/// Whether a value looks like a key or a password rather than a word or a number. `layer4` and
/// `conv2d` do not; `s3cr3t`, which keeps changing between letters and digits, does.
pub fn looks_random(value: &str) -> bool {
    runs(value).any(|run| run.len() >= RANDOM_RUN || changes_of_kind(run) >= 3)
}

/// Whether a value is a count, a fraction or a boolean. A longer whole number may be a PIN.
pub fn is_plain_setting(value: &str) -> bool {
    let is_number = value.parse::<f64>().is_ok() && (value.len() <= 3 || value.contains('.'));
    let is_word = ["true", "false", "none", "null"]
        .iter()
        .any(|word| value.eq_ignore_ascii_case(word));
    is_number || is_word
}

/// Where the credential is in a URL, given what follows its `://`: the password, or a token that
/// stands in for the user.
pub fn url_credential(after_scheme: &str) -> Option<Range<usize>> {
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
