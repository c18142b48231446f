//! Reads what `sshare` printed, with or without `-P`, `-l` and `-M`.

use super::table::{self, Header, ListingRow};
use crate::model::association::Shares;
use crate::model::error::{Error, Result};
use crate::model::listing::{Label, ShareRow, Sshare};
use crate::model::tres::Tres;

/// The columns to ask `sshare` for.
pub const FORMAT: &str = "Cluster,Account,User,Partition,RawShares,RawUsage,EffectvUsage,FairShare,GrpTRESRaw";
const REQUIRED: [&str; 4] = ["Account", "User", "RawUsage", "FairShare"];
const HOW_TO_SAVE: &str = "save the listing with `sshare -a -l -m -P`, headings included";

/// The rows of `cluster` in `text`. What comes before the headings, such as a prompt or a date, is passed over.
pub fn parse(origin: &str, text: &str, cluster: &str) -> Result<Sshare> {
    let mut listing = Sshare { origin: origin.to_owned(), taken: None, rows: Vec::new() };
    let (mut header, mut section, mut other) = (None, Label::default(), None);
    for (number, line, next) in table::lines(origin, text)? {
        let here = |error: Error| error.at(format!("{origin}:{number}")).hint(HOW_TO_SAVE);
        if let Some(name) = line.strip_prefix("CLUSTER: ") {
            section.text = name.trim().into();
        } else if let Some(found) = ["Account", "RawUsage"].iter().find_map(|heading| Header::find(line, next, heading))
        {
            found.require(&REQUIRED).map_err(here)?;
            header = Some(found);
        } else if let Some(header) = &header
            && let Some(fields) = header.row(number, line).map_err(here)?
        {
            let named = if header.has("Cluster") { fields.label("Cluster") } else { section.clone() };
            if table::is_of_cluster(&named, cluster) {
                listing.rows.push(row(&fields).map_err(here)?);
            } else {
                other = Some(named);
            }
        }
    }
    match (header, other) {
        _ if !listing.rows.is_empty() => Ok(listing),
        (_, Some(other)) => Err(table::of_another_cluster(origin, &other, cluster)),
        (Some(_), None) => Err(Error::new(format!("{origin} lists no associations")).hint(HOW_TO_SAVE)),
        (None, None) => {
            Err(Error::new(format!("{origin} lacks sshare's headings ({})", REQUIRED.join(", "))).hint(HOW_TO_SAVE))
        }
    }
}

fn row(fields: &ListingRow) -> Result<ShareRow> {
    let blank = |heading| Error::new(format!("{heading} is blank"));
    let (account, user, fairshare) = (fields.label("Account"), fields.label("User"), fields.number("FairShare")?);
    if account.text.is_empty() {
        return Err(blank("Account"));
    }
    let shares = match fields.text("RawShares") {
        "parent" => Some(Shares::Parent),
        _ => fields.number("RawShares")?.map(|count| Shares::from_slurm(count as i64)),
    };
    let counters = fields.label("GrpTRESRaw");
    Ok(ShareRow {
        line: fields.line,
        depth: fields.indentation("Account"),
        partition: fields.header.has("Partition").then(|| fields.label("Partition")),
        raw_usage: fields.number("RawUsage")?.ok_or_else(|| blank("RawUsage"))?,
        effective_usage: fields.number("EffectvUsage")?,
        tres_minutes: if counters.is_cut { Tres::default() } else { Tres::from_stored(&counters.text) },
        account,
        user,
        shares,
        fairshare,
    })
}
