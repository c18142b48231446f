//! A budget's balance over any window, as what came in and what went out. Each balance in it is `BudgetState`'s own.

use super::budget::{BudgetState, Funds, Movement, UsageSource};
use crate::model::time::{Time, Window};
use crate::model::units::Hours;

/// A part of the window within one period of the budget, and on one side of its opening balances.
pub struct PeriodPart<'a> {
    pub window: Window,
    /// At the part's end. `None` before the budget's first date.
    pub state: Option<BudgetState<'a>>,
}

/// Why a part can start from another balance than the one before it left.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PartStart {
    OpeningBalance,
    NewPeriod,
    WithinPeriod,
}

/// `closing` is `brought_forward` and the movements, less the use in the part.
#[derive(Debug, Clone, PartialEq)]
pub struct Turnover {
    pub start: PartStart,
    pub brought_forward: Hours,
    pub movements: Vec<Movement>,
    pub closing: Hours,
}

/// In order of time. `last` is the last instant whose grants count. `state_at` also gets the next part's state.
pub fn parts<'a>(
    window: Window,
    last: Time,
    state_at: impl Fn(Time, Option<&BudgetState<'a>>) -> Option<BudgetState<'a>>,
) -> Vec<PeriodPart<'a>> {
    let (mut parts, mut to, mut now) = (Vec::<PeriodPart>::new(), window.to, last);
    loop {
        let later = parts.last().and_then(|later| later.state.as_ref());
        let state = state_at(now, later);
        let start = state.as_ref().map(|state| state.current.window.from.max(state.opening().unwrap_or(Time::DAWN)));
        let from = start.map_or(window.from, |start| start.max(window.from));
        parts.push(PeriodPart { window: Window::new(from, to), state });
        if from == window.from {
            parts.reverse();
            return parts;
        }
        (to, now) = (from, from - 1);
    }
}

/// A budget's first row holds for the whole of its period, so the `is_first` part has that period's earlier grants too.
/// `funds` are those at the part's end.
pub fn turnover(
    state: &BudgetState,
    funds: Funds,
    window: Window,
    is_first: bool,
    usage: &impl UsageSource,
) -> Turnover {
    let closing = funds.remaining();
    let scale = funds.granted.max(funds.used);
    let mut movements = funds.movements;
    movements.retain(|movement| is_first || movement.time >= window.from);
    let used = usage.used(&state.budget, window, state.current.is_physical());
    let brought = closing + used - movements.iter().map(|movement| movement.hours).sum();
    let start = match window.from {
        from if state.opening() == Some(from) => PartStart::OpeningBalance,
        from if state.current.window.from == from => PartStart::NewPeriod,
        _ => PartStart::WithinPeriod,
    };
    Turnover {
        start,
        brought_forward: if is_noise(brought, scale) { Hours::ZERO } else { brought },
        movements,
        closing,
    }
}

/// Whether `hours` is no more than floats lose in sums of the size of `scale`.
pub fn is_noise(hours: Hours, scale: Hours) -> bool {
    hours.0.abs() <= 1e-7 + 1e-11 * scale.0.abs()
}
