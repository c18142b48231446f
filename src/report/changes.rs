//! What admins changed in the tree and the QOS, field by field.

use std::collections::BTreeMap;

use crate::model::Text;
use crate::model::association::{AssocKey, Association};
use crate::model::cluster::Cluster;
use crate::model::history::Dated;
use crate::model::limits::{LimitValue, Limits};
use crate::model::qos::Qos;
use crate::model::time::{Time, Window};

#[derive(Debug, Clone, PartialEq)]
pub struct PolicyChange {
    pub time: Time,
    /// False where the time is only when the change was first seen.
    pub exact: bool,
    pub actor: Text,
    /// Empty for a change to a QOS.
    pub association: AssocKey,
    pub qos: Text,
    pub field: String,
    pub before: String,
    pub after: String,
}

type Fields = BTreeMap<String, String>;

/// A script that sets shares can make millions of changes in a year, and each takes over a kilobyte in a report.
const MOST_LISTED: usize = 25_000;

/// The latest changes within `window`, its end included, newest first; and how many earlier ones it has.
pub fn changes(cluster: &Cluster, window: Window) -> (Vec<PolicyChange>, usize) {
    let (mut changes, mut earlier) = (Vec::new(), 0);
    for history in cluster.roster.histories() {
        let key = || history.last().value.key();
        // A change at the window's very start is told from the state before it.
        let states = history.rows_with(Window::new(window.from - 1, window.to));
        changes.extend(
            differences(&states, window, |row| association_fields(row))
                .map(|change| PolicyChange { association: key(), ..change }),
        );
        if changes.len() > 2 * MOST_LISTED {
            earlier += keep_latest(&mut changes);
        }
    }
    for (name, history) in &cluster.qos {
        changes.extend(
            differences(history.rows(), window, qos_fields).map(|change| PolicyChange { qos: name.clone(), ..change }),
        );
    }
    earlier += keep_latest(&mut changes);
    (changes, earlier)
}

/// Gives the number that were dropped.
fn keep_latest(changes: &mut Vec<PolicyChange>) -> usize {
    changes.sort_by_key(|change| std::cmp::Reverse(change.time));
    changes.drain(MOST_LISTED.min(changes.len())..).count()
}

fn differences<T>(
    rows: &[Dated<T>],
    window: Window,
    fields: impl Fn(&T) -> Fields,
) -> impl Iterator<Item = PolicyChange> {
    rows.windows(2).filter(move |pair| (window.from..=window.to).contains(&pair[1].valid_from)).flat_map(move |pair| {
        let (before, after) = (fields(&pair[0].value), fields(&pair[1].value));
        let value = |fields: &Fields, name: &String| {
            fields.get(name).filter(|value| !value.is_empty()).cloned().unwrap_or_else(|| "unset".into())
        };
        let names = after.keys().chain(before.keys().filter(|name| !after.contains_key(*name)));
        let change = |name: &String| PolicyChange {
            time: pair[1].valid_from,
            exact: pair[1].exact,
            actor: pair[1].actor.clone(),
            association: AssocKey::default(),
            qos: Text::default(),
            field: name.clone(),
            before: value(&before, name),
            after: value(&after, name),
        };
        names.map(change).filter(|change| change.before != change.after).collect::<Vec<_>>()
    })
}

fn fields<const N: usize>(own: [(&str, String); N], deleted: bool, priority: Option<i64>, limits: &Limits) -> Fields {
    let limits = limits.0.iter().map(|(limit, value)| match value {
        LimitValue::Count(count) => (format!("{limit:?}"), count.to_string()),
        LimitValue::PerTres(tres) => (format!("{limit:?}"), tres.to_string()),
    });
    let shared = [
        ("Status", if deleted { "deleted" } else { "active" }.into()),
        ("Priority", priority.map(|priority| priority.to_string()).unwrap_or_default()),
    ];
    own.into_iter().chain(shared).map(|(name, value)| (name.to_owned(), value)).chain(limits).collect()
}

fn association_fields(row: &Association) -> Fields {
    let own = [
        ("Shares", row.shares.count().map_or("parent".into(), |count| count.to_string())),
        ("Parent", row.parent.to_string()),
        ("QOS", format!("{}{}", row.qos, row.delta_qos)),
        ("DefaultQOS", row.default_qos.to_string()),
    ];
    fields(own, row.deleted, row.priority, &row.limits)
}

fn qos_fields(row: &Qos) -> Fields {
    fields(
        [("UsageFactor", row.usage_factor.to_string()), ("Flags", row.flags.to_string())],
        row.deleted,
        row.priority,
        &row.limits,
    )
}
