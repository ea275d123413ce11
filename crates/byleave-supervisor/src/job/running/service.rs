//! What a job does once its command has left something running, and the ports that it listens on.

use super::RunningJob;
use crate::job::advice;
use crate::job::ending::Ending;
use crate::job::stop_pipe::StopPipe;
use crate::job::stored_output::StoredOutput;
use crate::ports::Opening;
use byleave_assess::secret_values::SecretValues;
use byleave_core::checkpoint::Turn;
use byleave_core::text::shorten;
use byleave_core::{Result, Timestamp};
use byleave_host::wait;
use byleave_protocol::call::{DescribeJob, ShowSession};
use rustix::event::{PollFd, PollFlags};
use std::time::Duration;

/// How long an asker gets to show the last of what its command has printed on its terminal.
const TIME_TO_LEAVE: Duration = Duration::from_secs(2);

impl RunningJob<'_> {
    /// Answers the asker, and stays with what the command has left running. If the command has failed, the job ends
    /// with its status.
    pub(super) fn serve(mut self, status: u8) {
        let mut output = StoredOutput::default();
        let pipes = self.prepared.output.take_pipes();
        let has_terminal =
            self.request.options.terminal.is_some_and(|it| it.streams.contains(&true));
        let diverts_output = has_terminal || !pipes.is_empty();
        for (pipe, secrets) in pipes {
            output.add_source(pipe, secrets);
        }
        if let Ok((reader, writer)) = std::io::pipe()
            && rustix::io::ioctl_fionbio(&writer, true).is_ok()
        {
            output.add_source(reader.into(), SecretValues::default());
            let command = shorten(&self.grant.action.summary(), 80);
            let label =
                format!("about job {}, which `{command}` has left running", self.lease.held.job);
            self.notices.become_service(writer, label, &self.supervisor.service_notes);
        }
        self.stored_output = Some(output);
        self.describe();
        if let Some(guard) = &self.guard {
            let (job, summary) =
                (&self.lease.held.job, format!("the service of {}", self.grant.action.summary()));
            guard.begin_turn(Turn::named(&self.grant.session.id, job, summary, Timestamp::now()));
        }
        let mut notes = self.check_protected_files();
        notes.extend(self.advice(status));
        let terminal = self.prepared.program.terminal.take();
        if diverts_output {
            let job = &self.lease.held.job;
            notes.push(format!(
                "what the command left running is job {job}, until the session ends; \
                 the user finds its further output with `byleave jobs logs {job}`"
            ));
        }
        notes.extend(self.offer_stop_pipe());
        self.answer(status, false, notes);
        if let Some((terminal, output)) = terminal.zip(self.stored_output.as_mut()) {
            let mut left = [PollFd::new(&**self.request.asker, PollFlags::empty())];
            let _ = wait::for_events(&mut left, Some(TIME_TO_LEAVE));
            output.add_source(terminal, SecretValues::default());
        }

        let ending = self.watch();
        let mut notes = Vec::from_iter(self.note_on(&ending));
        notes.extend(self.put_in_order());
        notes.extend(
            self.unwritten.as_deref().filter(|_| ending.status() != 0).map(advice::on_unwritten),
        );
        if let Some(output) = &mut self.stored_output {
            output.finish(&notes, self.lease, self.client);
        }
        let has_failed = status != 0 && matches!(ending, Ending::Exited { .. });
        self.finish(if has_failed { status } else { ending.status() });
    }

    /// Returns what to say of it.
    fn offer_stop_pipe(&mut self) -> Option<String> {
        let profile = self.grant.action.profile().filter(|profile| profile.is_widened())?;
        let pipe = StopPipe::new(profile.scratch.as_ref()?, &self.lease.held.job).ok()?;
        Some(format!(
            "what the command left running has more rights than other commands, so `ps` and `kill` do not reach it; \
             `echo > /tmp/{}` ends it",
            self.stop_pipe.insert(pipe).name
        ))
    }

    /// Opens the new ones that the policy names.
    pub(super) fn note_ports(&mut self, ports: Vec<u16>) {
        let new = Vec::from_iter(ports.iter().copied().filter(|it| !self.listening.contains(it)));
        self.listening = ports;
        if new.is_empty() || self.grant.action.language().is_some() || self.grant.session.ephemeral
        {
            return;
        }
        let open = || -> Result<()> {
            let session = ShowSession { session: self.grant.session.id.clone() };
            let wanted = self.lease.retry(self.client, &session)?.settings.ports;
            for port in new.iter().filter(|port| wanted.contains(port)) {
                self.supervisor.ports.open(*port, None, Opening::Kept)?;
            }
            Ok(())
        };
        if let Err(failure) = open() {
            self.notices.note(&format!("cannot open the ports that the policy names: {failure}"));
        }
    }

    /// Tells the broker what has changed. What it cannot be told now, it is with the next change.
    pub(super) fn describe(&mut self) {
        let ports = self.listening.iter().map(|port| self.supervisor.ports.describe(*port));
        let description = (self.stored_output.is_some(), ports.collect());
        if description != self.described {
            let (job, token) = (self.lease.held.job.clone(), self.lease.held.token);
            self.described = description.clone();
            let (service, ports) = description;
            let _ = self.lease.retry(self.client, &DescribeJob { job, token, service, ports });
        }
    }
}
