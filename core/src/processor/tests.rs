//! `restore` undoes what sampling does, for every form and frame.

use std::f64::consts::{FRAC_PI_2, PI};

use serde_json::{Value, json};

use super::*;
use crate::catalog::Episode;
use crate::draw::Draws;
use crate::order::Pick;
use crate::rotation::{Rotation, RotationForm};

/// How far the hard cases lie from a half turn or from gimbal lock, in radians.
const NEARNESS: [f64; 8] = [0.0, 1e-15, -1e-12, 1e-9, -9e-8, 1.1e-7, -1e-5, 1e-3];
/// In the lock, Euler angles give up this much of a rotation, once for each time that they are written.
const TOLERANCE: f64 = 1e-6;

fn form(name: &str) -> RotationForm {
    name.to_owned().try_into().unwrap()
}

fn euler_forms() -> Vec<RotationForm> {
    let sequences = ["xyz", "xzy", "yxz", "yzx", "zxy", "zyx", "xyx", "xzx", "yxy", "yzy", "zxz", "zyz"];
    let letters = sequences.into_iter().flat_map(|letters| [letters.to_owned(), letters.to_uppercase()]);
    letters.map(|letters| form(&format!("euler-{letters}"))).collect()
}

fn all_forms() -> Vec<RotationForm> {
    let others = ["rotvec", "quat-xyzw", "quat-wxyz", "rot6d-rows", "rot6d-columns", "matrix"];
    [euler_forms(), others.map(form).into()].concat()
}

fn any_rotation(draws: &mut Draws) -> Rotation {
    form("quat-xyzw").read(&[(); 4].map(|()| draws.normal())).unwrap()
}

/// Near a half turn, no turn at all, or the gimbal lock of `near` if that is a sequence of Euler angles.
fn hard_rotation(near: RotationForm, draws: &mut Draws) -> Rotation {
    let gap = NEARNESS[draws.below(NEARNESS.len() as u64) as usize];
    if matches!(near, RotationForm::Euler(_)) && draws.chance(0.7) {
        let middle = [0.0, FRAC_PI_2, -FRAC_PI_2, PI][draws.below(4) as usize] + gap;
        return near.read(&[draws.between(-PI, PI), middle, draws.between(-PI, PI)]).unwrap();
    }
    let axis = match draws.below(4) {
        3 => any_rotation(draws).apply([1.0, 0.0, 0.0]),
        along => [0, 1, 2].map(|axis| f64::from(axis == along)),
    };
    let angle = if draws.chance(0.8) { PI } else { 0.0 } + gap;
    form("rotvec").read(&axis.map(|part| part * angle)).unwrap()
}

/// A gripper, a rotation and a position, in an order that no code could assume.
fn vector(stored: RotationForm, rotation: Rotation, draws: &mut Draws) -> Vec<f64> {
    let mut values = Vec::from_iter((0..stored.width() + 4).map(|_| draws.normal()));
    stored.write(rotation, &mut values[1..=stored.width()]);
    values
}

fn tensor(name: &str, values: &[f64]) -> Tensor {
    let bytes = values.iter().flat_map(|value| value.to_le_bytes()).collect();
    Tensor { name: name.into(), dtype: Dtype::Float64, shape: vec![values.len() as u64], bytes }
}

/// A dataset of one step, and its processor.
struct Arm {
    mixture: Mixture,
    processor: Processor,
}

impl Arm {
    fn new(stored: RotationForm, sampled: RotationForm, frame: Option<&str>) -> Self {
        let width = stored.width() + 4;
        let pose = json!({
            "rotation": Vec::from_iter(1..width - 3), "position": [-3, -2, -1], "stored": stored, "as": sampled,
        });
        let relative = frame.map_or(Value::Null, |frame| json!({"to": "state", "absolute": [0], "frame": frame}));
        let action = json!({
            "poses": [pose], "relative": relative, "divide": 3, "normalize": "mean-std", "dtype": "float64",
            "stats": {"mean": 0.25, "std": 2}, "width": 16,
        });
        let recipe = Recipe::from_value(json!({"fields": {"action": action, "state": {}}})).unwrap();
        let fields =
            ["action", "state"].map(|name| Field::new(name, Dtype::Float64, &[width as u64], FieldKind::Array));
        let catalog =
            Catalog { episodes: vec![Episode { number: 0, steps: 1 }], fields: fields.into(), ..Catalog::default() };
        let mixture = Mixture::new(std::slice::from_ref(&catalog), &recipe).unwrap();
        let saved = Processor::new(&catalog, &recipe, &mixture, 0).unwrap().to_json();
        Self { mixture, processor: Processor::from_json(&saved).unwrap() }
    }

    /// Samples the action as a loader does, and restores it as a robot does.
    fn round_trip(&mut self, action: &[f64], state: &[f64]) -> Vec<f64> {
        let stored = [tensor("action", action), tensor("state", state)];
        let plan = self.mixture.plan(0, 0, &[Pick { sample: 0, occurrence: 0 }]).unwrap();
        let fields = Vec::from_iter(self.mixture.inputs().map(|(_, input)| input.field));
        let rows = Vec::from_iter(plan.reads.iter().map(|read| &stored[fields[read.input as usize]].bytes[..]));
        let batch = self.mixture.assemble(&plan.token, &rows, |length| vec![0; length]).unwrap();
        self.processor.observe(&stored[1..]).unwrap();
        let mut restored = Vec::new();
        Dtype::Float64.decode(&self.processor.restore(&batch[0]).unwrap().bytes, &mut restored);
        restored
    }
}

/// With the rotation as a matrix, since one rotation may have several sets of angles.
fn comparable(stored: RotationForm, values: &[f64]) -> Vec<f64> {
    let mut matrix = [0.0; 9];
    RotationForm::Matrix.write(stored.read(&values[1..=stored.width()]).unwrap(), &mut matrix);
    [&values[..1], &matrix, &values[stored.width() + 1..]].concat()
}

#[test]
fn restore_undoes_every_form_and_frame_even_near_half_turns_and_gimbal_lock() {
    let mut draws = Draws::new("test", &[]);
    let forms = all_forms();
    for (&stored, &sampled) in forms.iter().flat_map(|stored| forms.iter().map(move |sampled| (stored, sampled))) {
        for frame in [None, Some("world"), Some("local")] {
            let mut arm = Arm::new(stored, sampled, frame);
            for round in 0..24 {
                let reference =
                    if round % 2 == 0 { any_rotation(&mut draws) } else { hard_rotation(stored, &mut draws) };
                // The hard case is in turn what is stored, what is sampled, and neither.
                let rotation = match (round % 3, frame) {
                    (0, _) => hard_rotation(stored, &mut draws),
                    (1, None) => hard_rotation(sampled, &mut draws),
                    (1, Some("world")) => hard_rotation(sampled, &mut draws) * reference,
                    (1, _) => reference * hard_rotation(sampled, &mut draws),
                    _ => any_rotation(&mut draws),
                };
                let action = vector(stored, rotation, &mut draws);
                let restored = arm.round_trip(&action, &vector(stored, reference, &mut draws));
                let pairs = comparable(stored, &restored).into_iter().zip(comparable(stored, &action));
                let worst = pairs.map(|(got, want)| (got - want).abs()).fold(0.0, f64::max);
                assert!(worst < TOLERANCE, "{stored} as {sampled} in {frame:?}: {action:?} came back as {restored:?}");
            }
        }
    }
}

#[test]
fn a_history_keeps_only_what_windows_reach() {
    let saved = json!({
        "format": "epifeed-processor", "version": 1, "fps": null, "groups": {}, "fixed": [],
        "sources": [{"name": "state", "dtype": "float64", "shape": [1]}],
        "fields": {"state": {"offsets": [-2, 0]}, "start": {"from": "state", "at": "first"}},
    });
    let mut processor = Processor::from_json(&saved.to_string()).unwrap();
    let observed = (0..100).map(|step| processor.observe(&[tensor("state", &[step.into()])]).unwrap()).last().unwrap();
    assert_eq!((&*observed[0].name, &observed[0].bytes), ("start", &tensor("", &[0.0]).bytes));
    assert_eq!((&*observed[2].name, &observed[2].bytes), ("state", &tensor("", &[97.0, 99.0]).bytes));
    assert_eq!(Vec::from_iter(processor.histories[0].rows.keys().copied()), [0, 97, 98, 99]);
}
