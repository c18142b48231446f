//! What one second of an allocation costs.

use crate::model::settings::{Settings, Weights};
use crate::model::tres::{self, Tres};

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct BillingRate {
    /// With its fraction, which the `billing` TRES lacks.
    pub per_second: f64,
    /// The known weights do not give the billing that Slurm stored, so the stored integer stands in.
    pub is_stored: bool,
}

/// The rate of a run on `partition`, checked against the `billing` count that Slurm stored for it.
pub fn rate(allocated: &Tres, partition: &str, settings: &Settings) -> BillingRate {
    let computed = match settings.partitions.get(partition) {
        Some(partition) => weighted(allocated, &partition.billing_weights, settings),
        None => allocated.count(tres::CPU) as f64,
    };
    // Slurm sums the terms in another order, which can land on the other side of a whole number.
    const SLACK: f64 = 1e-9;
    match allocated.get(tres::BILLING).map(|stored| stored as f64) {
        Some(stored) if !(stored - SLACK..stored + 1.0 + SLACK).contains(&computed) || computed == stored + 1.0 => {
            BillingRate { per_second: stored, is_stored: true }
        }
        _ => BillingRate { per_second: computed, is_stored: false },
    }
}

/// The price of `allocated` under `weights`; without any, its CPU count.
pub fn weighted(allocated: &Tres, weights: &Weights, settings: &Settings) -> f64 {
    if weights.0.is_empty() {
        return allocated.count(tres::CPU) as f64;
    }
    let gres_is_summed = settings.has_flag("MAX_TRES_GRES");
    let takes_largest = gres_is_summed || settings.has_flag("MAX_TRES");
    let (mut largest, mut sum) = (0.0_f64, 0.0);
    for (name, weight) in weights.0.iter().filter(|(name, _)| *name != tres::BILLING) {
        let term = weight * allocated.get(name).unwrap_or(0) as f64;
        let on_node = [tres::CPU, tres::MEM, tres::NODE].contains(&name.as_str());
        if takes_largest && (on_node || (name.starts_with("gres/") && !gres_is_summed)) {
            largest = largest.max(term);
        } else {
            sum += term;
        }
    }
    largest + sum
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::settings::Partition;

    fn priced(allocated: &str, flag: &str) -> BillingRate {
        let billing_weights = Weights::parse("CPU=1,Mem=0.25G,GRES/gpu=8,license/x=2").unwrap();
        let partitions = [("p".into(), Partition { billing_weights, ..Partition::default() })].into();
        let settings = Settings { flags: [flag.to_owned()].into(), partitions, ..Settings::default() };
        rate(&Tres::from_stored(allocated), "p", &settings)
    }

    #[test]
    fn flags_choose_which_terms_are_summed() {
        let job = "cpu=4,mem=2048,gres/gpu=1,license/x=1";
        let rates = ["", "MAX_TRES", "MAX_TRES_GRES"].map(|flag| priced(job, flag).per_second);
        assert_eq!(rates, [4.0 + 0.5 + 8.0 + 2.0, 8.0 + 2.0, 4.0 + 8.0 + 2.0]);
    }

    #[test]
    fn stored_billing_stands_in_once_the_weights_have_changed() {
        assert_eq!(priced("cpu=4,mem=2048,billing=4", ""), BillingRate { per_second: 4.5, is_stored: false });
        assert_eq!(priced("cpu=4,mem=2048,billing=9", ""), BillingRate { per_second: 9.0, is_stored: true });
        assert_eq!(priced("cpu=4,mem=4096,billing=4", ""), BillingRate { per_second: 4.0, is_stored: true });
    }
}
