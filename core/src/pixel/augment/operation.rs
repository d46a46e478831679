//! What every augmentation implements.

use crate::draw::Draws;
use crate::error::{Result, require};
use crate::pixel::planes::Planes;

/// The low and the high end of a uniform draw.
pub(crate) type Between = [f64; 2];

/// Implemented by the struct of an augmentation's recipe keys.
pub(super) trait Operation {
    /// Refuses bad settings.
    fn check(&self) -> Result<()>;
    fn apply(&self, picture: &mut Planes, draws: &mut Draws);
}

pub(crate) fn within(key: &str, [low, high]: Between, least: f64, most: f64) -> Result<()> {
    require!(least <= low && low <= high && high <= most, "{key}: give values from {least} to {most}, the lower first");
    Ok(())
}
