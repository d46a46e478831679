//! The embedded component, compiled for this processor once and then kept in the cache folder.

// Loading compiled code cannot be checked by wasmtime.
#![allow(unsafe_code)]

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Mutex;

use once_cell::race::OnceBox;
use wasmtime::component::Component;
use wasmtime::{Config, Engine};

use crate::runtime::sync::{PerProcess, lock};
use crate::storage::{CacheFile, sha256};
use crate::{Error, ErrorKind, Result};

pub(super) fn component() -> Result<Component> {
    static LOADED: OnceBox<PerProcess<Mutex<Option<Component>>>> = OnceBox::new();
    let bytes = super::component_bytes()?;
    let mut loaded = lock(LOADED.get_or_init(Box::default).get());
    if let Some(component) = &*loaded {
        return Ok(component.clone());
    }
    let failed = |error| Error::new(ErrorKind::Engine, format!("cannot load the component: {error:#}"));
    Ok(loaded.insert(load(bytes).map_err(failed)?).clone())
}

fn load(bytes: &[u8]) -> wasmtime::Result<Component> {
    let mut config = Config::new();
    // Fuel, unlike a deadline, needs no timer thread and stops at the same point on every machine.
    config.consume_fuel(true).wasm_relaxed_simd(false);
    // Python's faulthandler and PyTorch's workers replace signal handlers, which would make a trap fatal.
    config.signals_based_traps(false);
    let engine = Engine::new(&config)?;

    let mut settings = DefaultHasher::new();
    engine.precompile_compatibility_hash().hash(&mut settings);
    let cache = CacheFile::private(&format!("component-{}-{:016x}", &sha256(bytes)[..32], settings.finish()));
    // SAFETY: the bytes came from `serialize` below, since they match their checksum and only this user can write them.
    if let Some(Ok(component)) = cache.read().map(|bytes| unsafe { Component::deserialize(&engine, bytes) }) {
        return Ok(component);
    }
    let component = Component::new(&engine, bytes)?;
    cache.write(&component.serialize()?);
    Ok(component)
}
