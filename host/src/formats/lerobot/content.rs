//! What a column holds, going by Parquet's own types.

use epifeed_core::Dtype;
use parquet::basic::{ConvertedType, LogicalType, Type as Physical};
use parquet::schema::types::{ColumnDescPtr, ColumnDescriptor};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Content {
    Numbers(Dtype),
    Text,
    /// Byte strings with no annotation, which is also how old writers store text.
    Bytes,
    /// A struct with a file's `bytes` or its `path`.
    Files,
    /// Other structs, decimals, nothing but nulls, and so on.
    Other,
}

impl Content {
    /// A struct has a leaf for each of its members, and any other column has one.
    pub fn of(leaves: &[ColumnDescPtr]) -> Self {
        let is_file_part = |leaf: &ColumnDescPtr| {
            let is_named_so = matches!(leaf.path().parts(), [_, .., member] if member == "bytes" || member == "path");
            is_named_so && leaf.physical_type() == Physical::BYTE_ARRAY
        };
        if leaves.iter().any(is_file_part) {
            return Self::Files;
        }
        let [leaf] = leaves else { return Self::Other };
        match (leaf.physical_type(), leaf.converted_type()) {
            (Physical::BYTE_ARRAY, ConvertedType::UTF8 | ConvertedType::ENUM | ConvertedType::JSON) => Self::Text,
            (Physical::BYTE_ARRAY, ConvertedType::NONE) => Self::Bytes,
            _ => number_type(leaf).map_or(Self::Other, Self::Numbers),
        }
    }

    /// For a column that different files store differently.
    pub fn merged(self, other: Self) -> Self {
        match (self, other) {
            (Self::Numbers(ours), Self::Numbers(theirs)) => Self::Numbers(ours.promote(theirs)),
            (Self::Other, _) | (Self::Bytes, Self::Text) => other,
            _ => self,
        }
    }
}

pub(super) fn number_type(leaf: &ColumnDescriptor) -> Option<Dtype> {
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
        (Physical::FIXED_LEN_BYTE_ARRAY, _) if leaf.logical_type_ref() == Some(&LogicalType::Float16) => Dtype::Float16,
        _ => return None,
    })
}
