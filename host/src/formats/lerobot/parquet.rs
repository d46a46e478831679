//! Reading one column of a Parquet file at a time, by rows.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use epifeed_core::{Dtype, Field};
use parquet::basic::{LogicalType, Type as Physical};
use parquet::column::reader::ColumnReaderImpl;
use parquet::data_type::{
    BoolType, ByteArray, ByteArrayType, DataType, DoubleType, FixedLenByteArrayType, FloatType, Int32Type, Int64Type,
};
use parquet::errors::ParquetError;
use parquet::file::metadata::{
    ParquetMetaData, ParquetMetaDataOptions, ParquetMetaDataReader, ParquetStatisticsPolicy,
};
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::file::serialized_reader::SerializedPageReader;
use parquet::file::statistics::Statistics;
use parquet::schema::types::{ColumnDescPtr, Type};
use serde_json::Value;

use super::claims::{Pages, ParquetFile, schema_is_too_deep};
use super::content::{Content, number_type};
use super::json::whole_float;
use super::levels::Levels;
use super::records::{read_objects, to_json};
use crate::codecs::grid::element_count;
use crate::runtime::Context;
use crate::storage::{Extent, Handle, Location, Reader, Tag};
use crate::{Error, Result};

/// Rows decoded at a time, which bounds the memory for their levels.
const STEP_ROWS: usize = 2048;
/// Rows that show whether byte strings are text.
const PROBED_ROWS: u64 = 64;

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

impl Table {
    pub fn open(location: &Location, context: &Context) -> Result<Self> {
        let file = location.handle(context)?;
        let parse = |reader: Reader| {
            let refused = |cause: String| reader.unreadable(format!("this is not a whole Parquet file ({cause})"));
            let footer = ParquetFile(reader.clone()).footer().ok_or_else(|| refused("it has no footer".into()))?;
            if schema_is_too_deep(&footer) {
                return Err(Error::damaged(location, "its columns are nested over 64 deep"));
            }
            // Parsing statistics takes half of the time, and only those of `episode_index` and of pictures are used.
            let wanted = ParquetMetaDataReader::decode_schema(&footer).map_err(|error| refused(error.to_string()))?;
            let is_used = |path: &[String]| path == [Field::EPISODE_INDEX] || path[1..] == ["bytes"];
            let leaves = wanted.columns();
            let wanted = Vec::from_iter((0..leaves.len()).filter(|&leaf| is_used(leaves[leaf].path().parts())));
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

    /// What the first of these cells is made from. The others follow it.
    pub fn tag(&self, cells: &Cells) -> Option<Tag> {
        Some(Tag::of([&self.file], &cells.group.to_string())?.at(cells.rows.start))
    }

    /// Whether the footer says that none of the cells is null.
    pub fn is_full(&self, cells: &Cells) -> bool {
        let statistics = self.metadata.row_group(cells.group).column(cells.column).statistics();
        statistics.and_then(Statistics::null_count_opt) == Some(0)
    }

    pub fn group_rows(&self) -> impl Iterator<Item = u64> {
        self.metadata.row_groups().iter().map(|group| group.num_rows() as u64)
    }

    fn leaves(&self) -> &[ColumnDescPtr] {
        self.metadata.file_metadata().schema_descr().columns()
    }

    pub fn columns(&self) -> impl Iterator<Item = (&str, Content)> {
        let columns = self.leaves().chunk_by(|a, b| a.path().parts()[0] == b.path().parts()[0]);
        columns.map(|leaves| (leaves[0].path().parts()[0].as_str(), Content::of(leaves)))
    }

    /// A column by name, or that `member` of it if it is a struct.
    pub fn find(&self, name: &str, member: Option<&str>) -> Option<usize> {
        self.leaves().iter().position(|leaf| match leaf.path().parts() {
            [top, .., last] => top == name && member.is_none_or(|member| last == member),
            parts => parts == [name] && member != Some("path"),
        })
    }

    /// Fails unless the column holds numbers.
    pub fn dtype(&self, column: usize) -> Result<Dtype> {
        number_type(&self.leaves()[column]).ok_or_else(|| self.damaged(column, "it does not hold numbers"))
    }

    /// A column of nothing but nulls has no type, unless its writer was told one.
    pub fn is_untyped(&self, column: usize) -> bool {
        let leaf = &self.leaves()[column];
        leaf.physical_type() == Physical::INT32 && leaf.logical_type_ref() == Some(&LogicalType::Unknown)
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
        mut visit: impl FnMut(&[T::T], Levels) -> Result<()>,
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
                let (rows, _, entries) = reader
                    .read_records(left.min(STEP_ROWS), Some(&mut definitions), Some(&mut repetitions), &mut values)
                    .map_err(failed)?;
                if rows == 0 || skipped as u64 != cells.rows.start {
                    return Err(self.damaged(cells.column, "it has fewer rows than the footer says"));
                }
                visit(&values, Levels { leaf, rows, entries, definitions: &definitions, repetitions: &repetitions })?;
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
        mut visit: impl FnMut(&[u8], Levels) -> Result<()>,
    ) -> Result<()> {
        if self.is_untyped(cells.column) {
            return self.decode::<Int32Type>(cells, context, |_, levels| visit(&[], levels));
        }
        let size = self.dtype(cells.column)?.size();
        macro_rules! as_bytes {
            ($type:ty, $values:ident => $bytes:expr) => {
                self.decode::<$type>(cells, context, |$values, levels| {
                    let bytes: &[u8] = $bytes;
                    visit(bytes, levels)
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

    /// As [`Self::decode`], for a column that must hold byte strings.
    fn decode_strings(
        &self,
        cells: &Cells,
        context: &Context,
        mut visit: impl FnMut(&[ByteArray], Levels) -> Result<()>,
    ) -> Result<()> {
        if self.is_untyped(cells.column) {
            return self.decode::<Int32Type>(cells, context, |_, levels| visit(&[], levels));
        }
        if self.leaves()[cells.column].physical_type() != Physical::BYTE_ARRAY {
            return Err(self.damaged(cells.column, "it holds neither text nor files"));
        }
        self.decode::<ByteArrayType>(cells, context, visit)
    }

    /// Appends rows that must each have this shape. A null float is NaN, which pandas stores so.
    ///
    /// `dtype` is the column's own, if it has one.
    pub fn numbers(
        &self,
        cells: &Cells,
        dtype: Dtype,
        shape: &[u64],
        out: &mut Vec<u8>,
        context: &Context,
    ) -> Result<()> {
        let size = dtype.size();
        let width = element_count(shape);
        let mut nan = vec![0; size];
        dtype.encode(&[f64::NAN], &mut nan);
        self.decode_numbers(cells, context, |values, levels| {
            if width == 0 && values.is_empty() {
                return Ok(());
            }
            let has_nulls = values.len() != levels.entries * size;
            let has_numbers = !has_nulls || (dtype.is_float() && levels.has_every_list());
            if !has_numbers || !levels.all_have(shape) {
                let wanted = if shape.len() > 1 { format!(" in the shape {shape:?}") } else { String::new() };
                let cause = format!("some row has a null, or other than {width} values{wanted}");
                return Err(self.damaged(cells.column, cause));
            }
            if has_nulls {
                let mut stored = values.chunks_exact(size);
                for is_present in levels.present() {
                    let value = if is_present { stored.next() } else { None };
                    out.extend_from_slice(value.unwrap_or(&nan[..]));
                }
            } else {
                out.extend_from_slice(values);
            }
            Ok(())
        })
    }

    /// Up to `most` rows from the start of a column, if it has any.
    fn first_cells(&self, column: usize, most: u64) -> Option<Cells> {
        let cells = self.whole(column).find(|cells| !cells.rows.is_empty())?;
        Some(Cells { rows: 0..cells.rows.end.min(most), ..cells })
    }

    /// The shape of the first row, unless it is null, empty or ragged.
    pub fn shape(&self, column: usize, context: &Context) -> Result<Option<Vec<u64>>> {
        let Some(cells) = self.first_cells(column, 1).filter(|_| !self.is_untyped(column)) else { return Ok(None) };
        let mut found = None;
        self.decode_numbers(&cells, context, |_, levels| {
            let shape = levels.first_shape();
            if levels.has_every_list() && levels.all_have(&shape) {
                found = Some(shape);
            }
            Ok(())
        })?;
        Ok(found)
    }

    /// Whether the first rows hold at most one byte string each, and that is UTF-8.
    pub fn begins_with_text(&self, column: usize, context: &Context) -> Result<bool> {
        let Some(cells) = self.first_cells(column, PROBED_ROWS) else { return Ok(true) };
        let mut is_text = true;
        self.decode_strings(&cells, context, |values, levels| {
            is_text &= levels.entries == levels.rows && values.iter().all(|value| str::from_utf8(value.data()).is_ok());
            Ok(())
        })?;
        Ok(is_text)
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
    pub fn optional_floats(&self, name: &str, context: &Context) -> Result<Vec<Option<f64>>> {
        self.optional(name, context, |dtype, bytes| Some(floats(dtype, bytes)))
    }

    /// As [`Self::optional_floats`], with every digit kept.
    pub fn optional_whole_numbers(&self, name: &str, context: &Context) -> Result<Vec<Option<i64>>> {
        self.optional(name, context, whole_numbers)
    }

    /// `convert` gives nothing if a stored value is not of the kind that it makes.
    fn optional<T: Clone>(
        &self,
        name: &str,
        context: &Context,
        convert: impl Fn(Dtype, &[u8]) -> Option<Vec<Option<T>>>,
    ) -> Result<Vec<Option<T>>> {
        let count = self.group_rows().sum::<u64>() as usize;
        if count > 1 << 28 {
            return Err(Error::damaged(self.location(), "it claims over 2^28 rows"));
        }
        let is_typed = |&column: &usize| !self.is_untyped(column);
        let Some(column) = self.find(name, None).filter(is_typed) else { return Ok(vec![None; count]) };
        let dtype = self.dtype(column)?;
        let mut out = Vec::new();
        for cells in self.whole(column) {
            self.decode_numbers(&cells, context, |values, levels| {
                let unfit = || self.damaged(column, "some value is not a whole number, or is out of range");
                let mut numbers = convert(dtype, values).ok_or_else(unfit)?.into_iter();
                out.extend(levels.present().map(|is_present| if is_present { numbers.next().flatten() } else { None }));
                Ok(())
            })?;
        }
        if out.len() == count { Ok(out) } else { Err(self.damaged(column, "it does not hold one number a row")) }
    }

    /// One byte string or null a row.
    pub fn binary(&self, cells: &Cells, context: &Context) -> Result<Vec<Option<Bytes>>> {
        let mut out = Vec::new();
        self.decode_strings(cells, context, |values, levels| {
            let mut values = values.iter().map(|value| Bytes::copy_from_slice(value.data()));
            out.extend(levels.present().map(|is_present| if is_present { values.next() } else { None }));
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
        let read = |file: ParquetFile| -> parquet::errors::Result<Vec<Option<Bytes>>> {
            let reader = SerializedFileReader::new(file)?;
            let schema = self.metadata.file_metadata().schema_descr();
            let projection = Type::group_type_builder(schema.name())
                .with_fields(vec![schema.get_column_root_ptr(cells.column)])
                .build()?;
            let group = reader.get_row_group(cells.group)?;
            let rows =
                group.get_row_iter(Some(projection))?.take(cells.rows.end as usize).skip(cells.rows.start as usize);
            let mut out = Vec::new();
            for row in rows {
                let row = row?;
                let value = row.get_column_iter().next().map(|(_, value)| value);
                let json = value.map(|value| to_json(value, schema.get_column_root(cells.column))).transpose()?;
                out.push(json.map(|json| Bytes::from(json.to_string())));
            }
            Ok(out)
        };
        self.file.open()?.parse(context, |reader| {
            read(ParquetFile(reader)).map_err(|error: ParquetError| self.damaged(cells.column, error))
        })
    }

    /// Every row, as a JSON object of the columns that are wanted.
    pub fn objects(&self, is_wanted: impl Fn(&str) -> bool, context: &Context) -> Result<Vec<Value>> {
        let schema = self.metadata.file_metadata().schema_descr().root_schema();
        let columns = schema.get_fields().iter().filter(|column| is_wanted(column.name()));
        let projection = Type::group_type_builder(schema.name()).with_fields(columns.cloned().collect());
        self.file.open()?.parse(context, |reader| {
            let rows = projection.build().and_then(|projection| read_objects(ParquetFile(reader), &projection));
            rows.map_err(|error| Error::damaged(self.location(), format!("its rows cannot be read: {error}")))
        })
    }
}

/// NaN is `None`.
fn floats(dtype: Dtype, bytes: &[u8]) -> Vec<Option<f64>> {
    let mut numbers = Vec::new();
    dtype.decode(bytes, &mut numbers);
    numbers.into_iter().map(|number| (!number.is_nan()).then_some(number)).collect()
}

/// pandas stores whole numbers as floats if some are missing. NaN is `None`. Nothing, if another value is no int64.
fn whole_numbers(dtype: Dtype, bytes: &[u8]) -> Option<Vec<Option<i64>>> {
    if dtype.is_float() {
        let whole = |number: Option<f64>| number.map_or(Some(None), |number| whole_float(number).map(Some));
        return floats(dtype, bytes).into_iter().map(whole).collect();
    }
    let wide = dtype.try_cast(bytes.to_vec(), Dtype::Int64)?;
    Some(wide.as_chunks().0.iter().map(|&number| Some(i64::from_le_bytes(number))).collect())
}
