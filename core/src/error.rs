use std::fmt;

/// Why the core refused. The text names the key or value at fault and the remedy.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Error {
    /// The recipe is malformed or does not fit the catalog.
    Recipe(String),
    /// The host handed over something other than what was asked for.
    Data(String),
}

pub type Result<T> = std::result::Result<T, Error>;

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Recipe(text) | Self::Data(text)) = self;
        f.write_str(text)
    }
}

impl std::error::Error for Error {}

impl Error {
    /// Names the recipe key that the error arose under.
    pub(crate) fn under(self, key: &str) -> Self {
        match self {
            Self::Recipe(text) => Self::Recipe(format!("{key}: {text}")),
            data => data,
        }
    }
}

/// Returns a recipe error unless the condition holds.
macro_rules! require {
    ($condition:expr, $($message:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::Error::Recipe(format!($($message)+)));
        }
    };
}
pub(crate) use require;

/// Suggests the nearest of the known words, or lists them when none is near.
pub(crate) fn suggest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let known: Vec<&str> = known.into_iter().collect();
    let distance = |candidate: &str| strsim::damerau_levenshtein(&word.to_lowercase(), &candidate.to_lowercase());
    match known.iter().min_by_key(|candidate| distance(candidate)) {
        Some(nearest) if distance(nearest) <= 1 + word.len() / 4 => format!("did you mean {nearest:?}?"),
        Some(_) => format!("choose from {}", known.join(", ")),
        None => "there is none to choose from".into(),
    }
}
