//! Joining the datasets' samples into one batch.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::catalog::{Field, elements};
use crate::dtype::Dtype;
use crate::error::{Error, Result, require};
use crate::fill::repeat_into;
use crate::recipe::Member;
use crate::sampler::{Output, Sampler};
use crate::tensor::Tensor;

/// One tensor of the batch.
#[derive(Debug)]
pub(super) struct Column {
    pub output: Output,
    /// For each dataset, the one element that fills a sample, unless the dataset makes this tensor itself.
    pub fills: Vec<Option<Vec<u8>>>,
}

/// Sorted by name. Fails unless the datasets' samples can be stacked.
pub(super) fn columns(samplers: &[Arc<Sampler>], members: &[Member]) -> Result<Vec<Column>> {
    let own: Vec<Vec<&Output>> = samplers.iter().map(|sampler| sampler.outputs()).collect();
    let describe = |dataset: usize| members[dataset].label(dataset);
    let mut firsts: BTreeMap<&str, (usize, &Output)> = BTreeMap::new();
    for (dataset, output) in own.iter().enumerate().flat_map(|(at, outputs)| outputs.iter().map(move |&out| (at, out)))
    {
        let (first, known) = *firsts.entry(&output.name).or_insert((dataset, output));
        require!(
            (known.dtype, &known.shape) == (output.dtype, &output.shape),
            "{:?} is {} {:?} in {}, but {} {:?} in {}; make them agree with `dtype`, `width`, `resize`, `tokenize.length`, `length` or the window",
            output.name,
            known.dtype,
            known.shape,
            describe(first),
            output.dtype,
            output.shape,
            describe(dataset)
        );
    }

    let mut columns = Vec::new();
    for &(first, output) in firsts.values() {
        let field = samplers[first].field_of(output);
        let is_optional = field.is_none() || (field == Some(Field::TASK) && output.dtype == Dtype::Text);
        let fills = members.iter().enumerate().map(|(dataset, member)| {
            if own[dataset].iter().any(|own| own.name == output.name) {
                return Ok(None);
            }
            require!(
                is_optional || member.absent.iter().any(|name| Some(&**name) == field),
                "{} gives {:?}, but {} does not; give both the same keys, or list the field in its `absent`",
                describe(first),
                output.name,
                describe(dataset)
            );
            Ok(Some(match output.name.strip_prefix(field.unwrap_or_default()) {
                Some("_is_pad") => vec![1],
                Some("_labels") => crate::sampler::IGNORED_LABEL.to_le_bytes().into(),
                // Empty text is its length alone.
                _ => vec![0; if output.dtype == Dtype::Text { size_of::<u32>() } else { output.dtype.size() }],
            }))
        });
        columns.push(Column { output: output.clone(), fills: fills.collect::<Result<_>>()? });
    }

    let mut added = BTreeMap::new();
    let numbers = (0..members.len() as i64).map(|dataset| Some(dataset.to_le_bytes().into()));
    added.insert("dataset_index".to_owned(), (Dtype::Int64, numbers.collect()));
    for (dataset, name) in
        members.iter().enumerate().flat_map(|(at, member)| member.absent.iter().map(move |name| (at, name)))
    {
        require!(
            firsts.contains_key(&**name) && own[dataset].iter().all(|output| *output.name != **name),
            "datasets[{dataset}]: absent: {name:?} must be a field that this dataset lacks and another has"
        );
        let flags = members.iter().map(|member| Some(vec![u8::from(member.absent.contains(name))]));
        added.entry(format!("{name}_is_absent")).or_insert_with(|| (Dtype::Bool, flags.collect()));
    }
    for (name, (dtype, fills)) in added {
        require!(
            !firsts.contains_key(&*name),
            "fields.{name}: a sample already has this name; choose another and use `from`"
        );
        columns.push(Column { output: Output { name: name.into(), dtype, shape: Vec::new(), picture: None }, fills });
    }
    columns.sort_by(|a, b| a.output.name.cmp(&b.output.name));
    Ok(columns)
}

impl Column {
    /// `datasets` has one entry a sample, and `parts` the batch of each of those datasets.
    pub fn join<B: AsMut<[u8]>>(
        &self,
        datasets: &[usize],
        parts: &BTreeMap<usize, Vec<Tensor>>,
        place: impl FnOnce(&Output, usize) -> B,
    ) -> Result<Tensor<B>> {
        let Output { name, dtype, shape, .. } = &self.output;
        let mut samples = BTreeMap::new();
        for (dataset, batch) in parts {
            let tensor = batch.iter().find(|tensor| tensor.name == *name);
            samples.insert(dataset, tensor.map_or(Ok(Vec::new()), Tensor::samples)?.into_iter());
        }
        // Each is some bytes, and how often they repeat.
        let pieces = datasets.iter().map(|dataset| match &self.fills[*dataset] {
            Some(element) => Some((&element[..], elements(shape) as usize)),
            None => Some((samples.get_mut(dataset)?.next()?, 1)),
        });
        let pieces: Vec<(&[u8], usize)> = pieces.collect::<Option<_>>().ok_or_else(super::foreign_plan)?;
        let length = pieces.iter().try_fold(0usize, |sum, (bytes, times)| sum.checked_add(bytes.len() * times));
        let mut bytes = place(&self.output, length.ok_or_else(|| Error::Data("the batch is too large".into()))?);
        let mut rest = bytes.as_mut();
        for (piece, times) in pieces.into_iter().filter(|(piece, times)| piece.len() * times > 0) {
            repeat_into(piece, rest.split_off_mut(..piece.len() * times).expect("summed above"));
        }
        Ok(Tensor { name: name.clone(), dtype: *dtype, shape: [&[datasets.len() as u64], &shape[..]].concat(), bytes })
    }
}
