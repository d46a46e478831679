//! From a decoded frame to a picture: orientation, resizing, colour and layout, and later augmentation and crops.
//!
//! Work on 8-bit pictures is integer arithmetic, in kernels with a vector form and a scalar twin.

pub(crate) mod augment;
mod channels;
mod colour;
mod crop;
mod frame;
mod grid;
mod letterbox;
pub(crate) mod options;
mod planes;
mod prepare;
mod resize;
mod square;
mod stage;
mod taps;
mod transpose;
mod weighted_sum;

pub(crate) use self::crop::CropTransform;
pub use self::frame::{Encoding, Frame, FrameFormat, Matrix, Orientation, Plane};
pub(crate) use self::planes::Planes;
#[doc(hidden)]
pub use self::prepare::Preparation;
pub(crate) use self::stage::Staging;
