//! The files and folders of a commit, as far as they have been listed.

use std::collections::BTreeMap;
use std::ops::Bound;

use once_cell::race::OnceBox;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Node {
    Folder,
    /// The hash of its contents is the one that downloads are named by.
    File {
        length: u64,
        hash: String,
    },
}

/// What one listing covers.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Scope {
    /// From the dataset's top, which is the empty path.
    pub folder: String,
    /// Otherwise it has only what lies directly in the folder.
    pub is_deep: bool,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Listing {
    scope: Scope,
    /// By their paths from the dataset's top.
    nodes: BTreeMap<String, Node>,
}

/// It only grows, and takes no lock, so a forked worker has its parent's listings.
#[derive(Default)]
pub(super) struct Listings(OnceBox<(Listing, Listings)>);

pub(super) fn parent(path: &str) -> &str {
    path.rsplit_once('/').map_or("", |(parent, _)| parent)
}

fn is_below(path: &str, folder: &str) -> bool {
    folder.is_empty() || path.strip_prefix(folder).is_some_and(|rest| rest.starts_with('/'))
}

impl Scope {
    pub fn all() -> Self {
        Self { folder: String::new(), is_deep: true }
    }

    fn covers(&self, other: &Self) -> bool {
        self == other || (self.is_deep && (other.folder == self.folder || is_below(&other.folder, &self.folder)))
    }
}

impl Listing {
    pub fn new(scope: Scope) -> Self {
        Self { scope, nodes: BTreeMap::new() }
    }

    /// Adds the folders above it too. Returns false for a path that leaves the scope's folder.
    #[must_use]
    pub fn insert(&mut self, path: String, node: Node) -> bool {
        if !is_below(&path, &self.scope.folder) || path.split('/').any(|part| matches!(part, "" | "." | "..")) {
            return false;
        }
        let mut folder = parent(&path);
        while folder != self.scope.folder && !self.nodes.contains_key(folder) {
            self.nodes.insert(folder.into(), Node::Folder);
            folder = parent(folder);
        }
        self.nodes.insert(path, node);
        true
    }

    pub fn node(&self, path: &str) -> Option<&Node> {
        self.nodes.get(path)
    }

    pub fn below<'a>(&'a self, folder: &str) -> impl Iterator<Item = (&'a String, &'a Node)> + use<'a> {
        let prefix = if folder.is_empty() { String::new() } else { format!("{folder}/") };
        let from_prefix = self.nodes.range::<str, _>((Bound::Included(&*prefix), Bound::Unbounded));
        from_prefix.take_while(move |(path, _)| path.starts_with(&prefix))
    }
}

impl Listings {
    pub fn covering(&self, scope: &Scope) -> Option<&Listing> {
        let links = std::iter::successors(self.0.get(), |(_, later)| later.0.get());
        links.map(|(listing, _)| listing).find(|listing| listing.scope.covers(scope))
    }

    pub fn add(&self, listing: Listing) {
        let mut link = Box::new((listing, Self::default()));
        let mut end = self;
        while let Err(refused) = end.0.set(link) {
            link = refused;
            end = &end.0.get().expect("it was set").1;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_listing_holds_only_what_lies_below_its_folder() {
        let mut listing = Listing::new(Scope { folder: "a".into(), is_deep: true });
        let mut insert = |path: &str| listing.insert(path.into(), Node::File { length: 1, hash: String::new() });
        assert_eq!(["a/b/c", "a/b c", "a b/c", "a/../c"].map(&mut insert), [true, true, false, false]);
        assert_eq!(listing.node("a/b"), Some(&Node::Folder));
        assert_eq!(Vec::from_iter(listing.below("a/b").map(|(path, _)| path)), ["a/b/c"]);
    }
}
