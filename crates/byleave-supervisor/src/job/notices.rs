//! What byleave has to say about a running job.

use crate::gate::waiting_notice;
use crate::lock;
use crate::service_notes::ServiceNotes;
use byleave_core::request::Request;
use byleave_host::channel::Channel;
use byleave_host::terminal::{self, as_note};
use byleave_protocol::supervisor::Update;
use std::io::{PipeWriter, Write};
use std::sync::{Arc, Mutex};

const MAX_KEPT: usize = 20;

enum Audience {
    Asker(Arc<Channel>),
    Service {
        /// Its stored output.
        output: PipeWriter,
        /// Says which service it is.
        label: String,
        for_next_command: Arc<ServiceNotes>,
    },
    /// An agent that has no screen of its own to spoil.
    StandardError,
    /// Kept until the agent can show them, or has ended.
    Later(Vec<String>),
}

pub struct Notices(Mutex<Audience>);

impl Notices {
    pub fn new(asker: &Arc<Channel>) -> Self {
        Self(Audience::Asker(Arc::clone(asker)).into())
    }

    pub fn for_agent(keeps_notes: bool) -> Self {
        Self(if keeps_notes { Audience::Later(Vec::new()) } else { Audience::StandardError }.into())
    }

    /// The notes that were kept for later.
    pub fn take_kept(&self) -> Vec<String> {
        match &mut *lock(&self.0) {
            Audience::Later(kept) => std::mem::take(kept),
            _ => Vec::new(),
        }
    }

    /// For when an agent has given the screen back.
    pub fn print_from_now_on(&self) {
        if let Audience::Later(kept) =
            std::mem::replace(&mut *lock(&self.0), Audience::StandardError)
        {
            kept.iter().for_each(terminal::note);
        }
    }

    /// The pipe must not block.
    pub fn become_service(&self, output: PipeWriter, label: String, notes: &Arc<ServiceNotes>) {
        *lock(&self.0) = Audience::Service { output, label, for_next_command: Arc::clone(notes) };
    }

    pub fn note(&self, text: &str) {
        self.tell(&Update::Note(text.to_owned()), text);
    }

    pub fn waiting(&self, request: &Request) {
        self.tell(&Update::Waiting(request.clone().into()), &waiting_notice(request));
    }

    fn tell(&self, update: &Update, text: &str) {
        let asker = match &mut *lock(&self.0) {
            Audience::Asker(asker) => Arc::clone(asker),
            Audience::StandardError => return terminal::note(text),
            Audience::Later(kept) => {
                if matches!(update, Update::Note(_)) && kept.len() < MAX_KEPT {
                    kept.push(text.to_owned());
                }
                return;
            }
            Audience::Service { output, label, for_next_command } => {
                if let Update::Note(note) = update {
                    for_next_command.add(format!("{label}: {note}"));
                }
                let _ = output.write_all(as_note(text).as_bytes());
                return;
            }
        };
        // An asker that has gone is noticed where its channel is read.
        let _ = asker.send(update);
    }
}
