//! Holds a dump's rows on disk. Its tables come in order of name, so jobs can precede the tables
//! that explain them, and stdin cannot be read twice.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Seek, SeekFrom, Write};
use std::path::Path;

use mysql_async::Value;

use crate::source::slurmdb::query::DbValue;

const NULL: u8 = 0;
const SMALL: u8 = 1;
const LARGE: u8 = 2;
const FLOAT: u8 = 3;
const BYTES: u8 = 4;

pub struct Spool {
    file: BufWriter<File>,
    length: u64,
}

impl Spool {
    /// The file has no name, so it goes when the process does.
    pub fn new(folder: &Path) -> io::Result<Self> {
        Ok(Self { file: BufWriter::with_capacity(1 << 16, tempfile::tempfile_in(folder)?), length: 0 })
    }

    pub fn position(&self) -> u64 {
        self.length
    }

    pub fn write(&mut self, row: &[DbValue]) -> io::Result<()> {
        for value in row {
            match value {
                Some(Value::UInt(number)) => match u32::try_from(*number) {
                    Ok(small) => self.put(SMALL, &small.to_le_bytes(), &[])?,
                    Err(_) => self.put(LARGE, &number.to_le_bytes(), &[])?,
                },
                Some(Value::Double(number)) => self.put(FLOAT, &number.to_le_bytes(), &[])?,
                Some(Value::Bytes(bytes)) => self.put(BYTES, &(bytes.len() as u32).to_le_bytes(), bytes)?,
                _ => self.put(NULL, &[], &[])?,
            }
        }
        Ok(())
    }

    fn put(&mut self, tag: u8, head: &[u8], body: &[u8]) -> io::Result<()> {
        self.length += (1 + head.len() + body.len()) as u64;
        [&[tag], head, body].into_iter().try_for_each(|bytes| self.file.write_all(bytes))
    }

    pub fn reader(&mut self, from: u64) -> io::Result<Rows<'_>> {
        self.file.seek(SeekFrom::Start(from))?;
        Ok(Rows(BufReader::with_capacity(1 << 16, self.file.get_ref())))
    }
}

pub struct Rows<'a>(BufReader<&'a File>);

impl Rows<'_> {
    pub fn read(&mut self, row: &mut [DbValue]) -> io::Result<()> {
        for value in row {
            *value = Some(match self.array::<1>()?[0] {
                SMALL => Value::UInt(u32::from_le_bytes(self.array()?).into()),
                LARGE => Value::UInt(u64::from_le_bytes(self.array()?)),
                FLOAT => Value::Double(f64::from_le_bytes(self.array()?)),
                BYTES => {
                    let mut bytes = vec![0; u32::from_le_bytes(self.array()?) as usize];
                    self.0.read_exact(&mut bytes)?;
                    Value::Bytes(bytes)
                }
                _ => Value::NULL,
            });
        }
        Ok(())
    }

    fn array<const N: usize>(&mut self) -> io::Result<[u8; N]> {
        let mut bytes = [0; N];
        self.0.read_exact(&mut bytes).map(|()| bytes)
    }
}
