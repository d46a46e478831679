//! The steps of a picture field: those whose result a host may cache, and those that draw.

use std::borrow::Cow;

use super::token::{Anchor, PlannedBatch};
use crate::catalog::{Field, elements};
use crate::error::{Error, Result, require};
use crate::pixel::augment::Augmenter;
use crate::pixel::options::{Fit, Layout, MAX_SIDE, Prescale};
use crate::pixel::{CropTransform, Orientation, Planes, Preparation, Staging};
use crate::recipe::{Augment, FieldRecipe};

#[derive(Debug)]
pub(super) struct Picture {
    pub preparation: Preparation,
    /// Where there is a list, rows are staged pictures that have yet to be resized.
    augment: Option<Augmenter>,
    crop: Option<CropTransform>,
}

impl Picture {
    pub fn new(recipe: &FieldRecipe, field: &Field) -> Result<Self> {
        let [height @ 0..=0xffff_ffff, width @ 0..=0xffff_ffff, channels @ 1..=4] = *field.shape else {
            return Err(Error::Data(format!(
                "the picture {:?} has the shape {:?}, not height, width, channels",
                field.name, field.shape
            )));
        };
        let is_side = |side: &u32| (1..=MAX_SIDE).contains(side);
        let prescale = recipe.prescale.map(|prescale| match prescale {
            Prescale::ShortSide(side) => [side; 2],
            Prescale::Size(size) => size,
        });
        require!(prescale.iter().flatten().all(is_side), "prescale: each side must be from 1 to {MAX_SIDE}");
        require!(
            recipe.brighten.is_none_or(|rule| (0.0..=1.0).contains(&rule.below) && rule.gain >= 0.0),
            "brighten: give `below` as a share of white, and a positive `gain`"
        );
        let augment =
            recipe.augment.as_ref().map(Augment::compile).transpose().map_err(|error| error.under("augment"))?;

        require!(
            matches!(recipe.turn, None | Some(0 | 90 | 180 | 270)),
            "turn: give 90, 180 or 270 degrees clockwise; for random angles, use `rotate` in `augment.steps`"
        );
        let turn = Orientation::new(recipe.turn.unwrap_or(0) / 90, recipe.flip);

        let square = (recipe.fit == Some(Fit::Square)).then(|| recipe.background.unwrap_or_default());
        let deferred = recipe.augment.is_some();
        let order = recipe.channels.unwrap_or_default();
        let plain =
            Staging { channels: Default::default(), prescale: None, brighten: None, square: None, deferred: false };
        let staging =
            Staging { channels: order, prescale: recipe.prescale, brighten: recipe.brighten, square, deferred };
        let size = recipe.resize.unwrap_or_else(|| staging.size(turn.size([height as u32, width as u32])));
        if recipe.resize.is_none() && !size.iter().all(is_side) {
            let name = &field.name;
            return Err(Error::Data(format!(
                "{name:?} has pictures of {size:?}; check the stored shape, or set `resize`"
            )));
        }
        require!(size.iter().all(is_side), "resize: give [height, width], each from 1 to {MAX_SIDE}");
        let preparation = Preparation {
            dtype: field.dtype,
            channels: channels as u32,
            size,
            fit: recipe.resize.map(|_| recipe.fit.unwrap_or_default()),
            filter: recipe.filter.unwrap_or_default(),
            layout: recipe.layout.unwrap_or_default(),
            staging: (staging != plain).then_some(staging),
            turn: (turn != Orientation::default()).then_some(turn),
            margin: recipe.background.filter(|_| recipe.fit == Some(Fit::Contain)),
        };
        let crop = recipe.crop.as_ref().map(|crop| CropTransform::new(crop, preparation));
        Ok(Self { preparation, augment, crop: crop.transpose().map_err(|error| error.under("crop"))? })
    }

    pub fn for_evaluation(self) -> Self {
        let augment = self.augment.map(Augmenter::for_evaluation);
        Self { augment, crop: self.crop.map(CropTransform::for_evaluation), ..self }
    }

    /// Of the result.
    pub fn shape(&self) -> Vec<u64> {
        let Preparation { channels, size, layout, .. } = self.preparation;
        let [height, width] = self.crop.as_ref().map_or(size, |crop| crop.size);
        (if layout == Layout::Chw { [channels, height, width] } else { [height, width, channels] })
            .map(u64::from)
            .into()
    }

    /// Takes the row at a position of a window through the steps that draw. `name` is the field's.
    pub fn finish<'a>(
        &self,
        row: &'a [u8],
        name: &str,
        planned: &PlannedBatch,
        anchor: &Anchor,
        position: usize,
    ) -> Result<Cow<'a, [u8]>> {
        let mut picture = Cow::Borrowed(row);
        if let Some(augmenter) = &self.augment {
            let (size, levels) = Planes::open_row(row)?;
            let changed = augmenter.apply(size, levels, name, position, |label| planned.draws(label, anchor));
            let levels = changed.as_ref().map_or(levels, |changed| &changed.levels[..]);
            picture = self.preparation.finish(size, levels)?.into();
        }
        if let Some(crop) = &self.crop {
            // One box serves the whole window, so that the crop adds no motion.
            let region = crop.draw(|| planned.draws(&format!("crop:{name}"), anchor));
            let mut cropped = vec![0; elements(&self.shape()) as usize * self.preparation.dtype.size()];
            crop.apply(&picture, region, &mut cropped)?;
            picture = cropped.into();
        }
        Ok(picture)
    }
}
