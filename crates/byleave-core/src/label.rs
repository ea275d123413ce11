//! How lists say whose something is.

use crate::text::{OsText, shorten_end};
use crate::{Code, Failure};
use serde::{Deserialize, Serialize};

/// What a list calls a project: its directory's name.
pub fn project_name(project: &OsText) -> String {
    OsText::from(project.file_name().unwrap_or(project.as_os_str())).to_string()
}

/// Says whose a request, a job or a rule is. Not escaped.
pub fn whose(project: &OsText, agent: &str, session: &str, subagent: Option<&str>) -> String {
    let (project, session) = (project_name(project), shorten_end(session, 40));
    let subagent = subagent.map(|name| format!("subagent {name}")).unwrap_or_default();
    let mut parts = vec![project.as_str(), agent, &subagent, &session];
    parts.retain(|part| !part.is_empty());
    parts.join(" · ")
}

/// Says on a server where a request or an entry comes from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MachineLabel {
    pub id: String,
    pub name: String,
    pub person: String,
}

impl MachineLabel {
    /// For a request of this machine's whose terms the server was not sent.
    pub fn withheld(&self) -> Failure {
        let cause = format!(
            "it holds a secret or is very large, so its content has stayed on {}",
            self.name
        );
        Failure::refusal(cause).hint("answer it there").code(Code::Forbidden)
    }
}
