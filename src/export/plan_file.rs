//! A plan as a TOML file with one change on each line, for people to read and diff.

use std::path::Path;

use crate::model::error::{Error, ErrorContext, Result};
use crate::model::plan::Plan;
use crate::source::input::Input;
use crate::store::readers::Readers;
use crate::store::safe_write;

const FORMAT_VERSION: i64 = 3;
const OPENING: &str = "# A plan for `sfair apply`";

pub fn write(path: &Path, plan: &Plan, readers: Readers) -> Result<()> {
    if std::fs::read(path).is_ok_and(|old| !old.is_empty() && !old.starts_with(OPENING.as_bytes())) {
        return Err(Error::new(format!("{} exists, and is not a plan", path.display())).hint("give --out another name"));
    }
    let mut fields = toml::Table::try_from(plan).context(|| "cannot write the plan")?;
    let (changes, accepts) = (fields.remove("changes"), fields.remove("accepts"));
    // Written inline, since the changes would otherwise fall under its heading.
    let effects = fields.remove("effects").map(|effects| format!("effects = {effects}\n")).unwrap_or_default();
    let mut text = format!(
        "{OPENING} and `sfair rollback`, which refuse it if it was edited.\n\
         format_version = {FORMAT_VERSION}\nchecksum = \"{}\"\n{fields}{effects}\nchanges = [\n",
        plan.id()
    );
    for change in changes.iter().filter_map(toml::Value::as_array).flatten() {
        let names = ["account", "user", "partition", "setting", "before", "after", "counter"];
        let pairs: Vec<String> =
            names.iter().filter_map(|name| Some(format!("{name} = {}", change.get(name)?))).collect();
        text += &format!("  {{ {} }},\n", pairs.join(", "));
    }
    text += "]\n";
    if let Some(toml::Value::Array(accounts)) = accepts {
        text +=
            &format!("\naccepts = [\n{}]\n", accounts.iter().map(|rows| format!("  {rows},\n")).collect::<String>());
    }
    safe_write::replace(path, text.as_bytes(), readers)
}

pub fn read(path: &Path) -> Result<Plan> {
    let text = Input::open(path)?.into_text()?;
    let damaged = |cause: &str| {
        Error::new(format!("{} is damaged, or is not a plan: {}", path.display(), cause.trim()))
            .hint("make it again with `sfair plan`; `sfair rollback --all` needs no plan")
    };
    let mut fields: toml::Table = text.parse().map_err(|error: toml::de::Error| {
        let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
        damaged(&format!("line {}: {}", before.matches('\n').count() + 1, error.message()))
    })?;
    match fields.remove("format_version").and_then(|version| version.as_integer()) {
        None => return Err(damaged("it has no format_version")),
        Some(later) if later > FORMAT_VERSION => {
            return Err(Error::too_new(later, FORMAT_VERSION).at(path.display()));
        }
        Some(_) => {}
    }
    let checksum = fields.remove("checksum");
    let plan: Plan = fields.try_into().map_err(|error: toml::de::Error| damaged(error.message()))?;
    plan.check().map_err(|error| error.at(path.display()))?;
    if checksum.as_ref().and_then(toml::Value::as_str) != Some(&plan.id()) {
        let cause = format!("its checksum does not fit, so it was edited (it names the cluster {})", plan.cluster);
        return Err(damaged(&cause));
    }
    Ok(plan)
}
