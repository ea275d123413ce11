//! The user's browser, clipboard and graphical editor, which lie outside an agent's sandbox. byleave stands in for their
//! programs inside, and the launch does the one harmless thing that an agent wants of each.

use super::alone;
use crate::launch::find_program;
use crate::needs::{host_of, pairs};
use crate::rpc::lock;
use byleave_core::rule::is_localhost;
use byleave_core::text::base_name;
use byleave_core::{Context, Failure, Result};
use byleave_host::caller;
use byleave_host::os::confinement::STAND_INS;
use byleave_host::os::confinement::is_beside_agent;
use byleave_host::programs::output_of;
use byleave_host::relay::EventHandler;
use byleave_protocol::agent_socket::{self, Wish};
use byleave_supervisor::agent::{AgentSandbox, Needs};
use std::ffi::OsString;
use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

/// The second is what the `xdg-open` that npm packages bring along calls under Xfce.
const OPENERS: [&str; 2] = ["xdg-open", "exo-open"];
const CLIPBOARD_READERS: [&str; 2] = ["wl-paste", "xclip"];
const EDITOR: &str = "byleave-editor";
const EDITOR_VARIABLES: [&str; 2] = ["VISUAL", "EDITOR"];
/// Any other runs in the sandbox, on the agent's terminal.
const GRAPHICAL_EDITORS: &[&str] = &[
    "code",
    "code-insiders",
    "codium",
    "cursor",
    "emacsclient",
    "gedit",
    "gnome-text-editor",
    "gvim",
    "idea",
    "kate",
    "mousepad",
    "subl",
    "windsurf",
    "zed",
    "zeditor",
];
const IMAGES: &[&str] = &["png", "jpg", "jpeg", "gif", "webp", "bmp"];
/// Ctrl+V and Alt+V, as terminals send them plainly, in kitty's encoding and in xterm's, and an empty paste.
const PASTE_KEYS: &[&str] = &[
    "\x16",
    "\x1bv",
    "\x1b[118;3u",
    "\x1b[118;5u",
    "\x1b[118;5:1u",
    "\x1b[118;69u",
    "\x1b[118;133u",
    "\x1b[27;5;118~",
    "\x1b[200~\x1b[201~",
];
/// For how long after a key the agent may act on it.
const AFTER_KEY: Duration = Duration::from_secs(5);

pub struct Desktop {
    sandbox: Arc<AgentSandbox>,
    last_key: Mutex<Option<Instant>>,
    last_paste: Mutex<Option<Instant>>,
}

/// Such a variable holds a command line, or a path that may have spaces in it.
fn words_of(line: &str) -> Option<Vec<String>> {
    if line.starts_with('/') && Path::new(line).is_file() {
        Some(vec![line.into()])
    } else {
        shlex::split(line)
    }
}

fn users_browser() -> Option<Vec<String>> {
    let chosen =
        caller::text_variable("BROWSER").and_then(|list| words_of(list.split(':').next()?));
    chosen
        .filter(|words| !words.is_empty())
        .or_else(|| find_program(Path::new(OPENERS[0])).map(|_| vec![OPENERS[0].into()]))
}

fn graphical_editor() -> Option<Vec<String>> {
    let line = EDITOR_VARIABLES
        .into_iter()
        .filter_map(caller::text_variable)
        .find(|line| !line.is_empty())?;
    let words = words_of(&line)?;
    let wants_terminal = words.iter().any(|word| ["-t", "-nw", "--tty"].contains(&word.as_str()));
    (GRAPHICAL_EDITORS.contains(&base_name(words.first()?)) && !wants_terminal).then_some(words)
}

/// Stands in only for what the user has, so that the agent finds the same as on the host.
pub fn offer(needs: &mut Needs, stand_ins: &mut Vec<String>) {
    if users_browser().is_some() {
        stand_ins.extend(OPENERS.map(String::from));
        needs.env.extend(pairs(&[
            ("BROWSER", &format!("{STAND_INS}/{}", OPENERS[0])),
            ("XDG_CURRENT_DESKTOP", "XFCE"),
        ]));
    }
    stand_ins.extend(
        CLIPBOARD_READERS
            .into_iter()
            .filter(|name| find_program(Path::new(name)).is_some())
            .map(String::from),
    );
    if graphical_editor().is_some() {
        stand_ins.push(EDITOR.into());
        needs
            .env
            .extend(EDITOR_VARIABLES.map(|name| (name.into(), format!("{STAND_INS}/{EDITOR}"))));
    }
}

pub fn run_stand_in(arguments: &[OsString]) -> Option<Result<u8>> {
    let name = Path::new(arguments.first()?).file_name()?.to_str()?;
    if !(OPENERS.contains(&name) || CLIPBOARD_READERS.contains(&name) || name == EDITOR)
        || !is_beside_agent()
    {
        return None;
    }
    let words =
        Vec::from_iter(arguments[1..].iter().map(|word| word.to_string_lossy().into_owned()));
    let last = words.last().cloned().unwrap_or_default();
    let done = if OPENERS.contains(&name) {
        agent_socket::ask(Wish::OpenInBrowser(last), &[]).map(drop)
    } else if name == EDITOR {
        let text = crate::settings::read(Path::new(&last)).map(Option::unwrap_or_default);
        let edited = text.and_then(|text| agent_socket::ask(Wish::Edit(text), &[]));
        edited.and_then(|edited| std::fs::write(&last, edited).doing(format_args!("write {last}")))
    } else {
        paste(&words)
    };
    Some(done.map(|()| 0))
}

fn paste(words: &[String]) -> Result<()> {
    let lists_types =
        words.iter().any(|word| ["TARGETS", "-l", "--list-types"].contains(&word.as_str()));
    let kind =
        words.iter().find_map(|word| word.find("image/").map(|start| word[start..].to_owned()));
    if !lists_types && kind.is_none() {
        return Err(Failure::refusal(
            "in its sandbox, an agent gets only images from the clipboard",
        )
        .hint("copy and paste text with your terminal's keys"));
    }
    byleave_host::terminal::write(&agent_socket::ask(Wish::ClipboardImage(kind), &[])?)
        .doing("pass the image on")
}

impl Desktop {
    pub fn new(sandbox: &Arc<AgentSandbox>) -> Arc<Self> {
        Arc::new(Self {
            sandbox: Arc::clone(sandbox),
            last_key: Mutex::default(),
            last_paste: Mutex::default(),
        })
    }

    /// An address can carry data out, so its host has to be one that the agent may connect to.
    pub fn open_in_browser(&self, address: &str) -> Result<()> {
        let url = url::Url::parse(address).ok().filter(|url| url.scheme().starts_with("http"));
        let (url, (host, port)) = url.zip(host_of(address)).ok_or_else(|| {
            Failure::refusal("in its sandbox, an agent can open only web addresses")
        })?;
        // That holds for a page of its own too, which could lead the browser anywhere.
        self.sandbox.admit(&host, port)?;
        // The browser may be back before the agent's listening has been noticed.
        let callbacks =
            url.query_pairs().filter_map(|(_, value)| host_of(&value)).chain([(host, port)]);
        for (_, port) in
            callbacks.filter(|(host, port)| is_localhost(host) && self.sandbox.listens_on(*port))
        {
            self.sandbox.open_port(port);
        }
        let mut words = users_browser().ok_or("there is none").doing("start a browser")?;
        words.retain(|word| word != "%s");
        words.push(url.into());
        let mut command = alone::on_host(&self.sandbox.programs(), &words);
        let mut browser = command
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .doing("start a browser")?;
        std::thread::Builder::new().spawn(move || browser.wait()).map(drop).doing("start a thread")
    }

    pub fn clipboard_image(&self, kind: Option<&str>) -> Result<Vec<u8>> {
        if lock(&self.last_paste).is_none_or(|time| time.elapsed() > AFTER_KEY) {
            return Err(Failure::refusal(
                "an agent can read the clipboard only after you have pressed Ctrl+V",
            ));
        }
        let is_image =
            |kind: &str| kind.strip_prefix("image/").is_some_and(|it| IMAGES.contains(&it));
        if !kind.is_none_or(is_image) {
            return Err(Failure::refusal("an agent gets only images from the clipboard"));
        }
        let is_wayland = caller::variable("WAYLAND_DISPLAY").is_some()
            && find_program(Path::new("wl-paste")).is_some();
        let words = match kind {
            None if is_wayland => vec!["wl-paste", "--list-types"],
            Some(kind) if is_wayland => vec!["wl-paste", "--no-newline", "--type", kind],
            _ => vec!["xclip", "-selection", "clipboard", "-t", kind.unwrap_or("TARGETS"), "-o"],
        };
        let output = output_of(&mut alone::on_host(&self.sandbox.programs(), &words), b"")?;
        let types = || {
            String::from_utf8_lossy(&output)
                .lines()
                .filter(|it| is_image(it))
                .flat_map(|it| [it, "\n"])
                .collect::<String>()
        };
        Ok(if kind.is_none() { types().into() } else { output })
    }

    /// The editor gets a copy, so that it opens nothing of the agent's choosing.
    pub fn edit(&self, text: &str) -> Result<Vec<u8>> {
        if lock(&self.last_key).take().is_none_or(|time| time.elapsed() > AFTER_KEY) {
            return Err(Failure::refusal(
                "an agent can open your editor only after you have pressed a key",
            ));
        }
        let programs = self.sandbox.programs();
        let directory = programs.temporary_directory()?;
        let copy = directory.path().join("text.md");
        std::fs::write(&copy, text).doing("write a copy for the editor")?;
        let words = graphical_editor().ok_or("there is none").doing("start your editor")?;
        output_of(alone::on_host(&programs, &words).arg(&copy), b"")?;
        std::fs::read(&copy).doing("read what you have written")
    }

    fn notice(&self, typed: &[u8]) {
        let text = String::from_utf8_lossy(typed);
        if is_key(&text) {
            *lock(&self.last_key) = Some(Instant::now());
        }
        if PASTE_KEYS.iter().any(|key| text.starts_with(key)) {
            *lock(&self.last_paste) = Some(Instant::now());
        }
        for image in images_named_in(&text) {
            self.sandbox
                .give(&image)
                .unwrap_or_else(|failure| self.sandbox.note(&failure.to_string()));
        }
    }
}

/// As opposed to the terminal's reply to a query, which the agent can have at any time.
fn is_key(typed: &str) -> bool {
    let Some(sequence) = typed.strip_prefix('\x1b') else { return true };
    let numbers = sequence.strip_prefix('[').and_then(|rest| rest.strip_suffix(['u', '~']));
    numbers.is_some_and(|numbers| numbers.chars().all(|c| c.is_ascii_digit() || ";:".contains(c)))
}

/// A terminal pastes the path of a file that is dropped on it, with quotes, with escapes, plainly or as an address.
fn images_named_in(typed: &str) -> Vec<PathBuf> {
    if !typed.contains('/') || typed.len() > 16 << 10 {
        return Vec::new();
    }
    let text = typed.replace("\x1b[200~", "").replace("\x1b[201~", "");
    let words = shlex::split(&text)
        .unwrap_or_default()
        .into_iter()
        .chain(text.lines().map(|line| line.trim().to_owned()));
    let paths = words.map(|word| {
        url::Url::parse(&word).ok().and_then(|url| url.to_file_path().ok()).unwrap_or(word.into())
    });
    let is_image = |path: &PathBuf| {
        path.extension().is_some_and(|it| IMAGES.iter().any(|kind| it.eq_ignore_ascii_case(kind)))
    };
    // A link could be a command's work.
    paths
        .filter(|path| {
            is_image(path) && path.is_file() && byleave_host::path::resolve(path) == *path
        })
        .collect()
}

/// Sees what is typed to the agent, after `next` has taken its own keys.
pub struct Keys<H> {
    desktop: Arc<Desktop>,
    next: H,
}

impl<H> Keys<H> {
    pub(super) fn new(desktop: &Arc<Desktop>, next: H) -> Self {
        Self { desktop: Arc::clone(desktop), next }
    }
}

impl EventHandler for Keys<&mut dyn EventHandler> {
    fn watched(&self) -> Vec<BorrowedFd<'_>> {
        self.next.watched()
    }

    fn timeout(&self) -> Option<Duration> {
        self.next.timeout()
    }

    fn step(&mut self, ready: &[bool], typed: &mut Vec<u8>) {
        self.next.step(ready, typed);
    }

    fn input(&mut self, bytes: &[u8], typed: &mut Vec<u8>) {
        let before = typed.len();
        self.next.input(bytes, typed);
        if let Some(new @ [_, ..]) = typed.get(before..) {
            self.desktop.notice(new);
        }
    }

    fn output(&mut self, bytes: &[u8]) {
        self.next.output(bytes);
    }

    fn resized(&mut self) {
        self.next.resized();
    }

    fn release(&mut self) {
        self.next.release();
    }
}
