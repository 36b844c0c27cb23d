//! Keeping credentials out of reports, which get shared and published. The command gets the real ones.

use std::ffi::{OsStr, OsString};

use super::{Report, Text};
use std::os::unix::ffi::OsStringExt;

const MASK: &str = "***";

/// Words that make a name secret wherever they stand in it.
const ALWAYS: &[&str] = &[
    "password",
    "passwd",
    "passphrase",
    "secret",
    "apikey",
    "credential",
    "credentials",
];
/// Words that do so at its end: `--hf-token` is a secret, and `--token-budget` is not.
const AT_THE_END: &[&str] = &[
    "token",
    "key",
    "auth",
    "authorization",
    "pass",
    "pw",
    "pat",
    "sig",
    "signature",
];
/// Words before "token" or "key" that show it to be about text or data.
const HARMLESS: &[&str] = &[
    "bos", "cls", "end", "eos", "mask", "max", "pad", "per", "sep", "start", "stop", "unk",
    "input", "label", "metric", "output", "sort", "target", "text",
];
/// How well-known services' tokens begin.
const PREFIXES: &[&str] = &[
    "hf_",
    "sk-",
    "ghp_",
    "gho_",
    "github_pat_",
    "glpat-",
    "xoxb-",
    "AKIA",
];

impl Report {
    /// The report as it may be stored or printed.
    pub fn redacted(&self) -> Self {
        let bytes = |text: &Text| match text {
            Text::Unicode(text) => OsString::from(text),
            Text::Bytes { hex, .. } => OsString::from_vec(hex::decode(hex).unwrap_or_default()),
        };
        let mut report = self.clone();
        for (name, value) in report.policy.env.iter_mut().chain(&mut report.labels) {
            *value = mask_value(name, value);
        }
        report.command = mask_command(&self.command.iter().map(bytes).collect::<Vec<_>>());
        for value in report.variables.values_mut() {
            *value = mask_bytes(&bytes(value));
        }
        if let Some(failure) = &mut report.error {
            failure.message = mask_value("", &failure.message);
        }
        report
    }
}

fn mask_command(command: &[OsString]) -> Vec<Text> {
    let (mut after_secret_flag, mut is_script) = (false, false);
    let mask = |argument: &OsString| {
        let text = argument.to_string_lossy();
        let masked = match text.split_once('=') {
            _ if after_secret_flag && !text.starts_with("--") => MASK.into(),
            // A whole argument, so a value with spaces in it is all secret.
            Some((name, _)) if !is_script && !name.contains([' ', '/']) && is_secret_name(name) => {
                format!("{name}={MASK}")
            }
            _ => mask_words(&text),
        };
        after_secret_flag = is_secret_flag(&text);
        is_script = matches!(&*text, "-c" | "-lc" | "-ec");
        exact_unless_masked(argument, masked)
    };
    command.iter().map(mask).collect()
}

fn mask_bytes(bytes: &OsStr) -> Text {
    exact_unless_masked(bytes, mask_words(&bytes.to_string_lossy()))
}

/// The exact bytes would give the secret away again.
fn exact_unless_masked(bytes: &OsStr, masked: String) -> Text {
    if masked == bytes.to_string_lossy() {
        bytes.into()
    } else {
        Text::Unicode(masked)
    }
}

/// The value of a variable or label.
pub fn mask_value(name: &str, value: &str) -> String {
    if is_secret_name(name) {
        MASK.into()
    } else {
        mask_words(value)
    }
}

/// Masks within text that may be a whole shell command, as after `sh -c`.
fn mask_words(text: &str) -> String {
    let mut masked = String::new();
    let (mut secret_follows, mut rest) = (false, text);
    while !rest.is_empty() {
        let spaces = rest.len() - rest.trim_start().len();
        masked.push_str(&rest[..spaces]);
        rest = &rest[spaces..];
        let word = rest.split(char::is_whitespace).next().unwrap_or_default();
        let (kept, is_secret) = match secret_start(word) {
            _ if secret_follows && !word.starts_with("--") && !is_filler(word) => {
                (0, !word.is_empty())
            }
            Some(start) => (start, true),
            None => (word.len(), false),
        };
        masked.push_str(&mask_url_password(&word[..kept]));
        rest = &rest[kept..];
        if is_secret {
            masked.push_str(MASK);
            rest = &rest[value_length(rest)..];
        }
        let name = word.rsplit('=').next().unwrap_or_default();
        let is_key = name
            .strip_suffix(':')
            .or(rest.trim_start().starts_with("= ").then_some(name))
            .is_some_and(is_secret_name);
        let still_to_come = secret_follows && is_filler(word);
        secret_follows = !is_secret
            && (is_secret_flag(word) || is_key || word.ends_with("Bearer") || still_to_come);
    }
    masked
}

/// What can stand between a secret's name and the secret.
fn is_filler(word: &str) -> bool {
    matches!(word, "Bearer" | "Basic" | "=" | "\\")
}

/// Where a secret begins within one word: after `name=` or `"name":`, or at a well-known prefix.
fn secret_start(word: &str) -> Option<usize> {
    let mut start = 0;
    for piece in word.split_inclusive(['=', ':', '?', '&', ',', ';', '/']) {
        let value = piece.trim_start_matches(['"', '\'']);
        if is_known_token(value) && !word.contains("://") {
            return Some(start);
        }
        start += piece.len();
        let name = piece.strip_suffix('=').or(piece.strip_suffix("\":"));
        if name.is_some_and(is_secret_name) && start < word.len() {
            return Some(start);
        }
    }
    None
}

/// Model and file names begin the same way, but lack the long unbroken run of a random token.
fn is_known_token(text: &str) -> bool {
    PREFIXES.iter().any(|prefix| text.starts_with(prefix))
        && text
            .split(|c: char| !c.is_ascii_alphanumeric())
            .any(|run| run.len() >= 20)
}

/// The length of a value that is quoted, or else runs to the next space.
fn value_length(text: &str) -> usize {
    match text.chars().next() {
        Some(quote @ ('"' | '\'')) => text[1..].find(quote).map_or(text.len(), |end| end + 2),
        _ => text.find(char::is_whitespace).unwrap_or(text.len()),
    }
}

fn mask_url_password(word: &str) -> String {
    let mut pieces = word.split("://");
    let before = pieces.next().unwrap_or_default().to_owned();
    pieces.fold(before, |masked, url| {
        let authority = url.split('/').next().unwrap_or_default();
        // People leave slashes in passwords unescaped. After a colon, only a port is not a password.
        let has_port = authority
            .rsplit_once(':')
            .is_none_or(|(_, port)| port.parse::<u16>().is_ok());
        let end = authority
            .rfind('@')
            .or(url.rfind('@').filter(|_| !has_port));
        match end.map(|end| (url[..end].split_once(':'), &url[..end], &url[end..])) {
            Some((Some((user, _)), _, host)) if !is_known_token(user) => {
                format!("{masked}://{user}:{MASK}{host}")
            }
            Some((_, user, host)) if user.len() >= 20 => format!("{masked}://{MASK}{host}"),
            _ => format!("{masked}://{url}"),
        }
    })
}

fn is_secret_flag(word: &str) -> bool {
    word.starts_with('-') && !word.contains(['=', ' ']) && is_secret_name(word)
}

fn is_secret_name(name: &str) -> bool {
    let mut spaced = String::new();
    for (previous, c) in " ".chars().chain(name.chars()).zip(name.chars()) {
        if !c.is_ascii_alphanumeric() || (previous.is_ascii_lowercase() && c.is_ascii_uppercase()) {
            spaced.push(' ');
        }
        spaced.extend(c.is_ascii_alphanumeric().then(|| c.to_ascii_lowercase()));
    }
    let unnumbered = spaced
        .split_whitespace()
        .map(|word| word.trim_end_matches(|c: char| c.is_ascii_digit()));
    let words: Vec<&str> = unnumbered.filter(|word| !word.is_empty()).collect();
    match words[..] {
        _ if words
            .iter()
            .any(|word| ALWAYS.iter().any(|secret| word.ends_with(secret))) =>
        {
            true
        }
        [.., before, "token" | "key"] if HARMLESS.contains(&before) => false,
        [.., last] => AT_THE_END.contains(&last) || last.ends_with("token"),
        [] => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn masked(arguments: &[&str]) -> Vec<String> {
        let command: Vec<OsString> = arguments.iter().map(OsString::from).collect();
        mask_command(&command).iter().map(Text::to_string).collect()
    }

    #[test]
    fn secrets_are_masked_in_each_way_that_people_pass_them() {
        let cases: &[(&[&str], &[&str])] = &[
            (
                &["--hf-token", "abc", "--lr", "3"],
                &["--hf-token", "***", "--lr", "3"],
            ),
            (&["--password=two words"], &["--password=***"]),
            (
                &["API_KEY=abc", "PGPASSWORD=abc", "wandb.apiKey=abc"],
                &["API_KEY=***", "PGPASSWORD=***", "wandb.apiKey=***"],
            ),
            (
                &["--db", "postgres://ana:p@ss@db:5432/x"],
                &["--db", "postgres://ana:***@db:5432/x"],
            ),
            (&["--db=s3://ana:a/b@host/x"], &["--db=s3://ana:***@host/x"]),
            (
                &["https://host/f?x=1&token=abc"],
                &["https://host/f?x=1&token=***"],
            ),
            (
                &["https://ghp_0123456789abcdefghijklmn@host/r"],
                &["https://***@host/r"],
            ),
            (
                &["-c", "A_TOKEN='a b' run --api-key abc --n 2"],
                &["-c", "A_TOKEN=*** run --api-key *** --n 2"],
            ),
            (
                &["-H", "Authorization: Bearer abc"],
                &["-H", "Authorization: Bearer ***"],
            ),
            (
                &[r#"{"api_key": "abc", "n":1,"token":"d"}"#],
                &[r#"{"api_key": ***, "n":1,"token":***}"#],
            ),
            (
                &["-c", "run --hf-token \\\n  abc"],
                &["-c", "run --hf-token \\\n  ***"],
            ),
            (
                &["HF_TOKEN_2=abc", "API_KEY = 'abc'"],
                &["HF_TOKEN_2=***", "API_KEY = ***"],
            ),
            (&["--header=X-Api-Key: abc"], &["--header=X-Api-Key: ***"]),
            (&["login", "hf_0123456789abcdefghijklmn"], &["login", "***"]),
        ];
        for (arguments, expected) in cases {
            assert_eq!(masked(arguments), *expected);
        }
    }

    #[test]
    fn ordinary_arguments_are_kept() {
        let arguments = [
            "--max-tokens",
            "100",
            "--tokenizer",
            "gpt2",
            "--eos_token=</s>",
            "--use-auth-token",
            "--key-dim",
            "64",
            "monkey=3",
            "hf_cache/model",
            "https://host:8080/a@b",
            "ssh://git@host/r",
            "run  --no-auth --n 2 ",
            "",
        ];
        assert_eq!(masked(&arguments), arguments);
    }
}
