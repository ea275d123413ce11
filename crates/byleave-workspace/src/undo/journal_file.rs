//! The file in which a journal waits for the broker: a line of JSON for each record, and after some of them content.
//!
//! Its writer keeps it locked. So a file that is not locked is complete, or its writer was killed.

use byleave_core::checkpoint::{Turn, Version};
use byleave_core::text::OsText;
use serde::{Deserialize, Serialize};
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

const BUFFER: usize = 64 << 10;

#[derive(Serialize, Deserialize)]
pub enum Record {
    Began {
        workspace: OsText,
        turn: Turn,
        quota: u64,
    },
    Before {
        path: OsText,
        version: Option<Version>,
        is_secret: bool,
    },
    /// The last for a path counts.
    After {
        path: OsText,
        version: Option<Version>,
        shared: bool,
    },
    Content {
        stamp: String,
        length: u64,
    },
}

fn directory(state: &Path) -> PathBuf {
    state.join("journals")
}

/// The file is made when there is first something to lose.
pub struct Writer {
    state: PathBuf,
    file: Option<File>,
    buffer: Vec<u8>,
    /// After a failed write, nothing that follows could be read.
    is_broken: bool,
}

impl Writer {
    pub fn new(state: &Path) -> Self {
        Self { state: state.to_owned(), file: None, buffer: Vec::new(), is_broken: false }
    }

    pub fn has_written(&self) -> bool {
        self.file.is_some()
    }

    /// A failure shows when the next content is written, or at the flush.
    pub fn push(&mut self, record: &Record) {
        self.is_broken |= serde_json::to_writer(&mut self.buffer, record).is_err();
        self.buffer.push(b'\n');
        if self.buffer.len() >= BUFFER {
            let _ = self.flush();
        }
    }

    pub fn push_content(&mut self, stamp: &str, content: &[u8]) {
        self.push(&Record::Content { stamp: stamp.to_owned(), length: content.len() as u64 });
        if content.len() < BUFFER {
            self.buffer.extend(content);
        } else {
            let _ = self.flush().and_then(|()| self.write(content));
        }
    }

    pub fn flush(&mut self) -> io::Result<()> {
        let mut buffer = std::mem::take(&mut self.buffer);
        let written = self.write(&buffer);
        buffer.clear();
        self.buffer = buffer;
        written
    }

    /// Says that its writer was still alive at this time.
    pub fn touch(&self) {
        if let Some(file) = &self.file {
            let _ = file.set_modified(SystemTime::now());
        }
    }

    fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        if std::mem::replace(&mut self.is_broken, true) {
            return Err(io::Error::other("an earlier write to it has failed"));
        }
        match &mut self.file {
            Some(file) => file.write_all(bytes)?,
            None => self.file.insert(create(&self.state)?).write_all(bytes)?,
        }
        self.is_broken = false;
        Ok(())
    }
}

/// The names sort by time. A reader passes over an empty file, so it never takes one that is about to be locked.
fn create(state: &Path) -> io::Result<File> {
    let directory = directory(state);
    if std::fs::DirBuilder::new().mode(0o700).create(&directory).is_ok() {
        // A write guard's thread has its command's umask.
        std::fs::set_permissions(&directory, std::os::unix::fs::PermissionsExt::from_mode(0o700))?;
    }
    let now = UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
    let name = format!("{now:020}-{}", byleave_host::id::random_id(6).map_err(io::Error::other)?);
    let file =
        File::options().write(true).create_new(true).mode(0o600).open(directory.join(name))?;
    file.set_permissions(std::os::unix::fs::PermissionsExt::from_mode(0o600))?;
    file.lock().map(|()| file)
}

/// The oldest comes first.
pub fn all(state: &Path) -> Vec<PathBuf> {
    let entries = directory(state).read_dir().into_iter().flatten().flatten();
    let mut paths = Vec::from_iter(entries.map(|entry| entry.path()));
    paths.sort();
    paths
}

pub struct Reader {
    file: BufReader<File>,
    pub last_written: SystemTime,
}

impl Reader {
    /// `None` while it is being written.
    pub fn open(path: &Path) -> Option<Self> {
        let file = File::open(path).ok()?;
        file.metadata().ok().filter(|metadata| metadata.len() > 0)?;
        file.try_lock().ok()?;
        let last_written = file.metadata().and_then(|it| it.modified()).ok()?;
        Some(Self { file: BufReader::with_capacity(BUFFER, file), last_written })
    }
}

/// Each record comes with its content. It ends at the first that is not whole.
impl Iterator for Reader {
    type Item = (Record, Vec<u8>);

    fn next(&mut self) -> Option<Self::Item> {
        let mut line = Vec::new();
        self.file.read_until(b'\n', &mut line).ok()?;
        let (record, mut content) = (serde_json::from_slice(&line).ok()?, Vec::new());
        if let Record::Content { length, .. } = record {
            let read = self.file.by_ref().take(length).read_to_end(&mut content).ok()?;
            (read as u64 == length).then_some(())?;
        }
        Some((record, content))
    }
}
