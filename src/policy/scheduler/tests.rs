//! Replays on a few nodes of four CPUs, which can be followed by hand. Times are in minutes.

use super::input::{Choice, Class, Fairshare, NodeUnavailability, Parameters, Reserved, Site, Submission, Task};
use super::nodes::{Node, NodeSet, Resources, Shape};
use super::{Bounds, Happening, Replayed, replay};
use crate::model::settings::PreemptMode;
use crate::model::time::{DAY, MINUTE, Time, Window};
use crate::model::tree::AssocIndex;
use crate::model::tres::{CPU, NODE, Tres};
use crate::policy::limits::accrual::AccrualLimit;
use crate::policy::limits::counters::{Counters, LimitGate, Quantity, Scope};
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
        recorded_nodes: Vec::new(),
        counters: Counters::new(Time(0), vec![CPU.into(), NODE.into()]),
        unavailable: Vec::new(),
        accrues_always: false,
        classes: Vec::new(),
        parameters: Parameters::new(&[("bf_interval".into(), "60".into())].into(), has_backfill),
        ageing: Ageing { weight: 0.0, longest: DAY },
        period: 5 * MINUTE,
    }
}

fn job(ready: i64, cpus: usize, runs: i64, limit: i64) -> Submission<'static> {
    let choice =
        Choice { tier: (0, 1), shape: cpus, fixed_points: 5.0, time_limit: limit * MINUTE, ..Choice::default() };
    let (ready, tasks) =
        (Time(ready * MINUTE), vec![Task { run_time: runs * MINUTE, cancelled: Time::NEVER, recorded: None }]);
    Submission {
        submit: ready,
        ready,
        aged_from: ready,
        after: Vec::new(),
        choices: vec![choice].leak(),
        tasks,
        throttle: i64::MAX,
        running: Vec::new(),
    }
}

fn with(job: Submission<'static>, edit: impl Fn(&mut Choice)) -> Submission<'static> {
    let choices = job.choices.to_vec().leak();
    edit(&mut choices[0]);
    Submission { choices, ..job }
}

/// Puts a job of one node under a limit that all such jobs share.
fn limited(
    site: &mut Site,
    job: Submission<'static>,
    quantity: Quantity,
    tres: &str,
    limit: i64,
) -> Submission<'static> {
    let (held, minutes) =
        (Tres::from_stored(&format!("cpu={},node=1", job.choices[0].shape)), job.choices[0].time_limit / MINUTE);
    let limit_use = site.counters.limit_use(vec![Scope::Cluster], &held, 1.0);
    let counter = site.counters.counter(limit_use.scopes[0], quantity, tres).unwrap();
    let needed = held.get(tres).unwrap_or(1) * if quantity == Quantity::RunMinutes { minutes } else { 1 };
    with(job, |it| {
        it.gates = [LimitGate { counter, sets_aside: false, room: limit - needed, limit, reason: "".into() }].into();
        it.limit_use = limit_use.clone();
    })
}

/// With the start of each submission's tasks.
fn played(site: &Site, jobs: &[Submission]) -> (Replayed, Vec<Vec<Option<Time>>>) {
    let bounds = Bounds { window: Window::ALWAYS, watched: jobs.len(), most_work: u64::MAX, allowance: u64::MAX };
    let mut starts = Vec::from_iter(jobs.iter().map(|job| vec![None; job.tasks.len()]));
    let replayed = replay(site, jobs.to_vec(), (), &bounds, |happening| {
        if let Happening::Started(start) = happening {
            assert_eq!(starts[start.submission][start.task].replace(start.at), None);
        }
    });
    (replayed, starts)
}

/// -1 stands for never.
fn starts(site: &Site, jobs: &[Submission]) -> Vec<i64> {
    played(site, jobs).1.concat().into_iter().map(|start| start.map_or(-1, |start| start.0 / MINUTE)).collect()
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
        (with(job(50, 4, 10, 10), |it| it.fixed_points = 20.0), with(job(55, 4, 10, 10), |it| it.tier = (0, 2)));
    let (jobs, mut site) = ([full, job(1, 4, 10, 10), high, tiered], site(1, true));
    assert_eq!(starts(&site, &jobs), [0, 80, 70, 60]);
    site.ageing = Ageing { weight: 100.0, longest: 100 * MINUTE };
    assert_eq!(starts(&site, &jobs), [0, 70, 80, 60]);
}

#[test]
fn a_job_that_a_limit_holds_blocks_no_one() {
    let mut site = site(1, false);
    let [first, second] =
        [job(0, 1, 30, 60), job(1, 1, 5, 5)].map(|job| limited(&mut site, job, Quantity::RunningJobs, "", 1));
    assert_eq!(starts(&site, &[first, second, job(2, 1, 5, 5)]), [0, 30, 2]);
}

#[test]
fn jobs_under_a_limit_of_one_node_share_that_node() {
    let mut site = site(3, true);
    let jobs = [0, 1, 2].map(|ready| limited(&mut site, job(ready, 2, 30, 60), Quantity::Held, NODE, 1));
    assert_eq!(starts(&site, &jobs), [0, 1, 30]);
}

#[test]
fn a_dependent_job_follows_the_job_that_it_awaits() {
    let jobs = [job(0, 4, 20, 60), job(1, 4, 10, 10), Submission { after: vec![1], ..job(2, 1, 5, 5) }];
    assert_eq!(starts(&site(1, true), &jobs), [0, 20, 30]);
    assert_eq!(starts(&site(2, true), &jobs), [0, 1, 11]);
    let long_after = [job(0, 4, 5, 5), job(20, 4, 5, 5), Submission { after: vec![0], ..job(30, 1, 5, 5) }];
    assert_eq!(starts(&site(1, true), &long_after), [0, 20, 30]);
}

#[test]
fn a_job_that_is_ready_late_does_not_hold_up_those_that_are_submitted_after_it() {
    let late = Submission { submit: Time(0), ..job(50, 4, 5, 5) };
    assert_eq!(starts(&site(1, true), &[late, job(10, 4, 5, 5), job(20, 4, 5, 5)]), [50, 10, 20]);
}

#[test]
fn a_job_beyond_a_limit_on_accrual_gains_no_age() {
    let site = Site { ageing: Ageing { weight: 1000.0, longest: 1000 * MINUTE }, ..site(1, false) };
    let jobs = |most| {
        let flood = |ready| with(job(ready, 4, 10, 10), |it| it.accrual = [AccrualLimit { scope: 0, most }].into());
        [job(0, 4, 60, 60), flood(1), flood(2), job(20, 4, 10, 10)]
    };
    assert_eq!(starts(&site, &jobs(2)), [0, 60, 70, 80]);
    assert_eq!(starts(&site, &jobs(1)), [0, 60, 80, 70]);
}

#[test]
fn a_reservation_of_some_cores_leaves_the_others_to_everyone() {
    let mut site = site(1, true);
    let reservation = Some(Reserved { cpus_on_each: Some(1), ..Reserved::default() });
    let window = Window::new(Time(0), Time(40 * MINUTE));
    site.unavailable.push(NodeUnavailability { window, nodes: site.partitions[0].clone(), reservation });
    assert_eq!(starts(&site, &[job(0, 3, 5, 5), job(1, 4, 5, 5)]), [0, 40]);
}

#[test]
fn a_job_that_needs_the_reserved_cores_too_keeps_clear_of_them_beforehand() {
    let mut site = site(1, true);
    site.shapes[4].each_node.cpus = 4;
    let reservation = Some(Reserved { cpus_on_each: Some(1), ..Reserved::default() });
    let window = Window::new(Time(30 * MINUTE), Time(40 * MINUTE));
    site.unavailable.push(NodeUnavailability { window, nodes: site.partitions[0].clone(), reservation });
    assert_eq!(starts(&site, &[job(0, 4, 5, 35), job(1, 3, 5, 35)]), [40, 1]);
}

#[test]
fn a_job_gets_its_real_nodes_only_if_it_starts_when_it_really_did() {
    let mut site = site(2, false);
    site.shapes[4].each_node.cpus = 4;
    site.recorded_nodes = [0, 1].map(|node| [node].into_iter().collect()).into();
    // Left to itself, the second job joins the first, and the third has a whole node.
    for (real_start, third) in [(1, 31), (20, 2)] {
        let mut jobs = [job(0, 2, 60, 60), job(1, 2, 30, 60), job(2, 4, 5, 5)];
        jobs[0].tasks[0].recorded = Some((Time(0), 0));
        jobs[1].tasks[0].recorded = Some((Time(real_start * MINUTE), 1));
        assert_eq!(starts(&site, &jobs), [0, 1, third]);
    }
}

#[test]
fn an_array_keeps_to_its_throttle_and_a_cancelled_task_never_starts() {
    let mut array = Submission { throttle: 2, ..job(0, 1, 10, 10) };
    array.tasks = vec![array.tasks[0]; 5];
    array.tasks[4].cancelled = Time(15 * MINUTE);
    assert_eq!(starts(&site(2, true), &[array]), [0, 0, 10, 10, -1]);
    let mut jobs = [job(0, 4, 60, 60), job(1, 4, 5, 5)];
    jobs[0].tasks[0].cancelled = Time(15 * MINUTE);
    assert_eq!(starts(&site(1, true), &jobs), [0, 15]);
}

#[test]
fn a_job_keeps_clear_of_a_reservation_ahead_but_not_of_an_outage() {
    let mut site = site(1, true);
    let window = Window::new(Time(30 * MINUTE), Time(40 * MINUTE));
    site.unavailable.push(NodeUnavailability {
        window,
        nodes: site.partitions[0].clone(),
        reservation: Some(Reserved::default()),
    });
    assert_eq!(starts(&site, &[job(0, 1, 5, 35), job(35, 1, 5, 5)]), [40, 40]);
    site.unavailable[0].reservation = None;
    assert_eq!(starts(&site, &[job(0, 1, 5, 35), job(35, 1, 5, 5)]), [0, 40]);
}

#[test]
fn a_job_starts_in_the_first_gap_between_reservations_that_holds_its_time_limit() {
    let mut site = site(1, true);
    for from in [10, 30, 50, 90] {
        let (window, nodes) = (Window::new(Time(from * MINUTE), Time((from + 5) * MINUTE)), site.partitions[0].clone());
        site.unavailable.push(NodeUnavailability { window, nodes, reservation: Some(Reserved::default()) });
    }
    assert_eq!(starts(&site, &[job(0, 4, 5, 15), job(0, 4, 5, 30), job(0, 4, 5, 40)]), [15, 55, 95]);
}

#[test]
fn a_preempted_job_is_cancelled_or_runs_again_in_whole_or_in_part() {
    let low = with(job(0, 4, 60, 60), |it| (it.class, it.fixed_points) = (Some(0), 9.0));
    let jobs = [low, with(job(20, 4, 10, 10), |it| it.class = Some(1)), job(25, 4, 5, 5)];
    for (mode, last) in [(PreemptMode::Cancel, 30), (PreemptMode::Requeue, 90), (PreemptMode::Suspend, 70)] {
        let classes = [Vec::new(), vec![0]].map(|victims| Class { rank: 0, mode, victims, level: 0 }).into();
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

/// Every replay in a test checks its state after each event. This one also checks what comes out.
#[test]
fn on_random_clusters_every_task_starts_once_and_keeps_to_the_rules() {
    let mut preemptions = 0;
    for seed in 0..150 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut site = site(random.usize(2..6), random.bool());
        let mode = [PreemptMode::Off, PreemptMode::Cancel, PreemptMode::Requeue][seed as usize % 3];
        let victims = [Vec::new(), if mode == PreemptMode::Off { Vec::new() } else { vec![0] }];
        site.classes =
            victims.into_iter().zip(0..).map(|(victims, level)| Class { rank: 0, mode, victims, level }).collect();
        let reserved = Window::new(Time(100 * MINUTE), Time(130 * MINUTE));
        let nodes = site.partitions[0].clone();
        site.unavailable.push(NodeUnavailability { window: reserved, nodes, reservation: Some(Reserved::default()) });
        let limits = [
            (Quantity::RunningJobs, "", 3),
            (Quantity::Held, CPU, 9),
            (Quantity::Held, NODE, 2),
            (Quantity::RunMinutes, CPU, 500),
        ];
        let (quantity, tres, limit) = limits[random.usize(..limits.len())];
        let mut jobs = Vec::new();
        for index in 0..30 {
            let (minutes, class, points) = (random.i64(1..60), random.usize(..2), random.f64() * 100.0);
            let mut new = job(5 * index as i64, random.usize(1..=8), random.i64(1..=minutes), minutes);
            new = with(new, |it| (it.class, it.tier.0, it.fixed_points) = (Some(class), class as i64, points));
            new = with(new, |it| it.accrual = [AccrualLimit { scope: class, most: 2 }].into());
            (new.tasks, new.throttle) = (vec![new.tasks[0]; random.usize(1..4)], random.i64(1..4));
            new.after.extend((index > 0 && random.u8(..5) == 0).then(|| random.usize(..index)));
            jobs.push(if random.bool() { limited(&mut site, new, quantity, tres, limit) } else { new });
        }
        let (replayed, starts) = played(&site, &jobs);
        preemptions += replayed.preemptions;
        let spans = |index: usize| -> Vec<Window> {
            let starts = starts[index].iter().map(|start| start.expect("every task starts"));
            starts.map(|at| Window::new(at, at + jobs[index].tasks[0].run_time)).collect()
        };
        for (index, job) in jobs.iter().enumerate() {
            for span in spans(index) {
                assert!(span.from >= job.ready, "seed {seed}");
                assert_eq!(Window::new(span.from, span.from + job.choices[0].time_limit).clip(reserved).seconds(), 0);
                // A preempted task ends sooner than its run time says.
                if mode == PreemptMode::Off {
                    let beside = spans(index).into_iter().filter(|other| (other.from..other.to).contains(&span.from));
                    assert!(beside.count() as i64 <= job.throttle, "seed {seed}");
                    assert!(
                        job.after.iter().flat_map(|&awaited| spans(awaited)).all(|awaited| awaited.to <= span.from)
                    );
                }
            }
        }
    }
    assert!(preemptions > 100, "{preemptions}");
}
