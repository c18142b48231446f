use std::path::{Path, PathBuf};

use clap::Args;

use super::args::At;
use super::{Context, Outcome, terminal};
use crate::analysis::data::Data;
use crate::analysis::report::Report as Content;
use crate::model::error::{Context as _, Result};
use crate::render::report::{self, File, INDEX};
use crate::render::table::{Column, Format, Table};

/// Write the HTML report, with a page for each account and its tables as CSV, JSON and xlsx
#[derive(Args, Default)]
#[command(
    after_help = "Examples:\n  sfair report --out /var/www/sfair\n  sfair report --out march --at 2026-03-31T23:55 --formulas budget,capacity-to-date"
)]
pub struct Report {
    /// The folder to write to; index.html is its front page
    #[arg(long, value_name = "DIR")]
    pub out: PathBuf,
    #[command(flatten)]
    pub at: At,
    /// The formulas to set beside Slurm's [default: budget, budget-exp, capacity and the config file's]
    #[arg(long, value_delimiter = ',', value_name = "F,G")]
    pub formulas: Vec<String>,
}

impl Report {
    pub fn run(self, context: &Context) -> Result<Outcome> {
        let clusters = context.all_data(&context.store()?)?;
        self.write(context, &clusters)?;
        let index = self.out.join(INDEX).display().to_string();
        if context.format == Format::Table {
            terminal::print_text(&index)?;
        } else {
            let rows = clusters.iter().map(|data| vec![data.cluster.name.as_str().into(), index.as_str().into()]);
            context.print("", Table::new(vec![Column::data("cluster"), Column::data("index")], rows))?;
        }
        Ok(Outcome::Done)
    }

    /// One cluster's report fills the folder; several get a folder each, under a page that lists them.
    pub fn write(&self, context: &Context, clusters: &[Data]) -> Result<()> {
        let wanted = context.formulas(&self.formulas)?;
        let site = context.formulas(&context.config.formulas.keys().collect::<Vec<_>>())?;
        for data in clusters {
            let content = Content::new(data, self.at.resolve(&data.cluster)?, &wanted, &site)?;
            let folder = if clusters.len() == 1 {
                self.out.clone()
            } else {
                self.out.join(report::file_name(&data.cluster.name))
            };
            report::render(&content, context.now, &|file| save(&folder, &file))?;
        }
        if clusters.len() > 1 {
            save(
                &self.out,
                &report::render_index(&clusters.iter().map(|data| data.cluster.name.clone()).collect::<Vec<_>>())?,
            )?;
        }
        Ok(())
    }
}

fn save(folder: &Path, file: &File) -> Result<()> {
    let path = folder.join(&file.path);
    let write =
        || std::fs::create_dir_all(path.parent().unwrap_or(folder)).and_then(|()| std::fs::write(&path, &file.bytes));
    write().context(|| format!("cannot write {}", path.display()))
}
