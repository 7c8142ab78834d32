//! Tips for the usual mistakes in writing the server's command.

use std::env;
use std::path::Path;

use clap::Parser;
use clap::error::{ContextKind, ContextValue, ErrorKind};

use super::options::{Cli, Options};

/// Reads the command line, or exits with clap's message and a tip if `--` is missing.
pub fn parse() -> Options {
    let mut error = match Cli::try_parse() {
        Ok(Cli::Drill(options)) => return options,
        Err(error) => error,
    };
    if error.kind() == ErrorKind::UnknownArgument
        && !env::args_os().any(|argument| argument == "--")
        && let Some(ContextValue::String(word)) = error.get(ContextKind::InvalidArg)
        && !word.starts_with('-')
    {
        let tip = format!("put `--` before the server's command: lameduck drill -- {word}");
        error.insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![tip.into()]));
    }
    error.exit()
}

/// What to write in place of a command whose program was not found.
pub fn tip_for_missing_program(command: &[String]) -> Option<String> {
    let program = command.first()?;
    if program.contains(char::is_whitespace) {
        let script = quote(std::slice::from_ref(program));
        Some(format!(
            "write the command without quotes around it, or give it to a shell: -- sh -c {script}"
        ))
    } else if program.contains('=') {
        let command = quote(command);
        Some(format!("set variables before `lameduck`, or use env: -- env {command}"))
    } else if Path::new(program).is_file() && !program.contains('/') {
        Some(format!("a program in this folder is written ./{program}"))
    } else {
        None
    }
}

/// The command as one would type it in a shell.
fn quote(command: &[String]) -> String {
    let quote_word = |word: &String| {
        // shlex would also quote `NAME=value` and `--flag=value`, which nobody types so.
        let bare = word.replace('=', "");
        match shlex::try_quote(&bare).is_ok_and(|quoted| quoted == bare) {
            true => word.clone(),
            false => shlex::try_quote(word).unwrap_or_default().into_owned(),
        }
    };
    command.iter().map(quote_word).collect::<Vec<_>>().join(" ")
}
