//! Recipes in files.

use std::fs;
use std::io::Read;
use std::path::Path;

use epifeed_core::recipe::StatsSource;

use crate::error::AtPath;
use crate::files::{absolute, decode_text};
use crate::{Error, Recipe, Result, storage};

const MAX_RECIPE_BYTES: u64 = 64 << 20;

/// Reads a recipe in TOML or JSON. Files that it names are looked for beside it.
pub fn read_recipe(path: impl AsRef<Path>) -> Result<Recipe> {
    let path = absolute(path.as_ref())?;
    let mut bytes = Vec::new();
    if storage::is_remote(&path) {
        bytes = storage::connect(&path, &Default::default()).and_then(|()| storage::read(&path, MAX_RECIPE_BYTES))?;
    } else {
        // Unlike a dataset's files, a recipe may come through a pipe.
        fs::File::open(&path).and_then(|file| file.take(MAX_RECIPE_BYTES + 1).read_to_end(&mut bytes)).at(&path)?;
        storage::require_within(&path, bytes.len() as u64, MAX_RECIPE_BYTES)?;
    }
    parse_recipe(&decode_text(&path, &bytes)?, &path).map_err(|error| error.in_file(&path))
}

/// `path` is where the text's file is, or would be.
pub(crate) fn parse_recipe(text: &str, path: &Path) -> Result<Recipe> {
    let mut recipe = if text.trim_start().starts_with('{') {
        Recipe::from_json(text)?
    } else {
        Recipe::from_value(toml::from_str(text).map_err(|error: toml::de::Error| {
            // The whole message quotes the line, however long.
            let line = error
                .span()
                .map_or(1, |span| text.as_bytes()[..span.start.min(text.len())].split(|&byte| byte == b'\n').count());
            let whole = Some(error.to_string()).filter(|whole| whole.len() < 1000);
            Error::usage(format!(
                "not valid TOML: {}",
                whole.unwrap_or(format!("line {line}: {}", error.message())).trim()
            ))
        })?)?
    };
    for file in named_files(&mut recipe)
        .into_iter()
        .filter(|file| !file.starts_with('~') && !storage::is_remote(Path::new(file)))
    {
        *file = path.with_file_name("").join(&file).to_string_lossy().into_owned();
    }
    Ok(recipe)
}

pub(crate) fn named_files(recipe: &mut Recipe) -> Vec<&mut String> {
    fn stats_file(source: &mut Option<StatsSource>) -> Option<&mut String> {
        if let Some(StatsSource::File(file)) = source { Some(file) } else { None }
    }
    let of_fields = recipe.fields.iter_mut().flat_map(|fields| fields.values_mut()).flat_map(|field| {
        let tokenizer = field.tokenize.as_mut().and_then(|rule| rule.file.as_mut());
        [stats_file(&mut field.stats), tokenizer, field.embed.as_mut().map(|rule| &mut rule.empty)]
    });
    let of_members = recipe.datasets.iter_mut().flatten().flat_map(|member| named_files(&mut member.recipe));
    of_fields.chain([stats_file(&mut recipe.stats)]).flatten().chain(of_members).collect()
}
