//! Finding credentials in command lines and other text. Reports get shared and published, so they
//! have `***` where the command has the real value.
//!
//! A value is masked only on evidence: a `Cue` before it, such as the name `--password`, or a shape
//! that only credentials have. Everything else is kept, because it is the record of the experiment.

use std::ops::Range;

use super::Text;

const MASK: &str = "***";

/// A program and its arguments, with their secrets masked.
pub fn mask_command(command: &[Text]) -> Vec<Text> {
    let mut masked = Vec::new();
    let mut previous = "";
    let mut login = None;
    for argument in command {
        let word = argument.as_str();
        let cue = Cue::of_flag(previous).or(login);
        let text = match cue.and_then(|cue| cue.secret_start(word)) {
            Some(start) if !word.starts_with("--") => format!("{}{MASK}", &word[..start]),
            _ if introduces_script(previous) => mask_text(word),
            _ => mask_argument(word),
        };
        masked.push(argument.clone().masked_as(text));
        login = login.or(Cue::of_subcommand(previous, word));
        previous = word;
    }
    masked
}

/// The value of the variable or label called `name`.
pub fn mask_value(name: &str, value: &str) -> String {
    match Cue::of_name(name).and_then(|cue| cue.secret_start(value)) {
        Some(start) => format!("{}{MASK}", &value[..start]),
        None => mask_text(value),
    }
}

/// Any text: a shell script, a line of Python, JSON, a URL or a message.
pub(super) fn mask_text(text: &str) -> String {
    let mut masked = String::new();
    let mut copied = 0;
    for secret in find_secrets(text) {
        masked += &text[copied..secret.start];
        masked += MASK;
        copied = secret.end;
    }
    masked + &text[copied..]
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
        return format!("{name}={}{MASK}{}", &value[..start], mask_text(others));
    }
    mask_text(argument)
}

/// Flags that take `user:password` in curl and its like.
const USER_FLAGS: &[&str] = &["-u", "-U", "--user", "--proxy-user"];
/// Programs whose `login` takes the key itself as an argument.
const LOGS_IN_BY_KEY: &[&str] = &["wandb", "swanlab"];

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

/// How strongly a name suggests that its value is a credential.
#[derive(Clone, Copy, PartialEq)]
enum Suspicion {
    /// `--password`, `HF_TOKEN`, `api_key`: nothing else is called that.
    Certain,
    /// `DB_PASS`, `--auth`: usually a credential, but `--pass 2` is not one.
    Likely,
    /// `--key`, `--sig`: usually about data, as in `--image_key pixel`.
    Possible,
}

/// A word that ends in one of these makes a name secret, wherever in the name it stands.
const SECRET_WORDS: &[&str] = &[
    "password",
    "passwd",
    "passphrase",
    "secret",
    "apikey",
    "credential",
    "credentials",
];
/// Last words of a name that is only about a secret, such as `--password-file`.
const ABOUT_A_SECRET: &[&str] = &[
    "dim", "dir", "env", "file", "len", "length", "path", "size", "stdin",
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
    // Services, whose names people use in place of "api".
    "anthropic",
    "aws",
    "azure",
    "comet",
    "hf",
    "kaggle",
    "neptune",
    "openai",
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
    match last.as_str() {
        last if ABOUT_A_SECRET.contains(&last) => None,
        _ if words.iter().any(|word| is_secret_word(word)) => Some(Suspicion::Certain),
        "token" if HARMLESS.contains(&before) => Some(Suspicion::Possible),
        _ if HARMLESS.contains(&before) => None,
        last if last.ends_with("token") => Some(Suspicion::Certain),
        "authorization" => Some(Suspicion::Certain),
        "key" if KINDS_OF_KEY.contains(&before) => Some(Suspicion::Certain),
        // Alone and in capitals, it is the shell's working folder.
        "pwd" if name == "PWD" => None,
        "pwd" => Some(Suspicion::Certain),
        "pass" | "pw" | "pat" | "auth" => Some(Suspicion::Likely),
        "key" | "sig" | "signature" => Some(Suspicion::Possible),
        _ => None,
    }
}

fn is_secret_word(word: &str) -> bool {
    SECRET_WORDS.iter().any(|secret| word.ends_with(secret))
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
    TOKEN_PREFIXES.iter().any(|prefix| word.starts_with(prefix))
        && runs(word).any(|run| run.len() >= RANDOM_RUN)
}

/// Whether a value looks like a key or a password rather than a word or a number. `layer4` and
/// `conv2d` do not; `s3cr3t`, which keeps changing between letters and digits, does.
fn looks_random(value: &str) -> bool {
    runs(value).any(|run| run.len() >= RANDOM_RUN || changes_of_kind(run) >= 3)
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
        let secret = if is_known_token(word) {
            Some(start..start + word.trim_end_matches('.').len())
        } else {
            secret_after(previous, word, text, position)
        };
        if let Some(secret) = secret {
            position = position.max(secret.end);
            secrets.push(secret);
        }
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

/// The secret that `word` announces. The word ends at `end` in `text`.
fn secret_after(previous: &str, word: &str, text: &str, end: usize) -> Option<Range<usize>> {
    let rest = &text[end..];
    if let Some(after_scheme) = rest.strip_prefix("://") {
        let start = text.len() - after_scheme.len();
        let credential = url_credential(head(after_scheme))?;
        return Some(start + credential.start..start + credential.end);
    }
    if let Some(cue) = Cue::of_subcommand(previous, word) {
        return secret_among_arguments(cue, text, rest);
    }
    if word == "Bearer" {
        return secret_in_value(Cue::Name(Suspicion::Certain), text, after_spaces(rest)?);
    }
    match assigned_value(word, rest) {
        Some(value) => secret_in_value(Cue::of_name(word)?, text, without_scheme(word, value)),
        None => secret_in_value(Cue::of_flag(word)?, text, flag_value(rest)?),
    }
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
fn value_length(text: &str) -> usize {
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

#[cfg(test)]
mod tests {
    use super::*;

    fn masked(arguments: &[&str]) -> Vec<String> {
        let command: Vec<Text> = arguments
            .iter()
            .map(|&word| Text::Unicode(word.into()))
            .collect();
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
