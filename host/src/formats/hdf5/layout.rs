//! The ways in which a file may hold its episodes, as the recipe's `episode_layout` spells them.

use std::fmt;
use std::str::FromStr;

use crate::{Error, Result};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Layout {
    /// The whole file is one episode.
    File,
    /// The groups whose paths match one of these patterns.
    Groups(Vec<String>),
    /// `actions_0`, `observations_0`, `actions_1` and so on.
    NumberedArrays,
    /// Episodes follow one another in the same arrays, and these arrays say where.
    Flat(Marks, Vec<String>),
}

/// What the arrays hold that divide a flat file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Marks {
    /// A number a step, which changes from one episode to the next.
    Ids,
    /// Each episode's end row.
    Ends,
    /// A flag a step, set on an episode's first.
    StartFlags,
    /// A number a step, which falls back to its first value where an episode begins.
    Counter,
    /// A flag a step, set on an episode's last.
    EndFlags,
}

impl Marks {
    /// The most telling first.
    pub const ALL: [Self; 5] = [Self::Ids, Self::Ends, Self::StartFlags, Self::Counter, Self::EndFlags];

    fn name(self) -> &'static str {
        match self {
            Self::Ids => "ids",
            Self::Ends => "ends",
            Self::StartFlags => "start-flags",
            Self::Counter => "counter",
            Self::EndFlags => "end-flags",
        }
    }
}

impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File => f.write_str("file"),
            Self::Groups(patterns) => write!(f, "groups:{}", patterns.join(",")),
            Self::NumberedArrays => f.write_str("numbered-arrays"),
            Self::Flat(marks, arrays) => write!(f, "{}:{}", marks.name(), arrays.join(",")),
        }
    }
}

impl FromStr for Layout {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (kind, list) = text.split_once(':').unwrap_or((text, ""));
        let paths = list.split(',').map(|path| path.trim().trim_matches('/').to_owned());
        let paths = Vec::from_iter(paths.filter(|path| !path.is_empty()));
        let marks = Marks::ALL.into_iter().find(|marks| marks.name() == kind.trim());
        match (kind.trim(), marks, paths.is_empty()) {
            ("file", _, true) => Ok(Self::File),
            ("numbered-arrays", _, true) => Ok(Self::NumberedArrays),
            ("groups", _, false) => Ok(Self::Groups(paths)),
            (_, Some(marks), false) => Ok(Self::Flat(marks, paths)),
            _ => Err(Error::usage(format!("episode_layout: there is no layout {text:?}")).with_remedy(
                "give \"file\", \"numbered-arrays\", \"groups:data/demo_*\", \"end-flags:ARRAY,ARRAY\", \
                 \"start-flags:ARRAY\", \"ids:ARRAY\", \"counter:ARRAY\" or \"ends:ARRAY\"",
            )),
        }
    }
}

/// How the layout of each file is found.
#[derive(Clone, Debug)]
pub(crate) enum Division {
    ByStructure,
    /// Groups with the usual names, or else the whole file, as the loaders that the drop-ins replace have it.
    ByName,
    Given(Layout),
}
