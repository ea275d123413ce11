//! The inbox's list. The selection is an id, so it stays on its item however the list changes.

use super::arrangement::Arrangement;
use crate::feed::Feed;
use crate::theme;
use byleave_core::Timestamp;
use byleave_core::action::Confinement;
use byleave_core::display::time_left;
use byleave_core::id::{JobId, RequestId, SessionId};
use byleave_core::job::{Job, JobState, Port};
use byleave_core::label::whose;
use byleave_core::mode::Mode;
use byleave_core::request::{ClaimState, Request};
use byleave_core::session::{Session, SessionState};
use byleave_core::text::{escape, shorten, shorten_end};
use byleave_protocol::call::Inbox;
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::{Line, Span};
use unicode_width::UnicodeWidthStr;

const MIN_WIDTH_FOR_ONE_LINE: u16 = 100;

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
    pub arrangement: Arrangement,
    top: usize,
    /// What each row of the screen last showed.
    shown: Vec<Option<Item>>,
}

struct ListRow {
    item: Option<Item>,
    label: String,
    text: String,
    /// Its project, agent, session and subagent.
    whose: String,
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
        Self {
            item: None,
            label: name.into(),
            text: String::new(),
            whose: String::new(),
            style: theme::ACCENT.bold(),
        }
    }

    fn request(request: &Request, state: &str) -> Self {
        let (host, style) = marking(request.confinement);
        Self {
            item: Some(Item::request(request)),
            label: format!("{} {state:<11}", request.id),
            whose: request.whose(),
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

    fn session(session: &Session, state: Option<&SessionState>) -> Self {
        let text = [shorten_end(&session.title(), 40).as_str()]
            .into_iter()
            .chain(session.remarks())
            .collect::<Vec<_>>()
            .join(", ");
        Self {
            item: Some(Item::Session(session.id.clone())),
            label: format!("{:<8}{:<11}", state.map_or("", |state| state.name()), session.mode),
            text,
            whose: whose(&session.project, &session.agent, "", None),
            style: if session.mode == Mode::FullAccess { theme::DANGER } else { theme::PLAIN },
        }
    }

    fn job(job: &Job) -> Self {
        let (host, style) = marking(Some(job.confinement));
        let state = if job.service && job.state == JobState::Running {
            "service"
        } else {
            job.state.name()
        };
        Self {
            item: Some(Item::Job(job.id.clone())),
            label: format!("{state:<18}"),
            text: format!("{host}{}", job.summary),
            whose: job.whose(),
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
            label: format!("  port {:<11}", port.number),
            whose: String::new(),
            text,
            style,
        }
    }

    /// With whose it is on a line below. A session's row has little to say there, and keeps it.
    fn in_two_lines(mut self) -> Vec<Self> {
        if self.whose.is_empty() || matches!(self.item, Some(Item::Session(_))) {
            return vec![self];
        }
        let text = std::mem::take(&mut self.whose);
        vec![self, Self { text, style: theme::QUIET, ..Self::heading("    ") }]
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
            None => format!(" {}", escape(&self.label)),
        };
        let room = width.saturating_sub(start.width() + 1);
        // The action gets what it needs of the room, but for two fifths that are kept to say whose it is.
        let for_whose = room.saturating_sub(escape(&self.text).width() + 2).max(room * 2 / 5);
        let whose = fitted(&self.whose, for_whose, shorten_end);
        let for_text = room.saturating_sub(if whose.is_empty() { 0 } else { whose.width() + 2 });
        let text = fitted(&self.text, for_text, shorten);
        let gap = if whose.is_empty() { 0 } else { room - text.width() - whose.width() };
        Line::styled(format!("{start}{text}{:gap$}{whose} ", ""), style)
    }
}

/// Escaped, and cut to this many columns. A character can be two columns wide.
fn fitted(text: &str, room: usize, cut: fn(&str, usize) -> String) -> String {
    let whole = escape(text);
    let mut shortened = (0..=room).rev().map(|limit| cut(&whole, limit));
    shortened.find(|text| text.width() <= room).unwrap_or_default()
}

fn rows(inbox: &Inbox, arrangement: &Arrangement, clock: Timestamp) -> Vec<ListRow> {
    let mut rows = Vec::new();
    let mut add = |heading: &str, section: Vec<ListRow>| {
        if !section.is_empty() {
            rows.push(ListRow::heading(heading));
            rows.extend(section);
        }
    };
    let group = |request: &Request| arrangement.place(request).0;
    for alike in arrangement.arrange(&inbox.waiting).chunk_by(|one, next| group(one) == group(next))
    {
        let heading = group(alike[0]).map_or("Waiting".into(), |name| format!("Waiting: {name}"));
        add(&heading, alike.iter().map(|request| ListRow::waiting(request, clock)).collect());
    }
    let sessions = inbox.sessions.iter();
    add("Sessions", sessions.map(|it| ListRow::session(it, inbox.states.get(&it.id))).collect());
    let mut running = Vec::new();
    for job in &inbox.jobs {
        running.push(ListRow::job(job));
        running.extend(job.ports.iter().map(|port| ListRow::port(job, *port)));
    }
    add("Running", running);
    let settled = inbox.settled.iter().filter(|request| arrangement.shows(request));
    add("History", settled.map(ListRow::settled).collect());
    rows
}

impl List {
    fn first_waiting<'i>(&self, inbox: &'i Inbox) -> Option<&'i Request> {
        self.arrangement.arrange(&inbox.waiting).first().copied()
    }

    /// The request that stands below this one, or would if this one still waited.
    fn waiting_after<'i>(&self, inbox: &'i Inbox, request: &Request) -> Option<&'i Request> {
        let shown = self.arrangement.arrange(&inbox.waiting);
        let place = self.arrangement.place(request);
        match shown.iter().position(|waiting| waiting.id == request.id) {
            Some(index) => shown.get(index + 1).copied(),
            None => shown.into_iter().find(|waiting| self.arrangement.place(waiting) >= place),
        }
    }

    /// Takes the first request that a new filter shows, unless it shows the selected one.
    pub fn follow_filter(&mut self, inbox: &Inbox) {
        if !self.selected_request(inbox).is_some_and(|request| self.arrangement.shows(request)) {
            self.selected = self.first_waiting(inbox).map(Item::request);
        }
    }

    /// With nothing selected, takes the oldest request. Whatever has gone stays selected, or a key that was meant for
    /// it would answer another request.
    pub fn follow(&mut self, inbox: &Inbox) {
        if self.selected.is_none() {
            self.selected = self.first_waiting(inbox).map(Item::request);
        }
    }

    /// Moves to the request below one that was answered. Below the last there is none, so the selection stays.
    pub fn move_past(&mut self, inbox: &Inbox, answered: &Request) {
        if let Some(next) = self.waiting_after(inbox, answered) {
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
        let rows = rows(inbox, &self.arrangement, Timestamp::UNIX_EPOCH);
        let items = Vec::from_iter(rows.into_iter().filter_map(|row| row.item));
        let index = items
            .iter()
            .position(|item| Some(item) == self.selected.as_ref())
            .map_or(0, |index| index.saturating_add_signed(by));
        self.selected = items.get(index).or(items.last()).cloned();
    }

    /// Goes round at the end.
    pub fn next_request(&mut self, inbox: &Inbox) {
        let after =
            self.selected_request(inbox).and_then(|request| self.waiting_after(inbox, request));
        if let Some(next) = after.or(self.first_waiting(inbox)) {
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
        let mut rows = rows(&feed.inbox, &self.arrangement, clock);
        if area.width < MIN_WIDTH_FOR_ONE_LINE {
            rows = rows.into_iter().flat_map(ListRow::in_two_lines).collect();
        }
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
        let arranged = self.arrangement.description(&feed.inbox.waiting);
        if !arranged.is_empty() {
            header.push_span(Span::styled(format!("  {}", escape(&arranged)), theme::ACCENT));
        }
        for (arrow, count) in [('↑', self.top), ('↓', rows.len().saturating_sub(self.top + room))]
        {
            if count > 0 {
                header.push_span(Span::styled(format!("  {arrow} {count} more"), theme::QUIET));
            }
        }
        let mut lines = vec![header];
        self.shown = vec![None];
        if rows.is_empty() && self.arrangement.filter.is_empty() {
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
