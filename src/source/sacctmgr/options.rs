//! The options of an association or a QOS, under every name that sacctmgr's files give them.

use std::collections::BTreeSet;

use crate::model::Text;
use crate::model::amounts;
use crate::model::association::{Association, Shares};
use crate::model::error::{Error, Result};
use crate::model::limits::Limit::{self, *};
use crate::model::limits::{LimitValue, Limits};
use crate::model::qos::Qos;
use crate::model::tres::{CPU, MEM, NODE};
use crate::source::lines::not_a;
use crate::source::table::key;

#[rustfmt::skip]
const LIMITS: [(Limit, &str); 26] = [
    (GrpJobs, "grpjobs"), (GrpJobsAccrue, "grpjobsaccrue"), (GrpSubmitJobs, "grpsubmit grpsubmitjobs"),
    (GrpWall, "grpwall"), (GrpTRES, "grptres"), (GrpTRESMins, "grptresmins"), (GrpTRESRunMins, "grptresrunmins"),
    (MaxJobs, "maxjobs"), (MaxJobsAccrue, "maxjobsaccrue"), (MaxJobsPerAccount, "maxjobspa maxjobsperaccount"),
    (MaxJobsAccruePerAccount, "maxjobsaccruepa maxjobsaccrueperaccount"),
    (MaxJobsAccruePerUser, "maxjobsaccruepu maxjobsaccrueperuser"),
    (MaxJobsPerUser, "maxjobspu maxjobsperuser"), (MaxSubmitJobs, "maxsubmit maxsubmitjobs"),
    (MaxSubmitJobsPerAccount, "maxsubmitpa maxsubmitjobspa maxsubmitjobsperaccount"),
    (MaxSubmitJobsPerUser, "maxsubmitpu maxsubmitjobspu maxsubmitjobsperuser"),
    (MaxWallDurationPerJob, "maxwall maxwalldurationperjob"), (MaxTRESPerJob, "maxtres maxtresperjob"),
    (MaxTRESPerNode, "maxtrespernode"), (MaxTRESPerAccount, "maxtrespa maxtresperaccount"),
    (MaxTRESPerUser, "maxtrespu maxtresperuser"), (MaxTRESMinsPerJob, "maxtresmins maxtresminsperjob"),
    (MaxTRESRunMins, "maxtresrunmins"), (MaxTRESRunMinsPerAccount, "maxtresrunminspa maxtresrunminsperaccount"),
    (MaxTRESRunMinsPerUser, "maxtresrunminspu maxtresrunminsperuser"), (MinTRESPerJob, "mintres mintresperjob"),
];

/// The older names for one TRES of a limit.
#[rustfmt::skip]
const SINGLE_TRES: [(Limit, &str, &str); 12] = [
    (GrpTRES, CPU, "grpcpus"), (GrpTRES, NODE, "grpnodes"), (GrpTRES, MEM, "grpmem grpmemory"),
    (GrpTRESMins, CPU, "grpcpumins"), (GrpTRESRunMins, CPU, "grpcpurunmins"), (MaxTRESPerUser, CPU, "maxcpuspu"),
    (MaxTRESPerJob, CPU, "maxcpus maxcpusperjob"), (MaxTRESPerJob, NODE, "maxnodes maxnodesperjob"),
    (MaxTRESMinsPerJob, CPU, "maxcpumins maxcpuminsperjob"), (MaxTRESPerUser, NODE, "maxnodespu"),
    (MaxTRESRunMinsPerUser, CPU, "maxcpurunminspu"), (MinTRESPerJob, CPU, "mincpus"),
];

pub fn is_limit(key: &str) -> bool {
    ["grp", "max", "min"].iter().any(|start| key.starts_with(start))
}

/// The limit that an option sets and, for one of the older names, its one TRES.
pub fn limit_named(name: &str, is_of_qos: bool) -> Result<(Limit, Option<&'static str>)> {
    let is_named = |names: &str| names.split(' ').any(|known| known == key(name));
    let plain = LIMITS.iter().find(|(_, names)| is_named(names)).map(|&(limit, _)| (limit, None));
    let single = SINGLE_TRES.iter().find(|(.., names)| is_named(names)).map(|&(limit, tres, _)| (limit, Some(tres)));
    let known = LIMITS.map(|(limit, _)| format!("{limit:?}"));
    let (limit, tres) = plain.or(single).ok_or_else(|| Error::unknown("limit", name, &known))?;
    let is_only_of_qos =
        ["PerUser", "PerAccount", "MinTRESPerJob"].iter().any(|end| format!("{limit:?}").ends_with(end));
    match limit {
        MaxJobs if is_of_qos => Ok((MaxJobsPerUser, None)),
        MaxSubmitJobs if is_of_qos => Ok((MaxSubmitJobsPerUser, None)),
        MaxJobsAccrue if is_of_qos => Ok((MaxJobsAccruePerUser, None)),
        _ if is_only_of_qos && !is_of_qos => {
            Err(Error::new(format!("{limit:?} is a limit of a QOS")).hint(format!("write qos/NAME:{limit:?}=VALUE")))
        }
        _ => Ok((limit, tres)),
    }
}

/// As `sacctmgr modify`: a list of TRES changes only those that it names, and -1 removes one.
pub fn modify_limit(limits: &mut Limits, limit: Limit, text: &str) -> Result<()> {
    let name = format!("{limit:?}");
    if !limit.is_per_tres() || text == "-1" {
        return set_limit(limits, &key(&name), &name, text);
    }
    let mut all = limits.per_tres(limit).cloned().unwrap_or_default();
    for entry in text.split(',') {
        let read = amounts::tres(&entry.replace("=-1", "=0")).filter(|read| !read.is_empty());
        for (tres, count) in read.ok_or_else(|| not_a("a list such as cpu=4,mem=8G", &name, text))?.0 {
            if entry.ends_with("=-1") {
                all.0.remove(&tres)
            } else {
                all.0.insert(tres, count)
            };
        }
    }
    limits.set(limit, Some(LimitValue::PerTres(all)));
    Ok(())
}

/// Whether children take the limit from above, so that `show assoc` prints it on their rows too.
pub fn is_inherited(limit: Limit) -> bool {
    limit >= MaxJobs
}

/// `name` ends in the sign of a load file's `QOS+=` or `QOS-=`.
pub fn set_association(row: &mut Association, name: &str, text: &str) -> Result<()> {
    match key(name).as_str() {
        "share" | "shares" | "fairshare" if text.eq_ignore_ascii_case("parent") => row.shares = Shares::Parent,
        "share" | "shares" | "fairshare" => {
            row.shares = number(name, text)?.map(Shares::from_slurm).unwrap_or_default()
        }
        "id" => row.id = number(name, text)?.or(row.id),
        "priority" => row.priority = number(name, text)?,
        "defqos" | "defaultqos" => row.default_qos = text.into(),
        "defacct" | "defaultaccount" => row.is_default = text.eq_ignore_ascii_case(&row.account),
        "qos" | "qoslevel" if name.ends_with(['+', '-']) => {
            let sign = &name[name.len() - 1..];
            let changes = text.split(',').map(|qos| format!("{sign}{}", qos.trim().to_lowercase()));
            let earlier = row.delta_qos.split(',').filter(|change| !change.is_empty()).map(String::from);
            row.delta_qos = earlier.chain(changes).collect::<Vec<_>>().join(",").into();
        }
        "qos" | "qoslevel" if text.starts_with(['+', '-']) => set_list(&mut row.delta_qos, text),
        "qos" | "qoslevel" => set_list(&mut row.qos, text),
        key => set_limit(&mut row.limits, key, name, text)?,
    }
    Ok(())
}

pub fn set_qos(row: &mut Qos, name: &str, text: &str) -> Result<()> {
    let fraction = || match text.parse::<f64>() {
        Ok(value) if value.is_finite() => Ok(Some(value).filter(|&value| value >= 0.0)),
        _ if text.is_empty() => Ok(None),
        _ => Err(not_a("a number", name, text)),
    };
    match key(name).as_str() {
        "id" => row.id = number(name, text)?.or(row.id),
        "priority" => row.priority = number(name, text)?.or(Some(0)),
        "flags" if name.ends_with('-') => {}
        "flags" => set_list(&mut row.flags, text),
        "usagefactor" => row.usage_factor = fraction()?.unwrap_or(1.0),
        "usagethres" | "usagethreshold" => row.usage_threshold = fraction()?,
        "limitfactor" => row.limit_factor = fraction()?,
        "preempt" if name.ends_with(['+', '-']) => {
            let sign = &name[name.len() - 1..];
            row.set_preempt(&format!("{sign}{}", text.replace(',', &format!(",{sign}"))));
        }
        "preempt" => row.set_preempt(text),
        "preemptmode" => {
            let known = ["cancel", "requeue", "suspend", "off"];
            row.preempt_mode = known.into_iter().find(|mode| text.to_lowercase().contains(mode)).unwrap_or("").into();
        }
        // On a QOS, these are the older names of the limits for each user.
        key @ ("maxjobs" | "maxsubmit" | "maxsubmitjobs") => {
            set_limit(&mut row.limits, &format!("{key}pu"), name, text)?
        }
        key => set_limit(&mut row.limits, key, name, text)?,
    }
    Ok(())
}

/// sacctmgr sorts lists in its own way, which is no change.
pub fn is_same_list(a: &str, b: &str) -> bool {
    a.split(',').collect::<BTreeSet<_>>() == b.split(',').collect()
}

fn set_list(list: &mut Text, text: &str) {
    if !is_same_list(list, text) {
        *list = text.into();
    }
}

fn is_unset(text: &str) -> bool {
    ["", "-1", "unlimited", "none"].iter().any(|word| word.eq_ignore_ascii_case(text))
}

fn number(name: &str, text: &str) -> Result<Option<i64>> {
    match amounts::count(text) {
        Some(number) => Ok(amounts::if_set(number)),
        None if is_unset(text) => Ok(None),
        None => Err(not_a("a whole number", name, text)),
    }
}

/// Options that are no limit, such as a description, are passed over.
fn set_limit(limits: &mut Limits, key: &str, name: &str, text: &str) -> Result<()> {
    if is_limit(key) && name.ends_with(['+', '-']) {
        return Err(Error::new(format!("{name}= changes a limit by an amount")).hint("give the limit's whole value"));
    }
    let is_named = |names: &str| names.split(' ').any(|known| known == key);
    if let Some(&(limit, tres, _)) = SINGLE_TRES.iter().find(|(.., names)| is_named(names)) {
        let mut all = limits.per_tres(limit).cloned().unwrap_or_default();
        all.0.remove(tres);
        if !is_unset(text) {
            all.0.extend(amounts::tres(&format!("{tres}={text}")).ok_or_else(|| not_a("a number", name, text))?.0);
        }
        limits.set(limit, Some(LimitValue::PerTres(all)));
    }
    let Some(&(limit, _)) = LIMITS.iter().find(|(_, names)| is_named(names)) else { return Ok(()) };
    let value = match limit {
        _ if is_unset(text) => None,
        GrpWall | MaxWallDurationPerJob => {
            Some(LimitValue::Count(amounts::parse_minutes(text).map_err(|_| not_a("a duration", name, text))?.0))
        }
        _ if limit.is_per_tres() => Some(LimitValue::PerTres(
            amounts::tres(text).ok_or_else(|| not_a("a list such as cpu=4,mem=8G", name, text))?,
        )),
        _ => number(name, text)?.map(LimitValue::Count),
    };
    limits.set(limit, value);
    Ok(())
}
