//! Amounts of time, or of a resource held for a time. Each unit is a type, so that one cannot pass for another.

use std::iter::Sum;
use std::ops::{Add, AddAssign, Div, Mul, Neg, Sub, SubAssign};

use super::time::{HOUR, MINUTE};

/// The unit of Slurm's counters.
#[derive(Debug, Clone, Copy, Default, PartialEq, PartialOrd)]
pub struct Seconds(pub f64);

/// The unit of Slurm's limits, which are whole numbers.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Minutes(pub i64);

/// The unit of budgets, and of what people read.
#[derive(Debug, Clone, Copy, Default, PartialEq, PartialOrd, serde::Serialize, serde::Deserialize)]
pub struct Hours(pub f64);

impl Seconds {
    pub fn hours(self) -> Hours {
        Hours(self.0 / HOUR as f64)
    }
}

/// The difference of two times is a whole number of seconds.
impl From<i64> for Seconds {
    fn from(seconds: i64) -> Self {
        Self(seconds as f64)
    }
}

impl Minutes {
    pub fn seconds(self) -> Seconds {
        Seconds(self.0 as f64 * MINUTE as f64)
    }

    pub fn hours(self) -> Hours {
        Hours(self.0 as f64 / MINUTE as f64)
    }
}

impl Hours {
    pub const ZERO: Self = Self(0.0);

    pub fn seconds(self) -> Seconds {
        Seconds(self.0 * HOUR as f64)
    }

    /// Rounded down. The small excess keeps a whole number whole, whatever the order in which it was summed.
    pub fn whole_minutes(self) -> Minutes {
        Minutes((self.0 * MINUTE as f64 + 1e-6) as i64)
    }

    pub fn min(self, other: Self) -> Self {
        Self(self.0.min(other.0))
    }

    pub fn max(self, other: Self) -> Self {
        Self(self.0.max(other.0))
    }
}

/// For charts and tables, which take plain numbers.
impl From<Hours> for f64 {
    fn from(hours: Hours) -> Self {
        hours.0
    }
}

macro_rules! arithmetic {
    ($($trait:ident $method:ident $right:ty => $output:ty, |$a:ident, $b:ident| $value:expr;)*) => {$(
        impl $trait<$right> for Hours {
            type Output = $output;
            fn $method(self, $b: $right) -> $output {
                let $a = self.0;
                $value
            }
        }
    )*};
}

arithmetic! {
    Add add Hours => Hours, |hours, other| Hours(hours + other.0);
    Sub sub Hours => Hours, |hours, other| Hours(hours - other.0);
    Mul mul f64 => Hours, |hours, factor| Hours(hours * factor);
    Div div f64 => Hours, |hours, divisor| Hours(hours / divisor);
    Div div Hours => f64, |hours, whole| hours / whole.0;
}

impl AddAssign for Hours {
    fn add_assign(&mut self, other: Self) {
        self.0 += other.0;
    }
}

impl SubAssign for Hours {
    fn sub_assign(&mut self, other: Self) {
        self.0 -= other.0;
    }
}

impl Neg for Hours {
    type Output = Self;
    fn neg(self) -> Self {
        Self(-self.0)
    }
}

impl Sum for Hours {
    fn sum<I: Iterator<Item = Self>>(hours: I) -> Self {
        hours.fold(Self::ZERO, Add::add)
    }
}
