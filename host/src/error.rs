use std::path::{Path, PathBuf};
use std::{fmt, io};

use rustix::io::Errno;

/// A failing disk or mount, or a process that has run out of something. None says what the file is like.
const OUTAGES: [Errno; 7] =
    [Errno::IO, Errno::STALE, Errno::TIMEDOUT, Errno::NOTCONN, Errno::MFILE, Errno::NFILE, Errno::NOMEM];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The recipe or an argument is wrong.
    Usage,
    /// The dataset is damaged, inconsistent or of an unknown kind.
    Data,
    /// A record that other variants have is not there.
    MissingKey,
    /// A file is missing, or the system refused.
    Io(io::ErrorKind),
    /// The sandbox stopped the core, or a library failed in a way that it should not.
    Engine,
    /// The [`Observer`](crate::Observer) asked to stop.
    Interrupted,
}

/// What went wrong, where, and what to do about it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error(Box<Details>);

#[derive(Clone, Debug, PartialEq, Eq)]
struct Details {
    kind: ErrorKind,
    file: Option<PathBuf>,
    episode: Option<i64>,
    cause: String,
    remedy: Option<String>,
    is_outage: bool,
}

pub type Result<T> = std::result::Result<T, Error>;

/// The remedy for bytes that cannot be decoded.
pub(crate) const RESTORE: &str = "restore the file from a good copy, or leave its episodes out of the recipe";

impl Error {
    #[doc(hidden)]
    pub fn new(kind: ErrorKind, cause: impl fmt::Display) -> Self {
        let is_outage = kind == ErrorKind::Interrupted;
        Self(Box::new(Details { kind, file: None, episode: None, cause: cause.to_string(), remedy: None, is_outage }))
    }

    pub(crate) fn usage(cause: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Usage, cause)
    }

    pub(crate) fn data(file: impl Into<PathBuf>, cause: impl fmt::Display, remedy: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Data, cause).in_file(file).with_remedy(remedy)
    }

    /// Bytes that a decoder refused.
    pub(crate) fn damaged(file: impl Into<PathBuf>, cause: impl fmt::Display) -> Self {
        Self::data(file, cause, RESTORE)
    }

    pub(crate) fn io(file: impl Into<PathBuf>, error: &io::Error) -> Self {
        let (cause, remedy) = match error.kind() {
            io::ErrorKind::NotFound => {
                ("no such file or folder".into(), "check the path, and that the copy is complete")
            }
            io::ErrorKind::UnexpectedEof => return Self::damaged(file, "the file ends early"),
            _ => (error.to_string(), "check the path, its permissions and the disk"),
        };
        let failure = Self::new(ErrorKind::Io(error.kind()), cause).in_file(file).with_remedy(remedy);
        if Errno::from_io_error(error).is_some_and(|code| OUTAGES.contains(&code)) {
            failure.into_outage()
        } else {
            failure
        }
    }

    /// Names the file, unless one is named already. So does [`Self::in_episode`] for the episode.
    pub(crate) fn in_file(mut self, file: impl Into<PathBuf>) -> Self {
        self.0.file.get_or_insert_with(|| file.into());
        self
    }

    /// Names another file than the one named so far.
    pub(crate) fn relocated(mut self, file: impl Into<PathBuf>) -> Self {
        self.0.file = Some(file.into());
        self
    }

    pub(crate) fn in_episode(mut self, number: i64) -> Self {
        self.0.episode.get_or_insert(number);
        self
    }

    pub(crate) fn with_remedy(mut self, remedy: impl fmt::Display) -> Self {
        self.0.remedy = Some(remedy.to_string());
        self
    }

    /// Names the key of the recipe that a wrong setting lies under.
    pub(crate) fn under(mut self, key: &str) -> Self {
        if self.0.kind == ErrorKind::Usage {
            self.0.cause = format!("{key}: {}", self.0.cause);
        }
        self
    }

    /// Marks a failure of the storage itself, which says nothing about the data.
    #[doc(hidden)]
    pub fn into_outage(mut self) -> Self {
        self.0.is_outage = true;
        self
    }

    /// Whether the storage failed or the work was interrupted. Nothing may take that for damage or absence.
    pub(crate) fn is_outage(&self) -> bool {
        self.0.is_outage
    }

    pub(crate) fn is_not_found(&self) -> bool {
        self.0.kind == ErrorKind::Io(io::ErrorKind::NotFound) && !self.is_outage()
    }

    /// Whether it would come again on any machine.
    pub(crate) fn is_bad_data(&self) -> bool {
        matches!(self.0.kind, ErrorKind::Data | ErrorKind::MissingKey) || self.is_not_found()
    }

    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    pub fn file(&self) -> Option<&Path> {
        self.0.file.as_deref()
    }

    /// The stored episode number.
    pub fn episode(&self) -> Option<i64> {
        self.0.episode
    }

    pub fn cause(&self) -> &str {
        &self.0.cause
    }

    pub fn remedy(&self) -> Option<&str> {
        self.0.remedy.as_deref()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(file) = self.file() {
            write!(f, "{}: ", file.display())?;
        }
        if let Some(episode) = self.episode() {
            write!(f, "episode {episode}: ")?;
        }
        f.write_str(self.cause())?;
        self.remedy().map_or(Ok(()), |remedy| write!(f, "; {remedy}"))
    }
}

impl std::error::Error for Error {}

impl From<epifeed_core::Error> for Error {
    fn from(error: epifeed_core::Error) -> Self {
        let (kind, text) = match &error {
            epifeed_core::Error::Recipe(text) => (ErrorKind::Usage, text),
            epifeed_core::Error::Data(text) => (ErrorKind::Data, text),
        };
        // The core puts its remedy after the last semicolon.
        match text.rsplit_once("; ") {
            Some((cause, remedy)) => Self::new(kind, cause).with_remedy(remedy),
            None => Self::new(kind, text),
        }
    }
}

/// Names the path in an I/O error.
pub(crate) trait AtPath<T> {
    fn at(self, path: impl Into<PathBuf>) -> Result<T>;
}

impl<T> AtPath<T> for io::Result<T> {
    fn at(self, path: impl Into<PathBuf>) -> Result<T> {
        self.map_err(|error| Error::io(path, &error))
    }
}

pub(crate) trait UnlessOutage<T> {
    /// For a caller that can go on past a fault of the data: the outer error is an outage, and the inner one any other.
    fn unless_outage(self) -> Result<Result<T>>;
}

impl<T> UnlessOutage<T> for Result<T> {
    fn unless_outage(self) -> Result<Result<T>> {
        match self {
            Err(error) if error.is_outage() => Err(error),
            result => Ok(result),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failing_disk_is_an_outage_and_a_missing_or_forbidden_file_is_not() {
        let is_outage = |code: Errno| Error::io("file", &code.into()).is_outage();
        assert_eq!([Errno::IO, Errno::MFILE, Errno::NOENT, Errno::ACCESS].map(is_outage), [true, true, false, false]);
    }
}
