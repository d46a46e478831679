//! Recipes in files.

use std::path::Path;

use epifeed_core::Recipe;
use epifeed_core::recipe::StatsSource;

use super::toml_syntax;
use crate::runtime::{Context, Options, Severity};
use crate::storage::{Location, decode_text};
use crate::{Error, Result};

const MAX_RECIPE_BYTES: u64 = 64 << 20;

/// Reads a recipe in TOML or JSON. Files that it names are looked for beside it.
pub fn read_recipe(path: impl AsRef<Path>) -> Result<Recipe> {
    load_recipe(path.as_ref(), &Options::default().context()?)
}

/// As [`read_recipe`], with someone to warn.
pub fn load_recipe(path: &Path, context: &Context) -> Result<Recipe> {
    let file = Location::parse(path)?;
    let text = read_recipe_text(&file, context)?;
    let recipe = parse_recipe(&text, &file.parent()).map_err(|error| error.in_file(&file))?;
    warn_if_empty(&text, &file, context);
    Ok(recipe)
}

pub(crate) fn read_recipe_text(file: &Location, context: &Context) -> Result<String> {
    decode_text(file, &file.read_file_or_pipe(MAX_RECIPE_BYTES, context)?)
}

/// A file that an editor has not saved yet, or that a failed command wrote, is valid TOML.
pub(crate) fn warn_if_empty(text: &str, file: &Location, context: &Context) {
    if text.lines().map(str::trim).all(|line| line.is_empty() || line.starts_with('#')) {
        let oddity = Error::usage("the recipe is empty, so samples have one step of every field").in_file(file);
        context.warn(Severity::Note, "empty recipe", oddity.with_remedy("if that is meant, write `version = 1` in it"));
    }
}

/// Files that the text names are looked for in `folder`.
pub(crate) fn parse_recipe(text: &str, folder: &Location) -> Result<Recipe> {
    let mut recipe = if text.trim_start().starts_with('{') {
        Recipe::from_json(text)?
    } else {
        Recipe::from_value(toml::from_str(text).map_err(|error| toml_syntax::explain(text, &error))?)?
    };
    for file in named_files(&mut recipe) {
        *file = folder.resolve_given(Path::new(file)).to_string_lossy().into_owned();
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

/// With the command line's `--episode-layout`, if that is given.
pub(crate) fn with_episode_layout(mut recipe: Recipe, layout: Option<&str>) -> Result<Recipe> {
    if let Some(layout) = layout {
        if recipe.datasets.is_some() {
            let refusal = Error::usage("--episode-layout is for one dataset, and the recipe is a mixture");
            return Err(refusal.with_remedy("set `episode_layout` in the recipe's `datasets`"));
        }
        recipe.episode_layout = Some(layout.into());
    }
    Ok(recipe)
}
