//! A recipe on a robot: live steps become what evaluation saw, and predictions become commands.

mod history;
mod row;
mod saved;
#[cfg(test)]
mod tests;

use std::borrow::Cow;

use self::history::History;
use self::row::{row_of, text_of};
use self::saved::Saved;
use crate::catalog::{Catalog, Field, FieldKind};
use crate::dtype::Dtype;
use crate::error::{Error, Result, require, suggest};
use crate::lists::Names;
use crate::mixture::Mixture;
use crate::recipe::Recipe;
use crate::sampler::{LiveField, LiveSampler, Reach, Read};
use crate::tensor::Tensor;

/// It needs no dataset, and keeps the history that windows need. A call that fails changes nothing.
#[derive(Debug)]
pub struct Processor {
    saved: Saved,
    /// The saved sources, with any texts that have been passed since.
    sources: Vec<Field>,
    sampler: LiveSampler,
    fixed: Vec<Tensor>,
    /// One for each of the sampler's inputs.
    histories: Vec<History>,
    /// Observed since the reset.
    steps: u64,
}

impl Processor {
    /// For one dataset of a mixture, with that dataset's catalog and resolved recipe.
    #[doc(hidden)]
    pub fn new(catalog: &Catalog, recipe: &Recipe, mixture: &Mixture, dataset: usize) -> Result<Self> {
        Self::open(Saved::new(catalog, recipe, mixture.fixed_outputs(dataset))?)
    }

    /// Takes the text of a saved file.
    pub fn from_json(text: &str) -> Result<Self> {
        Self::open(Saved::from_json(text)?)
    }

    fn open(saved: Saved) -> Result<Self> {
        let sampler = saved.sampler(&saved.sources)?;
        let histories = sampler.inputs.iter().map(|_| History::default()).collect();
        Ok(Self { sources: saved.sources.clone(), sampler, fixed: saved.fixed_tensors()?, histories, steps: 0, saved })
    }

    /// The text of its file, which holds nothing of the present episode.
    pub fn to_json(&self) -> String {
        self.saved.to_json()
    }

    /// The stored fields that it takes.
    pub fn sources(&self) -> &[Field] {
        &self.saved.sources
    }

    /// Begins a new episode, without a history or a goal.
    pub fn reset(&mut self) {
        self.histories.fill_with(History::default);
        self.steps = 0;
    }

    /// Takes one step by stored names and without a batch axis, and gives the fields that are known by now, sorted by name.
    pub fn observe(&mut self, step: &[Tensor]) -> Result<Vec<Tensor>> {
        let is_read_now = |field: LiveField, input: u32| {
            let is_past = matches!(field.reach(), Reach::Past(_));
            field.references().chain(field.sources().filter(|_| is_past)).any(|own| own == input)
        };
        let now = self.steps;
        for (input, row) in self.rows(step, is_read_now)? {
            self.histories[input].rows.insert(now, row);
        }
        let observed = self.present_tensors();
        if observed.is_err() {
            self.histories.iter_mut().for_each(|history| drop(history.rows.remove(&now)));
            return observed;
        }
        self.steps += 1;
        for (input, history) in (0..).zip(&mut self.histories) {
            let readers = self.sampler.fields().filter(|field| field.sources().any(|own| own == input));
            let back = readers.map(|field| if let Reach::Past(back) = field.reach() { back } else { 0 }).max();
            history.forget_before(now.saturating_sub(back.unwrap_or(0)));
        }
        observed
    }

    /// Takes the step that the fields with `at = "last"` or a `future` are to hold, until the next goal or reset.
    pub fn set_goal(&mut self, goal: &[Tensor]) -> Result<()> {
        let is_goal =
            |field: LiveField, input: u32| field.reach() == Reach::Goal && field.sources().any(|own| own == input);
        let rows = self.rows(goal, is_goal)?;
        require!(
            !rows.is_empty(),
            "no field takes these as its goal; pass the sources of those with `at = \"last\"` or a `future`"
        );
        self.histories.iter_mut().for_each(|history| history.goal = None);
        for (input, row) in rows {
            self.histories[input].goal = Some(row);
        }
        Ok(())
    }

    /// Turns values of the field that `predicted` names, with any leading axes, into stored ones. They are float64 if
    /// the prediction is, and otherwise float32.
    pub fn restore(&self, predicted: &Tensor) -> Result<Tensor> {
        let name = &*predicted.name;
        let Some(field) = self.sampler.fields().find(|field| field.name() == name) else {
            let known = self.sampler.fields().map(LiveField::name);
            return Err(Error::Recipe(format!("the processor has no field {name:?}; {}", suggest(name, known))));
        };
        predicted.require_numbers()?;
        let reference = |input: u32| {
            let last = self.steps.checked_sub(1).and_then(|last| self.histories[input as usize].rows.get(&last));
            last.map(Vec::as_slice).ok_or_else(|| {
                let source = &self.source(input).name;
                Error::Recipe(format!(
                    "{name:?} is relative to {source:?}; pass that to `observe` at the step before `restore`"
                ))
            })
        };
        let references = field.references().map(reference).collect::<Result<Vec<_>>>()?;
        let mut values = Vec::new();
        predicted.dtype.decode(&predicted.bytes, &mut values);
        let (shape, values) = field.restore(&predicted.shape, values, &references)?;
        let dtype = if predicted.dtype == Dtype::Float64 { Dtype::Float64 } else { Dtype::Float32 };
        let mut bytes = vec![0; values.len() * dtype.size()];
        dtype.encode(&values, &mut bytes);
        Ok(Tensor { name: predicted.name.clone(), dtype, shape, bytes })
    }

    fn source(&self, input: u32) -> &Field {
        &self.sources[self.sampler.inputs[input as usize].field]
    }

    /// The row of each input that was given and that some field `wants`.
    fn rows(&mut self, given: &[Tensor], wants: impl Fn(LiveField, u32) -> bool) -> Result<Vec<(usize, Vec<u8>)>> {
        self.refuse_mistaken_names(given)?;
        given.iter().try_for_each(|tensor| self.learn_label(tensor))?;
        let mut rows = Vec::new();
        for (position, input) in self.sampler.inputs.iter().enumerate() {
            let source = &self.sources[input.field];
            let tensor = given.iter().find(|tensor| *tensor.name == source.name);
            if let Some(tensor) = tensor.filter(|_| self.sampler.fields().any(|field| wants(field, position as u32))) {
                rows.push((position, row_of(tensor, source, input)?));
            }
        }
        Ok(rows)
    }

    /// A robot's step often has more than the recipe takes, so other names pass. These cases cannot be meant.
    fn refuse_mistaken_names(&self, given: &[Tensor]) -> Result<()> {
        let is_given = |name: &str| given.iter().any(|tensor| &*tensor.name == name);
        let stored = || self.sources.iter().map(|source| source.name.as_str());
        for field in
            self.sampler.fields().filter(|field| is_given(field.name()) && !stored().any(|name| name == field.name()))
        {
            let lacking = field.sources().map(|input| &self.source(input).name).find(|name| !is_given(name));
            if let Some(source) = lacking.filter(|_| field.reach() != Reach::Future) {
                return Err(Error::Recipe(format!(
                    "{:?} is the recipe's name; pass the stored field {source:?}",
                    field.name()
                )));
            }
        }
        if let Some((name, group)) =
            self.saved.groups.iter().find(|(name, group)| is_given(name) && !is_given(&group.field))
        {
            return Err(Error::Recipe(format!("{name:?} is a group; pass all of the stored field {:?}", group.field)));
        }
        match given.first().filter(|_| !stored().any(is_given)) {
            Some(Tensor { name, .. }) => {
                Err(Error::Recipe(format!("the processor takes no {name:?}; {}", suggest(name, stored()))))
            }
            None => Ok(()),
        }
    }

    /// A text that the dataset lacks stands for itself. It is refused only if it needs token ids and has none.
    fn learn_label(&mut self, given: &Tensor) -> Result<()> {
        let Some(position) = self.sources.iter().position(|source| source.name == *given.name) else { return Ok(()) };
        let FieldKind::Labels(labels) = &self.sources[position].kind else { return Ok(()) };
        let text = text_of(given)?.to_owned();
        if labels.contains(&text) {
            return Ok(());
        }
        let mut sources = self.sources.clone();
        let source = &mut sources[position];
        if source.wordings.len() == labels.len() {
            source.wordings.push(vec![Names(vec![text.clone()])]);
        }
        source.kind = FieldKind::Labels([&labels[..], &[text]].concat());
        self.sampler = self.saved.sampler(&sources).map_err(|error| {
            Error::Recipe(format!("{error}; pass a text of the dataset's, or add its ids to the processor's file"))
        })?;
        self.sources = sources;
        Ok(())
    }

    fn present_tensors(&self) -> Result<Vec<Tensor>> {
        let now = self.steps;
        let history = |input: u32| &self.histories[input as usize];
        let is_present = |input: u32| history(input).rows.contains_key(&now);
        let mut tensors = self.fixed.clone();
        for field in self.sampler.fields().filter(|field| field.references().all(is_present)) {
            let is_goal = match field.reach() {
                Reach::Past(_) if field.sources().all(is_present) => false,
                Reach::Goal if field.sources().all(|input| history(input).goal.is_some()) => true,
                _ => continue,
            };
            // The steps before a source was first passed are padding, as those before an episode are.
            let first = field.sources().filter_map(|input| history(input).first_step()).max().unwrap_or(0).min(now);
            let references = field.references().count();
            let rows = field.reads(now, first).into_iter().enumerate().map(|(position, read)| {
                match &history(read.input).goal {
                    Some(goal) if is_goal && position >= references => Ok(goal.into()),
                    _ => self.past_rows(field, read),
                }
            });
            let rows = rows.collect::<Result<Vec<Cow<[u8]>>>>()?;
            tensors.extend(field.tensors(now, first, &Vec::from_iter(rows.iter().map(|rows| &rows[..])))?);
        }
        tensors.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(tensors)
    }

    fn past_rows(&self, field: LiveField, Read { input, start, count, .. }: Read) -> Result<Cow<'_, [u8]>> {
        let row = |step: u64| {
            self.histories[input as usize].rows.get(&step).map(Vec::as_slice).ok_or_else(|| {
                Error::Data(format!(
                    "the window of {:?} reaches back to step {step} of {}, at which {:?} was not passed; call `reset`, and \
                     then pass it at every step",
                    field.name(),
                    self.steps,
                    self.source(input).name
                ))
            })
        };
        let rows = (start..start + u64::from(count)).map(row).collect::<Result<Vec<_>>>()?;
        Ok(if let [only] = rows[..] { only.into() } else { rows.concat().into() })
    }
}
