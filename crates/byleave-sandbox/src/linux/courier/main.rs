//! The courier's own program. It has no C library, whose start would take most of its time.
#![no_std]
#![no_main]
#![deny(unsafe_code)]

#[expect(unsafe_code, reason = "the one module of this program that makes system calls")]
mod calls;
mod messages;

use calls::{Descriptor, Started};
use core::convert::Infallible;
use core::ffi::CStr;

/// An agent blocks a tool call whose hook exits with this, and it is a failure for a shell too.
const BLOCK: u8 = 2;
/// The status for a failure of byleave's own.
const FAILED: u8 = 125;
/// Each signal is read as this many bytes, of which the first four are its number.
const SIGNAL_RECORD: usize = 128;

#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    calls::exit(BLOCK)
}

fn run(started: &Started, buffer: &mut [u8]) -> ! {
    let Some((texts, length_of_arguments)) = started.texts() else { calls::exit(BLOCK) };
    let is_hook = texts.get(..length_of_arguments).is_some_and(messages::is_hook);
    match reach_launch(started.argument_count, texts) {
        Some(launch) if !is_hook || send_input(launch, buffer).is_some() => {
            obey(launch, started, buffer);
        }
        Some(_) => fail("byleave: cannot pass the hook's input on\n", BLOCK),
        // It can tell what is wrong, and may have no need of the launch.
        None => started.become_program(messages::WHOLE_PROGRAM),
    }
    let message = "byleave: lost the `byleave run` or `byleave acp` that has started this agent\n";
    fail(message, if is_hook { BLOCK } else { FAILED })
}

fn fail(message: &str, status: u8) -> ! {
    Descriptor::ERRORS.write(message.as_bytes());
    calls::exit(status)
}

fn reach_launch(argument_count: usize, texts: &[u8]) -> Option<Descriptor> {
    let launch = Descriptor::connect(messages::SOCKET)?;
    let number = |number: usize| (number as u32).to_ne_bytes();
    launch.send_with_streams(&[
        &number(messages::ERRAND.len()),
        messages::ERRAND,
        &number(size_of::<u32>() + texts.len()),
        &number(argument_count),
        texts,
    ])?;
    Some(launch)
}

fn send_input(launch: Descriptor, buffer: &mut [u8]) -> Option<()> {
    loop {
        match Descriptor::INPUT.read(buffer)? {
            [] => return launch.stop_sending(),
            piece => launch.send(piece)?,
        }
    }
}

/// Returns only if something fails.
fn obey(launch: Descriptor, started: &Started, buffer: &mut [u8]) -> Option<Infallible> {
    let mut signals: Option<Descriptor> = None;
    loop {
        while let Some(signals) = signals
            && signals.is_readable_before(launch)?
        {
            let mut record = [[0; 4]; SIGNAL_RECORD / 4];
            signals.read_exactly(record.as_flattened_mut())?;
            // The launch may have given its last order and left. Reading shows whether it has.
            launch.send(&[u32::from_ne_bytes(record[0]) as u8]);
        }
        let mut head = [[0; 4]; 2];
        launch.read_exactly(head.as_flattened_mut())?;
        let [kind, length] = head.map(u32::from_ne_bytes);
        if let messages::PRINT | messages::NOTE = kind {
            print(launch, kind, length as usize, buffer)?;
            continue;
        }
        let data = buffer.get_mut(..length as usize)?;
        launch.read_exactly(data)?;
        match (kind, &*data) {
            (messages::EXIT, [status]) => calls::exit(*status),
            (messages::DIE, [signal]) => {
                calls::raise(*signal);
                calls::exit(signal.wrapping_add(128));
            }
            (messages::FORWARD_SIGNALS, []) => {
                signals = Some(Descriptor::catch_signals(messages::FORWARDED_SIGNALS)?);
                launch.send(&[0])?;
            }
            (messages::STOP, []) => {
                calls::raise(calls::SIGSTOP);
                launch.send(&[calls::SIGCONT]);
            }
            (messages::BECOME_WHOLE_PROGRAM, []) => {
                started.become_program(messages::WHOLE_PROGRAM);
                return None;
            }
            (messages::BECOME_SHELL, path) => {
                started.become_shell(CStr::from_bytes_until_nul(path).ok()?);
                // It tries too, and says why that fails.
                started.become_program(messages::WHOLE_PROGRAM);
                return None;
            }
            (messages::LINK, paths) => {
                let target = CStr::from_bytes_until_nul(paths).ok()?;
                let link =
                    CStr::from_bytes_until_nul(paths.get(target.count_bytes() + 1..)?).ok()?;
                if calls::link(target, link).is_none() {
                    Descriptor::ERRORS.write(b"byleave: cannot keep the command's directory\n");
                }
            }
            _ => return None,
        }
    }
}

/// Such an order's data can be longer than the buffer.
fn print(launch: Descriptor, kind: u32, mut left: usize, buffer: &mut [u8]) -> Option<()> {
    while left > 0 {
        let length = left.min(buffer.len());
        let piece = buffer.get_mut(..length)?;
        launch.read_exactly(piece)?;
        left -= length;
        if kind == messages::NOTE {
            Descriptor::ERRORS.write(piece);
        } else if Descriptor::OUTPUT.write(piece).is_none() {
            calls::exit(BLOCK);
        }
    }
    Some(())
}
