//! Reading a command line far enough to see the programs that it passes through.

/// Programs that run the rest of their line, each with its options whose value is a word of its own.
const WRAPPERS: [(&str, &[&str]); 14] = [
    ("env", &["-u", "--unset", "-C", "--chdir"]),
    (
        "sudo",
        &["-u", "--user", "-g", "--group", "-D", "--chdir", "-p"],
    ),
    ("timeout", &["-s", "--signal"]),
    ("time", &["-f", "--format", "-o", "--output"]),
    ("stdbuf", &["-i", "-o", "-e"]),
    ("ionice", &["-c", "--class"]),
    ("numactl", &["-i", "--interleave"]),
    ("nohup", &[]),
    ("nice", &[]),
    ("setsid", &[]),
    ("taskset", &[]),
    ("chrt", &[]),
    // A shell's own.
    ("exec", &[]),
    ("export", &[]),
];
const SHELLS: [&str; 5] = ["sh", "bash", "dash", "zsh", "ksh"];

/// One program of a command line.
pub struct Step<'a> {
    /// Its file name. Empty for the assignments with which a shell's command can start.
    pub program: &'a str,
    /// Of a wrapper, only its own.
    pub arguments: Vec<&'a str>,
    /// False for a script's commands before its last, which only prepare for the job.
    pub leads_to_job: bool,
    /// The script of the `sh -c` that it is in, or nothing.
    pub script: &'a str,
}

/// The programs of a command, outermost first, and through `sh -c` as well.
pub fn steps<'a>(command: &[&'a str]) -> Vec<Step<'a>> {
    let mut steps = chain(command, true, "");
    let Some(script) = steps.last().and_then(script_of) else {
        return steps;
    };
    let commands = commands_of(script);
    for (number, words) in (1..).zip(&commands) {
        let leads_to_job = number == commands.len();
        let assignments = words.iter().take_while(|word| word.contains('='));
        let arguments: Vec<&str> = assignments.copied().collect();
        let rest = &words[arguments.len()..];
        steps.push(Step {
            program: "",
            arguments,
            leads_to_job,
            script,
        });
        steps.extend(chain(rest, leads_to_job, script));
    }
    steps
}

fn chain<'a>(mut words: &[&'a str], leads_to_job: bool, script: &'a str) -> Vec<Step<'a>> {
    let mut steps = Vec::new();
    while let [path, rest @ ..] = words {
        let program = path.rsplit('/').next().unwrap_or(path);
        let own = match WRAPPERS.iter().find(|(name, _)| *name == program) {
            Some((_, with_value)) => options(rest, with_value),
            None => rest,
        };
        steps.push(Step {
            program,
            arguments: own.to_vec(),
            leads_to_job,
            script,
        });
        words = &rest[own.len()..];
    }
    steps
}

/// The words before the first that could name a program: options, their values, numbers and assignments.
pub fn options<'w, 'a>(words: &'w [&'a str], with_value: &[&str]) -> &'w [&'a str] {
    let mut previous = "";
    for (at, word) in words.iter().enumerate() {
        let is_option = word.starts_with(|c: char| c == '-' || c.is_ascii_digit());
        if !is_option && !word.contains('=') && !with_value.contains(&previous) {
            return &words[..at];
        }
        previous = word;
    }
    words
}

/// Whether `word` is a group of one-letter options, such as `-lc`, that has `letter`.
pub fn has_letter(word: &str, letter: char) -> bool {
    word.strip_prefix('-').is_some_and(|letters| {
        letters.contains(letter) && letters.chars().all(|c| c.is_ascii_alphabetic())
    })
}

fn script_of<'a>(step: &Step<'a>) -> Option<&'a str> {
    if !SHELLS.contains(&step.program) {
        return None;
    }
    let own = options(&step.arguments, &["-o"]);
    let flag_at = own.iter().position(|word| has_letter(word, 'c'))?;
    step.arguments.get(flag_at + 1).copied()
}

/// Quotes are not followed: a wrong guess costs only a warning.
fn commands_of(script: &str) -> Vec<Vec<&str>> {
    script
        .split(['\n', ';'])
        .flat_map(|line| line.split("&&"))
        .flat_map(|line| line.split(" & "))
        .map(|command| command.split_whitespace().collect::<Vec<_>>())
        .filter(|words| !words.is_empty())
        .collect()
}
