//! Pinned digests of whole batches. They are the same on every processor, which `pixi run test-arm` shows for NEON.

use epifeed_core::pixel::{Encoding, Frame, FrameFormat, Matrix, Orientation, Plane};
use epifeed_core::{Catalog, Dtype, Episode, Field, FieldKind, Mixture, Read, Recipe, digest};
use serde::Deserialize;
use serde_json::Value;

/// Odd, so that every kernel has a remainder after its whole vectors.
const HEIGHT: u32 = 75;
const WIDTH: u32 = 133;
const SEED: u64 = 7;
const EPOCH: u64 = 2;
const SAMPLES: u32 = 24;

const CAMERAS: [(&str, Encoding); 5] = [
    ("video", Encoding::Yuv { bits: 8, full_range: false, matrix: Matrix::Bt601, chroma_shift: [1, 1] }),
    ("deep_video", Encoding::Yuv { bits: 10, full_range: true, matrix: Matrix::Bt709, chroma_shift: [0, 1] }),
    ("gray", Encoding::Gray { bits: 8, full_range: true }),
    ("image", Encoding::Packed { dtype: Dtype::Uint8, channels: 3 }),
    ("depth", Encoding::Packed { dtype: Dtype::Uint16, channels: 1 }),
];

#[derive(Deserialize)]
struct Case {
    name: String,
    digest: String,
    recipe: Value,
}

fn catalog() -> Catalog {
    let cameras = CAMERAS.map(|(name, encoding)| {
        let (dtype, channels) = match encoding {
            Encoding::Packed { dtype, channels } => (dtype, channels),
            _ => (Dtype::Uint8, 3),
        };
        Field::new(name, dtype, &[HEIGHT, WIDTH, channels].map(u64::from), FieldKind::Picture)
    });
    let arrays = [
        Field::new("state", Dtype::Float32, &[7], FieldKind::Array),
        Field::new("action", Dtype::Float32, &[7], FieldKind::Array),
        Field::new("tokens", Dtype::Uint8, &[8, 8], FieldKind::Array),
    ];
    Catalog {
        episodes: [(0, 21), (1, 3), (4, 12)].map(|(number, steps)| Episode { number, steps }).into(),
        fields: cameras.into_iter().chain(arrays).collect(),
        fps: Some(10.0),
        ..Catalog::default()
    }
}

/// Noise that differs for each field and step.
fn noise(field: usize, episode: u32, step: u64) -> impl Iterator<Item = u16> {
    let start = (field as u64) << 40 | u64::from(episode) << 20 | step;
    let advance = |state: &u64| Some(state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407));
    std::iter::successors(Some(start), advance).skip(2).map(|state| (state >> 48) as u16)
}

/// Each plane's rows, the values in a row, and their bits.
fn plane_sizes(encoding: Encoding) -> Vec<[u32; 3]> {
    match encoding {
        Encoding::Packed { dtype, channels } => vec![[HEIGHT, WIDTH * channels, 8 * dtype.size() as u32]],
        Encoding::Gray { bits, .. } => vec![[HEIGHT, WIDTH, bits]],
        Encoding::Rgb { bits } => vec![[HEIGHT, WIDTH, bits]; 3],
        Encoding::Yuv { bits, chroma_shift: [down, across], .. } => {
            let chroma = [HEIGHT.div_ceil(1 << down), WIDTH.div_ceil(1 << across), bits];
            vec![[HEIGHT, WIDTH, bits], chroma, chroma]
        }
    }
}

fn picture(mixture: &Mixture, input: u32, encoding: Encoding, mut noise: impl Iterator<Item = u16>) -> Vec<u8> {
    let planes = Vec::from_iter(plane_sizes(encoding).into_iter().map(|[rows, columns, bits]| {
        let size = bits.div_ceil(8) as usize;
        let values = noise.by_ref().take((rows * columns) as usize).map(|value| value >> (16 - bits));
        let bytes = Vec::from_iter(values.flat_map(|value| value.to_le_bytes().into_iter().take(size)));
        (bytes, columns as usize * size)
    }));
    let frame = Frame {
        format: FrameFormat { height: HEIGHT, width: WIDTH, encoding, orientation: Orientation::default() },
        planes: planes.iter().map(|(bytes, stride)| Plane { bytes, stride: *stride }).collect(),
    };
    mixture.prepare(input, &frame).unwrap()
}

fn rows(catalog: &Catalog, mixture: &Mixture, read: &Read) -> Vec<u8> {
    let position = mixture.inputs().nth(read.input as usize).unwrap().1.field;
    let field = &catalog.fields[position];
    let row = |step| -> Vec<u8> {
        let noise = noise(position, read.episode, step);
        let elements = field.elements() as usize;
        match (CAMERAS.get(position), field.dtype) {
            (Some(&(_, encoding)), _) => picture(mixture, read.input, encoding, noise),
            (None, Dtype::Uint8) => noise.take(elements).map(|value| value as u8).collect(),
            (None, _) => noise.take(elements).flat_map(|value| (f32::from(value as i16) / 1e4).to_le_bytes()).collect(),
        }
    };
    (read.start..read.start + u64::from(read.count)).flat_map(row).collect()
}

fn digest_of(recipe: &Recipe) -> String {
    let catalogs = vec![catalog(); recipe.members().len()];
    let mixture = Mixture::new(&catalogs, recipe).unwrap();
    let plan = mixture.plan(SEED, EPOCH, &mixture.order(SEED, EPOCH, true, 0, SAMPLES)).unwrap();
    let rows = Vec::from_iter(plan.reads.iter().map(|read| rows(&catalogs[0], &mixture, read)));
    let rows = Vec::from_iter(rows.iter().map(Vec::as_slice));
    digest("", &mixture.assemble(&plan.token, &rows, |length| vec![0; length]).unwrap()).unwrap()
}

#[test]
fn every_recipe_gives_its_pinned_digest() {
    let cases: Vec<Case> = serde_json::from_str(include_str!("golden.json")).unwrap();
    let changed = Vec::from_iter(cases.into_iter().filter_map(|case| {
        let got = digest_of(&Recipe::from_value(case.recipe).unwrap());
        (got != case.digest).then(|| format!("{}: {got}", case.name))
    }));
    assert!(changed.is_empty(), "{changed:#?}");
}
