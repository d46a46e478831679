//! Binding a recipe to a catalog, and what can be asked of the result.

use super::pipeline::Pipeline;
use super::schema::{Input, MAX_SAMPLE_BYTES, Output};
use super::stack::CameraStack;
use super::window::SampleRules;
use crate::blocks::Blocks;
use crate::catalog::{Catalog, Episode, Field};
use crate::clip::ClipSampler;
use crate::draw::Draws;
use crate::dtype::Dtype;
use crate::error::{Error, Result, require};
use crate::order::{Permutation, Pick};
use crate::pixel::Frame;
use crate::recipe::{BlockShuffle, Recipe};
use crate::select::Anchors;
use crate::shuffle::Shuffle;

#[derive(Debug)]
pub struct Sampler {
    pub(super) episodes: Vec<Episode>,
    pub(super) anchors: Anchors,
    block_shuffle: Option<BlockShuffle>,
    pub(super) clip_sampler: Option<ClipSampler>,
    pub(crate) is_evaluation: bool,
    /// Of each episode.
    pub(super) variants: u32,
    inputs: Vec<Input>,
    pub(super) pipelines: Vec<Pipeline>,
    pub(super) stack: Option<CameraStack>,
    /// `episode_index`, `frame_index`, and where there are variants `variant_index`.
    pub(super) indices: Vec<Output>,
}

impl Sampler {
    /// The recipe's statistics must be literal, and its filters must read no data.
    pub fn new(catalog: &Catalog, recipe: &Recipe) -> Result<Self> {
        require!(recipe.datasets.is_none(), "datasets: this takes the recipe of one dataset, not a mixture");
        let block_shuffle = recipe.block_shuffle;
        require!(
            block_shuffle.is_none_or(|rule| rule.size.min(rule.blocks) > 0),
            "block_shuffle: give `size` and `blocks` above 0"
        );
        let is_evaluation = recipe.is_evaluation();
        let fields = recipe.sample_fields(catalog);
        if !catalog.is_consistent() {
            return Err(Error::Data("the catalog's lists do not have one entry an episode".into()));
        }
        let sources = fields.iter().flat_map(|(name, field)| field.sources(name));
        let stored: Vec<usize> = sources.filter_map(|name| catalog.find_source(&name).ok()).collect();
        let clip_sampler = recipe.clips.as_ref().map(|clips| ClipSampler::new(clips, catalog, &stored));
        let clip_sampler = clip_sampler.transpose().map_err(|error| error.under("clips"))?;
        let clip_sampler = if is_evaluation { clip_sampler.map(ClipSampler::for_evaluation) } else { clip_sampler };
        let rules = SampleRules { fps: recipe.fps.or(catalog.fps), clip_sampler: clip_sampler.as_ref(), is_evaluation };
        let mut inputs = Vec::new();
        let pipelines = fields.iter().map(|(name, field)| {
            let pipeline = Pipeline::new(name, field, catalog, rules, &mut inputs);
            pipeline.map_err(|error| error.under(&format!("fields.{name}")))
        });
        let pipelines: Vec<Pipeline> = pipelines.collect::<Result<_>>()?;
        let index = |name: &str, shape: Option<u64>| Output {
            name: name.into(),
            dtype: Dtype::Int64,
            shape: Vec::from_iter(shape),
            picture: None,
        };
        let clips = clip_sampler.as_ref().and_then(|clip_sampler| clip_sampler.axis);
        let variants = catalog.variants() as u32;
        let mut indices = vec![index(Field::EPISODE_INDEX, None), index(Field::FRAME_INDEX, clips)];
        indices.extend((variants > 1).then(|| index("variant_index", clips)));

        let anchors = Anchors::new(catalog, recipe)?;
        if let Some(clip_sampler) = &clip_sampler {
            (0..anchors.distinct).try_for_each(|sample| clip_sampler.check(anchors.variants(sample), catalog))?;
        }
        for pipeline in &pipelines {
            let checked = pipeline.require_rows(catalog, &anchors.episodes, recipe);
            checked.map_err(|error| error.under(&format!("fields.{}", pipeline.values.name)))?;
        }
        let episodes = catalog.episodes.clone();
        let stack = CameraStack::new(&recipe.stacked, &pipelines);
        let sampler = Self {
            episodes,
            anchors,
            block_shuffle,
            clip_sampler,
            is_evaluation,
            variants,
            inputs,
            pipelines,
            stack,
            indices,
        };

        for pair in sampler.outputs().windows(2) {
            let name = &pair[0].name;
            require!(
                *name != pair[1].name,
                "fields.{name}: a sample already has this name; choose another and use `from`"
            );
        }
        let bytes = sampler.sample_bytes();
        require!(
            bytes <= MAX_SAMPLE_BYTES,
            "fields: a sample would take {bytes} bytes; ask for fewer `offsets` or `resize`"
        );
        Ok(sampler)
    }

    /// The number of samples in an epoch: at least 1.
    pub fn samples(&self) -> u64 {
        self.anchors.len
    }

    /// Catalog positions of the episodes that samples come from, ascending.
    pub fn episodes(&self) -> &[u32] {
        &self.anchors.episodes
    }

    /// The stored numbers of [`Self::episodes`], each once.
    pub fn episode_numbers(&self) -> Vec<i64> {
        let mut numbers = Vec::from_iter(self.episodes().iter().map(|&episode| self.episodes[episode as usize].number));
        numbers.dedup();
        numbers
    }

    /// The index of the first sample of one of [`Self::episodes`].
    pub fn first_sample(&self, episode: u32) -> u64 {
        self.anchors.first_of(episode)
    }

    pub fn inputs(&self) -> &[Input] {
        &self.inputs
    }

    /// What a sample holds, sorted by name.
    pub fn outputs(&self) -> Vec<&Output> {
        let mut outputs: Vec<_> = self.pipelines.iter().flat_map(Pipeline::outputs).chain(&self.indices).collect();
        if let Some(stack) = &self.stack {
            outputs.retain(|output| stack.position(output).is_none());
            outputs.push(&stack.output);
        }
        outputs.sort_by_key(|output| &output.name);
        outputs
    }

    /// The size of a sample, leaving text aside.
    pub fn sample_bytes(&self) -> u64 {
        Output::total_bytes(&self.outputs())
    }

    /// The shape that a field's normalisation applies to, if it has one: a step's, or else a whole window's.
    pub fn normalized_shape(&self, name: &str) -> Option<Vec<u64>> {
        let pipeline = self.pipeline(name).filter(|pipeline| pipeline.normalizer.is_some())?;
        Some(pipeline.with_own_steps(&pipeline.unpadded_shape))
    }

    /// Applies a field's `subtract`, `divide` and normalisation to values of that shape, or undoes them.
    pub fn map_values(&self, name: &str, values: &mut [f64], is_inverse: bool) {
        let Some(pipeline) = self.pipeline(name) else { return };
        if is_inverse { pipeline.unscale(values) } else { pipeline.scale(values) }
    }

    /// Brings a picture's 8-bit levels to the scale from 0 to 1, on which it is normalised. Other fields stay as they are.
    #[doc(hidden)]
    pub fn scale_levels(&self, field: &str, values: &mut [f64]) {
        if self.pipeline(field).is_some_and(|pipeline| pipeline.values.picture.is_some()) {
            values.iter_mut().for_each(|value| *value /= 255.0);
        }
    }

    pub(super) fn pipeline(&self, name: &str) -> Option<&Pipeline> {
        self.pipelines.iter().find(|pipeline| &*pipeline.values.name == name)
    }

    /// Where a field's own values lie among `len`, if that is its `width`. Values that are not `from_a_batch`
    /// are in stored order unless their length shows that they are padded.
    pub fn slots(&self, name: &str, len: usize, from_a_batch: bool) -> Option<Vec<usize>> {
        self.pipeline(name)?.own_slots(len, from_a_batch)
    }

    /// One sample, each as likely as any other, for drawing with replacement.
    pub fn any_sample(&self, key: &[u64]) -> u64 {
        Draws::new("any sample", key).below(self.samples())
    }

    /// `count` picks from position `start` of an epoch. Positions past its end wrap to its start.
    pub fn order(&self, seed: u64, epoch: u64, shuffle: bool, start: u64, count: u32) -> Vec<Pick> {
        let len = self.samples();
        let mut position = start % len;
        let mut occurrence = start / len;
        let picks = (0..count).map(|_| {
            let pick = Pick { sample: position, occurrence };
            (position, occurrence) =
                if position + 1 == len { (0, occurrence.wrapping_add(1)) } else { (position + 1, occurrence) };
            pick
        });
        let mut picks: Vec<Pick> = picks.collect();
        self.permutation(seed, epoch, shuffle).apply(&mut picks);
        picks
    }

    pub(crate) fn permutation(&self, seed: u64, epoch: u64, shuffle: bool) -> Permutation {
        match self.block_shuffle {
            _ if !shuffle || self.is_evaluation => Permutation::Stored,
            Some(rule) => Permutation::Blocks(Box::new(Blocks::new(self.samples(), rule, seed, epoch))),
            None => Permutation::Uniform(Shuffle::new(self.samples(), seed, epoch)),
        }
    }

    pub(crate) fn stored_numbers(&self) -> impl Iterator<Item = i64> {
        self.episodes.iter().map(|episode| episode.number)
    }

    /// Each episode's stored number and its samples before `repeat`.
    pub(crate) fn samples_by_episode(&self) -> impl Iterator<Item = (i64, std::ops::Range<u64>)> {
        let runs = self.anchors.runs(self.clip_sampler.is_some());
        runs.map(|(episode, samples)| (self.episodes[episode as usize].number, samples))
    }

    /// The recipe's field that an output belongs to. The indices belong to none.
    pub(crate) fn field_of(&self, output: &Output) -> Option<&str> {
        let pipeline = self.pipelines.iter().find(|pipeline| pipeline.outputs().any(|own| own == output))?;
        Some(&pipeline.values.name)
    }

    /// Turns a frame into the row of a picture input.
    pub fn prepare(&self, input: u32, frame: &Frame) -> Result<Vec<u8>> {
        let preparation = self.inputs.get(input as usize).and_then(|input| input.preparation.as_ref());
        preparation.ok_or_else(|| Error::Data(format!("input {input} is not a picture")))?.apply(frame)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::catalog::FieldKind;

    #[test]
    fn only_pictures_have_their_levels_scaled() {
        let fields = vec![
            Field::new("camera", Dtype::Uint8, &[2, 2, 3], FieldKind::Picture),
            Field::new("state", Dtype::Uint8, &[2], FieldKind::Array),
        ];
        let catalog = Catalog { episodes: vec![Episode { number: 0, steps: 1 }], fields, ..Catalog::default() };
        let sampler = Sampler::new(&catalog, &Recipe::default()).unwrap();
        for (field, want) in [("camera", [0.2, 1.0]), ("state", [51.0, 255.0]), ("unknown", [51.0, 255.0])] {
            let mut values = [51.0, 255.0];
            sampler.scale_levels(field, &mut values);
            assert_eq!(values, want, "{field}");
        }
    }
}
