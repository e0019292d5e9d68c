//! What a crontab's command runs, for the name of its job.

const MAX_NAME_CHARACTERS: usize = 40;
/// They prepare for the step that does the work.
const PREPARING: &str = ". : [ [[ cd command done echo exit export false fi for mkdir set sleep source test true ulimit umask while";
/// They stand before a program.
const KEYWORDS: &str = "! do elif else exec if then time";
/// They run the program that follows them. With the options that take a value, and how many other arguments come first.
const WRAPPERS: [(&str, &str, usize); 14] = [
    ("chronic", "", 0),
    ("chrt", "", 1),
    ("cronic", "", 0),
    ("env", "-u -C", 0),
    ("flock", "-w -E --wait --timeout --conflict-exit-code", 1),
    ("ionice", "-c -n", 0),
    ("nice", "-n", 0),
    ("nohup", "", 0),
    ("run-one", "", 0),
    ("runuser", "-u -g", 0),
    ("setsid", "", 0),
    ("su", "-s", 1),
    ("sudo", "-u -g", 0),
    ("timeout", "-k -s", 1),
];
/// With any version behind the name.
const INTERPRETERS: &str = "bash dash java node perl php python Rscript ruby sh zsh";

/// `backup.sh` for `cd /srv && flock -n /run/b.lock nice sh backup.sh | logger`.
pub(super) fn program_of(command: &str) -> String {
    let steps = command.split(['&', '|', ';', '\n']);
    let first_word = || command.split_whitespace().next().map(file_name);
    let program = steps.filter_map(program_of_step).next().or_else(first_word).unwrap_or_default();
    let name: String = program.chars().filter(is_allowed).take(MAX_NAME_CHARACTERS).collect();
    if name.contains(char::is_alphanumeric) { name } else { "job".to_owned() }
}

/// As release 0.1 chose it, whose jobs must be recognised.
pub(super) fn program_in_first_release(command: &str) -> String {
    let is_program = |word: &&str| !word.contains('=') && word.contains(char::is_alphabetic);
    let last_step = command.rsplit("&&").next().unwrap_or_default();
    let program = last_step.split_whitespace().find(is_program).map_or("job", file_name);
    program.chars().filter(is_allowed).take(60).collect()
}

/// The code with which the command's `flock` exits if the lock is held, unless it waits for as long as that takes.
pub(super) fn lock_conflict_code(command: &str) -> Option<i32> {
    let mut words = words_of(command).skip_while(|word| file_name(word) != "flock").skip(1).peekable();
    let (mut gives_up, mut code) = (false, 1);
    while let Some(option) = words.next_if(|word| word.starts_with('-')) {
        let (name, attached) = match option.find(|own: char| own == '=' || own.is_ascii_digit()) {
            Some(place) => (&option[..place], Some(option[place..].trim_start_matches('='))),
            None => (option, None),
        };
        let is = |letter: char, long: &[&str]| {
            if name.starts_with("--") { long.contains(&name) } else { name.contains(letter) }
        };
        let (has_limit, sets_code) = (is('w', &["--wait", "--timeout"]), is('E', &["--conflict-exit-code"]));
        gives_up |= has_limit || is('n', &["--nb", "--nonblock", "--nonblocking"]);
        let value = if has_limit || sets_code { attached.or_else(|| words.next()) } else { None };
        code = if sets_code { value?.parse().ok()? } else { code };
    }
    gives_up.then_some(code)
}

/// Whether the command's exit code is that of its `flock`: no other step does any work, or comes after it.
pub(super) fn is_only_flock(command: &str) -> bool {
    let unquoted =
        command.split(['\'', '"']).step_by(2).collect::<String>().replace(">&", ">").replace("&>", ">");
    let mut steps = unquoted.split(['&', '|', ';', '\n']).filter(|step| !step.trim().is_empty());
    let has_flock = |step: &str| words_of(step).any(|word| file_name(word) == "flock");
    steps.find(|step| has_flock(step) || program_of_step(step).is_some()).is_some_and(has_flock)
        && steps.next().is_none()
}

/// Whether a shell needs no file to run it.
pub(super) fn is_built_in(word: &str) -> bool {
    is_among(PREPARING, word) || is_among(KEYWORDS, word)
}

fn program_of_step(step: &str) -> Option<&str> {
    let mut words = words_of(step).filter(|word| !word.contains(['=', '<', '>'])).peekable();
    loop {
        let program = file_name(words.next()?);
        let wrapper = WRAPPERS.iter().find(|(name, ..)| *name == program);
        let is_interpreter =
            is_among(INTERPRETERS, program.trim_end_matches(|own: char| own.is_ascii_digit() || own == '.'));
        if wrapper.is_none() && !is_interpreter && !is_among(KEYWORDS, program) {
            return (!is_among(PREPARING, program) && program.contains(char::is_alphabetic))
                .then_some(program);
        }
        let (_, with_values, arguments) = wrapper.copied().unwrap_or(("", "-cp -d", 0));
        for is_followed_by_argument in (0..=arguments).rev().map(|left| left > 0) {
            while let Some(option) = words.next_if(|word| word.starts_with('-')) {
                words.next_if(|_| is_among(with_values, option));
            }
            words.next_if(|_| is_followed_by_argument);
        }
    }
}

/// Quotes and brackets do not count, so that the command inside `sh -c '...'` is seen.
fn words_of(text: &str) -> impl Iterator<Item = &str> {
    text.split_whitespace()
        .map(|word| word.trim_matches(['\'', '"', '(', ')', '{', '}']))
        .filter(|word| !word.is_empty())
}

fn is_among(words: &str, word: &str) -> bool {
    words.split(' ').any(|own| own == word)
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

fn is_allowed(character: &char) -> bool {
    character.is_alphanumeric() || "-_.".contains(*character)
}
