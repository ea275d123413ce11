//! A real pseudo-terminal, and the screen that its output draws.

use super::{BYLEAVE, World, until};
use byleave_host::terminal::Pty;
use rustix::termios::Winsize;
use std::fs::File;
use std::io::{Read, Write};
use std::process::Child;
use std::sync::{Arc, Mutex};

pub struct Terminal {
    pub child: Child,
    pub master: File,
    pub parser: Arc<Mutex<vt100::Parser>>,
    pub bytes: Arc<Mutex<Vec<u8>>>,
}

fn size(columns: u16, rows: u16) -> Winsize {
    Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 }
}

impl Terminal {
    /// Runs a shell line, in which `byleave` is the program under test.
    pub fn open(world: &World, line: &str, columns: u16, rows: u16) -> Self {
        let Pty { master, slave, .. } = Pty::open(size(columns, rows)).unwrap();
        let stream = || slave.try_clone().unwrap();
        let line = format!(
            "PATH={}:$PATH; {line}",
            shlex::try_quote(BYLEAVE.strip_suffix("/byleave").unwrap()).unwrap()
        );
        // Tests that were started in the background would hand down an ignored Ctrl-C.
        let child = world
            .program("env")
            .args(["--default-signal", "setsid", "--ctty", "--wait", "bash", "-c", &line])
            .stdin(stream())
            .stdout(stream())
            .stderr(stream())
            .spawn()
            .unwrap();
        let terminal = Self {
            child,
            master: master.into(),
            parser: Arc::new(Mutex::new(vt100::Parser::new(
                rows.try_into().unwrap(),
                columns.try_into().unwrap(),
                1000,
            ))),
            bytes: Arc::default(),
        };
        let (mut master, parser, bytes) = (
            terminal.master.try_clone().unwrap(),
            Arc::clone(&terminal.parser),
            Arc::clone(&terminal.bytes),
        );
        std::thread::spawn(move || {
            let mut buffer = [0; 65536];
            while let Ok(count @ 1..) = master.read(&mut buffer) {
                bytes.lock().unwrap().extend(&buffer[..count]);
                // Answers the queries that programs wait for, as a terminal would.
                for piece in buffer[..count].split_inclusive(|byte| b"nc".contains(byte)) {
                    let mut parser = parser.lock().unwrap();
                    parser.process(piece);
                    let (row, column) = parser.screen().cursor_position();
                    let replies = [
                        ("\x1b[6n", format!("\x1b[{};{}R", row + 1, column + 1)),
                        ("\x1b[5n", "\x1b[0n".into()),
                        ("\x1b[c", "\x1b[?62;22c".into()),
                    ];
                    for (query, reply) in replies {
                        if piece.ends_with(query.as_bytes()) {
                            let _ = master.write_all(reply.as_bytes());
                        }
                    }
                }
            }
        });
        terminal
    }

    pub fn screen(&self) -> String {
        let parser = self.parser.lock().unwrap();
        parser.screen().rows(0, u16::MAX).map(|row| format!("{}\n", row.trim_end())).collect()
    }

    #[track_caller]
    pub fn shows(&self, part: &str) -> String {
        until(
            || format!("{part:?} on the screen:\n{}", self.screen()),
            || Some(self.screen()).filter(|screen| screen.contains(part)),
        )
    }

    pub fn press(&self, keys: &str) {
        (&self.master).write_all(keys.as_bytes()).unwrap();
    }

    /// Presses each key with no pause between them. They are sent in kitty's encoding, since plain bytes that arrive
    /// together count as a paste.
    pub fn type_keys(&self, keys: &str) {
        let encoded: String = keys.chars().map(|key| format!("\x1b[{}u", u32::from(key))).collect();
        self.press(&encoded);
    }

    /// Presses a key once the prompt takes keys, which it shows by no longer dimming its choices.
    #[track_caller]
    pub fn answer(&self, key: &str) {
        let is_armed = || {
            let (row, column) = self
                .screen()
                .lines()
                .enumerate()
                .find_map(|(row, line)| Some((row, line.find("3. Reject")?)))?;
            self.parser
                .lock()
                .unwrap()
                .screen()
                .cell(row as u16, column as u16)?
                .bold()
                .then_some(())
        };
        until(|| format!("an armed prompt:\n{}", self.screen()), is_armed);
        self.press(key);
    }

    /// Everything about the terminal that a program can change and the emulator knows.
    pub fn state(&self) -> (String, bool, Vec<rustix::termios::LocalModes>) {
        let parser = self.parser.lock().unwrap();
        (
            parser.screen().state_formatted(),
            parser.screen().alternate_screen(),
            rustix::termios::tcgetattr(&self.master)
                .iter()
                .map(|modes| modes.local_modes)
                .collect(),
        )
    }

    pub fn resize(&self, columns: u16, rows: u16) {
        self.parser.lock().unwrap().set_size(rows.try_into().unwrap(), columns.try_into().unwrap());
        rustix::termios::tcsetwinsize(&self.master, size(columns, rows)).unwrap();
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let group = rustix::process::Pid::from_child(&self.child);
        super::tree::kill(&mut self.child);
        let _ = rustix::process::kill_process_group(group, rustix::process::Signal::KILL);
        let _ = self.child.wait();
    }
}
