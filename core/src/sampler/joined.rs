//! The stored fields behind one field of a sample.

use std::ops::Range;

use super::rows::Source;
use super::schema::{Input, MAX_SAMPLE_BYTES};
use crate::catalog::{Catalog, Field, FieldKind, Group, elements};
use crate::dtype::Dtype;
use crate::error::{Error, Result, require};
use crate::pixel::Preparation;
use crate::recipe::{Dimension, Dimensions, FieldRecipe};

/// Stored fields side by side, each with its position in the catalog.
pub(super) struct JoinedFields<'a> {
    pub fields: Vec<(usize, &'a Field)>,
    /// The values that are taken, counted through the fields. Absent: all.
    pub picks: Option<Vec<usize>>,
    /// Of one step of what is taken.
    pub shape: Vec<u64>,
}

impl<'a> JoinedFields<'a> {
    /// Each name is a field's or a group's.
    pub fn new(names: &[String], catalog: &'a Catalog) -> Result<Self> {
        require!(!names.is_empty(), "name at least one stored field");
        let find = |name: &String| catalog.find_source(name).map(|position| (position, &catalog.fields[position]));
        let fields: Vec<(usize, &Field)> = names.iter().map(find).collect::<Result<_>>()?;
        let total = fields.iter().try_fold(0u64, |total, (_, field)| total.checked_add(field.elements()));
        let Some(total) = total.filter(|&total| total <= MAX_SAMPLE_BYTES / 4) else {
            return Err(Error::Data(format!("one step of {names:?} has over 2^28 values; check the stored shape")));
        };
        let shape = if let [(_, only)] = fields[..] { only.shape.clone() } else { vec![total] };
        let joined = Self { fields, picks: None, shape };
        require!(names.len() == 1 || joined.is_numeric(), "from: pictures and text cannot be joined");
        if names.iter().all(|name| catalog.group(name).is_none()) {
            return Ok(joined);
        }
        require!(joined.is_numeric(), "from: a group must be part of a field of numbers");
        let mut picks = Vec::new();
        let mut first = 0;
        for (name, (_, field)) in names.iter().zip(&joined.fields) {
            let width = field.elements();
            let own = catalog.group(name).map_or(Ok(0..width), |group| group_positions(name, group, width))?;
            picks.extend(own.map(|position| (first + position) as usize));
            first += width;
        }
        Ok(Self { shape: vec![picks.len() as u64], picks: Some(picks), ..joined })
    }

    /// What `from` and `dimensions` leave.
    pub fn of_field(name: &str, recipe: &FieldRecipe, catalog: &'a Catalog) -> Result<Self> {
        let joined = Self::new(&recipe.sources(name), catalog)?;
        match recipe.dimensions.as_ref().filter(|_| joined.is_numeric()) {
            Some(dimensions) => joined.narrowed(dimensions).map_err(|error| error.under("dimensions")),
            None => Ok(joined),
        }
    }

    /// Picks along the last axis.
    fn narrowed(self, dimensions: &Dimensions) -> Result<Self> {
        let (&last, outer) = self.shape.split_last().unwrap_or((&1, &[]));
        let names = if outer.is_empty() { self.dimension_names() } else { Vec::new() };
        let positions = dimensions.positions(last as usize, &names)?;
        let shape = [outer, &[positions.len() as u64]].concat();
        require!(elements(&shape) <= MAX_SAMPLE_BYTES / 4, "these make over 2^28 values a step; pick fewer");
        let rows = 0..elements(outer) as usize;
        let picks = rows.flat_map(|row| positions.iter().map(move |position| row * last as usize + position));
        Ok(Self { picks: Some(picks.map(|pick| self.stored_position(pick)).collect()), shape, ..self })
    }

    fn stored_position(&self, dimension: usize) -> usize {
        self.picks.as_ref().map_or(dimension, |picks| picks[dimension])
    }

    /// A field that is in no catalog, and so cannot be registered.
    pub fn lone(field: &'a Field) -> Self {
        Self { fields: vec![(usize::MAX, field)], picks: None, shape: field.shape.clone() }
    }

    pub fn first(&self) -> &'a Field {
        self.fields[0].1
    }

    pub fn is_numeric(&self) -> bool {
        self.fields.iter().all(|(_, field)| field.kind == FieldKind::Array && field.dtype != Dtype::Text)
    }

    pub fn width(&self) -> usize {
        elements(&self.shape) as usize
    }

    /// One for each dimension, empty where the data has none. None at all, if it names no dimension.
    pub fn dimension_names(&self) -> Vec<String> {
        if self.fields.iter().all(|(_, field)| field.names.is_empty()) {
            return Vec::new();
        }
        let padded = |field: &'a Field| {
            field.names.iter().cloned().chain(std::iter::repeat(String::new())).take(field.elements() as usize)
        };
        let stored: Vec<String> = self.fields.iter().flat_map(|(_, field)| padded(field)).collect();
        (0..self.width()).map(|dimension| stored[self.stored_position(dimension)].clone()).collect()
    }

    pub fn positions(&self, dimensions: &[Dimension]) -> Result<Vec<usize>> {
        let names = self.dimension_names();
        dimensions.iter().map(|dimension| dimension.position(self.width(), &names)).collect()
    }

    /// The stored type if all share it and it will do, otherwise a float type.
    pub fn common_dtype(&self, must_be_float: bool) -> Dtype {
        let all = |test: &dyn Fn(Dtype) -> bool| self.fields.iter().all(|(_, field)| test(field.dtype));
        let first = self.fields[0].1.dtype;
        if all(&|dtype| dtype == first) && !must_be_float {
            first
        } else if all(&|dtype| dtype != Dtype::Float64) {
            Dtype::Float32
        } else {
            Dtype::Float64
        }
    }

    /// Adds the fields to `inputs`, unless they are there already.
    pub fn register(&self, preparation: Option<Preparation>, inputs: &mut Vec<Input>) -> Result<Vec<Source>> {
        let register = |&(position, field): &(usize, &Field)| {
            let row_bytes = match (&field.kind, preparation) {
                (FieldKind::Labels(_), _) => size_of::<u32>() as u64,
                (_, Some(picture)) => picture.row_bytes(),
                _ => field.elements() * field.dtype.size() as u64,
            };
            require!(row_bytes <= MAX_SAMPLE_BYTES, "one step would take {row_bytes} bytes; set a smaller `resize`");
            let fixed = (field.dtype != Dtype::Text && preparation.is_none()) || row_bytes > 0;
            let input = Input { field: position, row_bytes: fixed.then_some(row_bytes as usize), preparation };
            let index = inputs.iter().position(|known| *known == input).unwrap_or_else(|| {
                inputs.push(input);
                inputs.len() - 1
            });
            Ok(Source { input: index as u32, dtype: field.dtype, row_bytes: row_bytes as usize, varies: !fixed })
        };
        self.fields.iter().map(register).collect()
    }
}

/// Among the `width` values of the field that holds the group.
fn group_positions(name: &str, group: &Group, width: u64) -> Result<Range<u64>> {
    let Group { field, start, stop } = group;
    if start >= stop || *stop > width {
        return Err(Error::Recipe(format!(
            "the group {name:?} runs from {start} to {stop}, and {field:?} has {width} values; correct the dataset's \
             list of groups, or use `dimensions`"
        )));
    }
    Ok(*start..*stop)
}
