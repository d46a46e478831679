//! Times the core's kernels through its public calls, on one thread and on frames made up here.
//!
//! Each case is a recipe that leaves one kernel nearly all of the work. Rates are in pictures or samples a second.

use std::hint::black_box;
use std::time::Duration;

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use epifeed_core::pixel::{Encoding, Frame, FrameFormat, Matrix, Orientation, Plane};
use epifeed_core::{Catalog, Dtype, Episode, Field, FieldKind, Recipe, Sampler};
use serde_json::{Value, json};

const VGA: [u32; 2] = [480, 640];
const HD: [u32; 2] = [720, 1280];
/// Enough pictures that their random choices average out.
const PICTURES: u32 = 16;

fn sampler(steps: u64, field: Field, recipe: Value) -> Sampler {
    let catalog = Catalog { episodes: vec![Episode { number: 0, steps }], fields: vec![field], ..Catalog::default() };
    let recipe = Recipe::from_value(recipe).expect("the recipe is valid");
    Sampler::new(&catalog, &recipe).expect("the recipe fits the catalog")
}

fn camera_sampler([height, width]: [u32; 2], keys: Value) -> Sampler {
    let field = Field::new("camera", Dtype::Uint8, &[height.into(), width.into(), 3], FieldKind::Picture);
    sampler(1000, field, json!({ "fields": { "camera": keys } }))
}

fn action_sampler(steps: u64, recipe: Value) -> Sampler {
    sampler(steps, Field::new("action", Dtype::Float32, &[8], FieldKind::Array), recipe)
}

/// Ramps with some grain, since a flat picture would flatter the kernels that branch on values.
fn texture(rows: u32, columns: u32) -> Vec<u8> {
    let level = |at: u32| 32 + (at / columns + at % columns) / 4 % 160 + (at.wrapping_mul(0x9e37_79b9) >> 27);
    (0..rows * columns).map(|at| level(at) as u8).collect()
}

/// YUV 4:2:0, as video decoders leave it. U and V share their bytes.
struct Decoded {
    size: [u32; 2],
    luma: Vec<u8>,
    chroma: Vec<u8>,
}

impl Decoded {
    fn new(size: [u32; 2]) -> Self {
        Self { size, luma: texture(size[0], size[1]), chroma: texture(size[0] / 2, size[1] / 2) }
    }

    fn frame(&self) -> Frame<'_> {
        let [height, width] = self.size;
        let encoding = Encoding::Yuv { bits: 8, full_range: false, matrix: Matrix::Bt709, chroma_shift: [1, 1] };
        let chroma = Plane { bytes: &self.chroma, stride: width as usize / 2 };
        Frame {
            format: FrameFormat { height, width, encoding, orientation: Orientation::default() },
            planes: vec![Plane { bytes: &self.luma, stride: width as usize }, chroma, chroma],
        }
    }
}

/// Every read gets `row` for each of its steps. Buffers are recycled, as the host does, so no page is touched afresh.
fn time_assembly(criterion: &mut Criterion, [group, name]: [&str; 2], sampler: &Sampler, row: &[u8], samples: u32) {
    let plan = sampler.plan(0, 0, &sampler.order(0, 0, true, 0, samples)).expect("the picks are the sampler's own");
    let owned: Vec<Vec<u8>> = plan.reads.iter().map(|read| row.repeat(read.count as usize)).collect();
    let rows: Vec<&[u8]> = owned.iter().map(Vec::as_slice).collect();
    let mut spare: Vec<Vec<u8>> = Vec::new();

    let mut group = criterion.benchmark_group(group);
    group.throughput(Throughput::Elements(samples.into()));
    group.bench_function(name, |bencher| {
        bencher.iter(|| {
            let allocate = |length: usize| {
                let found = spare.iter().position(|buffer| buffer.len() == length);
                found.map_or_else(|| vec![0; length], |position| spare.swap_remove(position))
            };
            let batch = sampler.assemble(&plan.token, black_box(&rows[..]), allocate).expect("the rows fit the plan");
            spare.extend(black_box(batch).into_iter().map(|tensor| tensor.bytes));
        });
    });
    group.finish();
}

fn time_pictures(criterion: &mut Criterion, label: [&str; 2], keys: Value) {
    let sampler = camera_sampler(VGA, keys);
    let row = sampler.prepare(0, &Decoded::new(VGA).frame()).expect("the frame is sound");
    time_assembly(criterion, label, &sampler, &row, PICTURES);
}

fn prepare(criterion: &mut Criterion) {
    let vga = Decoded::new(VGA);
    let hd = Decoded::new(HD);
    let pixels = texture(VGA[0], 3 * VGA[1]);
    let rgb = Frame::packed(&pixels, Dtype::Uint8, [VGA[0], VGA[1], 3]);
    let cases = [
        ("yuv-vga-to-hwc", vga.frame(), json!({})),
        ("yuv-vga-to-chw", vga.frame(), json!({ "layout": "chw" })),
        ("yuv-vga-to-224-chw", vga.frame(), json!({ "resize": [224, 224], "layout": "chw" })),
        ("yuv-vga-to-224-bicubic", vga.frame(), json!({ "resize": [224, 224], "filter": "bicubic" })),
        ("yuv-hd-to-240x320", hd.frame(), json!({ "resize": [240, 320] })),
        ("yuv-hd-to-240x320-area", hd.frame(), json!({ "resize": [240, 320], "filter": "area", "fit": "cover" })),
        ("rgb-vga-to-224", rgb, json!({ "resize": [224, 224] })),
    ];
    let mut group = criterion.benchmark_group("prepare");
    group.throughput(Throughput::Elements(1));
    for (name, frame, keys) in cases {
        let sampler = camera_sampler(frame.format.upright_size(), keys);
        group.bench_function(name, |bencher| {
            bencher.iter(|| sampler.prepare(0, black_box(&frame)).expect("the frame is sound"));
        });
    }
    group.finish();
}

/// At 640x480. Each case includes the copy into the batch, which `none` times alone.
fn augment(criterion: &mut Criterion) {
    let blur = |kind: &str| json!({ "blur": { "chance": 1, "kinds": [kind] } });
    let noise = |kind: &str| json!({ "noise": { "kinds": [kind] } });
    let cases = [
        ("none", json!({ "chance": 0, "noise": {} })),
        ("brightness", json!({ "jitter": { "brightness": [0.7, 1.3] } })),
        ("contrast", json!({ "jitter": { "contrast": [0.6, 1.4] } })),
        ("saturation", json!({ "jitter": { "saturation": [0.5, 1.5] } })),
        ("hue", json!({ "jitter": { "hue": [-0.03, 0.03] } })),
        ("sharpness", json!({ "steps": [{ "sharpness": [0.5, 1.5] }] })),
        ("flip", json!({ "steps": [{ "flip": "horizontal", "chance": 1 }] })),
        ("rotate", json!({ "steps": [{ "rotate": [-5, 5] }] })),
        ("crop", json!({ "steps": [{ "crop": 0.9 }] })),
        ("gaussian-noise", noise("gaussian")),
        ("laplace-noise", noise("laplace")),
        ("poisson-noise", noise("poisson")),
        ("gaussian-blur", blur("gaussian")),
        ("mean-blur", blur("mean")),
        ("median-blur", blur("median")),
        ("motion-blur", blur("motion")),
    ];
    for (name, steps) in cases {
        time_pictures(criterion, ["augment", name], json!({ "augment": steps, "layout": "chw" }));
    }
}

/// From a cached picture of 224x224 to its place in the batch.
fn output(criterion: &mut Criterion) {
    let cases = [
        ("uint8", json!({ "layout": "chw" })),
        ("float32", json!({ "layout": "chw", "dtype": "float32" })),
        ("float16", json!({ "layout": "chw", "dtype": "float16" })),
        ("normalised-chw", json!({ "layout": "chw", "mean": [0.5, 0.4, 0.3], "std": [0.2, 0.3, 0.4] })),
        ("normalised-hwc", json!({ "mean": [0.5, 0.4, 0.3], "std": [0.2, 0.3, 0.4] })),
        ("random-crop", json!({ "crop": { "mode": "random", "size": [200, 200] } })),
        ("random-resized-crop", json!({ "crop": { "mode": "random-resized", "size": [200, 200] } })),
    ];
    for (name, mut keys) in cases {
        keys["resize"] = json!([224, 224]);
        time_pictures(criterion, ["output", name], keys);
    }
}

fn windows(criterion: &mut Criterion) {
    let offsets = json!({ "start": 0, "stop": 16 });
    let cases = [
        ("as-stored", json!({ "offsets": offsets })),
        ("min-max", json!({ "offsets": offsets, "normalize": "min-max", "stats": { "min": [-1], "max": [2] } })),
    ];
    let row = [0.25_f32.to_le_bytes(); 8].concat();
    for (name, keys) in cases {
        let sampler = action_sampler(1000, json!({ "fields": { "action": keys } }));
        time_assembly(criterion, ["windows", name], &sampler, &row, 256);
    }
}

fn order(criterion: &mut Criterion) {
    const PICKS: u32 = 256;
    let cases = [
        ("uniform-thousand", 1000_u64, json!({})),
        ("uniform-billion", 1_000_000_000, json!({})),
        ("block-billion", 1_000_000_000, json!({ "block_shuffle": {} })),
    ];
    let mut group = criterion.benchmark_group("order");
    group.throughput(Throughput::Elements(PICKS.into()));
    for (name, steps, recipe) in cases {
        let sampler = action_sampler(steps, recipe);
        group.bench_function(name, |bencher| {
            bencher.iter(|| sampler.order(0, 0, true, black_box(steps / 2), PICKS));
        });
    }
    group.finish();
}

fn brief() -> Criterion {
    let criterion = Criterion::default().sample_size(20);
    criterion.warm_up_time(Duration::from_millis(300)).measurement_time(Duration::from_secs(1))
}

criterion_group! {
    name = kernels;
    config = brief();
    targets = prepare, augment, output, windows, order
}
criterion_main!(kernels);
