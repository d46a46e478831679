//! The exports of `wit/epifeed.wit`: conversions to and from the crate's own calls, and nothing more.

// The generated bindings lift and lower through raw pointers.
#![allow(unsafe_code)]

use std::cell::RefCell;

use serde_json::json;

use self::exports::epifeed::core::{processing, sampling as wit};
use crate::pixel::{Frame, Plane};
use crate::{Dtype, Error, Mixture, Pick, Processor, Recipe, Tensor};

wit_bindgen::generate!({ world: "core", path: "../wit" });

struct Component;
export!(Component);

impl From<Error> for wit::Error {
    fn from(error: Error) -> Self {
        match error {
            Error::Recipe(text) => Self::Recipe(text),
            Error::Data(text) => Self::Data(text),
        }
    }
}

fn from_json<T: serde::de::DeserializeOwned>(what: &str, text: &str) -> Result<T, wit::Error> {
    serde_json::from_str(text).map_err(|error| wit::Error::Data(format!("the {what} is not valid: {error}")))
}

fn lift(wit::Tensor { name, dtype, shape, bytes }: wit::Tensor) -> crate::Result<Tensor> {
    let dtype =
        Dtype::from_name(&dtype).ok_or_else(|| Error::Data(format!("{name:?} has the unknown dtype {dtype:?}")))?;
    Ok(Tensor { name: name.into(), dtype, shape, bytes })
}

fn lift_all(tensors: Vec<wit::Tensor>) -> crate::Result<Vec<Tensor>> {
    tensors.into_iter().map(lift).collect()
}

fn lower(Tensor { name, dtype, shape, bytes }: Tensor) -> wit::Tensor {
    wit::Tensor { name: name.to_string(), dtype: dtype.name().into(), shape, bytes }
}

impl wit::Guest for Component {
    type Sampler = Mixture;

    fn digest(previous: String, batch: Vec<wit::Tensor>) -> Result<String, wit::Error> {
        Ok(crate::digest(&previous, &lift_all(batch)?)?)
    }
}

impl wit::GuestSampler for Mixture {
    fn open(catalog: String, recipe: String) -> Result<wit::Sampler, wit::Error> {
        let is_list = catalog.trim_start().starts_with('[');
        let catalogs =
            if is_list { from_json("list of catalogs", &catalog)? } else { vec![from_json("catalog", &catalog)?] };
        Ok(wit::Sampler::new(Mixture::new(&catalogs, &Recipe::from_json(&recipe)?)?))
    }

    fn describe(&self) -> String {
        let outputs = self.outputs().into_iter();
        let outputs: Vec<_> = outputs
            .map(|out| json!({"name": *out.name, "dtype": out.dtype, "shape": out.shape, "picture": out.picture}))
            .collect();
        let inputs = self.inputs().map(|(dataset, input)| {
            let mut input = json!(input);
            input["dataset"] = dataset.into();
            input
        });
        json!({"samples": self.samples(), "inputs": inputs.collect::<Vec<_>>(), "outputs": outputs}).to_string()
    }

    fn order(&self, seed: u64, epoch: u64, shuffle: bool, start: u64, count: u32) -> Vec<wit::Pick> {
        let picks = Mixture::order(self, seed, epoch, shuffle, start, count).into_iter();
        picks.map(|Pick { sample, occurrence }| wit::Pick { sample, occurrence }).collect()
    }

    fn substitute(&self, seed: u64, epoch: u64, pick: wit::Pick, attempt: u32) -> wit::Pick {
        let pick = Pick { sample: pick.sample, occurrence: pick.occurrence };
        let Pick { sample, occurrence } = Mixture::substitute(self, seed, epoch, pick, attempt);
        wit::Pick { sample, occurrence }
    }

    fn plan(&self, seed: u64, epoch: u64, picks: Vec<wit::Pick>) -> Result<wit::Plan, wit::Error> {
        let picks: Vec<_> =
            picks.into_iter().map(|wit::Pick { sample, occurrence }| Pick { sample, occurrence }).collect();
        let plan = Mixture::plan(self, seed, epoch, &picks)?;
        let lower = |crate::Read { input, episode, start, count }| wit::Read { input, episode, start, count };
        Ok(wit::Plan { reads: plan.reads.into_iter().map(lower).collect(), token: plan.token })
    }

    fn prepare(&self, input: u32, frame: wit::Frame) -> Result<Vec<u8>, wit::Error> {
        let planes = frame.planes.iter().map(|plane| Plane { bytes: &plane.bytes, stride: plane.stride as usize });
        let frame = Frame { format: from_json("frame format", &frame.format)?, planes: planes.collect() };
        Ok(Mixture::prepare(self, input, &frame)?)
    }

    fn assemble(&self, token: Vec<u8>, rows: Vec<Vec<u8>>) -> Result<Vec<wit::Tensor>, wit::Error> {
        let rows: Vec<&[u8]> = rows.iter().map(Vec::as_slice).collect();
        Ok(Mixture::assemble(self, &token, &rows, |length| vec![0; length])?.into_iter().map(lower).collect())
    }
}

impl processing::Guest for Component {
    type Processor = RefCell<Processor>;
}

impl processing::GuestProcessor for RefCell<Processor> {
    fn load(saved: String) -> Result<processing::Processor, wit::Error> {
        Ok(processing::Processor::new(Self::new(Processor::from_json(&saved)?)))
    }

    fn describe(&self) -> String {
        json!({"sources": self.borrow().sources()}).to_string()
    }

    fn reset(&self) {
        self.borrow_mut().reset();
    }

    fn observe(&self, step: Vec<wit::Tensor>) -> Result<Vec<wit::Tensor>, wit::Error> {
        Ok(self.borrow_mut().observe(&lift_all(step)?)?.into_iter().map(lower).collect())
    }

    fn set_goal(&self, goal: Vec<wit::Tensor>) -> Result<(), wit::Error> {
        Ok(self.borrow_mut().set_goal(&lift_all(goal)?)?)
    }

    fn restore(&self, predicted: wit::Tensor) -> Result<wit::Tensor, wit::Error> {
        Ok(lower(self.borrow().restore(&lift(predicted)?)?))
    }
}
