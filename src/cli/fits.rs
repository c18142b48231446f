use std::path::PathBuf;

use clap::Args;

use super::args::At;
use super::{Context, Outcome, terminal};
use crate::budgets::statement::price::JobPrice;
use crate::budgets::statement::rate_sheet::RateSheet;
use crate::engine::data::ClusterData;
use crate::model::amounts::{parse_count, parse_memory, parse_time_limit, set_gpus};
use crate::model::error::{Error, Result};
use crate::model::records::Reservation;
use crate::model::request::{Per, Request, UNLIMITED_MINUTES};
use crate::model::run::Run;
use crate::model::time::{MINUTE, Time, Window};
use crate::model::tres::{CPU, MEM};
use crate::output::table::Format;
use crate::policy::limits::verdict::LimitVerdict;
use crate::queue::limits::pending::StartAdvice;
use crate::queue::limits::words::{fits, obstacles};
use crate::queue::limits::{CountersFor, LimitState};
use crate::source::sbatch;
use crate::store::manifest::StoredTable;

/// Say whether limits would let a job start, and what it would cost
#[derive(Args)]
#[command(
    after_help = "Exits 1 if the job can never start, or if sbatch would refuse it now. A script that is malformed exits 2.\n\n\
                        Examples:\n  sfair fits job.sh\n  sfair fits job.sh --qos priority\n  \
                        sfair fits --user alice --cpus 30 --time 3-18\n  \
                        sfair fits --partition gpu --cpus 8 --gpus a100:2 --mem 64G --time 12:00:00"
)]
pub struct FitsCommand {
    /// A job script, whose #SBATCH lines are the request; flags override them
    script: Option<PathBuf>,
    /// Who submits it [default: you]
    #[arg(long, short)]
    user: Option<String>,
    /// [default: the user's default account]
    #[arg(long, short = 'A')]
    account: Option<String>,
    /// One, or several joined by commas [default: the cluster's]
    #[arg(long, short)]
    partition: Option<String>,
    /// One, or several joined by commas [default: the association's]
    #[arg(long, short)]
    qos: Option<String>,
    /// CPUs for the whole job [default: one for each node]
    #[arg(long, value_name = "N", required_unless_present_any = ["script", "nodes", "gpus"])]
    cpus: Option<String>,
    /// The time limit, as for sbatch: minutes, H:M:S or days-H [default: the partition's]
    #[arg(long, short, value_name = "LIMIT")]
    time: Option<String>,
    /// [default: the fewest that hold the job]
    #[arg(long, short = 'N', value_name = "N")]
    nodes: Option<String>,
    /// Memory for each node: MiB, or 64G [default: the partition's]
    #[arg(long, value_name = "SIZE")]
    mem: Option<String>,
    /// GPUs for the whole job: 2, or a100:2
    #[arg(long, short = 'G', value_name = "N")]
    gpus: Option<String>,
    /// An option in the script that a plugin of the site adds to sbatch, such as container-image; may be repeated
    #[arg(long, value_name = "NAME", allow_hyphen_values = true)]
    site_option: Vec<String>,
    #[command(flatten)]
    at: At,
}

/// Reads a flag's value, if it was given.
fn flag<T>(name: &str, value: Option<&str>, read: impl FnOnce(&str) -> Result<T>) -> Result<Option<T>> {
    value.map(read).transpose().map_err(|error| error.at(name))
}

impl FitsCommand {
    pub fn run(self, context: &Context) -> Result<Outcome> {
        let script = self.script.as_deref().map(|path| sbatch::read(path, &self.site_option));
        let mut script = script.transpose()?.unwrap_or_default();
        let request = self.over(script.request.clone())?;
        let store = context.store()?;
        let data =
            context.data_of(&store, store.choose_cluster(context.cluster.as_deref().or(script.cluster.as_deref()))?)?;
        let state = LimitState::new(&data, self.at.resolve(&data.cluster)?, CountersFor::User(&request.user))?;
        let controller = &state.controller;
        script.check_release(controller.settings.release)?;
        script.check_size(controller.settings)?;
        check_reservations(&data, &request, controller.at)?;
        let answer = state.fits(request)?;
        let unchecked = [script.unchecked, obstacles::unchecked(controller, &answer)].concat();
        terminal::notes(script.notes.iter().chain(&state.notes()).chain(&unchecked));
        let price = price(context, &data, &answer, controller.at);
        match context.format {
            Format::Table => {
                terminal::print_text(&fits::text(controller, &answer, &unchecked))?;
                price.iter().try_for_each(|price| context.comment(&price.text()))?;
            }
            _ => {
                context.print("", JobPrice::add_columns(price.as_ref(), fits::rows(controller, &answer, &unchecked)))?
            }
        }
        Ok(Outcome::finding_if(answer.assessment.verdict == LimitVerdict::Never || answer.assessment.is_rejected()))
    }

    fn over(&self, mut request: Request) -> Result<Request> {
        request.user = self.user.clone().map_or_else(calling_user, Ok)?.into();
        let names = [&mut request.account, &mut request.partition, &mut request.qos];
        for (name, given) in names.into_iter().zip([&self.account, &self.partition, &self.qos]) {
            *name = given.as_deref().unwrap_or(name).into();
        }
        request.minutes = flag("--time", self.time.as_deref(), parse_time_limit)?.or(request.minutes);
        if let Some(nodes) = flag("--nodes", self.nodes.as_deref(), parse_count)? {
            (request.nodes, request.most_nodes) = (Some(nodes), Some(nodes));
        }
        flag("--cpus", self.cpus.as_deref(), |text| parse_count(text).map(|count| request.set(CPU, count, Per::Job)))?;
        flag("--mem", self.mem.as_deref(), |text| parse_memory(text).map(|mib| request.set(MEM, mib, Per::Node)))?;
        flag("--gpus", self.gpus.as_deref(), |text| set_gpus(&mut request, text, Per::Job))?;
        Ok(request)
    }
}

/// `None` for a job that can never start or has no time limit. What keeps it from being priced leaves the verdict alone.
fn price(context: &Context, data: &ClusterData, answer: &StartAdvice, at: Time) -> Option<JobPrice> {
    let StartAdvice { request, assessment, .. } = answer;
    let minutes = assessment.job.minutes;
    if assessment.verdict == LimitVerdict::Never || !(1..UNLIMITED_MINUTES).contains(&minutes) {
        return None;
    }
    let job = Run {
        account: request.account.clone(),
        user: request.user.clone(),
        partition: assessment.partition.clone(),
        qos: assessment.qos.clone(),
        tres_alloc: assessment.job.tres.to_string().into(),
        ..Run::default()
    };
    let sheet = super::statement::rate_sheet(context, data, None).or_else(|error| {
        terminal::notes([format!("the price is given in hours alone: {}", error.cause)]);
        RateSheet::empty(&context.config.statements)
    });
    let price = sheet.and_then(|sheet| JobPrice::new(data, job, Window::new(at, at + minutes * MINUTE), sheet));
    let price = price.map_err(|error| terminal::notes([format!("the job cannot be priced: {}", error.cause)])).ok()?;
    terminal::notes(&price.notes);
    Some(price)
}

/// Only slurmdbd's database lists reservations.
fn check_reservations(data: &ClusterData, request: &Request, at: Time) -> Result<()> {
    let name = &data.cluster.name;
    if request.reservation.is_empty() || data.store.files(StoredTable::Events, name).next().is_none() {
        return Ok(());
    }
    let mut known: Vec<Reservation> = data.store.rows(name)?;
    known.retain(|reservation| !reservation.deleted && reservation.end.is_none_or(|end| end > at));
    match request.reservation.split(',').find(|asked| known.iter().all(|reservation| reservation.name != *asked)) {
        Some(asked) => {
            Err(Error::new(format!("sbatch refuses this script: there is no reservation '{asked}', or it is over"))
                .hint("if it is newer than the store, run `sfair pull`"))
        }
        None => Ok(()),
    }
}

/// The name of the process's real user. A container may have no entry for it, and then `USER` has to do.
pub fn calling_user() -> Result<String> {
    let name = uzers::get_current_username().or_else(|| std::env::var_os("USER"));
    name.and_then(|name| name.into_string().ok())
        .ok_or_else(|| Error::new("your user name cannot be told").hint("give it with --user"))
}
