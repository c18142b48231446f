//! Verdicts on a cluster small enough to check by hand: `ann` is in `team`, which is below `dept`.

use super::Controller;
use super::verdict::{Assessment, LimitVerdict};
use crate::model::association::Association;
use crate::model::history::{Dated, History};
use crate::model::limits::Limit::{self, *};
use crate::model::limits::{LimitValue, Limits};
use crate::model::qos::Qos;
use crate::model::request::{Per, Request};
use crate::model::settings::{Enforcement, Partition, Release, Settings};
use crate::model::time::Time;
use crate::model::tiny;
use crate::model::tree::Roster;
use crate::model::tres::{CPU, Tres};

/// The partition `short` allows 100 minutes, and `long` any time.
struct Site {
    settings: Settings,
    associations: Vec<Association>,
    qos: Vec<Qos>,
}

/// A limit on TRES is on CPUs.
fn limits(all: &[(Limit, i64)]) -> Limits {
    let value = |limit: Limit, count| match limit.is_per_tres() {
        true => LimitValue::PerTres(Tres([(CPU.into(), count)].into())),
        false => LimitValue::Count(count),
    };
    Limits(all.iter().map(|&(limit, count)| (limit, value(limit, count))).collect())
}

impl Site {
    fn new() -> Self {
        let short = Partition { max_time: Some(6000), ..Partition::default() };
        let partitions = [("short".into(), short), ("long".into(), Partition::default())].into();
        let associations = tiny::associations("dept=1 team/dept=1 ann@team=1");
        Self { settings: Settings { partitions, ..Settings::default() }, associations, qos: Vec::new() }
    }

    fn account(mut self, name: &str, all: &[(Limit, i64)]) -> Self {
        self.associations.iter_mut().find(|row| row.account == name).unwrap().limits = limits(all);
        self
    }

    fn qos(mut self, name: &str, flags: &str, all: &[(Limit, i64)]) -> Self {
        self.qos.push(Qos { name: name.into(), flags: flags.into(), limits: limits(all), ..Qos::default() });
        self
    }

    fn assess(&self, partition: &str, qos: &str, cpus: i64, minutes: Option<i64>) -> Assessment {
        let mut cluster = tiny::cluster("");
        cluster.roster =
            Roster::new(self.associations.iter().map(|row| Dated::first_seen(Time::DAWN, row.clone())).collect());
        cluster.qos = self.qos.iter().map(|qos| (qos.name.clone(), History::constant(qos.clone()))).collect();
        let controller = Controller { settings: &self.settings, ..Controller::new(&cluster, cluster.as_of) };
        let (user, account) = ("ann".into(), "team".into());
        let mut request =
            Request { user, account, partition: partition.into(), qos: qos.into(), minutes, ..Request::default() };
        request.set(CPU, cpus, Per::Job);
        controller.assess(&request)
    }

    fn reason(&self, partition: &str, qos: &str, cpus: i64, minutes: Option<i64>) -> String {
        self.assess(partition, qos, cpus, minutes).reason().unwrap_or_default()
    }
}

#[test]
fn the_nearest_maximum_binds_and_every_group_limit_does() {
    let site = Site::new().account("dept", &[(MaxTRESPerJob, 2), (GrpTRES, 6)]).account("team", &[(MaxTRESPerJob, 8)]);
    assert_eq!([6, 7].map(|cpus| site.reason("long", "", cpus, Some(1))), ["", "AssocGrpCpuLimit"]);
}

#[test]
fn a_qos_replaces_an_associations_limit_even_with_a_looser_one() {
    let site = Site::new().account("team", &[(MaxTRESPerJob, 2)]).qos("wide", "", &[(MaxTRESPerJob, 4)]);
    let reasons = [("", 3), ("wide", 4), ("wide", 5)].map(|(qos, cpus)| site.reason("long", qos, cpus, Some(1)));
    assert_eq!(reasons, ["AssocMaxCpuPerJobLimit", "", "QOSMaxCpuPerJobLimit"]);
}

#[test]
fn a_job_without_a_time_takes_its_qos_wall_even_beyond_the_partitions() {
    let site = Site::new().qos("week", "", &[(MaxWallDurationPerJob, 500)]);
    assert_eq!(
        [site.assess("short", "", 1, None).job.minutes, site.assess("short", "week", 1, None).job.minutes],
        [100, 500]
    );
    assert_eq!(site.reason("short", "week", 1, None), "PartitionTimeLimit");
}

#[test]
fn deny_on_limit_shortens_a_job_without_a_time_to_what_its_cpu_minutes_allow() {
    let all = [(MaxWallDurationPerJob, 10_080), (MaxTRESMinsPerJob, 60_000)];
    let site = Site::new().qos("strict", "DenyOnLimit", &all).qos("lax", "", &all);
    let strict = site.assess("long", "strict", 100, None);
    assert_eq!((strict.verdict, strict.job.minutes), (LimitVerdict::Fits, 600));
    assert_eq!(site.reason("long", "lax", 100, None), "QOSMaxCpuMinutesPerJobLimit");
}

#[test]
fn enforce_part_limits_decides_which_partitions_must_take_a_job() {
    let outcomes = |enforcement| {
        let mut site = Site::new();
        site.settings.rules.enforce_part_limits = enforcement;
        ["short", "short,long"]
            .map(|list| site.assess(list, "", 1, Some(101)))
            .map(|one| (one.verdict, one.is_rejected()))
    };
    assert_eq!(outcomes(Enforcement::No), [(LimitVerdict::Never, false), (LimitVerdict::Fits, false)]);
    assert_eq!(outcomes(Enforcement::Any), [(LimitVerdict::Never, true), (LimitVerdict::Fits, false)]);
    assert_eq!(outcomes(Enforcement::All), [(LimitVerdict::Never, true); 2]);
}

#[test]
fn a_job_with_a_list_of_qos_runs_under_one_that_takes_it_unless_the_highest_denies_it() {
    let site = |flags| {
        let mut site = Site::new().qos("high", flags, &[(MaxWallDurationPerJob, 60)]).qos("normal", "", &[]);
        site.qos[0].priority = Some(10);
        site
    };
    let taken = site("").assess("long", "high,normal", 1, Some(61));
    assert_eq!((taken.verdict, taken.qos.as_str()), (LimitVerdict::Fits, "normal"));
    assert!(site("DenyOnLimit").assess("long", "normal,high", 1, Some(61)).is_rejected());
}

#[test]
fn a_partition_admits_the_children_of_an_account_from_23_02() {
    let reason = |release| {
        let mut site = Site::new();
        site.settings.release = Some(Release(release));
        site.settings.partitions.get_mut("long").unwrap().accounts.allow.insert("dept".into());
        site.reason("long", "", 1, Some(1))
    };
    assert_eq!([2205, 2302].map(reason), ["AccountNotAllowed", ""]);
}
