//! From a decoded frame to a picture: orientation, resizing, colour and layout, and later augmentation and crops.
//!
//! Work on 8-bit pictures is integer arithmetic, in kernels with a vector form and a scalar twin.

pub(crate) mod augment;
mod channels;
mod colour;
mod crop;
mod frame;
mod grid;
mod prepare;
mod resize;
pub(crate) mod simd;
mod square;
mod stage;
mod taps;
mod transpose;

pub(crate) use self::crop::Cropper;
pub use self::frame::{Encoding, Frame, FrameFormat, Matrix, Orientation, Plane};
pub(crate) use self::prepare::Preparation;
pub(crate) use self::stage::{Planes, Staging};

/// The longest side of a picture that a recipe may ask for.
pub(crate) const MAX_SIDE: u32 = 16_384;
