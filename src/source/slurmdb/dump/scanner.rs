//! Splits SQL text into the tokens of a dump, without holding more than one of them.

use std::io::Read;

use crate::model::error::{Error, Result};
use crate::source::input::Input;

/// The longest value that is kept. Slurm's own are at most 64 KiB.
const LONGEST_TOKEN: usize = 16 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Token {
    /// A keyword, a number or a bare name.
    Word,
    /// A name in backticks or double quotes.
    Name,
    /// A string, unescaped.
    Text,
    Mark(u8),
    End,
}

pub struct Scanner {
    input: Input,
    buffer: Box<[u8]>,
    next: usize,
    filled: usize,
    /// Lines before the buffer.
    lines: usize,
    /// The content of the last token.
    pub content: Vec<u8>,
    /// mysqldump's opening comment, which promises a closing one.
    pub saw_header: bool,
    pub saw_trailer: bool,
}

impl Scanner {
    pub fn new(input: Input) -> Self {
        Self {
            input,
            buffer: vec![0; 1 << 16].into(),
            next: 0,
            filled: 0,
            lines: 0,
            content: Vec::new(),
            saw_header: false,
            saw_trailer: false,
        }
    }

    pub fn fault(&self, cause: impl std::fmt::Display) -> Error {
        let line = self.lines + memchr::memchr_iter(b'\n', &self.buffer[..self.next]).count() + 1;
        Error::new(format!("{}:{line}: {cause}", self.input.name))
    }

    pub fn cut_off(&self, how: &str) -> Error {
        self.fault(format!("the dump is cut off: {how}"))
            .hint("make it again, and check that the disk had room and the copy finished")
    }

    #[inline]
    fn peek(&mut self) -> Result<Option<u8>> {
        if self.next == self.filled {
            self.refill()?;
        }
        Ok(self.buffer[..self.filled].get(self.next).copied())
    }

    #[cold]
    fn refill(&mut self) -> Result<()> {
        self.lines += memchr::memchr_iter(b'\n', &self.buffer[..self.filled]).count();
        (self.next, self.filled) = (0, 0);
        self.filled = self
            .input
            .reader
            .read(&mut self.buffer)
            .map_err(|error| self.cut_off(&format!("it cannot be read on ({error})")))?;
        Ok(())
    }

    #[inline]
    fn take(&mut self) -> Result<u8> {
        let byte = self.peek()?.ok_or_else(|| self.cut_off("it ends inside a string or comment"))?;
        self.next += 1;
        Ok(byte)
    }

    /// Consumes bytes up to the first at which `find` stops. Past the limit they are no longer kept.
    #[inline]
    fn take_until(&mut self, find: impl Fn(&[u8]) -> Option<usize>) -> Result<()> {
        while self.peek()?.is_some() {
            let rest = &self.buffer[self.next..self.filled];
            let found = find(rest);
            let taken = &rest[..found.unwrap_or(rest.len())];
            if self.content.len() <= LONGEST_TOKEN {
                self.content.extend_from_slice(taken);
            }
            self.next += taken.len();
            if found.is_some() {
                break;
            }
        }
        Ok(())
    }

    /// The last token's content, for a value that is to be kept.
    pub fn kept(&self) -> Result<&[u8]> {
        if self.content.len() > LONGEST_TOKEN {
            return Err(self.fault(format!("a value is longer than {} MiB", LONGEST_TOKEN >> 20)));
        }
        Ok(&self.content)
    }

    pub fn is(&self, word: &str) -> bool {
        self.content.eq_ignore_ascii_case(word.as_bytes())
    }

    /// Reads the rest of the line into `content`; false at the end of the input.
    pub fn rest_of_line(&mut self) -> Result<bool> {
        self.content.clear();
        self.take_until(|rest| memchr::memchr(b'\n', rest))?;
        Ok(self.peek()?.is_some() && self.take()? == b'\n')
    }

    pub fn token(&mut self) -> Result<Token> {
        let is_word =
            |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'.' | b'-' | b'+' | b'$' | 0x80..);
        loop {
            self.content.clear();
            let Some(byte) = self.peek()? else { return Ok(Token::End) };
            self.next += 1;
            match byte {
                b',' | b'(' | b')' => return Ok(Token::Mark(byte)),
                b'\'' => return self.quoted(byte).map(|()| Token::Text),
                b'`' | b'"' => return self.quoted(byte).map(|()| Token::Name),
                b'#' => self.line_comment()?,
                b'-' if self.peek()? == Some(b'-') => self.line_comment()?,
                b'/' if self.peek()? == Some(b'*') => self.block_comment()?,
                _ if byte.is_ascii_whitespace() => {}
                _ if is_word(byte) => {
                    self.content.push(byte);
                    return self.take_until(|rest| rest.iter().position(|&byte| !is_word(byte))).map(|()| Token::Word);
                }
                _ => return Ok(Token::Mark(byte)),
            }
        }
    }

    fn line_comment(&mut self) -> Result<()> {
        self.rest_of_line()?;
        if self.content.starts_with(b"- MySQL dump") || self.content.starts_with(b"- MariaDB dump") {
            (self.saw_header, self.saw_trailer) = (true, false);
        } else if self.content.starts_with(b"- Dump completed") {
            self.saw_trailer = true;
        }
        Ok(())
    }

    fn block_comment(&mut self) -> Result<()> {
        self.take()?;
        while !(self.take()? == b'*' && self.peek()? == Some(b'/')) {}
        self.take().map(drop)
    }

    fn quoted(&mut self, quote: u8) -> Result<()> {
        let escape = if quote == b'\'' { b'\\' } else { quote };
        loop {
            self.take_until(|rest| memchr::memchr2(quote, escape, rest))?;
            let literal = match self.take()? {
                b'\\' => match self.take()? {
                    b'0' => 0,
                    b'b' => 8,
                    b'n' => b'\n',
                    b'r' => b'\r',
                    b't' => b'\t',
                    b'Z' => 26,
                    other => other,
                },
                _ if self.peek()? == Some(quote) => self.take()?,
                _ => return Ok(()),
            };
            if self.content.len() <= LONGEST_TOKEN {
                self.content.push(literal);
            }
        }
    }
}
