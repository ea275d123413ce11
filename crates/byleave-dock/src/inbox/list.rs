//! The inbox's list. The selection is an id, so it stays on its item however the list changes.

use crate::theme;
use byleave_core::Timestamp;
use byleave_core::action::Confinement;
use byleave_core::display::time_left;
use byleave_core::mode::Mode;
use byleave_core::request::{ClaimState, Request};
use byleave_core::text::{escape, shorten};
use byleave_protocol::call::Inbox;
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::{Line, Span};
use unicode_width::UnicodeWidthStr;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Item {
    Request(String),
    Session(String),
    Job(String),
}

impl Item {
    pub fn request(request: &Request) -> Self {
        Self::Request(request.id.to_string())
    }
}

#[derive(Default)]
pub struct List {
    pub selected: Option<Item>,
    top: usize,
    /// What each row of the screen last showed.
    shown: Vec<Option<Item>>,
}

struct Row {
    item: Option<Item>,
    label: String,
    text: String,
    style: Style,
}

fn rows(inbox: &Inbox, clock: Timestamp) -> Vec<Row> {
    let on = |confinement| {
        if confinement == Some(Confinement::Host) {
            ("HOST ", theme::DANGER)
        } else {
            ("", theme::PLAIN)
        }
    };
    let request = |request: &Request, state: String, style: Option<Style>| {
        let (host, by_place) = on(request.confinement);
        Row {
            item: Some(Item::request(request)),
            label: format!("{:<7}{state:<12}", request.agent),
            text: format!("{host}{}", request.summary),
            style: style.unwrap_or(by_place),
        }
    };
    let waiting = inbox.waiting.iter().map(|waiting| {
        request(waiting, format!("{} left", time_left(waiting.expires_at, clock)), None)
    });
    let history = inbox.settled.iter().map(|settled| {
        if settled.claim == Some(ClaimState::Refused) {
            request(settled, "not run".into(), Some(theme::STRONG))
        } else {
            request(settled, settled.state.name().replace('_', " "), Some(theme::QUIET))
        }
    });
    let sessions = inbox.sessions.iter().map(|session| Row {
        item: Some(Item::Session(session.id.to_string())),
        label: format!("{:<7}{:<12}", session.agent, session.mode),
        text: format!(
            "{} ({}){}",
            session.workspace,
            shorten(&session.name, 14),
            session.provenance.description().map(|flags| format!(", {flags}")).unwrap_or_default()
        ),
        style: if session.mode == Mode::FullAccess { theme::DANGER } else { theme::PLAIN },
    });
    let jobs = inbox.jobs.iter().map(|job| {
        let (host, style) = on(Some(job.confinement));
        let agent = inbox
            .sessions
            .iter()
            .find(|session| session.id == job.session)
            .map_or("", |session| &session.agent);
        Row {
            item: Some(Item::Job(job.id.to_string())),
            label: format!("{agent:<7}{:<12}", job.state),
            text: format!("{host}{}", job.summary),
            style,
        }
    });
    let sections: [(&str, Vec<Row>); 4] = [
        ("Waiting", waiting.collect()),
        ("Sessions", sessions.collect()),
        ("Running", jobs.collect()),
        ("History", history.collect()),
    ];
    let heading = |name: &str| Row {
        item: None,
        label: name.into(),
        text: String::new(),
        style: theme::ACCENT.bold(),
    };
    sections
        .into_iter()
        .filter(|(_, rows)| !rows.is_empty())
        .flat_map(|(name, rows)| [heading(name)].into_iter().chain(rows))
        .collect()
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
        self.selected =
            self.shown.get(usize::from(row)).cloned().flatten().or(self.selected.take());
    }

    pub fn draw(
        &mut self,
        inbox: &Inbox,
        is_connected: bool,
        area: Rect,
        buffer: &mut Buffer,
        clock: Timestamp,
    ) {
        let status = match inbox.waiting.len() {
            _ if !is_connected => Span::styled("the broker is not running", theme::DANGER),
            0 => Span::styled("nothing is waiting", theme::QUIET),
            count => Span::styled(format!(" {count} waiting "), theme::SELECTED),
        };
        let mut lines = vec![Line::from(vec![Span::styled(" byleave  ", theme::STRONG), status])];
        let (rows, room) = (rows(inbox, clock), usize::from(area.height).saturating_sub(1));
        if let Some(index) =
            rows.iter().position(|row| row.item.is_some() && row.item == self.selected)
        {
            self.top = self.top.min(index.saturating_sub(1)).max((index + 1).saturating_sub(room));
        }
        self.top = self.top.min(rows.len().saturating_sub(room));
        let more = [('↑', self.top), ('↓', rows.len().saturating_sub(self.top + room))]
            .into_iter()
            .filter(|(_, count)| *count > 0);
        more.for_each(|(arrow, count)| {
            lines[0].push_span(Span::styled(format!("  {arrow} {count} more"), theme::QUIET))
        });
        self.shown = vec![None];
        lines.extend(
            rows.is_empty()
                .then(|| Line::styled(" Start an agent: byleave run -- claude", theme::QUIET)),
        );
        for row in rows.into_iter().skip(self.top).take(room) {
            let is_selected = row.item.is_some() && row.item == self.selected;
            let start = if row.item.is_none() {
                format!(" {}", row.label)
            } else {
                format!(" {} {} ", if is_selected { '›' } else { ' ' }, escape(&row.label))
            };
            let (text, room) =
                (escape(&row.text), usize::from(area.width).saturating_sub(start.width() + 1));
            let text = (0..=room)
                .rev()
                .map(|limit| shorten(&text, limit))
                .find(|text| text.width() <= room)
                .unwrap_or_default();
            lines.push(Line::styled(
                format!("{start}{text} "),
                if is_selected { row.style.reversed() } else { row.style },
            ));
            self.shown.push(row.item);
        }
        area.rows()
            .zip(&lines)
            .for_each(|(row, line)| _ = buffer.set_line(0, row.y, line, row.width));
    }
}
