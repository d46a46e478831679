use epifeed_core::pixel::{Encoding, FrameFormat, Matrix, Orientation, Plane};
use epifeed_core::{Episode, Field, FieldKind};

use super::*;

fn open(field: &str, limits: Limits) -> (Mixture, Result<Sandbox>) {
    let catalog = Catalog {
        episodes: vec![Episode { number: 0, steps: 4 }],
        fields: vec![Field::new("camera", Dtype::Uint8, &[0, 0, 3], FieldKind::Picture)],
        ..Catalog::default()
    };
    let recipe = Recipe::from_json(&format!(r#"{{"fields": {{"camera": {field}}}}}"#)).unwrap();
    let sampler = Mixture::new(std::slice::from_ref(&catalog), &recipe).unwrap();
    let sandbox = Sandbox::new(&sampler, &[&catalog], &recipe, limits);
    (sampler, sandbox)
}

fn noise(len: usize) -> Vec<u8> {
    let states =
        std::iter::successors(Some(1u32), |state| Some(state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223)));
    states.map(|state| (state >> 24) as u8).take(len).collect()
}

#[test]
fn the_component_imports_nothing() {
    let component = crate::engine::compiled::component().unwrap();
    assert_eq!(component.component_type().imports(component.engine()).count(), 0);
}

/// The core's own tests hold the native kernels equal to their scalar twins, so this holds simd128 to them too.
#[test]
fn simd128_kernels_equal_the_native_ones() {
    let bytes = noise(400 * 130);
    let encodings = [
        (Encoding::Yuv { bits: 8, full_range: false, matrix: Matrix::Bt709, chroma_shift: [1, 1] }, 3),
        (Encoding::Yuv { bits: 10, full_range: true, matrix: Matrix::Bt601, chroma_shift: [0, 1] }, 3),
        (Encoding::Rgb { bits: 16 }, 3),
        (Encoding::Gray { bits: 16, full_range: false }, 1),
        (Encoding::Packed { dtype: Dtype::Uint8, channels: 3 }, 1),
    ];
    for (round, filter) in ["bilinear", "bicubic", "area", "nearest"].into_iter().enumerate() {
        let layout = ["hwc", "chw"][round % 2];
        let (native, sandbox) =
            open(&format!(r#"{{"resize": [45, 70], "filter": "{filter}", "layout": "{layout}"}}"#), Limits::DEFAULT);
        let sandbox = sandbox.unwrap();
        for ((encoding, planes), (height, width)) in
            encodings.into_iter().flat_map(|encoding| [(101, 117), (45, 70), (9, 33)].map(|size| (encoding, size)))
        {
            let orientation =
                Orientation { transpose: round == 1, flip_rows: round == 2, flip_columns: round % 2 == 1 };
            let planes = (0..planes).map(|plane| Plane { bytes: &bytes[plane * 1000..], stride: 400 }).collect();
            let frame = Frame { format: FrameFormat { height, width, encoding, orientation }, planes };
            assert!(
                sandbox.prepare(0, &frame).unwrap() == native.prepare(0, &frame).unwrap(),
                "{filter}, {:?}",
                frame.format
            );
        }
    }
}

#[test]
fn a_trap_is_an_error_and_the_sandbox_goes_on() {
    let cases = [
        (Limits { memory_bytes: 4 << 20, ..Limits::DEFAULT }, "memory cap is 4 MiB"),
        (Limits { fuel: 2_000_000, fuel_per_byte: 0, ..Limits::DEFAULT }, "execution limit"),
    ];
    for (limits, words) in cases {
        let (native, sandbox) = open(r#"{"resize": [2000, 2000]}"#, limits);
        let sandbox = sandbox.unwrap();
        let pixels = noise(48);
        let error = sandbox.prepare(0, &Frame::packed(&pixels, Dtype::Uint8, [4, 4, 3])).unwrap_err();
        assert!(error.kind() == ErrorKind::Engine && error.cause().contains(words), "{error}");
        assert_eq!(sandbox.order(1, 2, true, 0, 4).unwrap(), native.order(1, 2, true, 0, 4));
    }
}

#[test]
fn the_core_s_refusals_and_digest_cross_the_boundary() {
    let (native, sandbox) = open(r#"{"resize": [2, 2]}"#, Limits::DEFAULT);
    let sandbox = sandbox.unwrap();
    let picture = serde_json::json!(native.inputs().next().unwrap().1)["picture"].take();
    assert!(picture.is_string());
    assert_eq!(sandbox.plan(0, 0, &[Pick { sample: 4, occurrence: 0 }]).unwrap_err().kind(), ErrorKind::Data);
    assert_eq!(sandbox.assemble(&[1, 2, 3], &[], &mut |_, _| unreachable!()).unwrap_err().kind(), ErrorKind::Data);

    let described = sandbox.call(0, |core, store, own| core.call_describe(store, own).map(Ok)).unwrap();
    let described: serde_json::Value = serde_json::from_str(&described).unwrap();
    assert_eq!(
        (&described["samples"], &described["inputs"]),
        (&4.into(), &serde_json::json!([{"dataset": 0, "field": 0, "row_bytes": 12, "picture": picture}]))
    );

    let Instance { mut store, bindings, .. } = sandbox.instantiate().unwrap();
    let tensor = wit::TensorParam { name: "a", dtype: "uint8", shape: &[2], bytes: &[7, 9] };
    let native = Tensor { name: "a".into(), dtype: Dtype::Uint8, shape: vec![2], bytes: [7, 9] };
    let digest = bindings.epifeed_core_sampling().call_digest(&mut store, "", &[tensor]).unwrap();
    assert_eq!(digest.ok(), epifeed_core::digest("", &[native]).ok());
}
