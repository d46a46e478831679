//! What `huggingface_hub` and LeRobot have downloaded of a dataset. Nothing is ever written there.
//!
//! The caches are `HF_HUB_CACHE`, by default `hub` in `HF_HOME`, and `hub` in `HF_LEROBOT_HOME`, by default `lerobot`
//! in `HF_HOME`. `HF_HOME` defaults to `huggingface` in `XDG_CACHE_HOME` or in `~/.cache`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::{env, fs};

use serde::Deserialize;
use walkdir::WalkDir;

use super::name::is_commit;
use super::tree::{Listing, Node, Scope};
use crate::storage::local;
use crate::storage::settings::first_variable;

/// The version of `trees/COMMIT.json` that is read.
const TREE_VERSION: u32 = 1;

pub(super) struct Copies {
    /// The dataset's folders in the two caches.
    caches: Vec<PathBuf>,
    /// Where LeRobot records it, and where its older versions downloaded it.
    pub plain_folder: Option<PathBuf>,
}

#[derive(Deserialize)]
struct StoredTree {
    format_version: u32,
    files: BTreeMap<String, StoredFile>,
}

#[derive(Deserialize)]
struct StoredFile {
    size: u64,
    blob_id: String,
    lfs_sha256: Option<String>,
}

/// The path in the first of these variables that is set.
pub(super) fn path_variable(names: &[&str]) -> Option<PathBuf> {
    local::absolute(first_variable(names)?.as_ref()).ok()
}

pub(super) fn home() -> Option<PathBuf> {
    let caches = || path_variable(&["XDG_CACHE_HOME"]).or_else(|| Some(env::home_dir()?.join(".cache")));
    path_variable(&["HF_HOME"]).or_else(|| Some(caches()?.join("huggingface")))
}

/// With their paths from it. A link counts as what it leads to.
fn files_below(folder: &Path) -> impl Iterator<Item = (String, walkdir::DirEntry)> {
    let files = WalkDir::new(folder).follow_links(true).into_iter().flatten().filter(|it| it.file_type().is_file());
    files.filter_map(move |file| Some((file.path().strip_prefix(folder).ok()?.to_str()?.to_owned(), file)))
}

impl Copies {
    pub fn of(id: &str) -> Self {
        let hub = path_variable(&["HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"]).or_else(|| Some(home()?.join("hub")));
        let lerobot = path_variable(&["HF_LEROBOT_HOME"]).or_else(|| Some(home()?.join("lerobot")));
        let caches = hub.into_iter().chain(lerobot.iter().map(|home| home.join("hub")));
        Self {
            caches: caches.map(|cache| cache.join(format!("datasets--{}", id.replace('/', "--")))).collect(),
            plain_folder: lerobot.map(|home| home.join(id)).filter(|folder| folder.is_dir()),
        }
    }

    fn snapshots(&self, commit: &str) -> impl Iterator<Item = PathBuf> {
        self.caches.iter().map(move |cache| cache.join("snapshots").join(commit))
    }

    /// What a revision stood for when it was last downloaded.
    pub fn commit_of(&self, revision: &str) -> Option<String> {
        let read = |file: PathBuf| Some((file.metadata().ok()?.modified().ok(), fs::read_to_string(file).ok()?));
        let mut noted = Vec::from_iter(self.caches.iter().filter_map(|cache| read(cache.join("refs").join(revision))));
        noted.sort();
        let candidates = noted.iter().rev().map(|(_, commit)| commit.trim()).chain([revision]);
        let mut commits = candidates.filter(|commit| is_commit(commit));
        commits.find(|commit| self.snapshots(commit).any(|snapshot| snapshot.is_dir())).map(String::from)
    }

    /// The branches and tags that were downloaded, and the commits that none of them stands for.
    pub fn revisions(&self) -> BTreeSet<String> {
        let mut names = BTreeSet::new();
        let mut commits = BTreeSet::new();
        for cache in &self.caches {
            names.extend(files_below(&cache.join("refs")).map(|(name, _)| name));
            let snapshots = fs::read_dir(cache.join("snapshots")).into_iter().flatten().flatten();
            commits.extend(snapshots.filter_map(|snapshot| snapshot.file_name().into_string().ok()));
        }
        let named =
            BTreeMap::from_iter(names.into_iter().filter_map(|name| Some((name.clone(), self.commit_of(&name)?))));
        commits.retain(|commit| named.values().all(|other| other != commit));
        named.into_keys().chain(commits).collect()
    }

    /// One of another length was cut short or edited.
    /// Its hash is not checked.
    pub fn file(&self, commit: &str, path: &str, length: u64) -> Option<PathBuf> {
        let mut files = self.snapshots(commit).map(|snapshot| snapshot.join(path));
        files.find(|file| file.metadata().is_ok_and(|found| found.is_file() && found.len() == length))
    }

    /// All of a commit, downloaded or not. Only newer clients note that.
    pub fn noted_listing(&self, commit: &str) -> Option<Listing> {
        let read = |cache: &PathBuf| {
            let tree = fs::read(cache.join("trees").join(format!("{commit}.json"))).ok()?;
            serde_json::from_slice::<StoredTree>(&tree).ok().filter(|tree| tree.format_version == TREE_VERSION)
        };
        let mut listing = Listing::new(Scope::all());
        let insert = |(path, file): (String, StoredFile)| {
            listing.insert(path, Node::File { length: file.size, hash: file.lfs_sha256.unwrap_or(file.blob_id) })
        };
        self.caches.iter().find_map(read)?.files.into_iter().all(insert).then_some(listing)
    }

    /// Only what was downloaded of a commit.
    pub fn found_listing(&self, commit: &str) -> Listing {
        let mut listing = Listing::new(Scope::all());
        for snapshot in self.snapshots(commit) {
            for (path, file) in files_below(&snapshot) {
                let blob = file.path().read_link().ok().and_then(|blob| Some(blob.file_name()?.to_str()?.to_owned()));
                let length = file.metadata().map_or(0, |found| found.len());
                _ = listing.insert(path, Node::File { length, hash: blob.unwrap_or_else(|| commit.into()) });
            }
        }
        listing
    }
}
