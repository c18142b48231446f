//! One row of a budget sheet, checked against the clusters.

use std::cell::OnceCell;
use std::collections::BTreeSet;

use chrono_tz::Tz;
use foldhash::HashMap;

use crate::model::Text;
use crate::model::budget::{Cap, Carry, Grant, GrantAmount, Renewal};
use crate::model::budget_scope::BudgetScope;
use crate::model::charge_unit::is_unit_name;
use crate::model::cluster::Cluster;
use crate::model::error::{Error, Result};
use crate::model::time::Time;
use crate::model::tres;
use crate::model::units::Hours;
use crate::source::sheet::{Faults, SheetRow};

/// Far above any real budget, and low enough that its minutes fit Slurm's integers.
const MOST_HOURS: f64 = 1e15;
pub const SCOPE: [&str; 4] = ["budget", "user", "partition", "qos"];
pub const CARRY: [&str; 2] = ["carry_over", "carry_overspend"];

pub struct BudgetEntry {
    pub line: usize,
    pub account: Text,
    /// The row is for each child of the account: `students/*`.
    pub for_children: bool,
    pub tres: Text,
    pub scope: BudgetScope,
    /// The clusters that share it, in order of name.
    pub members: Vec<usize>,
    pub hours: HoursCell,
    pub renewal: Renewal,
    /// Whether `renewal` is the row's own, and not the default.
    pub names_period: bool,
    pub from: Option<Time>,
    pub until: Option<Time>,
    kind: Option<EntryKind>,
    pub carry: Carry,
}

#[derive(Clone, Copy, PartialEq)]
pub enum EntryKind {
    Grant,
    Purchase,
    Refund,
}

impl EntryKind {
    pub fn of(row: &SheetRow) -> Result<Option<Self>> {
        match row.word("kind").as_str() {
            "" => Ok(None),
            "grant" => Ok(Some(Self::Grant)),
            "purchase" => Ok(Some(Self::Purchase)),
            "refund" => Ok(Some(Self::Refund)),
            _ => Err(Error::new(format!("kind: '{}' is none of grant, purchase and refund", row.text("kind")))),
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum HoursCell {
    Amount(GrantAmount),
    Equal,
}

impl BudgetEntry {
    pub fn grant(&self, amount: GrantAmount) -> Grant {
        let Self { line, renewal, from, until, kind, carry, .. } = *self;
        let is_bought = kind.map_or(renewal.cycle().is_none(), |kind| kind == EntryKind::Purchase);
        Grant { amount, renewal, from, until, is_bought, carry, line: Some(line) }
    }

    /// A carry-over of 0.25 is in hours, but whoever wrote it most likely meant a quarter.
    pub fn doubt(&self) -> Option<String> {
        CARRY.into_iter().zip([self.carry.unspent, self.carry.overspent]).find_map(|(column, cap)| match cap? {
            Cap::Hours(Hours(hours)) if hours <= 1.0 => Some(format!(
                "{column} is in hours, so at most {hours} of them pass on; for a part of the period's hours, write {}%",
                (1e4 * hours).round() / 100.0
            )),
            _ => None,
        })
    }

    fn checked(self) -> Result<Self> {
        let recurs = self.renewal.cycle().is_some();
        let fault = match self.hours {
            _ if self.renewal.needs_date() && self.from.is_none() => {
                format!("the period {} needs a date in `from`", self.renewal.name())
            }
            _ if self.until.is_some() && self.until <= self.from => "`until` is not after `from`".into(),
            HoursCell::Amount(_) if self.carry.is_set() && !recurs => {
                "only a period that recurs can carry hours over; `once` hours stay until they expire".into()
            }
            HoursCell::Equal if !self.for_children => format!("equal is for an account's children: {}/*", self.account),
            HoursCell::Equal if self.renewal == Renewal::Opening => "an opening balance cannot be equal".into(),
            HoursCell::Amount(GrantAmount::OfCapacity(_)) if !recurs => {
                "a percentage needs a period that recurs".into()
            }
            HoursCell::Amount(GrantAmount::OfCapacity(_)) if is_unit_name(&self.tres) => {
                format!("a cluster has no capacity in {}, of which this could be a percentage", self.tres)
            }
            HoursCell::Amount(GrantAmount::Hours(hours)) if hours < Hours::ZERO && recurs => {
                "recurring hours cannot be negative; a correction has the period once".into()
            }
            _ => return Ok(self),
        };
        Err(Error::new(fault))
    }
}

/// The clusters that a sheet can speak of.
pub struct KnownClusters<'a> {
    all: &'a [&'a Cluster],
    /// Each cluster's accounts, deleted ones included, by their names in lower case.
    accounts: Vec<HashMap<Text, Text>>,
    /// The users of all of them, likewise, once a row has named one.
    users: OnceCell<HashMap<Text, Text>>,
}

impl<'a> KnownClusters<'a> {
    /// The one that is being asked about.
    pub const OWN: usize = 0;

    pub fn new(all: &'a [&'a Cluster]) -> Self {
        let accounts = |cluster: &&Cluster| {
            let rows = cluster.roster.histories().iter().map(|history| &history.last().value);
            rows.filter(|row| !row.is_user()).map(|row| (row.account.to_lowercase(), row.account.clone())).collect()
        };
        Self { all, accounts: all.iter().map(accounts).collect(), users: OnceCell::new() }
    }

    pub fn has_account(&self, name: &str) -> bool {
        self.accounts.iter().any(|accounts| accounts.contains_key(name))
    }

    pub fn everyone(&self) -> Vec<usize> {
        (0..self.all.len()).collect()
    }

    /// A shared budget has the same periods whichever cluster is asked.
    pub fn zone(&self, members: &[usize]) -> Tz {
        self[members.first().copied().unwrap_or(Self::OWN)].zone
    }

    /// Notes every fault of the row, not only its first.
    pub fn entry(&self, row: &SheetRow, default: Renewal, faults: &mut Faults) -> Option<BudgetEntry> {
        let line = row.line;
        let named = faults.check(line, self.named(row.text("cluster")));
        let scope = named.clone().filter(|named| !named.is_empty());
        let members = scope.clone().unwrap_or(vec![Self::OWN]);
        let scope = scope.unwrap_or_else(|| self.everyone());
        let parent = row.text("account").strip_suffix("/*");
        let account = faults.check(line, self.account(parent.unwrap_or(row.text("account")), &scope));
        let tres = faults.check(line, self.tres(&row.word("tres"), &scope));
        let hours = faults.check(line, hours(row));
        let kind = faults.check(line, EntryKind::of(row));
        let [unspent, overspent] = CARRY.map(|column| faults.check(line, cap(row, column)));
        let default = if kind == Some(Some(EntryKind::Purchase)) { Renewal::Once } else { default };
        let period = row.word("period");
        let renewal = faults.check(line, if period.is_empty() { Ok(default) } else { Renewal::parse(&period) });
        let [from, until] = ["from", "until"].map(|column| faults.check(line, date(row, column, self.zone(&members))));
        let entry = BudgetEntry {
            line,
            account: account?,
            for_children: parent.is_some(),
            tres: tres?,
            scope: self.scope(row),
            members: named.and(Some(members))?,
            hours: hours?,
            renewal: renewal?,
            names_period: !period.is_empty(),
            from: from?,
            until: until?,
            kind: kind?,
            carry: Carry { unspent: unspent?, overspent: overspent? },
        };
        faults.check(line, entry.checked())
    }

    /// As Slurm spells the name, if any of the clusters has an association for it.
    pub fn user(&self, name: &str) -> Option<&Text> {
        let rows = || self.all.iter().flat_map(|cluster| cluster.roster.all()).map(|(_, row)| &row.user);
        let users = self.users.get_or_init(|| rows().map(|user| (user.to_lowercase(), user.clone())).collect());
        users.get(name.to_lowercase().as_str())
    }

    /// Rows that differ only in the case of these names are one budget.
    fn scope(&self, row: &SheetRow) -> BudgetScope {
        let [name, user, partition, qos] = SCOPE.map(|column| Text::from(row.text(column).to_lowercase()));
        let [partition, qos] = [partition, qos].map(|name| if name == "*" { Text::default() } else { name });
        let user = if user.is_empty() { user } else { self.user(&user).cloned().unwrap_or(user) };
        BudgetScope { name, user, partition, qos }
    }

    /// The clusters that a cell lists.
    pub fn named(&self, text: &str) -> Result<Vec<usize>> {
        let find = |name: &str| {
            let found = self.all.iter().position(|cluster| cluster.name.eq_ignore_ascii_case(name));
            found.ok_or_else(|| Error::unknown("cluster", name, self.all.iter().map(|cluster| &cluster.name)))
        };
        let names = text.split(|c: char| c.is_whitespace() || ",;+/|&".contains(c)).filter(|name| !name.is_empty());
        let mut members = names.map(find).collect::<Result<Vec<_>>>()?;
        members.sort_by_key(|&member| &self[member].name);
        members.dedup();
        Ok(members)
    }

    pub fn account(&self, name: &str, scope: &[usize]) -> Result<Text> {
        if name.is_empty() {
            return Err(Error::new("the account is empty"));
        }
        let known = || scope.iter().map(|&member| &self.accounts[member]);
        let found = known().find_map(|accounts| accounts.get(name.to_lowercase().as_str()));
        found.cloned().ok_or_else(|| Error::unknown("account", name, known().flat_map(HashMap::values)))
    }

    /// A misspelt TRES would count no use at all, so it is checked against what the clusters have.
    pub fn tres(&self, word: &str, scope: &[usize]) -> Result<Text> {
        let name = tres::canonical_name(if word.is_empty() { tres::CPU } else { word });
        let sizes = || scope.iter().flat_map(|&member| &self[member].sizes);
        let usual = [tres::CPU, tres::GPU, tres::BILLING, tres::MEM, tres::NODE];
        let known = || usual.into_iter().chain(sizes().flat_map(|size| size.tres.iter().map(|(name, _)| name)));
        let units = || scope.iter().flat_map(|&member| &self[member].units).filter(|unit| unit.expression.is_some());
        let known = || known().chain(units().map(|unit| unit.name.as_str()));
        if known().any(|known| known == name) || (sizes().next().is_none() && name.contains('/')) {
            return Ok(name);
        }
        Err(Error::unknown("TRES", word, known().collect::<BTreeSet<_>>()))
    }
}

impl std::ops::Index<usize> for KnownClusters<'_> {
    type Output = Cluster;
    fn index(&self, member: usize) -> &Cluster {
        self.all[member]
    }
}

pub fn date(row: &SheetRow, column: &str, zone: Tz) -> Result<Option<Time>> {
    match row.word(column).as_str() {
        "always" | "never" => Ok(None),
        // How databases and spreadsheets say never.
        date if date.contains("9999") => Ok(None),
        _ => row.time(column, zone),
    }
}

fn cap(row: &SheetRow, column: &str) -> Result<Option<Cap>> {
    match row.word(column).as_str() {
        "" | "no" | "none" => return Ok(None),
        "all" | "yes" => return Ok(Some(Cap::All)),
        _ => {}
    }
    let hours = || row.number(column).map_err(|error| error.hint("write hours, a percentage or `all`"));
    let (number, cap) = match row.fraction(column)? {
        Some(fraction) => (fraction, Cap::Part(fraction)),
        None => hours()?.map_or((0.0, Cap::All), |hours| (hours, Cap::Hours(Hours(hours)))),
    };
    if number < 0.0 {
        return Err(Error::new(format!("{column} cannot be negative")));
    }
    Ok((number > 0.0).then_some(cap))
}

fn hours(row: &SheetRow) -> Result<HoursCell> {
    if row.word("hours") == "equal" {
        return Ok(HoursCell::Equal);
    }
    let amount = match row.fraction("hours")? {
        Some(fraction) if (0.0..=1.0).contains(&fraction) => GrantAmount::OfCapacity(fraction),
        Some(_) => return Err(Error::new("hours: a percentage of capacity is from 0% to 100%")),
        None => match row.number("hours")? {
            Some(hours) if hours.abs() <= MOST_HOURS => GrantAmount::Hours(Hours(hours)),
            Some(_) => return Err(Error::new(format!("hours: '{}' is too large", row.text("hours")))),
            None if !row.text("job").is_empty() => {
                return Err(Error::new("hours is empty").hint("a row that gives a job back needs the kind refund"));
            }
            None => return Err(Error::new("hours is empty").hint("write a number, or remove the row")),
        },
    };
    Ok(HoursCell::Amount(amount))
}
