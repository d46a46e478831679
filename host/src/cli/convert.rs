use std::path::PathBuf;
use std::sync::Arc;

use super::{Input, Ray, Terminal};
use crate::Result;
use crate::formats::Choices;
use crate::runtime::Options;
use crate::runtime::signals::with_clean_stop;
use crate::tools::cluster::Cluster;
use crate::tools::convert::{Conversion, Settings};

/// Convert a dataset to a Diffusion Policy replay buffer
///
/// The result is zarr v2, with a chunk a picture. It takes its place only once it is whole, so a
/// conversion that fails or is killed leaves the destination as it was. Task text is kept.
///
/// It is written to a hidden .NAME.partial folder beside the destination. A failure, Ctrl-C or SIGTERM removes that
/// folder. A kill, a second Ctrl-C, or any signal while a Ray cluster is used leaves it, and the next conversion to the
/// same path clears it.
#[derive(clap::Args)]
pub(super) struct Convert {
    #[command(flatten)]
    input: Input,
    /// The folder to write, or a file that ends in .zip
    destination: PathBuf,
    /// Scale to cover this size, and cut out the middle; for all cameras or one. May be repeated
    #[arg(long, value_name = "[CAMERA=]WIDTHxHEIGHT", value_parser = resolution)]
    resolution: Vec<(Option<String>, [u32; 2])>,
    /// The cameras to keep; "" for none [default: all]
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    cameras: Option<Vec<String>>,
    /// The other fields to keep; "" for none [default: all]
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    keys: Option<Vec<String>>,
    /// For 8-bit cameras: jpeg2k, jpeg2k-lossless, jpegxl, or as --compressor. jpeg2k is lossy, with the quality of
    /// imagecodecs' level=50, and takes sides of up to 32,768. jpegxl is always lossless [default: jpeg2k for video and
    /// image files, zstd for arrays]
    #[arg(long, value_name = "NAME")]
    image_compressor: Option<String>,
    /// For the other fields: none, lz4 or zstd (both through Blosc), or a numcodecs configuration as JSON [default:
    /// none]
    #[arg(long, value_name = "NAME")]
    compressor: Option<String>,
    /// Threads for compressing [default: one a core]
    #[arg(long, value_name = "T")]
    encode_threads: Option<usize>,
    /// The most chunks that wait to be compressed [default: five for each such thread]
    #[arg(long, value_name = "N")]
    max_inflight: Option<usize>,
    /// Do not decode each compressed chunk again as a check
    #[arg(long)]
    no_verify: bool,
    /// Replace a replay buffer at the destination
    #[arg(long)]
    overwrite: bool,
    #[command(flatten)]
    ray: Ray,
}

/// The camera, if one is named, and the height and width.
fn resolution(text: &str) -> std::result::Result<(Option<String>, [u32; 2]), &'static str> {
    let (camera, size) = text.rsplit_once('=').map_or((None, text), |(camera, size)| (Some(camera.into()), size));
    let size = size.split_once('x').and_then(|(width, height)| Some([height.parse().ok()?, width.parse().ok()?]));
    Ok((camera, size.ok_or("write it as 320x240, or camera_0=320x240")?))
}

impl Convert {
    pub fn run(&self, terminal: &Arc<Terminal>, ray: Option<&Arc<dyn Cluster>>) -> Result<()> {
        let options = self.input.options(terminal);
        // A wait for a cluster cannot be interrupted, so there a signal must still end the process at once.
        if self.ray.address.is_some() {
            return self.convert(&options, terminal, ray);
        }
        with_clean_stop(options, |options| self.convert(options, terminal, ray))
    }

    fn convert(&self, options: &Options, terminal: &Terminal, ray: Option<&Arc<dyn Cluster>>) -> Result<()> {
        let listed = |names: &Vec<String>| names.iter().filter(|name| !name.is_empty()).cloned().collect();
        let settings = Settings {
            episode_layout: self.input.episode_layout.clone(),
            keys: self.keys.as_ref().map(listed),
            cameras: self.cameras.as_ref().map(listed),
            size: self.resolution.iter().rfind(|(camera, _)| camera.is_none()).map(|(_, size)| *size),
            sizes: self.resolution.iter().filter_map(|(camera, size)| Some((camera.clone()?, *size))).collect(),
            compressor: self.compressor.clone(),
            image_compressor: self.image_compressor.clone(),
            encode_threads: self.encode_threads,
            max_inflight: self.max_inflight,
            verify: !self.no_verify,
            as_original: false,
        };
        let dataset = self.input.location()?.anchored(&options.context()?)?;
        let mut conversion = Conversion::new(&dataset, settings, options)?;
        conversion.runner = self.ray.runner(
            ray,
            &dataset,
            Choices::of_layout(self.input.episode_layout.clone()),
            conversion.source(),
        )?;
        conversion.write_to_path(&self.destination, self.overwrite)?;
        let episodes = conversion.episodes();
        let steps = conversion.steps();
        terminal.print(&format!("wrote {episodes} episodes, {steps} steps to {}", self.destination.display()))
    }
}
