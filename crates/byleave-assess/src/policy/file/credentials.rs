//! The `[[credential]]` tables of a policy file.

use super::{List, Loader};
use crate::policy::pattern::without_oddities;
use crate::policy::project_file;
use byleave_core::Result;
use byleave_core::credential::Credential;
use byleave_proxy::Destination;
use serde::Deserialize;
use toml::Spanned;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WrittenCredential {
    env: Spanned<String>,
    hosts: List,
    #[serde(default)]
    command: Vec<String>,
}

impl WrittenCredential {
    pub(super) fn has_command(&self) -> bool {
        !self.command.is_empty()
    }
}

impl Loader<'_> {
    pub(super) fn credentials(
        &self,
        tables: &[Spanned<WrittenCredential>],
    ) -> Result<Vec<Credential>> {
        let mut credentials: Vec<Credential> = Vec::new();
        for table in tables {
            if self.path == project_file(self.workspace) {
                let error = self.error(&table.span(), "a project cannot set [[credential]]");
                return Err(error.hint("move it to your own policy"));
            }
            let WrittenCredential { env: name, hosts, command } = table.get_ref();
            let env = without_oddities(name.get_ref());
            if env.is_empty() || !env.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
                let error =
                    self.error(&name.span(), format!("`{env}` is not the name of a variable"));
                return Err(error.hint("write the name alone: env = \"GH_TOKEN\""));
            }
            if credentials.iter().any(|earlier| earlier.env == env) {
                let error =
                    self.error(&name.span(), format!("there is a credential for {env} already"));
                return Err(error.hint("list all of its hosts in one [[credential]]"));
            }
            if hosts.is_empty() {
                let error = self.error(&table.span(), "this credential is for no host");
                return Err(error.hint("list those that may get it: hosts = [\"api.github.com\"]"));
            }
            let hosts =
                hosts.iter().map(|host| self.credential_host(host)).collect::<Result<_>>()?;
            credentials.push(Credential { env, hosts, command: command.clone() });
        }
        Ok(credentials)
    }

    fn credential_host(&self, written: &Spanned<String>) -> Result<(String, u16)> {
        let text = without_oddities(written.get_ref());
        let (wildcard, name) =
            text.strip_prefix("*.").map_or(("", text.as_str()), |name| ("*.", name));
        match Destination::parse(name) {
            // Anyone can have a name under a top-level domain.
            Some(Destination { host, port }) if wildcard.is_empty() || host.contains('.') => {
                Ok((format!("{wildcard}{host}"), port))
            }
            _ => Err(self.error(&written.span(), format!("`{text}` is not a host")).hint(
                "write `api.example.com`, `*.example.com` or `example.com:8443`, with no scheme or path",
            )),
        }
    }
}
