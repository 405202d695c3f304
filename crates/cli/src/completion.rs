//! Shell completion: a script for `kubectl-deltas`, and the answers for `kubectl deltas`.
//!
//! kubectl runs `kubectl_complete-deltas` with the words so far, of which the last may be empty. It wants a line
//! for each candidate, with any description after a tab, and then one that says whether file names are to be offered.

use std::ffi::OsString;

use clap::{Arg, Command, CommandFactory, ValueHint};
use clap_complete::Shell;

use crate::args::Cli;

const NAME: &str = "kubectl-deltas";
const FILES: &str = ":0\n";
const NO_FILES: &str = ":4\n";

pub(crate) fn script(shell: Shell) -> String {
    // The script for bash spells a name with a hyphen in two ways, and then finds no subcommand.
    let name = if shell == Shell::Bash { NAME.replace('-', "_") } else { NAME.to_owned() };
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), &name, &mut script);
    String::from_utf8_lossy(&script).replace(&format!("-o default {name}\n"), &format!("-o default {NAME}\n"))
}

/// `None` unless the words begin with `__complete`.
pub(crate) fn answer_kubectl(mut words: impl Iterator<Item = OsString>) -> Option<String> {
    words.next().filter(|first| first == "__complete")?;
    let mut words = Vec::from_iter(words.map(|word| word.to_string_lossy().into_owned()));
    let (last, mut root) = (words.pop().unwrap_or_default(), Cli::command());
    root.build();
    let (mut command, mut awaited, mut positionals) = (&root, None, 0);
    for word in &words {
        if awaited.take().is_some() {
            continue;
        } else if word == "--" {
            return Some(FILES.to_owned());
        } else if word.starts_with('-') {
            awaited = flag(command, word)
                .filter(|it| it.get_action().takes_values() && !it.is_require_equals_set());
        } else if let Some(subcommand) = command.find_subcommand(word) {
            command = subcommand;
        } else {
            positionals += 1;
        }
    }
    Some(match (awaited, last.split_once('=')) {
        (Some(flag), _) => values(Some(flag), &last),
        (None, Some((name, value))) if name.starts_with('-') => values(flag(command, name), value),
        _ if last.starts_with('-') => {
            let flags = command.get_arguments().filter(|it| !it.is_hide_set());
            lines(flags.filter_map(|it| Some((format!("--{}", it.get_long()?), it.get_help()))), &last)
        }
        _ if command.has_subcommands() => {
            lines(command.get_subcommands().map(|it| (it.get_name().to_owned(), it.get_about())), &last)
        }
        _ => values(command.get_positionals().nth(positionals), &last),
    })
}

fn flag<'a>(command: &'a Command, word: &str) -> Option<&'a Arg> {
    command.get_arguments().find(|it| {
        it.get_long().is_some_and(|long| word == format!("--{long}"))
            || it.get_short().is_some_and(|short| word == format!("-{short}"))
    })
}

fn values(argument: Option<&Arg>, typed: &str) -> String {
    let is_a_path = |it: &Arg| {
        it.get_value_hint() == ValueHint::AnyPath
            || it.get_value_names().is_some_and(|names| names == ["FILE"])
    };
    if argument.is_some_and(is_a_path) {
        return FILES.to_owned();
    }
    let values = argument.map(Arg::get_possible_values).unwrap_or_default();
    lines(values.iter().map(|it| (it.get_name().to_owned(), it.get_help())), typed)
}

fn lines(candidates: impl Iterator<Item = (String, Option<impl ToString>)>, typed: &str) -> String {
    let line = |(word, help): (String, Option<String>)| match help {
        Some(help) => format!("{word}\t{}\n", help.lines().next().unwrap_or_default()),
        None => format!("{word}\n"),
    };
    let matching = candidates.filter(|(word, _)| word.starts_with(typed));
    matching.map(|(word, help)| line((word, help.map(|it| it.to_string())))).collect::<String>() + NO_FILES
}
