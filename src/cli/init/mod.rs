pub mod words;

use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use clap::Args;

use self::words::Setup;
use super::args::create_folder;
use super::context::Globals;
use super::ingest::machine_zone;
use super::{Context, Outcome, init, terminal};
use crate::model::error::{Error, ErrorContext, Result};
use crate::model::time::parse_zone;
use crate::slurm;
use crate::source::slurm_conf::{self, ConfPairs};
use crate::store::readers::Readers;
use crate::store::safe_write;

const SLURM_CONFS: [&str; 4] =
    ["/etc/slurm/slurm.conf", "/etc/slurm-llnl/slurm.conf", "/run/slurm/conf/slurm.conf", "/usr/local/etc/slurm.conf"];

/// Write a config file for this site, and print the next steps
#[derive(Args)]
#[command(after_help = "\
The file is ./sfair.toml, or the one that --config names. slurmdbd's own password is never copied:
sfair gets a database user of its own, which can only read.

Example:
  sudo sfair init --config /etc/sfair/sfair.toml")]
pub struct InitCommand {
    /// [default: $SLURM_CONF, or slurm.conf in the usual places]
    #[arg(long, value_name = "FILE")]
    slurm_conf: Option<PathBuf>,
    /// [default: slurmdbd.conf beside slurm.conf]
    #[arg(long, value_name = "FILE")]
    slurmdbd_conf: Option<PathBuf>,
    /// The cluster's time zone [default: this machine's]
    #[arg(long, value_name = "ZONE")]
    timezone: Option<String>,
    /// Replace an existing config file
    #[arg(long)]
    force: bool,
}

impl InitCommand {
    pub fn run(self, context: &Context) -> Result<Outcome> {
        let globals = &context.flags;
        let config = absolute(globals.config.as_deref().unwrap_or(Path::new("sfair.toml")))?;
        if config.exists() && !self.force {
            return Err(Error::new(format!("{} exists already", config.display()))
                .hint("edit it, or add --force to replace it"));
        }
        let folder = config.parent().unwrap_or(Path::new("/"));
        let site = self.site(globals, &config, folder)?;
        create_folder(folder, Readers::Everyone)?;
        if !site.password_file.exists() {
            write_password(&site.password_file).context(|| format!("cannot write {}", site.password_file.display()))?;
        }
        safe_write::replace(&config, init::words::config_file(&site).as_bytes(), Readers::Everyone)?;
        terminal::print_text(&init::words::next_steps(&site)).map(|()| Outcome::Done)
    }

    fn site(&self, globals: &Globals, config: &Path, folder: &Path) -> Result<Setup> {
        let usual = std::env::var_os("SLURM_CONF").map(PathBuf::from).into_iter().chain(SLURM_CONFS.map(PathBuf::from));
        let slurm_conf = self.slurm_conf.clone().or_else(|| usual.into_iter().find(|path| is_readable(path)));
        let cluster = slurm_conf.as_deref().map(slurm_conf::read).transpose()?.and_then(|conf| conf.cluster);
        let beside =
            slurm_conf.as_ref().map(|path| path.with_file_name("slurmdbd.conf")).filter(|path| is_readable(path));
        let slurmdbd_conf = self.slurmdbd_conf.clone().or(beside);
        if slurm_conf.is_none() {
            terminal::notes(["no slurm.conf was found; name it with --slurm-conf, or fill in [cluster.NAME]"]);
        }
        if slurmdbd_conf.is_none() {
            terminal::notes([
                "no slurmdbd.conf could be read, so the database's URL assumes Slurm's defaults; check it",
            ]);
        }
        let mut lines: Vec<ConfPairs> = Vec::new();
        for path in slurm_conf.iter().chain(&slurmdbd_conf) {
            lines.extend(slurm_conf::read_lines(path)?);
        }
        let this_host = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default().trim().to_owned();
        let host = database_host(&lines, &this_host);
        let is_system_wide = config.starts_with("/etc");
        let own = |system: &str, beside: &str| if is_system_wide { PathBuf::from(system) } else { folder.join(beside) };
        Ok(Setup {
            program: std::env::current_exe().unwrap_or_else(|_| "sfair".into()),
            config: config.to_owned(),
            store: globals.store.as_deref().map_or_else(|| Ok(own("/var/lib/sfair", "sfair-store")), absolute)?,
            reports: own("/var/www/sfair", "sfair-reports"),
            password_file: folder.join("db.password"),
            client_host: if is_local(&host) { "localhost".into() } else { this_host },
            host,
            port: setting(&lines, "storageport").unwrap_or_else(|| "3306".into()),
            database: setting(&lines, "storageloc").unwrap_or_else(|| "slurm_acct_db".into()),
            zone: self.timezone.as_deref().map_or_else(machine_zone, parse_zone)?,
            cluster: cluster.or_else(|| globals.cluster.clone()),
            slurmdbd_conf: self.slurmdbd_conf.as_deref().map(absolute).transpose()?,
            slurm_bin: slurm::find("sshare").and_then(|file| absolute(file.parent()?).ok()),
            slurm_conf: slurm_conf.as_deref().map(absolute).transpose()?,
        })
    }
}

fn setting(lines: &[ConfPairs], key: &str) -> Option<String> {
    lines.iter().flatten().rfind(|pair| pair.key == key && !pair.value.is_empty()).map(|pair| pair.value.clone())
}

fn is_local(host: &str) -> bool {
    ["localhost", "127.0.0.1", "::1"].contains(&host)
}

/// The database server, as this machine reaches it.
fn database_host(lines: &[ConfPairs], this_host: &str) -> String {
    let storage = setting(lines, "storagehost").unwrap_or_else(|| "localhost".into());
    let is_elsewhere = |host: &String| !is_local(host) && host.split('.').next() != this_host.split('.').next();
    // slurmdbd's "localhost" is its own host, which need not be this one.
    let slurmdbd = setting(lines, "dbdhost").or_else(|| setting(lines, "accountingstoragehost"));
    slurmdbd.filter(|host| is_local(&storage) && is_elsewhere(host)).unwrap_or(storage)
}

fn is_readable(path: &Path) -> bool {
    File::open(path).is_ok()
}

fn absolute(path: &Path) -> Result<PathBuf> {
    std::path::absolute(path).context(|| format!("cannot find where {} is", path.display()))
}

fn write_password(path: &Path) -> std::io::Result<()> {
    let mut random = [0; 16];
    File::open("/dev/urandom")?.read_exact(&mut random)?;
    // The prefix satisfies servers that demand mixed case, a digit and a sign.
    writeln!(
        File::options().write(true).create_new(true).mode(0o600).open(path)?,
        "Sf1-{:032x}",
        u128::from_le_bytes(random)
    )
}
