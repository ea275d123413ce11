//! The processes on this machine that host agents or hold jobs, with descriptors that tell when they exit.

use crate::lock::lock;
use byleave_core::id::{JobId, LaunchId};
use byleave_core::job::Job;
use byleave_core::session::{Launch, Process};
use std::collections::HashMap;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex};

#[derive(Default)]
pub(crate) struct Processes(Mutex<Table>);

#[derive(Default)]
struct Table {
    launches: HashMap<LaunchId, (Launch, Arc<OwnedFd>)>,
    /// Each as it was when it was taken.
    jobs: HashMap<JobId, Job>,
    /// A holder stays until it exits, so that a supervisor's later jobs do not wake the reaper.
    holders: HashMap<Process, Arc<OwnedFd>>,
}

pub(crate) enum Watched {
    Launch(LaunchId),
    Holder(Process),
}

pub(crate) fn holder(job: &Job) -> Option<Process> {
    job.lease.as_ref().map(|lease| lease.holder)
}

impl Processes {
    pub fn add_launch(&self, launch: Launch, exit: Arc<OwnedFd>) {
        lock(&self.0).launches.insert(launch.id.clone(), (launch, exit));
    }

    pub fn remove_launch(&self, id: &LaunchId) {
        lock(&self.0).launches.remove(id);
    }

    pub fn launch(&self, id: &LaunchId) -> Option<Launch> {
        lock(&self.0).launches.get(id).map(|(launch, _)| launch.clone())
    }

    pub fn launch_of(&self, process: Process) -> Option<LaunchId> {
        let table = lock(&self.0);
        let found = table.launches.values().find(|(launch, _)| launch.process == process);
        found.map(|(launch, _)| launch.id.clone())
    }

    /// Returns whether the job's holder is new.
    pub fn hold(&self, job: Job, exit: Arc<OwnedFd>) -> bool {
        let Some(holder) = holder(&job) else { return false };
        let mut table = lock(&self.0);
        table.jobs.insert(job.id.clone(), job);
        table.holders.insert(holder, exit).is_none()
    }

    pub fn release(&self, job: &JobId) {
        lock(&self.0).jobs.remove(job);
    }

    /// Unless a job has been given to it meanwhile.
    pub fn remove_holder(&self, gone: Process) {
        let mut table = lock(&self.0);
        if !table.jobs.values().any(|job| holder(job) == Some(gone)) {
            table.holders.remove(&gone);
        }
    }

    pub fn holds(&self, is_meant: impl Fn(&Job) -> bool) -> bool {
        lock(&self.0).jobs.values().any(is_meant)
    }

    pub fn job(&self, id: &JobId) -> Option<Job> {
        lock(&self.0).jobs.get(id).cloned()
    }

    pub fn jobs(&self) -> Vec<Job> {
        lock(&self.0).jobs.values().cloned().collect()
    }

    /// Tells the holders of these jobs to kill them.
    pub fn cancel(&self, is_over: impl Fn(&Job) -> bool) {
        let table = lock(&self.0);
        for lease in table.jobs.values().filter(|job| is_over(job)).flat_map(|job| &job.lease) {
            if let Some(holder) = table.holders.get(&lease.holder) {
                byleave_sandbox::send_cancellation(holder, lease.token);
            }
        }
    }

    /// The processes whose descendants are agents or jobs.
    pub fn askers(&self) -> Vec<Process> {
        let table = lock(&self.0);
        let launches = table.launches.values().map(|(launch, _)| launch.process);
        launches.chain(table.jobs.values().filter_map(holder)).collect()
    }

    pub fn watched(&self) -> Vec<(Watched, Arc<OwnedFd>)> {
        let table = lock(&self.0);
        let holders =
            table.holders.iter().map(|(holder, exit)| (Watched::Holder(*holder), Arc::clone(exit)));
        let launches = table
            .launches
            .iter()
            .map(|(id, (_, exit))| (Watched::Launch(id.clone()), Arc::clone(exit)));
        holders.chain(launches).collect()
    }
}
