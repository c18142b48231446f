//! squeue's word for each limit. The words follow a pattern, but not a regular one.

use super::rules::{Bound, LimitSource, Rule};
use crate::model::limits::Limit::{self, *};
use crate::model::tres::{BILLING, CPU, MEM, NODE};

impl Rule {
    pub fn reason(&self) -> String {
        match (self.bound, self.tres.as_str()) {
            (Bound::Accounting(limit), tres) => word(limit, tres, !matches!(self.source, LimitSource::Association(_))),
            (Bound::MaxTime, _) => "PartitionTimeLimit".into(),
            (Bound::MaxMemPerNode, _) => "MaxMemPerLimit".into(),
            _ if self.is_about_hardware() => "BadConstraints".into(),
            (_, NODE) => "PartitionNodeLimit".into(),
            _ => "PartitionConfig".into(),
        }
    }

    /// Whether a job fails on it only once slurmctld looks for nodes. sbatch then refuses the job.
    pub(super) fn is_about_hardware(&self) -> bool {
        match self.bound {
            Bound::NodeSize | Bound::Layout => true,
            Bound::Size => ![CPU, NODE].contains(&self.tres.as_str()),
            _ => false,
        }
    }
}

fn word(limit: Limit, tres: &str, of_qos: bool) -> String {
    let owner = if of_qos { "QOS" } else { "Assoc" };
    let noun = noun(limit, tres, of_qos);
    // The words that are older than TRES end in "Limit".
    let tail = |old: &[&str]| if old.contains(&tres) { "Limit" } else { "" };
    match limit {
        GrpJobs | GrpJobsAccrue => format!("{owner}GrpJobsLimit"),
        GrpSubmitJobs => format!("{owner}GrpSubmitJobsLimit"),
        GrpWall => format!("{owner}GrpWallLimit"),
        GrpTRES => format!("{owner}Grp{noun}{}", tail(&[CPU, MEM, NODE])),
        GrpTRESMins => format!("{owner}Grp{noun}Minutes{}", tail(&[CPU])),
        GrpTRESRunMins => format!("{owner}Grp{noun}RunMinutes{}", tail(&[CPU])),
        MaxJobs | MaxJobsAccrue => "AssocMaxJobsLimit".into(),
        MaxJobsPerAccount | MaxJobsAccruePerAccount => "MaxJobsPerAccount".into(),
        MaxJobsPerUser | MaxJobsAccruePerUser => "QOSMaxJobsPerUserLimit".into(),
        MaxSubmitJobs => "AssocMaxSubmitJobLimit".into(),
        MaxSubmitJobsPerAccount => "MaxSubmitJobsPerAccount".into(),
        MaxSubmitJobsPerUser => "QOSMaxSubmitJobPerUserLimit".into(),
        MaxWallDurationPerJob => format!("{owner}MaxWallDurationPerJobLimit"),
        MaxTRESPerJob => format!("{owner}Max{noun}PerJob{}", tail(&[CPU, NODE])),
        MaxTRESPerNode => format!("{owner}Max{noun}PerNode"),
        MaxTRESPerAccount => format!("Max{noun}PerAccount"),
        MaxTRESPerUser => format!("QOSMax{noun}PerUser{}", tail(&[CPU, NODE])),
        MaxTRESMinsPerJob if noun == "BB" => "AssocMaxBBMinutesPerJob".into(),
        MaxTRESMinsPerJob => format!("{owner}Max{noun}MinutesPerJob{}", tail(&[CPU])),
        MaxTRESRunMinsPerAccount => format!("Max{noun}RunMinsPerAccount"),
        MaxTRESRunMins | MaxTRESRunMinsPerUser => format!("Max{noun}RunMinsPerUser"),
        MinTRESPerJob if tres == CPU => "QOSMinCpuNotSatisfied".into(),
        MinTRESPerJob => format!("QOSMin{noun}"),
    }
}

fn noun(limit: Limit, tres: &str, of_qos: bool) -> &'static str {
    match tres.split('/').next().unwrap_or(tres) {
        CPU if matches!(limit, GrpTRESMins | GrpTRESRunMins) => "CPU",
        CPU => "Cpu",
        MEM if of_qos && limit != GrpTRES => "Memory",
        MEM => "Mem",
        NODE | "license" if limit == MaxTRESPerNode => "Unknown",
        NODE => "Node",
        BILLING => "Billing",
        "energy" => "Energy",
        "gres" => "GRES",
        "license" => "License",
        "bb" => "BB",
        _ => "Unknown",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_word_is_one_of_squeues() {
        let known: Vec<&str> = include_str!("../../source/slurmdb/reasons.txt").split(['=', ' ', '\n']).collect();
        let of_both = [GrpTRES, GrpTRESMins, GrpTRESRunMins, MaxTRESPerJob, MaxTRESPerNode, MaxTRESMinsPerJob];
        let counts = [GrpJobs, GrpSubmitJobs, GrpWall, MaxWallDurationPerJob, MaxJobs, MaxSubmitJobs];
        let of_qos =
            [MaxTRESPerAccount, MaxTRESPerUser, MaxTRESRunMinsPerAccount, MaxTRESRunMinsPerUser, MinTRESPerJob];
        let qos_counts = [MaxJobsPerAccount, MaxJobsPerUser, MaxSubmitJobsPerAccount, MaxSubmitJobsPerUser];
        let shared = of_both.into_iter().chain(counts).flat_map(|limit| [(limit, false), (limit, true)]);
        for (limit, of_qos) in shared.chain(of_qos.into_iter().chain(qos_counts).map(|limit| (limit, true))) {
            for tres in [CPU, MEM, NODE, BILLING, "energy", "gres/gpu:a100", "license/x", "bb/x", "fs/disk"] {
                let word = word(limit, tres, of_qos);
                assert!(known.contains(&word.as_str()), "{word} for {limit:?} on {tres}");
            }
        }
    }
}
