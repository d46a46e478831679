//! The requests for objects.

use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http::header::{DATE, ETAG, LAST_MODIFIED};
use http::{Method, StatusCode};

use super::connection::Connection;
use super::cutoff::parse_time;
use super::downloads::MAX_UNRANGED_BYTES;
use super::file::require_within;
use super::message::{Reply, Request};
use super::refusal::{TRY_AGAIN, failure};
use super::stale::stale;
use crate::runtime::Context;
use crate::{Error, ErrorKind, Result};

/// One version of an object.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Object {
    pub path: PathBuf,
    pub length: u64,
    pub tag: Option<String>,
    /// When it was last changed, in the server's words.
    pub time: Option<String>,
    /// The second of that time had passed when it was asked for, so a further change would show in it.
    pub is_settled: bool,
}

impl Object {
    fn new(path: &Path, length: u64, reply: &Reply) -> Self {
        // A proxy may mark a tag as weak in one reply and not in the next.
        let tag = reply.header(ETAG).map(|tag| tag.trim_start_matches("W/").to_owned());
        let time = reply.header(LAST_MODIFIED);
        let now = reply.header(DATE).as_deref().and_then(parse_time).unwrap_or_else(SystemTime::now);
        let is_settled = time.as_deref().and_then(parse_time).is_some_and(|time| time + Duration::from_secs(1) <= now);
        Self { path: path.into(), length, tag, time, is_settled }
    }

    /// Changes whenever the object does. Absent where that is not certain.
    pub fn stamp(&self) -> Option<String> {
        self.tag
            .as_ref()
            .or(self.time.as_ref().filter(|_| self.is_settled))
            .map(|version| format!("{} {version}", self.length))
    }

    /// Goes by what both replies tell: the length, and the tag or else the time.
    fn has_changed_in(&self, reply: &Reply) -> bool {
        let found = Self::new(&self.path, reply.file_length().unwrap_or(self.length), reply);
        let versions = found.tag.as_ref().zip(self.tag.as_ref()).or(found.time.as_ref().zip(self.time.as_ref()));
        found.length != self.length || versions.is_some_and(|(now, before)| now != before)
    }
}

/// Lets an absence leave a cache's loader as an error, which is not remembered, and come out as nothing.
pub(super) fn if_found<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.is_not_found() => Ok(None),
        result => result.map(Some),
    }
}

pub(super) fn is_range_ignored(error: &Error) -> bool {
    error.kind() == ErrorKind::Io(io::ErrorKind::Unsupported)
}

/// Whether it is the file or a part of it, or says that the file has no such part.
fn describes_file(reply: &Reply) -> bool {
    reply.is_whole_file() || matches!(reply.status, StatusCode::PARTIAL_CONTENT | StatusCode::RANGE_NOT_SATISFIABLE)
}

impl Connection {
    pub fn not_found(&self, path: &Path) -> Error {
        Error::io(self.url(path), &io::ErrorKind::NotFound.into())
    }

    fn ask(
        &self,
        method: Method,
        path: &Path,
        range: Option<Range<u64>>,
        limit: u64,
        context: &Context,
    ) -> Result<Reply> {
        let request = Request { method, target: self.target(path)?, range, limit };
        self.send(path, &request, context).inspect(|reply| self.evidence.record(path, reply))
    }

    /// Asks the server each time, unless its files cannot change.
    pub fn head(&self, path: &Path, context: &Context) -> Result<Option<Object>> {
        if let Some(listed) = self.ask_repository(path, |repository, key| repository.object(key, context))? {
            return Ok(listed);
        }
        if self.key(path)?.is_empty() {
            return Ok(None);
        }
        let reply = self.ask(Method::HEAD, path, None, 0, context)?;
        if reply.is_absent() {
            return Ok(None);
        }
        // Some web servers give the length of the empty body that they send.
        let length = reply.content_length().filter(|&length| length > 0 || self.can_list());
        match (reply.status.as_u16(), length) {
            (200 | 203, Some(length)) => Ok(Some(Object::new(path, length, &reply))),
            // There is no length, or no HEAD, or the reason lies in the body that it lacks.
            // A redirect may also lead to an address that is signed for GET alone.
            (200 | 203 | 301 | 400 | 403 | 405 | 501, _) => self.head_by_get(path, context),
            _ => Err(reply.refusal().in_file(self.url(path))),
        }
    }

    fn head_by_get(&self, path: &Path, context: &Context) -> Result<Option<Object>> {
        let reply = self.ask(Method::GET, path, Some(0..1), 1, context)?;
        if reply.is_absent() {
            return Ok(None);
        }
        if !describes_file(&reply) {
            return Err(reply.refusal().in_file(self.url(path)));
        }
        let length = match reply.file_length() {
            Some(length) => Some(length),
            None => match self.whole(path, MAX_UNRANGED_BYTES, context)? {
                Some(whole) => whole.file_length().or(whole.body.as_ref().map(|body| body.len() as u64)),
                None => return Ok(None),
            },
        };
        Ok(Some(Object::new(path, length.ok_or_else(|| self.range_ignored(path))?, &reply)))
    }

    /// Remembers the objects that it has found.
    pub fn object(&self, path: &Path, context: &Context) -> Result<Option<Arc<Object>>> {
        let load = || -> Result<Object> {
            let object = self.head(path, context)?.ok_or_else(|| self.not_found(path))?;
            self.require_older_than_opening(path, object.time.as_deref())?;
            Ok(object)
        };
        if_found(self.objects.get(&path.into(), context, load, |_| 1))
    }

    fn whole(&self, path: &Path, limit: u64, context: &Context) -> Result<Option<Reply>> {
        match self.ask(Method::GET, path, None, limit, context)? {
            reply if reply.is_absent() => Ok(None),
            reply if reply.is_whole_file() => {
                reply.decoded(limit).map(Some).map_err(|error| error.in_file(self.url(path)))
            }
            reply => Err(reply.refusal().in_file(self.url(path))),
        }
    }

    pub fn get(&self, path: &Path, limit: u64, context: &Context) -> Result<Option<Bytes>> {
        let Some(reply) = self.whole(path, limit, context)? else { return Ok(None) };
        self.require_older_than_opening(path, reply.header(LAST_MODIFIED).as_deref())?;
        require_within(self.url(path), reply.content_length().unwrap_or(0), limit)?;
        let too_long = || {
            let cause = format!("it has over {limit} bytes, which is more than such a file may have");
            Error::data(self.url(path), cause, "check that it is the right file, or store the data in smaller ones")
        };
        let is_open_ended = reply.is_open_ended();
        let body = reply.body.ok_or_else(too_long)?;
        if is_open_ended && self.head(path, context)?.is_none_or(|object| object.length != body.len() as u64) {
            let cause = "the reply broke off before the end of the file";
            return Err(failure(io::ErrorKind::ConnectionAborted, cause, TRY_AGAIN).in_file(self.url(path)));
        }
        Ok(Some(body))
    }

    /// `range` is not empty, and lies within the object.
    pub fn get_range(&self, object: &Object, range: Range<u64>, context: &Context) -> Result<Bytes> {
        let wanted = (range.end - range.start) as usize;
        let front = self.get_front(object, range.clone(), context)?;
        if front.len() == wanted {
            return Ok(front);
        }
        let mut bytes = Vec::with_capacity(wanted);
        bytes.extend_from_slice(&front);
        while bytes.len() < wanted {
            let rest = range.start + bytes.len() as u64..range.end;
            bytes.extend_from_slice(&self.get_front(object, rest, context)?);
        }
        Ok(bytes.into())
    }

    /// At least the first byte of the range. A server may send less than was asked for.
    fn get_front(&self, object: &Object, range: Range<u64>, context: &Context) -> Result<Bytes> {
        let path = &object.path;
        let mut reply = self.ask(Method::GET, path, Some(range.clone()), range.end - range.start, context)?;
        let differs = |cause: &str| stale(self.url(path), cause, "put it back, or open the dataset again");
        let gone = || differs("the object has gone since it was opened");
        if reply.is_absent() {
            return Err(gone());
        }
        // Only a whole file can be decoded.
        if reply.is_encoded() && range == (0..object.length) {
            reply = self.whole(path, MAX_UNRANGED_BYTES, context)?.ok_or_else(gone)?;
        }
        if reply.is_encoded() {
            return Err(self.range_ignored(path));
        }
        if !describes_file(&reply) {
            return Err(reply.refusal().in_file(self.url(path)));
        }
        let is_resized =
            reply.is_whole_file() && reply.body.as_ref().is_some_and(|body| body.len() as u64 != object.length);
        if reply.status == StatusCode::RANGE_NOT_SATISFIABLE || is_resized || object.has_changed_in(&reply) {
            return Err(differs("the object has changed since it was opened"));
        }
        let starts_right = reply.first_byte() == Some(range.start);
        reply.body.filter(|body| starts_right && !body.is_empty()).ok_or_else(|| self.range_ignored(path))
    }

    fn range_ignored(&self, path: &Path) -> Error {
        let most = MAX_UNRANGED_BYTES >> 20;
        let cause = format!("the server does not answer range requests, which a file of over {most} MiB needs");
        failure(io::ErrorKind::Unsupported, cause, "use one that does, or copy the dataset").in_file(self.url(path))
    }
}
