//! The terminal's side of working through many reports: a count of the files while they are read,
//! and output that is too long to build in memory first.

use std::cell::RefCell;
use std::io::{self, BufWriter, Write};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use serde::ser::{Error, SerializeMap, SerializeSeq};
use serde::{Serialize, Serializer};
use serde_json::Value;

use crate::os::Environment;
use crate::os::output::{LiveLine, print};
use crate::text::counted;
use crate::text::json::escape_controls;

/// The line is wiped when this is dropped.
pub struct FileCounter {
    /// What was done to the files, such as "checked".
    verb: &'static str,
    files: usize,
    last_shown: Instant,
    line: LiveLine,
}

impl FileCounter {
    const INTERVAL: Duration = Duration::from_millis(200);

    pub fn new(verb: &'static str, env: &Environment) -> Self {
        Self {
            verb,
            files: 0,
            last_shown: Instant::now(),
            line: LiveLine::new(env),
        }
    }

    pub fn count_file(&mut self) {
        self.files += 1;
        if self.last_shown.elapsed() > Self::INTERVAL {
            let files = counted(self.files, "file");
            self.line.show(|| format!("{} {files}", self.verb));
            self.last_shown = Instant::now();
        }
    }

    /// Makes room for a message.
    pub fn wipe(&mut self) {
        self.line.wipe();
    }
}

/// Prints what `write` writes, a block at a time.
pub fn print_streamed(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<(), Errno> {
    let mut stdout = Stdout { printed: Ok(()) };
    let mut blocks = BufWriter::with_capacity(1 << 16, &mut stdout);
    // The writers of CSV and JSON wrap an error beyond recognition, so `stdout` keeps its own.
    let written = write(&mut blocks).and_then(|()| blocks.flush());
    drop(blocks);
    stdout.printed.and(written.map_err(|_| Errno::EIO))
}

/// Prints an object that has its version, then `rows` under `name`, then the fields of `rest`.
pub fn print_json(
    name: &str,
    rows: impl Iterator<Item: Serialize>,
    rest: &Value,
) -> Result<(), Errno> {
    print_streamed(|output| {
        let mut serializer = serde_json::Serializer::pretty(Escaping(&mut *output));
        let mut object = serializer.serialize_map(None)?;
        object.serialize_entry("schema_version", &1)?;
        object.serialize_entry(name, &JsonRows(rows.into()))?;
        for (key, value) in rest.as_object().into_iter().flatten() {
            object.serialize_entry(key, value)?;
        }
        SerializeMap::end(object)?;
        writeln!(output)
    })
}

/// Passes JSON on, with an escape for each character that a terminal would act on.
struct Escaping<W>(W);

impl<W: Write> Write for Escaping<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        // serde_json writes whole characters.
        let json = str::from_utf8(bytes).map_err(io::Error::other)?;
        self.0.write_all(escape_controls(json).as_bytes())?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

struct Stdout {
    printed: Result<(), Errno>,
}

impl Write for Stdout {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.printed = self.printed.and_then(|()| print(bytes));
        self.printed?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A JSON list whose items are made as it is written. Each is on a line of its own, so that grep
/// can find it. serde lends only a shared reference, hence the cell.
struct JsonRows<I>(RefCell<I>);

impl<I: Iterator<Item: Serialize>> Serialize for JsonRows<I> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut list = serializer.serialize_seq(None)?;
        for item in &mut *self.0.borrow_mut() {
            let line = serde_json::value::to_raw_value(&item).map_err(S::Error::custom)?;
            list.serialize_element(&line)?;
        }
        list.end()
    }
}
