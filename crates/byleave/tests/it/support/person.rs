//! Someone who answers each request of a command as it comes.

use super::{Done, Running, World, text, until};
use serde_json::Value;
use std::time::Duration;

impl World {
    /// Gives each request to `answer` until the command ends, and returns them all.
    #[track_caller]
    pub fn attend(
        &self,
        mut running: Running,
        mut answer: impl FnMut(&Value),
    ) -> (Vec<Value>, Done) {
        let mut requests = Vec::new();
        until(
            || format!("the command to end:\n{}", self.run("log").out),
            || {
                for request in self.list("pending") {
                    answer(&request);
                    requests.push(request);
                }
                // Each look starts a process, which would take the processor from the command.
                std::thread::sleep(Duration::from_millis(50));
                running.has_ended().then_some(())
            },
        );
        (requests, running.done())
    }

    /// Runs a script that has to succeed, allows each of its requests once, and returns them with its output.
    #[track_caller]
    pub fn allowing(&self, script: &str) -> (Vec<Value>, String) {
        let (requests, done) =
            self.attend(self.start_attended(script), |request| self.allow(request));
        (requests, done.ok())
    }

    #[track_caller]
    pub fn show(&self, request: &Value) -> String {
        self.run(&format!("show {}", text(&request["id"]))).ok()
    }
}

/// The same field of each record.
#[track_caller]
pub fn each<'a>(records: &'a [Value], field: &str) -> Vec<&'a str> {
    records.iter().map(|record| text(&record[field])).collect()
}
