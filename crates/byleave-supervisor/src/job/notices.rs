//! What byleave has to say about a running job.

use crate::gate::waiting_notice;
use crate::lock;
use byleave_core::request::Request;
use byleave_host::channel::Channel;
use byleave_host::terminal::as_note;
use byleave_protocol::supervisor::Update;
use std::io::{PipeWriter, Write};
use std::sync::{Arc, Mutex};

enum Audience {
    Asker(Arc<Channel>),
    /// A service's stored output.
    Output(PipeWriter),
}

pub struct Notices(Mutex<Audience>);

impl Notices {
    pub fn new(asker: &Arc<Channel>) -> Self {
        Self(Audience::Asker(Arc::clone(asker)).into())
    }

    /// The pipe must not block.
    pub fn send_to(&self, output: PipeWriter) {
        *lock(&self.0) = Audience::Output(output);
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
            Audience::Output(output) => {
                let _ = output.write_all(as_note(text).as_bytes());
                return;
            }
        };
        // An asker that has gone is noticed where its channel is read.
        let _ = asker.send(update);
    }
}
