//! What an HDF5 array's elements are.
//!
//! Booleans, integers and IEEE floats in either byte order are read, and so are UTF-8 strings. Compound and array
//! types, bfloat16 and integers that leave bits unused are not.

use epifeed_core::Dtype;
use hdf5_reader::{ByteOrder, Datatype, StringPadding, StringSize, VarLenKind};

use super::file::Structure;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Element {
    Number {
        dtype: Dtype,
        big_endian: bool,
    },
    /// A run of this many bytes.
    Fixed {
        bytes: u32,
        is_string: bool,
        is_padded_with_spaces: bool,
    },
    /// A reference to bytes in a heap, whose addresses count from `base`.
    Variable {
        base: u64,
        is_string: bool,
    },
    /// With the reason, which reads on from the array's name.
    Unreadable(String),
}

impl Element {
    /// `stored` is the type as the file holds it.
    pub fn new(datatype: &Datatype, stored: &[u8], structure: &Structure) -> Self {
        Self::of_known_type(datatype, stored, structure)
            .unwrap_or_else(|| Self::Unreadable("holds neither plain numbers, text nor pictures".into()))
    }

    fn of_known_type(datatype: &Datatype, stored: &[u8], structure: &Structure) -> Option<Self> {
        let superblock = structure.superblock();
        let number = |kind: &str, size: u8, order: &ByteOrder| {
            let dtype = Dtype::from_name(&format!("{kind}{}", 8 * u32::from(size)))?;
            Some(Self::Number { dtype, big_endian: *order == ByteOrder::BigEndian }).filter(|_| is_plain(dtype, stored))
        };
        let variable = |is_string| {
            let has_usual_references = (superblock.offset_size, superblock.length_size) == (8, 8);
            has_usual_references.then_some(Self::Variable { base: superblock.base_address, is_string })
        };
        match datatype {
            Datatype::FixedPoint { size, signed, byte_order } => {
                number(if *signed { "int" } else { "uint" }, *size, byte_order)
            }
            Datatype::FloatingPoint { size, byte_order } => number("float", *size, byte_order),
            Datatype::Enum { base, members } => {
                // h5py stores bool so.
                let is_bool = matches!(**base, Datatype::FixedPoint { size: 1, .. })
                    && members.iter().map(|member| &member.name).eq(["FALSE", "TRUE"]);
                if is_bool {
                    return Some(Self::Number { dtype: Dtype::Bool, big_endian: false });
                }
                Self::of_known_type(base, stored.get(8..)?, structure)
            }
            Datatype::String { size: StringSize::Fixed(bytes), padding, .. } => {
                let is_padded_with_spaces = *padding == StringPadding::SpacePad;
                Some(Self::Fixed { bytes: *bytes, is_string: true, is_padded_with_spaces })
            }
            Datatype::String { size: StringSize::Variable, .. } => variable(true),
            Datatype::Opaque { size, .. } => {
                Some(Self::Fixed { bytes: *size, is_string: false, is_padded_with_spaces: false })
            }
            Datatype::VarLen { base, kind, .. } if base.is_vlen_string_base() => variable(*kind == VarLenKind::String),
            _ => None,
        }
    }

    pub fn bytes(&self) -> u64 {
        match *self {
            Self::Number { dtype, .. } => dtype.size() as u64,
            Self::Fixed { bytes, .. } => bytes.into(),
            Self::Variable { .. } => 16,
            Self::Unreadable(_) => 0,
        }
    }

    pub fn dtype(&self) -> Option<Dtype> {
        if let Self::Number { dtype, .. } = *self { Some(dtype) } else { None }
    }

    /// A string without its padding. What follows a zero may be left over from the writer's buffer.
    pub fn text<'a>(&self, stored: &'a [u8]) -> &'a [u8] {
        let text = stored.split(|&byte| byte == 0).next().unwrap_or_default();
        if matches!(self, Self::Fixed { is_padded_with_spaces: true, .. }) { text.trim_ascii_end() } else { text }
    }

    pub fn is_string(&self) -> bool {
        matches!(self, Self::Fixed { is_string: true, .. } | Self::Variable { is_string: true, .. })
    }
}

/// Whether a number uses all of its bits, and a float uses them as IEEE 754 does.
fn is_plain(dtype: Dtype, stored: &[u8]) -> bool {
    const VAX_ORDER: u8 = 0x40;
    let &[_, flags, _, _, _, _, _, _, 0, 0, precision, 0, ref float @ ..] = stored else { return false };
    let mantissa_bits = match dtype {
        Dtype::Float16 => 10,
        Dtype::Float32 => 23,
        Dtype::Float64 => 52,
        _ => return usize::from(precision) == 8 * dtype.size(),
    };
    usize::from(precision) == 8 * dtype.size() && flags & VAX_ORDER == 0 && float.get(3) == Some(&mantissa_bits)
}
