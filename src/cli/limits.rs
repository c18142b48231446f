use clap::Args;

use super::args::At;
use super::{Context, Outcome, terminal};
use crate::engine::data::ClusterData;
use crate::model::error::{Error, Result};
use crate::model::settings::Need;
use crate::model::time::Time;
use crate::output::table::{Format, Table};
use crate::queue::limits::listing::UserLimits;
use crate::queue::limits::{self, CountersFor, LimitState};

/// List every limit on a user's jobs, its use, and where it is set
#[derive(Args)]
#[command(after_help = "Examples:\n  sfair limits alice\n  sfair limits alice --account physics --format csv\n  \
                        sfair limits --account physics\n  sfair limits --counters --format json")]
pub struct LimitsCommand {
    /// The user; without one, the limits of --account itself
    #[arg(required_unless_present_any = ["account", "counters"])]
    user: Option<String>,
    /// Only this account
    #[arg(long, short = 'A')]
    account: Option<String>,
    /// List the Grp counters of every association and QOS instead, whether or not a limit is set on them
    #[arg(long, conflicts_with_all = ["user", "account"])]
    counters: bool,
    #[command(flatten)]
    at: At,
}

impl LimitsCommand {
    pub fn run(self, context: &Context) -> Result<Outcome> {
        match &self.user {
            Some(user) => self.of_user(context, user)?,
            None => self.of_cluster(context, &context.data()?)?,
        }
        Ok(Outcome::Done)
    }

    fn of_cluster(&self, context: &Context, data: &ClusterData) -> Result<()> {
        let at = self.at.resolve(&data.cluster)?;
        let state =
            LimitState::new(data, at, if self.counters { CountersFor::Everything } else { CountersFor::Limited })?;
        state.controller.settings.require(Need::Fairshare)?;
        terminal::notes(state.notes());
        let controller = &state.controller;
        let Some(account) = &self.account else {
            return context.print(&caption("Counters", data, at), limits::words::counters(controller));
        };
        let listings = UserLimits::of_account(controller, controller.account(account)?, &|_| true);
        if context.format != Format::Table {
            return context.print("", limits::words::rows(controller, &listings));
        }
        let caption = caption(&format!("Limits of {account}"), data, at);
        match limits::words::of_account(controller, &listings, false) {
            Some(table) => context.print(&caption, table),
            None => terminal::print_text(&format!("{caption}\nNo limits.")),
        }
    }

    /// Covers every cluster on which the user has an association, unless one is named.
    fn of_user(&self, context: &Context, user: &str) -> Result<()> {
        let clusters = context.all_data(&context.store()?)?;
        let (mut found, mut missing) = (Vec::new(), None);
        for data in &clusters {
            let state = LimitState::new(data, self.at.resolve(&data.cluster)?, CountersFor::User(user))?;
            match self.listings(&state, user) {
                Ok(listings) => found.push((data, state, listings)),
                Err(error) => missing = missing.or(Some(error)),
            }
        }
        if let Some(error) = missing.filter(|_| found.is_empty()) {
            return Err(error);
        }
        terminal::notes(found.iter().flat_map(|(_, state, _)| state.notes()));
        if context.format != Format::Table {
            let tables = found.iter().map(|(_, state, listings)| limits::words::rows(&state.controller, listings));
            let joined = tables.reduce(Table::chain);
            return joined.map_or(Ok(()), |table| context.print("", table));
        }
        let texts = found.iter().map(|(data, LimitState { controller, .. }, listings)| {
            let caption = caption(&format!("Limits of {user}"), data, controller.at);
            format!("{caption}\n\n{}", limits::words::of_user(controller, listings).trim_end())
        });
        terminal::print_text(&texts.collect::<Vec<_>>().join("\n\n"))
    }

    fn listings(&self, state: &LimitState, user: &str) -> Result<Vec<UserLimits>> {
        let controller = &state.controller;
        let mut assocs = controller.associations_of(user)?;
        controller.settings.require(Need::Fairshare)?;
        if let Some(name) = &self.account {
            let account = controller.account(name)?;
            assocs.retain(|&assoc| controller.tree[assoc].parent == Some(account));
            if assocs.is_empty() {
                return Err(Error::new(format!("{user} has no association in {name}")).hint("leave out --account"));
            }
        }
        Ok(assocs.into_iter().map(|assoc| UserLimits::new(controller, assoc)).collect())
    }
}

fn caption(subject: &str, data: &ClusterData, at: Time) -> String {
    format!("{subject} on {}, as of {}", data.cluster.name, at.spoken(data.cluster.zone))
}
