//! The shared engine: any number of brokers, in the schema `byleave` of one database.

use crate::engine::{Engine, TermIndex, Value};
use crate::{Durability, failure, newer};
use byleave_core::{Code, Context, Failure, Result, Timestamp};
use postgres::fallible_iterator::FallibleIterator;
use postgres::types::{ToSql, Type};
use postgres::{Client, Config, Statement};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;
use tokio_postgres_rustls::MakeRustlsConnect;

/// A broker that is stopped inside a transaction loses its locks long before anyone's lease runs out. Every commit is
/// synced, since brokers outlive a crash of the server, and a claim that it forgot could be made again.
const SETTINGS: &str = "SET search_path = byleave; SET synchronous_commit = on;
    SET idle_in_transaction_session_timeout = '2s';
    SET statement_timeout = '30s'; SET default_transaction_isolation = 'read committed'";
/// 64 rows in one statement.
const MOST_ROWS_LOG2: u32 = 6;
const TIMEOUT: Duration = Duration::from_secs(5);

/// Where the database is.
#[derive(Clone)]
pub struct Postgres {
    config: Config,
    tls: MakeRustlsConnect,
}

struct Link {
    client: Client,
    statements: HashMap<String, Statement>,
}

pub(crate) struct Connection {
    server: Postgres,
    link: RefCell<Option<Link>>,
    in_transaction: Cell<bool>,
}

/// The crate keeps what the server said in the error's source.
fn cause(error: &postgres::Error) -> String {
    std::error::Error::source(error)
        .map_or_else(|| error.to_string(), |source| format!("{error}: {source}"))
}

impl Postgres {
    /// Takes libpq's URLs. Whenever TLS is used, the server's certificate and name are checked.
    pub fn new(url: &str) -> Result<Self> {
        let (base, query) = url.split_once('?').unwrap_or((url, ""));
        let (mut kept, mut roots) = (Vec::new(), rustls::RootCertStore::empty());
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            match pair.split_once('=') {
                Some(("sslmode", "verify-ca" | "verify-full")) => kept.push("sslmode=require"),
                Some(("sslrootcert", "system")) => {}
                Some(("sslrootcert", file)) => {
                    let file = percent_encoding::percent_decode_str(file).decode_utf8_lossy();
                    let doing = format!("read the certificates in {file}");
                    for root in CertificateDer::pem_file_iter(&*file).doing(&doing)? {
                        roots.add(root.doing(&doing)?).doing(&doing)?;
                    }
                }
                _ => kept.push(pair),
            }
        }
        if roots.is_empty() {
            roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        }
        let mut config: Config = format!("{base}?{}", kept.join("&")).parse().map_err(|error| {
            Failure::new(format!("cannot read the database's URL: {}", cause(&error)))
                .hint("write postgres://USER:PASSWORD@HOST/DATABASE")
        })?;
        config.application_name("byleave").connect_timeout(TIMEOUT).tcp_user_timeout(TIMEOUT);
        config.keepalives_idle(TIMEOUT).keepalives_interval(TIMEOUT);
        #[expect(
            deprecated,
            reason = "the other provider needs a large C library; this one lacks post-quantum key exchange"
        )]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let tls = rustls::ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .doing("set up TLS")?;
        let tls = MakeRustlsConnect::new(tls.with_root_certificates(roots).with_no_client_auth());
        Ok(Self { config, tls })
    }

    fn connect(&self) -> Result<Client> {
        let mut client = self.config.connect(self.tls.clone()).map_err(|error| {
            let failure = failure(cause(&error));
            if !failure.cause.contains("TLS") {
                return failure;
            }
            failure.hint(
                "name the server's certificate authority with `?sslrootcert=/absolute/file`, \
                or do without TLS with `?sslmode=disable`",
            )
        })?;
        client.batch_execute(SETTINGS).map_err(|error| failure(cause(&error)))?;
        Ok(client)
    }

    /// The role that byleave signs in as.
    pub fn role(&self) -> Result<String> {
        let row = self.connect()?.query_one("SELECT current_user::text", &[]);
        row.and_then(|row| row.try_get(0)).map_err(|error| failure(cause(&error)))
    }

    /// It connects when it is first used.
    pub(crate) fn unconnected(&self) -> Connection {
        Connection { server: self.clone(), link: None.into(), in_transaction: false.into() }
    }

    pub(crate) fn open(&self, migrations: &[&str]) -> Result<Connection> {
        let connection = self.unconnected();
        connection.begin(Durability::Synced)?;
        connection.lock_name("format")?;
        let tables = "SELECT tablename::text FROM pg_tables WHERE schemaname = 'byleave'";
        let format = if connection.rows(tables, &[])?.is_empty() {
            if connection
                .rows("SELECT current_schema::text WHERE current_schema NOTNULL", &[])?
                .is_empty()
            {
                connection.batch("CREATE SCHEMA byleave")?;
            }
            connection.batch("CREATE TABLE format AS SELECT 0 AS format")?;
            0
        } else {
            let stored = connection.rows("SELECT format::text FROM format", &[])?.concat();
            stored.parse().map_err(|_| failure("the schema `byleave` is not byleave's"))?
        };
        if format > migrations.len() {
            return Err(newer(
                self.config.get_dbname().unwrap_or("on the server"),
                format,
                migrations.len(),
            ));
        }
        for migration in &migrations[format..] {
            let migration = migration.replace("SERIAL", "BIGINT GENERATED BY DEFAULT AS IDENTITY");
            connection.batch(&format!("{migration}; UPDATE format SET format = format + 1"))?;
        }
        connection.commit(false).map(|()| connection)
    }

    /// Calls `wake` after each commit that made events, and after each gap in which one may have been missed.
    pub fn listen(&self, wake: impl Fn()) -> ! {
        loop {
            if let Ok(mut client) = self.connect()
                && client.batch_execute("LISTEN byleave").is_ok()
            {
                let mut notifications = client.notifications();
                wake();
                while matches!(notifications.blocking_iter().next(), Ok(Some(_))) {
                    let _ = notifications.iter().count();
                    wake();
                }
            }
            std::thread::sleep(Duration::from_millis(200));
        }
    }
}

impl Connection {
    /// Outside a transaction, a connection that the server has dropped is replaced once. Inside one, never: the
    /// statements that follow would run on their own.
    fn with<T>(&self, act: impl Fn(&mut Link) -> Result<T, postgres::Error>) -> Result<T> {
        let mut link = self.link.borrow_mut();
        match link.as_mut().map(&act) {
            Some(Ok(value)) => return Ok(value),
            Some(Err(error)) if self.in_transaction.get() => return Err(failure(cause(&error))),
            None if self.in_transaction.get() => return Err(failure("the connection was lost")),
            _ => *link = None,
        }
        let fresh = Link { client: self.server.connect()?, statements: HashMap::new() };
        act(link.insert(fresh)).map_err(|error| failure(cause(&error)))
    }

    fn batch(&self, statements: &str) -> Result<()> {
        self.with(|link| link.client.batch_execute(statements))
    }

    fn prepared<T>(
        &self,
        text: &str,
        values: &[Value<'_>],
        act: impl Fn(&mut Client, &Statement, &[&(dyn ToSql + Sync)]) -> Result<T, postgres::Error>,
    ) -> Result<T> {
        if values
            .iter()
            .any(|value| matches!(value, Value::Text(Some(text)) if text.contains('\0')))
        {
            return Err(Failure::refusal("a name or an id cannot hold a null character")
                .code(Code::Invalid));
        }
        let typed = values.iter().map(|value| match value {
            Value::Text(text) => (text as &(dyn ToSql + Sync), Type::TEXT),
            Value::Number(number) => (number as &(dyn ToSql + Sync), Type::INT8),
        });
        let (parameters, types): (Vec<_>, Vec<_>) = typed.unzip();
        self.with(|Link { client, statements }| {
            if !statements.contains_key(text) {
                statements.insert(
                    text.to_owned(),
                    client.prepare_typed(&text.replace('?', "$"), &types)?,
                );
            }
            act(client, &statements[text], &parameters)
        })
    }
}

impl Engine for Connection {
    fn rows(&self, query: &str, values: &[Value<'_>]) -> Result<Vec<String>> {
        self.prepared(query, values, |client, statement, values| {
            client.query(statement, values)?.iter().map(|row| row.try_get(0)).collect()
        })
    }

    fn table(&self, query: &str, values: &[Value<'_>]) -> Result<Vec<Vec<Option<String>>>> {
        self.prepared(query, values, |client, statement, values| {
            let columns = |row: &postgres::Row| (0..row.len()).map(|at| row.try_get(at)).collect();
            client.query(statement, values)?.iter().map(columns).collect()
        })
    }

    fn write(&self, statement: &str, values: &[Value<'_>]) -> Result<u64> {
        self.prepared(statement, values, |client, statement, values| {
            client.execute(statement, values)
        })
    }

    /// One statement for many rows saves a round trip for each. Only a few sizes are used, since each is kept prepared.
    fn insert_each(&self, statement: &str, mut rows: &[Vec<Value<'_>>]) -> Result<()> {
        let parts = statement
            .split_once("VALUES (")
            .and_then(|(start, rest)| Some((start, rest.split_once(')')?.1)));
        let (start, end) = parts.ok_or_else(|| failure("a statement has no list of values"))?;
        while let Some(first) = rows.first() {
            let (now, later) = rows.split_at(1 << rows.len().ilog2().min(MOST_ROWS_LOG2));
            let list = |row: usize| {
                let numbers =
                    (1..=first.len()).map(|column| format!("?{}", row * first.len() + column));
                format!("({})", Vec::from_iter(numbers).join(", "))
            };
            let lists = Vec::from_iter((0..now.len()).map(list)).join(", ");
            self.write(&format!("{start} VALUES {lists} {end}"), &now.concat())?;
            rows = later;
        }
        Ok(())
    }

    fn table_for_each(&self, query: &str, keys: &[&str]) -> Result<Vec<Vec<Option<String>>>> {
        if let [only] = keys {
            return self.table(query, &[(*only).into()]);
        }
        let any = "= ANY (ARRAY (SELECT json_array_elements_text(?1::json)))";
        self.table(&query.replace("= ?1", any), &[(&crate::json(&keys)?).into()])
    }

    fn begin(&self, _: Durability) -> Result<()> {
        self.batch("BEGIN").map(|()| self.in_transaction.set(true))
    }

    fn commit(&self, has_events: bool) -> Result<()> {
        // COMMIT alone would report success for a transaction in which a statement has failed.
        self.batch(if has_events { "NOTIFY byleave; COMMIT" } else { "SELECT; COMMIT" })?;
        self.in_transaction.set(false);
        Ok(())
    }

    fn rollback(&self) {
        if self.batch("ROLLBACK").is_err() {
            self.link.take();
        }
        self.in_transaction.set(false);
    }

    fn now(&self) -> Result<Timestamp> {
        let query = "SELECT (extract(epoch FROM clock_timestamp()) * 1e6)::bigint::text";
        Timestamp::from_microsecond(self.rows(query, &[])?.concat().parse().map_err(failure)?)
            .map_err(failure)
    }

    fn locks_rows(&self) -> bool {
        true
    }

    fn term_index(&self) -> &'static TermIndex {
        &TermIndex {
            put: "UPDATE activity_texts SET terms = string_to_array(?2, ' ') WHERE number = ?1",
            tables: "activity_texts",
            number: "number",
            number_by_terms: "number + 0",
            has_all: "terms @> string_to_array(?1, ' ')",
        }
    }

    fn lock_name(&self, name: &str) -> Result<()> {
        self.write("SELECT pg_advisory_xact_lock(hashtextextended(?1, 0))", &[name.into()])
            .map(drop)
    }
}
