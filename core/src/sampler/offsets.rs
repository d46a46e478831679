//! A field's window, from `offsets` or `seconds`.

use crate::error::{Error, Result, require};
use crate::recipe::{FieldRecipe, Sequence};

const MAX_STEPS: i64 = 1 << 16;
const MAX_OFFSET: i64 = 1 << 40;

/// How far a time may lie from a step, as in LeRobot.
const TOLERANCE_SECONDS: f64 = 1e-4;

/// The steps from the anchor, or none for a field without a time axis.
pub(super) fn offsets(field: &FieldRecipe, fps: Option<f64>) -> Result<Option<Vec<i64>>> {
    match (&field.offsets, &field.seconds) {
        (None, None) => Ok(None),
        (Some(offsets), None) => expand(offsets).map(Some).map_err(|error| error.under("offsets")),
        (None, Some(seconds)) => {
            in_steps(seconds, fps).and_then(|steps| expand(&steps)).map(Some).map_err(|error| error.under("seconds"))
        }
        (Some(_), Some(_)) => Err(Error::Recipe("give `offsets` or `seconds`, not both".into())),
    }
}

pub(super) fn expand(offsets: &Sequence<i64>) -> Result<Vec<i64>> {
    let offsets = match *offsets {
        Sequence::List(ref list) => list.clone(),
        Sequence::Range { start, stop } => {
            require!(start < stop, "`stop` is excluded, so it must lie after `start`");
            (start..stop).take(MAX_STEPS as usize + 1).collect()
        }
    };
    require!((1..=MAX_STEPS).contains(&(offsets.len() as i64)), "a window has from 1 to {MAX_STEPS} steps");
    require!(
        offsets.iter().all(|offset| (-MAX_OFFSET..=MAX_OFFSET).contains(offset)),
        "no step may lie over 2^40 from the anchor"
    );
    Ok(offsets)
}

fn in_steps(seconds: &Sequence<f64>, fps: Option<f64>) -> Result<Sequence<i64>> {
    let Some(fps) = fps.filter(|fps| fps.is_finite() && *fps > 0.0) else {
        return Err(Error::Recipe(
            "the dataset states no rate; set a positive `fps` in the recipe, or use `offsets`".into(),
        ));
    };
    let step = |time: f64| {
        let nearest = libm::round(time * fps);
        let near = nearest / fps;
        require!(
            (time - near).abs() <= TOLERANCE_SECONDS,
            "{time} s falls between steps at {fps} a second; the nearest is {near} s"
        );
        Ok(nearest as i64)
    };
    Ok(match *seconds {
        Sequence::List(ref times) => Sequence::List(times.iter().map(|&time| step(time)).collect::<Result<_>>()?),
        Sequence::Range { start, stop } => Sequence::Range { start: step(start)?, stop: step(stop)? },
    })
}
