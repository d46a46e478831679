//! From a recipe and its datasets to what the core opens: statistics, filters that read data, and token ids.

mod dataset;
mod embed;
mod recipe_file;
mod resolve;
mod tokenize;
mod toml_syntax;

pub(crate) use self::dataset::{Binding, BoundDataset, UnboundDataset};
pub(crate) use self::embed::Embedder;
pub use self::recipe_file::{load_recipe, read_recipe};
pub(crate) use self::recipe_file::{named_files, parse_recipe, read_recipe_text, warn_if_empty, with_episode_layout};
pub(crate) use self::resolve::{left_out_fields, stats_episodes, warn_of_left_out_fields};
