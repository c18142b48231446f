//! Prometheus's text format, for node_exporter's textfile collector.

use std::collections::BTreeMap;

use super::CheckedReport;
use crate::audit::AuditVerdict;
use crate::budgets::balances::Balance;
use crate::model::finding::Severity;
use crate::model::stage::Restrictions;
use crate::model::time::Time;
use crate::model::units::Hours;

/// The metrics that describe the job rather than a cluster, and are written after a failure too.
const OF_THE_RUN: &str = "sfair_last_";
const SUCCESS: &str = "sfair_last_run_success";
const SUCCESS_TIME: &str = "sfair_last_success_timestamp_seconds";
const DATA_TIME: &str = "sfair_data_timestamp_seconds";
const DATA_AGE: &str = "sfair_data_age_seconds";

/// Gauges by name, each with its help and its samples by labels.
#[derive(Default)]
pub struct Metrics(BTreeMap<&'static str, (&'static str, BTreeMap<String, f64>)>);

impl Metrics {
    fn set(&mut self, name: &'static str, help: &'static str, labels: &[(&str, &str)], value: f64) {
        let escaped = |text: &str| text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
        let labels: Vec<String> = labels.iter().map(|(label, text)| format!("{label}=\"{}\"", escaped(text))).collect();
        let labels = if labels.is_empty() { String::new() } else { format!("{{{}}}", labels.join(",")) };
        if value.is_finite() {
            self.0.entry(name).or_insert((help, BTreeMap::new())).1.insert(labels, value);
        }
    }

    pub fn add_cluster(&mut self, checked: &CheckedReport, now: Time) {
        let report = &checked.report;
        let cluster = ("cluster", report.snapshot.cluster.name.as_str());
        let as_of = report.snapshot.cluster.as_of;
        self.set(DATA_TIME, "The time up to which the store is complete.", &[cluster], as_of.0 as f64);
        self.set(DATA_AGE, "The age of the data when this file was written.", &[cluster], (now - as_of) as f64);
        for assoc in report.accounts() {
            let account = ("account", report.name(assoc).as_str());
            for (index, formula) in report.trend.formulas.iter().enumerate() {
                let help = "An account's fairshare factor; under Fair Tree, the middle of its users' range.";
                let factor = report.trend.now(index, assoc).map_or(f64::NAN, |factor| factor.middle());
                self.set("sfair_fairshare", help, &[cluster, account, ("formula", formula.name())], factor);
            }
            let help = "An account's usage as the scheduler counts it, in billing-seconds.";
            self.set("sfair_raw_usage_seconds", help, &[cluster, account], report.snapshot.raw_usage[assoc]);
        }
        for balance in &report.balances.balances {
            self.add_balance(cluster.1, balance);
        }
        for severity in [Severity::Notice, Severity::Warning, Severity::Critical] {
            let count = checked.findings.iter().filter(|finding| finding.severity == severity).count();
            self.set("sfair_findings", "The open findings.", &[cluster, ("severity", severity.name())], count as f64);
        }
        if let Some(audit) = &checked.audit {
            self.set(
                "sfair_audit_mismatches",
                "The associations that differ from sshare.",
                &[cluster],
                audit.count(AuditVerdict::Mismatch) as f64,
            );
        }
    }

    fn add_balance(&mut self, cluster: &str, balance: &Balance) {
        let (shared, scope) = (balance.shared_with.join(","), &balance.scope);
        let mut labels = vec![("cluster", cluster), ("account", &balance.account), ("tres", &balance.tres)];
        labels.extend([("shared_with", shared.as_str()), ("budget", &scope.name), ("user", &scope.user)]);
        labels.extend([("partition", scope.partition.as_str()), ("qos", &scope.qos)]);
        labels.retain(|(_, text)| !text.is_empty());
        // Prometheus wants base units, so hours become seconds.
        let seconds = |hours: Option<Hours>| hours.map_or(f64::NAN, |hours| hours.seconds().0);
        for (name, help, hours) in [
            ("sfair_budget_seconds", "The current period's budget, in TRES-seconds.", balance.budget_hours),
            ("sfair_budget_used_seconds", "The undecayed use of the budget.", balance.used_hours),
            (
                "sfair_budget_remaining_seconds",
                "What is left of the budget; negative when overspent.",
                balance.remaining_hours,
            ),
            (
                "sfair_budget_available_seconds",
                "The least that is left along the path to the root.",
                balance.available_hours,
            ),
        ] {
            self.set(name, help, &labels, seconds(hours));
        }
        let Some(stage) = balance.stage.as_ref().filter(|stage| stage.has_stages()) else { return };
        if let Some(current) = &stage.current {
            let labels = [&labels[..], &[("stage", &current.name)]].concat();
            self.set("sfair_budget_stage", "1 for the stage that the budget is in.", &labels, 1.0);
        }
        if let Some(next) = &stage.next {
            let labels = [&labels[..], &[("next_stage", &next.name)]].concat();
            let help = "What can be used before the next stage begins.";
            self.set("sfair_budget_next_stage_seconds", help, &labels, seconds(Some(next.hours)));
        }
        let Restrictions { factor, max_jobs, stop } = stage.restrictions;
        let help = "The most that the budget's stage lets the priority factor be.";
        self.set("sfair_budget_max_factor", help, &labels, factor.unwrap_or(1.0));
        let max_jobs = if stop { Some(0) } else { max_jobs };
        let help = "How many jobs the budget's stage lets run at once; 0 if it stops them.";
        self.set("sfair_budget_max_jobs", help, &labels, max_jobs.map_or(f64::NAN, |jobs| jobs as f64));
    }

    pub fn add_held_accounts(&mut self, cluster: &str, count: usize) {
        let help = "The accounts whose exported values wait for an administrator.";
        self.set("sfair_export_held_accounts", help, &[("cluster", cluster)], count as f64);
    }

    pub fn add_run(&mut self, now: Time, succeeded: bool, last_success: Option<Time>) {
        self.set("sfair_last_run_timestamp_seconds", "When the nightly job last ran.", &[], now.0 as f64);
        self.set(SUCCESS, "1 if that run succeeded.", &[], f64::from(u8::from(succeeded)));
        let time = last_success.unwrap_or_default().0 as f64;
        self.set(SUCCESS_TIME, "When the nightly job last succeeded; 0 if never.", &[], time);
    }

    pub fn text(&self) -> String {
        let mut text = String::new();
        for (name, (help, samples)) in &self.0 {
            text += &format!("# HELP {name} {help}\n# TYPE {name} gauge\n");
            text.extend(samples.iter().map(|(labels, value)| format!("{name}{labels} {value}\n")));
        }
        text
    }
}

/// Whether an `earlier` file says that its night failed, and when it says that one last succeeded.
pub fn earlier_run(earlier: &str) -> (bool, Option<Time>) {
    let value = |name: &str| earlier.lines().find_map(|line| line.strip_prefix(name)?.trim().parse().ok());
    (value(SUCCESS) == Some(0), value(SUCCESS_TIME).map(Time))
}

/// The clusters' metrics in an `earlier` file, with the data's age brought up to `now`.
pub fn carried_over(earlier: &str, now: Time) -> String {
    let carry = |line: &str| {
        let name = line.trim_start_matches("# HELP ").trim_start_matches("# TYPE ");
        let aged = || {
            let (labels, _) = line.strip_prefix(DATA_AGE)?.rsplit_once(' ')?;
            let time = earlier.lines().find_map(|line| line.strip_prefix(DATA_TIME)?.strip_prefix(labels))?;
            Some(format!("{DATA_AGE}{labels} {}\n", now - Time(time.trim().parse().ok()?)))
        };
        (!name.starts_with(OF_THE_RUN)).then(|| aged().unwrap_or_else(|| format!("{line}\n")))
    };
    earlier.lines().filter_map(carry).collect()
}
