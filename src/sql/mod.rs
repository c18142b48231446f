//! Users' SQL: queries over the store, and a site's own formulas.

pub mod charge;
pub mod query;
pub mod site_formula;
