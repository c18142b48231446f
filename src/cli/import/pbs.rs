use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use clap::Args;
use foldhash::HashSet;

use super::text::{SchedulerFlag, TextArgs, note_flat_trees};
use crate::cli::args::time_flag;
use crate::cli::ingest::{Ingest, Written};
use crate::cli::{Context, terminal};
use crate::model::Text;
use crate::model::association::Association;
use crate::model::delivery::{Facts, Sighting};
use crate::model::error::{Error, ErrorContext, Result};
use crate::model::pbs::{self, Owner, PbsSettings, UNKNOWN};
use crate::model::run_fields::RunFields;
use crate::model::settings::Settings;
use crate::model::time::Window;
use crate::model::tree::AssocIndex;
use crate::policy::expression::Expression;
use crate::source::kind::FileKind;
use crate::source::outlet::Outlet;
use crate::source::pbs::pbsfs::Pbsfs;
use crate::source::pbs::resource_group::ResourceGroup;
use crate::source::pbs::{Logs, sched_config};
use crate::store::lock::Lock;
use crate::store::manifest::StoredTable;
use crate::store::{Store, readings};

/// Read the accounting logs of OpenPBS, PBS Pro or Torque, with the scheduler's tree and settings
#[derive(Args)]
#[command(after_help = "Example:
  cd /var/spool/pbs
  sfair import pbs server_priv/accounting --resource-group sched_priv/resource_group --sched-config sched_priv/sched_config
  pbsfs | sfair import pbs server_priv/accounting --pbsfs - --as-of now")]
pub struct ImportPbs {
    /// Logs, plain or gzip, or folders of them; - is stdin
    #[arg(required_unless_present_any = ["resource_group", "sched_config", "pbsfs", "last_decay"])]
    paths: Vec<PathBuf>,
    /// The scheduler's fairshare tree [default: that of --pbsfs, else the stored one, else a flat one]
    #[arg(long, value_name = "FILE")]
    resource_group: Option<PathBuf>,
    /// The scheduler's settings [default: the stored ones, else PBS's defaults]
    #[arg(long, value_name = "FILE")]
    sched_config: Option<PathBuf>,
    /// What `pbsfs` printed at --as-of: usage starts from the scheduler's own figures. Without it, factors are an estimate
    #[arg(long, value_name = "FILE")]
    pbsfs: Option<PathBuf>,
    /// A time at which the scheduler decayed usage [default: the midnight before the first job]
    #[arg(long, value_name = "TIME")]
    last_decay: Option<String>,
    #[command(flatten)]
    text: TextArgs,
}

/// What the store knows of the cluster already.
#[derive(Default)]
struct Before {
    settings: Option<PbsSettings>,
    /// Empty unless they came from a `resource_group`.
    associations: Vec<Association>,
    owners: HashSet<Owner>,
    /// The entities that have usage in some listing of `pbsfs`.
    charged: BTreeSet<Text>,
}

impl ImportPbs {
    pub fn run(self, context: &Context, lock: &Lock) -> Result<Written> {
        let mut ingest = Ingest::new(context, &self.text.ingest, lock)?;
        if !ingest.confs.is_empty() {
            return Err(Error::new("--slurm-conf does not apply to PBS").hint("its settings come from --sched-config"));
        }
        let clusters = SchedulerFlag::Pbs.clusters(context, &ingest)?;
        let (name, zone) = (&clusters.default, ingest.zone(&clusters.default)?);
        let store = ingest.base.as_ref().filter(|_| ingest.stored(name).is_some());
        let before = store.map(|store| Before::read(store, name)).transpose()?.unwrap_or_default();
        let mut logs = Logs::new(zone, store.map(|store| store.open_runs(name)).transpose()?.unwrap_or_default());
        let listing = self.pbsfs.as_deref().map(|file| Pbsfs::read(FileKind::Pbsfs.open(file)?)).transpose()?;
        let taken = ingest.stated_as_of(name)?;
        if listing.is_some() && taken.is_none() && self.paths.is_empty() {
            return Err(Error::new("pbsfs does not say when it was run").hint("give that time with --as-of"));
        }
        let mut settings = self.settings(before.settings.as_ref())?;
        listing.iter().try_for_each(|listing| listing.complete(&mut settings))?;
        settings.decayed_at = time_flag("--last-decay", self.last_decay.as_deref(), zone)?.or(settings.decayed_at);
        if before.settings.as_ref() != Some(&settings) {
            ingest.settings = Some(Settings::of_pbs(settings.clone()));
            // The first real settings hold for all time, and so does the time of a step.
            ingest.settings_are_first =
                self.sched_config.is_none() || before.settings.as_ref().is_none_or(|known| known.assumed);
        }
        let files = files(&self.paths)?;
        let mut written = self.text.import(&ingest, &clusters, |outlet| {
            let read = |file: &PathBuf| ResourceGroup::read(FileKind::ResourceGroup.open(file)?, &mut outlet.notes);
            let given = self.resource_group.as_ref().map(read).transpose()?;
            files
                .iter()
                .try_for_each(|file| logs.read(FileKind::Pbs.open(file)?, outlet).and_then(|()| outlet.end_file()))?;
            logs.finish(outlet)?;
            let stored =
                || (!before.associations.is_empty()).then(|| ResourceGroup::behind(before.associations.iter()));
            let shown = listing.as_ref().filter(|_| given.is_none()).map(ResourceGroup::shown_in);
            let tree = match shown {
                Some(Err(unclear)) => Some(stored().ok_or(unclear)?),
                Some(Ok(shown)) => Some(shown),
                None => given.or_else(stored),
            };
            match tree {
                Some(tree) => before.send_tree(&tree, &settings, &logs.owners, listing.as_ref(), outlet),
                None if files.is_empty() => outlet.facts("", Facts::default()),
                None => Ok(()),
            }
        })?;
        note_flat_trees(&mut written, "; --resource-group gives the real one")?;
        for merged in written.clusters.iter_mut().filter(|_| settings.assumed) {
            merged.notes.push(pbs::assumption(&merged.cluster));
        }
        if let Some(listing) = listing {
            let cluster = written.store.cluster(name)?;
            let at = taken.unwrap_or(cluster.as_of);
            readings::adopt(lock, &cluster, &listing.reading(&cluster.roster, at))?;
            terminal::notes(taken.is_none().then(|| {
                format!(
                    "{} is taken to be from {}, where the logs end; --as-of says otherwise",
                    listing.origin,
                    at.spoken(zone)
                )
            }));
        }
        Ok(written)
    }

    fn settings(&self, stored: Option<&PbsSettings>) -> Result<PbsSettings> {
        let Some(file) = &self.sched_config else { return Ok(stored.cloned().unwrap_or_default()) };
        let settings = sched_config::read(FileKind::SchedConfig.open(file)?)?;
        Expression::parse(&settings.usage).map_err(|error| error.at(file.display()))?;
        Ok(PbsSettings { decayed_at: stored.and_then(|stored| stored.decayed_at), ..settings })
    }
}

impl Before {
    fn read(store: &Store, name: &str) -> Result<Self> {
        let cluster = store.cluster(name)?;
        let is_real = !cluster.has_flat_tree && store.files(StoredTable::Associations, name).next().is_some();
        let real = cluster.roster.histories().iter().filter(|_| is_real);
        let owners = store.fold_runs(name, Window::ALWAYS, HashSet::default, |owners, run| {
            owners.insert(run.owner());
        })?;
        let is_charged = |assoc: AssocIndex| cluster.readings.iter().any(|reading| reading.raw_usage[assoc] > 0.0);
        let charged = cluster.roster.all().filter(|(assoc, row)| row.parent == UNKNOWN && is_charged(*assoc));
        Ok(Self {
            charged: charged.map(|(_, row)| row.name().clone()).collect(),
            settings: cluster.settings.last().value.pbs.clone(),
            associations: real.map(|history| history.last().value.as_ref().clone()).collect(),
            owners: owners.into_iter().flatten().collect(),
        })
    }

    fn send_tree(
        &self,
        tree: &ResourceGroup,
        settings: &PbsSettings,
        new: &HashSet<Owner>,
        listing: Option<&Pbsfs>,
        outlet: &mut Outlet,
    ) -> Result<()> {
        let listed = listing.into_iter().flat_map(Pbsfs::leaves).map(|entry| &entry.name);
        let (rows, unlisted) = tree.associations(settings, self.owners.union(new), self.charged.iter().chain(listed));
        if let Some(name) = listing.and_then(|listing| tree.first_difference(listing)) {
            outlet.notes.push(format!("pbsfs and resource_group differ on {name}; the tree is resource_group's"));
        }
        let keys: BTreeSet<_> = rows.iter().map(Association::key).collect();
        let was_assumed = self.settings.as_ref().is_some_and(|known| known.assumed);
        // PBS keeps usage by name, so an entity takes its past along when it moves.
        let is_redone = |old: &&Association| !keys.contains(&old.key()) || (was_assumed && old.name() == UNKNOWN);
        let forgotten = self.associations.iter().filter(is_redone).map(Association::key).collect();
        if let Some(first) = unlisted.first() {
            let more = if unlisted.len() > 1 { format!(" and {} more", unlisted.len() - 1) } else { String::new() };
            outlet.notes.push(format!(
                "resource_group does not list {first}{more}: they are in the group {UNKNOWN}, which has {} shares",
                settings.unknown_shares
            ));
        }
        let associations = Some(rows.into_iter().map(Sighting::undated).collect());
        outlet.facts("", Facts { associations, forgotten, ..Facts::default() })
    }
}

/// The files in order of their names, which are dates.
fn files(paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for path in paths {
        let known = files.len();
        gather(path, 0, &mut files)?;
        if files.len() == known {
            return Err(
                Error::new(format!("{} holds no files", path.display())).hint("give PBS_HOME/server_priv/accounting")
            );
        }
    }
    files.sort_by(|a, b| a.file_name().cmp(&b.file_name()).then_with(|| a.cmp(b)));
    Ok(files)
}

fn gather(path: &Path, depth: usize, files: &mut Vec<PathBuf>) -> Result<()> {
    /// Sites archive logs by year and month; any deeper is a link that leads back.
    const DEEPEST: usize = 8;
    if !path.is_dir() || depth > DEEPEST {
        files.push(path.to_owned());
        return Ok(());
    }
    let unreadable = || format!("cannot read {}", path.display());
    for entry in path.read_dir().context(unreadable)? {
        let entry = entry.context(unreadable)?;
        if !entry.file_name().as_encoded_bytes().starts_with(b".") {
            gather(&entry.path(), depth + 1, files)?;
        }
    }
    Ok(())
}
