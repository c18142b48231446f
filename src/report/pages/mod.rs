//! The HTML report: static pages that need no network, and their numbers as CSV, JSON and a workbook.

mod account;
mod attention;
mod budgets;
mod changes;
mod datasets;
mod formulas;
mod front;
mod ledger;
mod limits;
mod members;
mod money;
mod page;
mod period;
mod queue;
pub mod simulation;
mod standing;
mod usage;
mod workbook;

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use askama::Template;
use chrono_tz::Tz;
use rayon::prelude::*;

pub use self::attention::{audit_finding, trust};
use self::datasets::{Datasets, LongTable};
pub use self::ledger::statement_page;
pub use self::money::has_money;
use self::page::{Link, Page, Section};
use super::known_part::KnownPart;
use super::news::Summary;
use super::{CheckedReport, Report};
use crate::model::error::{ErrorContext, Result};
use crate::model::finding::Severity;
use crate::model::spread::Spread;
use crate::model::time::{DAY, HOUR, MINUTE, Period, Time, Window};
use crate::model::tree::Tree;
use crate::output::number;
use crate::output::prose::duration;
use crate::policy::formula::Formula;

pub const INDEX: &str = "index.html";
const AUDIT: &str = "audit.html";
const CHANGES: &str = "changes.html";
const PERIOD: &str = "period.html";
/// The users who belong to no account.
const ROOTS_USERS: &str = "users.html";
/// What the search box reads.
const NAMES: &str = "names.js";
/// What the next report compares itself with.
pub const SUMMARY: &str = "data/summary.json";

/// Writes the content of one file.
pub type WriteFile<'a> = &'a dyn Fn(&mut dyn Write) -> io::Result<()>;
/// Saves a file of the report, given its path within the report's folder.
pub type Save<'a> = &'a (dyn Fn(&str, WriteFile) -> Result<()> + Sync);

/// Hands each file of one cluster's report to `save`. Gives the paths that an earlier report may have, and this one lacks.
pub fn render(checked: &CheckedReport, now: Time, save: Save) -> Result<Vec<String>> {
    let (report, cluster) = (&checked.report, &checked.summary.cluster);
    let mut datasets = Datasets::new(cluster, report.accounts().map(|assoc| report.name(assoc).to_string()));
    let mut pages = vec![
        (INDEX, "Overview", front::sections(checked, &mut datasets)),
        (
            PERIOD,
            if report.has_period { "The period" } else { "Twelve months" },
            period::sections(report, &mut datasets),
        ),
        (money::PAGE, "Money", money::sections(report, checked.bills.as_ref(), &mut datasets)),
        ("formulas.html", "Formulas", formulas::sections(report, &mut datasets)),
        ("budgets.html", "Budgets", budgets::sections(&report.balances, &mut datasets)),
        ("usage.html", "Usage and waiting", usage::sections(report, &mut datasets)),
        (AUDIT, "Audit", attention::sections(checked, &mut datasets)),
        (CHANGES, "Changes", changes::sections(report, &mut datasets)),
    ];
    let empty = pages.extract_if(.., |(_, _, sections)| sections.is_empty()).map(|(path, ..)| path.to_owned());
    let left_out = empty.chain(datasets.left_out()).chain(former_pages(checked, &datasets)).collect();
    let menu: Vec<Link> = pages.iter().map(|(path, name, _)| Link::new(name, *path)).collect();
    let stamp = stamp(report, now);
    let page =
        |path: String, title: String, sections| Page { path, title, stamp: stamp.clone(), sections, ..Page::default() };
    let with_menu = |page: Page| Page { menu: menu.clone(), search: Some(Vec::new()), ..page };
    for (path, name, sections) in pages {
        let title = match path {
            INDEX => format!("Fairshare on {cluster}"),
            PERIOD => format!("{cluster} {}", during(report.review.window, report.snapshot.cluster.zone)),
            _ => format!("{name} on {cluster}"),
        };
        save_page(&with_menu(page(path.into(), title, sections)), save)?;
    }
    let roots_users = members::members(report, Tree::ROOT).into_iter().collect();
    let roots_users =
        with_menu(page(ROOTS_USERS.into(), format!("Users directly under root on {cluster}"), roots_users));
    save_page(&Page { members: members::explained(report, Tree::ROOT), ..roots_users }, save)?;
    save(NAMES, &|out| members::write_names(report, out))?;
    let shared = account::Shared::new(report);
    save(SUMMARY, &|out| Ok(serde_json::to_writer_pretty(out, &checked.summary)?))?;
    let write_account = |assoc| {
        let name = report.name(assoc);
        // No menu and no search: the page is sent on its own, and they lead to every account.
        let own = page(account_path(name), format!("{name} on {cluster}"), account::sections(report, &shared, assoc)?);
        save_page(&Page { members: members::explained(report, assoc), ..own }, save)
    };
    let accounts: Vec<_> = report.accounts().collect();
    let write_data = || {
        let long: [LongTable; 2] =
            [(formulas::BY_DAY, &|| formulas::by_day(report)), (usage::BY_DAY, &|| usage::by_day(report))];
        datasets.save(&long, &about(checked, &stamp), save)
    };
    let (data, pages) = rayon::join(write_data, || accounts.into_par_iter().try_for_each(write_account));
    data.and(pages)?;
    Ok(left_out)
}

/// The pages of accounts that the store or the last report knows, but that do not exist at this report's instant.
fn former_pages(checked: &CheckedReport, datasets: &Datasets) -> Vec<String> {
    let stored = checked.report.snapshot.cluster.roster.histories().iter().map(|history| &history.last().value.account);
    let reported = checked.before.iter().flat_map(|before| before.factors.keys());
    let known: BTreeSet<_> = stored.chain(reported).collect();
    known.into_iter().filter(|name| datasets.page_of(name).is_none()).map(|name| account_path(name)).collect()
}

/// The page above the reports of several clusters, each in a folder of its own.
pub fn render_index(clusters: &[(Summary, Tz)], now: Time, save: Save) -> Result<()> {
    let has_findings = |(summary, _): &&(Summary, Tz)| !summary.findings.is_empty();
    let answer = match clusters.iter().filter(has_findings).count() {
        0 => "No cluster has a finding".into(),
        count => format!("Findings on {count} of {}", number::counted(clusters.len(), "cluster")),
    };
    let items = clusters.iter().map(|(summary, zone)| cluster_state(summary, *zone, now)).collect();
    let page = Page {
        path: INDEX.into(),
        title: "Fairshare".into(),
        search: Some(clusters.iter().map(|(summary, _)| file_name(&summary.cluster)).collect()),
        sections: vec![Section::new("What needs me today?", answer).with([page::Block::Items(items)])],
        ..Page::default()
    };
    save_page(&page, save)
}

fn cluster_state(summary: &Summary, zone: Tz, now: Time) -> page::Item {
    let gravest = summary.findings.values().rev().max_by_key(|open| open.severity);
    let critical = summary.findings.values().filter(|open| open.severity == Severity::Critical).count();
    let findings = gravest.map_or("No findings.".into(), |open| {
        let critical = if critical > 0 { format!(", {critical} critical") } else { String::new() };
        format!("{}{critical}. The gravest: {}", number::counted(summary.findings.len(), "finding"), open.summary)
    });
    page::Item {
        tag: gravest.map_or("ok", |open| open.severity.name()).into(),
        tone: gravest.map_or("good", |open| open.severity.name()),
        text: summary.cluster.clone(),
        href: Some(format!("{}/{INDEX}", file_name(&summary.cluster))),
        detail: format!(
            "As of {}, {} before this page was made. {findings}",
            summary.at.spoken(zone),
            age(now - summary.at)
        ),
        ..Default::default()
    }
}

fn save_page(page: &Page, save: Save) -> Result<()> {
    let html = page.render().context(|| format!("cannot lay out {}", page.path))?;
    save(&page.path, &|out| out.write_all(html.as_bytes()))
}

fn stamp(report: &Report, now: Time) -> String {
    let (cluster, at) = (report.snapshot.cluster, report.snapshot.at);
    format!(
        "As of {}, under the {} formula{}. The data ends {}, {} before this page was made.",
        at.spoken(cluster.zone),
        Formula::Slurm.resolved(report.snapshot.settings).name(),
        if report.snapshot.settings.assumed {
            ", which is assumed"
        } else {
            crate::engine::pbs::estimate_mark(cluster, at)
        },
        if at == cluster.as_of { "there".into() } else { format!("on {}", cluster.as_of.spoken(cluster.zone)) },
        age(now - cluster.as_of)
    )
}

/// What a reader of the workbook needs to know, who has none of the pages.
fn about(checked: &CheckedReport, stamp: &str) -> Vec<String> {
    let (report, zone) = (&checked.report, checked.report.snapshot.cluster.zone);
    vec![
        format!("Usage and fairshare on {}", checked.summary.cluster),
        stamp.replace("this page", "this file"),
        trust(checked),
        format!("The sheets whose names begin with Period cover the time {}.", during(report.review.window, zone)),
        format!("Times are those of {zone}. An empty cell is a figure that is unknown, or that does not apply."),
    ]
}

/// `3 hours`, `12 days`.
fn age(seconds: i64) -> String {
    let (unit, name) =
        [(DAY, "day"), (HOUR, "hour")].into_iter().find(|(unit, _)| seconds >= 2 * unit).unwrap_or((MINUTE, "minute"));
    number::counted((seconds.max(0) / unit) as usize, name)
}

/// A name as one harmless part of a path or URL. Different names give different results, whatever the file system's case rules.
pub fn file_name(name: &str) -> String {
    const LONGEST: usize = 120;
    let safe = |byte: u8| match byte {
        b'a'..=b'z' | b'0'..=b'9' | b'_' | b'-' => char::from(byte).to_string(),
        _ => format!("~{byte:02x}"),
    };
    let whole: String = name.bytes().map(safe).collect();
    if whole.len() <= LONGEST {
        whole
    } else {
        format!("{}~~{:08x}", &whole[..LONGEST], crc32fast::hash(name.as_bytes()))
    }
}

/// One cluster's report fills the folder; several get a folder each, under a page that lists them.
pub fn folder_of(out: &Path, cluster: &str, clusters: usize) -> PathBuf {
    if clusters == 1 { out.to_owned() } else { out.join(file_name(cluster)) }
}

pub fn account_path(account: &str) -> String {
    format!("accounts/{}.html", file_name(account))
}

/// `0.750`, or `0.286 to 0.381` for the users of an account.
fn factor_text(factor: Spread) -> String {
    let [low, high] = [factor.lowest, factor.highest].map(|factor| format!("{factor:.3}"));
    if low == high { low } else { format!("{low} to {high}") }
}

/// `since 20 February` or, in the report on a period, `in March 2026`.
fn since(report: &Report) -> String {
    let zone = report.snapshot.cluster.zone;
    match report.has_period {
        true => during(report.window, zone),
        false => report.window.from.local(zone).format("since %-d %B").to_string(),
    }
}

/// `from 1 April 2026 to 7 April 2026 12:00`, or `in the 40 days that are known`.
fn known_time(known: &KnownPart, zone: Tz) -> String {
    match known.windows[..] {
        [only] => during(only, zone),
        _ => format!(
            "in the {} that are known",
            duration(known.windows.iter().map(|window| window.seconds()).sum::<i64>().into())
        ),
    }
}

/// `in 2025`, `in March 2026`, or `from 1 April 2025 to 31 March 2026`, where the last day is part of it.
fn during(window: Window, zone: Tz) -> String {
    let written = |time: Time, form: &str| time.local(zone).format(form).to_string();
    let is_midnight = |time: Time| Period::Day.around(time, zone).from == time;
    for (period, form) in [(Period::Year, "in %Y"), (Period::Month, "in %B %Y"), (Period::Day, "on %-d %B %Y")] {
        if period.around(window.from, zone) == window {
            return written(window.from, form);
        }
    }
    let end = |time: Time, day: Time| {
        if is_midnight(time) { written(day, "%-d %B %Y") } else { written(time, "%-d %B %Y %H:%M") }
    };
    format!("from {} to {}", end(window.from, window.from), end(window.to, window.from.max(window.to - 1)))
}
