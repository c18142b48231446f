use std::path::PathBuf;

use clap::Args;

use super::args::{At, create_folder};
use super::changes::Changes;
use super::context::Globals;
use super::ingest::{Ingest, IngestArgs};
use super::report::ReportCommand;
use super::{Context, Outcome, import, simulate, terminal};
use crate::config::Config;
use crate::engine::timeline::Timeline;
use crate::fairshare::shares;
use crate::model::error::{Error, Result};
use crate::model::listing::Sshare;
use crate::output::table::Format;
use crate::queue::simulate::groups::GroupBy;
use crate::queue::simulate::{Simulation, SimulationRequest};
use crate::report::pages;
use crate::source::input::Input;
use crate::source::{slurm_conf, sshare};
use crate::store::readers::Readers;
use crate::usage::Key;

/// The end of a recording of a real cluster.
struct Recording {
    cluster: &'static str,
    zone: &'static str,
    dump: &'static [u8],
    slurm_conf: &'static str,
}

const MONTHLY: Recording = Recording {
    cluster: "elbe",
    zone: "Europe/Berlin",
    dump: include_bytes!("../../tests/data/recordings/monthly-26.05/3-final/slurm_acct_db.sql.gz"),
    slurm_conf: include_str!("../../tests/data/recordings/monthly-26.05/slurm.conf"),
};
/// A full cluster, on which jobs wait.
const BUSY: Recording = Recording {
    cluster: "delta",
    zone: "UTC",
    dump: include_bytes!("../../tests/data/recordings/busy-22.05/3-final/slurm_acct_db.sql.gz"),
    slurm_conf: include_str!("../../tests/data/recordings/busy-22.05/slurm.conf"),
};
const BUSY_STORE: &str = "busy-store";
const OTHER_SHARES: &str = "astro=150";
const SIMULATION: &str = "simulation.html";
const SSHARE: &str = include_str!("../../tests/data/recordings/monthly-26.05/2-third-of-march/sshare.psv");
/// When p-climate has used exactly half of its budget.
const AT: &str = "2026-03-03T12:00";

/// Try it on a recording of a real Slurm cluster, with no server
#[derive(Args)]
#[command(after_help = "Example:\n  sfair demo && xdg-open sfair-demo/report/index.html")]
pub struct DemoCommand {
    /// Where to put the stores and the pages
    #[arg(default_value = "sfair-demo")]
    dir: PathBuf,
}

impl DemoCommand {
    pub fn run(self, outer: &Context) -> Result<Outcome> {
        create_folder(&self.dir, Readers::Everyone)?;
        let context = self.filled("store", &MONTHLY, outer.format)?;
        self.simulate()?;
        let data = context.data()?;
        let at = At { at: Some(AT.into()) };
        let instant = at.resolve(&data.cluster)?;
        let report = ReportCommand { out: self.dir.join("report"), at, ..ReportCommand::default() };
        let listing = Sshare { taken: Some(instant), ..sshare::parse("the recorded sshare", SSHARE, MONTHLY.cluster)? };
        report.write(&context, &[report.gather(&context, &data, Some(Ok(listing)), &report.out)?])?;

        let formulas = context.formulas(&["slurm", "budget", "budget-exp", "capacity"])?;
        let timeline = Timeline::new(&data, &[instant], &formulas)?;
        let snapshot = timeline.snapshot(instant);
        let caption = format!(
            "p-climate has used half of its monthly budget by the 3rd. Slurm compares that with\n\
             what the cluster has delivered so far, which is little; the other formulas do not.\n\n\
             Fairshare on {}",
            shares::caption(&snapshot)
        );
        context
            .print(&caption, shares::comparison(&snapshot, &formulas, snapshot.tree.accounts().skip(1).collect())?)?;
        if context.format == Format::Table {
            terminal::print_text(&self.next_steps())?;
        }
        Ok(Outcome::Done)
    }

    fn simulate(&self) -> Result<()> {
        let context = self.filled(BUSY_STORE, &BUSY, Format::Table)?;
        let data = context.data()?;
        let policies = Changes::of_shares(OTHER_SHARES).policies(&context, &data)?;
        let request = SimulationRequest {
            window: data.extent(),
            by: vec![GroupBy::Usage(Key::Account)],
            repeats: Some(3),
            keeps_starts: false,
            limits_in_force: None,
        };
        let simulation = Simulation::new(&data, request, &policies, &terminal::progress("Replaying"))?;
        simulate::write_page(&simulation, &self.dir.join(SIMULATION), context.readers()?).map(drop)
    }

    fn filled(&self, store: &str, recording: &Recording, format: Format) -> Result<Context> {
        // The site's own config file and store have nothing to do with this cluster.
        let globals = Globals { store: Some(self.dir.join(store)), format, ..Globals::default() };
        let context = Context::with_config(globals, Config::default());
        let lock = context.lock()?;
        let args = IngestArgs { timezone: Some(recording.zone.into()), ..IngestArgs::default() };
        let mut ingest = Ingest::new(&context, &args, &lock)?;
        if ingest.base.as_ref().is_some_and(|store| store.cluster_names().any(|name| name != recording.cluster)) {
            return Err(Error::new(format!("{} is a store of real clusters", context.store_path.display()))
                .hint("give the demo a folder of its own"));
        }
        ingest.confs = vec![slurm_conf::parse("slurm.conf", recording.slurm_conf)?];
        import::dump::import(&context, &ingest, &lock, Input::new("the demo's dump", recording.dump)?, true)?;
        Ok(context)
    }

    fn next_steps(&self) -> String {
        let [store, busy_store] = ["store", BUSY_STORE].map(|name| self.dir.join(name).display().to_string());
        format!(
            "\nThe report: {}\n\nTry next:\n  export SFAIR_STORE={}\n  \
             sfair explain u01 --at {AT}\n  \
             sfair budgets --at {AT}\n  \
             sfair shares --at {AT}\n  \
             sfair compare --formulas slurm,budget,capacity-to-date --at {AT}\n  \
             sfair usage --month 2026-03 --by account --percent\n\n\
             On a full cluster, where jobs wait ({} shows the second):\n  export SFAIR_STORE={}\n  \
             sfair queue --at 2026-09-03T18:00\n  \
             sfair simulate --set-shares {OTHER_SHARES}",
            self.dir.join("report").join(pages::INDEX).display(),
            shlex::try_quote(&store).unwrap_or_default(),
            self.dir.join(SIMULATION).display(),
            shlex::try_quote(&busy_store).unwrap_or_default(),
        )
    }
}
