//! Replays on a few nodes of four CPUs, which can be followed by hand. Times are in minutes.

use std::sync::Arc;

use super::input::{Choice, Class, Closure, Draw, Fairshare, Parameters, Site, Submission, Task};
use super::nodes::{Node, NodeSet, Resources, Shape};
use super::{Bounds, replay};
use crate::model::settings::PreemptMode;
use crate::model::time::{DAY, MINUTE, Time, Window};
use crate::model::tree::AssocIndex;
use crate::policy::multifactor::Ageing;

impl Fairshare for () {
    fn charge(&mut self, _: &Choice, _: Window) {}
    fn cut_short(&mut self, _: &Choice, _: Window, _: Time) {}
    fn recalculate(&mut self, _: Time) {}
    fn points(&self, _: AssocIndex) -> f64 {
        0.0
    }
}

/// The shape at place `n` has `n` CPUs, which may lie on any nodes.
fn site(nodes: usize, has_backfill: bool) -> Site {
    let (all, each_node): (NodeSet, _) = ((0..nodes).collect(), Resources { cpus: 1, memory: 0, gpus: 0 });
    Site {
        nodes: vec![Node { capacity: Resources { cpus: 4, ..each_node }, weight: 1, cpus_per_unit: 1 }; nodes],
        shapes: (0..20)
            .map(|cpus| Shape { allowed: all.clone(), min_nodes: 1, cpus, each_node, ..Shape::default() })
            .collect(),
        partitions: vec![all],
        counters: 1,
        closures: Vec::new(),
        classes: Vec::new(),
        parameters: Parameters::new(&[("bf_interval".into(), "60".into())].into(), has_backfill),
        ageing: Ageing { weight: 0.0, longest: DAY },
        period: 5 * MINUTE,
    }
}

fn job(ready: i64, cpus: usize, runs: i64, limit: i64) -> Submission {
    let choice = Choice {
        run: 0,
        partition: 0,
        tier: 1,
        class: None,
        shape: cpus,
        reservation: None,
        assoc: None,
        fixed_points: 5.0,
        time_limit: limit * MINUTE,
        draws: Vec::new(),
    };
    let (ready, tasks) = (Time(ready * MINUTE), vec![Task { run_time: runs * MINUTE, cancelled: Time::NEVER }]);
    Submission { ready, aged_from: ready, choices: vec![choice.into()], tasks, throttle: i64::MAX, running: Vec::new() }
}

fn with(mut job: Submission, edit: impl Fn(&mut Choice)) -> Submission {
    edit(Arc::make_mut(&mut job.choices[0]));
    job
}

/// -1 stands for never.
fn starts(site: &Site, jobs: &[Submission]) -> Vec<i64> {
    let bounds = Bounds { window: Window::ALWAYS, watched: jobs.len(), most_work: u64::MAX, allowance: u64::MAX };
    replay(site, jobs, (), &bounds)
        .starts
        .concat()
        .into_iter()
        .map(|start| start.map_or(-1, |(time, _)| time.0 / MINUTE))
        .collect()
}

#[test]
fn backfill_passes_a_waiting_job_only_with_one_whose_limit_ends_before_that_can_start() {
    let jobs = [job(0, 4, 50, 60), job(1, 8, 10, 10), job(2, 4, 5, 90), job(3, 4, 20, 30)];
    assert_eq!(starts(&site(2, true), &jobs), [0, 50, 60, 3]);
    assert_eq!(starts(&site(2, false), &jobs), [0, 50, 60, 60]);
}

#[test]
fn a_promise_takes_the_whole_node() {
    // The second job leaves one CPU of the node, and the third needs no more.
    assert_eq!(starts(&site(1, true), &[job(0, 2, 60, 60), job(1, 3, 10, 10), job(2, 1, 5, 90)]), [0, 60, 60]);
}

#[test]
fn a_tier_goes_before_priority_and_age_can_overtake() {
    let full = job(0, 4, 60, 60);
    let (high, tiered) =
        (with(job(50, 4, 10, 10), |it| it.fixed_points = 20.0), with(job(55, 4, 10, 10), |it| it.tier = 2));
    let (jobs, mut site) = ([full, job(1, 4, 10, 10), high, tiered], site(1, true));
    assert_eq!(starts(&site, &jobs), [0, 80, 70, 60]);
    site.ageing = Ageing { weight: 100.0, longest: 100 * MINUTE };
    assert_eq!(starts(&site, &jobs), [0, 70, 80, 60]);
}

#[test]
fn a_job_that_a_limit_holds_blocks_no_one() {
    let limited = |job| with(job, |it| it.draws = vec![Draw { counter: 0, amount: 1.0, most: 1.0, is_timed: false }]);
    assert_eq!(
        starts(&site(1, false), &[limited(job(0, 1, 30, 60)), limited(job(1, 1, 5, 5)), job(2, 1, 5, 5)]),
        [0, 30, 2]
    );
}

#[test]
fn an_array_keeps_to_its_throttle_and_a_cancelled_task_never_starts() {
    let mut array = Submission { throttle: 2, ..job(0, 1, 10, 10) };
    array.tasks = vec![array.tasks[0]; 5];
    array.tasks[4].cancelled = Time(15 * MINUTE);
    assert_eq!(starts(&site(2, true), &[array]), [0, 0, 10, 10, -1]);
}

#[test]
fn a_job_keeps_clear_of_a_reservation_ahead_but_not_of_an_outage() {
    let mut site = site(1, true);
    let window = Window::new(Time(30 * MINUTE), Time(40 * MINUTE));
    site.closures.push(Closure { window, nodes: site.partitions[0].clone(), reservation: Some(1) });
    assert_eq!(starts(&site, &[job(0, 1, 5, 35), job(35, 1, 5, 5)]), [40, 40]);
    site.closures[0].reservation = None;
    assert_eq!(starts(&site, &[job(0, 1, 5, 35), job(35, 1, 5, 5)]), [0, 40]);
}

#[test]
fn a_preempted_job_is_cancelled_or_runs_again_in_whole_or_in_part() {
    let mut low = with(job(0, 4, 60, 60), |it| it.class = Some(0));
    Arc::make_mut(&mut low.choices[0]).fixed_points = 9.0;
    let jobs = [low, with(job(20, 4, 10, 10), |it| it.class = Some(1)), job(25, 4, 5, 5)];
    for (mode, last) in [(PreemptMode::Cancel, 30), (PreemptMode::Requeue, 90), (PreemptMode::Suspend, 70)] {
        let classes = [Vec::new(), vec![0]].map(|victims| Class { rank: 0, mode, victims }).into();
        assert_eq!(starts(&Site { classes, ..site(1, true) }, &jobs), [0, 20, last]);
    }
}

#[test]
fn a_job_that_can_never_run_does_not_hang_the_replay() {
    // It blocks the main scheduler, so the second job starts in the cycle of backfill that is due as it arrives.
    assert_eq!(starts(&site(1, true), &[job(0, 9, 5, 5), job(1, 1, 5, 5)]), [-1, 1]);
}

#[test]
fn the_smallest_stretch_that_is_enough_is_chosen_and_in_it_the_tightest_node() {
    let site = site(6, true);
    let free = [4, 4, 4, 0, 4, 3].map(|cpus| Resources { cpus, ..Resources::default() });
    let chosen = |cpus: usize| {
        let allocation = site.shapes[cpus].place(&site.nodes, &free, &site.partitions[0]).unwrap();
        allocation.into_iter().map(|(node, held)| (node, held.cpus)).collect::<Vec<_>>()
    };
    assert_eq!(chosen(2), [(5, 2)]);
    assert_eq!(chosen(6), [(4, 4), (5, 2)]);
    assert_eq!(chosen(14), [(0, 4), (1, 4), (2, 4), (5, 2)]);
}
