//! The tree that stands in for a real one: every account under the root, and one share each.

use std::collections::BTreeMap;

use foldhash::HashSet;

use crate::model::Text;
use crate::model::association::{AssocKey, Association, ROOT};
use crate::model::history::Dated;
use crate::model::time::Time;

/// `stored`, with an association for each account and user in `members` that it lacks.
pub fn grown(stored: &[Dated<Association>], members: HashSet<(Text, Text)>) -> Vec<Dated<Association>> {
    let mut rows: BTreeMap<AssocKey, _> = stored.iter().map(|row| (row.value.key(), row.clone())).collect();
    for (account, user) in members {
        let account = if account.is_empty() { ROOT } else { &account };
        for key in [AssocKey::of_account(ROOT), AssocKey::of_account(account), AssocKey::new(account, &user, "")] {
            rows.entry(key.clone()).or_insert_with(|| Dated::first_seen(Time::DAWN, Association::plain(key)));
        }
    }
    rows.into_values().collect()
}
