//! What can stand between a program and the terminal, as the dock does.

use crate::terminal;
use std::os::fd::BorrowedFd;
use std::time::Duration;

/// Something that runs beside the program, in the same loop.
pub trait EventHandler {
    /// The descriptors that wake it.
    fn watched(&self) -> Vec<BorrowedFd<'_>> {
        Vec::new()
    }

    /// How long it may be left alone.
    fn timeout(&self) -> Option<Duration> {
        None
    }

    /// Called after each wake-up, with which of the watched descriptors are ready. `typed` is the program's input.
    fn step(&mut self, _ready: &[bool], _typed: &mut Vec<u8>) {}

    /// Bytes from the terminal.
    fn input(&mut self, bytes: &[u8], typed: &mut Vec<u8>) {
        typed.extend_from_slice(bytes);
    }

    /// Bytes from the program's terminal.
    fn output(&mut self, bytes: &[u8]) {
        let _ = terminal::write(bytes);
    }

    fn resized(&mut self) {}

    /// The terminal is about to be given back, because the program has ended or stopped.
    fn release(&mut self) {}
}

impl EventHandler for () {}
