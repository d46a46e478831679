//! What a cache's folder holds. Only files that are named as the cache names its own are counted or deleted.

use std::fs;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::ledger::Ledger;
use super::part::PartPath;
use super::{ROOT, open_to_read, users};
use crate::Result;
use crate::error::AtPath;
use crate::runtime::Context;
use crate::storage::{Location, local};

pub(super) const LABEL: &str = "label.json";
/// In hexadecimal digits.
pub(super) const NAME_LENGTH: usize = 32;
const MAX_LABEL_BYTES: u64 = 64 << 10;

/// Says what a shelf is for, to people alone. Its file's time is when the shelf was last used.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Label {
    pub dataset: String,
    pub contents: String,
}

impl Label {
    pub fn read(shelf: &Path) -> Option<Self> {
        let mut text = Vec::new();
        open_to_read(&shelf.join(LABEL)).and_then(|file| file.take(MAX_LABEL_BYTES).read_to_end(&mut text)).ok()?;
        serde_json::from_slice(&text).ok()
    }
}

pub(super) struct ShelfFiles {
    pub name: String,
    folder: PathBuf,
    /// Each with its length.
    pub parts: Vec<(PartPath, u64)>,
    pub last_used: SystemTime,
}

impl ShelfFiles {
    fn in_folder(folder: PathBuf) -> Option<Self> {
        let name = folder.file_name()?.to_str()?.to_owned();
        let is_shelf = name.len() == NAME_LENGTH && name.bytes().all(|digit| digit.is_ascii_hexdigit());
        let part = |entry: fs::DirEntry| Some((PartPath::recognise(&entry.path())?, entry.metadata().ok()?.len()));
        let entries = (is_shelf && !folder.is_symlink()).then(|| fs::read_dir(&folder))?.ok()?;
        let last_used = folder.join(LABEL).metadata().and_then(|label| label.modified());
        let parts = entries.flatten().filter_map(part).collect();
        Some(Self { name, folder, parts, last_used: last_used.unwrap_or(SystemTime::UNIX_EPOCH) })
    }

    pub fn bytes(&self) -> u64 {
        self.parts.iter().map(|(_, length)| length).sum()
    }

    pub fn remove_if_empty(&self) {
        if !self.parts.iter().any(|(part, _)| part.path.exists()) {
            fs::remove_file(self.folder.join(LABEL)).ok();
            fs::remove_dir(&self.folder).ok();
        }
    }
}

pub(super) fn shelves_in(root: &Path) -> io::Result<Vec<ShelfFiles>> {
    Ok(fs::read_dir(root)?.flatten().filter_map(|entry| ShelfFiles::in_folder(entry.path())).collect())
}

pub(crate) struct ShelfSummary {
    /// Empty if the label is lost.
    pub dataset: String,
    pub contents: String,
    pub entries: usize,
    pub bytes: u64,
    pub last_used: SystemTime,
}

/// The shelves of a folder that may not be there, for those who list or free them.
pub(crate) struct Inventory {
    root: PathBuf,
    shelves: Vec<(Label, ShelfFiles)>,
}

impl Inventory {
    /// Of the datasets at or below `within`, or of all.
    pub fn take(folder: &Path, within: Option<&Location>) -> Result<Self> {
        let root = local::destination(folder)?.join(ROOT);
        let found = local::if_present(&root, shelves_in(&root).at(&root))?.unwrap_or_default();
        let labelled = found.into_iter().map(|shelf| (Label::read(&shelf.folder).unwrap_or_default(), shelf));
        let top = within.map(Location::without_links);
        let is_within = |dataset: &str| top.as_ref().is_none_or(|top| Path::new(dataset).starts_with(top));
        let is_wanted = |Label { dataset, .. }: &Label| {
            is_within(dataset) || dataset.rsplit_once('#').is_some_and(|(without_split, _)| is_within(without_split))
        };
        Ok(Self { shelves: labelled.filter(|(label, _)| is_wanted(label)).collect(), root })
    }

    pub fn is_empty(&self) -> bool {
        self.shelves.is_empty()
    }

    pub fn bytes(&self) -> u64 {
        self.shelves.iter().map(|(_, shelf)| shelf.bytes()).sum()
    }

    /// By dataset.
    pub fn summaries(&self) -> Vec<ShelfSummary> {
        let summary = |(Label { dataset, contents }, shelf): &(Label, ShelfFiles)| ShelfSummary {
            dataset: dataset.clone(),
            contents: contents.clone(),
            entries: shelf.parts.iter().flat_map(|(part, _)| part.open()?.entry_count()).sum(),
            bytes: shelf.bytes(),
            last_used: shelf.last_used,
        };
        let mut summaries = Vec::from_iter(self.shelves.iter().map(summary));
        summaries.sort_by(|a, b| (&a.dataset, &a.contents).cmp(&(&b.dataset, &b.contents)));
        summaries
    }

    /// Deletes the shelves, of which there is at least one. A run that is using one fills it again.
    pub fn clear(self, context: &Context) -> Result<()> {
        for (part, _) in self.shelves.iter().flat_map(|(_, shelf)| &shelf.parts) {
            local::if_present(&part.path, fs::remove_file(&part.path).at(&part.path))?;
        }
        let mut ledger = Ledger::lock(&self.root, context).at(&self.root)?;
        self.shelves.iter().for_each(|(_, shelf)| shelf.remove_if_empty());
        users::claimed_shelves(&self.root).and_then(|_| ledger.recount()).map(drop).at(&self.root)
    }
}
