//! A field's window, from `offsets` or `seconds`.

use crate::error::{Error, Result, require};
use crate::recipe::{Between, FieldRecipe, Sequence};

pub(super) const MAX_STEPS: i64 = 1 << 16;
const MAX_OFFSET: i64 = 1 << 40;

/// How far a time may lie from a step, as in LeRobot.
const TOLERANCE_SECONDS: f64 = 1e-4;
/// In steps. Rounding must not decide whether a range has one more, or which of two is the nearer.
const ROUNDING: f64 = 1e-6;

/// One position of a window: `share` of the way from the step at `offset` to the next.
#[derive(Clone, Copy, Debug)]
pub(super) struct Moment {
    pub offset: i64,
    pub share: f64,
}

impl From<i64> for Moment {
    fn from(offset: i64) -> Self {
        Self { offset, share: 0.0 }
    }
}

/// The positions from the anchor, or none for a field without a time axis.
pub(super) fn moments(field: &FieldRecipe, fps: Option<f64>) -> Result<Option<Vec<Moment>>> {
    match (&field.offsets, &field.seconds) {
        (None, None) => Ok(None),
        (Some(offsets), None) => expand(offsets).map(Some).map_err(|error| error.under("offsets")),
        (None, Some(seconds)) => {
            in_steps(seconds, field.between, fps).map(Some).map_err(|error| error.under("seconds"))
        }
        (Some(_), Some(_)) => Err(Error::Recipe("give `offsets` or `seconds`, not both".into())),
    }
}

pub(super) fn expand(offsets: &Sequence<i64>) -> Result<Vec<Moment>> {
    match *offsets {
        Sequence::List(ref list) => within_limits(list.iter().map(|&offset| Ok(offset.into()))),
        Sequence::Range { start, stop } => {
            require!(start < stop, "`stop` is excluded, so it must lie after `start`");
            within_limits((start..stop).map(|offset| Ok(offset.into())))
        }
        Sequence::Paced { .. } => Err(Error::Recipe("a range of steps has no `rate`; give times as `seconds`".into())),
    }
}

pub(super) fn require_near(offset: i64) -> Result<()> {
    require!((-MAX_OFFSET..=MAX_OFFSET).contains(&offset), "no step may lie over 2^40 from the anchor");
    Ok(())
}

fn within_limits(moments: impl Iterator<Item = Result<Moment>>) -> Result<Vec<Moment>> {
    let moments: Vec<Moment> = moments.take(MAX_STEPS as usize + 1).collect::<Result<_>>()?;
    require!((1..=MAX_STEPS).contains(&(moments.len() as i64)), "a window has from 1 to {MAX_STEPS} steps");
    moments.iter().try_for_each(|moment| require_near(moment.offset))?;
    Ok(moments)
}

fn in_steps(seconds: &Sequence<f64>, between: Option<Between>, fps: Option<f64>) -> Result<Vec<Moment>> {
    let Some(fps) = fps.filter(|fps| fps.is_finite() && *fps > 0.0) else {
        return Err(Error::Recipe(
            "the dataset states no rate; set a positive `fps` in the recipe, or use `offsets`".into(),
        ));
    };
    let moment = |time: f64| moment_at(time, between, fps);
    let paced = |start: f64, stop: f64, rate: f64| {
        require!(start < stop, "`stop` is excluded, so it must lie after `start`");
        require!(rate > 0.0, "`rate` counts times a second, so it must be above 0");
        let count = libm::ceil((stop - start) * rate - ROUNDING) as u64;
        within_limits((0..count).map(|position| moment(start + position as f64 / rate)))
    };
    match *seconds {
        Sequence::List(ref times) => within_limits(times.iter().map(|&time| moment(time))),
        Sequence::Range { start, stop } if between.is_none() => {
            expand(&Sequence::Range { start: moment(start)?.offset, stop: moment(stop)?.offset })
        }
        Sequence::Range { start, stop } => paced(start, stop, fps),
        Sequence::Paced { start, stop, rate } => paced(start, stop, rate),
    }
}

fn moment_at(time: f64, between: Option<Between>, fps: f64) -> Result<Moment> {
    let steps = time * fps;
    let nearest = libm::round(steps);
    let near = nearest / fps;
    if (time - near).abs() <= TOLERANCE_SECONDS {
        return Ok((nearest as i64).into());
    }
    let previous = libm::floor(steps);
    match between {
        Some(Between::Linear) => Ok(Moment { offset: previous as i64, share: steps - previous }),
        Some(Between::Previous) => Ok((previous as i64).into()),
        Some(Between::Nearest) => Ok((libm::ceil(steps - 0.5 - ROUNDING) as i64).into()),
        None => Err(Error::Recipe(format!(
            "{time} s falls between steps at {fps} a second; the nearest is {near} s, or `between` can allow any time"
        ))),
    }
}
