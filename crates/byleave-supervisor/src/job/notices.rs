//! What byleave has to say about a running job.

use crate::gate::waiting_notice;
use crate::lock;
use crate::service_notes::ServiceNotes;
use byleave_core::request::Request;
use byleave_host::channel::Channel;
use byleave_host::terminal::as_note;
use byleave_protocol::supervisor::Update;
use std::io::{PipeWriter, Write};
use std::sync::{Arc, Mutex};

enum Audience {
    Asker(Arc<Channel>),
    Service {
        /// Its stored output.
        output: PipeWriter,
        /// Says which service it is.
        label: String,
        for_next_command: Arc<ServiceNotes>,
    },
}

pub struct Notices(Mutex<Audience>);

impl Notices {
    pub fn new(asker: &Arc<Channel>) -> Self {
        Self(Audience::Asker(Arc::clone(asker)).into())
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
