//! Fairshare formulas: from a tree and its usage to a factor for each association.
//!
//! To add one, write a file with a `Definition`, and list it in `BUILT_IN`.

pub mod budget;
pub mod capacity;
pub mod classic;
pub mod definition;
pub mod fair_tree;
pub mod levels;
pub mod pbs;
pub mod snapshot;

use self::definition::{Basis, Definition, FairshareResult, Needs};
use self::snapshot::Snapshot;
use crate::model::error::{Error, Result};
use crate::model::settings::Settings;

static BUILT_IN: &[Definition] = &[
    fair_tree::FAIR_TREE,
    classic::CLASSIC,
    classic::DEPTH_OBLIVIOUS,
    capacity::CAPACITY,
    capacity::CAPACITY_TO_DATE,
    budget::BUDGET,
    budget::BUDGET_EXP,
    pbs::PBS,
];

#[derive(Debug, Clone)]
pub enum Formula {
    /// Whichever the cluster's scheduler is configured to use.
    Slurm,
    BuiltIn(&'static Definition),
    Site(SiteFormula),
}

/// A formula from the config file.
#[derive(Debug, Clone)]
pub struct SiteFormula {
    pub name: String,
    /// In SQL.
    pub expression: String,
    /// The columns that it reads.
    pub columns: Vec<String>,
    pub needs: Needs,
    /// Working out SQL takes polars, so a higher layer supplies this.
    pub results: fn(&Snapshot, &SiteFormula) -> Result<Vec<FairshareResult>>,
}

impl SiteFormula {
    /// Names the formula as the place of an error.
    pub fn blame(name: &str, error: Error) -> Error {
        let error = if error.hint.is_some() { error } else { error.hint("docs/what-if.md shows how to write one") };
        error.at(format!("the formula '{name}' in the config file"))
    }
}

/// No two formulas have the same name.
impl PartialEq for Formula {
    fn eq(&self, other: &Self) -> bool {
        self.name() == other.name()
    }
}

impl Formula {
    pub const FAIR_TREE: Self = Self::BuiltIn(&fair_tree::FAIR_TREE);
    pub const CLASSIC: Self = Self::BuiltIn(&classic::CLASSIC);
    pub const DEPTH_OBLIVIOUS: Self = Self::BuiltIn(&classic::DEPTH_OBLIVIOUS);
    pub const PBS: Self = Self::BuiltIn(&pbs::PBS);
    pub const BUDGET: Self = Self::BuiltIn(&budget::BUDGET);

    /// All but the site's own.
    pub fn all() -> impl Iterator<Item = Self> {
        [Self::Slurm].into_iter().chain(BUILT_IN.iter().map(Self::BuiltIn))
    }

    /// Those that a report sets beside the scheduler's unless it is told others.
    pub fn usual() -> impl Iterator<Item = Self> {
        [&budget::BUDGET, &budget::BUDGET_EXP, &capacity::CAPACITY].into_iter().map(Self::BuiltIn)
    }

    pub fn built_in(name: &str) -> Option<Self> {
        Self::all().find(|formula| formula.name().eq_ignore_ascii_case(name.trim()))
    }

    /// The formula that the scheduler uses under `settings`.
    pub fn configured(settings: &Settings) -> Self {
        if settings.pbs.is_some() {
            Self::PBS
        } else if settings.has_flag("DEPTH_OBLIVIOUS") {
            Self::DEPTH_OBLIVIOUS
        } else if settings.has_flag("NO_FAIR_TREE") {
            Self::CLASSIC
        } else {
            Self::FAIR_TREE
        }
    }

    /// The formula itself, or for `Slurm` the one that it stands for under `settings`.
    pub fn resolved(&self, settings: &Settings) -> Self {
        if *self == Self::Slurm { Self::configured(settings) } else { self.clone() }
    }

    pub fn name(&self) -> &str {
        match self {
            Self::Slurm => "slurm",
            Self::BuiltIn(definition) => definition.name,
            Self::Site(site) => &site.name,
        }
    }

    pub fn description(&self) -> String {
        match self {
            Self::Slurm => "What the scheduler uses: an account's part of what everyone has used, against its part of \
                            the shares. On a quiet cluster a little usage is a large part."
                .into(),
            Self::BuiltIn(definition) => definition.description.into(),
            Self::Site(site) => format!("This site's own: {}", site.expression),
        }
    }

    pub fn needs(&self) -> Needs {
        match self {
            Self::Slurm => Needs::NOTHING,
            Self::BuiltIn(definition) => definition.needs,
            Self::Site(site) => site.needs,
        }
    }

    pub fn basis(&self, settings: &Settings) -> Basis {
        match self {
            Self::Slurm => Self::configured(settings).basis(settings),
            Self::BuiltIn(definition) => definition.basis,
            Self::Site(_) => Basis::Other,
        }
    }

    pub fn results(&self, snapshot: &Snapshot) -> Result<Vec<FairshareResult>> {
        match self {
            Self::Slurm => Self::configured(snapshot.settings).results(snapshot),
            Self::BuiltIn(definition) => Ok((definition.results)(snapshot)),
            Self::Site(site) => (site.results)(snapshot, site),
        }
    }
}

#[cfg(test)]
mod tests;
