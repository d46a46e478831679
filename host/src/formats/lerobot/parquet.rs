//! Reading one column of a Parquet file at a time, by rows.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use epifeed_core::{Dtype, Field};
use parquet::basic::{ConvertedType, LogicalType, Type as Physical};
use parquet::column::reader::ColumnReaderImpl;
use parquet::data_type::{
    BoolType, ByteArrayType, DataType, DoubleType, FixedLenByteArrayType, FloatType, Int32Type, Int64Type,
};
use parquet::errors::ParquetError;
use parquet::file::metadata::{
    ParquetMetaData, ParquetMetaDataOptions, ParquetMetaDataReader, ParquetStatisticsPolicy,
};
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::file::serialized_reader::SerializedPageReader;
use parquet::file::statistics::Statistics;
use parquet::schema::types::{ColumnDescPtr, Type};

use super::claims::{Pages, ParquetFile, schema_is_too_deep};
use crate::runtime::Context;
use crate::storage::{Extent, Handle, Location, Reader};
use crate::{Error, Result};

/// Rows decoded at a time, which bounds the memory for their levels.
const STEP_ROWS: usize = 2048;

/// A file's footer. The file itself is opened for each read.
pub(super) struct Table {
    file: Handle,
    metadata: ParquetMetaData,
}

/// Consecutive rows of one column within one row group.
#[derive(Clone)]
pub(super) struct Cells {
    pub column: usize,
    pub group: usize,
    pub rows: Range<u64>,
}

/// Some rows of a column, as Parquet encodes nesting and nulls.
struct Decoded<'a, T> {
    rows: usize,
    values: &'a [T],
    /// For each value or null, whether it is there.
    present: &'a mut dyn Iterator<Item = bool>,
    /// For each value or null, the depth at which its list goes on. 0 begins a row. Empty without lists.
    repetitions: &'a [i16],
}

impl Table {
    pub fn open(location: &Location, context: &Context) -> Result<Self> {
        let file = location.handle(context)?;
        let parse = |reader: Reader| {
            let refused = |cause: String| reader.unreadable(format!("this is not a whole Parquet file ({cause})"));
            let footer = ParquetFile(reader.clone()).footer().ok_or_else(|| refused("it has no footer".into()))?;
            if schema_is_too_deep(&footer) {
                return Err(Error::damaged(location, "its columns are nested over 64 deep"));
            }
            // Parsing statistics takes half of the time, and only one column's are used.
            let wanted = ParquetMetaDataReader::decode_schema(&footer).map_err(|error| refused(error.to_string()))?;
            let wanted =
                Vec::from_iter(wanted.columns().iter().position(|leaf| leaf.path().parts() == [Field::EPISODE_INDEX]));
            let options = ParquetMetaDataOptions::new()
                .with_column_stats_policy(ParquetStatisticsPolicy::skip_except(&wanted))
                .with_size_stats_policy(ParquetStatisticsPolicy::SkipAll)
                .with_encoding_stats_policy(ParquetStatisticsPolicy::SkipAll);
            ParquetMetaDataReader::decode_metadata_with_options(&footer, Some(&options))
                .map_err(|error| refused(error.to_string()))
        };
        let metadata = file.open()?.parse(context, parse)?;
        if metadata.row_groups().iter().any(|group| !(0..1 << 40).contains(&group.num_rows())) {
            return Err(Error::damaged(location, "a row group has an impossible number of rows"));
        }
        Ok(Self { file, metadata })
    }

    pub fn location(&self) -> &Location {
        &self.file.location
    }

    pub fn memory(&self) -> usize {
        self.metadata.memory_size()
    }

    /// Of the cells' whole column chunk.
    pub fn extent(&self, cells: &Cells) -> Option<Extent> {
        let chunk = self.metadata.row_group(cells.group).column(cells.column);
        let start = u64::try_from(chunk.dictionary_page_offset().unwrap_or(chunk.data_page_offset())).ok()?;
        self.file.extent(start..start.checked_add_signed(chunk.compressed_size())?)
    }

    pub fn group_rows(&self) -> impl Iterator<Item = u64> {
        self.metadata.row_groups().iter().map(|group| group.num_rows() as u64)
    }

    fn leaves(&self) -> &[ColumnDescPtr] {
        self.metadata.file_metadata().schema_descr().columns()
    }

    /// Each column's name and type. A struct appears once for each of its members.
    pub fn columns(&self) -> impl Iterator<Item = (&str, Option<Dtype>)> {
        self.leaves().iter().enumerate().map(|(column, leaf)| (leaf.path().parts()[0].as_str(), self.dtype(column)))
    }

    /// A column by name, or that `member` of it if it is a struct.
    pub fn find(&self, name: &str, member: Option<&str>) -> Option<usize> {
        self.leaves().iter().position(|leaf| match leaf.path().parts() {
            [top, .., last] => top == name && member.is_none_or(|member| last == member),
            parts => parts == [name] && member != Some("path"),
        })
    }

    /// Byte strings count as text.
    pub fn dtype(&self, column: usize) -> Option<Dtype> {
        let leaf = &self.leaves()[column];
        Some(match (leaf.physical_type(), leaf.converted_type()) {
            (_, ConvertedType::DECIMAL) => return None,
            (Physical::BOOLEAN, _) => Dtype::Bool,
            (Physical::INT32, ConvertedType::INT_8) => Dtype::Int8,
            (Physical::INT32, ConvertedType::INT_16) => Dtype::Int16,
            (Physical::INT32, ConvertedType::UINT_8) => Dtype::Uint8,
            (Physical::INT32, ConvertedType::UINT_16) => Dtype::Uint16,
            (Physical::INT32, ConvertedType::UINT_32) => Dtype::Uint32,
            (Physical::INT32, _) if leaf.logical_type_ref() != Some(&LogicalType::Unknown) => Dtype::Int32,
            (Physical::INT64, ConvertedType::UINT_64) => Dtype::Uint64,
            (Physical::INT64, _) => Dtype::Int64,
            (Physical::FLOAT, _) => Dtype::Float32,
            (Physical::DOUBLE, _) => Dtype::Float64,
            (Physical::BYTE_ARRAY, _) => Dtype::Text,
            _ if leaf.logical_type_ref() == Some(&LogicalType::Float16) => Dtype::Float16,
            _ => return None,
        })
    }

    fn name(&self, column: usize) -> &str {
        &self.leaves()[column].path().parts()[0]
    }

    fn damaged(&self, column: usize, cause: impl std::fmt::Display) -> Error {
        Error::damaged(self.location(), format!("the column {:?} cannot be read: {cause}", self.name(column)))
    }

    fn decode<T: DataType>(
        &self,
        cells: &Cells,
        context: &Context,
        mut visit: impl FnMut(Decoded<T::T>) -> Result<()>,
    ) -> Result<()> {
        let failed = |error: ParquetError| self.damaged(cells.column, error);
        self.file.open()?.parse(context, |reader| {
            let group = self.metadata.row_group(cells.group);
            let leaf = &self.leaves()[cells.column];
            // Some writers understate a column's size.
            let most_bytes = group.column(cells.column).uncompressed_size().max(64 << 20) as u64;
            let file = Arc::new(Pages(ParquetFile(reader), most_bytes));
            let pages = SerializedPageReader::new(file, group.column(cells.column), group.num_rows() as usize, None)
                .map_err(failed)?;
            let mut reader = ColumnReaderImpl::<T>::new(leaf.clone(), Box::new(pages));
            let skipped =
                if cells.rows.start > 0 { reader.skip_records(cells.rows.start as usize).map_err(failed)? } else { 0 };
            let mut left = (cells.rows.end - cells.rows.start) as usize;
            let mut values = Vec::new();
            let mut definitions = Vec::new();
            let mut repetitions = Vec::new();
            while left > 0 {
                context.check()?;
                let (rows, _, levels) = reader
                    .read_records(left.min(STEP_ROWS), Some(&mut definitions), Some(&mut repetitions), &mut values)
                    .map_err(failed)?;
                if rows == 0 || skipped as u64 != cells.rows.start {
                    return Err(self.damaged(cells.column, "it has fewer rows than the footer says"));
                }
                let mut present =
                    (0..levels).map(|level| definitions.get(level).is_none_or(|&depth| depth == leaf.max_def_level()));
                visit(Decoded { rows, values: &values, present: &mut present, repetitions: &repetitions })?;
                left -= rows;
                values.clear();
                definitions.clear();
                repetitions.clear();
            }
            Ok(())
        })
    }

    /// As [`Self::decode`], with the values as bytes of the column's [`Self::dtype`].
    fn decode_numbers(
        &self,
        cells: &Cells,
        context: &Context,
        mut visit: impl FnMut(Decoded<u8>) -> Result<()>,
    ) -> Result<()> {
        let dtype = self.dtype(cells.column).filter(|dtype| *dtype != Dtype::Text);
        let size = dtype.ok_or_else(|| self.damaged(cells.column, "it does not hold numbers"))?.size();
        macro_rules! as_bytes {
            ($type:ty, $values:ident => $bytes:expr) => {
                self.decode::<$type>(cells, context, |Decoded { rows, values: $values, present, repetitions }| {
                    visit(Decoded { rows, values: $bytes, present, repetitions })
                })
            };
        }
        match self.leaves()[cells.column].physical_type() {
            Physical::BOOLEAN => as_bytes!(BoolType, values => bytemuck::cast_slice(values)),
            Physical::INT32 => {
                as_bytes!(Int32Type, values => &values.iter().flat_map(|value| value.to_le_bytes().into_iter().take(size)).collect::<Vec<_>>())
            }
            Physical::INT64 => as_bytes!(Int64Type, values => bytemuck::cast_slice(values)),
            Physical::FLOAT => as_bytes!(FloatType, values => bytemuck::cast_slice(values)),
            Physical::DOUBLE => as_bytes!(DoubleType, values => bytemuck::cast_slice(values)),
            _ => {
                as_bytes!(FixedLenByteArrayType, values => &values.iter().flat_map(|value| value.data()).copied().collect::<Vec<_>>())
            }
        }
    }

    /// Appends rows that must each hold `width` numbers and no null.
    pub fn numbers(&self, cells: &Cells, width: usize, out: &mut Vec<u8>, context: &Context) -> Result<()> {
        let size = self.dtype(cells.column).map_or(0, Dtype::size);
        self.decode_numbers(cells, context, |Decoded { rows, values, repetitions, .. }| {
            let even = repetitions.is_empty()
                || (repetitions.len() == rows * width
                    && repetitions.iter().step_by(width.max(1)).all(|&depth| depth == 0));
            if values.len() != rows * width * size || !(even || width == 0) {
                return Err(self.damaged(cells.column, format!("some row has a null, or other than {width} values")));
            }
            out.extend(values);
            Ok(())
        })
    }

    /// The shape of the first row.
    pub fn shape(&self, column: usize, context: &Context) -> Result<Vec<u64>> {
        let mut shape = Vec::new();
        let Some(group) = self.group_rows().position(|rows| rows > 0) else { return Ok(shape) };
        self.decode_numbers(
            &Cells { column, group, rows: 0..1 },
            context,
            |Decoded { values, repetitions, .. }| {
                // The lists begun at a depth or above it are as many as the product of the axes so far.
                let begun = |depth: i16| repetitions.iter().filter(|&&level| level <= depth).count() as u64;
                shape.extend(
                    (1..=self.leaves()[column].max_rep_level()).map(|depth| begun(depth) / begun(depth - 1).max(1)),
                );
                shape.last_mut().filter(|_| values.is_empty()).into_iter().for_each(|side| *side = 0);
                Ok(())
            },
        )?;
        Ok(shape)
    }

    /// All rows of each group.
    pub fn whole(&self, column: usize) -> impl Iterator<Item = Cells> {
        self.group_rows().enumerate().map(move |(group, rows)| Cells { column, group, rows: 0..rows })
    }

    /// The one whole number that the footer says fills a group of `episode_index`, if it says so of every group.
    pub fn episode_of_each_group(&self) -> Option<Vec<i64>> {
        let column =
            self.find(Field::EPISODE_INDEX, None).filter(|&column| self.leaves()[column].max_rep_level() == 0)?;
        let of_group = |group: &parquet::file::metadata::RowGroupMetaData| match group.column(column).statistics()? {
            Statistics::Int64(values) if values.null_count_opt() == Some(0) && values.min_opt() == values.max_opt() => {
                values.min_opt().copied()
            }
            _ => None,
        };
        self.metadata.row_groups().iter().map(of_group).collect()
    }

    /// A whole column of single numbers. Nulls, NaN and the rows of an absent column are `None`.
    pub fn optional_numbers(&self, name: &str, context: &Context) -> Result<Vec<Option<f64>>> {
        let count = self.group_rows().sum::<u64>() as usize;
        let mut out = Vec::new();
        if count > 1 << 28 {
            return Err(Error::damaged(self.location(), "it claims over 2^28 rows"));
        }
        let Some((column, dtype)) = self.find(name, None).and_then(|column| Some((column, self.dtype(column)?))) else {
            return Ok(vec![None; count]);
        };
        for cells in self.whole(column) {
            self.decode_numbers(&cells, context, |Decoded { values, present, .. }| {
                let mut numbers = Vec::new();
                dtype.decode(values, &mut numbers);
                let mut numbers = numbers.into_iter();
                out.extend(
                    present.map(|present| present.then(|| numbers.next()).flatten().filter(|number| !number.is_nan())),
                );
                Ok(())
            })?;
        }
        if out.len() == count { Ok(out) } else { Err(self.damaged(column, "it does not hold one number a row")) }
    }

    /// One byte string or null a row.
    pub fn binary(&self, cells: &Cells, context: &Context) -> Result<Vec<Option<Bytes>>> {
        if self.dtype(cells.column) != Some(Dtype::Text) {
            return Err(self.damaged(cells.column, "it holds neither text nor files"));
        }
        let mut out = Vec::new();
        self.decode::<ByteArrayType>(cells, context, |Decoded { values, present, .. }| {
            let mut values = values.iter().map(|value| Bytes::copy_from_slice(value.data()));
            out.extend(present.map(|present| present.then(|| values.next()).flatten()));
            Ok(())
        })?;
        if out.len() as u64 == cells.rows.end - cells.rows.start {
            Ok(out)
        } else {
            Err(self.damaged(cells.column, "it does not hold one value a row"))
        }
    }

    /// Rows of any nesting, each as JSON.
    pub fn records(&self, cells: &Cells, context: &Context) -> Result<Vec<Option<Bytes>>> {
        let read = |file: ParquetFile| {
            let reader = SerializedFileReader::new(file)?;
            let schema = self.metadata.file_metadata().schema_descr();
            let projection = Type::group_type_builder(schema.name())
                .with_fields(vec![schema.get_column_root_ptr(cells.column)])
                .build()?;
            let group = reader.get_row_group(cells.group)?;
            let rows =
                group.get_row_iter(Some(projection))?.take(cells.rows.end as usize).skip(cells.rows.start as usize);
            rows.map(|row| Ok(row?.get_column_iter().next().map(|(_, value)| value.to_json_value().to_string().into())))
                .collect::<parquet::errors::Result<_>>()
        };
        self.file.open()?.parse(context, |reader| {
            read(ParquetFile(reader)).map_err(|error: ParquetError| self.damaged(cells.column, error))
        })
    }
}
