//! What the agents' lists of needs are made with.

use crate::launch::Launch;
use crate::project::Project;
use byleave_host::caller;
use std::path::{Path, PathBuf};

/// The providers that an agent with no maker's model may use: the variables that hold their keys, and their hosts.
const PROVIDERS: &[(&[&str], &[&str])] = &[
    (
        &["ANTHROPIC_*"],
        &["api.anthropic.com", "console.anthropic.com", "platform.claude.com", "claude.ai"],
    ),
    (&["OPENAI_*"], &["api.openai.com", "auth.openai.com", "chatgpt.com"]),
    (&["GEMINI_API_KEY", "GOOGLE_GENERATIVE_AI_API_KEY"], &["generativelanguage.googleapis.com"]),
    (&["OPENROUTER_*"], &["openrouter.ai"]),
    (&["XAI_API_KEY"], &["api.x.ai"]),
    (&["GROQ_API_KEY"], &["api.groq.com"]),
    (&["MISTRAL_API_KEY"], &["api.mistral.ai"]),
    (&["DEEPSEEK_API_KEY"], &["api.deepseek.com"]),
    (&["CEREBRAS_API_KEY"], &["api.cerebras.ai"]),
    (&["FIREWORKS_API_KEY"], &["api.fireworks.ai"]),
    (&["TOGETHER_API_KEY"], &["api.together.xyz"]),
    (&["MOONSHOT_API_KEY", "KIMI_API_KEY"], &["api.moonshot.ai", "api.kimi.com"]),
    (&["ZAI_API_KEY", "ZHIPU_API_KEY"], &["api.z.ai"]),
    (&["MINIMAX_API_KEY"], &["api.minimax.io"]),
    (&["DASHSCOPE_API_KEY"], &["dashscope.aliyuncs.com", "dashscope-intl.aliyuncs.com"]),
    (&["AI_GATEWAY_API_KEY"], &["ai-gateway.vercel.sh"]),
    (&["OPENCODE_API_KEY"], &["opencode.ai"]),
    (&["AZURE_API_KEY", "AZURE_OPENAI_*", "OLLAMA_*"], &[]),
    (&[], &["api.githubcopilot.com", "api.*.githubcopilot.com"]),
];
/// In an agent's directory, a file with such a name is most likely what a hook or a status line runs.
const SCRIPTS: &[&str] =
    &["*.sh", "*.bash", "*.zsh", "*.py", "*.js", "*.mjs", "*.cjs", "*.ts", "*.rb", "*.pl"];

pub fn owned(texts: &[&str]) -> Vec<String> {
    texts.iter().map(|text| (*text).to_owned()).collect()
}

pub fn pairs(variables: &[(&str, &str)]) -> Vec<(String, String)> {
    variables.iter().map(|(name, value)| ((*name).to_owned(), (*value).to_owned())).collect()
}

pub fn https(hosts: &[&str]) -> Vec<(String, u16)> {
    hosts.iter().map(|host| ((*host).to_owned(), 443)).collect()
}

pub fn host_of(address: &str) -> Option<(String, u16)> {
    let url = url::Url::parse(address)
        .ok()
        .filter(|url| ["http", "https", "ws", "wss"].contains(&url.scheme()))?;
    Some((url.host_str()?.to_owned(), url.port_or_known_default()?))
}

/// The port of an editor on this machine, as a variable names it.
pub fn editor_in(variable: &str) -> Option<(String, u16)> {
    Some(("localhost".into(), caller::text_variable(variable)?.parse().ok()?))
}

pub fn providers_hosts() -> Vec<(String, u16)> {
    PROVIDERS.iter().flat_map(|(_, hosts)| https(hosts)).collect()
}

pub fn providers_variables() -> Vec<String> {
    PROVIDERS.iter().flat_map(|(variables, _)| owned(variables)).collect()
}

pub fn within(directory: &Path, names: &[&str]) -> Vec<PathBuf> {
    names.iter().map(|name| directory.join(name)).collect()
}

/// The patterns for the scripts at any depth of a directory.
pub fn scripts_in(directory: &Path) -> Vec<PathBuf> {
    within(directory, SCRIPTS)
}

/// The directory that a variable names, or else its usual place in the home.
pub fn directory_in(variable: &str, home: &Path, usual: &str) -> PathBuf {
    let chosen = caller::variable(variable).map(PathBuf::from).filter(|it| it.is_absolute());
    chosen.unwrap_or_else(|| home.join(usual))
}

/// These files in each directory above the workspace, where agents look for instructions too.
pub fn above_workspace(project: &Project, names: &[&str]) -> Vec<PathBuf> {
    project.workspace.ancestors().skip(1).flat_map(|above| within(above, names)).collect()
}

/// The files that a file of instructions takes in with `@PATH`. The agent must not be able to change it unasked.
pub fn imports_of(file: &Path, home: &Path) -> Vec<PathBuf> {
    let text = crate::settings::read(file).ok().flatten().unwrap_or_default();
    let paths = text.split_whitespace().filter_map(|word| word.strip_prefix('@'));
    let locate = |path: &str| {
        path.strip_prefix("~/").map_or_else(|| file.with_file_name(path), |it| home.join(it))
    };
    paths.map(locate).filter(|path| path.is_file()).collect()
}

/// The sign-in that Google's libraries look for.
pub fn google_cloud_sign_in(home: &Path) -> PathBuf {
    let usual = || {
        directory_in("CLOUDSDK_CONFIG", home, ".config/gcloud")
            .join("application_default_credentials.json")
    };
    caller::variable("GOOGLE_APPLICATION_CREDENTIALS").map_or_else(usual, PathBuf::from)
}

/// For a directory of the agent's whose content could run on the host, and that it changes too often to ask. In the
/// sandbox it has a lasting one of byleave's there.
pub fn kept_apart(launch: &Launch, directory: PathBuf) -> (PathBuf, PathBuf) {
    let agents = launch.hook.home.cache.join("agents").join(launch.hook.agent);
    let source = agents.join("apart").join(directory.file_name().unwrap_or_default());
    (directory, source)
}
