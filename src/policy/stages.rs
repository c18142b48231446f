//! Which stage a budget is in, and how far it is from the next.

use super::ledger::is_noise;
use crate::model::Text;
use crate::model::stage::{Restrictions, Stages};
use crate::model::units::Hours;

/// Where one budget stands among its stages.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct StageStatus {
    /// `None` before the first stage, and for a budget to which none applies.
    pub current: Option<ReachedStage>,
    /// What this budget alone does to its jobs. Without stages, it stops them once it is spent.
    pub restrictions: Restrictions,
    pub next: Option<NextStage>,
    /// What can be used before the budget stops its jobs; 0 or less once it does. `None` if no stage ahead stops them.
    pub hours_to_stop: Option<Hours>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct ReachedStage {
    pub name: Text,
    pub at: f64,
    /// Its place among all the site's stages.
    pub index: usize,
}

#[derive(Debug, Clone, PartialEq)]
pub struct NextStage {
    pub name: Text,
    /// What can be used before it begins.
    pub hours: Hours,
    /// All that will hold in it.
    pub restrictions: Restrictions,
}

impl StageStatus {
    /// For the budget of that `name`, which has `own` hours and a balance of `remaining`.
    pub fn of(stages: &Stages, name: &str, own: Hours, remaining: Hours) -> Self {
        let hours_to = |percent: f64| {
            let hours = remaining - own * (100.0 - percent) / 100.0;
            if is_noise(hours, own) { Hours::ZERO } else { hours }
        };
        if !stages.iter().any(|stage| stage.applies_to(name)) {
            let restrictions = Restrictions { stop: hours_to(100.0) <= Hours::ZERO, ..Restrictions::default() };
            return Self { restrictions, hours_to_stop: Some(remaining), ..Self::default() };
        }
        let (mut status, mut restrictions) = (Self::default(), Restrictions::default());
        for (index, stage) in stages.iter().enumerate().filter(|(_, stage)| stage.applies_to(name)) {
            let (name, hours) = (stage.name.clone(), hours_to(stage.at));
            restrictions = restrictions.then(stage);
            if hours <= Hours::ZERO {
                status.current = Some(ReachedStage { name, at: stage.at, index });
                status.restrictions = restrictions;
                status.hours_to_stop = status.hours_to_stop.filter(|_| restrictions.stop);
            } else {
                status.next.get_or_insert(NextStage { name, hours, restrictions });
            }
            status.hours_to_stop = status.hours_to_stop.or(restrictions.stop.then_some(hours));
        }
        status
    }

    /// Whether any stage applies to the budget.
    pub fn has_stages(&self) -> bool {
        self.current.is_some() || self.next.is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stages(json: &str) -> Result<Stages, String> {
        serde_json::from_str(json).map_err(|error| error.to_string())
    }

    const BORROWING: &str = r#"[
        {"name": "stopped", "at": 600, "stop": true, "max_jobs": -1, "budgets": ["month"]},
        {"name": "low", "at": 80, "factor": 0.5, "budgets": ["month", "soft"]},
        {"name": "borrowed", "at": 200, "max_jobs": 3, "budgets": ["Month"]}]"#;

    fn status(name: &str, own: f64, remaining: f64) -> StageStatus {
        StageStatus::of(&stages(BORROWING).unwrap(), name, Hours(own), Hours(remaining))
    }

    #[test]
    fn a_stage_begins_when_the_balance_has_fallen_to_its_part_of_the_own_hours() {
        let names = [200.0, 20.1, 20.0, -99.9, -100.0, -500.0]
            .map(|left| status("month", 100.0, left).current.map(|stage| stage.name).unwrap_or_default());
        assert_eq!(names, ["", "", "low", "low", "borrowed", "stopped"]);
        let carried = status("month", 100.0, 200.0);
        assert_eq!((carried.next.unwrap().hours, carried.hours_to_stop), (Hours(180.0), Some(Hours(700.0))));
    }

    #[test]
    fn a_later_stage_keeps_what_it_does_not_change() {
        let [borrowed, stopped] = [-100.0, -510.0].map(|left| status("month", 100.0, left));
        assert_eq!(borrowed.restrictions, Restrictions { factor: Some(0.5), max_jobs: Some(3), stop: false });
        assert_eq!(stopped.restrictions, Restrictions { factor: Some(0.5), max_jobs: None, stop: true });
        assert_eq!((stopped.next, stopped.hours_to_stop), (None, Some(Hours(-10.0))));
    }

    #[test]
    fn only_a_budget_without_stages_stops_by_itself() {
        assert_eq!([1.0, 0.0].map(|left| status("award", 100.0, left).restrictions.stop), [false, true]);
        let soft = status("soft", 100.0, -1e6);
        assert_eq!((soft.restrictions.stop, soft.hours_to_stop), (false, None));
    }

    #[test]
    fn stages_that_cannot_be_meant_are_refused() {
        for (json, cause) in [
            (r#"[{"name": "a", "at": 0.8}]"#, "write 80"),
            (r#"[{"name": "a", "at": 80, "factor": 10}]"#, "from 0 to 1"),
            (r#"[{"name": "a", "at": 80}, {"name": "b", "at": 80, "budgets": ["x"]}]"#, "both begin at 80%"),
            (r#"[{"name": "a", "at": 80}, {"name": "a", "at": 90}]"#, "named 'a'"),
        ] {
            assert!(stages(json).unwrap_err().contains(cause), "{json}");
        }
    }
}
