//! The page on what a period cost. Its files are closed to all but those who may read money.

use rust_decimal::Decimal;

use super::datasets::{Datasets, MONEY};
use super::during;
use super::page::{Block, Section};
use crate::budgets::statement::tables::number;
use crate::budgets::statement::words::sum_of_money;
use crate::model::association::ROOT;
use crate::model::error::Result;
use crate::model::time::Period;
use crate::output::chart::{self, Axis, GREY, PALETTE, Series, SeriesShape};
use crate::output::number::counted;
use crate::output::prose::listed;
use crate::output::table::{Cell, Style, Table};
use crate::report::Report;
use crate::report::bills::Bills;

pub const PAGE: &str = "money.html";

/// Whether the file with this path within the report shows money.
pub fn has_money(path: &str) -> bool {
    path == PAGE || path.strip_prefix("data/").is_some_and(|name| name.starts_with(MONEY))
}

pub fn sections(report: &Report, bills: Option<&Result<Bills>>, datasets: &mut Datasets) -> Vec<Section> {
    let question = "What did it cost?";
    let bills = match bills {
        None => return Vec::new(),
        Some(Err(error)) => {
            return vec![
                Section::new(question, "That cannot be worked out").with([Block::Paragraph(error.to_string())]),
            ];
        }
        Some(Ok(bills)) => bills,
    };
    let (zone, totals) = (report.snapshot.cluster.zone, bills.totals());
    let sums: Vec<String> = totals.iter().map(|&(money, total)| sum_of_money(total, money)).collect();
    let part = match bills.unpriced_months {
        0 if bills.has_unpriced => ", for the usage that has a rate".into(),
        0 => String::new(),
        count => format!(", without {} whose usage has no rate", counted(count, "month")),
    };
    let mut whole = Section::new(question, format!("{} {}{part}", listed(&sums), during(report.review.window, zone)));
    if let [(money, _)] = totals[..] {
        let bars = |label, colour, is_closed: bool| {
            let months = bills.months.iter().filter(|month| month.is_closed == is_closed);
            Series::new(
                label,
                colour,
                SeriesShape::Bar,
                months.filter_map(|month| Some((month.window.from, number(Some(month.amount))?))),
            )
        };
        let series = [bars("closed", PALETTE[0], true), bars("not closed", GREY, false)];
        let title =
            if money.currency.is_empty() { "Amount a month".into() } else { format!("{} a month", money.currency) };
        whole =
            whole.with([chart::by_period(Period::Month, report.review.window, zone, Axis::of(&title), &series).into()]);
    }
    let open = bills.months.iter().filter(|month| !month.is_closed).count();
    let caveats = [
        (open > 0).then(|| {
            format!("The amounts can still change for {}, priced by today's sheets.", counted(open, "open month"))
        }),
        bills.has_unpriced.then(|| "Some usage has no rate, and is in no amount.".to_owned()),
    ];
    let months = Table::of(&bills.months)
        .for_people("From", |month| month.window.from.date(zone).to_string())
        .data("from", |month| Cell::time(month.window.from, zone))
        .data("to", |month| Cell::time(month.window.to, zone))
        .data("amount", |month| number(Some(month.amount)))
        .data("currency", |month| &month.money.currency)
        .number("", "Amount", Style::Money, |month| sum_of_money(month.amount, &month.money))
        .text("state", "State", |month| if month.is_closed { "closed" } else { "open" });
    let shown = |amount: Decimal, currency: &str| {
        totals.iter().find(|(money, _)| money.currency == currency).map(|(money, _)| sum_of_money(amount, money))
    };
    let mut payers: Vec<_> =
        bills.accounts.iter().filter(|((name, _), bill)| name != ROOT || !bill.own.is_zero()).collect();
    payers.sort_by_key(|(_, bill)| std::cmp::Reverse(bill.with_those_below));
    let has_levels = payers.iter().any(|(_, bill)| bill.own != bill.with_those_below);
    let accounts = Table::of(payers)
        .text("account", "Account", |((name, _), _)| name)
        .data("amount", |(_, bill)| number(Some(bill.own)))
        .data("amount_with_those_below", |(_, bill)| number(Some(bill.with_those_below)))
        .data("currency", |((_, currency), _)| currency)
        .number("", "For its own jobs", Style::Money, |((_, currency), bill)| shown(bill.own, currency))
        .number("", "With those below", Style::Money, |((_, currency), bill)| shown(bill.with_those_below, currency))
        .shown_if(has_levels);
    vec![
        whole.with(caveats.into_iter().flatten().map(Block::Aside)).half(),
        Section::new("In which months?", "Each with its refunds and corrections")
            .half()
            .with(datasets.show("money_by_month", months.build())),
        Section::new("Who pays?", "What the accounts owe for their own jobs adds up to the whole")
            .with(datasets.show("money_by_account", accounts.build())),
    ]
}
