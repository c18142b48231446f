//! The tables that all clusters share, and the rows that refer to them: TRES, QOS and associations.

use foldhash::HashMap;

use super::query::{Database, DbRow, Decode, TableQuery};
use crate::model::Text;
use crate::model::association::{Association, Shares};
use crate::model::delivery::Sighting;
use crate::model::error::Result;
use crate::model::limits::{Limit, LimitValue, Limits};
use crate::model::qos::Qos;
use crate::model::tres::Tres;

/// Each limit's column, in the association table, the QOS table or both.
pub const LIMIT_COLUMNS: [(&str, Limit); 27] = [
    ("grp_jobs", Limit::GrpJobs),
    ("grp_jobs_accrue", Limit::GrpJobsAccrue),
    ("grp_submit_jobs", Limit::GrpSubmitJobs),
    ("grp_wall", Limit::GrpWall),
    ("grp_tres", Limit::GrpTRES),
    ("grp_tres_mins", Limit::GrpTRESMins),
    ("grp_tres_run_mins", Limit::GrpTRESRunMins),
    ("max_jobs", Limit::MaxJobs),
    ("max_jobs_accrue", Limit::MaxJobsAccrue),
    ("max_jobs_accrue_pa", Limit::MaxJobsAccruePerAccount),
    ("max_jobs_accrue_pu", Limit::MaxJobsAccruePerUser),
    ("max_jobs_pa", Limit::MaxJobsPerAccount),
    ("max_jobs_per_user", Limit::MaxJobsPerUser),
    ("max_submit_jobs", Limit::MaxSubmitJobs),
    ("max_submit_jobs_pa", Limit::MaxSubmitJobsPerAccount),
    ("max_submit_jobs_per_user", Limit::MaxSubmitJobsPerUser),
    ("max_wall_pj", Limit::MaxWallDurationPerJob),
    ("max_wall_duration_per_job", Limit::MaxWallDurationPerJob),
    ("max_tres_pj", Limit::MaxTRESPerJob),
    ("max_tres_pn", Limit::MaxTRESPerNode),
    ("max_tres_pa", Limit::MaxTRESPerAccount),
    ("max_tres_pu", Limit::MaxTRESPerUser),
    ("max_tres_mins_pj", Limit::MaxTRESMinsPerJob),
    ("max_tres_run_mins", Limit::MaxTRESRunMins),
    ("max_tres_run_mins_pa", Limit::MaxTRESRunMinsPerAccount),
    ("max_tres_run_mins_pu", Limit::MaxTRESRunMinsPerUser),
    ("min_tres_pj", Limit::MinTRESPerJob),
];

/// From the lowest bit up.
const QOS_FLAGS: [&str; 11] = [
    "PartitionMinNodes",
    "PartitionMaxNodes",
    "PartitionTimeLimit",
    "EnforceUsageThreshold",
    "NoReserve",
    "RequiresReservation",
    "DenyOnLimit",
    "OverPartQOS",
    "NoDecay",
    "UsageFactorSafe",
    "Relative",
];

const PREEMPT_MODES: [(u64, &str); 4] = [(0x1, "suspend"), (0x2, "requeue"), (0x8, "cancel"), (0x10, "off")];

#[derive(Default)]
pub struct Catalogue {
    tres_names: HashMap<i64, Text>,
    qos_names: HashMap<i64, Text>,
    pub qos: Vec<Sighting<Qos>>,
}

impl Catalogue {
    pub fn read(database: &mut dyn Database) -> Result<Self> {
        let tres = TableQuery::named("tres", "").collect(database, |row| {
            let (kind, name) = (row["type"].text(), row["name"].text());
            let name = if name.is_empty() { kind } else { kind + "/" + &name };
            (row["id"].int().unwrap_or_default(), name.to_lowercase())
        })?;
        let mut catalogue = Self { tres_names: tres.into_iter().collect(), ..Self::default() };
        catalogue.qos =
            TableQuery::named("qos", "").collect(database, |row| sighting(row, catalogue.decode_qos(row)))?;
        catalogue.qos_names =
            catalogue.qos.iter().filter_map(|qos| Some((qos.value.id?, qos.value.name.clone()))).collect();
        for place in 0..catalogue.qos.len() {
            let names = catalogue.qos_list(&catalogue.qos[place].value.preempt);
            catalogue.qos[place].value.set_preempt(&names);
        }
        Ok(catalogue)
    }

    pub fn tres_name(&self, id: i64) -> Text {
        self.tres_names.get(&id).cloned().unwrap_or_else(|| format!("tres/{id}").into())
    }

    pub fn tres_id(&self, name: &str) -> Option<i64> {
        self.tres_names.iter().filter(|(_, known)| *known == name).map(|(id, _)| *id).min()
    }

    pub fn qos_name(&self, id: Option<i64>) -> Text {
        id.and_then(|id| self.qos_names.get(&id)).cloned().unwrap_or_default()
    }

    /// The entries of `1=4,2=8000` by name, in their stored order. Counts beyond `i64` are Slurm's "not measured".
    pub fn tres_entries(&self, text: &str) -> impl Iterator<Item = (Text, i64)> {
        text.split(',').filter_map(|entry| {
            let (id, count) = entry.split_once('=')?;
            Some((self.tres_name(id.trim().parse().ok()?), count.trim().parse().ok().filter(|&count| count >= 0)?))
        })
    }

    pub fn tres(&self, text: &str) -> Tres {
        Tres(self.tres_entries(text).collect())
    }

    fn limits(&self, row: DbRow) -> Limits {
        let mut limits = Limits::default();
        for (column, limit) in LIMIT_COLUMNS {
            match &row[column] {
                value if !value.bytes().is_empty() => {
                    limits.set(limit, Some(LimitValue::PerTres(self.tres(&value.text()))))
                }
                value => limits.0.extend(value.finite().map(|count| (limit, LimitValue::Count(count)))),
            }
        }
        limits
    }

    fn decode_qos(&self, row: DbRow) -> Qos {
        let [bits, mode] = ["flags", "preempt_mode"].map(|column| row[column].unsigned().unwrap_or(0));
        let flags: Vec<&str> =
            QOS_FLAGS.into_iter().enumerate().filter(|(bit, _)| bits >> bit & 1 == 1).map(|(_, flag)| flag).collect();
        Qos {
            id: row["id"].int(),
            name: row["name"].text(),
            deleted: row["deleted"].is_deleted(),
            flags: flags.join(",").into(),
            priority: row["priority"].finite().or(Some(0)),
            usage_factor: row["usage_factor"].float().unwrap_or(1.0),
            usage_threshold: row["usage_thres"].float(),
            limit_factor: row["limit_factor"].float(),
            limits: self.limits(row),
            // The ids become names once all QOS have been read.
            preempt: row["preempt"].text(),
            preempt_mode: PREEMPT_MODES.iter().find(|(bit, _)| mode & bit != 0).map_or("", |(_, name)| name).into(),
        }
    }

    /// `,+5,-1,` as `+high,-normal`.
    fn qos_list(&self, ids: &str) -> Text {
        let name = |entry: &str| {
            let id = entry.trim_start_matches(['+', '-']);
            Some(format!("{}{}", &entry[..entry.len() - id.len()], self.qos_names.get(&id.parse().ok()?)?))
        };
        ids.split(',').filter_map(name).collect::<Vec<_>>().join(",").into()
    }

    pub fn associations(&self, database: &mut dyn Database, cluster: &str) -> Result<Vec<Sighting<Association>>> {
        TableQuery::named("associations", cluster).collect(database, |row| {
            let (account, user) = (row["acct"].text(), row["user"].text());
            let association = Association {
                id: row["id_assoc"].int(),
                parent: if user.is_empty() { row["parent_acct"].text() } else { account.clone() },
                account,
                user,
                partition: row["partition"].text(),
                shares: row["shares"].int().map(Shares::from_slurm).unwrap_or_default(),
                created: row["creation_time"].time(),
                deleted: row["deleted"].is_deleted(),
                is_default: row["is_def"].id().is_some(),
                priority: row["priority"].finite(),
                default_qos: self.qos_name(row["def_qos_id"].id()),
                qos: self.qos_list(&row["qos"].text()),
                delta_qos: self.qos_list(&row["delta_qos"].text()),
                limits: self.limits(row),
            };
            sighting(row, association)
        })
    }
}

fn sighting<T>(row: DbRow, value: T) -> Sighting<T> {
    Sighting { value, created: row["creation_time"].time(), modified: row["mod_time"].time() }
}
