//! Finding credentials in command lines and other text. Reports get shared and published, so they
//! have `***` where the command has the real value.
//!
//! A value is masked only on evidence: a `Cue` before it, such as the name `--password`, or a shape
//! that only credentials have. Everything else is kept, because it is the record of the experiment.

mod cue;
mod name;
mod scan;
mod shape;

use super::Text;
use cue::Cue;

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
    for secret in scan::find_secrets(text) {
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
        && name.chars().all(scan::is_name_character)
        && let (value, others) = rest.split_at(scan::list_item_length(rest))
        && let Some(start) = Cue::of_name(name).and_then(|cue| cue.secret_start(value))
    {
        return format!("{name}={}{MASK}{}", &value[..start], mask_text(others));
    }
    mask_text(argument)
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
