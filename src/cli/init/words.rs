//! The config file that `init` writes, and the steps that it prints.

use std::path::{Path, PathBuf};

use chrono_tz::Tz;

use crate::config::FORMAT_VERSION;

/// What `init` found out. Paths are absolute.
pub struct Setup {
    pub program: PathBuf,
    pub config: PathBuf,
    pub store: PathBuf,
    pub reports: PathBuf,
    pub password_file: PathBuf,
    pub host: String,
    pub port: String,
    pub database: String,
    /// This machine, as the database server knows it.
    pub client_host: String,
    pub zone: Tz,
    pub cluster: Option<String>,
    pub slurm_conf: Option<PathBuf>,
    /// Where it is not the one beside slurm.conf.
    pub slurmdbd_conf: Option<PathBuf>,
    /// The folder in which Slurm's commands were found.
    pub slurm_bin: Option<PathBuf>,
}

fn toml_text(text: &str) -> String {
    toml::Value::from(text).to_string()
}

fn toml_path(path: &Path) -> String {
    toml_text(&path.to_string_lossy())
}

fn shell_path(path: &Path) -> String {
    shlex::try_quote(&path.to_string_lossy()).unwrap_or_default().into_owned()
}

fn is_plain(name: &str) -> bool {
    name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

pub fn config_file(site: &Setup) -> String {
    let host = if site.host.contains(':') { format!("[{}]", site.host) } else { site.host.clone() };
    let cluster = match (&site.cluster, &site.slurm_conf) {
        (Some(name), Some(path)) => {
            format!(
                "[cluster.{}]\nslurm_conf = {}{}",
                if is_plain(name) { name.clone() } else { toml_text(name) },
                toml_path(path),
                site.slurmdbd_conf
                    .iter()
                    .map(|path| format!("\nslurmdbd_conf = {}", toml_path(path)))
                    .collect::<String>()
            )
        }
        _ => "# [cluster.NAME]\n# slurm_conf = \"/etc/slurm/slurm.conf\"".into(),
    };
    format!(
        r#"# sfair's settings. A flag beats this file, and paths are relative to it.
version = {FORMAT_VERSION}

# The store outlives Slurm's purges, so give it a backup.
store = {store}
# Without a sheet, budgets are each account's GrpTRESMins. `sfair budgets --write-sheet budgets.csv` drafts one.
# budgets = "budgets.csv"
# Where Slurm hides anything, only you can read the store, reports and metrics. Statements are always closed.
# This group may read them too: add the web server and node_exporter to it.
# read_group = "hpc-admins"
# The folder of sshare and sacctmgr, since cron has a short PATH.
{slurm_bin}

# One section for each slurmdbd database; each may serve several clusters.
[database.main]
url = {url}
password_file = {password_file}
# slurmdbd's time zone, which its database does not record.
timezone = "{zone}"
# tls = true

# One section for each cluster: the half-life, the reset period and the billing weights are only in its slurm.conf.
{cluster}
# `sacctmgr ... set RawUsage=0` leaves no trace in the database, so record each one here.
# usage_resets = [{{ at = "2026-06-08T09:01:30", account = "physics" }}]

[nightly]
out = {reports}
keep_days = 35
# The address that the mail gives for the report.
# url = "https://hpc.example.org/sfair/latest/"
# Run once for each budget that reaches a threshold, in percent, with SFAIR_ACCOUNT and more in its environment.
# thresholds = [80, 100]
# on_threshold = ["/usr/local/sbin/tell-budget-owner"]
# The first night with on_threshold only notes who is past a threshold already.
silent_first_night = true

# Formulas of your own, as SQL over an account's columns.
# [formulas]
# gentle = "1 - 0.25 * used_hours / budget_hours"

[export]
# What the nightly job writes to Slurm. With plan_only, it mails the difference and writes nothing.
# nightly = ["priority", "limits"]
# formula = "budget"
# plan_only = true
# The guards need no settings: a suspect edit waits for you, and no job is killed. See docs/export.md.
"#,
        slurm_bin = site
            .slurm_bin
            .as_deref()
            .map_or("# slurm_bin = \"/opt/slurm/bin\"".into(), |folder| format!("slurm_bin = {}", toml_path(folder))),
        store = toml_path(&site.store),
        url = toml_text(&format!("mysql://sfair@{host}:{}/{}", site.port, site.database)),
        password_file = toml_path(&site.password_file),
        zone = site.zone,
        reports = toml_path(&site.reports),
    )
}

pub fn next_steps(site: &Setup) -> String {
    // The SQL is a here-document, in which a shell would read backticks and dollars.
    let for_shell = |sql: String| sql.replace('\\', "\\\\").replace('`', "\\`").replace('$', "\\$");
    let database = if is_plain(&site.database) {
        site.database.clone()
    } else {
        for_shell(format!("`{}`", site.database.replace('`', "``")))
    };
    let user = for_shell(format!("'sfair'@'{}'", site.client_host.replace('\'', "''")));
    let nightly = format!(
        "{} --config {} nightly --out {}",
        shell_path(&site.program),
        shell_path(&site.config),
        shell_path(&site.reports)
    );
    format!(
        "Wrote {config}. The password for sfair's database user is in {password_file}.

1. Give sfair a user that can only read. As the admin of the database on {host}:

mysql <<SQL
CREATE USER IF NOT EXISTS {user} IDENTIFIED BY '$(cat {password_file})';
GRANT SELECT ON {database}.* TO {user};
SQL

2. Run the first night, then open {reports}/latest/index.html:

{nightly}

3. Add this line with `crontab -e`. Cron then mails you only when something is new:

15 4 * * * {cron_command}

For `me` and `explain` to be about now, add this line too. It leaves the hours of the nightly job free:

*/5 0-3,6-23 * * * {pull_command} >/dev/null 2>&1",
        config = site.config.display(),
        password_file = shell_path(&site.password_file),
        host = site.host,
        reports = site.reports.display(),
        pull_command =
            format!("{} --config {} pull", shell_path(&site.program), shell_path(&site.config)).replace('%', "\\%"),
        cron_command = nightly.replace('%', "\\%"),
    )
}
