//! Where a vector has its poses, as it is stored and as a sample holds it.

use std::collections::BTreeSet;

use super::joined::JoinedFields;
use crate::error::{Error, Result, require};
use crate::recipe::{Dimension, Pose};
use crate::rotation::{Rotation, RotationForm};

/// The most values that a rotation takes.
const WIDEST: usize = 9;

/// Why a step's values cannot be used. The caller says where they are from.
pub(super) type Flaw = String;

/// A rotation within a vector.
#[derive(Clone, Debug)]
pub(super) struct RotationPlace {
    pub dimensions: Vec<usize>,
    pub form: RotationForm,
}

impl RotationPlace {
    pub fn read(&self, values: &[f64]) -> std::result::Result<Rotation, Flaw> {
        let mut own = [0.0; WIDEST];
        let own = &mut own[..self.dimensions.len()];
        own.iter_mut().zip(&self.dimensions).for_each(|(value, &dimension)| *value = values[dimension]);
        let Self { dimensions, form } = self;
        form.read(own).ok_or_else(|| format!("the dimensions {dimensions:?} hold {own:?}, which is no {form} rotation"))
    }

    fn write(&self, rotation: Rotation, values: &mut [f64]) {
        let mut own = [0.0; WIDEST];
        self.form.write(rotation, &mut own[..self.dimensions.len()]);
        self.dimensions.iter().zip(own).for_each(|(&dimension, value)| values[dimension] = value);
    }
}

/// A pose within a stored vector.
#[derive(Debug)]
pub(super) struct PosePlace {
    pub position: Option<[usize; 3]>,
    pub rotation: RotationPlace,
}

impl PosePlace {
    pub fn new(
        position: Option<&[Dimension]>,
        rotation: &[Dimension],
        form: RotationForm,
        vector: &JoinedFields,
    ) -> Result<Self> {
        let position = position.map(|position| vector.positions(position).map_err(|error| error.under("position")));
        let position = position.transpose()?.map(<[usize; 3]>::try_from).transpose();
        let position = position.map_err(|_| Error::Recipe("position: give the three dimensions x, y and z".into()))?;
        let dimensions = vector.positions(rotation).map_err(|error| error.under("rotation"))?;
        require!(
            dimensions.len() == form.width(),
            "rotation: \"{form}\" takes {} dimensions, not {}",
            form.width(),
            dimensions.len()
        );
        let place = Self { position, rotation: RotationPlace { dimensions, form } };
        require_apart(place.dimensions())?;
        Ok(place)
    }

    pub fn dimensions(&self) -> impl Iterator<Item = usize> {
        self.position.iter().flatten().chain(&self.rotation.dimensions).copied()
    }
}

pub(super) fn require_apart(mut dimensions: impl Iterator<Item = usize>) -> Result<()> {
    let mut taken = BTreeSet::new();
    match dimensions.find(|&dimension| !taken.insert(dimension)) {
        Some(twice) => Err(Error::Recipe(format!("dimension {twice} is named twice; poses may not overlap"))),
        None => Ok(()),
    }
}

/// Moves between a field's stored vector and the one that samples hold.
#[derive(Debug)]
pub(super) struct PoseLayout {
    pub stored: Vec<PosePlace>,
    sampled: Vec<RotationPlace>,
    /// Each dimension that is no part of a rotation: where it is stored, and where samples have it.
    others: Vec<(usize, usize)>,
    stored_width: usize,
    pub sampled_width: usize,
}

impl PoseLayout {
    pub fn new(poses: &[Pose], vector: &JoinedFields) -> Result<Self> {
        require!(!poses.is_empty(), "poses: give at least one, or leave the key out");
        let place = |(at, pose): (usize, &Pose)| {
            PosePlace::new(pose.position.as_deref(), &pose.rotation, pose.stored, vector)
                .map_err(|error| error.under(&format!("poses[{at}]")))
        };
        let stored: Vec<PosePlace> = poses.iter().enumerate().map(place).collect::<Result<_>>()?;
        require_apart(stored.iter().flat_map(PosePlace::dimensions)).map_err(|error| error.under("poses"))?;

        let unplaced =
            |pose: &Pose| RotationPlace { dimensions: Vec::new(), form: pose.sampled.unwrap_or(pose.stored) };
        let mut sampled: Vec<RotationPlace> = poses.iter().map(unplaced).collect();
        let mut others = Vec::new();
        let mut width = 0;
        for dimension in 0..vector.width() {
            match stored.iter().position(|place| place.rotation.dimensions.contains(&dimension)) {
                Some(pose) if stored[pose].rotation.dimensions[0] == dimension => {
                    let RotationPlace { dimensions, form } = &mut sampled[pose];
                    dimensions.extend(width..width + form.width());
                    width += form.width();
                }
                Some(_) => {}
                None => {
                    others.push((dimension, width));
                    width += 1;
                }
            }
        }
        Ok(Self { stored, sampled, others, stored_width: vector.width(), sampled_width: width })
    }

    /// Replaces `rotations` with those of a stored vector.
    pub fn read_stored(&self, stored: &[f64], rotations: &mut Vec<Rotation>) -> std::result::Result<(), Flaw> {
        read_all(self.stored.iter().map(|place| &place.rotation), stored, rotations)
    }

    /// Replaces `sampled` with a stored vector that has these rotations in place of its own.
    pub fn write_sampled(&self, stored: &[f64], rotations: &[Rotation], sampled: &mut Vec<f64>) {
        sampled.resize(self.sampled_width, 0.0);
        self.others.iter().for_each(|&(from, to)| sampled[to] = stored[from]);
        self.sampled.iter().zip(rotations).for_each(|(place, &rotation)| place.write(rotation, sampled));
    }

    /// Undoes [`Self::write_sampled`]. The stored vector has yet to get its rotations from [`Self::write_stored`].
    pub fn read_sampled(&self, sampled: &[f64], rotations: &mut Vec<Rotation>) -> std::result::Result<Vec<f64>, Flaw> {
        read_all(&self.sampled, sampled, rotations)?;
        let mut stored = vec![0.0; self.stored_width];
        self.others.iter().for_each(|&(to, from)| stored[to] = sampled[from]);
        Ok(stored)
    }

    pub fn write_stored(&self, rotations: &[Rotation], stored: &mut [f64]) {
        self.stored.iter().zip(rotations).for_each(|(place, &rotation)| place.rotation.write(rotation, stored));
    }
}

/// Replaces `rotations` with those at these places.
pub(super) fn read_all<'a>(
    places: impl IntoIterator<Item = &'a RotationPlace>,
    values: &[f64],
    rotations: &mut Vec<Rotation>,
) -> std::result::Result<(), Flaw> {
    rotations.clear();
    for place in places {
        rotations.push(place.read(values)?);
    }
    Ok(())
}
