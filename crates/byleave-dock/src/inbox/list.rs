//! The inbox's list. The selection is an id, so it stays on its item however the list changes.

use crate::feed::Feed;
use crate::theme;
use byleave_core::Timestamp;
use byleave_core::action::Confinement;
use byleave_core::display::time_left;
use byleave_core::id::{JobId, RequestId, SessionId};
use byleave_core::job::{Job, JobState, Port};
use byleave_core::mode::Mode;
use byleave_core::request::{ClaimState, Request};
use byleave_core::session::Session;
use byleave_core::text::{escape, shorten};
use byleave_protocol::call::Inbox;
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::{Line, Span};
use unicode_width::UnicodeWidthStr;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Item {
    Request(RequestId),
    Session(SessionId),
    Job(JobId),
    /// A port on which that job listens, by its number in the sandbox.
    Port(JobId, u16),
}

impl Item {
    pub fn request(request: &Request) -> Self {
        Self::Request(request.id.clone())
    }
}

#[derive(Default)]
pub struct List {
    pub selected: Option<Item>,
    top: usize,
    /// What each row of the screen last showed.
    shown: Vec<Option<Item>>,
}

struct ListRow {
    item: Option<Item>,
    label: String,
    text: String,
    style: Style,
}

/// What stands before a command that runs in this way, and the style of its row.
fn marking(confinement: Option<Confinement>) -> (&'static str, Style) {
    match confinement {
        Some(Confinement::Host) => ("HOST ", theme::DANGER),
        _ => ("", theme::PLAIN),
    }
}

impl ListRow {
    fn heading(name: &str) -> Self {
        Self { item: None, label: name.into(), text: String::new(), style: theme::ACCENT.bold() }
    }

    fn request(request: &Request, state: &str) -> Self {
        let (host, style) = marking(request.confinement);
        Self {
            item: Some(Item::request(request)),
            label: format!("{:<7}{state:<12}", request.agent),
            text: format!("{host}{}", request.summary),
            style,
        }
    }

    fn waiting(request: &Request, clock: Timestamp) -> Self {
        Self::request(request, &format!("{} left", time_left(request.expires_at, clock)))
    }

    fn settled(request: &Request) -> Self {
        if request.claim == Some(ClaimState::Refused) {
            Self { style: theme::STRONG, ..Self::request(request, "not run") }
        } else {
            let state = request.state.name().replace('_', " ");
            Self { style: theme::QUIET, ..Self::request(request, &state) }
        }
    }

    fn session(session: &Session) -> Self {
        let mut text = format!("{} ({})", session.workspace, shorten(&session.name, 14));
        for remark in session.remarks() {
            text += &format!(", {remark}");
        }
        Self {
            item: Some(Item::Session(session.id.clone())),
            label: format!("{:<7}{:<12}", session.agent, session.mode),
            text,
            style: if session.mode == Mode::FullAccess { theme::DANGER } else { theme::PLAIN },
        }
    }

    fn job(job: &Job, inbox: &Inbox) -> Self {
        let (host, style) = marking(Some(job.confinement));
        let session = inbox.sessions.iter().find(|session| session.id == job.session);
        let agent = session.map_or("", |session| &session.agent);
        let state = if job.service && job.state == JobState::Running {
            "service"
        } else {
            job.state.name()
        };
        Self {
            item: Some(Item::Job(job.id.clone())),
            label: format!("{agent:<7}{state:<12}"),
            text: format!("{host}{}", job.summary),
            style,
        }
    }

    fn port(job: &Job, port: Port) -> Self {
        let (text, style) = match port.opened_as {
            Some(opened) => (format!("http://localhost:{opened}"), theme::ACCENT),
            None => ("not open".to_owned(), theme::PLAIN),
        };
        Self {
            item: Some(Item::Port(job.id.clone(), port.number)),
            label: format!("{:<7}port {:<7}", "", port.number),
            text,
            style,
        }
    }

    fn is_selected(&self, selected: Option<&Item>) -> bool {
        self.item.is_some() && self.item.as_ref() == selected
    }

    fn line(&self, selected: Option<&Item>, width: usize) -> Line<'static> {
        let (pointer, style) = if self.is_selected(selected) {
            ('›', self.style.reversed())
        } else {
            (' ', self.style)
        };
        let start = match self.item {
            Some(_) => format!(" {pointer} {} ", escape(&self.label)),
            None => format!(" {}", self.label),
        };
        let room = width.saturating_sub(start.width() + 1);
        let whole = escape(&self.text);
        // A character can be two columns wide.
        let mut shortened = (0..=room).rev().map(|limit| shorten(&whole, limit));
        let text = shortened.find(|text| text.width() <= room).unwrap_or_default();
        Line::styled(format!("{start}{text} "), style)
    }
}

fn rows(inbox: &Inbox, clock: Timestamp) -> Vec<ListRow> {
    let mut running = Vec::new();
    for job in &inbox.jobs {
        running.push(ListRow::job(job, inbox));
        running.extend(job.ports.iter().map(|port| ListRow::port(job, *port)));
    }
    let sections: [(&str, Vec<ListRow>); 4] = [
        ("Waiting", inbox.waiting.iter().map(|request| ListRow::waiting(request, clock)).collect()),
        ("Sessions", inbox.sessions.iter().map(ListRow::session).collect()),
        ("Running", running),
        ("History", inbox.settled.iter().map(ListRow::settled).collect()),
    ];
    let mut rows = Vec::new();
    for (name, section) in sections {
        if !section.is_empty() {
            rows.push(ListRow::heading(name));
            rows.extend(section);
        }
    }
    rows
}

fn items(inbox: &Inbox) -> Vec<Item> {
    rows(inbox, Timestamp::UNIX_EPOCH).into_iter().filter_map(|row| row.item).collect()
}

/// The request that stands below this one, or would if this one still waited.
fn waiting_after<'i>(inbox: &'i Inbox, request: &Request) -> Option<&'i Request> {
    match inbox.waiting.iter().position(|waiting| waiting.id == request.id) {
        Some(index) => inbox.waiting.get(index + 1),
        None => inbox.waiting.iter().find(|waiting| waiting.created_at >= request.created_at),
    }
}

impl List {
    /// With nothing selected, takes the oldest request. Whatever has gone stays selected, or a key that was meant for
    /// it would answer another request.
    pub fn follow(&mut self, inbox: &Inbox) {
        if self.selected.is_none() {
            self.selected = inbox.waiting.first().map(Item::request);
        }
    }

    /// Moves to the request below one that was answered. Below the last there is none, so the selection stays.
    pub fn move_past(&mut self, inbox: &Inbox, answered: &Request) {
        if let Some(next) = waiting_after(inbox, answered) {
            self.selected = Some(Item::request(next));
        } else if inbox.waiting.is_empty() {
            self.selected = None;
        }
    }

    pub fn selected_request<'i>(&self, inbox: &'i Inbox) -> Option<&'i Request> {
        let Some(Item::Request(id)) = &self.selected else { return None };
        inbox.waiting.iter().chain(&inbox.settled).find(|request| request.id == *id)
    }

    /// The job that is selected, or whose port is.
    pub fn selected_job<'i>(&self, inbox: &'i Inbox) -> Option<&'i Job> {
        let Some(Item::Job(id) | Item::Port(id, _)) = &self.selected else { return None };
        inbox.jobs.iter().find(|job| job.id == *id)
    }

    /// The port that is selected, or else the selected job's only one.
    pub fn selected_port<'i>(&self, inbox: &'i Inbox) -> Option<(&'i Job, Port)> {
        let job = self.selected_job(inbox)?;
        let port = match (&self.selected, job.ports.as_slice()) {
            (Some(Item::Port(_, number)), ports) => {
                ports.iter().find(|port| port.number == *number)?
            }
            (_, [only]) => only,
            _ => return None,
        };
        Some((job, *port))
    }

    pub fn step(&mut self, inbox: &Inbox, by: isize) {
        let items = items(inbox);
        let index = items
            .iter()
            .position(|item| Some(item) == self.selected.as_ref())
            .map_or(0, |index| index.saturating_add_signed(by));
        self.selected = items.get(index).or(items.last()).cloned();
    }

    /// Goes round at the end.
    pub fn next_request(&mut self, inbox: &Inbox) {
        let after = self.selected_request(inbox).and_then(|request| waiting_after(inbox, request));
        if let Some(next) = after.or(inbox.waiting.first()) {
            self.selected = Some(Item::request(next));
        }
    }

    pub fn click(&mut self, row: u16) {
        if let Some(Some(item)) = self.shown.get(usize::from(row)) {
            self.selected = Some(item.clone());
        }
    }

    /// Scrolls as little as it takes to show the selected row and the one above it.
    fn scroll(&mut self, rows: &[ListRow], room: usize) {
        if let Some(index) = rows.iter().position(|row| row.is_selected(self.selected.as_ref())) {
            self.top = self.top.min(index.saturating_sub(1)).max((index + 1).saturating_sub(room));
        }
        self.top = self.top.min(rows.len().saturating_sub(room));
    }

    pub fn draw(&mut self, feed: &Feed, area: Rect, buffer: &mut Buffer, clock: Timestamp) {
        let rows = rows(&feed.inbox, clock);
        let room = usize::from(area.height).saturating_sub(1);
        self.scroll(&rows, room);

        let status = match feed.inbox.waiting.len() {
            _ if feed.source().is_none() => {
                Span::styled("the broker is not running", theme::DANGER)
            }
            0 => Span::styled("nothing is waiting", theme::QUIET),
            count => Span::styled(format!(" {count} waiting "), theme::SELECTED),
        };
        let mut header = Line::from(vec![Span::styled(" byleave  ", theme::STRONG), status]);
        for (arrow, count) in [('↑', self.top), ('↓', rows.len().saturating_sub(self.top + room))]
        {
            if count > 0 {
                header.push_span(Span::styled(format!("  {arrow} {count} more"), theme::QUIET));
            }
        }
        let mut lines = vec![header];
        self.shown = vec![None];
        if rows.is_empty() {
            lines.push(Line::styled(" Start an agent: byleave run -- claude", theme::QUIET));
        }
        for row in rows.into_iter().skip(self.top).take(room) {
            lines.push(row.line(self.selected.as_ref(), area.width.into()));
            self.shown.push(row.item);
        }
        for (row, line) in area.rows().zip(&lines) {
            buffer.set_line(0, row.y, line, row.width);
        }
    }
}
