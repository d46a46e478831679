//! The stored fields behind one field of a sample.

use super::rows::Source;
use super::schema::{Input, MAX_SAMPLE_BYTES};
use crate::catalog::{Catalog, Field, FieldKind};
use crate::dtype::Dtype;
use crate::error::{Error, Result, require};
use crate::pixel::Preparation;
use crate::recipe::{Dimension, Relative};

/// Pairs of a dimension and the column of the reference to subtract from it.
pub(super) type Subtraction = Vec<(usize, usize)>;

/// Stored fields side by side, each with its position in the catalog.
pub(super) struct JoinedFields<'a> {
    pub fields: Vec<(usize, &'a Field)>,
}

impl<'a> JoinedFields<'a> {
    pub fn new(names: &[String], catalog: &'a Catalog) -> Result<Self> {
        require!(!names.is_empty(), "name at least one stored field");
        let fields = names.iter().map(|name| catalog.find(name).map(|position| (position, &catalog.fields[position])));
        let joined = Self { fields: fields.collect::<Result<_>>()? };
        require!(names.len() == 1 || joined.is_numeric(), "from: pictures and text cannot be joined");
        let mut sizes = joined.fields.iter().map(|(_, field)| field.elements());
        if sizes.try_fold(0u64, u64::checked_add).is_none_or(|total| total > MAX_SAMPLE_BYTES / 4) {
            return Err(Error::Data(format!("one step of {names:?} has over 2^28 values; check the stored shape")));
        }
        Ok(joined)
    }

    /// A field that is in no catalog, and so cannot be registered.
    pub fn lone(field: &'a Field) -> Self {
        Self { fields: vec![(usize::MAX, field)] }
    }

    pub fn first(&self) -> &'a Field {
        self.fields[0].1
    }

    pub fn is_numeric(&self) -> bool {
        self.fields.iter().all(|(_, field)| field.kind == FieldKind::Array && field.dtype != Dtype::Text)
    }

    pub fn width(&self) -> usize {
        self.fields.iter().map(|(_, field)| field.elements() as usize).sum()
    }

    /// One for each dimension, empty where the data has none.
    fn dimension_names(&self) -> Vec<String> {
        let padded = |field: &'a Field| {
            field.names.iter().cloned().chain(std::iter::repeat(String::new())).take(field.elements() as usize)
        };
        self.fields.iter().flat_map(|(_, field)| padded(field)).collect()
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

pub(super) fn subtraction(
    relative: &Relative,
    own: &JoinedFields,
    catalog: &Catalog,
    inputs: &mut Vec<Input>,
) -> Result<(Subtraction, Vec<Source>)> {
    let other = JoinedFields::new(&relative.to.0, catalog)?;
    require!(other.is_numeric(), "to: name a field of numbers");
    require!(
        other.fields.iter().all(|(_, field)| field.lengths.is_empty()),
        "to: name a field that has a row at every step"
    );
    let positions = |dimensions: &[Dimension], of: &JoinedFields| {
        let names = of.dimension_names();
        dimensions.iter().map(|dimension| dimension.position(of.width(), &names)).collect::<Result<Vec<_>>>()
    };
    let absolute = positions(&relative.absolute, own)?;
    let moved: Vec<usize> = (0..own.width()).filter(|dimension| !absolute.contains(dimension)).collect();
    let columns = match &relative.columns {
        Some(columns) => positions(columns, &other)?,
        None => {
            let ours = own.width();
            let theirs = other.width();
            require!(ours == theirs, "this field has {ours} values and `to` has {theirs}; pair them up with `columns`");
            let [ours, theirs] = [own, &other].map(JoinedFields::dimension_names);
            let is_elsewhere =
                |&at: &usize| ours[at] != theirs[at] && !ours[at].is_empty() && theirs.contains(&ours[at]);
            if let Some(at) = moved.iter().copied().find(is_elsewhere) {
                let name = &ours[at];
                return Err(Error::Recipe(format!(
                    "{name:?} lies at another position in `to`; pair them up with `columns`"
                )));
            }
            moved.clone()
        }
    };
    require!(columns.len() == moved.len(), "columns: give one for each of the {} relative dimensions", moved.len());
    Ok((moved.into_iter().zip(columns).collect(), other.register(None, inputs)?))
}
