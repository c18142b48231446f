use super::*;
use crate::model::budget::{Cap, Carry};
use crate::model::time::{DAY, Period};
use crate::model::tree::Tree;

/// Uses this many hours a day, on a cluster that delivers 1,000.
struct Steady(f64);

impl UsageSource for Steady {
    fn used(&self, _: &Budget, window: Window, _: bool) -> Hours {
        Hours(self.0 * window.seconds() as f64 / DAY as f64)
    }

    fn capacity(&self, budget: &Budget, window: Window) -> Hours {
        Steady(1000.0).used(budget, window, true)
    }
}

/// Counted from 1 January 1970.
fn day(number: i64) -> Time {
    Time(number * DAY)
}

fn grant(hours: f64, renewal: Renewal, from: i64) -> Grant {
    Grant { from: Some(day(from)), ..Grant::new(GrantAmount::Hours(Hours(hours)), renewal) }
}

fn state(grants: &[Grant], today: i64) -> BudgetState<'static> {
    let (account, tres, grants) = ("a".into(), "cpu".into(), grants.to_vec());
    let (scope, shared_with) = Default::default();
    let budget = Budget { account, tres, scope, shared_with, zone: chrono_tz::UTC, grants };
    BudgetState::new(Tree::ROOT, Cow::Owned(budget), day(today), Time::DAWN).unwrap()
}

/// The hours that are granted, used, and left of those granted once.
fn funds(grants: &[Grant], today: i64, daily_use: f64) -> [f64; 3] {
    let funds = state(grants, today).funds(day(today), &Steady(daily_use));
    [funds.granted.0, funds.used.0, funds.once_hours().0]
}

const TEN_DAYS: Renewal = Renewal::Every(Cycle::Days(10));

#[test]
fn recurring_hours_lapse_and_an_overspend_is_forgiven() {
    assert_eq!(funds(&[grant(100.0, TEN_DAYS, 0)], 12, 1.0), [100.0, 2.0, 0.0]);
    assert_eq!(funds(&[grant(100.0, TEN_DAYS, 0)], 12, 30.0), [100.0, 60.0, 0.0]);
}

#[test]
fn bought_hours_are_spent_last_and_carry_on() {
    // The first period uses 120 hours, so 20 of the 50 are gone.
    assert_eq!(funds(&[grant(100.0, TEN_DAYS, 0), grant(50.0, Renewal::Once, 0)], 12, 12.0), [130.0, 24.0, 30.0]);
}

#[test]
fn unspent_hours_and_an_overspend_pass_on_up_to_their_caps() {
    let carry = Carry { unspent: Some(Cap::Part(0.5)), overspent: Some(Cap::Hours(Hours(30.0))) };
    let grants = [Grant { carry, ..grant(100.0, TEN_DAYS, 0) }];
    // At 8 hours a day, each period leaves 20 more than the last.
    assert_eq!([10, 20, 30, 40].map(|today| funds(&grants, today, 8.0)[0]), [120.0, 140.0, 150.0, 150.0]);
    assert_eq!([10, 20, 30].map(|today| funds(&grants, today, 12.0)[0]), [80.0, 70.0, 70.0]);
}

#[test]
fn a_refund_goes_back_where_the_hours_came_from_and_is_never_bought() {
    let bought = Grant { is_bought: true, ..grant(50.0, Renewal::Once, 0) };
    let mut funds = state(&[grant(100.0, TEN_DAYS, 0), bought], 8).funds(day(8), &Steady(20.0));
    let left = [-5.0, -25.0, -200.0].map(|refund| {
        funds.spend(Hours(refund));
        [funds.remaining().0, funds.bought_hours().0]
    });
    assert_eq!(left, [[-5.0, 0.0], [20.0, 20.0], [220.0, 50.0]]);
}

#[test]
fn hours_that_expire_unspent_were_never_granted() {
    let expiring = Grant { until: Some(day(4)), ..grant(100.0, Renewal::Once, 0) };
    assert_eq!(funds(&[expiring, grant(50.0, Renewal::Once, 0)], 6, 10.0), [90.0, 60.0, 30.0]);
}

#[test]
fn an_opening_balance_stands_for_all_use_before_it() {
    assert_eq!(
        funds(&[grant(500.0, Renewal::Once, 0), grant(80.0, Renewal::Opening, 5)], 7, 10.0),
        [500.0, 440.0, 60.0]
    );
}

#[test]
fn a_rewound_state_with_carried_funds_gives_what_a_new_one_does() {
    let (mut random, mut rewound) = (fastrand::Rng::with_seed(7), 0);
    for _ in 0..300 {
        let row = |_| {
            let renewal =
                [TEN_DAYS, Renewal::Every(Cycle::Days(3)), Renewal::Once, Renewal::Opening][random.usize(..4)];
            let (from, cap) = (random.i64(0..40), (renewal.cycle().is_some() && random.bool()).then_some(Cap::All));
            let until = random.bool().then(|| day(from + random.i64(1..60)));
            Grant { until, carry: Carry { unspent: cap, overspent: cap }, ..grant(50.0, renewal, from) }
        };
        let mut grants: Vec<Grant> = (0..3).map(row).collect();
        grants.sort_by_key(Grant::start);
        let (last, mut so_far) = (state(&grants, 80), FundsSoFar::default());
        for (today, quick) in (0..80).filter_map(|today| Some((today, last.rewound(day(today))?))) {
            let new = state(&grants, today);
            let funds = [quick.funds_from(&mut so_far, day(today), &Steady(7.0)), new.funds(day(today), &Steady(7.0))];
            let [ours, theirs] = funds.map(|funds| (funds.granted, funds.used, funds.movements));
            assert_eq!(ours, theirs, "day {today} of {grants:?}");
            let facts = |state: &BudgetState| (state.current, state.counted_from(), state.is_undated);
            assert_eq!(facts(&quick), facts(&new), "day {today} of {grants:?}");
            rewound += 1;
        }
    }
    assert!(rewound > 3000, "{rewound}");
}

#[test]
fn own_hours_are_the_periods_grant_while_it_holds_and_otherwise_the_hours_granted_once() {
    let own = |grants: &[Grant], today| state(grants, today).funds(day(today), &Steady(2.0)).own_hours().0;
    let carrying = Grant { carry: Carry { unspent: Some(Cap::All), overspent: None }, ..grant(100.0, TEN_DAYS, 0) };
    assert_eq!(own(&[carrying, grant(50.0, Renewal::Once, 0)], 12), 100.0);
    assert_eq!(own(&[grant(300.0, Renewal::Once, 0), grant(50.0, Renewal::Once, 3)], 12), 350.0);
    // Nothing can be borrowed from an award that has ended.
    assert_eq!([14, 16, 25].map(|today| own(&[Grant { until: Some(day(15)), ..carrying }], today)), [100.0, 0.0, 0.0]);
}

#[test]
fn a_new_amount_holds_from_the_next_period() {
    let grants = [grant(100.0, TEN_DAYS, 0), grant(200.0, TEN_DAYS, 4)];
    assert_eq!([9, 10].map(|today| funds(&grants, today, 0.0)[0]), [100.0, 200.0]);
}

#[test]
fn a_percentage_is_of_the_whole_period() {
    let monthly = grant(0.0, Renewal::Every(Cycle::Calendar(Period::Month)), 0);
    assert_eq!(funds(&[Grant { amount: GrantAmount::OfCapacity(0.5), ..monthly }], 3, 0.0)[0], 15_500.0);
}

#[test]
fn the_run_out_date_counts_a_top_up_that_is_still_to_come() {
    let runs_out = |grants: &[Grant]| {
        let state = state(grants, 2);
        state.runs_out(state.funds(day(2), &Steady(20.0)), Hours(20.0 / DAY as f64))
    };
    assert_eq!(runs_out(&[grant(100.0, TEN_DAYS, 0)]), Some(day(5)));
    assert_eq!(runs_out(&[grant(100.0, TEN_DAYS, 0), grant(40.0, Renewal::Once, 4)]), Some(day(7)));
    assert_eq!(runs_out(&[grant(300.0, TEN_DAYS, 0)]), None);
}
