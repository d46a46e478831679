//! Zarr v2 and v3 arrays, in a folder, a zip or any other store of keys.

mod array;
mod bounded;
mod encoder;
mod group;
mod picture_codec;
mod remote;
mod staged;
mod store;
mod writer;

use std::sync::Arc;

use serde_json::Value;

pub(crate) use self::array::Array;
pub use self::encoder::{Encoder, compressor};
pub use self::group::Group;
pub use self::staged::Staged;
pub use self::store::{Store, folders_among, open_store};
pub use self::writer::{Sink, Writer};
use crate::{Error, Result, files};

/// Deeper groups than this are taken for a loop of links.
const MAX_DEPTH: usize = 8;
const MAX_ENTRIES: usize = 1 << 12;

fn read_json(store: &Arc<dyn Store>, key: &str) -> Result<Option<Value>> {
    let parse = |bytes: Vec<u8>| {
        files::refuse_lfs_pointer(&store.locate(key), &bytes)?;
        files::parse_json(&store.locate(key), String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}'))
    };
    store.get_within(key, files::MAX_TEXT_BYTES)?.map(parse).transpose()
}

/// An array's metadata in either version, and its key.
fn array_metadata(store: &Arc<dyn Store>, path: &str) -> Result<Option<(String, Value)>> {
    for key in [format!("{path}/zarr.json"), format!("{path}/.zarray")] {
        if let Some(metadata) = read_json(store, &key)? {
            return Ok((metadata["node_type"] != "group").then_some((key, metadata)));
        }
    }
    Ok(None)
}

pub(crate) fn is_array(store: &Arc<dyn Store>, path: &str) -> Result<bool> {
    Ok(array_metadata(store, path)?.is_some())
}

/// The arrays in a group and the groups within it, as sorted paths from that group.
pub(crate) fn array_names(store: &Arc<dyn Store>, top: &str) -> Result<Vec<String>> {
    let (mut names, mut groups, mut seen) = (Vec::new(), vec![top.to_owned()], 0);
    while let Some(group) = groups.pop() {
        for path in store.folders(&group)?.into_iter().map(|child| format!("{group}/{child}")) {
            seen += 1;
            if seen > MAX_ENTRIES {
                let cause = format!("it has over {MAX_ENTRIES} groups and arrays");
                return Err(Error::data(&store.locate(top), cause, "look for a loop of links"));
            } else if is_array(store, &path)? {
                names.push(path[top.len() + 1..].to_owned());
            } else if path.matches('/').count() < MAX_DEPTH {
                groups.push(path);
            }
        }
    }
    names.sort();
    Ok(names)
}

fn is_group(store: &Arc<dyn Store>) -> Result<bool> {
    Ok(store.size(".zgroup")?.is_some()
        || read_json(store, "zarr.json")?.is_some_and(|node| node["node_type"] == "group"))
}

/// The attributes of the group `meta`, or null.
pub(crate) fn meta_attributes(store: &Arc<dyn Store>) -> Result<Value> {
    Ok(match read_json(store, "meta/zarr.json")? {
        Some(group) => group["attributes"].clone(),
        None => read_json(store, "meta/.zattrs")?.unwrap_or_default(),
    })
}

/// A number type as NumPy and zarr v2 spell it, such as `<f4`.
pub(crate) fn numpy_type(dtype: epifeed_core::Dtype) -> String {
    format!("{}{}{}", if dtype.size() == 1 { '|' } else { '<' }, &dtype.name()[..1], dtype.size())
}
