//! Rewriting an array's list of codecs, so that zarrs leaves those of numcodecs to us.
//!
//! zarrs lacks most of them, rounds a scale and an offset to `f32`, and allocates what a stream claims.

use serde_json::{Value, json};

use super::bounded;
use super::numcodecs::Numcodec;

/// Codecs of zarr v3 that only arrange a chunk's elements, and are left to zarrs.
const ARRANGERS: [&str; 3] = ["transpose", "reshape", "zarrs.squeeze"];
/// It only drops bits when it encodes.
const BIT_ROUND: &str = "bitround";

/// The error says which codec cannot be read. Malformed metadata is left for zarrs to refuse.
pub(super) fn substitute(metadata: &mut Value) -> Result<(), String> {
    bounded::register();
    if let Some(codecs) = metadata.get_mut("codecs") {
        return substitute_v3(codecs);
    }
    // In v2 every codec takes the bytes of the one before it, and the compressor is just the last.
    let filters = match metadata.get("filters") {
        None | Some(Value::Null) => &[][..],
        Some(Value::Array(filters)) => &filters[..],
        Some(_) => return Ok(()),
    };
    let mut own = Vec::new();
    for settings in filters.iter().chain([&metadata["compressor"]]).filter(|settings| !settings.is_null()) {
        let Some(id) = settings["id"].as_str().map(without_prefix) else { return Ok(()) };
        if id != BIT_ROUND {
            Numcodec::new(id, settings).ok_or_else(|| refusal(id, settings))?;
            own.push(json!({"id": bounded::NAME, "codec": id, "settings": settings}));
        }
    }
    if let Some(table) = metadata.as_object_mut() {
        table.insert("compressor".into(), own.pop().unwrap_or_default());
        table.insert("filters".into(), if own.is_empty() { Value::Null } else { own.into() });
    }
    Ok(())
}

/// In v3 a filter comes before the `bytes` codec. Ours take bytes, and so move to just after it.
fn substitute_v3(codecs: &mut Value) -> Result<(), String> {
    let Some(listed) = codecs.as_array() else { return Ok(()) };
    let mut rewritten = Vec::new();
    let mut filters: Vec<(Numcodec, Value)> = Vec::new();
    let mut is_bytes = false;
    for codec in listed {
        let Some(name) = codec.as_str().or(codec["name"].as_str()) else { return Ok(()) };
        let settings = &codec["configuration"];
        let id = without_prefix(name);
        let misplaced = || format!("a filter of numcodecs before the codec {name:?} is not read");
        match name {
            _ if id == BIT_ROUND => {}
            _ if ARRANGERS.contains(&name) => {
                if !filters.iter().all(|(filter, _)| matches!(filter, Numcodec::Numbers(own) if own.is_elementwise())) {
                    return Err(misplaced());
                }
                rewritten.push(codec.clone());
            }
            "bytes" if !filters.is_empty() => {
                // zarr-python swaps the bytes on one side of such a filter, and not on the other.
                let is_big = |filter: &Numcodec| matches!(filter, Numcodec::Numbers(own) if own.is_big_endian());
                if settings["endian"] == "big" || filters.iter().any(|(filter, _)| is_big(filter)) {
                    return Err("in zarr v3, a filter of numcodecs on big-endian numbers is not read".into());
                }
                rewritten.push(json!({"name": "bytes", "configuration": {"endian": "little"}}));
                rewritten.extend(filters.drain(..).map(|(_, own)| own));
                is_bytes = true;
            }
            "bytes" | "endian" | "packbits" | "sharding_indexed" => {
                if !filters.is_empty() {
                    return Err(misplaced());
                }
                let mut codec = codec.clone();
                if let Some(within_shard) = codec.pointer_mut("/configuration/codecs") {
                    substitute_v3(within_shard)?;
                }
                rewritten.push(codec);
                is_bytes = true;
            }
            _ => {
                let parsed = Numcodec::new(id, settings).ok_or_else(|| refusal(name, settings))?;
                let own = json!({"name": bounded::NAME, "configuration": {"codec": id, "settings": settings}});
                if is_bytes {
                    rewritten.push(own);
                } else {
                    filters.push((parsed, own));
                }
            }
        }
    }
    *codecs = rewritten.into();
    Ok(())
}

fn without_prefix(name: &str) -> &str {
    name.strip_prefix("numcodecs.").unwrap_or(name)
}

fn refusal(name: &str, settings: &Value) -> String {
    format!("the codec {name:?} with the settings {:.200} is not read", settings.to_string())
}
