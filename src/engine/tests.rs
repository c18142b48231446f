//! The engine on runs that come from no store.

use std::collections::BTreeSet;

use super::charged::{ChargedRun, Charger, Overrides};
use super::decayed::DecayedTally;
use super::schedule::{Holders, Measure};
use super::stepper::Stepper;
use super::tally::Tally;
use super::undecayed::UndecayedUsage;
use super::view::{Phase, RunView};
use crate::model::association::Association;
use crate::model::cluster::{Cluster, UsageReset};
use crate::model::history::{Dated, History};
use crate::model::qos::Qos;
use crate::model::reading::Reading;
use crate::model::run::{RESIZING, Run, Source};
use crate::model::settings::{Overtime, Settings};
use crate::model::time::{DAY, HOUR, Period, Time, Window};
use crate::model::tiny::{self, find, run};
use crate::model::tree::{Roster, Tree};
use crate::model::units::Hours;
use crate::policy::charge::Charge;

const TREE: &str = "a=1 b=1 ann@a=1 bob@a=1 cy@b=1";

fn view<'a>(cluster: &'a Cluster, runs: &[Run]) -> RunView<'a> {
    let resized = runs.iter().filter(|run| run.state == RESIZING);
    RunView::new(cluster, resized.filter_map(|run| Some((run.job_id, run.end?))).collect())
}

fn each(cluster: &Cluster, runs: &[Run], window: Window, step: impl FnMut(&ChargedRun)) {
    Charger::new(view(cluster, runs), &Overrides::default()).each::<Run>(runs, window, step);
}

fn sum<T: Tally>(cluster: &Cluster, runs: &[Run], tally: &T) -> T::Sum {
    let mut sum = tally.begin();
    each(cluster, runs, tally.window().unwrap(), |run| tally.add(&mut sum, run));
    sum
}

/// The count of each of `names` at `at`, descendants included.
fn counts<const N: usize>(cluster: &Cluster, runs: &[Run], measure: Measure, at: i64, names: [&str; N]) -> [f64; N] {
    let tally = DecayedTally::new(cluster, Holders::Associations, &[Time(at)], vec![measure]);
    let own = tally.finish(sum(cluster, runs, &tally))[0].own(Time(at), Charge::total);
    let totals = cluster.roster.tree_at(Time(at)).totals(&own);
    names.map(|name| totals[find(cluster, name)])
}

fn set(cluster: &mut Cluster, edit: impl Fn(&mut Settings)) {
    cluster.settings.values_mut().for_each(edit);
}

fn window(from: i64, to: i64) -> Option<Window> {
    Some(Window::new(Time(from), Time(to)))
}

/// `TREE`, in which ann is deleted and added again at each pair of times.
fn roster_with_absences(absences: &[(i64, i64)]) -> Roster {
    let mut rows: Vec<_> = tiny::associations(TREE).into_iter().map(|row| Dated::first_seen(Time::DAWN, row)).collect();
    let ann = rows[2].value.clone();
    for &(gone, back) in absences {
        rows.push(Dated::first_seen(Time(gone), Association { deleted: true, ..ann.clone() }));
        rows.push(Dated::first_seen(Time(back), ann.clone()));
    }
    Roster::new(rows)
}

#[test]
fn a_run_is_paid_for_by_its_id_then_by_its_names_and_association_0_by_no_one() {
    let mut cluster = tiny::cluster(TREE);
    let with_id = |row: Association| Association { id: (row.user == "cy").then_some(7), ..row };
    cluster.roster = Roster::new(
        tiny::associations(TREE).into_iter().map(|row| Dated::first_seen(Time::DAWN, with_id(row))).collect(),
    );
    let payer = |owner, assoc_id| view(&cluster, &[]).payer(&Run { assoc_id, ..run(owner, 1, 0, None) });
    assert_eq!(payer("ann@a", Some(7)), Some(find(&cluster, "cy@b")));
    assert_eq!(payer("ann@a", Some(99)), Some(find(&cluster, "ann@a")));
    assert_eq!(payer("stranger@a", None), Some(find(&cluster, "a")));
    assert_eq!(payer("ann@a", Some(0)), None);
}

#[test]
fn a_resized_run_begins_at_the_resize_and_did_not_wait() {
    let cluster = tiny::cluster(TREE);
    let first = Run {
        state: RESIZING.into(),
        submit: Some(Time(40)),
        eligible: Some(Time(70)),
        ..run("ann@a", 8, 100, Some(500))
    };
    let runs = [first, Run { submit: Some(Time(500)), ..run("ann@a", 4, 100, Some(900)) }];
    let view = view(&cluster, &runs);
    assert_eq!(runs.each_ref().map(|run| view.span(run)), [window(100, 500), window(500, 900)]);
    assert_eq!(runs.each_ref().map(|run| view.wait(run)), [window(70, 100), None]);
    assert_eq!(view.span_in_sreport(&runs[1]), window(100, 900));
}

#[test]
fn a_held_job_does_not_wait_unless_its_source_cannot_tell() {
    let cluster = tiny::cluster(TREE);
    let held = Run { eligible: None, start: None, ..run("ann@a", 1, 100, None) };
    assert_eq!(view(&cluster, &[]).wait(&held), None);
    assert_eq!(view(&cluster, &[]).phase_at(&held, Time(100)), Some(Phase::Pending));
    assert_eq!(view(&cluster, &[]).wait(&Run { source: Source::Sacct, ..held }), window(100, Time::NEVER.0));
}

#[test]
fn an_open_run_ends_at_its_limit_plus_what_slurm_allows() {
    let mut cluster = tiny::cluster(TREE);
    let open = Run { time_limit_seconds: Some(3600), ..run("ann@a", 1, 1000, None) };
    let end = |cluster: &Cluster, run: &Run| view(cluster, &[]).span(run).unwrap().to.0;
    assert_eq!(end(&cluster, &open), 1000 + 3600 + 30);
    assert_eq!([4629, 4630].map(|at| view(&cluster, &[]).phase_at(&open, Time(at))), [Some(Phase::Running), None]);
    assert_eq!(view(&cluster, &[]).span_in_sreport(&open), window(1000, 1_000_000));
    assert_eq!(end(&cluster, &Run { suspensions: "2000-2500".into(), ..open.clone() }), 4630 + 500);
    assert_eq!(end(&cluster, &Run { suspensions: "2000-".into(), ..open.clone() }), 1_000_000);
    assert_eq!(end(&cluster, &Run { time_limit_seconds: None, ..open.clone() }), 1_000_000);
    assert_eq!(end(&cluster, &Run { end: Some(Time(9000)), ..open.clone() }), 9000);
    set(&mut cluster, |settings| settings.over_time_limit = Overtime::Seconds(600));
    assert_eq!(end(&cluster, &open), 4630 + 600);
    cluster.outages.extend(window(3000, 8000));
    assert_eq!(end(&cluster, &open), 8000 + 630);
    set(&mut cluster, |settings| settings.over_time_limit = Overtime::Unlimited);
    assert_eq!(end(&cluster, &open), 1_000_000);
}

#[test]
fn a_reset_spares_only_the_last_period_of_a_running_job() {
    let mut cluster = tiny::cluster(TREE);
    let runs =
        [run("ann@a", 2, 0, Some(600)), run("bob@a", 1, DAY - 900, Some(DAY + 600)), run("cy@b", 3, 0, Some(100))];
    let usage = |cluster: &Cluster| counts(cluster, &runs, Measure::Rate, DAY + 900, ["ann@a", "bob@a", "root"]);
    assert_eq!(usage(&cluster), [1200.0, 1500.0, 3000.0]);
    cluster.usage_resets.push(UsageReset { at: Time(1000), assoc: find(&cluster, "a") });
    assert_eq!(usage(&cluster), [0.0, 1500.0, 1800.0]);
    set(&mut cluster, |settings| settings.reset_period = Some(Period::Day));
    assert_eq!(usage(&cluster), [0.0, 900.0, 900.0]);
}

#[test]
fn a_user_who_is_added_again_leaves_the_old_usage_with_the_account() {
    let mut cluster = Cluster { roster: roster_with_absences(&[(1000, 2000)]), ..tiny::cluster(TREE) };
    let runs = [run("ann@a", 1, 0, Some(500)), run("ann@a", 1, 2000, Some(2070))];
    assert_eq!(counts(&cluster, &runs, Measure::Rate, 3000, ["ann@a", "a"]), [70.0, 570.0]);
    cluster.usage_resets.push(UsageReset { at: Time(2500), assoc: find(&cluster, "ann@a") });
    assert_eq!(counts(&cluster, &runs, Measure::Rate, 3000, ["ann@a", "a"]), [0.0, 500.0]);
}

#[test]
fn an_outage_is_charged_as_one_period_and_the_counters_stand_still_in_it() {
    let mut cluster = tiny::cluster(TREE);
    set(&mut cluster, |settings| settings.half_life = DAY);
    cluster.outages.extend(window(300, 300 + 10 * HOUR));
    let runs = [run("ann@a", 1, 0, None)];
    let kept = |seconds: i32| (1.0 - 0.693 / 86_400.0_f64).powi(seconds);
    let usage = |at| counts(&cluster, &runs, Measure::Rate, at, ["ann@a"])[0];
    assert!((usage(20_000) - 300.0 * kept(300)).abs() < 1e-6);
    assert!((usage(36_300) - (300.0 * kept(300) + 36_000.0) * kept(36_000)).abs() < 1e-6);
}

#[test]
fn tres_are_counted_only_while_limits_are_enforced() {
    let mut cluster = tiny::cluster(TREE);
    let enforced = cluster.settings.last().value.clone();
    set(&mut cluster, |settings| settings.enforce.clear());
    cluster.settings.record(Dated::first_seen(Time(600), enforced));
    let runs = [run("ann@a", 2, 0, Some(900))];
    assert_eq!(counts(&cluster, &runs, Measure::Tres("cpu".into()), 1200, ["a"]), [600.0]);
    assert_eq!(counts(&cluster, &runs, Measure::Rate, 1200, ["a"]), [1800.0]);
}

#[test]
fn true_use_has_usage_factors_and_physical_use_leaves_out_suspension() {
    let mut cluster = tiny::cluster(TREE);
    cluster.qos.insert("high".into(), History::constant(Qos { usage_factor: 3.0, ..Qos::default() }));
    let runs = [Run { qos: "high".into(), suspensions: "3600-7200".into(), ..run("ann@a", 2, 0, Some(5 * HOUR)) }];
    let metrics = BTreeSet::from([false, true].map(|is_physical| ("cpu".into(), is_physical)));
    let tally = UndecayedUsage::new(&cluster.roster, &metrics, [Time(0), Time(4 * HOUR)], Default::default());
    let sums = sum(&cluster, &runs, &tally);
    let (covered, usage) = (tally.covered(&cluster.roster.tree_at(Time(0))), tally.finish(sums));
    let hours = metrics.iter().map(|metric| {
        usage.hours(metric, &Default::default(), &covered[Tree::ROOT], Window::new(Time(0), Time(4 * HOUR)))[0]
    });
    assert_eq!(hours.collect::<Vec<_>>(), [Hours(24.0), Hours(6.0)]);
}

/// Three days of hourly periods, with everything that can happen to a counter.
fn troubled(random: &mut fastrand::Rng) -> (Cluster, Vec<Run>) {
    // Many times fall on the end of a period, where the rules differ most.
    let time = |random: &mut fastrand::Rng| random.i64(1..70) * HOUR + random.i64(0..2) * random.i64(0..HOUR);
    let era = |random: &mut fastrand::Rng| Settings {
        half_life: [0, 5 * HOUR, 7 * DAY][random.usize(..3)],
        calc_period: HOUR,
        reset_period: [None, None, Some(Period::Day)][random.usize(..3)],
        enforce: random.bool().then(|| "limits".to_owned()).into_iter().collect(),
        assumed: false,
        ..Settings::default()
    };
    let mut absences = [(); 4].map(|()| time(random));
    absences.sort_unstable();
    let absences = [(absences[0], absences[1] + 1), (absences[2] + 2, absences[3] + 3)];
    let mut cluster = Cluster { roster: roster_with_absences(&absences[..random.usize(..3)]), ..tiny::cluster(TREE) };
    cluster.settings = History::constant(era(random));
    let mut factors = History::constant(Qos::default());
    for _ in 0..random.usize(..3) {
        cluster.settings.record(Dated::first_seen(Time(time(random)), era(random)));
        factors
            .record(Dated::first_seen(Time(time(random)), Qos { usage_factor: random.f64() * 3.0, ..Qos::default() }));
        let assoc = find(&cluster, ["a", "ann@a", "cy@b"][random.usize(..3)]);
        cluster.usage_resets.push(UsageReset { at: Time(time(random)), assoc });
    }
    cluster.qos.insert("normal".into(), factors);
    let hour = random.i64(1..60);
    match random.usize(..3) {
        0 => cluster.outages.extend(window(hour * HOUR, (hour + random.i64(1..12)) * HOUR)),
        1 => cluster.readings.push(Reading { at: Time(hour * HOUR), raw_usage: vec![5e4; 6], tres: [].into() }),
        _ => {}
    }
    let mut runs: Vec<Run> = Vec::new();
    for job_id in 0..12 {
        let (owner, start) = (["ann@a", "bob@a", "cy@b"][random.usize(..3)], time(random));
        // Slurm deletes no user whose jobs are running.
        let gone = absences.iter().map(|absence| absence.0).find(|&gone| owner == "ann@a" && gone > start);
        let end = (start + time(random) / 4).min(gone.unwrap_or(i64::MAX));
        let whole = Run { job_id, qos: "normal".into(), ..run(owner, random.i64(1..9), start, Some(end)) };
        if random.usize(..4) == 0 {
            let resized = Some(Time(start.midpoint(end)));
            runs.push(Run { state: RESIZING.into(), end: resized, ..whole.clone() });
            runs.push(Run { submit: resized, ..whole });
        } else {
            runs.push(whole);
        }
    }
    (cluster, runs)
}

#[test]
fn stepping_through_every_period_equals_the_batch() {
    for seed in 0..400 {
        let random = &mut fastrand::Rng::with_seed(seed);
        let (cluster, runs) = troubled(random);
        let measure = if seed % 3 == 0 { Measure::Tres("cpu".into()) } else { Measure::Rate };
        let instants = [Time(random.i64(1..72) * HOUR), Time(72 * HOUR)];
        let tally = DecayedTally::new(&cluster, Holders::Associations, &instants, vec![measure.clone()]);
        let batch = tally.finish(sum(&cluster, &runs, &tally)).remove(0);
        let mut stepper = Stepper::new(&cluster, measure, Time(0), vec![Charge::default(); 6]);
        let (view, overrides) = (view(&cluster, &runs), Overrides::default());
        let charger = Charger::new(self::view(&cluster, &runs), &overrides);
        let prices: Vec<_> = runs.iter().map(|run| charger.price(run, Time(0))).collect();
        let mut charged = Vec::new();
        for (run, priced) in runs.iter().zip(&prices) {
            let (assoc, span, is_resumed) = (view.payer(run), view.span(run).unwrap(), view.resumed_at(run).is_some());
            charged.push(ChargedRun { assoc, span, is_resumed, priced, fields: run, units: &[] });
        }
        for at in instants {
            // slurmctld does not calculate during an outage.
            for hour in
                (0..=at.0 / HOUR).map(|hour| Time(hour * HOUR)).filter(|&hour| cluster.outage_at(hour).is_none())
            {
                stepper.step(hour, &charged);
            }
            for part in [Charge::total, |charge: Charge| charge.settled] {
                for (assoc, (batch, &stepped)) in batch.own(at, part).into_iter().zip(&stepper.counts).enumerate() {
                    let stepped = part(stepped);
                    assert!((batch - stepped).abs() < 1e-4, "seed {seed}, at {at:?}, {assoc}: {batch} != {stepped}");
                }
            }
        }
    }
}
