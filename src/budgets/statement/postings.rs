//! From the scan's items to postings, each of one TRES at one rate, and from those to lines.

use std::collections::{BTreeMap, BTreeSet};

use rust_decimal::Decimal;

use super::document::{PostingKind, StatementLine};
use crate::engine::itemised::{ChargedItem, Counted, Items, Refunded};
use crate::model::Text;
use crate::model::budget_scope::BudgetScope;
use crate::model::charge_unit::is_unit_name;
use crate::model::rates::{Rate, Rates};
use crate::model::time::{Time, Window};
use crate::model::tree::{AssocIndex, Tree};
use crate::model::tres::{MEM, untyped};
use crate::model::units::Seconds;
use crate::policy::rates::{self, Tie, Use};

#[derive(Clone, Copy)]
pub struct Posting<'a> {
    pub item: &'a ChargedItem,
    pub refunded: Option<&'a Refunded>,
    /// Each type of GPU that was counted has postings of its own, and `gres/gpu` has the rest.
    pub tres: &'a Text,
    /// Below zero for a refund.
    pub counted: Counted,
    pub rate: Option<&'a Rate>,
}

/// For two rates that tie, a use on which they do.
pub type Ties = BTreeMap<Tie, String>;

impl Posting<'_> {
    pub fn booked(&self) -> Time {
        self.refunded.map_or(self.item.used, |refunded| refunded.booked)
    }

    pub fn is_of(&self, tres: &str) -> bool {
        self.tres == tres || untyped(self.tres) == tres
    }
}

/// Without rates, in order of the time at which they are booked.
pub fn postings<'a>(items: &'a Items, names: &'a [Text]) -> Vec<Posting<'a>> {
    let used = items.used.iter().map(|(item, sums)| (item, None, sums));
    let refunded = items.refunded.iter().map(|((item, refunded), sums)| (item, Some(refunded), sums));
    let mut all: Vec<_> = used.chain(refunded).collect();
    all.sort_unstable_by_key(|&(item, refunded, _)| (refunded.map_or(item.used, |it| it.booked), item, refunded));
    let mut postings = Vec::new();
    for (item, refunded, sums) in all {
        for (tres, &whole) in names.iter().zip(sums) {
            let mut counted = whole;
            for (_, &typed) in names.iter().zip(sums).filter(|(name, _)| *name != tres && untyped(name) == tres) {
                counted += typed * -1.0;
            }
            if counted.held + counted.suspended > 1e-6 {
                let counted = counted * if refunded.is_some() { -1.0 } else { 1.0 };
                postings.push(Posting { item, refunded, tres, counted, rate: None });
            }
        }
    }
    postings
}

/// Those that are booked within `window`.
pub fn within<'s, 'a>(postings: &'s [Posting<'a>], window: Window) -> &'s [Posting<'a>] {
    let place = |time| postings.partition_point(|posting| posting.booked() < time);
    &postings[place(window.from)..place(window.to.max(window.from))]
}

/// Each account's postings and those of all below it, at the rates of the first of `sheets` that covers them.
pub fn by_account<'a>(
    postings: &[Posting<'a>],
    tree: &Tree,
    sheets: &[&'a Rates],
    ties: &mut Ties,
) -> Vec<Vec<Posting<'a>>> {
    let (mut covered, mut lineages) = (vec![Vec::new(); tree.size()], vec![Vec::new(); tree.size()]);
    for &posting in postings {
        let ChargedItem { account, partition, qos, used, .. } = posting.item;
        let lineage: &mut Vec<Text> = &mut lineages[*account];
        if lineage.is_empty() {
            lineage.extend(tree.path_up(*account).map(|up| tree.association(up).account.clone()));
        }
        let used = Use { tres: posting.tres, partition, qos, lineage, time: *used };
        let rate = sheets.iter().find_map(|sheet| {
            rates::choose(sheet, used).unwrap_or_else(|tie| {
                let example = || format!("{}'s {} in partition {partition} and QOS {qos}", lineage[0], used.tres);
                ties.entry(tie).or_insert_with(example);
                None
            })
        });
        tree.path_up(*account).for_each(|up| covered[up].push(Posting { rate, ..posting }));
    }
    covered
}

/// How one ledger shows its postings.
pub struct LedgerStyle<'a> {
    pub account: AssocIndex,
    pub tres: &'a Text,
    /// Of the ledger's budget, if it has one.
    pub scope: Option<&'a BudgetScope>,
    /// Its lines have the amounts for this TRES, and should each have one.
    pub is_priced: bool,
    pub decimals: u8,
    pub row_notes: Option<&'a BTreeMap<usize, Text>>,
}

/// What makes a line. Usage comes before refunds.
type Key<'a> = (Option<(&'a Text, Option<usize>)>, &'a Text, &'a Text, Option<(&'a Text, Decimal)>);

impl LedgerStyle<'_> {
    /// The usage and refunds of `window`. A budget that `is_physical` loses the hours held, and others those charged.
    pub fn lines(&self, postings: &[Posting], window: Window, is_physical: bool) -> Vec<StatementLine> {
        let mut sums = BTreeMap::<Key, (Time, Counted, f64)>::new();
        for posting in within(postings, window).iter().filter(|posting| posting.is_of(self.tres)) {
            let ChargedItem { account, partition, qos, user, .. } = posting.item;
            if self.scope.is_some_and(|scope| !scope.counts(user, partition, qos)) {
                continue;
            }
            let refund = posting.refunded.map(|refunded| (&refunded.job, refunded.line));
            let rate = posting.rate.filter(|_| self.is_priced).map(|rate| (&rate.tres, rate.price));
            let (date, counted, own) = sums.entry((refund, partition, qos, rate)).or_default();
            *date = posting.refunded.map_or(window.to - 1, |refunded| refunded.booked);
            *counted += posting.counted;
            *own += if *account == self.account { posting.counted.charged } else { 0.0 };
        }
        let mut lines = Vec::new();
        for ((refund, partition, qos, rate), (date, counted, own)) in sums {
            let amount = |seconds| {
                let cost = rates::cost(rate?.1, self.tres, Seconds(seconds))?;
                Some(rates::rounded(cost, self.decimals))
            };
            let priced_as = rate.map_or(self.tres, |(tres, _)| tres);
            let is_unpriced = self.is_priced && counted.charged != 0.0 && amount(counted.charged).is_none();
            let remarks = [
                refund.map(|(_, line)| line.map_or("a node failed".into(), |line| self.note(line))),
                (self.scope.is_some() && priced_as != self.tres).then(|| priced_as.to_string()),
                (rate.is_some() && self.tres == MEM).then(|| "the rate is for a GiB".into()),
                (is_physical && counted.held != counted.charged).then(|| "this budget counts hours held".into()),
                is_unpriced.then(|| "no rate".into()),
            ];
            lines.push(StatementLine {
                date,
                kind: if refund.is_some() { PostingKind::Refund } else { PostingKind::Usage },
                tres: if self.scope.is_some() { self.tres } else { priced_as }.clone(),
                partition: partition.clone(),
                qos: qos.clone(),
                hours: Some(Seconds(0.0 - if is_physical { counted.held } else { counted.charged }).hours()),
                counted: refund.is_none().then_some(counted),
                rate: rate.map(|(_, price)| price),
                amount: amount(counted.charged),
                own_amount: amount(own),
                is_unpriced,
                job_label: refund.map(|(job, _)| job.clone()).unwrap_or_default(),
                note: remarks.into_iter().flatten().filter(|text| !text.is_empty()).collect::<Vec<_>>().join("; "),
            });
        }
        lines
    }

    /// What the sheet says on a line.
    pub fn note(&self, line: usize) -> String {
        self.row_notes.and_then(|notes| notes.get(&line)).map(Text::to_string).unwrap_or_default()
    }
}

/// The TRES that every account's statement lists: those with a rate, and those that ought to have one.
pub fn listed(rates: &Rates) -> BTreeSet<Text> {
    use crate::model::tres::{BILLING, CPU, GPU, NODE};
    let mut listed: BTreeSet<Text> = rates.rows().map(|rate| untyped(&rate.tres).into()).collect();
    // Each of these stands for all that a job holds.
    if !listed.iter().any(|tres| tres == BILLING || tres == NODE || is_unit_name(tres)) {
        listed.extend([CPU.into(), GPU.into()]);
    }
    listed
}
