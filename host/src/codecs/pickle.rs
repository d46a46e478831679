//! A pickle as plain data. Nothing is imported or called: a call is only noted.

use std::collections::HashMap;

/// Values refer to each other by position, so neither depth nor sharing costs more than the pickle's own bytes.
#[derive(Debug)]
pub(super) enum Value {
    Whole(i64),
    Text(String),
    /// A tuple or a list; or a dict's keys and values in turn.
    Items(Vec<usize>),
    /// A module's member, as `module.name`.
    Global(String),
    Call {
        function: usize,
        arguments: usize,
    },
    /// What the writer stored outside the pickle.
    Persistent(usize),
    Other,
}

pub(super) struct Pickle {
    pub values: Vec<Value>,
    pub root: usize,
}

#[derive(Default)]
struct Machine {
    values: Vec<Value>,
    stack: Vec<usize>,
    marks: Vec<usize>,
    memo: HashMap<u64, usize>,
}

fn number(bytes: &mut &[u8], size: usize) -> Option<u64> {
    Some(bytes.split_off(..size)?.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte)))
}

fn counted<'a>(bytes: &mut &'a [u8], size: usize) -> Option<&'a [u8]> {
    let length = usize::try_from(number(bytes, size)?).ok()?;
    bytes.split_off(..length)
}

fn line<'a>(bytes: &mut &'a [u8]) -> Option<&'a str> {
    let end = bytes.iter().position(|&byte| byte == b'\n')?;
    str::from_utf8(&bytes.split_off(..=end)?[..end]).ok()
}

impl Pickle {
    /// Reads the binary protocols, 2 to 5. Nothing, if the bytes are not such a pickle.
    pub fn parse(mut bytes: &[u8]) -> Option<Self> {
        let mut machine = Machine::default();
        loop {
            match *bytes.split_off_first()? {
                b'.' => return Some(Self { root: machine.stack.pop()?, values: machine.values }),
                code => machine.step(code, &mut bytes)?,
            }
        }
    }

    pub fn items(&self, position: usize) -> Option<&[usize]> {
        if let Value::Items(items) = &self.values[position] { Some(items) } else { None }
    }

    pub fn text(&self, position: usize) -> Option<&str> {
        if let Value::Text(text) | Value::Global(text) = &self.values[position] { Some(text) } else { None }
    }

    pub fn count(&self, position: usize) -> Option<u64> {
        if let Value::Whole(whole) = self.values[position] { whole.try_into().ok() } else { None }
    }
}

impl Machine {
    fn last(&mut self, count: usize) -> Option<Vec<usize>> {
        Some(self.stack.split_off(self.stack.len().checked_sub(count)?))
    }

    fn since_mark(&mut self) -> Option<Vec<usize>> {
        let count = self.stack.len().checked_sub(self.marks.pop()?)?;
        self.last(count)
    }

    /// What is added to an object of some class, such as an `OrderedDict`, turns it into plain items.
    fn extend(&mut self, more: Vec<usize>) -> Option<()> {
        match &mut self.values[*self.stack.last()?] {
            Value::Items(items) => items.extend(more),
            other => *other = Value::Items(more),
        }
        Some(())
    }

    fn step(&mut self, code: u8, bytes: &mut &[u8]) -> Option<()> {
        let text = |bytes: &[u8]| Value::Text(String::from_utf8_lossy(bytes).into());
        let value = match code {
            0x80 => return number(bytes, 1).map(drop),
            0x95 => return number(bytes, 8).map(drop),
            b'(' => {
                self.marks.push(self.stack.len());
                return Some(());
            }
            b'q' | b'r' | 0x94 => {
                let key = if code == 0x94 {
                    self.memo.len() as u64
                } else {
                    number(bytes, if code == b'q' { 1 } else { 4 })?
                };
                self.memo.insert(key, *self.stack.last()?);
                return Some(());
            }
            b'h' | b'j' => {
                self.stack.push(*self.memo.get(&number(bytes, if code == b'h' { 1 } else { 4 })?)?);
                return Some(());
            }
            b'a' | b's' => return self.last(if code == b'a' { 1 } else { 2 }).and_then(|more| self.extend(more)),
            b'e' | b'u' | 0x90 => return self.since_mark().and_then(|more| self.extend(more)),
            b'b' => return self.stack.pop().map(drop),
            b'N' | 0x88 | 0x89 => Value::Other,
            b'G' => number(bytes, 8).map(|_| Value::Other)?,
            b'K' => Value::Whole(number(bytes, 1)? as i64),
            b'M' => Value::Whole(number(bytes, 2)? as i64),
            b'J' => Value::Whole((number(bytes, 4)? as i32).into()),
            0x8a => match counted(bytes, 1)? {
                digits @ [.., 0..=127] if digits.len() <= 8 => {
                    Value::Whole(number(&mut &*digits, digits.len())? as i64)
                }
                _ => Value::Other,
            },
            0x8c | b'U' | b'C' => text(counted(bytes, 1)?),
            b'X' | b'T' | b'B' => text(counted(bytes, 4)?),
            b')' | b']' | b'}' | 0x8f => Value::Items(Vec::new()),
            b't' => Value::Items(self.since_mark()?),
            0x85..=0x87 => Value::Items(self.last(usize::from(code - 0x84))?),
            b'c' => Value::Global(format!("{}.{}", line(bytes)?, line(bytes)?)),
            0x93 => match self.last(2)?.iter().map(|&part| &self.values[part]).collect::<Vec<_>>()[..] {
                [Value::Text(module), Value::Text(name)] if module.len() + name.len() < 256 => {
                    Value::Global(format!("{module}.{name}"))
                }
                _ => return None,
            },
            b'R' | 0x81 => self.last(2).map(|pair| Value::Call { function: pair[0], arguments: pair[1] })?,
            b'Q' => Value::Persistent(self.stack.pop()?),
            _ => return None,
        };
        self.stack.push(self.values.len());
        self.values.push(value);
        Some(())
    }
}
