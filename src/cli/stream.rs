//! Standard output for listings that are too long to build in memory first.

use std::cell::RefCell;
use std::io::{self, BufWriter, Write};

use nix::errno::Errno;
use serde::ser::{Error, SerializeSeq};
use serde::{Serialize, Serializer};

use crate::os::output::print;

/// Prints what `write` writes, a block at a time.
pub fn print_streamed(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<(), Errno> {
    let mut stdout = Stdout { printed: Ok(()) };
    let mut blocks = BufWriter::with_capacity(1 << 16, &mut stdout);
    // The writers of CSV and JSON wrap an error beyond recognition, so `stdout` keeps its own.
    let written = write(&mut blocks).and_then(|()| blocks.flush());
    drop(blocks);
    stdout.printed.and(written.map_err(|_| Errno::EIO))
}

pub fn print_json(value: &impl Serialize) -> Result<(), Errno> {
    print_streamed(|output| {
        serde_json::to_writer_pretty(&mut *output, value)?;
        writeln!(output)
    })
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
pub struct Lines<I>(RefCell<I>);

impl<I> Lines<I> {
    pub fn of(items: I) -> Self {
        Self(items.into())
    }
}

impl<I: Iterator<Item: Serialize>> Serialize for Lines<I> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut list = serializer.serialize_seq(None)?;
        for item in &mut *self.0.borrow_mut() {
            let line = serde_json::value::to_raw_value(&item).map_err(S::Error::custom)?;
            list.serialize_element(&line)?;
        }
        list.end()
    }
}
