//! `reconcile` against real reports.
