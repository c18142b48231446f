//! The range of several users' factors.

/// For one factor, both ends are the same.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Spread {
    pub lowest: f64,
    pub highest: f64,
}

impl Spread {
    pub fn of(factor: f64) -> Self {
        Self { lowest: factor, highest: factor }
    }

    pub fn joined(self, other: Self) -> Self {
        Self { lowest: self.lowest.min(other.lowest), highest: self.highest.max(other.highest) }
    }

    pub fn middle(self) -> f64 {
        self.lowest.midpoint(self.highest)
    }
}
