//! Taking a field's values relative to the anchor step of another, and back.

use std::collections::BTreeMap;

use super::columns::{Columns, StoredStep};
use super::joined::JoinedFields;
use super::poses::{Flaw, PosePlace, RotationPlace, read_all, require_apart};
use super::rows::Source;
use super::schema::Input;
use crate::catalog::Catalog;
use crate::error::{Error, Result, require};
use crate::recipe::{PoseFrame, ReferencePose, Relative};
use crate::rotation::Rotation;

#[derive(Debug)]
pub(super) struct Relation {
    /// The inputs that are read at the anchor.
    pub sources: Vec<Source>,
    columns: Columns,
    /// Pairs of a dimension and the column of the reference to subtract from it.
    subtraction: Vec<(usize, usize)>,
    poses: Vec<PoseRelation>,
    frame: PoseFrame,
}

/// What the reference's rotation does to one pose.
#[derive(Debug)]
struct PoseRelation {
    /// Among the field's poses.
    pose: usize,
    reference: RotationPlace,
    /// The pose's rotation is relative.
    turns: bool,
    /// Its position, if that is given in the reference's axes.
    local_position: Option<[usize; 3]>,
}

/// The anchor's step of `relative.to`.
#[derive(Default)]
pub(super) struct Reference {
    values: Vec<f64>,
    /// The same without rounding. Empty unless they hold 64-bit integers.
    exact: Vec<Option<i128>>,
    /// One for each [`PoseRelation`].
    rotations: Vec<Rotation>,
}

impl Relation {
    pub fn new(
        rule: &Relative,
        own: &JoinedFields,
        poses: &[PosePlace],
        catalog: &Catalog,
        inputs: &mut Vec<Input>,
    ) -> Result<Self> {
        let other = JoinedFields::new(&rule.to.0, catalog)?;
        require!(other.is_numeric(), "to: name a field of numbers");
        require!(
            other.fields.iter().all(|(_, field)| field.lengths.is_empty()),
            "to: name a field that has a row at every step"
        );
        require!(
            !poses.is_empty() || (rule.frame.is_none() && rule.poses.is_none()),
            "`frame` and `poses` apply only to a field that has `poses` of its own"
        );
        let absolute = own.positions(&rule.absolute).map_err(|error| error.under("absolute"))?;
        let their_poses = reference_poses(rule, poses.len(), &other)?;
        let mut moved = Vec::from_iter((0..own.width()).filter(|dimension| !absolute.contains(dimension)));
        let in_poses = Vec::from_iter(poses.iter().zip(&their_poses).flat_map(|(pose, _)| pose.dimensions()));
        let unposed = Vec::from_iter(moved.iter().copied().filter(|dimension| !in_poses.contains(dimension)));
        let mut pairs = pair_up(rule, &unposed, own, &other, &their_poses)?;

        let frame = rule.frame.unwrap_or_default();
        let mut relations = Vec::new();
        for (at, pose) in poses.iter().enumerate() {
            let relation = PoseRelation::new(at, pose, their_poses.get(at), &absolute, frame, &mut pairs);
            relations.extend(relation.map_err(|error| error.under(&format!("pose {at}")))?);
            moved.retain(|dimension| !pose.rotation.dimensions.contains(dimension));
        }
        let subtraction = moved.into_iter().map(|dimension| (dimension, pairs[&dimension])).collect();
        let sources = other.register(None, inputs)?;
        let columns = Columns::new(&sources, other.picks.as_deref());
        Ok(Self { sources, columns, subtraction, poses: relations, frame })
    }

    /// `rows` has the anchor's row of each of [`Self::sources`].
    pub fn read(&self, rows: &[&[u8]], reference: &mut Reference) -> std::result::Result<(), Flaw> {
        self.columns.decode(rows, 0, &mut reference.values);
        if self.columns.has_wide_integers() {
            reference.exact = self.columns.integers(rows, 0);
        }
        let places = self.poses.iter().map(|pose| &pose.reference);
        read_all(places, &reference.values, &mut reference.rotations)
            .map_err(|flaw| format!("in `relative.to`, {flaw}"))
    }

    /// `values` and `rotations` are those of `step`.
    pub fn apply(&self, reference: &Reference, step: StoredStep, values: &mut [f64], rotations: &mut [Rotation]) {
        for &(dimension, column) in &self.subtraction {
            values[dimension] -= reference.values[column];
        }
        // Times in nanoseconds have more digits than `f64`, though their differences have not.
        if !reference.exact.is_empty() {
            let StoredStep { columns, rows, index, share } = step;
            let [own, next] = [index, index + usize::from(share > 0.0)].map(|index| columns.integers(rows, index));
            for &(dimension, column) in &self.subtraction {
                if let (Some(own), Some(next), Some(reference)) =
                    (own[dimension], next[dimension], reference.exact[column])
                {
                    values[dimension] = (own - reference) as f64 + share * (next - own) as f64;
                }
            }
        }
        self.turn(reference.rotations.iter().map(|rotation| rotation.inverse()), values, rotations);
    }

    pub fn undo(&self, reference: &Reference, values: &mut [f64], rotations: &mut [Rotation]) {
        self.turn(reference.rotations.iter().copied(), values, rotations);
        for &(dimension, column) in &self.subtraction {
            values[dimension] += reference.values[column];
        }
    }

    /// `turns` has one rotation for each related pose.
    fn turn(&self, turns: impl Iterator<Item = Rotation>, values: &mut [f64], rotations: &mut [Rotation]) {
        for (relation, turn) in self.poses.iter().zip(turns) {
            if let Some(position) = relation.local_position {
                let turned = turn.apply(position.map(|dimension| values[dimension]));
                position.into_iter().zip(turned).for_each(|(dimension, value)| values[dimension] = value);
            }
            let rotation = &mut rotations[relation.pose];
            match self.frame {
                _ if !relation.turns => {}
                PoseFrame::World => *rotation = *rotation * turn,
                PoseFrame::Local => *rotation = turn * *rotation,
            }
        }
    }
}

impl PoseRelation {
    /// Adds the position that `theirs` gives to `pairs`. Nothing, if the pose has no use for the reference's rotation.
    fn new(
        at: usize,
        pose: &PosePlace,
        theirs: Option<&PosePlace>,
        absolute: &[usize],
        frame: PoseFrame,
        pairs: &mut BTreeMap<usize, usize>,
    ) -> Result<Option<Self>> {
        let is_relative = |dimension: &usize| !absolute.contains(dimension);
        let turns = pose.rotation.dimensions.iter().all(is_relative);
        require!(
            turns || !pose.rotation.dimensions.iter().any(is_relative),
            "`absolute` has a part of its rotation; list all of its dimensions, or none"
        );
        let position = pose.position.filter(|position| position.iter().any(is_relative));
        let local_position = position.filter(|_| frame == PoseFrame::Local);
        require!(
            local_position.iter().flatten().all(is_relative),
            "`absolute` has a part of its position, which the local frame turns as a whole; list all three, or none"
        );
        if let Some((position, theirs)) = position.zip(theirs) {
            let columns = theirs.position.ok_or_else(|| Error::Recipe("give its `position` in `poses` too".into()))?;
            pairs.extend(position.into_iter().zip(columns));
        }
        if !turns && local_position.is_none() {
            return Ok(None);
        }
        let reference = match theirs {
            Some(theirs) => theirs.rotation.clone(),
            None => {
                let columns = pose.rotation.dimensions.iter().map(|dimension| pairs.get(dimension).copied());
                let unknown =
                    "the local frame needs the rotation of `to`; give `columns` for every dimension, or `poses`";
                let dimensions = columns.collect::<Option<Vec<_>>>().ok_or_else(|| Error::Recipe(unknown.into()))?;
                require_apart(dimensions.iter().copied()).map_err(|error| error.under("columns"))?;
                RotationPlace { dimensions, form: pose.rotation.form }
            }
        };
        Ok(Some(Self { pose: at, reference, turns, local_position }))
    }
}

/// None, where `to` has the field's own layout.
fn reference_poses(rule: &Relative, count: usize, other: &JoinedFields) -> Result<Vec<PosePlace>> {
    let Some(poses) = &rule.poses else { return Ok(Vec::new()) };
    require!(poses.len() == count, "poses: give one for each of the field's {count}");
    let place = |(at, pose): (usize, &ReferencePose)| {
        PosePlace::new(pose.position.as_deref(), &pose.rotation, pose.stored, other)
            .map_err(|error| error.under(&format!("poses[{at}]")))
    };
    poses.iter().enumerate().map(place).collect()
}

/// The column of `other` for each of the `moved` dimensions of `own`, and for the others as far as that is known.
fn pair_up(
    rule: &Relative,
    moved: &[usize],
    own: &JoinedFields,
    other: &JoinedFields,
    their_poses: &[PosePlace],
) -> Result<BTreeMap<usize, usize>> {
    if let Some(columns) = &rule.columns {
        let columns = other.positions(columns).map_err(|error| error.under("columns"))?;
        // One for every dimension reads like `dimensions`, and cannot be mistaken for the shorter list.
        if columns.len() == own.width() {
            return Ok(columns.into_iter().enumerate().collect());
        }
        require!(columns.len() == moved.len(), "columns: give one for each of the {} relative dimensions", moved.len());
        return Ok(moved.iter().copied().zip(columns).collect());
    }
    if moved.is_empty() && !their_poses.is_empty() {
        return Ok(BTreeMap::new());
    }
    let ours = own.width();
    let theirs = other.width();
    require!(ours == theirs, "this field has {ours} values and `to` has {theirs}; pair them up with `columns`");
    if let Some(taken) = their_poses.iter().flat_map(PosePlace::dimensions).find(|column| moved.contains(column)) {
        return Err(Error::Recipe(format!(
            "dimension {taken} is part of a pose in `to`, but not here; list it in `absolute`, or give `columns`"
        )));
    }
    let [ours, theirs] = [own, other].map(JoinedFields::dimension_names);
    let is_elsewhere = |&at: &usize| {
        ours.get(at).is_some_and(|name| theirs.get(at) != Some(name) && !name.is_empty() && theirs.contains(name))
    };
    if let Some(at) = moved.iter().copied().find(is_elsewhere) {
        let name = &ours[at];
        return Err(Error::Recipe(format!("{name:?} lies at another position in `to`; pair them up with `columns`")));
    }
    Ok((0..own.width()).map(|dimension| (dimension, dimension)).collect())
}
