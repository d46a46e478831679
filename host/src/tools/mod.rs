//! Jobs over a whole dataset.

pub(crate) mod check;
pub(crate) mod cluster;
pub(crate) mod convert;
pub(crate) mod fill;
pub(crate) mod preview;
