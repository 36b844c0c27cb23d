//! What the text of Python's files says: a script's interpreter, and a package's name and version.

use super::system::setting;

#[derive(Debug)]
pub enum Interpreter<'a> {
    At(&'a str),
    OnPath(&'a str),
}

impl<'a> Interpreter<'a> {
    /// `script` is what follows the `#!`.
    pub fn of_script(script: &'a str) -> Option<Self> {
        let mut lines = script.lines();
        let mut words = lines.next()?.split_whitespace();
        let named = words.next()?;
        // Where the interpreter's path is too long for the first line, pip has a shell exec it.
        let on_second_line = lines.next().and_then(|line| line.strip_prefix("'''exec' "));
        if let Some(line) = on_second_line {
            let quoted = line.split(" \"$0\"").next()?;
            Some(Self::At(quoted.trim_matches(['"', '\''])))
        } else if named.ends_with("/env") {
            words.find(|word| !word.starts_with('-')).map(Self::OnPath)
        } else {
            Some(Self::At(named))
        }
    }
}

/// The name and version of the package whose folder is `STEM.dist-info` or `STEM.egg-info`.
pub fn package(
    stem: &str,
    read_metadata: impl FnOnce() -> Option<String>,
) -> Option<(String, String)> {
    let mut parts = stem.split('-');
    // An interrupted pip leaves the old version behind as "~orch-2.1.dist-info".
    let name = parts.next().filter(|name| !name.starts_with('~'))?;
    // Opening every package's metadata would be slow on a network, and the name nearly always has it.
    let version = match parts.next() {
        Some(version) if version.starts_with(|c: char| c.is_ascii_digit()) => version.into(),
        _ => return package_from_metadata(&read_metadata()?),
    };
    Some((normalized(name), version))
}

fn package_from_metadata(text: &str) -> Option<(String, String)> {
    let name = normalized(setting(text, "Name", ':')?);
    Some((name, setting(text, "Version", ':')?.into()))
}

/// As package indexes compare names.
fn normalized(name: &str) -> String {
    name.to_lowercase().replace(['_', '.'], "-")
}
