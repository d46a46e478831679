//! The steps of a picture field: those whose result a host may cache, and those that draw.

use std::borrow::Cow;

use super::plan::{Anchor, Planned};
use crate::error::require;
use crate::pixel::{Cropper, MAX_SIDE, Planes, Preparation, Staging};
use crate::recipe::{Augment, FieldRecipe, Fit, Layout, Prescale};
use crate::{Error, Field, Result};

#[derive(Debug)]
pub(super) struct Picture {
    pub preparation: Preparation,
    augment: Option<Augment>,
    cropper: Option<Cropper>,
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
        recipe.augment.iter().try_for_each(Augment::check).map_err(|error| error.under("augment"))?;

        let square = (recipe.fit == Some(Fit::Square)).then(|| recipe.background.unwrap_or_default());
        let (deferred, order) = (recipe.augment.is_some(), recipe.channels.unwrap_or_default());
        let plain =
            Staging { channels: Default::default(), prescale: None, brighten: None, square: None, deferred: false };
        let staging =
            Staging { channels: order, prescale: recipe.prescale, brighten: recipe.brighten, square, deferred };
        let size = recipe.resize.unwrap_or_else(|| staging.size([height as u32, width as u32]));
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
        };
        let cropper = recipe.crop.as_ref().map(|crop| Cropper::new(crop, preparation));
        Ok(Self {
            preparation,
            augment: recipe.augment.clone(),
            cropper: cropper.transpose().map_err(|error| error.under("crop"))?,
        })
    }

    /// Of the result.
    pub fn shape(&self) -> Vec<u64> {
        let Preparation { channels, size, layout, .. } = self.preparation;
        let [height, width] = self.cropper.as_ref().map_or(size, |cropper| cropper.size);
        (if layout == Layout::Chw { [channels, height, width] } else { [height, width, channels] })
            .map(u64::from)
            .into()
    }

    /// Takes the row at a position of a window through the steps that draw. `name` is the field's.
    pub fn finish<'a>(
        &self,
        row: &'a [u8],
        name: &str,
        planned: &Planned,
        anchor: &Anchor,
        position: usize,
    ) -> Result<Cow<'a, [u8]>> {
        let mut picture = Cow::Borrowed(row);
        if let Some((augment, staging)) = self.augment.as_ref().zip(self.preparation.staging) {
            let ((size, levels), position) = (Planes::open_row(row)?, if augment.shared { 0 } else { position });
            let changed =
                augment.apply(size, levels, |step| planned.draws(&format!("{step} {position}:{name}"), anchor));
            picture = staging
                .finish(size, changed.as_ref().map_or(levels, |changed| &changed.levels), &self.preparation)?
                .into();
        }
        if let Some(cropper) = &self.cropper {
            // One box serves the whole window, so that the crop adds no motion.
            let region = cropper.draw(|| planned.draws(&format!("crop:{name}"), anchor));
            let mut cropped = vec![0; crate::catalog::elements(&self.shape()) as usize * self.preparation.dtype.size()];
            cropper.apply(&picture, region, &mut cropped)?;
            picture = cropped.into();
        }
        Ok(picture)
    }
}
