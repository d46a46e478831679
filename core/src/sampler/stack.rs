//! Writing several cameras into one tensor, so that nobody has to stack them afterwards.

use std::mem;

use super::pipeline::Pipeline;
use super::schema::Output;

#[derive(Debug)]
pub(super) struct CameraStack {
    /// Its axes are the step, the camera, and those of a picture.
    pub output: Output,
    cameras: Vec<String>,
}

impl CameraStack {
    /// Nothing, unless each of `cameras` is a window of pictures, and all have one shape.
    pub fn new(cameras: &[String], pipelines: &[Pipeline]) -> Option<Self> {
        let values = |name: &String| {
            let pipeline = pipelines.iter().find(|pipeline| *pipeline.values.name == **name)?;
            let is_window = pipeline.picture.is_some() && pipeline.values.shape.len() == 4;
            is_window.then(|| Output { name: "images".into(), ..pipeline.values.clone() })
        };
        let mut output = values(cameras.first()?)?;
        if cameras.iter().any(|camera| values(camera).as_ref() != Some(&output)) {
            return None;
        }
        output.shape.insert(1, cameras.len() as u64);
        Some(Self { output, cameras: cameras.into() })
    }

    pub fn position(&self, output: &Output) -> Option<usize> {
        self.cameras.iter().position(|camera| **camera == *output.name)
    }

    /// Where the pictures of the camera at this position go within the whole tensor's `bytes`.
    pub fn places<'a>(&self, position: usize, step_bytes: usize, bytes: &'a mut [u8]) -> Places<'a> {
        let mut places = Places { rest: bytes, gap: (self.cameras.len() - 1) * step_bytes };
        places.skip(position * step_bytes);
        places
    }
}

/// The memory for one field's runs of steps, in their order.
pub(super) struct Places<'a> {
    rest: &'a mut [u8],
    /// After each run. It belongs to other fields.
    gap: usize,
}

impl<'a> Places<'a> {
    pub fn packed(bytes: &'a mut [u8]) -> Self {
        Self { rest: bytes, gap: 0 }
    }

    pub fn next(&mut self, bytes: usize) -> &'a mut [u8] {
        let place = self.rest.split_off_mut(..bytes).expect("sized from the window");
        self.skip(self.gap);
        place
    }

    fn skip(&mut self, bytes: usize) {
        self.rest = mem::take(&mut self.rest).get_mut(bytes..).unwrap_or_default();
    }
}
