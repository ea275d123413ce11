//! The supervisor's socket, and the agent's, which leads to it. The input's first byte says what the rest is.
//!
//! Messages are read and assessed here, and not carried out.

use byleave_host::channel::Channel;
use byleave_host::relay::Control;
use byleave_protocol::agent_socket::{Errand, Wish};
use byleave_protocol::supervisor::{Assignment, Task};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use std::ffi::OsString;
use std::io::Write;
use std::os::unix::net::UnixStream;

pub fn check(input: &[u8]) {
    let Some((kind, bytes)) = input.split_first() else { return };
    match kind {
        b'A' => {
            if let Some(Assignment { task, .. }) = receive::<Assignment>(bytes) {
                check_task(task);
            }
        }
        b'C' => _ = receive::<Control>(bytes),
        b'E' => {
            if let Some(Errand { wish: Wish::Task(task), .. }) = receive(bytes) {
                check_task(task);
            }
        }
        // The hook's arguments are on the first line, so that its input needs no escapes.
        b'H' => {
            let mut parts = bytes.splitn(2, |byte| *byte == b'\n');
            let line = String::from_utf8_lossy(parts.next().unwrap());
            let arguments = Vec::from_iter(line.split(' ').map(OsString::from));
            byleave_agents::fuzzing::check_hook(&arguments, parts.next().unwrap_or_default());
        }
        b'L' => byleave_agents::fuzzing::check_command_line(bytes),
        _ => check_framing(bytes),
    }
}

fn channel_with(bytes: &[u8]) -> Channel {
    let (mut sandbox, ours) = UnixStream::pair().unwrap();
    sandbox.write_all(bytes).unwrap();
    ours.into()
}

/// Each message that is received is the next one in the stream, whole.
fn check_framing(mut stream: &[u8]) {
    let channel = channel_with(stream);
    while let Ok(message) = channel.receive::<Value>() {
        let length = u32::from_ne_bytes(stream.split_off(..4).unwrap().try_into().unwrap());
        let json = stream.split_off(..length as usize).unwrap();
        assert_eq!(message, serde_json::from_slice::<Value>(json).unwrap());
    }
}

/// A launch judges a message and then writes it anew for the supervisor, which has to read the same.
fn receive<T: Serialize + DeserializeOwned>(json: &[u8]) -> Option<T> {
    let length = u32::try_from(json.len()).unwrap().to_ne_bytes();
    let message: T = channel_with(&[&length, json].concat()).receive().ok()?;
    let (launch, supervisor) = Channel::pair().unwrap();
    launch.send(&message).unwrap();
    let passed_on: T = supervisor.receive().unwrap();
    assert_eq!(
        serde_json::to_string(&passed_on).unwrap(),
        serde_json::to_string(&message).unwrap()
    );
    Some(message)
}

fn check_task(task: Task) {
    if let Task::Hook { arguments, input } = task {
        let arguments = Vec::from_iter(arguments.iter().map(|word| word.as_os_str().to_owned()));
        byleave_agents::fuzzing::check_hook(&arguments, input.get().as_bytes());
    }
}
