//! The flags of `run` as data, so that they can be stored and laid over each other.

use std::any::TypeId;
use std::ffi::OsString;
use std::path::{self, PathBuf};
use std::sync::LazyLock;

use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Args, FromArgMatches, value_parser};

use crate::run_args::RunArgs;

/// The ids of the arguments that have no flag.
const LIST: &str = "tasks";
const EXTRA_ARGS: &str = "extra_args";
/// Each of a pair stands in for the other.
const ALTERNATIVES: [[&str; 2]; 3] = [
    [LIST, "each"],
    ["prompt", "prompt-file"],
    ["sign", "no-sign"],
];

/// All arguments of `run` but its state folder, which says where the others are stored.
static RUN_ARGUMENTS: LazyLock<Vec<Arg>> = LazyLock::new(|| {
    let command = RunArgs::augment_args(clap::Command::new("run"));
    command
        .get_arguments()
        .filter(|argument| argument.get_id() != "state")
        .cloned()
        .collect()
});

/// One use of a flag, or one argument that has none.
#[derive(Clone, PartialEq)]
pub(crate) struct Flag {
    /// Its long name, without the dashes.
    pub(crate) name: String,
    /// A switch has none.
    pub(crate) value: Option<OsString>,
}

fn name_of(argument: &Arg) -> &str {
    argument.get_long().unwrap_or(argument.get_id().as_str())
}

fn argument_named(name: &str) -> Option<&'static Arg> {
    RUN_ARGUMENTS
        .iter()
        .find(|argument| name_of(argument) == name)
}

/// The flags of `run` that were typed.
pub(crate) fn flags_in(matches: &ArgMatches) -> Vec<Flag> {
    let is_typed = |argument: &&Arg| {
        matches.value_source(argument.get_id().as_str()) == Some(ValueSource::CommandLine)
    };
    let mut flags = Vec::new();
    for argument in RUN_ARGUMENTS.iter().filter(is_typed) {
        for value in matches
            .get_raw(argument.get_id().as_str())
            .into_iter()
            .flatten()
        {
            let value = argument
                .get_action()
                .takes_values()
                .then(|| value.to_owned());
            flags.push(Flag {
                name: name_of(argument).to_owned(),
                value,
            });
        }
    }
    flags
}

/// The arguments that give these flags.
pub(crate) fn command_line(flags: &[Flag]) -> Vec<OsString> {
    let (extra, own): (Vec<_>, Vec<_>) = flags.iter().partition(|flag| flag.is_for_the_cli());
    let mut arguments: Vec<_> = own.into_iter().map(Flag::to_argument).collect();
    arguments.extend((!extra.is_empty()).then(|| "--".into()));
    arguments.extend(extra.into_iter().map(Flag::to_argument));
    arguments
}

impl Flag {
    fn to_argument(&self) -> OsString {
        match (&*self.name, &self.value) {
            (LIST | EXTRA_ARGS, value) => value.clone().unwrap_or_default(),
            (name, None) => format!("--{name}").into(),
            (name, Some(value)) => [format!("--{name}=").into(), value.clone()]
                .into_iter()
                .collect(),
        }
    }

    pub(crate) fn is_for_the_cli(&self) -> bool {
        self.name == EXTRA_ARGS
    }

    /// Whether it is about the same setting as the flag with that name.
    pub(crate) fn is_about(&self, name: &str) -> bool {
        self.name == name
            || ALTERNATIVES
                .iter()
                .any(|pair| pair.contains(&name) && pair.contains(&&*self.name))
    }

    /// Whether an earlier flag is dropped for this one. One that may be repeated adds to the earlier ones.
    pub(crate) fn replaces(&self, earlier: &Self) -> bool {
        let may_repeat = argument_named(&self.name)
            .is_some_and(|it| matches!(it.get_action(), ArgAction::Append));
        if may_repeat && !self.is_for_the_cli() {
            self == earlier
        } else {
            self.is_about(&earlier.name)
        }
    }

    /// The same flag for a command that runs in another folder.
    pub(crate) fn with_absolute_path(mut self) -> std::io::Result<Self> {
        let is_path = argument_named(&self.name)
            .is_some_and(|it| it.get_value_parser().type_id() == TypeId::of::<PathBuf>());
        if let Some(value) = self
            .value
            .as_mut()
            .filter(|_| is_path || self.name == "each")
        {
            let is_on_path = self.name == "codex" && !value.as_encoded_bytes().contains(&b'/');
            if !is_on_path && value != "-" {
                *value = path::absolute(&value)?.into();
            }
        }
        Ok(self)
    }
}

/// How a message calls the flag with that name.
pub(crate) fn in_words(name: &str) -> String {
    match name {
        LIST => "list".to_owned(),
        EXTRA_ARGS => "arguments after --".to_owned(),
        _ => format!("--{name}"),
    }
}

/// Any flags of `run`. Their values, and what each needs of the others, are checked once they are joined with the
/// stored ones.
pub(crate) struct MoreFlags(pub(crate) Vec<Flag>);

impl Args for MoreFlags {
    fn augment_args(command: clap::Command) -> clap::Command {
        command.args(RUN_ARGUMENTS.iter().map(unchecked))
    }

    fn augment_args_for_update(command: clap::Command) -> clap::Command {
        Self::augment_args(command)
    }
}

fn unchecked(argument: &'static Arg) -> Arg {
    let copy = Arg::new(argument.get_id())
        .long(argument.get_long())
        .short(argument.get_short())
        .aliases(argument.get_all_aliases().unwrap_or_default())
        .action(argument.get_action().clone())
        .last(argument.is_last_set())
        .hide(true);
    if !argument.get_action().takes_values() {
        return copy;
    }
    copy.value_parser(value_parser!(OsString))
        .allow_hyphen_values(argument.is_allow_hyphen_values_set())
}

impl FromArgMatches for MoreFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        Ok(Self(flags_in(matches)))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        self.0.extend(flags_in(matches));
        Ok(())
    }
}
