//! The manual's page of commands, from their definitions.

use clap::{Arg, Command, CommandFactory};

/// Many commands take these, and the page describes them once.
const SHARED_FLAGS: [&str; 2] = ["help", "json"];

#[test]
fn the_manual_lists_every_command_and_flag() {
    let (mut cli, mut page) = (crate::Cli::command(), String::new());
    cli.build();
    describe_below(&cli, "belfry", &mut page);
    belfry_test_servers::check_generated("reference/commands.md", &page);
}

fn describe_below(parent: &Command, path: &str, page: &mut String) {
    for command in parent.get_subcommands().filter(|own| !own.is_hide_set() && own.get_name() != "help") {
        let path = format!("{path} {}", command.get_name());
        let about = command.get_about().unwrap_or_else(|| panic!("{path} has no description"));
        *page += &format!("\n## {path}\n\n{}.\n", about.to_string().trim_end_matches('.'));
        let rows: String = command.get_arguments().filter(|own| is_listed(own, command)).map(row).collect();
        if !rows.is_empty() {
            *page += &format!("\n| Argument | Meaning |\n|---|---|\n{rows}");
        }
        describe_below(command, &path, page);
    }
}

fn is_listed(argument: &Arg, command: &Command) -> bool {
    let is_inherited = argument.is_global_set() && !command.has_subcommands();
    let connects = argument.get_help_heading() == Some("Connection");
    !(argument.is_hide_set()
        || is_inherited
        || connects
        || SHARED_FLAGS.contains(&argument.get_id().as_str()))
}

fn row(argument: &Arg) -> String {
    let mut notes = Vec::from_iter(argument.get_help().map(|help| help.to_string()));
    if argument.get_action().takes_values() {
        let choices =
            Vec::from_iter(argument.get_possible_values().iter().map(|own| format!("`{}`", own.get_name())));
        if !choices.is_empty() && argument.get_default_values().is_empty() {
            notes.push(format!("One of {}", choices.join(", ")));
        }
        notes.extend(
            argument.get_default_values().first().map(|own| format!("The default is `{}`", own.display())),
        );
    }
    notes.extend(argument.get_env().map(|name| format!("Or set `{}`", name.display())));
    assert!(!notes.is_empty(), "{argument} has no description");
    let short = argument.get_short().map_or(String::new(), |letter| format!("`-{letter}`, "));
    let [name, notes] = [argument.to_string(), notes.join(". ")].map(|text| text.replace('|', "\\|"));
    format!("| {short}`{name}` | {notes} |\n")
}
