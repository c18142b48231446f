//! Reads the output of `mysqldump` or `mariadb-dump` as if it were the database.

mod scanner;
mod spool;

use std::collections::BTreeMap;
use std::path::Path;

use mysql_async::Value;

use self::scanner::{Scanner, Token};
use self::spool::Spool;
use super::query::{Database, DbValue, Decode, TableQuery};
use crate::model::error::{Error, ErrorContext, Result};
use crate::model::records::Grain;
use crate::model::time::Time;
use crate::source::input::Input;

const STATEMENTS: [&str; 15] = [
    "CREATE",
    "INSERT",
    "REPLACE",
    "DELIMITER",
    "DROP",
    "SET",
    "LOCK",
    "UNLOCK",
    "USE",
    "ALTER",
    "START",
    "BEGIN",
    "COMMIT",
    "CHANGE",
    "FLUSH",
];
/// Reservations can lie in the future, and a dump has the same date with its steps as without.
const UNDATED: [&str; 2] = ["reservations", "steps"];
/// Columns that date the dump, in the other tables.
const PAST_TIMES: [&str; 6] = ["creation_time", "mod_time", "timestamp", "time_submit", "time_start", "time_end"];
const WHOLE_DUMP: &str = "make it with: mysqldump --single-transaction slurm_acct_db | gzip > slurm_acct_db.sql.gz";

pub struct Dump {
    name: String,
    spool: Spool,
    tables: BTreeMap<String, Table>,
    with_steps: bool,
    /// The latest time in any row.
    pub latest: Option<Time>,
}

/// A table that one of our queries reads.
struct Table {
    query: TableQuery,
    columns: Vec<String>,
    numeric: Vec<bool>,
    stretches: Vec<Stretch>,
}

/// Rows of one table that follow one another in the spool.
struct Stretch {
    from: u64,
    to: u64,
    rows: usize,
}

impl Dump {
    /// Reads the whole dump, keeping the rows in a nameless file in `scratch`.
    pub fn read(input: Input, scratch: &Path, with_steps: bool) -> Result<Self> {
        let spool = Spool::new(scratch).context(|| format!("cannot write in {}", scratch.display()))?;
        let mut dump = Self { name: input.name.clone(), spool, tables: BTreeMap::new(), with_steps, latest: None };
        let mut scanner = Scanner::new(input);
        let mut last_table = None;
        loop {
            match scanner.token()? {
                Token::End => break,
                Token::Mark(b';') => {}
                Token::Word if scanner.is("CREATE") => last_table = dump.create(&mut scanner)?.or(last_table),
                Token::Word if scanner.is("INSERT") || scanner.is("REPLACE") => dump.insert(&mut scanner)?,
                Token::Word if scanner.is("DELIMITER") => skip_routines(&mut scanner)?,
                Token::Word if STATEMENTS.iter().any(|word| scanner.is(word)) => skip_statement(&mut scanner)?,
                _ if last_table.is_some() => skip_statement(&mut scanner)
                    .and(Err(scanner.fault("this is not a statement of an SQL dump").hint(WHOLE_DUMP)))?,
                _ => return Err(scanner.fault("this is not an SQL dump").hint(WHOLE_DUMP)),
            }
        }
        if scanner.saw_header && !scanner.saw_trailer {
            return Err(scanner.cut_off("its last line, '-- Dump completed', is missing"));
        }
        // A compact dump has no such line. In a whole one, tables that we do not read come last.
        match last_table {
            None => Err(Error::new(format!("{} has no CREATE TABLE: it is empty, cut off or not a dump", dump.name))
                .hint(WHOLE_DUMP)),
            Some(last) if dump.tables.contains_key(&last) && !scanner.saw_trailer => {
                Err(scanner.cut_off(&format!("it ends with the table {last}")))
            }
            Some(_) => Ok(dump),
        }
    }

    /// Why `query` cannot be answered. An old release lacks whole tables too, but only its columns tell it from a cut.
    fn lacks(&self, query: &TableQuery) -> Error {
        let missing_column = |(name, table): (&String, &Table)| {
            table.query.locate(&table.columns).err().map(|column| format!("{name}.{column}"))
        };
        let own = self.tables.get_key_value(&query.table);
        match own.into_iter().chain(&self.tables).find_map(missing_column) {
            Some(column) => Error::new(format!(
                "{} has no column {column}: it is too old, since sfair reads the database of Slurm 20.11 or later",
                self.name
            ))
            .hint("use `sfair import sacct` for an older Slurm"),
            None => Error::new(format!(
                "{} has no table {}: it is cut off, partial, or not of slurmdbd's database",
                self.name, query.table
            ))
            .hint(WHOLE_DUMP),
        }
    }

    /// Reads a CREATE statement, and gives the table's name if it made one.
    fn create(&mut self, scanner: &mut Scanner) -> Result<Option<String>> {
        if scanner.token()? != Token::Word || !scanner.is("TABLE") {
            return skip_statement(scanner).map(|()| None);
        }
        let (name, _) = name_before(scanner, "")?;
        let (mut columns, mut numeric) = (Vec::new(), Vec::new());
        let mut more = true;
        while more {
            let is_key = |scanner: &Scanner| {
                ["PRIMARY", "UNIQUE", "KEY", "INDEX", "CONSTRAINT", "FULLTEXT"].iter().any(|word| scanner.is(word))
            };
            if scanner.token()? == Token::Name || !is_key(scanner) {
                columns.push(content(scanner));
                scanner.token()?;
                let kind = content(scanner).to_lowercase();
                numeric.push(kind.ends_with("int") || kind == "double");
            }
            more = skip_item(scanner)?;
        }
        skip_statement(scanner)?;
        // Names cannot be split on `_`, so a cluster's tables are told by their endings, and by their columns.
        let reads = |query: &TableQuery| {
            query.table.strip_prefix("{cluster}").map_or(query.table == name, |ending| name.ends_with(ending))
        };
        let wanted = TableQuery::all().filter(|query| self.with_steps || query.name != "steps");
        let candidates: Vec<TableQuery> =
            wanted.flat_map(|query| Grain::ALL.map(|grain| query.clone().by(grain))).filter(reads).collect();
        let fitting = candidates.iter().find(|query| query.locate(&columns).is_ok() && query.name != "rollup_dates");
        // QOS and wckey rollups end as the cluster's do; any other misfit is kept, to say which column it lacks.
        if let Some(query) = fitting.or(candidates.first().filter(|query| query.name != "cluster_rollups")) {
            let table = Table { query: query.clone(), columns, numeric, stretches: Vec::new() };
            if self.tables.insert(name.clone(), table).is_some() {
                return Err(scanner
                    .fault(format!("the table {name} is there twice"))
                    .hint("dump one slurmdbd database at a time"));
            }
        }
        Ok(Some(name))
    }

    fn insert(&mut self, scanner: &mut Scanner) -> Result<()> {
        let (name, has_list) = name_before(scanner, "VALUES")?;
        let Some(table) = self.tables.get_mut(&name) else { return skip_statement(scanner) };
        let listed = if has_list { column_list(scanner)? } else { table.columns.clone() };
        // A table without the columns that we need is reported when it is read, if it ever is.
        let Ok(places) = table.query.locate(&listed) else {
            table.columns = listed;
            return skip_statement(scanner);
        };
        let is_numeric = |name: &String| {
            table.columns.iter().zip(&table.numeric).any(|(column, numeric)| column == name && *numeric)
        };
        let slot =
            |(index, name)| places.iter().position(|&place| place == Some(index)).map(|slot| (slot, is_numeric(name)));
        let slots: Vec<Option<(usize, bool)>> = listed.iter().enumerate().map(slot).collect();
        let is_past =
            |slot: &usize| !UNDATED.contains(&table.query.name) && PAST_TIMES.contains(&table.query.columns[*slot]);
        let dating: Vec<usize> = (0..places.len()).filter(is_past).collect();
        let (start, mut rows) = (self.spool.position(), 0);
        let mut row = vec![None; places.len()];
        loop {
            expect(scanner, b'(', &name)?;
            for (index, slot) in slots.iter().enumerate() {
                let token = value_token(scanner)?;
                if let Some((slot, is_numeric)) = *slot {
                    let decoded = value(token, scanner.kept()?, is_numeric);
                    let wanted = || format!("a value for {name}.{}", listed[index]);
                    row[slot] = Some(decoded.ok_or_else(|| unexpected(scanner, token, &wanted()))?);
                }
                expect(scanner, if index + 1 == slots.len() { b')' } else { b',' }, &name)?;
            }
            self.latest = dating.iter().map(|&slot| row[slot].time()).fold(self.latest, Option::max);
            self.spool.write(&row).context(|| "cannot keep the dump's rows on the store's disk")?;
            rows += 1;
            match scanner.token()? {
                Token::Mark(b',') => {}
                Token::Mark(b';') => break,
                token => return Err(unexpected(scanner, token, &format!("',' or ';' after a row of {name}"))),
            }
        }
        let to = self.spool.position();
        match table.stretches.last_mut() {
            Some(last) if last.to == start => (last.to, last.rows) = (to, last.rows + rows),
            _ => table.stretches.push(Stretch { from: start, to, rows }),
        }
        Ok(())
    }
}

impl Database for Dump {
    fn has(&mut self, query: &TableQuery) -> Result<bool> {
        Ok(self.tables.contains_key(&query.table))
    }

    fn can_read(&mut self, query: &TableQuery) -> Result<bool> {
        Ok(self.tables.get(&query.table).is_some_and(|table| query.locate(&table.columns).is_ok()))
    }

    fn read(&mut self, query: &TableQuery, each: &mut dyn FnMut(&[DbValue]) -> Result<()>) -> Result<()> {
        let table = self.tables.get(&query.table).filter(|table| table.query.name == query.name);
        let Some(table) = table.filter(|table| query.locate(&table.columns).is_ok()) else {
            return Err(self.lacks(query));
        };
        let mut row = vec![None; query.columns.len()];
        let doing = || "cannot read back the dump's rows";
        for stretch in &table.stretches {
            let mut reader = self.spool.reader(stretch.from).context(doing)?;
            for _ in 0..stretch.rows {
                reader.read(&mut row).context(doing)?;
                each(&row)?;
            }
        }
        Ok(())
    }
}

fn content(scanner: &Scanner) -> String {
    String::from_utf8_lossy(&scanner.content).into_owned()
}

fn unexpected(scanner: &mut Scanner, token: Token, wanted: &str) -> Error {
    let fault = scanner.fault(format!("expected {wanted}")).hint("the dump is damaged: make it again");
    if token == Token::End || scanner.token() == Ok(Token::End) {
        scanner.cut_off("it ends inside a statement")
    } else {
        fault
    }
}

fn expect(scanner: &mut Scanner, mark: u8, table: &str) -> Result<()> {
    match scanner.token()? {
        Token::Mark(found) if found == mark => Ok(()),
        token => Err(unexpected(scanner, token, &format!("'{}' in a row of {table}", char::from(mark)))),
    }
}

/// The last name before a bracket or the word `stop`, and whether it was the bracket.
fn name_before(scanner: &mut Scanner, stop: &str) -> Result<(String, bool)> {
    let mut name = String::new();
    loop {
        match scanner.token()? {
            Token::Mark(b'(') => return Ok((name, true)),
            Token::Word if scanner.is(stop) => return Ok((name, false)),
            Token::Word | Token::Name => name = content(scanner),
            token => return Err(unexpected(scanner, token, "a table's name")),
        }
    }
}

/// The names in `(a, b) VALUES`, after its opening bracket.
fn column_list(scanner: &mut Scanner) -> Result<Vec<String>> {
    let mut names = Vec::new();
    loop {
        match scanner.token()? {
            Token::Word | Token::Name => names.push(content(scanner)),
            Token::Mark(b',') => {}
            Token::Mark(b')') => return scanner.token().map(|_| names),
            token => return Err(unexpected(scanner, token, "a column's name")),
        }
    }
}

/// The next value, past an introducer such as MySQL's `_binary`.
fn value_token(scanner: &mut Scanner) -> Result<Token> {
    match scanner.token()? {
        Token::Word if scanner.content.starts_with(b"_") => scanner.token(),
        token => Ok(token),
    }
}

fn value(token: Token, content: &[u8], is_numeric: bool) -> Option<Value> {
    match token {
        Token::Word if content.eq_ignore_ascii_case(b"NULL") => Some(Value::NULL),
        Token::Word | Token::Text if is_numeric => {
            let text = std::str::from_utf8(content).ok()?;
            text.parse()
                .map(Value::UInt)
                .ok()
                .or_else(|| text.parse().ok().filter(|number: &f64| number.is_finite()).map(Value::Double))
        }
        Token::Word => {
            let byte = |pair: &[u8]| u8::from_str_radix(std::str::from_utf8(pair).ok()?, 16).ok();
            content.strip_prefix(b"0x")?.chunks(2).map(byte).collect::<Option<_>>().map(Value::Bytes)
        }
        Token::Text => Some(Value::Bytes(content.to_vec())),
        _ => None,
    }
}

/// Skips the rest of one item in a bracketed list; true if another follows.
fn skip_item(scanner: &mut Scanner) -> Result<bool> {
    let mut depth = 0_usize;
    loop {
        match scanner.token()? {
            Token::Mark(mark @ (b',' | b')')) if depth == 0 => return Ok(mark == b','),
            Token::Mark(b'(') => depth += 1,
            Token::Mark(b')') => depth -= 1,
            Token::End => return Err(scanner.cut_off("it ends inside a statement")),
            _ => {}
        }
    }
}

fn skip_statement(scanner: &mut Scanner) -> Result<()> {
    loop {
        match scanner.token()? {
            Token::Mark(b';') => return Ok(()),
            Token::End => return Err(scanner.cut_off("it ends inside a statement")),
            _ => {}
        }
    }
}

/// Skips stored procedures and triggers, up to the line that restores the delimiter.
fn skip_routines(scanner: &mut Scanner) -> Result<()> {
    while scanner.rest_of_line()? && ![&b";"[..], b"DELIMITER ;"].contains(&scanner.content.trim_ascii()) {}
    Ok(())
}
