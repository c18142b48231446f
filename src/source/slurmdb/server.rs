//! A read-only snapshot of a live MariaDB or MySQL server. The only async code.

use std::future::poll_fn;
use std::path::PathBuf;
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Opts, OptsBuilder};
use tokio::runtime::Runtime;

use super::query::{Database, DbValue, TableQuery};
use crate::model::error::{Error, ErrorContext, Result};

const SESSION: &str = include_str!("../../../queries/slurmdb/session.sql");
const LONGEST_CONNECT: Duration = Duration::from_secs(15);
const URL_FORMS: &str =
    "write mysql://user@host:port/slurm_acct_db, or mysql://user@localhost/slurm_acct_db?socket=PATH";

const DATABASE_DENIED: u16 = 1044;
const LOGIN_DENIED: [u16; 2] = [1045, 1698];
const UNKNOWN_DATABASE: u16 = 1049;
const SELECT_DENIED: [u16; 2] = [1142, 1143];
const UNKNOWN_TABLE: u16 = 1146;
const TLS_REQUIRED: u16 = 3159;

/// How to reach a server. It has no `Debug`, since it holds a password.
#[derive(Clone)]
pub struct Address {
    pub url: String,
    /// Used where the URL has none, with where it came from.
    pub password: Option<(String, String)>,
    pub tls: bool,
    /// The authority to trust beside the public ones; implies `tls`.
    pub tls_ca: Option<PathBuf>,
    /// The longest that the server may stay silent.
    pub timeout: Duration,
}

impl Address {
    fn options(&self) -> Result<Opts> {
        let url = self.url.trim().replacen("mariadb://", "mysql://", 1);
        let after_scheme = url.split_once("://").map_or("", |(_, rest)| rest);
        let before_socket = after_scheme.split("socket=").next().unwrap_or_default();
        if before_socket.find(['/', '?', '#']).is_some_and(|end| before_socket[end..].contains('@')) {
            // Otherwise a part of the password would be taken for the host, and printed.
            return Err(Error::new("the database URL has a /, ? or # before its @")
                .hint("give the password with --password-file"));
        }
        let parsed = Opts::from_url(&url)
            .map_err(|error| Error::new(format!("the database URL is not valid: {error}")).hint(URL_FORMS))?;
        let mut tls = parsed.ssl_opts().cloned().or_else(|| (self.tls || self.tls_ca.is_some()).then(Default::default));
        if let Some(path) = &self.tls_ca {
            let certificate = std::fs::read(path).context(|| format!("cannot read {}", path.display()))?;
            tls = tls.map(|tls| tls.with_root_certs(vec![certificate.into()]));
        }
        let password =
            parsed.pass().or(self.password.as_ref().map(|(password, _)| password.as_str())).map(str::to_owned);
        let name = parsed.db_name().filter(|name| !name.is_empty()).unwrap_or("slurm_acct_db").to_owned();
        // Left on, prefer_socket moves a TCP connection to whatever socket the server names.
        Ok(OptsBuilder::from_opts(parsed)
            .prefer_socket(false)
            .stmt_cache_size(8)
            .ssl_opts(tls)
            .pass(password)
            .db_name(Some(name))
            .into())
    }
}

pub struct Server {
    connection: Conn,
    peer: Peer,
    runtime: Runtime,
}

/// What messages say about a server.
struct Peer {
    place: String,
    user: String,
    database: String,
    password_origin: Option<String>,
    timeout: Duration,
}

impl Server {
    pub fn connect(address: &Address) -> Result<Self> {
        let options = address.options()?;
        let in_url = Opts::from_url(&address.url).is_ok_and(|parsed| parsed.pass().is_some());
        let peer = Peer {
            place: options
                .socket()
                .map_or_else(|| format!("{}:{}", options.ip_or_hostname(), options.tcp_port()), str::to_owned),
            user: options.user().unwrap_or_default().to_owned(),
            database: options.db_name().unwrap_or_default().to_owned(),
            password_origin: if in_url {
                Some("the URL".into())
            } else {
                address.password.as_ref().map(|(_, origin)| origin.clone())
            },
            timeout: address.timeout,
        };
        log::debug!("connecting to {} at {} as the user '{}'", peer.database, peer.place, peer.user);
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .context(|| "cannot start the database client")?;
        let connection = runtime.block_on(async {
            let mut connection = peer.within(address.timeout.min(LONGEST_CONNECT), Conn::new(options)).await?;
            for statement in SESSION.lines().filter(|line| line.ends_with(';') && !line.starts_with("--")) {
                peer.answer(connection.query_drop(logged(statement))).await?;
            }
            Ok::<_, Error>(connection)
        })?;
        Ok(Self { connection, peer, runtime })
    }

    /// Ends the snapshot and says goodbye, so that the server logs no aborted connection.
    pub fn close(self) {
        let _ = self.runtime.block_on(self.peer.answer(self.connection.disconnect()));
    }

    /// The one number that `sql` gives. There is none if its table is missing, or is not ours to read.
    pub(super) fn number(&mut self, sql: &str) -> Result<Option<i64>> {
        let is_out_of_reach = |code| code == UNKNOWN_TABLE || SELECT_DENIED.contains(&code);
        let ask = async {
            match self.connection.query_first::<Option<i64>, _>(logged(sql)).await {
                Err(mysql_async::Error::Server(error)) if is_out_of_reach(error.code) => Ok(None),
                answer => answer.map(Option::flatten),
            }
        };
        self.runtime.block_on(self.peer.answer(ask))
    }

    /// The names of a table's columns, or `None` if there is no such table.
    fn columns(&mut self, table: &str) -> Result<Option<Vec<String>>> {
        let sql = format!("SELECT * FROM {} LIMIT 0", quoted(table));
        let probe = async {
            let result = match self.connection.query_iter(logged(&sql)).await {
                Err(mysql_async::Error::Server(error)) if error.code == UNKNOWN_TABLE => return Ok(None),
                result => result?,
            };
            let names = result.columns_ref().iter().map(|column| column.name_str().into_owned()).collect();
            result.drop_result().await.map(|()| Some(names))
        };
        self.runtime.block_on(self.peer.answer(probe))
    }
}

impl Database for Server {
    fn has(&mut self, query: &TableQuery) -> Result<bool> {
        Ok(self.columns(&query.table)?.is_some())
    }

    fn can_read(&mut self, query: &TableQuery) -> Result<bool> {
        let is_open_to_us = self
            .number(&format!("SELECT COUNT(*) FROM (SELECT * FROM {} LIMIT 0) nothing", quoted(&query.table)))?
            .is_some();
        Ok(is_open_to_us && self.columns(&query.table)?.is_some_and(|present| query.locate(&present).is_ok()))
    }

    fn read(&mut self, query: &TableQuery, each: &mut dyn FnMut(&[DbValue]) -> Result<()>) -> Result<()> {
        let present =
            self.columns(&query.table)?.ok_or_else(|| self.peer.foreign(&format!("table {}", query.table)))?;
        let places =
            query.locate(&present).map_err(|column| self.peer.foreign(&format!("column {}.{column}", query.table)))?;
        let columns: Vec<String> = query
            .columns
            .iter()
            .zip(places)
            .map(|(name, place)| place.map_or("NULL".into(), |_| quoted(name)))
            .collect();
        let condition = query.condition.as_ref().map(|condition| format!(" WHERE {condition}")).unwrap_or_default();
        let sql = format!("SELECT {} FROM {}{condition}", columns.join(", "), quoted(&query.table));
        self.runtime.block_on(async {
            // A prepared statement's rows are binary: numbers need no parsing and no allocation.
            let mut rows = self.peer.answer(self.connection.exec_iter(logged(&sql), ())).await?;
            loop {
                // Pinned here, the large future is not copied into each wrapper.
                let next = pin!(rows.next());
                let Some(row) = self.peer.answer(next).await? else { return Ok(()) };
                each(&row.unwrap_raw())?;
            }
        })
    }
}

fn logged(sql: &str) -> &str {
    log::debug!("SQL: {}", sql.replace('\n', " "));
    sql
}

fn quoted(identifier: &str) -> String {
    format!("`{}`", identifier.replace('`', "``"))
}

impl Peer {
    async fn answer<T>(&self, call: impl Future<Output = mysql_async::Result<T>>) -> Result<T> {
        self.within(self.timeout, call).await
    }

    /// `mysql_async` has no time-outs of its own.
    async fn within<T>(&self, limit: Duration, call: impl Future<Output = mysql_async::Result<T>>) -> Result<T> {
        let mut call = pin!(call);
        // Nearly every row has arrived already, and needs no timer.
        if let Poll::Ready(answer) = poll_fn(|context| Poll::Ready(call.as_mut().poll(context))).await {
            return answer.map_err(|error| self.explain(&error));
        }
        match tokio::time::timeout(limit, call).await {
            Ok(answer) => answer.map_err(|error| self.explain(&error)),
            Err(_) => Err(Error::new(format!(
                "timed out: the server at {} did not answer for {} seconds",
                self.place,
                limit.as_secs()
            ))
            .hint(
                "check that it is MariaDB or MySQL and is not stalled or locked; if it is only slow, raise --timeout",
            )),
        }
    }

    fn foreign(&self, missing: &str) -> Error {
        Error::new(format!(
            "{} at {} is not a slurmdbd database of Slurm 20.11 or later: it has no {missing}",
            self.database, self.place
        ))
        .hint("name the database that StorageLoc gives in slurmdbd.conf")
    }

    fn explain(&self, error: &mysql_async::Error) -> Error {
        let Self { place, user, database, .. } = self;
        let mysql_async::Error::Server(refusal) = error else {
            let cause = std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source())
                .last()
                .unwrap_or(error)
                .to_string();
            let about_tls =
                ["ssl", "tls", "certificate"].iter().any(|word| error.to_string().to_lowercase().contains(word));
            return Error::new(format!("the connection to the server at {place} failed: {cause}")).hint(if about_tls {
                "the server must offer TLS with a certificate for that host name; name its authority with --tls-ca FILE"
            } else {
                "check that the server is running and that the host and port, or socket, are right; then pull again"
            });
        };
        match refusal.code {
            code if LOGIN_DENIED.contains(&code) => match &self.password_origin {
                Some(origin) => Error::new(format!(
                    "access denied: {place} refused the user '{user}' with the password in {origin}"
                ))
                .hint(
                    "check the user and password, that the user may connect from this host, and whether it needs --tls",
                ),
                None => Error::new(format!("access denied: {place} refused the user '{user}' without a password"))
                    .hint("give one with --password-file FILE, or password_file in the config file"),
            },
            code if code == DATABASE_DENIED || SELECT_DENIED.contains(&code) => {
                Error::new(format!("the user '{user}' may not read {database} at {place}: {}", refusal.message)).hint(
                    format!(
                        "check the database's name, and have its admin run: GRANT SELECT ON {}.* TO '{user}'@'HOST';",
                        quoted(database)
                    ),
                )
            }
            UNKNOWN_DATABASE => Error::new(format!("the server at {place} has no database {database}"))
                .hint("name the one that StorageLoc gives in slurmdbd.conf"),
            TLS_REQUIRED => Error::new(format!("the server at {place} requires TLS"))
                .hint("add --tls, or --tls-ca FILE for a private authority"),
            code => Error::new(format!("the server at {place} answered with error {code}: {}", refusal.message))
                .hint("see the server's log, then pull again"),
        }
    }
}
