//! Reads what `sprio` prints: its own aligned columns, or a format with a delimiter.

use super::table::{Header, ListingRow, lines};
use crate::model::error::{Error, Result};
use crate::model::listing::SprioRow;

/// With every weighted term. The partition's name comes before its points, as in `sprio -l`.
pub const FORMAT: &str = "%i|%r|%Y|%S|%A|%B|%F|%J|%P|%Q|%N|%T";

pub fn parse(origin: &str, text: &str) -> Result<Vec<SprioRow>> {
    let mut lines = lines(origin, text)?;
    let heading =
        lines.find(|(_, line, _)| line.contains("JOBID") && line.contains("PRIORITY")).map(|(_, line, _)| line);
    let heading = heading.ok_or_else(|| {
        Error::new(format!("{origin} has no heading with JOBID and PRIORITY")).hint("save the output of `sprio -l`")
    })?;
    let delimited = Header::find(heading, "", "JOBID");
    let aligned = |line: &str| {
        // The last column, TRES, can be blank.
        let mut fields: Vec<&str> = line.split_whitespace().collect();
        fields.extend(
            (heading.trim_end().ends_with("TRES") && fields.len() + 1 == heading.split_whitespace().count())
                .then_some(""),
        );
        fields.join("|")
    };
    let header = delimited.clone().or_else(|| Header::find(&aligned(heading), "", "JOBID"));
    let header = header.ok_or_else(|| Error::new(format!("{origin} has no column JOBID")))?;
    let mut rows = Vec::new();
    for (number, line, _) in lines {
        let line = if delimited.is_some() { line.into() } else { aligned(line) };
        let row = header.row(number, &line).and_then(|row| row.as_ref().map(read).transpose());
        rows.extend(row.map_err(|error| error.at(format!("{origin}, line {number}")))?);
    }
    Ok(rows)
}

fn read(row: &ListingRow) -> Result<SprioRow> {
    let fields = |name: &'static str| {
        row.header
            .names
            .iter()
            .zip(&row.fields)
            .filter(move |(own, _)| own.trim() == name)
            .map(|(_, field)| field.trim())
    };
    // A term can be there twice under one heading. The factor has a decimal point, and the points have none.
    let points = |name| fields(name).filter_map(|field| field.parse::<i64>().ok()).next_back();
    let whole =
        |name| points(name).ok_or_else(|| Error::new(format!("{name} is '{}', not a whole number", row.text(name))));
    let each_tres = |field: &str| {
        field.split(',').filter(|part| !part.is_empty()).map(|part| part.rsplit('=').next()?.parse::<i64>().ok()).sum()
    };
    // The partition's name and its points have one heading too. A name that is a number is taken to come first.
    let name = fields("PARTITION").find(|field| field.parse::<f64>().is_err());
    let name = name.or(fields("PARTITION").next().filter(|_| fields("PARTITION").count() > 1));
    let [age, association, fairshare, size, partition, qos] =
        ["AGE", "ASSOC", "FAIRSHARE", "JOBSIZE", "PARTITION", "QOS"].map(points);
    let nice = points("NICE").map(|nice| points("SITE").unwrap_or(0) - nice);
    Ok(SprioRow {
        job_id: whole("JOBID")?,
        partition: name.map(Into::into),
        priority: whole("PRIORITY")?,
        terms: [
            age,
            association,
            fairshare,
            size,
            partition,
            qos,
            fields("TRES").filter_map(each_tres).next_back(),
            nice,
        ],
    })
}
