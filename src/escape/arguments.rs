//! Reading a command line far enough to tell a program's own options from the command that it runs.

/// Which of a program's options have a value. A row lists whichever kind is rarer, separated by
/// spaces. An option that is missing from the list can hide the program after it, but invents none.
#[derive(Clone, Copy)]
pub enum Options {
    Valued(&'static str),
    Switches(&'static str),
}

impl Options {
    fn has_value(self, name: &str) -> bool {
        match self {
            Self::Valued(names) => is_among(name, names),
            Self::Switches(names) => !is_among(name, names),
        }
    }
}

pub fn is_among(word: &str, words: &str) -> bool {
    words.split(' ').any(|listed| listed == word)
}

/// What comes before a program's first operand.
#[derive(Default)]
pub struct Arguments<'a> {
    /// Each option with its value, which is empty if it has none. `-it` is two options.
    options: Vec<(String, &'a str)>,
    /// Each `NAME=VALUE`.
    pub assignments: Vec<(&'a str, &'a str)>,
}

impl<'a> Arguments<'a> {
    /// Takes the options from the start of `words`, and returns the rest.
    pub fn take_options(&mut self, mut words: &'a [String], options: Options) -> &'a [String] {
        while let [word, rest @ ..] = words
            && word.starts_with('-')
        {
            if word == "--" {
                return rest;
            }
            words = self.take_option(word, rest, options);
        }
        words
    }

    /// Takes each `NAME=VALUE` from the start of `words`, and returns the rest.
    pub fn take_assignments(&mut self, words: &'a [String]) -> &'a [String] {
        let assignments = words.iter().map_while(|word| word.split_once('='));
        self.assignments = assignments.collect();
        &words[self.assignments.len()..]
    }

    fn take_option(&mut self, word: &'a str, rest: &'a [String], options: Options) -> &'a [String] {
        let (name, joined) = if word.starts_with("--") {
            match word.split_once('=') {
                Some((name, value)) => (name.to_owned(), Some(value)),
                None => (word.to_owned(), None),
            }
        } else {
            self.take_letters(word, options)
        };
        let (value, rest) = match (joined, rest) {
            (Some(value), _) => (value, rest),
            (None, [next, after @ ..]) if options.has_value(&name) && !next.starts_with('-') => {
                (next.as_str(), after)
            }
            (None, _) => ("", rest),
        };
        self.options.push((name, value));
        rest
    }

    /// Takes the switches of a group such as `-Eiuana`, and returns its last option and any value.
    fn take_letters(&mut self, word: &'a str, options: Options) -> (String, Option<&'a str>) {
        for (at, letter) in word.char_indices().skip(1) {
            let name = format!("-{letter}");
            let after = &word[at + letter.len_utf8()..];
            if after.is_empty() {
                return (name, None);
            }
            if options.has_value(&name) || after.starts_with('=') {
                return (name, Some(after.trim_start_matches('=')));
            }
            self.options.push((name, ""));
        }
        (word.into(), None)
    }

    /// The values of the options that have one of these names.
    pub fn values(&self, names: &'static str) -> impl Iterator<Item = &'a str> {
        let options = self.options.iter();
        let named = options.filter(move |(name, _)| is_among(name, names));
        named.map(|&(_, value)| value)
    }

    pub fn has(&self, names: &'static str) -> bool {
        self.values(names).any(|value| value != "false")
    }
}

/// The words of a script that is one simple command, which may have redirections. What a longer
/// script does with its GPUs cannot be known without running it.
pub fn simple_command(script: &str) -> Option<Vec<String>> {
    let script = script.trim().trim_end_matches(';');
    let mut quote = None;
    let mut previous = ' ';
    let mut characters = script.chars();
    while let Some(character) = characters.next() {
        match (quote, character) {
            (None | Some('"'), '\\') => drop(characters.next()),
            (None, '\'' | '"') => quote = Some(character),
            (Some(open), _) if character == open => quote = None,
            (None, '&') if matches!(previous, '<' | '>') => {}
            (None, ';' | '&' | '|' | '\n' | '(' | '`') => return None,
            _ => {}
        }
        previous = character;
    }
    shlex::split(script)
}
