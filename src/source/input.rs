//! Opens what users hand us: a file or stdin, plain or gzip.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use crate::model::error::{Error, ErrorContext, Result};

const BUFFER: usize = 1 << 16;
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
/// The most that is read of a file which has to be held whole, such as slurm.conf.
const MOST_WHOLE_BYTES: u64 = 256 << 20;

pub struct Input {
    /// For messages.
    pub name: String,
    /// Unpacked, and without a byte-order mark. UTF-16 has become UTF-8; other bytes are untouched.
    pub reader: Box<dyn BufRead + Send>,
}

impl Input {
    /// `-` is stdin.
    pub fn open(path: &Path) -> Result<Self> {
        if path == Path::new("-") {
            return Self::new("stdin", io::stdin());
        }
        Self::new(&path.display().to_string(), File::open(path).context(|| format!("cannot read {}", path.display()))?)
    }

    pub fn new(name: &str, raw: impl Read + Send + 'static) -> Result<Self> {
        let mut raw = BufReader::with_capacity(BUFFER, raw);
        let is_gzip = raw.fill_buf().context(|| format!("cannot read {name}"))?.starts_with(&GZIP_MAGIC);
        let unpacked: Box<dyn Read + Send> =
            if is_gzip { Box::new(flate2::bufread::MultiGzDecoder::new(raw)) } else { Box::new(raw) };
        let text = encoding_rs_io::DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(unpacked);
        Ok(Self { name: name.to_owned(), reader: Box::new(BufReader::with_capacity(BUFFER, text)) })
    }

    /// The first lines, which are still there to be read.
    pub fn head(&mut self) -> Result<String> {
        let mut bytes = Vec::new();
        let read = self.reader.by_ref().take(BUFFER as u64).read_to_end(&mut bytes);
        read.map_err(|error| unreadable(&error).at(&self.name))?;
        let head = String::from_utf8_lossy(&bytes).into_owned();
        let rest = std::mem::replace(&mut self.reader, Box::new(io::empty()));
        self.reader = Box::new(BufReader::with_capacity(BUFFER, io::Cursor::new(bytes).chain(rest)));
        Ok(head)
    }

    pub fn into_text(self) -> Result<String> {
        let mut bytes = Vec::new();
        self.reader
            .take(MOST_WHOLE_BYTES + 1)
            .read_to_end(&mut bytes)
            .context(|| format!("cannot read {}", self.name))?;
        if bytes.len() as u64 > MOST_WHOLE_BYTES {
            return Err(Error::new(format!("{} is larger than {} MiB", self.name, MOST_WHOLE_BYTES >> 20))
                .hint("is it the right file?"));
        }
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }
}

pub fn unreadable(error: &io::Error) -> Error {
    Error::new(format!("the file is cut off or damaged ({error})")).hint("make or copy it again")
}
