//! What the preview page fetches: the catalog, raw rows and decoded frames. The page makes the samples itself.
//!
//! A dataset whose metadata cannot be read, or that has no sound episode, is refused before anything is served.

mod columns;
mod damage;
mod export;
mod findings;
mod http;
mod open_dataset;
mod routes;
mod served;
mod site;

use epifeed_core::Recipe;

pub(crate) use self::export::Export;
pub(crate) use self::http::Server;
pub(crate) use self::routes::Live;
pub(crate) use self::served::Invocation;
use crate::{Error, ErrorKind, Result};

/// The page's files by name, from `build.rs`. None, where it was built without Node.
const PAGE: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/page.rs"));

fn require_page() -> Result<()> {
    if PAGE.is_empty() {
        let missing = Error::new(ErrorKind::Engine, "this build has no preview page");
        return Err(missing.with_remedy(
            "install Node with npm, run `rustup target add wasm32-unknown-unknown`, and install epifeed again",
        ));
    }
    Ok(())
}

/// The page runs the core alone, and the core reads no files.
fn require_previewable(recipe: &Recipe) -> Result<()> {
    match recipe
        .members()
        .into_iter()
        .flat_map(|member| member.fields.iter().flatten())
        .find(|(_, field)| field.embed.is_some())
    {
        Some((name, _)) => {
            Err(Error::usage(format!("fields.{name}: the preview cannot read embeddings"))
                .with_remedy("leave out `embed`"))
        }
        None => Ok(()),
    }
}
