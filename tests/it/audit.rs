//! `audit` against real listings.
