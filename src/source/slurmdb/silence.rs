//! Notices a database that slurmdbd no longer writes to: a stalled replica, a restored backup, or a slurmdbd that is down.

use super::Registered;
use super::query::sections;
use super::server::Server;
use crate::model::error::Result;
use crate::model::time::{HOUR, Time};

const LIFE: &str = include_str!("../../../queries/slurmdb/life.sql");

/// slurmdbd rolls up usage every hour, even on an idle cluster. This allows for two rollups that are late.
const LONGEST_SILENCE: i64 = 3 * HOUR;
/// This many rollups in the hours before a silence show that slurmdbd did roll up every hour.
const REGULAR_ROLLUPS: i64 = 3;

/// The database's last sign of life, if that is hours before `now` and nothing else shows that slurmdbd is alive.
pub fn silent_since(server: &mut Server, clusters: &[Registered], now: Time) -> Result<Option<Time>> {
    let Some(mut latest) = clusters.iter().map(|cluster| cluster.created).filter(|&created| created <= now).max()
    else {
        return Ok(None);
    };
    for sql in named("sign") {
        latest = latest.max(Time(greatest(server, clusters, sql, now)?));
        if now - latest <= LONGEST_SILENCE {
            return Ok(None);
        }
    }
    let mut ask = |name, time| named(name).try_fold(0, |_, sql| greatest(server, clusters, sql, time));
    // Where slurmdbd does not roll up every hour, an idle cluster writes nothing. Then its connection is the only sign.
    let rolls_up_hourly = ask("rollups_since", latest - (REGULAR_ROLLUPS + 1) * HOUR)? >= REGULAR_ROLLUPS;
    let is_idle = !rolls_up_hourly && ask("other_clients", now)? > 0;
    Ok((!is_idle).then_some(latest))
}

fn named(wanted: &str) -> impl Iterator<Item = &'static str> {
    sections(LIFE).filter(move |(name, _)| *name == wanted).map(|(_, sql)| sql)
}

/// The greatest answer to `sql` among the clusters, or 0.
fn greatest(server: &mut Server, clusters: &[Registered], sql: &str, time: Time) -> Result<i64> {
    let sql = sql.replace('?', &time.0.to_string());
    let mut statements: Vec<String> =
        clusters.iter().map(|cluster| sql.replace("{cluster}", &cluster.name.replace('`', "``"))).collect();
    statements.dedup();
    let mut greatest = 0;
    for statement in &statements {
        greatest = greatest.max(server.number(statement)?.unwrap_or(0));
    }
    Ok(greatest)
}
