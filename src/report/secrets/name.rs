//! What the name of a flag, variable or key says about its value.

/// How strongly a name suggests that its value is a credential.
#[derive(Clone, Copy, PartialEq)]
pub enum Suspicion {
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
pub fn suspicion(name: &str) -> Option<Suspicion> {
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
