//! Zarr v2 and v3 arrays, in a folder, a zip or any other store of keys.

mod adapter;
mod array;
mod bounded;
mod chain;
mod encoder;
mod folder;
mod numcodecs;
mod picture_codec;
mod store;
mod zip;

use std::sync::Arc;

use serde_json::Value;

pub(crate) use self::array::Array;
pub use self::encoder::{Encoder, compressor};
pub use self::store::Store;
use crate::runtime::Context;
use crate::storage::{Location, MAX_TEXT_BYTES, parse_json, refuse_lfs_pointer};
use crate::{Error, Result};

/// Deeper groups than this are taken for a loop of links.
const MAX_DEPTH: usize = 8;
const MAX_ENTRIES: usize = 1 << 12;

pub fn open_store(location: &Location, context: &Context) -> Result<Arc<dyn Store>> {
    let is_zip = location.is_archive(&["zip"])?;
    Ok(if is_zip { Arc::new(zip::Zip::open(location, context)?) } else { Arc::new(folder::Folder(location.clone())) })
}

fn read_json(store: &dyn Store, key: &str, context: &Context) -> Result<Option<Value>> {
    let parse = |bytes: Vec<u8>| {
        refuse_lfs_pointer(store.name(key), &bytes)?;
        parse_json(store.name(key), String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}'))
    };
    store.get(key, MAX_TEXT_BYTES, context)?.map(parse).transpose()
}

/// An array's metadata in either version, and its key.
fn array_metadata(store: &dyn Store, path: &str, context: &Context) -> Result<Option<(String, Value)>> {
    for key in [format!("{path}/zarr.json"), format!("{path}/.zarray")] {
        if let Some(metadata) = read_json(store, &key, context)? {
            return Ok((metadata["node_type"] != "group").then_some((key, metadata)));
        }
    }
    Ok(None)
}

pub(super) fn is_array(store: &dyn Store, path: &str, context: &Context) -> Result<bool> {
    Ok(array_metadata(store, path, context)?.is_some())
}

/// The arrays in a group and the groups within it, as sorted paths from that group.
pub(crate) fn array_names(store: &dyn Store, top: &str, context: &Context) -> Result<Vec<String>> {
    let mut names = Vec::new();
    let mut groups = vec![top.to_owned()];
    let mut seen = 0;
    while let Some(group) = groups.pop() {
        for path in store.folders(&group, context)?.into_iter().map(|child| format!("{group}/{child}")) {
            seen += 1;
            if seen > MAX_ENTRIES {
                let cause = format!("it has over {MAX_ENTRIES} groups and arrays");
                return Err(Error::data(store.name(top), cause, "look for a loop of links"));
            } else if is_array(store, &path, context)? {
                names.push(path[top.len() + 1..].to_owned());
            } else if path.matches('/').count() < MAX_DEPTH {
                groups.push(path);
            }
        }
    }
    names.sort();
    Ok(names)
}

pub(super) fn is_group(store: &dyn Store, context: &Context) -> Result<bool> {
    Ok(store.size(".zgroup", context)?.is_some()
        || read_json(store, "zarr.json", context)?.is_some_and(|node| node["node_type"] == "group"))
}

/// The attributes of the group `meta`, or null.
pub(crate) fn meta_attributes(store: &dyn Store, context: &Context) -> Result<Value> {
    Ok(match read_json(store, "meta/zarr.json", context)? {
        Some(group) => group["attributes"].clone(),
        None => read_json(store, "meta/.zattrs", context)?.unwrap_or_default(),
    })
}
