//! What the courier and its launch say to each other. Both are compiled with this file.
//!
//! The courier sends two messages, each after its length: [`ERRAND`], with its three standard streams, and then the
//! number of its arguments, its arguments and its variables. Numbers are 32 bits wide, and each text ends with a zero.
//! A hook then sends all of its standard input, and shuts its side of the connection.
//!
//! An order is two numbers, which are its kind and the length of its data, and then the data.
//!
//! The launch never reads or writes the streams itself. It could block there, long after the courier has been killed.

use core::ffi::CStr;

pub const SOCKET: &CStr = c"/run/byleave/agent";
pub const WHOLE_PROGRAM: &CStr = c"/run/byleave/bin/byleave";
/// The launch reads this as it reads the first message of any other connection.
pub const ERRAND: &[u8] = br#"{"variables":[],"wish":null}"#;
/// One bit for each, from signal 1 on.
pub const FORWARDED_SIGNALS: u64 = 0x808_4a07;

/// Whether a courier with these arguments, each with its zero, is a hook, and so sends its input without being told to.
pub fn is_hook(arguments: &[u8]) -> bool {
    let after_name =
        arguments.iter().position(|byte| *byte == 0).and_then(|end| arguments.get(end..));
    matches!(after_name, Some([0, b'h', b'o', b'o', b'k', 0, b'a'..=b'z', ..]))
}

/// Exit with the status in the data's one byte.
pub const EXIT: u32 = 1;
/// Die of the signal in the data's one byte.
pub const DIE: u32 = 2;
/// Become the whole program, with the same arguments.
pub const BECOME_WHOLE_PROGRAM: u32 = 3;
/// Become the shell whose path is the data, to run the script that is the courier's one argument.
pub const BECOME_SHELL: u32 = 4;
/// From now on, send each of [`FORWARDED_SIGNALS`] as one byte. A zero is sent first, once that holds.
pub const FORWARD_SIGNALS: u32 = 5;
/// Stop, and send `SIGCONT` as one byte on being continued.
pub const STOP: u32 = 6;
/// Make a symbolic link. The data is its target and its path.
pub const LINK: u32 = 7;
/// Write the data to standard output, or fail.
pub const PRINT: u32 = 8;
/// Write the data to standard error, if it can be.
pub const NOTE: u32 = 9;
