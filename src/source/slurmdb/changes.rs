//! Decodes `txn_table`, whose entries are fragments of the SQL that slurmdbd ran.

use super::catalogue::{Catalogue, LIMIT_COLUMNS};
use crate::model::Text;
use crate::model::association::Shares;
use crate::model::edit::{Edit, NewValue, Subject, Target, Verb};
use crate::model::limits::LimitValue;
use crate::model::records::LogEntry;

const ADD_ASSOCIATION: i64 = 1404;
const MODIFY_ASSOCIATIONS: i64 = 1429;
const REMOVE_ACCOUNTS: i64 = 1435;
const REMOVE_ASSOCIATIONS: i64 = 1437;
const REMOVE_USERS: i64 = 1439;
const ADD_QOS: i64 = 1447;
const REMOVE_QOS: i64 = 1450;
const MODIFY_QOS: i64 = 1451;
const MODIFY_JOB: i64 = 1476;

/// The numbers in a condition. Releases differ in how they join a list, so separators are ignored.
fn numbers<T: std::str::FromStr>(subject: &str) -> impl Iterator<Item = T> {
    subject.split(|c: char| !c.is_ascii_digit()).filter_map(|digits| digits.parse().ok())
}

fn quoted(subject: &str) -> impl Iterator<Item = Text> {
    subject.split('\'').skip(1).step_by(2).map(Text::from)
}

/// The `job_db_inx` of the jobs that `sacctmgr modify job` changed.
pub fn modified_jobs(changes: &[LogEntry]) -> Vec<u64> {
    changes.iter().filter(|change| change.action == MODIFY_JOB).flat_map(|change| numbers(&change.subject)).collect()
}

pub fn edits(change: &LogEntry, wanted: Subject, catalogue: &Catalogue) -> Vec<Edit> {
    if [ADD_QOS, MODIFY_QOS, REMOVE_QOS].contains(&change.action) != (wanted == Subject::Qos) {
        return Vec::new();
    }
    let subject = change.subject.as_str();
    let associations = || numbers(subject).map(Target::Association).collect();
    let (verb, targets): (Verb, Vec<Target>) = match change.action {
        ADD_ASSOCIATION => (Verb::Add, associations()),
        MODIFY_ASSOCIATIONS => (Verb::Modify, associations()),
        REMOVE_ASSOCIATIONS => (Verb::Remove, associations()),
        REMOVE_USERS => (Verb::Remove, quoted(subject).map(Target::User).collect()),
        REMOVE_ACCOUNTS => (Verb::Remove, quoted(subject).map(Target::Account).collect()),
        ADD_QOS => (Verb::Add, vec![Target::QosName(subject.into())]),
        MODIFY_QOS => (Verb::Modify, quoted(subject).map(Target::QosName).collect()),
        REMOVE_QOS => (Verb::Remove, numbers(subject).map(Target::QosId).collect()),
        _ => return Vec::new(),
    };
    // A TRES limit is written once for each row, as `column = if (id=7, 'new', column)`.
    let (mut common, mut by_row) = (Vec::new(), foldhash::HashMap::<i64, Vec<NewValue>>::default());
    for (column, value) in assignments(&change.info) {
        if value.starts_with("if") {
            let field = quoted(value).next().and_then(|new| field(column, &new, catalogue));
            numbers(value)
                .next()
                .zip(field)
                .into_iter()
                .for_each(|(id, field)| by_row.entry(id).or_default().push(field));
        } else {
            common.extend(field(column, value.trim_matches('\''), catalogue));
        }
    }
    let edit = |target, fields| Edit { time: change.time, actor: change.actor.clone(), verb, target, fields };
    let row = |id| if change.action == MODIFY_QOS { Target::QosId(id) } else { Target::Association(id) };
    let own = by_row.into_iter().map(|(id, fields)| edit(row(id), fields));
    targets.into_iter().map(|target| edit(target, common.clone())).chain(own).collect()
}

/// Splits `a=1, b='x,y', c = if (id=2, 'z', c)` into columns and values.
fn assignments(info: &str) -> impl Iterator<Item = (&str, &str)> {
    let (mut depth, mut in_quotes) = (0_i64, false);
    let separates = move |c: char| {
        match c {
            '\'' => in_quotes = !in_quotes,
            '(' if !in_quotes => depth += 1,
            ')' if !in_quotes => depth -= 1,
            _ => {}
        }
        c == ',' && depth == 0 && !in_quotes
    };
    info.split(separates).filter_map(|item| item.split_once('=')).map(|(column, value)| (column.trim(), value.trim()))
}

/// Fields that the log gives only as expressions on the old value, such as QOS lists, are left out.
fn field(column: &str, value: &str, catalogue: &Catalogue) -> Option<NewValue> {
    let number = value.parse::<i64>().ok().filter(|&number| number >= 0);
    match column {
        "shares" => Some(NewValue::Shares(Shares::from_slurm(number?))),
        "parent_acct" => Some(NewValue::Parent(value.into())),
        "priority" => Some(NewValue::Priority(number)),
        "usage_factor" => value.parse().ok().filter(|factor: &f64| factor.is_finite()).map(NewValue::UsageFactor),
        _ => {
            let (_, limit) = LIMIT_COLUMNS.into_iter().find(|(name, _)| *name == column)?;
            let value = if limit.is_per_tres() {
                Some(LimitValue::PerTres(catalogue.tres(value)))
            } else {
                number.map(LimitValue::Count)
            };
            Some(NewValue::Limit(limit, value))
        }
    }
}
