//! Finding secrets in text whose language is unknown: shell, Python, JSON, a header or a sentence.
//!
//! The scan goes from word to word. It looks at what stands between a word and the next value, such
//! as `=` or a space, and leaves it to `Cue` whether that value is secret.

use std::ops::Range;

use super::cue::Cue;
use super::name::Suspicion;
use super::shape::{is_known_token, url_credential};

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

/// The places of the secrets in `text`, in order.
pub fn find_secrets(text: &str) -> Vec<Range<usize>> {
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

pub fn is_name_character(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '_' | '-' | '.')
}

/// The length of the first value in `a,name=b`: up to a comma that a name and `=` follow.
pub fn list_item_length(text: &str) -> usize {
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
