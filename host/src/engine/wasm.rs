//! The core as a component under wasmtime: no imports, a memory cap and an execution limit.

use std::sync::Mutex;

use epifeed_core::pixel::Frame;
use epifeed_core::{Catalog, Dtype, Mixture, Pick, Plan, Read, Recipe, Tensor};
use wasmtime::component::{Linker, ResourceAny};
use wasmtime::{Store, StoreLimits, StoreLimitsBuilder, Trap};

use self::bindings::exports::epifeed::core::sampling as wit;
use super::{Allocate, Buffer, Core};
use crate::runtime::sync::{PerProcess, lock};
use crate::{Error, ErrorKind, Result};

mod bindings {
    wasmtime::component::bindgen!({ world: "core", path: "../wit", ownership: Borrowing { duplicate_if_necessary: true } });
}

#[derive(Clone, Copy)]
pub(super) struct Limits {
    /// For each instance.
    memory_bytes: usize,
    /// A call may run this many instructions, and this many more for each byte that it takes or makes.
    fuel: u64,
    fuel_per_byte: u64,
}

impl Limits {
    pub const DEFAULT: Self = Self { memory_bytes: 2 << 30, fuel: 1 << 30, fuel_per_byte: 2000 };
}

pub(super) struct Sandbox {
    catalogs: String,
    recipe: String,
    limits: Limits,
    sample_bytes: u64,
    input_bytes: Vec<u64>,
    /// A thread takes an instance for the length of a call, so there are at most as many as threads.
    idle: PerProcess<Mutex<Vec<Instance>>>,
}

struct Instance {
    store: Store<StoreLimits>,
    bindings: bindings::Core,
    sampler: ResourceAny,
}

/// The outer result is the sandbox's, the inner one the core's.
type Reply<T> = wasmtime::Result<std::result::Result<T, wit::Error>>;

impl Sandbox {
    pub fn new(mixture: &Mixture, catalogs: &[&Catalog], recipe: &Recipe, limits: Limits) -> Result<Self> {
        let sandbox = Self {
            catalogs: serde_json::to_string(catalogs).expect("a catalog has only string keys"),
            recipe: recipe.to_json(),
            limits,
            sample_bytes: mixture.sample_bytes(),
            input_bytes: mixture.inputs().map(|(_, input)| input.row_bytes.unwrap_or(0) as u64).collect(),
            idle: PerProcess::default(),
        };
        let first = sandbox.instantiate()?;
        lock(sandbox.idle.get()).push(first);
        Ok(sandbox)
    }

    fn instantiate(&self) -> Result<Instance> {
        let component = super::compiled::component()?;
        let limits = StoreLimitsBuilder::new().memory_size(self.limits.memory_bytes).trap_on_grow_failure(true).build();
        let mut store = Store::new(component.engine(), limits);
        store.limiter(|limits| limits);
        let open = || {
            self.refuel(&mut store, (self.catalogs.len() + self.recipe.len()) as u64)?;
            // The linker is empty, so a component that imported anything would not start.
            let bindings = bindings::Core::instantiate(&mut store, &component, &Linker::new(component.engine()))?;
            let sampler =
                bindings.epifeed_core_sampling().sampler().call_open(&mut store, &self.catalogs, &self.recipe)?;
            Ok(sampler.map(|sampler| Instance { store, bindings, sampler }))
        };
        self.unwrap_reply(open())
    }

    fn refuel(&self, store: &mut Store<StoreLimits>, bytes: u64) -> wasmtime::Result<()> {
        // What comes out of an instance is bounded by its memory cap already.
        store.set_hostcall_fuel(usize::MAX);
        store.set_fuel(bytes.saturating_mul(self.limits.fuel_per_byte).saturating_add(self.limits.fuel))
    }

    /// `bytes` is about how much the call takes and makes. An instance that traps is not used again.
    fn call<T>(
        &self,
        bytes: u64,
        call: impl FnOnce(wit::GuestSampler, &mut Store<StoreLimits>, ResourceAny) -> Reply<T>,
    ) -> Result<T> {
        let idle = lock(self.idle.get()).pop();
        let mut instance = idle.map_or_else(|| self.instantiate(), Ok)?;
        let Instance { store, bindings, sampler } = &mut instance;
        let reply =
            self.refuel(store, bytes).and_then(|()| call(bindings.epifeed_core_sampling().sampler(), store, *sampler));
        if reply.is_ok() {
            lock(self.idle.get()).push(instance);
        }
        self.unwrap_reply(reply)
    }

    fn unwrap_reply<T>(&self, reply: Reply<T>) -> Result<T> {
        match reply {
            Ok(Ok(value)) => Ok(value),
            Ok(Err(wit::Error::Recipe(text))) => Err(epifeed_core::Error::Recipe(text).into()),
            Ok(Err(wit::Error::Data(text))) => Err(epifeed_core::Error::Data(text).into()),
            Err(trap) => {
                let cause = match trap.downcast_ref() {
                    Some(Trap::OutOfFuel) => "it reached its execution limit".into(),
                    _ => format!("{} (its memory cap is {} MiB)", trap.root_cause(), self.limits.memory_bytes >> 20),
                };
                let error = Error::new(ErrorKind::Engine, format!("the sandbox stopped the core: {cause}"));
                Err(error.with_remedy("use a smaller batch or the native engine"))
            }
        }
    }
}

impl Core for Sandbox {
    fn order(&self, seed: u64, epoch: u64, shuffle: bool, start: u64, count: u32) -> Result<Vec<Pick>> {
        let bytes = u64::from(count) * size_of::<Pick>() as u64;
        let picks = self
            .call(bytes, |core, store, own| core.call_order(store, own, seed, epoch, shuffle, start, count).map(Ok))?;
        Ok(picks.into_iter().map(|wit::Pick { sample, occurrence }| Pick { sample, occurrence }).collect())
    }

    fn substitute(&self, seed: u64, epoch: u64, pick: Pick, attempt: u32) -> Result<Pick> {
        let pick = wit::Pick { sample: pick.sample, occurrence: pick.occurrence };
        let other =
            self.call(0, |core, store, own| core.call_substitute(store, own, seed, epoch, pick, attempt).map(Ok))?;
        Ok(Pick { sample: other.sample, occurrence: other.occurrence })
    }

    fn plan(&self, seed: u64, epoch: u64, picks: &[Pick]) -> Result<Plan> {
        let picks: Vec<_> = picks.iter().map(|&Pick { sample, occurrence }| wit::Pick { sample, occurrence }).collect();
        let bytes = picks.len() as u64 * self.sample_bytes;
        let plan = self.call(bytes, |core, store, own| core.call_plan(store, own, seed, epoch, &picks))?;
        let lift = |wit::Read { input, episode, start, count }| Read { input, episode, start, count };
        Ok(Plan { reads: plan.reads.into_iter().map(lift).collect(), token: plan.token })
    }

    fn prepare(&self, input: u32, frame: &Frame) -> Result<Vec<u8>> {
        let format = serde_json::to_string(&frame.format).expect("a format has only string keys");
        let planes: Vec<_> =
            frame.planes.iter().map(|plane| wit::Plane { bytes: plane.bytes, stride: plane.stride as u32 }).collect();
        let bytes = planes.iter().map(|plane| plane.bytes.len() as u64).sum::<u64>() + self.input_bytes[input as usize];
        self.call(bytes, |core, store, own| {
            core.call_prepare(store, own, input, wit::Frame { format: &format, planes: &planes })
        })
    }

    fn assemble(&self, token: &[u8], rows: &[&[u8]], allocate: &mut Allocate) -> Result<Vec<Tensor<Buffer>>> {
        // A token takes more than a byte a sample, so this errs on the generous side.
        let bytes = rows.iter().map(|rows| rows.len() as u64).sum::<u64>() + token.len() as u64 / 8 * self.sample_bytes;
        let tensors = self.call(bytes, |core, store, own| core.call_assemble(store, own, token, rows))?;
        let lift = |tensor: wit::TensorResult| {
            let unknown =
                || Error::new(ErrorKind::Engine, format!("the component returned the dtype {:?}", tensor.dtype));
            let dtype = Dtype::from_name(&tensor.dtype).ok_or_else(unknown)?;
            let mut bytes = allocate(&tensor.name, tensor.bytes.len());
            bytes.as_mut().copy_from_slice(&tensor.bytes);
            Ok(Tensor { name: tensor.name.into(), dtype, shape: tensor.shape, bytes })
        };
        tensors.into_iter().map(lift).collect()
    }
}

#[cfg(test)]
mod tests;
