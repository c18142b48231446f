//! The commands that make a list of changes.

use std::collections::BTreeMap;

use crate::model::plan::{Change, Setting, Value};

/// sacctmgr reads lines of up to 4,095 bytes.
const NAMES_PER_COMMAND: usize = 25;

#[derive(Debug, Clone, PartialEq)]
pub enum Command {
    /// The words after `sacctmgr -i`.
    Sacctmgr(Vec<String>),
    Scontrol(Vec<String>),
}

impl Command {
    pub fn words(&self) -> Vec<&str> {
        let (program, words) = match self {
            Self::Sacctmgr(words) => (&["sacctmgr", "-i"][..], words),
            Self::Scontrol(words) => (&["scontrol"][..], words),
        };
        program.iter().copied().chain(words.iter().map(String::as_str)).collect()
    }

    /// As a shell needs it. The names were checked, so only the quotes of an empty partition are left to protect.
    pub fn shell_line(&self) -> String {
        let quoted = |word: &str| if word.contains('"') { format!("'{word}'") } else { word.to_owned() };
        self.words().into_iter().map(quoted).collect::<Vec<_>>().join(" ")
    }
}

/// Those that get the same value share a command.
pub fn commands<'a>(cluster: &str, changes: impl IntoIterator<Item = &'a Change>) -> Vec<Command> {
    let mut commands = Vec::new();
    let mut groups = BTreeMap::<(Vec<String>, String), Vec<&str>>::new();
    for change in changes {
        let value = if change.after == Value::Unset { "-1".to_owned() } else { change.after.to_string() };
        let assignment = match &change.setting {
            Setting::Priority => format!("priority={value}"),
            Setting::Shares => format!("fairshare={value}"),
            Setting::Minutes(tres) => format!("GrpTRESMins={tres}={value}"),
            Setting::Jobs => format!("GrpJobs={value}"),
            Setting::Tres(tres) => format!("GrpTRES={tres}={value}"),
            Setting::Dampening => {
                commands.push(Command::Scontrol(["-M", cluster, "fsdampeningfactor", &value].map(String::from).into()));
                continue;
            }
        };
        let (name, place) = if change.user.is_empty() {
            (&change.account, Vec::new())
        } else {
            // Without a partition, sacctmgr would change the user's associations in every partition too.
            let partition = if change.partition.is_empty() { "\"\"" } else { &change.partition };
            (&change.user, vec![format!("account={}", change.account), format!("partition={partition}")])
        };
        groups.entry((place, assignment)).or_default().push(name);
    }
    for ((place, assignment), names) in groups {
        for names in names.chunks(NAMES_PER_COMMAND) {
            let entity = if place.is_empty() { "account" } else { "user" };
            let mut words = vec!["modify".into(), entity.into(), "where".into(), format!("name={}", names.join(","))];
            words.extend(place.iter().cloned());
            words.extend([format!("cluster={cluster}"), "set".into(), assignment.clone()]);
            commands.push(Command::Sacctmgr(words));
        }
    }
    commands
}
