//! `--database`: which database a home's broker uses.

use byleave_core::{Context, Failure, Result};
use byleave_host::home::{self, Home};
use byleave_protocol::Client;

const SQLITE: &str = "sqlite";

/// The choice lasts, so that a hook that restarts the broker finds the same inbox. It is kept only if it works.
pub fn choose(home: &Home, given: &str) -> Result<()> {
    let wanted = (!given.eq_ignore_ascii_case(SQLITE)).then(|| given.trim());
    if wanted
        .is_some_and(|url| !url.starts_with("postgres://") && !url.starts_with("postgresql://"))
    {
        return Err(Failure::new("a database is `sqlite`, or a URL that starts with postgres://"));
    }
    let has_password = given.contains("password=")
        || given
            .split_once("//")
            .and_then(|(_, rest)| rest.split_once('@'))
            .is_some_and(|(login, _)| login.contains(':'));
    if has_password
        && std::env::args_os().any(|argument| argument.to_string_lossy().contains(given))
    {
        crate::output::note(
            "other users of this machine can see the password in these arguments; \
             BYLEAVE_DATABASE keeps it out of them",
        );
    }
    let before = home.read_database_url()?;
    if before.as_deref() == wanted {
        return Ok(());
    }
    if Client::connect(home)?.is_some() {
        return Err(Failure::new("the running broker uses another database")
            .hint("run `byleave broker stop` first, or keep the two apart with --home"));
    }
    home::make_private(&home.state)?;
    write(home, wanted)?;
    Client::start(home).map(drop).inspect_err(|_| _ = write(home, before.as_deref()))
}

fn write(home: &Home, url: Option<&str>) -> Result<()> {
    let file = home.database_url();
    match url {
        None => std::fs::remove_file(&file).doing(format_args!("remove {}", file.display())),
        Some(url) => home::write_private(&file, url),
    }
}
