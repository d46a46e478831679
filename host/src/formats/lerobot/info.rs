//! `meta/info.json`.

use std::path::{Component, Path};

use epifeed_core::Catalog;
use serde_json::{Map, Value};

use super::json::whole_number;
use super::v1;
use crate::runtime::{Context, Severity};
use crate::storage::Location;
use crate::{Error, Result};

pub(super) const FILE: &str = "meta/info.json";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Version {
    V20,
    V21,
    V30,
}

impl Version {
    pub fn format_name(self) -> &'static str {
        match self {
            Self::V20 => "lerobot-v2.0",
            Self::V21 => "lerobot-v2.1",
            Self::V30 => "lerobot-v3.0",
        }
    }
}

pub(super) struct Info {
    pub root: Location,
    pub version: Version,
    pub fps: f64,
    pub features: Map<String, Value>,
    chunks_size: i64,
    /// The whole file.
    pub json: Value,
}

/// What the fields of a path template stand for.
#[derive(Clone, Copy)]
pub(super) struct Slot {
    pub episode: i64,
    /// In v3, the chunk and file numbers.
    pub file: Option<[i64; 2]>,
}

impl Slot {
    /// The first file of v3.
    pub fn first(episode: i64) -> Self {
        Self { episode, file: Some([0, 0]) }
    }
}

impl Info {
    pub fn read(root: &Location, context: &Context) -> Result<Self> {
        let file = root.join(FILE);
        let json: Value = match file.read_json(context) {
            Err(error) if error.is_not_found() && v1::has_info(root, context)? => return Err(v1::refusal(root)),
            json => json?,
        };
        let stated = &json["codebase_version"];
        let version = match stated.as_str().unwrap_or_default().trim_start_matches('v').split('.').collect::<Vec<_>>()[..]
        {
            ["2", "0", ..] => Version::V20,
            ["2", "1", ..] => Version::V21,
            ["3", "0", ..] => Version::V30,
            _ => {
                return Err(Error::data(
                    &file,
                    format!("codebase_version is {stated}"),
                    "convert the dataset to v2.0, v2.1 or v3.0",
                ));
            }
        };
        if let Some(storage) = json["storage_format"].as_str().filter(|storage| *storage != "lerobot") {
            return Err(Error::data(
                &file,
                format!("storage_format is {storage:?}"),
                "use the dataset's Parquet and MP4 form",
            ));
        }
        let fps = json["fps"].as_f64().filter(|fps| *fps > 0.0);
        let fps = fps.ok_or_else(|| {
            Error::data(&file, format!("fps is {}", json["fps"]), "give the rate as a positive number")
        })?;
        let features =
            json["features"].as_object().cloned().ok_or_else(|| Error::damaged(&file, "it lists no features"))?;
        let stated = &json["chunks_size"];
        let chunks_size = whole_number::<i64>(stated);
        if stated.is_f64() && chunks_size.is_none() {
            return Err(Error::data(&file, format!("chunks_size is {stated}"), "give a whole number"));
        }
        let chunks_size = chunks_size.filter(|size| *size > 0).unwrap_or(1000);
        Ok(Self { root: root.clone(), version, fps, features, chunks_size, json })
    }

    pub fn location(&self) -> Location {
        self.root.join(FILE)
    }

    /// The features of dtype `video`, in a fixed order.
    pub fn video_keys(&self) -> impl Iterator<Item = &str> {
        self.features.iter().filter(|(_, feature)| feature["dtype"] == "video").map(|(key, _)| key.as_str())
    }

    /// A path from the dataset's own files, which must not lead out of it.
    ///
    /// One that is absolute or has `..` is refused, whether it comes from a template, a camera's name or a picture's
    /// `path`.
    pub fn inside(&self, relative: &str) -> Result<Location> {
        if !Path::new(relative).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
            return Err(Error::data(
                self.location(),
                format!("the path {relative:?} leads out of the dataset"),
                "use a link instead",
            ));
        }
        Ok(self.root.join(relative))
    }

    fn template(&self, key: &str, defaults: [&'static str; 2]) -> &str {
        self.json[key].as_str().unwrap_or(defaults[usize::from(self.version == Version::V30)])
    }

    fn table_template(&self) -> &str {
        let defaults = [
            "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet",
            "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet",
        ];
        self.template("data_path", defaults)
    }

    pub fn table_path(&self, slot: Slot) -> Result<Location> {
        self.expand(self.table_template(), slot, "")
    }

    /// The folder that holds all tables, unless that is the dataset itself.
    pub fn table_folder(&self) -> Result<Option<Location>> {
        let fixed = self.table_template().split('{').next().unwrap_or_default();
        fixed.rsplit_once('/').map(|(folder, _)| self.inside(folder)).transpose()
    }

    fn video_template(&self) -> &str {
        let defaults = [
            "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4",
            "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4",
        ];
        self.template("video_path", defaults)
    }

    pub fn video_path(&self, slot: Slot, key: &str) -> Result<Location> {
        self.expand(self.video_template(), slot, key)
    }

    pub fn has_a_video_an_episode(&self) -> bool {
        self.video_template().contains("{episode_index")
    }

    /// The folder that holds a folder for each camera, if there is one.
    pub fn cameras_folder(&self, slot: Slot) -> Result<Option<Location>> {
        self.video_template().split_once("/{video_key}/").map(|(folder, _)| self.expand(folder, slot, "")).transpose()
    }

    /// Fills in Python's `{name}` and `{name:03d}`.
    fn expand(&self, template: &str, slot: Slot, video_key: &str) -> Result<Location> {
        let unknown = || {
            Error::data(
                self.location(),
                format!("the path template {template:?} cannot be filled in"),
                "mend data_path or video_path",
            )
        };
        let episode_chunk = slot.episode / self.chunks_size;
        // Some converters to v3 write this pair for `chunk_index` and `file_index`.
        let is_renamed = template.contains("{episode_file");
        let mut pieces = template.split('{');
        let mut path = pieces.next().unwrap_or_default().to_owned();
        for piece in pieces {
            let (field, rest) = piece.split_once('}').ok_or_else(unknown)?;
            let (name, format) = field.split_once(':').unwrap_or((field, ""));
            let width = usize::from(format.trim_end_matches('d').parse::<u8>().unwrap_or(0));
            let number = |number: i64| format!("{number:0width$}");
            path += &match (name, slot.file) {
                ("video_key", _) => video_key.into(),
                ("episode_index", _) => number(slot.episode),
                ("episode_chunk", Some([chunk, _])) if is_renamed => number(chunk),
                ("episode_chunk", _) | ("chunk_index", None) => number(episode_chunk),
                ("chunk_index", Some([chunk, _])) => number(chunk),
                ("file_index" | "episode_file", Some([_, file])) => number(file),
                _ => return Err(unknown()),
            };
            path += rest;
        }
        self.inside(&path)
    }

    pub fn compare_totals(&self, catalog: &Catalog, context: &Context) {
        for (key, found) in [("total_episodes", catalog.episodes.len() as u64), ("total_frames", catalog.steps())] {
            let stated = &self.json[key];
            if stated.as_f64().is_some_and(|stated| stated >= 0.0) && whole_number::<u64>(stated) != Some(found) {
                let cause = format!("{key} is {stated}, but the listed episodes come to {found}");
                context.warn(
                    Severity::Fault,
                    key,
                    Error::data(self.location(), cause, "if the copy is complete, mend the total"),
                );
            }
        }
    }
}

/// A camera's setting, which different releases keep in different places.
pub(super) fn setting<'a>(feature: &'a Value, key: &str) -> &'a Value {
    let places = ["info", "video_info"]
        .into_iter()
        .flat_map(|table| [&feature[table][key], &feature[table][format!("video.{key}")]]);
    places.into_iter().find(|value| !value.is_null()).unwrap_or(&Value::Null)
}
